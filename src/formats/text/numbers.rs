//! Parses numbers as Fortran, C and spreadsheets write them.

/// Reads a field as a float, or says why it is none.
///
/// `decimal_comma` says that the file is known to write `1,5`; without it, `1,234` is ambiguous.
pub(crate) fn parse_float(field: &str, decimal_comma: bool) -> Result<f64, String> {
    if let Some(value) = parse_fortran(field.as_bytes()) {
        return Ok(value);
    }
    if field.is_empty() {
        return Err("the field is empty".to_owned());
    }
    if field.contains("**") || field == "*" {
        return Err("the field is asterisks: the value overflowed its Fortran format, and is lost"
            .to_owned());
    }
    if !decimal_comma && may_group_thousands(field) {
        return Err(format!(
            "'{field}' is ambiguous: its comma may mark decimals or thousands. Write it with a point"
        ));
    }
    let shown: String = field.chars().take(40).collect();
    parse_fortran(field.replace(',', ".").replace('\u{2212}', "-").as_bytes())
        .ok_or_else(|| format!("expected a number, found '{}'", shown.escape_debug()))
}

/// Reads an index. `3.0` is one too: `numpy.savetxt` writes every column as a float.
pub(crate) fn parse_index(field: &str, decimal_comma: bool) -> Result<i32, String> {
    // Where the comma marks decimals, `1.000` may be a thousand.
    if decimal_comma && may_group_thousands(&field.replace('.', ",")) {
        return Err(format!("'{field}' is ambiguous: write indices as plain whole numbers"));
    }
    let value = parse_float(field, decimal_comma)?;
    match value.fract() == 0.0 && value.abs() <= f64::from(i32::MAX) {
        true => Ok(value as i32),
        false => Err(format!("expected a whole number that fits 32 bits, found '{field}'")),
    }
}

/// Whether a field can only be a number with a decimal comma.
pub(crate) fn shows_decimal_comma(field: &str) -> bool {
    field.contains(',') && parse_float(field, false).is_ok()
}

/// Whether a field is like `1,234`.
pub(crate) fn may_group_thousands(field: &str) -> bool {
    field.trim_start_matches(['-', '+']).split_once(',').is_some_and(|(head, tail)| {
        let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
        (1..=3).contains(&head.len())
            && !head.starts_with('0')
            && tail.len() == 3
            && digits(head)
            && digits(tail)
    })
}

fn parse_fortran(field: &[u8]) -> Option<f64> {
    parse_prefix(field).filter(|(_, used)| *used == field.len()).map(|(value, _)| value)
}

/// The number at the start of some text, and its length. Besides the usual spellings it knows
/// `1.0D-03`, and `0.1234-100`, where a three-digit exponent has pushed out its letter.
#[inline]
pub(crate) fn parse_prefix(text: &[u8]) -> Option<(f64, usize)> {
    let (value, used) = fast_float2::parse_partial::<f64, _>(text).ok()?;
    let (mantissa, rest) = text.split_at(used);
    let exponent = match rest {
        [b'D' | b'd' | b'Q' | b'q', exponent @ ..] => exponent,
        [b'+' | b'-', b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..] if mantissa.contains(&b'.') => {
            &rest[..4]
        }
        _ => return Some((value, used)),
    };
    // Multiplying by a power of ten would round twice, so the number is spelt again with an `e`.
    let mut spelt = [0; 80];
    let tail = &exponent[..exponent.len().min(8)];
    let (head, end) = spelt.get_mut(..used + 1 + tail.len())?.split_at_mut(used);
    head.copy_from_slice(mantissa);
    end[0] = b'e';
    end[1..].copy_from_slice(tail);
    let (value, respelt) = fast_float2::parse_partial::<f64, _>(&spelt).ok()?;
    let has_letter = rest[0].is_ascii_alphabetic();
    (respelt > used).then(|| (value, if has_letter { respelt } else { respelt - 1 }))
}

#[cfg(test)]
mod tests {
    use super::parse_float;

    #[test]
    fn reads_each_spelling_exactly() {
        for (text, value) in [
            ("1.0D-03", 1e-3),
            ("-.12345678901234567d+2", -12.345_678_901_234_567),
            ("0.1234-100", 0.1234e-100),
            ("-0.1234+101", -0.1234e101),
            ("+Infinity", f64::INFINITY),
            ("-Inf", f64::NEG_INFINITY),
            ("0,125", 0.125),
            ("\u{2212}2,5E-01", -0.25),
        ] {
            assert_eq!(parse_float(text, false), Ok(value), "{text}");
        }
        assert!(parse_float("NaN", false).unwrap().is_nan());
        for text in [
            "", "*****", "1.0D", "1.0E-", "1-100", "0.5-10", "0.5-1000", "1e5D2", "1,234",
            "1,234.5", "1.2.3",
        ] {
            assert!(parse_float(text, false).is_err(), "{text}");
        }
    }
}
