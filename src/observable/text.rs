//! A value with its error in parentheses, as papers print it.

/// A number is printed without an exponent if its leading digit is at one of these powers of ten.
const PLAIN_POWERS: std::ops::RangeInclusive<i32> = -5..=8;

/// Rounds a number to `digits` digits. Returns the power of ten of the leading one, and the digits.
fn rounded(number: f64, digits: usize) -> (i32, String) {
    let text = format!("{number:.*e}", digits - 1);
    let (mantissa, power) = text.split_once('e').unwrap_or_default();
    (power.parse().unwrap_or(0), mantissa.replace('.', ""))
}

/// Formats a value as `0.41620(12)`, `3080.0(7.9)`, `12350(120)` or `1.234(56)e-12`. `digits` of the error
/// are shown, 1 at least.
pub(crate) fn with_error(value: f64, error: f64, digits: usize) -> Result<String, String> {
    if error < 0.0 {
        return Err(format!("the error {error} is negative"));
    } else if error == 0.0 || !error.is_finite() || !value.is_finite() {
        return Ok(format!("{value}({})", error.abs()));
    }
    let (leading, _) = rounded(value.abs().max(error), 16);
    let exponent = if PLAIN_POWERS.contains(&leading) { 0 } else { leading };
    let (power, figures) = rounded(error, digits);
    let decimals = digits as i32 - 1 - (power - exponent);
    let value = format!("{value}e{}", -exponent).parse().unwrap_or(value);
    let (value, error) = match usize::try_from(decimals) {
        Ok(decimals) if (1..digits).contains(&decimals) => {
            let (whole, fraction) = figures.split_at(digits - decimals);
            (format!("{value:.decimals$}"), format!("{whole}.{fraction}"))
        }
        Ok(decimals) => (format!("{value:.decimals$}"), figures),
        Err(_) => {
            let unit = 10_f64.powi(-decimals);
            (
                format!("{:.0}", (value / unit).round() * unit),
                figures + &"0".repeat(-decimals as usize),
            )
        }
    };
    let is_zero = !value.contains(|digit| ('1'..='9').contains(&digit));
    let value = if is_zero { value.trim_start_matches('-') } else { &value };
    Ok(if exponent == 0 {
        format!("{value}({error})")
    } else {
        format!("{value}({error})e{exponent}")
    })
}

/// Parses `0.5(5)`, `1.2(1.0)`, `3(1)e-4` or `0.5 +- 0.5` as a value and its error.
pub(crate) fn parse(text: &str) -> Option<(f64, f64)> {
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    let (value, error) = match ["+-", "+/-", "±"].iter().find_map(|sign| text.split_once(sign)) {
        Some((value, error)) => (number(value)?, number(error)?),
        None => {
            let (value, (error, exponent)) = text
                .split_once('(')
                .and_then(|(value, rest)| Some((value.trim(), rest.split_once(')')?)))?;
            let decimals = value
                .split_once('.')
                .filter(|_| !error.contains('.'))
                .map_or(0, |(_, fraction)| fraction.len());
            let is_bare = exponent.trim().is_empty() || exponent.starts_with(['e', 'E']);
            let scale = number(&format!("1{exponent}"))
                .filter(|_| is_bare && !value.contains(['e', 'E']))?;
            (number(value)? * scale, number(&format!("{}e-{decimals}", error.trim()))? * scale)
        }
    };
    (value.is_finite() && error.is_finite() && error >= 0.0).then_some((value, error))
}

impl std::fmt::Display for super::Observable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&with_error(self.value, self.error(), 2).unwrap_or_else(|cause| cause))
    }
}
