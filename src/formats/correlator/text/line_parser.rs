//! Parses the lines of a block: plain rows in one quick pass, and all others with care.

use super::blocks::{MARGIN_BYTES, TextBlock};
use super::dialect::{DELIMITERS, Delimiter, Dialect, FieldRole, decode, is_comment, lines, split};
use super::numbers::{parse_float, parse_index, parse_prefix};

/// The indices along each axis, and the value.
type Row = ([i32; 4], f64);

/// Rows as columns. An axis that the kind of file lacks stays empty.
#[derive(Debug, Default)]
pub(super) struct ParsedColumns {
    pub indices: [Vec<i32>; 4],
    pub values: Vec<f64>,
}

/// What is wrong with a line.
#[derive(Debug)]
pub(super) struct LineError {
    /// Where the line starts in the file's text.
    pub offset: u64,
    /// The 0-based field.
    pub field: usize,
    pub cause: String,
}

pub(super) struct LineParser<'a> {
    pub dialect: &'a Dialect,
    /// Whether to leave out a last line that has no line end yet.
    pub partial: bool,
}

impl LineParser<'_> {
    pub fn parse(&self, block: &TextBlock) -> Result<ParsedColumns, LineError> {
        let text = &block.text[..];
        let line_end =
            |from: usize| memchr::memchr2(b'\n', b'\r', &text[from..]).map(|len| from + len);
        let data_start = (self.dialect.data_start as u64).saturating_sub(block.offset) as usize;
        let mut at = match block.body.start {
            start if start <= data_start => data_start,
            start => line_end(start - 1).map_or(text.len(), |end| end + 1),
        };
        let slots: Vec<_> = self.dialect.roles().collect();
        let delimiter = self.dialect.delimiter.map(|delimiter| delimiter as u8);
        let rank = self.dialect.kind.rank();
        let mut rows = ParsedColumns::default();
        while at < block.body.end {
            let (row, end) = match quick_row(text, at, &slots, delimiter)
                .filter(|_| !self.dialect.decimal_comma)
            {
                Some((row, end)) => (Some(row), end),
                None if matches!(text[at], b'\n' | b'\r') => (None, at),
                None => {
                    let end = line_end(at).unwrap_or(text.len());
                    let row = self.careful_row(block, at, end);
                    (
                        row.map_err(|(field, cause)| LineError {
                            offset: block.offset + at as u64,
                            field,
                            cause,
                        })?,
                        end,
                    )
                }
            };
            if let Some((indices, value)) = row {
                rows.indices[..rank]
                    .iter_mut()
                    .zip(indices)
                    .for_each(|(column, index)| column.push(index));
                rows.values.push(value);
            }
            at = end + 1;
        }
        Ok(rows)
    }

    /// Parses a line that [`quick_row`] did not take. `None` if it holds no row.
    fn careful_row(
        &self,
        block: &TextBlock,
        start: usize,
        end: usize,
    ) -> Result<Option<Row>, (usize, String)> {
        let is_unended = end == block.text.len();
        if is_unended && !block.is_last {
            return Err((0, format!("the line is longer than {MARGIN_BYTES} bytes")));
        }
        let line = decode(&block.text[start..end]);
        if is_blank(&line) || (is_unended && self.partial) {
            return Ok(None);
        }
        let data = line.split_once(" #").or(line.split_once(" !")).map_or(&*line, |(data, _)| data);
        let fault = match self.fields(data, self.dialect.delimiter) {
            Ok(_) if is_unended && looks_cut_off(&block.text[..start], &line, self.dialect) => {
                let cause = "the last line has no line end and its last number is shorter than those above: \
                             the file looks cut off. If it is whole, add a line end";
                return Err((self.dialect.fields.len() - 1, cause.to_owned()));
            }
            Ok(row) => return Ok(Some(row)),
            Err(fault) => fault,
        };
        if let Some(header) = Dialect::of_header(&line).map_err(|cause| (0, cause))? {
            return match header.kind == self.dialect.kind && header.roles().eq(self.dialect.roles()) {
                true => Ok(None),
                false => Err((0, "this header has other columns than the first. Pass the parts as separate files".to_owned())),
            };
        }
        if is_comment(&line) || self.is_title(&block.text[start..]) {
            return Ok(None);
        }
        // Parts that were joined, or rows that were added by hand, may have other delimiters.
        let row = DELIMITERS.into_iter().find_map(|delimiter| self.fields(data, delimiter).ok());
        row.filter(|_| !is_unended).map(Some).ok_or(fault)
    }

    fn fields(&self, line: &str, delimiter: Delimiter) -> Result<Row, (usize, String)> {
        let fields = split(line, delimiter);
        let (found, expected) = (fields.len(), self.dialect.fields.len());
        let mut row = Row::default();
        for (number, slot) in
            self.dialect.roles().enumerate().filter(|(_, slot)| *slot != FieldRole::Ignored)
        {
            let short = || {
                (
                    found,
                    format!(
                        "the line is short or cut off, or ends in an empty field: it has {found} fields, and the header {expected}"
                    ),
                )
            };
            let field = fields.get(number).ok_or_else(short)?;
            let parsed = match slot {
                FieldRole::Index(axis) => {
                    parse_index(field, self.dialect.decimal_comma).map(|index| row.0[axis] = index)
                }
                _ => parse_float(field, self.dialect.decimal_comma).map(|value| row.1 = value),
            };
            parsed.map_err(|cause| (number, cause))?;
        }
        // Between blanks no field can be empty, so a missing one would shift the others.
        if found > expected || (found < expected && delimiter.is_none()) {
            return Err((
                found.min(expected),
                format!("the line has {found} fields, but the header has {expected}"),
            ));
        }
        Ok(row)
    }

    /// Whether the text starts with the title of a further part: words, and then a header.
    fn is_title(&self, text: &[u8]) -> bool {
        for (_, line) in lines(text) {
            let line = decode(line);
            if matches!(Dialect::of_header(&line), Ok(Some(_))) {
                return true;
            }
            let words = split(&line, self.dialect.delimiter);
            let numbers = words
                .iter()
                .filter(|word| parse_float(word, true).is_ok() || word.contains("**"))
                .count();
            let is_known = self.dialect.titles.iter().any(|title| title == line.trim());
            if 2 * numbers > words.len() && !is_known && !is_comment(&line) {
                return false;
            }
        }
        false
    }
}

/// Whether a line is empty. Spreadsheets save an empty row as its delimiters.
fn is_blank(line: &str) -> bool {
    line.chars().all(|c| c.is_whitespace() || ",;\"".contains(c))
}

/// Parses a plain row and finds its line end; `None` for anything unusual.
#[inline]
fn quick_row(
    text: &[u8],
    mut at: usize,
    slots: &[FieldRole],
    delimiter: Option<u8>,
) -> Option<(Row, usize)> {
    let is_padding = |byte: u8| byte == b' ' || (byte == b'\t' && delimiter.is_none());
    let mut row = Row::default();
    for (number, slot) in slots.iter().enumerate() {
        while is_padding(*text.get(at)?) {
            at += 1;
        }
        match slot {
            FieldRole::Value => {
                let (value, used) = parse_prefix(&text[at..])?;
                (row.1, at) = (value, at + used);
            }
            FieldRole::Index(_) | FieldRole::Ignored => {
                let (start, mut index) = (at, 0_i32);
                while let digit @ b'0'..=b'9' = *text.get(at)? {
                    index = index.wrapping_mul(10).wrapping_add(i32::from(digit - b'0'));
                    at += 1;
                }
                if !(1..=9).contains(&(at - start)) {
                    return None;
                }
                if let FieldRole::Index(axis) = slot {
                    row.0[*axis] = index;
                }
            }
        }
        let field_end = at;
        while is_padding(*text.get(at)?) {
            at += 1;
        }
        match delimiter {
            _ if number + 1 == slots.len() => {}
            Some(delimiter) if text[at] == delimiter => at += 1,
            None if at > field_end => {}
            _ => return None,
        }
    }
    matches!(text.get(at)?, b'\n' | b'\r').then_some((row, at))
}

/// Whether a last line without a line end has lost part of its last number.
///
/// Editors save files without a last line end, and a full disk cuts them anywhere; `1.5E-0` is a
/// number either way. What tells them apart is the way in which the lines above write that column.
fn looks_cut_off(above: &[u8], line: &str, dialect: &Dialect) -> bool {
    // The digits after the point and in the exponent.
    let form = |line: &str| {
        let field = *split(line, dialect.delimiter).get(dialect.fields.len() - 1)?;
        parse_float(field, true).ok().filter(|value| value.is_finite())?;
        let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
        let unsigned = field.trim_start_matches(['+', '-']);
        let (mantissa, exponent) = unsigned
            .split_once(|c: char| c.is_ascii_alphabetic() || "+-".contains(c))
            .unwrap_or((unsigned, ""));
        Some((
            mantissa.split_once(['.', ',']).map_or(0, |(_, decimals)| digits(decimals)),
            digits(exponent).min(2),
        ))
    };
    let Some(last) = form(line)
        .filter(|_| dialect.roles().last() == Some(FieldRole::Value) && !line.ends_with(' '))
    else {
        return false;
    };
    let forms: Vec<_> = lines(above).skip(1).filter_map(|(_, line)| form(&decode(line))).collect();
    let forms = &forms[forms.len().saturating_sub(64)..];
    let (Some(fewest), Some(exponent)) =
        (forms.iter().map(|form| form.0).min(), forms.iter().map(|form| form.1).min())
    else {
        return false;
    };
    let is_fixed = forms.len() >= 8 && forms.iter().all(|form| form.0 == fewest);
    let lost_exponent = last.1 < exponent && (is_fixed || last.1 == 1);
    // Shortest exact spellings vary in length, but by no more than a few digits.
    lost_exponent
        || (last.1 == 0
            && last.0 < fewest
            && (is_fixed || (forms.len() >= 8 && last.0 + 4 < fewest)))
}
