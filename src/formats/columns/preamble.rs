//! Finds where the numbers of a text begin, how they are written, and the header above them.

use std::ops::RangeInclusive;

use crate::errors::printable;
use crate::formats::text::{
    DELIMITERS, Delimiter, data_lines, delimiter_of, is_comment, numbered_lines, parse_float,
    shows_decimal_comma, split,
};

/// A decimal comma is looked for in so many lines.
const FIRST_LINES: usize = 100;
const MAX_COLUMNS: usize = 1 << 14;

/// The numbers of columns that a table may have.
type Widths = RangeInclusive<usize>;

pub(super) struct Preamble {
    /// The number of the first line of numbers.
    pub first_line: usize,
    pub delimiter: Delimiter,
    pub decimal_comma: bool,
    /// For each column, whether it has words and no numbers, as in `accepted`.
    pub has_words: Vec<bool>,
    pub header: Option<Vec<String>>,
    /// The lines above the numbers, which come again where files were put together.
    pub titles: Vec<String>,
}

pub(super) fn is_missing(field: &str) -> bool {
    ["", "na", "n/a"].iter().any(|mark| field.eq_ignore_ascii_case(mark))
}

fn is_number(field: &str) -> bool {
    parse_float(field, true).is_ok()
}

/// Whether a line is the header that pandas gives to columns without names, `0,1,2`, above fractions.
fn counts_columns(line: &str, next: &str) -> bool {
    let numbers = line.strip_prefix(',').unwrap_or(line).split(',');
    let is_count = numbers.enumerate().all(|(number, field)| field == number.to_string());
    is_count && line.contains(',') && next.rsplit(',').next().is_some_and(|last| last.contains('.'))
}

/// Whether a line is meant as numbers: it begins with one, or more than half of it is numbers.
fn is_data(line: &str) -> bool {
    let fields = split(line, delimiter_of(line));
    let is_value = |field: &&str| is_number(field) || field.starts_with("**");
    let present = Vec::from_iter(fields.into_iter().filter(|field| !is_missing(field)));
    present.first().is_none_or(is_value)
        || 2 * present.iter().copied().filter(is_value).count() > present.len()
}

impl Preamble {
    pub fn of(text: &[u8]) -> Result<Self, String> {
        let lines = data_lines(text, is_comment).skip_while(|(_, line)| !is_data(line));
        let mut lines = Vec::from_iter(lines.take(FIRST_LINES));
        if matches!(&lines[..], [(_, line), (_, next), ..] if counts_columns(line, next)) {
            lines.remove(0);
        }
        let first_line = lines.first().ok_or("it has no line of numbers")?.0;
        let above =
            numbered_lines(text).take(first_line - 1).map(|(_, line)| line.trim().to_owned());
        let titles = Vec::from_iter(above.filter(|line| !line.is_empty()));
        let sample = Vec::from_iter(lines.iter().map(|(_, line)| line.as_str()));
        let delimiter = common_delimiter(&titles, &sample);
        let rows = Vec::from_iter(sample.iter().map(|line| split(line, delimiter)));
        // Empty cells at the end of a line are columns if the header has them.
        let widths = match delimiter {
            Some(delimiter) => {
                let filled = rows.iter().map(Vec::len).max().unwrap_or(1).max(1);
                filled..=filled.max(sample[0].matches(delimiter).count() + 1).min(MAX_COLUMNS)
            }
            None => rows[0].len()..=rows[0].len(),
        };
        if *widths.start() > MAX_COLUMNS {
            return Err(format!("line {first_line} has more than {MAX_COLUMNS} columns"));
        }
        // Without the comma that leads pandas' index, `0,1` may as well be a row, so it is refused.
        let is_numbered = titles
            .last()
            .is_some_and(|line| line.starts_with(',') && counts_columns(line, sample[0]));
        let header = if is_numbered { None } else { header_among(&titles, &widths)? };
        let has_words = |column: usize| {
            let mut cells =
                rows.iter().filter_map(|row| row.get(column)).filter(|cell| !is_missing(cell));
            let is_word = |cell: &&str| {
                !is_number(cell) && cell.contains(|c: char| c.is_alphabetic() || c == ':')
            };
            cells.clone().count() > 1 && cells.all(is_word)
        };
        let has_words =
            (0..header.as_ref().map_or(*widths.start(), Vec::len)).map(has_words).collect();
        let decimal_comma = rows.iter().flatten().copied().any(shows_decimal_comma);
        Ok(Self { first_line, delimiter, decimal_comma, has_words, header, titles })
    }
}

/// Under a header of one name, a comma can only mark decimals.
fn common_delimiter(titles: &[String], sample: &[&str]) -> Delimiter {
    let has_one_name =
        titles.last().is_some_and(|name| !is_comment(name) && names_in(name, &(1..=1)).is_some());
    let is_one_column =
        has_one_name && sample.iter().all(|line| !line.contains('.') && is_number(line));
    if is_one_column { None } else { delimiter_of(sample[0]) }
}

/// The nearest line that fits is the header, and a plain one goes before a comment. Fails if a damaged row may be
/// among the titles.
fn header_among(titles: &[String], widths: &Widths) -> Result<Option<Vec<String>>, String> {
    let (comments, plain): (Vec<_>, Vec<_>) =
        titles.iter().rev().partition(|line| is_comment(line));
    let header_at = plain.iter().position(|line| names_in(line, widths).is_some());
    let is_suspect = |line: &&&String| {
        let fields = split(line, delimiter_of(line));
        let is_like_row = widths.contains(&fields.len()) && fields.into_iter().any(is_number);
        is_like_row
            || header_at.is_some()
                && line.contains(char::is_numeric)
                && !line.starts_with(['[', '('])
    };
    if let Some(line) = plain[..header_at.unwrap_or(plain.len().min(1))].iter().find(is_suspect) {
        return Err(format!(
            "the line '{}' is neither a header nor numbers. If it is a title, start it with #",
            printable(line)
        ));
    }
    Ok(plain.into_iter().chain(comments).find_map(|line| names_in(line, widths)))
}

/// The names in a line, if it can be the header. A line of units cannot.
fn names_in(line: &str, widths: &Widths) -> Option<Vec<String>> {
    let line = line.trim_start_matches(['#', '!', '%', '/']);
    let delimiter = DELIMITERS.into_iter().find(|delimiter| {
        delimiter.is_none_or(|delimiter| {
            line.contains(delimiter) && widths.contains(&split(line, Some(delimiter)).len())
        })
    })?;
    let names = split(line, delimiter);
    let is_header = widths.contains(&names.len())
        && names.iter().any(|name| name.contains(char::is_alphabetic))
        && names.iter().all(|name| !is_number(name) && !name.ends_with([':', '=']))
        && !names.iter().all(|name| name.is_empty() || name.starts_with(['[', '(', '-']));
    is_header.then(|| names.into_iter().map(str::to_owned).collect())
}
