//! Groups the cells of each series by further keys, and gives every cell the totals of its group.
//!
//! The first result says whether a cell is the first of its group. As a mask, it leaves one row for each group.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::common::Result;

use super::Spans;
use crate::grid::expression::CellExpr;
use crate::grid::reduce::{Aggregates, KeyClasses};
use crate::grid::{Block, Selection};

#[derive(Debug)]
pub(crate) struct SeriesGroups {
    /// Their outputs are the results after the first.
    pub aggregates: Aggregates,
    pub keys: Vec<CellExpr>,
}

fn outputs_among(results: &[usize]) -> Vec<usize> {
    results.iter().filter_map(|result| result.checked_sub(1)).collect()
}

impl SeriesGroups {
    pub(super) fn columns(&self, results: &[usize]) -> Vec<usize> {
        let jobs = self.aggregates.jobs(&outputs_among(results));
        let of_keys = self.keys.iter().flat_map(CellExpr::columns).copied();
        self.aggregates.columns(&jobs).chain(of_keys).collect()
    }

    pub(super) fn evaluate(
        &self,
        block: &Block,
        spans: &Spans,
        results: &[usize],
    ) -> Result<Vec<ArrayRef>> {
        let (cells, outputs) = (0..block.tile.cells(), outputs_among(results));
        let passed = self.aggregates.mask.apply(block, cells.clone(), None)?;
        let key = |key: &CellExpr| key.where_passing(block, cells.clone(), passed.as_ref());
        let keys = self.keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let classes = by_series(block.tile, spans).and_keys(&keys)?;
        let (sizes, firsts) = classes.census(passed.as_ref().map(BooleanArray::values));
        let done = self.aggregates.reduce_at_once(
            self.aggregates.jobs(&outputs),
            (block, cells),
            passed.as_ref(),
            (&classes.map, &sizes),
        )?;

        let groups = classes.map.groups.into_iter().map(|group| group as u64);
        let groups = UInt64Array::from(Vec::from_iter(groups));
        let column = |result: &usize| match result.checked_sub(1) {
            None => Ok(flags_at(&firsts, groups.len())),
            Some(output) => {
                Ok(take(&self.aggregates.column(output, &done, &sizes)?, &groups, None)?)
            }
        };
        results.iter().map(column).collect()
    }
}

fn flags_at(cells: &[u32], len: usize) -> ArrayRef {
    let mut flags = BooleanBufferBuilder::new(len);
    flags.append_n(len, false);
    cells.iter().for_each(|cell| flags.set_bit(*cell as usize, true));
    Arc::new(BooleanArray::from(flags.finish()))
}

/// Classifies a box's cells by the series that they belong to.
fn by_series(cells: &Selection, spans: &Spans) -> KeyClasses {
    let series = cells.along(|axis| !spans.has(axis));
    let stride = |axis| if spans.has(axis) { 0 } else { series.cells_from(axis + 1) };
    let strides = Vec::from_iter((0..cells.rank()).map(stride));
    let classes = cells.sum_over_axes(|axis, rank, _| rank * strides[axis]);
    KeyClasses::new(classes, series.cells())
}
