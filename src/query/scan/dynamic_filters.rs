//! Skips chunks by DataFusion's dynamic filters: what a hash join, or a sort with a limit, has found
//! out while the statement runs. They are hints, since the operator applies them itself.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::{
    snapshot_generation, snapshot_physical_expr,
};

use crate::grid::expression::passing;
use crate::grid::{Block, Layout, Positions, Selection};
use crate::query::bind::Slice;

/// Dynamic filters on a scan's output columns.
#[derive(Clone, Debug, Default)]
pub(crate) struct DynamicFilters(pub Vec<Arc<dyn PhysicalExpr>>);

pub(super) fn can_prune(slice: &Slice, hint: &Arc<dyn PhysicalExpr>) -> bool {
    let is_dynamic = snapshot_generation(hint) != 0;
    is_dynamic
        && collect_columns(hint).iter().any(|column| index_column(slice, column.index()).is_some())
}

/// The grid's column and free axis, if a column of the scan is an index column.
fn index_column(slice: &Slice, column: usize) -> Option<(usize, usize)> {
    let source = slice.source_of(slice.columns.get(column)?)?;
    Some((source, slice.selection.leader(slice.grid.index(source)?.0)))
}

impl DynamicFilters {
    /// Removes from a tile the chunks in which no cell can pass.
    pub(super) fn prune(&self, slice: &Slice, layout: &Layout, mut tile: Selection) -> Selection {
        for hint in self.0.iter().filter_map(|hint| snapshot_physical_expr(hint.clone()).ok()) {
            for term in split_conjunction(&hint) {
                for (axis, wanted) in wanted_positions(slice, &tile, term).unwrap_or_default() {
                    tile.restrict(axis, &layout.chunk_grids[axis].chunks(&wanted).collect());
                }
            }
        }
        tile
    }
}

/// Along each axis that a term depends on, the positions at which some cell passes it. `None` if it uses
/// a value, or would cost about as much as the rows that it may save.
fn wanted_positions(
    slice: &Slice,
    tile: &Selection,
    term: &Arc<dyn PhysicalExpr>,
) -> Option<Vec<(usize, Positions)>> {
    let used = collect_columns(term)
        .into_iter()
        .map(|column| Some((column.index(), index_column(slice, column.index())?)));
    let used = used.collect::<Option<Vec<_>>>()?;
    let axes: Vec<_> =
        tile.free_axes().filter(|axis| used.iter().any(|(_, labels)| labels.1 == *axis)).collect();
    let cells =
        tile.map(
            |axis, positions| {
                if axes.contains(&axis) { positions.clone() } else { positions.first_from(0, 1) }
            },
        );
    if axes.is_empty() || cells.cells() == 0 || (axes.len() > 1 && cells.cells() > tile.cells() / 4)
    {
        return None;
    }
    let block = Block::new(&slice.grid, &cells, &[], &[]);
    let column = |at: usize| match used.iter().find(|(index, _)| *index == at) {
        Some((_, (source, _))) => {
            Some((at.to_string(), block.column(*source, 0..cells.cells()).ok()?))
        }
        None => Some((at.to_string(), new_null_array(&DataType::Null, cells.cells()))),
    };
    let batch = RecordBatch::try_from_iter(
        (0..slice.columns.len()).map(column).collect::<Option<Vec<_>>>()?,
    )
    .ok()?;
    let passes = passing(&term.evaluate(&batch).ok()?.into_array(batch.num_rows()).ok()?).ok()?;
    let passes = batch.columns().iter().try_fold(passes, with_zeros)?;
    let along = |axis: usize| {
        let (mut is_wanted, stride) = (vec![false; cells.extent(axis)], cells.cells_from(axis + 1));
        passes
            .values()
            .set_indices()
            .for_each(|cell| is_wanted[cell / stride % cells.extent(axis)] = true);
        (axis, cells.positions(axis).filter(&is_wanted.into()))
    };
    Some(axes.into_iter().map(along).collect())
}

/// Lets every float zero pass. A join takes -0.0 for 0.0, and the list of keys that it sends does not.
fn with_zeros(passes: BooleanArray, labels: &ArrayRef) -> Option<BooleanArray> {
    if !labels.data_type().is_floating() {
        return Some(passes);
    }
    let labels = cast(labels, &DataType::Float64).ok()?;
    let labels = labels.as_primitive::<Float64Type>().values();
    let zeros = BooleanBuffer::collect_bool(labels.len(), |cell| labels[cell] == 0.0);
    Some(BooleanArray::new(passes.values() | &zeros, None))
}
