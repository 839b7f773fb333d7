//! Writes a table with borders, for people to read.

use std::io::Write;
use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, Schema};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use unicode_width::UnicodeWidthStr;

use super::Encoder;
use super::table_layout::{fit_columns, wrap};
use crate::cli::failure::Outcome;
use crate::errors::printable;

/// Column widths follow from this many rows. Later rows stream, and widen a column if they must.
pub(super) const MEASURED_ROWS: usize = 1000;

/// Floats whose magnitude is outside this range are shown in scientific notation.
const PLAIN_FLOATS: Range<f64> = 1e-4..1e9;

pub(super) struct Table<W> {
    out: W,
    names: Vec<String>,
    has_begun: bool,
    is_numeric: Vec<bool>,
    may_wrap: Vec<bool>,
    widths: Vec<usize>,
    /// The width of the terminal, and the columns that do not fit it.
    terminal_width: Option<usize>,
    hidden: Range<usize>,
    rows: Vec<Vec<String>>,
}

impl<W: Write> Table<W> {
    pub fn new(schema: &Schema, terminal_width: Option<usize>, out: W) -> Self {
        let names: Vec<_> = schema.fields().iter().map(|field| printable(field.name())).collect();
        let types = || schema.fields().iter().map(|field| field.data_type());
        Self {
            out,
            has_begun: false,
            is_numeric: types().map(DataType::is_numeric).collect(),
            may_wrap: types()
                .map(|data_type| terminal_width.is_some() && !data_type.is_primitive())
                .collect(),
            widths: names.iter().map(|name| width(name)).collect(),
            names,
            terminal_width,
            hidden: 0..0,
            rows: Vec::new(),
        }
    }

    fn print_rows(&mut self) -> Outcome {
        let rows = std::mem::take(&mut self.rows);
        for (column, widest) in self.widths.iter_mut().enumerate() {
            if !(self.has_begun && self.may_wrap[column]) {
                *widest = rows.iter().map(|row| width(&row[column])).fold(*widest, usize::max);
            }
        }
        if !std::mem::replace(&mut self.has_begun, true) {
            if let Some(terminal_width) = self.terminal_width {
                self.hidden = fit_columns(&mut self.widths, &self.may_wrap, terminal_width);
            }
            self.print_rule()?;
            self.print_row(&self.names.clone(), false)?;
            self.print_rule()?;
        }
        rows.iter().try_for_each(|row| self.print_row(row, true))
    }

    /// The columns that are shown, with `None` for the gap that stands for the others.
    fn shown(&self) -> Vec<Option<usize>> {
        let gap = (!self.hidden.is_empty()).then_some(None);
        let after = (self.hidden.end..self.widths.len()).map(Some);
        (0..self.hidden.start).map(Some).chain(gap).chain(after).collect()
    }

    fn print_rule(&mut self) -> Outcome {
        for column in self.shown() {
            write!(self.out, "+{}", "-".repeat(column.map_or(1, |at| self.widths[at]) + 2))?;
        }
        Ok(writeln!(self.out, "+")?)
    }

    fn print_row(&mut self, row: &[String], align_numbers: bool) -> Outcome {
        let lines_of = |column: Option<usize>| match column {
            Some(at) => row[at].lines().flat_map(|line| wrap(line, self.widths[at])).collect(),
            None => vec!["…"],
        };
        let cells: Vec<_> = self.shown().into_iter().map(|at| (at, lines_of(at))).collect();
        for line in 0..cells.iter().map(|(_, lines)| lines.len()).fold(1, usize::max) {
            for (column, lines) in &cells {
                let text = lines.get(line).copied().unwrap_or_default();
                let room = column.map_or(1, |at| self.widths[at]);
                let padding = " ".repeat(room.saturating_sub(text.width()));
                match align_numbers && column.is_some_and(|at| self.is_numeric[at]) {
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
        if let Some(terminal_width) = self.terminal_width.filter(|_| !self.hidden.is_empty()) {
            let (count, names) = (self.hidden.len(), &self.names[self.hidden.clone()]);
            let more = if count > 8 { format!(" and {} more", count - 8) } else { String::new() };
            let text = format!(
                "No room for {}{more}. \\pset format csv shows all",
                names[..count.min(8)].join(", ")
            );
            writeln!(self.out, "{}", wrap(&text, terminal_width).join("\n"))?;
        }
        Ok(self.out.flush()?)
    }
}

fn cells(column: &ArrayRef) -> Outcome<Vec<String>> {
    match column.data_type() {
        DataType::Float64 => Ok(column.as_primitive::<Float64Type>().iter().map(float).collect()),
        DataType::Float32 => Ok(column.as_primitive::<Float32Type>().iter().map(float).collect()),
        _ => {
            let formatter =
                ArrayFormatter::try_new(column, &FormatOptions::new().with_null("NULL"))?;
            (0..column.len())
                .map(|row| Ok(printable(&formatter.value(row).try_to_string()?)))
                .collect()
        }
    }
}

/// Formats a float with the fewest digits that read back exactly.
fn float<T: Copy + Into<f64> + std::fmt::Debug + std::fmt::LowerExp>(value: Option<T>) -> String {
    match value.map(|value| (value, value.into().abs())) {
        None => "NULL".to_owned(),
        Some((value, size)) if size == 0.0 || PLAIN_FLOATS.contains(&size) => format!("{value:?}"),
        Some((value, _)) => format!("{value:e}"),
    }
}

fn width(text: &str) -> usize {
    text.lines().map(UnicodeWidthStr::width).max().unwrap_or(0)
}
