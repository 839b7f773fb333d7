//! Parses the lines of a block: plain rows in one quick pass, and all others with care.

use super::dialect::{Dialect, FieldRole};
use crate::formats::text::{
    CUT_OFF, DELIMITERS, Delimiter, MARGIN_BYTES, TextBlock, decode, is_blank, is_comment, lines,
    looks_cut_off, parse_float, parse_index, parse_prefix, split,
};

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
            Ok(_) if is_unended && self.has_lost_digits(&block.text[..start], &line) => {
                return Err((self.dialect.fields.len() - 1, CUT_OFF.to_owned()));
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

    fn has_lost_digits(&self, above: &[u8], last_line: &str) -> bool {
        let Dialect { delimiter, fields, .. } = self.dialect;
        let last_field =
            |line: &str| Some((*split(line, *delimiter).get(fields.len() - 1)?).to_owned());
        let column = lines(above).skip(1).filter_map(|(_, line)| last_field(&decode(line)));
        self.dialect.roles().last() == Some(FieldRole::Value)
            && !last_line.ends_with(' ')
            && last_field(last_line)
                .is_some_and(|last| looks_cut_off(&last, &Vec::from_iter(column)))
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
