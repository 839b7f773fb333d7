//! Splits a text into lines, and a line into fields.

use std::borrow::Cow;

/// The character between fields; `None` for runs of blanks.
pub(crate) type Delimiter = Option<char>;

pub(crate) const DELIMITERS: [Delimiter; 5] = [Some(';'), Some(','), Some('\t'), Some('|'), None];

/// Splits a text into lines, each with its offset. CR ends a line too, so CRLF leaves an empty one.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    text.split(|byte| matches!(byte, b'\n' | b'\r'))
        .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len() + 1), line)))
}

/// A line without the marks that editors leave: a BOM, or DOS's end of file.
pub(crate) fn decode(line: &[u8]) -> Cow<'_, str> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    String::from_utf8_lossy(line.strip_suffix(b"\x1a").unwrap_or(line))
}

pub(crate) fn is_comment(line: &str) -> bool {
    let line = line.trim_start().trim_start_matches('"');
    line.starts_with(['#', '!', '%']) || line.starts_with("//")
}

/// The fields of a line, without blanks and quotes around them, and without empty ones at the end.
pub(crate) fn split(line: &str, delimiter: Delimiter) -> Vec<&str> {
    let mut is_quoted = false;
    let pieces = line.split(|c: char| {
        is_quoted ^= c == '"';
        !is_quoted && delimiter.map_or(c.is_whitespace(), |delimiter| c == delimiter)
    });
    let pieces = pieces.filter(|piece| delimiter.is_some() || !piece.is_empty());
    let mut fields: Vec<_> =
        pieces.map(|piece| piece.trim().trim_matches(['"', '\'']).trim()).collect();
    while fields.pop_if(|field| field.is_empty()).is_some() {}
    fields
}

/// Whether a line is empty. Spreadsheets save an empty row as its delimiters.
pub(crate) fn is_blank(line: &str) -> bool {
    line.chars().all(|c| c.is_whitespace() || ",;\"".contains(c))
}
