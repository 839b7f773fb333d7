//! Turns a tile's values into columns, making index columns only when they are asked for.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, UInt64Array, make_array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::record_batch::{RecordBatch, RecordBatchOptions};
use datafusion::common::{Result, internal_datafusion_err};

use super::repetition::{expand, repeated};
use super::{Column, Grid, Selection};

/// A tile and the values read for it.
pub(crate) struct Block<'a> {
    pub grid: &'a Grid,
    pub tile: &'a Selection,
    /// Which variable each of `values` is.
    pub variables: &'a [usize],
    values: &'a [ArrayRef],
    /// The `repeat` of each of `values` as a [`View`](super::View); empty if each has all cells.
    repeats: &'a [usize],
}

impl<'a> Block<'a> {
    pub fn new(
        grid: &'a Grid,
        tile: &'a Selection,
        variables: &'a [usize],
        values: &'a [ArrayRef],
    ) -> Self {
        Self { grid, tile, variables, values, repeats: &[] }
    }

    pub fn repeating(self, repeats: &'a [usize]) -> Self {
        Self { repeats, ..self }
    }

    /// Builds a batch of some columns for a range of the tile's cells.
    pub fn batch(
        &self,
        columns: &[usize],
        schema: &SchemaRef,
        rows: Range<usize>,
    ) -> Result<RecordBatch> {
        batch_of(
            schema,
            rows.len(),
            columns.iter().map(|&column| self.column(column, rows.clone())),
        )
    }

    /// Like [`Self::batch`] but without a copy, for rows that are used up at once.
    pub fn view(
        &self,
        columns: &[usize],
        schema: &SchemaRef,
        rows: Range<usize>,
    ) -> Result<RecordBatch> {
        batch_of(
            schema,
            rows.len(),
            columns.iter().map(|column| self.column_view(*column, rows.clone())),
        )
    }

    pub(super) fn column_view(&self, column: usize, rows: Range<usize>) -> Result<ArrayRef> {
        match self.grid.column(column) {
            Column::Value(variable) => {
                let (values, repeat) = self.variable(*variable)?;
                repeated(values, repeat, rows)
            }
            Column::Index { .. } => self.column(column, rows),
        }
    }

    /// A variable's values, and the number of consecutive cells that show each.
    fn variable(&self, variable: usize) -> Result<(&ArrayRef, usize)> {
        let slot = self.variables.iter().position(|candidate| *candidate == variable);
        slot.and_then(|slot| Some((self.values.get(slot)?, *self.repeats.get(slot).unwrap_or(&1))))
            .ok_or_else(|| internal_datafusion_err!("variable not read"))
    }

    /// A variable's values in `count` cells that lie `step` apart, from the first on.
    pub(super) fn every(&self, variable: usize, step: usize, count: usize) -> Result<ArrayRef> {
        let (values, repeat) = self.variable(variable)?;
        let len = values.len();
        if step == repeat {
            return repeated(values, 1, 0..count);
        }
        let rows = (0..count).map(|cell| (cell * step / repeat % len) as u64);
        Ok(take(values, &UInt64Array::from_iter_values(rows), None)?)
    }

    pub fn column(&self, column: usize, rows: Range<usize>) -> Result<ArrayRef> {
        match self.grid.column(column) {
            Column::Value(variable) => match self.variable(*variable)? {
                (values, repeat) if values.len() < self.tile.cells() => {
                    repeated(values, repeat, rows)
                }
                (values, _) if rows.len() == values.len() => Ok(values.clone()),
                (values, _) => copy_rows(values, rows),
            },
            Column::Index { axis, labels } => {
                let positions = self.tile.positions(*axis);
                let repeat = self.tile.cells_from(self.tile.leader(*axis) + 1);
                let (first, last) = (rows.start / repeat, rows.end.div_ceil(repeat));
                let skipped = first % positions.len().max(1);
                if positions.len() > rows.len() && skipped + (last - first) <= positions.len() {
                    // Only a stretch of a long axis shows in these rows.
                    let start = positions.first_from(0, skipped).span().end;
                    let labels = labels.take(&positions.first_from(start, last - first))?;
                    let offset = first * repeat;
                    return expand(&labels, repeat, rows.start - offset..rows.end - offset);
                }
                expand(&labels.take(positions)?, repeat, rows)
            }
        }
    }
}

pub(super) fn batch_of(
    schema: &SchemaRef,
    rows: usize,
    columns: impl Iterator<Item = Result<ArrayRef>>,
) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns.collect::<Result<_>>()?,
        &options,
    )?)
}

/// Copies some rows. A slice would keep the whole block alive, and a sort would charge the memory pool for
/// all of it with every batch.
fn copy_rows(values: &ArrayRef, rows: Range<usize>) -> Result<ArrayRef> {
    let data = values.to_data();
    let mut copy = datafusion::arrow::array::MutableArrayData::new(vec![&data], false, rows.len());
    copy.try_extend(0, rows.start, rows.end)?;
    Ok(make_array(copy.freeze()))
}
