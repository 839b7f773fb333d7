//! Prints a LaTeX table as its rows come.

use std::io::Write;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;

use super::Encoder;
use crate::cli::failure::Outcome;
use crate::documents::latex::{Headings, LatexTable};

pub(super) struct Latex<W> {
    table: LatexTable,
    out: W,
}

impl<W: Write> Latex<W> {
    pub fn new(schema: &Schema, mut out: W) -> Outcome<Self> {
        let (table, head) = LatexTable::begin(schema, Headings::Text)?;
        out.write_all(head.as_bytes())?;
        Ok(Self { table, out })
    }
}

impl<W: Write> Encoder for Latex<W> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        Ok(self.out.write_all(self.table.rows(batch)?.as_bytes())?)
    }

    fn flush(&mut self) -> Outcome {
        Ok(self.out.flush()?)
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        self.out.write_all(LatexTable::END.as_bytes())?;
        self.flush()
    }
}
