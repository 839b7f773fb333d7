//! Infers a grid from rows that come in any order, and copies each row to its cell.
//!
//! Each axis has the labels that occur, in rising order. A cell without a row is a *hole*. A cell's second
//! row goes to one more position of the first axis, with the same label, and so on.
//!
//! Rows are first partitioned into *slabs* of that axis, so that only one slab at a time has to be in
//! memory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::{Result, internal_datafusion_err};
use futures::TryStreamExt;

use super::label_keys::{distinct, keys_of, labels_of};
use super::nesting::MAX_AXIS;
use super::{AxisCandidates, InferredGrid, Pieces, PiecewiseTable};
use crate::grid::{Meter, position_of};
use crate::storage::{SpillStore, SpillableArray, StatementCache};

/// A table with more cells for each row is too sparse to be a grid. A small one may have a few more.
const MAX_CELLS_PER_ROW: usize = 4;
const SPARE_CELLS: usize = 1 << 16;

/// A slab has about `SLAB_CELLS` cells, or one position of the first axis with at most `MAX_SLAB_CELLS`.
const SLAB_CELLS: usize = 1 << 18;
const MAX_SLAB_CELLS: usize = 1 << 24;

/// The bytes for each cell of a slab: its count of rows, its row, and a row's cell and value.
const SLAB_CELL_BYTES: usize = 32;

const HOLE: u32 = u32::MAX;

/// A copy of the table's values, in the order of the cells.
#[derive(Debug)]
pub(crate) struct PlacedRows {
    /// The table's columns that are no labels, and then the one that shows holes.
    columns: Vec<usize>,
    /// The length and the columns of each piece.
    pieces: Vec<(usize, Vec<SpillableArray>)>,
    pub(super) has_holes: bool,
}

#[async_trait]
impl Pieces for PlacedRows {
    fn lengths(&self) -> Vec<usize> {
        self.pieces.iter().map(|(len, _)| *len).collect()
    }

    async fn read(&self, piece: usize, column: usize, _: &dyn Meter) -> Result<ArrayRef> {
        let at = self.columns.iter().position(|candidate| *candidate == column);
        self.pieces[piece].1[at.ok_or_else(|| internal_datafusion_err!("no such variable"))?].get()
    }
}

/// The columns that placing copies, if the axes are these.
pub(crate) fn copied_columns(rows: &PiecewiseTable, axes: &[usize]) -> Vec<usize> {
    let is_copied =
        |column: &usize| !axes.contains(column) && rows.pieces.derived(*column).is_none();
    (0..rows.schema.fields().len()).filter(is_copied).collect()
}

/// Infers the grid and copies the rows. Returns `None` if they are too sparse, or have types that are not
/// placed.
pub(crate) async fn infer(
    rows: &PiecewiseTable,
    candidates: &AxisCandidates,
    keeper: &StatementCache,
) -> Result<Option<InferredGrid>> {
    let count: usize = rows.pieces.lengths().iter().sum();
    let most_cells =
        if candidates.are_known { MAX_CELLS_PER_ROW * count + SPARE_CELLS } else { count };
    let Some(axes) = find_axes(rows, candidates, most_cells).await? else { return Ok(None) };
    let stride: usize = axes[1..].iter().map(|(_, keys)| keys.len()).product();
    let columns = copied_columns(rows, &Vec::from_iter(axes.iter().map(|axis| axis.0)));
    // A part of an array of views would keep all of its text.
    let is_flat = |data_type: &DataType| {
        data_type.is_primitive() || matches!(data_type, DataType::Boolean | DataType::Utf8)
    };
    if stride > MAX_SLAB_CELLS
        || !columns.iter().all(|column| is_flat(rows.schema.field(*column).data_type()))
    {
        return Ok(None);
    }
    let job = Arc::new(Placing {
        positions_per_slab: (SLAB_CELLS / stride).max(1),
        spare_layers: AtomicUsize::new(most_cells / stride),
        rows: rows.clone(),
        partitioned: keeper.spill_store(),
        placed: keeper.spill_store(),
        axes,
        stride,
        columns,
    });
    let slabs = job.clone().partition().await?;
    job.fill(slabs, count).await
}

/// A column, and the keys of its labels.
type AxisKeys = (usize, Vec<i64>);

/// Finds the axes and their labels. If they are not known, they are the first columns whose labels make
/// enough cells.
async fn find_axes(
    rows: &PiecewiseTable,
    candidates: &AxisCandidates,
    most_cells: usize,
) -> Result<Option<Vec<AxisKeys>>> {
    let (mut axes, mut cells) = (Vec::new(), 1);
    for &column in &candidates.axes {
        if !candidates.are_known && cells == most_cells {
            break;
        }
        let Some(keys) = keys_in(rows, column, MAX_AXIS.min(most_cells / cells)).await? else {
            return Ok(None);
        };
        cells *= keys.len();
        axes.push((column, keys));
    }
    Ok((axes.len() > 1 && (candidates.are_known || cells == most_cells)).then_some(axes))
}

/// The distinct keys of a column, sorted. Returns `None` as soon as there are more than `most`.
async fn keys_in(rows: &PiecewiseTable, column: usize, most: usize) -> Result<Option<Vec<i64>>> {
    let shared = rows.clone();
    let mut pieces = rows.in_parallel((0..rows.pieces.lengths().len()).map(move |piece| {
        let rows = shared.clone();
        async move { Ok(keys_of(&rows.read(piece, column).await?).map(distinct)) }
    }));
    let mut found = BTreeSet::new();
    while let Some(keys) = pieces.try_next().await? {
        let Some(keys) = keys else { return Ok(None) };
        found.extend(keys);
        if found.len() > most {
            return Ok(None);
        }
    }
    Ok(Some(found.into_iter().collect()))
}

struct Placing {
    rows: PiecewiseTable,
    axes: Vec<AxisKeys>,
    /// The cells of a *layer*: one position of the first axis.
    stride: usize,
    positions_per_slab: usize,
    spare_layers: AtomicUsize,
    columns: Vec<usize>,
    partitioned: SpillStore,
    placed: SpillStore,
}

/// Some rows of one slab: their cells in it, and then their values.
type Fragment = Vec<SpillableArray>;

/// The number of layers for each of a slab's labels, and the pieces of those layers.
type FilledSlab = (Vec<usize>, Vec<(usize, Vec<SpillableArray>)>);

impl Placing {
    fn slabs(&self) -> usize {
        self.axes[0].1.len().div_ceil(self.positions_per_slab)
    }

    async fn partition(self: Arc<Self>) -> Result<Vec<Vec<Fragment>>> {
        let (mut slabs, rows) =
            (Vec::from_iter((0..self.slabs()).map(|_| Vec::new())), self.rows.clone());
        let jobs =
            (0..rows.pieces.lengths().len()).map(move |piece| self.clone().partition_piece(piece));
        let mut pieces = rows.in_parallel(jobs);
        while let Some(fragments) = pieces.try_next().await? {
            fragments.into_iter().for_each(|(slab, fragment)| slabs[slab].push(fragment));
        }
        Ok(slabs)
    }

    async fn partition_piece(self: Arc<Self>, piece: usize) -> Result<Vec<(usize, Fragment)>> {
        let mut slabs = vec![(Vec::new(), Vec::new()); self.slabs()];
        let slab_cells = self.positions_per_slab * self.stride;
        for (row, cell) in self.cells_of(piece).await?.into_iter().enumerate() {
            let (rows, cells) = &mut slabs[cell / slab_cells];
            rows.push(row as u32);
            cells.push((cell % slab_cells) as u32);
        }
        let mut values = Vec::new();
        for &column in &self.columns {
            values.push(self.rows.read(piece, column).await?);
        }
        let to_fragment = |(slab, (rows, mut cells)): (usize, (Vec<u32>, Vec<u32>))| {
            cells.shrink_to_fit();
            let (rows, cells) = (UInt32Array::from(rows), Arc::new(UInt32Array::from(cells)));
            let values =
                values.iter().map(|column| self.partitioned.store(take(column, &rows, None)?));
            let fragment = std::iter::once(self.partitioned.store(cells)).chain(values);
            Ok((slab, fragment.collect::<Result<_>>()?))
        };
        slabs
            .into_iter()
            .enumerate()
            .filter(|(_, slab)| !slab.0.is_empty())
            .map(to_fragment)
            .collect()
    }

    async fn cells_of(&self, piece: usize) -> Result<Vec<usize>> {
        let changed = || crate::errors::problem(&self.rows.name, "changed while it was being read");
        let mut cells = Vec::new();
        for (column, labels) in &self.axes {
            let keys = keys_of(&self.rows.read(piece, *column).await?).ok_or_else(changed)?;
            cells.resize(keys.len(), 0);
            for (cell, key) in cells.iter_mut().zip(keys) {
                *cell = *cell * labels.len() + position_of(labels, key).ok_or_else(changed)?;
            }
        }
        Ok(cells)
    }

    async fn fill(
        self: Arc<Self>,
        slabs: Vec<Vec<Fragment>>,
        rows: usize,
    ) -> Result<Option<InferredGrid>> {
        let shared = self.clone();
        let mut slabs = self.rows.in_parallel(slabs.into_iter().map(move |fragments| {
            let job = shared.clone();
            async move { job.fill_slab(fragments) }
        }));
        let (mut layers, mut pieces) = (Vec::new(), Vec::new());
        while let Some(slab) = slabs.try_next().await? {
            let Some((counts, slab_pieces)) = slab else { return Ok(None) };
            layers.extend(counts);
            pieces.extend(slab_pieces);
        }
        let mut axes = self.axes.clone();
        let repeated =
            axes[0].1.iter().zip(layers).flat_map(|(key, count)| std::iter::repeat_n(*key, count));
        axes[0].1 = repeated.collect();
        let has_holes = axes[0].1.len() * self.stride > rows;
        let columns =
            self.columns.iter().copied().chain([self.rows.schema.fields().len()]).collect();
        let labels = |(axis, (column, keys)): (usize, &AxisKeys)| {
            let labels = labels_of(keys.clone(), self.rows.schema.field(*column).data_type())?;
            Ok((*column, (axis, labels)))
        };
        Ok(Some(InferredGrid {
            axes: axes.iter().map(|(column, keys)| (*column, keys.len())).collect(),
            labels: axes.iter().enumerate().map(labels).collect::<Result<_>>()?,
            placed: Some(Arc::new(PlacedRows { columns, pieces, has_holes })),
        }))
    }

    /// Puts a slab's rows in the order of their cells. Returns `None` if there are too many repeats.
    fn fill_slab(&self, fragments: Vec<Fragment>) -> Result<Option<FilledSlab>> {
        let column = |number: usize| {
            let parts = fragments
                .iter()
                .map(|fragment| fragment[number].get())
                .collect::<Result<Vec<_>>>()?;
            Result::<_>::Ok(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
        };
        let cells = column(0)?;
        let at_least = cells.len().max(self.positions_per_slab * self.stride);
        let _held = self.rows.meter.reserve_if_large(SLAB_CELL_BYTES * at_least)?;
        let Some(layers) = self.layers(cells.as_primitive::<UInt32Type>().values()) else {
            return Ok(None);
        };
        let counts = layers.iter().map(|label_rows| label_rows.len() / self.stride).collect();
        let cell_rows = layers.concat();
        let parts = || cell_rows.chunks(2 * SLAB_CELLS);
        let mut pieces: Vec<_> = parts().map(|rows| (rows.len(), Vec::new())).collect();
        for number in 1..=self.columns.len() {
            let values = column(number)?;
            for (rows, (_, piece)) in parts().zip(&mut pieces) {
                // A hole gets any value, since the column may not take NULL.
                let rows = rows.iter().map(|row| if *row == HOLE { 0 } else { *row });
                piece.push(self.placed.store(take(
                    &values,
                    &UInt32Array::from_iter_values(rows),
                    None,
                )?)?);
            }
        }
        for (rows, (_, piece)) in parts().zip(&mut pieces) {
            let has_row = BooleanBuffer::collect_bool(rows.len(), |cell| rows[cell] != HOLE);
            piece.push(self.placed.store(Arc::new(BooleanArray::from(has_row)))?);
        }
        Ok(Some((counts, pieces)))
    }

    /// For each label of a slab, the row of each cell of its layers. `cells` are those of the rows.
    fn layers(&self, cells: &[u32]) -> Option<Vec<Vec<u32>>> {
        let (mut layers, stride) = (vec![Vec::new(); self.positions_per_slab], self.stride as u32);
        let mut copies = vec![0_u32; self.positions_per_slab * self.stride];
        for (row, &cell) in (0..u32::try_from(cells.len()).ok()?).zip(cells) {
            let (label_rows, copy) =
                (&mut layers[(cell / stride) as usize], &mut copies[cell as usize]);
            let at = *copy as usize * self.stride + (cell % stride) as usize;
            if at >= label_rows.len() {
                let take_one = |spare: usize| spare.checked_sub(1);
                self.spare_layers
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one)
                    .ok()?;
                label_rows.resize(label_rows.len() + self.stride, HOLE);
            }
            (label_rows[at], *copy) = (row, *copy + 1);
        }
        layers.retain(|label_rows| !label_rows.is_empty());
        Some(layers)
    }
}
