//! Reads a small table with a header line, such as a list of stations, as a spreadsheet or a person saves it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::Result;

use super::probe::Probe;
use super::text::{
    CUT_OFF, WholeText, looks_cut_off, may_group_thousands, parse_float, shows_decimal_comma,
};
use crate::storage::{Location, Storage, redact};
use crate::warnings::warning;

/// Cells and their lines take so much more memory than their text.
const MEMORY_PER_BYTE: usize = 8;

/// The delimiter and the header are found from so many rows.
const FIRST_ROWS: usize = 100;

/// Whether a path names one file of delimited text.
pub(crate) fn is_spreadsheet(path: &str) -> bool {
    let name = redact(path).to_lowercase();
    [".csv", ".tsv", ".txt"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
        && !name.contains(['*', '?'])
}

pub(crate) async fn read(file: Location, storage: &Storage) -> Result<RecordBatch> {
    let text = WholeText::read(&Probe::new(file.clone()).await?, storage).await?;
    let _held = storage.reserve(&file, MEMORY_PER_BYTE * text.bytes.len())?;
    parse(&text.bytes, &file).map_err(|cause| file.problem(cause))
}

/// A row's cells without blanks around them, and without the empty ones at its end.
struct Row {
    line: u64,
    cells: Vec<String>,
}

/// The rows that are not empty.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let row = |record: csv::StringRecord| {
        // A quote after a blank is none to the library.
        let cell = |cell: &str| {
            cell.trim()
                .strip_prefix('"')
                .and_then(|inner| inner.strip_suffix('"'))
                .unwrap_or(cell)
                .trim()
                .to_owned()
        };
        let mut cells = Vec::from_iter(record.iter().map(cell));
        while cells.pop_if(|cell| cell.is_empty()).is_some() {}
        Row { line: record.position().map_or(0, csv::Position::line), cells }
    };
    reader.into_records().flatten().map(row).filter(|row| !row.cells.is_empty())
}

/// The number of cells that the first rows usually have. Titles and comments have fewer.
fn usual_width(text: &str, delimiter: u8) -> usize {
    let rows = rows(text, delimiter).filter(|row| !row.cells[0].starts_with('#'));
    let mut widths = Vec::from_iter(rows.take(FIRST_ROWS).map(|row| row.cells.len()));
    widths.sort_unstable();
    widths.get(widths.len() / 2).copied().unwrap_or(0)
}

fn parse(bytes: &[u8], file: &Location) -> Result<RecordBatch, String> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = 1 + memchr::memchr_iter(b'\n', &bytes[..error.valid_up_to()]).count();
        format!("line {line} is not UTF-8. Save the file as CSV in UTF-8")
    })?;
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\x1a');
    // A comma comes last, since beside the others it marks decimals.
    let delimiter = [b';', b'\t', b'|']
        .into_iter()
        .find(|delimiter| usual_width(text, *delimiter) > 1)
        .unwrap_or(b',');
    let width = usual_width(text, delimiter);
    let mut rows = Vec::from_iter(rows(text, delimiter).skip_while(|row| row.cells.len() < width));
    let is_comment = |row: &Row| row.cells[0].starts_with('#');
    // A header may be written as the last of the comments.
    let first_plain = rows.iter().position(|row| !is_comment(row)).unwrap_or(0);
    let has_number = |row: &Row| row.cells.iter().any(|cell| parse_float(cell, true).is_ok());
    let header_at = first_plain - usize::from(first_plain > 0 && has_number(&rows[first_plain]));
    let header =
        rows.drain(..rows.len().min(header_at + 1)).next_back().ok_or("the file is empty")?;
    rows.retain(|row| row.cells != header.cells && !(is_comment(row) && row.cells.len() < width));
    check_rows(&header, &rows, text)?;
    let decimal_comma =
        rows.iter().flat_map(|row| &row.cells).any(|cell| shows_decimal_comma(cell));
    if decimal_comma {
        check_thousands(&rows)?;
    }
    let column = |(at, name): (usize, String)| {
        let cells = rows.iter().map(|row| row.cells.get(at).filter(|cell| !cell.is_empty()));
        let values = typed(cells.collect(), decimal_comma);
        if let Some(row) = spoiling_row(&rows, at).filter(|_| values.data_type().is_string()) {
            let (line, cell) = (row.line, &row.cells[at]);
            warning!("{file}: line {line}: '{cell}' is no number, so the column '{name}' is text");
        }
        (name, values, true)
    };
    RecordBatch::try_from_iter_with_nullable(
        column_names(&header)?.into_iter().enumerate().map(column),
    )
    .map_err(|error| error.to_string())
}

fn check_rows(header: &Row, rows: &[Row], text: &str) -> Result<(), String> {
    let width = header.cells.len();
    if let Some(Row { line, cells }) = rows.iter().find(|row| row.cells.len() > width) {
        return Err(format!(
            "line {line} has {} fields, but the header in line {} has {width}",
            cells.len(),
            header.line
        ));
    }
    let last_column = Vec::from_iter(rows.iter().filter_map(|row| row.cells.get(width - 1)));
    match (last_column.split_last(), rows.last()) {
        (Some((last, above)), Some(row)) if text.ends_with(*last) && looks_cut_off(last, above) => {
            Err(format!("line {}: {CUT_OFF}", row.line))
        }
        _ => Ok(()),
    }
}

/// Where commas mark decimals, `1.450` may be a thousand times what it seems.
fn check_thousands(rows: &[Row]) -> Result<(), String> {
    let is_ambiguous =
        |cell: &&String| may_group_thousands(&cell.replace('.', ",")) && cell.contains('.');
    match rows.iter().find_map(|row| Some((row.line, row.cells.iter().find(is_ambiguous)?))) {
        Some((line, cell)) => Err(format!(
            "line {line}: '{cell}' is ambiguous, since other numbers have a decimal comma. Write it without its point"
        )),
        None => Ok(()),
    }
}

/// The first row with something else in a column that mostly has fractions.
fn spoiling_row(rows: &[Row], column: usize) -> Option<&Row> {
    let cells = || rows.iter().filter_map(|row| Some((row, row.cells.get(column)?)));
    let is_number = |cell: &str| cell.is_empty() || parse_float(cell, true).is_ok();
    let fractions =
        cells().filter(|(_, cell)| cell.contains(['.', ',']) && is_number(cell)).count();
    let (row, _) = cells().find(|(_, cell)| !is_number(cell))?;
    (2 * fractions > rows.len()).then_some(row)
}

fn column_names(header: &Row) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    for (number, cell) in (1..).zip(&header.cells) {
        match cell.trim_start_matches('#').trim_start() {
            "" => names.push(format!("column_{number}")),
            name if names.iter().any(|other| other == name) => {
                return Err(format!("the header has the column '{name}' twice"));
            }
            name => names.push(name.to_owned()),
        }
    }
    Ok(names)
}

/// A column in the first type that all its cells have. Digits that begin with a zero, as `01001` does, are a name.
fn typed(cells: StringArray, decimal_comma: bool) -> ArrayRef {
    let is_name = |cell: &str| {
        cell.len() > 1 && cell.starts_with('0') && cell.bytes().all(|byte| byte.is_ascii_digit())
    };
    let texts = || cells.iter().flatten();
    if texts().any(is_name) {
        return Arc::new(cells);
    } else if let Ok(integers) = cells
        .iter()
        .map(|cell| cell.map(str::parse::<i64>).transpose())
        .collect::<Result<Int64Array, _>>()
    {
        return Arc::new(integers);
    }
    let is_long_name =
        |cell: &str| cell.len() > 15 && cell.bytes().all(|byte| byte.is_ascii_digit());
    let floats =
        cells.iter().map(|cell| cell.map(|cell| parse_float(cell, decimal_comma)).transpose());
    if let Ok(floats) = floats.collect::<Result<Float64Array, _>>()
        && !texts().any(is_long_name)
    {
        return Arc::new(floats);
    }
    let guess = match () {
        () if texts().all(|cell| ["true", "false"].contains(&cell.to_lowercase().as_str())) => {
            DataType::Boolean
        }
        () if texts().all(|cell| cell.len() == "2000-01-31".len()) => DataType::Date32,
        () if texts().any(|cell| cell.contains('.')) => {
            DataType::Timestamp(TimeUnit::Nanosecond, None)
        }
        () => DataType::Timestamp(TimeUnit::Second, None),
    };
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    cast_with_options(&cells, &guess, &strict).unwrap_or_else(|_| Arc::new(cells))
}
