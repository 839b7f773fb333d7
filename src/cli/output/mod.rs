//! Prints results, batch by batch.

mod delimited;
mod json;
mod table;

use std::io::{BufWriter, Write};

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::json::writer::{JsonArray, LineDelimited};

use super::failure::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Ndjson,
    /// An Arrow IPC stream
    Arrow,
}

/// One output format.
trait Encoder {
    fn write(&mut self, batch: &RecordBatch) -> Outcome;
    fn flush(&mut self) -> Outcome;
    /// Ends the output and flushes it.
    fn finish(self: Box<Self>) -> Outcome;
}

type Start<'a> = Box<dyn FnOnce() -> Outcome<Box<dyn Encoder + 'a>> + 'a>;

/// Prints one result. Nothing is printed before the first batch, so that a statement that fails at
/// once leaves no header behind.
pub(super) struct Printer<'a> {
    start: Option<Start<'a>>,
    encoder: Option<Box<dyn Encoder + 'a>>,
    rows: u64,
}

impl<'a> Printer<'a> {
    pub fn new(format: Format, schema: SchemaRef, out: impl Write + 'a) -> Self {
        let out = BufWriter::with_capacity(1 << 16, out);
        let start = move || -> Outcome<Box<dyn Encoder + 'a>> {
            Ok(match format {
                Format::Table => Box::new(table::Table::new(&schema, out)),
                Format::Csv => Box::new(delimited::Delimited::new(&schema, b',', out)?),
                Format::Tsv => Box::new(delimited::Delimited::new(&schema, b'\t', out)?),
                Format::Json => Box::new(json::writer::<_, JsonArray>(out)),
                Format::Ndjson => Box::new(json::writer::<_, LineDelimited>(out)),
                Format::Arrow => Box::new(StreamWriter::try_new(out, &schema)?),
            })
        };
        Self { start: Some(Box::new(start)), encoder: None, rows: 0 }
    }

    fn begin(&mut self) -> Outcome {
        if let Some(start) = self.start.take() {
            self.encoder = Some(start()?);
        }
        Ok(())
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Outcome {
        self.begin()?;
        self.rows += batch.num_rows() as u64;
        self.encoder.as_mut().map_or(Ok(()), |encoder| encoder.write(batch))
    }

    pub fn flush(&mut self) -> Outcome {
        self.encoder.as_mut().map_or(Ok(()), |encoder| encoder.flush())
    }

    /// Returns the number of rows.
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
