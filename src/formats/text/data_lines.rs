//! The lines of a plain table that hold its data.

use std::collections::VecDeque;

use super::{
    CUT_OFF, DELIMITERS, Delimiter, is_blank, looks_cut_off, numbered_lines, parse_float, split,
};

/// So many last lines are compared to see whether the file is cut off.
const LAST_LINES: usize = 65;

/// The lines that are neither blank nor comments, with their numbers from 1, and without a comment at their end.
pub(crate) fn data_lines(
    text: &[u8],
    is_comment: fn(&str) -> bool,
) -> impl Iterator<Item = (usize, String)> {
    let lines = numbered_lines(text).filter(move |(_, line)| !is_blank(line) && !is_comment(line));
    lines.map(|(number, line)| {
        // Within the first word, which may be a tag, it is a letter like any other.
        let (line, first_word) = (line.trim(), line.trim().find(char::is_whitespace));
        let comment = first_word.and_then(|end| Some(end + line[end..].find('#')?));
        (number, line[..comment.unwrap_or(line.len())].trim_end().to_owned())
    })
}

/// Fails if the last of the data lines has lost part of its last number.
pub(crate) fn check_end(
    text: &[u8],
    lines: impl Iterator<Item = (usize, String)>,
) -> Result<(), String> {
    if text.last().is_none_or(u8::is_ascii_whitespace) {
        return Ok(());
    }
    let (mut fields, mut last_line) = (VecDeque::new(), 0);
    for (number, line) in lines {
        fields.drain(..fields.len().saturating_sub(LAST_LINES - 1));
        let is_separator =
            |c: char| c.is_whitespace() || ";|".contains(c) || c == ',' && line.contains('.');
        fields.push_back(line.rsplit(is_separator).next().unwrap_or_default().to_owned());
        last_line = number;
    }
    match fields.make_contiguous().split_last() {
        Some((last, above)) if text.ends_with(last.as_bytes()) && looks_cut_off(last, above) => {
            Err(format!("line {last_line}: {CUT_OFF}"))
        }
        _ => Ok(()),
    }
}

/// The delimiter of a line of numbers. A comma is no delimiter if it is within the numbers of fields that blanks keep apart.
pub(crate) fn delimiter_of(line: &str) -> Delimiter {
    let words = split(line, None);
    let has_decimal_commas = words.len() > 1
        && words.iter().all(|word| {
            !word.contains(',')
                || parse_float(word, true).is_ok() && !word.ends_with(',') && !word.starts_with(',')
        });
    let is_used = |delimiter: &char| {
        line.contains(*delimiter)
            && *delimiter != '\t'
            && !(*delimiter == ',' && has_decimal_commas)
    };
    DELIMITERS.into_iter().flatten().find(is_used)
}
