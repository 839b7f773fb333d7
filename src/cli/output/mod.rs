//! Prints results batch by batch, in the format that `--format` chooses.

mod delimited;
mod json;
mod latex;
mod table;
mod table_layout;

use std::io::{self, BufWriter, IsTerminal, Write};

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::json::writer::{JsonArray, LineDelimited};

use super::failure::Outcome;
use crate::observable::shown::{format_observables, with_error_columns};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum OutputFormat {
    Table,
    Csv,
    Tsv,
    Json,
    Ndjson,
    /// An Arrow IPC stream
    Arrow,
    /// A LaTeX table, with each error in parentheses after its value
    Latex,
}

impl OutputFormat {
    /// Some rows with their observables as this format shows them.
    fn shown(self, rows: &RecordBatch) -> Outcome<RecordBatch> {
        Ok(match self {
            Self::Arrow => rows.clone(),
            Self::Latex => with_error_columns(rows)?,
            _ => format_observables(rows)?,
        })
    }
}

pub(super) fn parse_max_rows(text: &str) -> Result<usize, &'static str> {
    match text {
        "all" | "inf" => Ok(usize::MAX),
        _ => text.parse().ok().filter(|rows| *rows > 0).ok_or("expected a number from 1, or all"),
    }
}

/// The terminal's columns and lines, if stdout is one.
pub(super) fn terminal_size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    Some(if size.ws_col == 0 { (80, 24) } else { (size.ws_col.into(), size.ws_row.into()) })
}

pub(super) fn may_colour() -> bool {
    let is_refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    io::stdout().is_terminal() && !is_refused
}

/// One output format.
trait Encoder {
    fn write(&mut self, batch: &RecordBatch) -> Outcome;
    fn flush(&mut self) -> Outcome;
    /// Ends the output and flushes it.
    fn finish(self: Box<Self>) -> Outcome;
}

type StartEncoder = Box<dyn FnOnce() -> Outcome<Box<dyn Encoder>>>;

/// Prints one result. Nothing is printed before the first batch, so that a statement that fails at
/// once leaves no header behind.
pub(super) struct Printer {
    start: Option<StartEncoder>,
    encoder: Option<Box<dyn Encoder>>,
    format: OutputFormat,
    rows: u64,
}

impl Printer {
    pub fn new(format: OutputFormat, schema: SchemaRef) -> Self {
        let out = BufWriter::with_capacity(1 << 16, io::stdout());
        let start = move || -> Outcome<Box<dyn Encoder>> {
            let schema = format.shown(&RecordBatch::new_empty(schema))?.schema();
            Ok(match format {
                OutputFormat::Table => Box::new(table::Table::new(
                    &schema,
                    terminal_size().map(|(width, _)| width),
                    out,
                )),
                OutputFormat::Csv => Box::new(delimited::Delimited::new(&schema, b',', out)?),
                OutputFormat::Tsv => Box::new(delimited::Delimited::new(&schema, b'\t', out)?),
                OutputFormat::Json => Box::new(json::writer::<_, JsonArray>(out)),
                OutputFormat::Ndjson => Box::new(json::writer::<_, LineDelimited>(out)),
                OutputFormat::Latex => Box::new(latex::Latex::new(&schema, out)?),
                OutputFormat::Arrow => Box::new(StreamWriter::try_new(out, &schema)?),
            })
        };
        Self { start: Some(Box::new(start)), encoder: None, format, rows: 0 }
    }

    fn begin(&mut self) -> Outcome {
        if let Some(start) = self.start.take() {
            self.encoder = Some(start()?);
        }
        Ok(())
    }

    /// Whether writing this many more rows may reach stdout before the end.
    pub fn may_print(&self, rows: usize) -> bool {
        self.format != OutputFormat::Table || self.rows as usize + rows >= table::MEASURED_ROWS
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Outcome {
        self.begin()?;
        self.rows += batch.num_rows() as u64;
        self.encoder.as_mut().map_or(Ok(()), |encoder| encoder.write(&self.format.shown(batch)?))
    }

    pub fn flush(&mut self) -> Outcome {
        self.encoder.as_mut().map_or(Ok(()), |encoder| encoder.flush())
    }

    /// Ends the output, and returns the number of rows.
    pub fn finish(mut self) -> Outcome<u64> {
        self.begin()?;
        self.encoder.map_or(Ok(()), Encoder::finish)?;
        Ok(self.rows)
    }
}

impl<W: Write> Encoder for StreamWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        Ok(StreamWriter::write(self, batch)?)
    }

    fn flush(&mut self) -> Outcome {
        Ok(StreamWriter::flush(self)?)
    }

    fn finish(self: Box<Self>) -> Outcome {
        Ok(self.into_inner()?.flush()?)
    }
}
