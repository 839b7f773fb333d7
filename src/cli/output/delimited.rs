//! Writes CSV and TSV. Floats get the fewest digits that read back exactly; NULL is an empty field.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::Encoder;
use crate::cli::failure::{Failure, Outcome};

pub(super) struct Delimited<W: Write>(csv::Writer<W>);

impl<W: Write> Delimited<W> {
    pub fn new(schema: &Schema, delimiter: u8, out: W) -> Outcome<Self> {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(out);
        writer.write_record(schema.fields().iter().map(|field| field.name())).map_err(failure)?;
        Ok(Self(writer))
    }
}

impl<W: Write> Encoder for Delimited<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        let options = FormatOptions::new().with_display_error(false);
        let columns =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut text = String::new();
        for row in 0..batch.num_rows() {
            for column in &columns {
                text.clear();
                column.value(row).write(&mut text)?;
                self.0.write_field(&text).map_err(failure)?;
            }
            self.0.write_record(None::<&[u8]>).map_err(failure)?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Outcome {
        Ok(self.0.flush()?)
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        Ok(self.0.flush()?)
    }
}

fn failure(error: csv::Error) -> Failure {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        other => Failure::Error(format!("cannot write CSV: {other:?}")),
    }
}
