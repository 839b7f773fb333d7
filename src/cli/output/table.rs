//! A table with borders, for people.

use std::io::Write;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::Encoder;
use crate::cli::failure::Outcome;

/// Column widths follow from this many rows. Later rows stream, and widen a column if they must.
const MEASURED_ROWS: usize = 1000;

pub(super) struct Table<W> {
    out: W,
    /// The column names, until they are printed.
    header: Option<Vec<String>>,
    is_numeric: Vec<bool>,
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl<W: Write> Table<W> {
    pub fn new(schema: &Schema, out: W) -> Self {
        let header: Vec<_> = schema.fields().iter().map(|field| printable(field.name())).collect();
        let is_numeric =
            schema.fields().iter().map(|field| field.data_type().is_numeric()).collect();
        let widths = header.iter().map(|name| width(name)).collect();
        Self { out, header: Some(header), is_numeric, widths, rows: Vec::new() }
    }

    fn print_rows(&mut self) -> Outcome {
        let rows = std::mem::take(&mut self.rows);
        for row in &rows {
            self.widths
                .iter_mut()
                .zip(row)
                .for_each(|(widest, cell)| *widest = width(cell).max(*widest));
        }
        if let Some(header) = self.header.take() {
            self.print_rule()?;
            self.print_row(&header, false)?;
            self.print_rule()?;
        }
        rows.iter().try_for_each(|row| self.print_row(row, true))
    }

    fn print_rule(&mut self) -> Outcome {
        self.widths.iter().try_for_each(|width| write!(self.out, "+{}", "-".repeat(width + 2)))?;
        Ok(writeln!(self.out, "+")?)
    }

    fn print_row(&mut self, row: &[String], align_numbers: bool) -> Outcome {
        let mut lines: Vec<_> = row.iter().map(|cell| cell.lines()).collect();
        for _ in 0..row.iter().map(|cell| cell.lines().count()).max().unwrap_or(0).max(1) {
            for (column, lines) in lines.iter_mut().enumerate() {
                let text = lines.next().unwrap_or_default();
                let padding = " ".repeat(self.widths[column].saturating_sub(width(text)));
                match align_numbers && self.is_numeric[column] {
                    true => write!(self.out, "| {padding}{text} ")?,
                    false => write!(self.out, "| {text}{padding} ")?,
                }
            }
            writeln!(self.out, "|")?;
        }
        Ok(())
    }
}

impl<W: Write> Encoder for Table<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        let mut columns = batch
            .columns()
            .iter()
            .map(|c| Ok(cells(c)?.into_iter()))
            .collect::<Outcome<Vec<_>>>()?;
        self.rows.extend(
            (0..batch.num_rows()).map(|_| columns.iter_mut().filter_map(Iterator::next).collect()),
        );
        if self.rows.len() >= MEASURED_ROWS { self.print_rows() } else { Ok(()) }
    }

    fn flush(&mut self) -> Outcome {
        self.print_rows()?;
        Ok(self.out.flush()?)
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        self.print_rows()?;
        self.print_rule()?;
        Ok(self.out.flush()?)
    }
}

fn cells(column: &ArrayRef) -> Outcome<Vec<String>> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))?;
    (0..column.len()).map(|row| Ok(printable(&formatter.value(row).try_to_string()?))).collect()
}

/// Text from a file must not send commands to the terminal.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

fn width(text: &str) -> usize {
    text.lines().map(|line| line.chars().count()).max().unwrap_or(0)
}
