//! Turns a tile's values into columns, making index columns only when they are asked for.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, UInt64Array, make_array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{ArrowNativeType, SchemaRef};
use datafusion::arrow::record_batch::{RecordBatch, RecordBatchOptions};
use datafusion::common::{Result, internal_datafusion_err};

use super::{Column, Grid, Selection};

/// A tile and the values read for it.
pub(crate) struct Block<'a> {
    pub grid: &'a Grid,
    pub tile: &'a Selection,
    /// Which variable each of `values` is.
    pub variables: &'a [usize],
    pub values: &'a [ArrayRef],
}

impl Block<'_> {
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
            Column::Value(variable) => Ok(self.variable(*variable)?.slice(rows.start, rows.len())),
            Column::Index { .. } => self.column(column, rows),
        }
    }

    pub(super) fn variable(&self, variable: usize) -> Result<&ArrayRef> {
        let slot = self.variables.iter().position(|candidate| *candidate == variable);
        slot.and_then(|slot| self.values.get(slot))
            .ok_or_else(|| internal_datafusion_err!("variable not read"))
    }

    pub fn column(&self, column: usize, rows: Range<usize>) -> Result<ArrayRef> {
        match self.grid.column(column) {
            Column::Value(variable) => {
                let values = self.variable(*variable)?;
                Ok(if rows.len() == values.len() {
                    values.clone()
                } else {
                    copy_rows(values, rows)?
                })
            }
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

/// Builds some rows of the endless column that shows each label `repeat` times and then starts over.
pub(super) fn expand(labels: &ArrayRef, repeat: usize, rows: Range<usize>) -> Result<ArrayRef> {
    let len = rows.len();
    let data = labels.to_data();
    let values = match labels.data_type().primitive_width() {
        Some(4) if data.null_count() == 0 => {
            Buffer::from_vec(cycle::<u32>(&data.buffer(0)[..data.len()], repeat, rows))
        }
        Some(8) if data.null_count() == 0 => {
            Buffer::from_vec(cycle::<u64>(&data.buffer(0)[..data.len()], repeat, rows))
        }
        _ => {
            let ranks: Vec<_> = (0..labels.len() as u64).collect();
            return Ok(take(labels, &UInt64Array::from(cycle(&ranks, repeat, rows)), None)?);
        }
    };
    let data = ArrayData::builder(labels.data_type().clone()).len(len).add_buffer(values);
    Ok(make_array(data.build()?))
}

fn cycle<T: ArrowNativeType>(labels: &[T], repeat: usize, rows: Range<usize>) -> Vec<T> {
    let mut column = Vec::with_capacity(rows.len());
    let period = (labels.len() * repeat).min(rows.len());
    let mut rank = rows.start / repeat % labels.len().max(1);
    let mut count = repeat - rows.start % repeat;
    if repeat == 1 {
        let first = period.min(labels.len() - rank);
        column.extend_from_slice(&labels[rank..rank + first]);
        column.extend_from_slice(&labels[..period - first]);
    }
    while column.len() < period {
        column.resize((column.len() + count).min(period), labels[rank]);
        rank = if rank + 1 == labels.len() { 0 } else { rank + 1 };
        count = repeat;
    }
    while column.len() < rows.len() {
        column.extend_from_within(..column.len().min(rows.len() - column.len()));
    }
    column
}
