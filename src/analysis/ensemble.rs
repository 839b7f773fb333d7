//! Reads any table of correlators as runs of numbers, and checks it for missing and repeated cells.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{col, lit};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;

use super::cell_walk::{AxisRanks, CellWalk};
use super::warnings::warn_of_left_over;
use crate::grid::exec::{Access, Driver, Tiles};
use crate::grid::{Layout, Selection, Tiling, position_of};
use crate::query::CorrelatorInput;
use crate::query::bind::grid_rows::GridRows;
use crate::query::scan::meter::read_request;
use crate::query::settings::set_reads_often;

const COLUMNS: [&str; 5] = ["mc_time", "internal1", "internal2", "time", "correlation"];

/// How many cells are read at a time.
const TILE_CELLS: usize = 32 << 10;

/// Sums the values of an ensemble, which it receives in any order.
pub(super) trait Visitor: Send + 'static {
    /// Takes whole rows of `[j][t]` of one group of bins, from `offset` on in the C order of `[i][j][t]`.
    fn visit(&mut self, group: usize, offset: usize, values: &[f64]);

    fn visit_cell(&mut self, cell: Cell, value: f64);

    fn into_sums(self) -> Vec<f64>;
}

/// Where one value lies in an ensemble.
pub(super) struct Cell {
    pub group: usize,
    /// The offset within a bin, in the C order of `[i][j][t]`.
    pub offset: usize,
    /// The cell's `i`; then its offset within that row, and its `t`.
    pub row: usize,
    pub within: usize,
    pub time: usize,
}

/// The bins of one correlator matrix.
pub(super) struct Ensemble {
    pub state: SessionState,
    pub input: CorrelatorInput,
    /// The labels, each in rising order.
    pub bins: Vec<i64>,
    pub operators: Vec<i64>,
    pub times: Vec<i64>,
    /// The number of bins in a group.
    pub rebin: usize,
    dense: Option<Arc<GridRows>>,
    /// For each index, the rank of each selected position, unless the grid is in the usual order.
    ranks: Option<Vec<Vec<usize>>>,
}

/// The error for sound data that is too little for what is asked. Under `by`, it need not end the other
/// groups' fits.
#[derive(Debug)]
pub(super) struct TooLittleData(pub String);

impl TooLittleData {
    /// Separates this error, as its text, from all others.
    pub fn catch<T>(result: Result<T>) -> Result<Result<T, String>> {
        match result {
            Err(DataFusionError::External(error)) if error.is::<Self>() => {
                Ok(Err(error.to_string()))
            }
            other => other.map(Ok),
        }
    }
}

impl std::fmt::Display for TooLittleData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TooLittleData {}

impl From<TooLittleData> for DataFusionError {
    fn from(unfit: TooLittleData) -> Self {
        Self::External(Box::new(unfit))
    }
}

/// Returns an index column's values, which must not be NULL.
pub(super) fn indices(column: &ArrayRef) -> Result<Vec<i64>> {
    if column.null_count() > 0 {
        return exec_err!("an index is NULL. violations('finite', ...) shows where");
    }
    Ok(cast(column, &DataType::Int64)?.as_primitive::<Int64Type>().values().to_vec())
}

/// Returns a `Float64` column's values. NULL counts as NaN, which the sums then show.
pub(super) fn values(column: &ArrayRef) -> datafusion::arrow::buffer::ScalarBuffer<f64> {
    let floats = column.as_primitive::<Float64Type>();
    if floats.null_count() == 0 {
        floats.values().clone()
    } else {
        floats.iter().map(|value| value.unwrap_or(f64::NAN)).collect()
    }
}

pub(super) fn require_finite<'a>(
    mut sums: impl Iterator<Item = &'a f64>,
    table: &str,
) -> Result<()> {
    if sums.all(|sum| sum.is_finite()) {
        Ok(())
    } else {
        exec_err!("the {table} hold NaN, infinity or NULL. violations('finite', ...) shows where")
    }
}

impl Ensemble {
    pub async fn open(
        mut state: SessionState,
        input: CorrelatorInput,
        rebin: usize,
    ) -> Result<Self> {
        set_reads_often(&mut state);
        let frame = DataFrame::new(state.clone(), input.plan.clone()).select_columns(&COLUMNS)?;
        let axes_of = |rows: &GridRows| {
            Vec::from_iter(rows.columns[..4].iter().filter_map(|column| column.1))
        };
        let has_four_axes = |rows: &GridRows| {
            let axes = BTreeSet::from_iter(axes_of(rows));
            let cells: usize = axes.iter().map(|&axis| rows.selection.extent(axis)).product();
            rows.is_dense && axes.len() == 4 && cells == rows.selection.cells()
        };
        let mut dense =
            GridRows::with_indices(&state, frame.logical_plan(), 4).await?.filter(has_four_axes);
        let (mut axes, mut ranks) = (Vec::new(), Vec::<Vec<_>>::new());
        for (column, name) in COLUMNS[..4].iter().enumerate() {
            let stored = dense.as_ref().and_then(|rows| {
                Some(
                    rows.columns[column]
                        .0
                        .on_axis(&rows.grid, rows.selection.positions(rows.columns[column].1?)),
                )
            });
            let labels = match stored {
                Some(labels) => indices(&labels?)?,
                None => {
                    let distinct =
                        frame.clone().select_columns(&[name])?.distinct()?.collect().await?;
                    distinct
                        .iter()
                        .map(|batch| indices(batch.column(0)))
                        .collect::<Result<Vec<_>>>()?
                        .concat()
                }
            };
            let sorted = Vec::from_iter(BTreeSet::from_iter(labels.iter().copied()));
            dense = dense.filter(|_| sorted.len() == labels.len());
            ranks.push(labels.iter().filter_map(|label| position_of(&sorted, *label)).collect());
            axes.push(sorted);
        }
        let is_usual = dense.as_ref().is_none_or(|rows| axes_of(rows).is_sorted())
            && ranks.iter().all(|axis_ranks| axis_ranks.is_sorted());
        let ranks = (!is_usual).then_some(ranks);
        let [bins, operators, sinks, times] = axes.try_into().unwrap_or_default();
        if bins.len() / rebin < 2 {
            let bins = bins.len() / rebin;
            return Err(TooLittleData(format!(
                "a jackknife needs at least 2 bins, but there are {bins} (with rebin => {rebin})"
            ))
            .into());
        }
        if operators != sinks {
            return exec_err!(
                "internal1 and internal2 hold different operators. Select the same ones on both"
            );
        }
        if times[0] < 1 {
            return exec_err!(
                "there is a time {}, but time = 1 must be zero separation. Shift it in a subquery",
                times[0]
            );
        }
        let cells = [operators.len(), operators.len(), times.len()]
            .into_iter()
            .try_fold(bins.len(), usize::checked_mul);
        if dense.is_none() && Some(frame.count().await?) < cells.or(Some(usize::MAX)) {
            return exec_err!(
                "cells of the correlators are missing. violations('complete_grid', ...) lists them"
            );
        }
        warn_of_left_over(rebin, bins.len() % rebin, bins.len());
        Ok(Self { state, input, bins, operators, times, rebin, dense: dense.map(Arc::new), ranks })
    }

    /// The number of bins after rebinning.
    pub fn group_count(&self) -> usize {
        self.bins.len() / self.rebin
    }

    /// The number of cells of one bin at one `internal1`.
    pub fn row_len(&self) -> usize {
        self.operators.len() * self.times.len()
    }

    /// The axis of the bins and their positions along it, if the values are a grid's.
    pub fn bin_positions(&self) -> Option<(usize, &crate::grid::Positions)> {
        let dense = self.dense.as_ref().filter(|_| self.ranks.is_none())?;
        dense.columns[0].1.map(|axis| (axis, dense.selection.positions(axis)))
    }

    /// Shows some rows `i` of every bin's matrix to up to `max_visitors` visitors, which share the work.
    /// Offsets count from the first of those rows. Returns the total of the visitors' sums.
    pub async fn visit<V: Visitor>(
        &self,
        rows: Range<usize>,
        max_visitors: usize,
        new_visitor: impl Fn() -> V,
    ) -> Result<Vec<f64>> {
        let Some(dense) = &self.dense else {
            return Ok(self.visit_rows(rows, new_visitor()).await?.into_sums());
        };
        let (bin_axis, row_axis) =
            (dense.columns[0].1.unwrap_or(0), dense.columns[1].1.unwrap_or(1));
        let (selection, walk) =
            (self.selection(dense, &rows), self.walk(dense, rows.start).map(Arc::new));
        let request =
            read_request(&self.state, selection.clone(), dense.variables([4].into_iter()));
        let (row_len, rebin, layout) =
            (self.row_len(), self.rebin, Layout::flat(selection.rank(), 8));
        let tiling = Arc::new(Tiling::new(selection, &layout, TILE_CELLS.max(row_len)));
        let (variables, parts) = (
            request.variables.clone(),
            max_visitors.min(self.state.config().target_partitions()).max(1),
        );
        let driver = Driver::new(&dense.grid, request, &tiling, parts, Access::Peek)?;
        let share = |mut tiles: Tiles| {
            let (mut visitor, dense, variables, tiling, walk) =
                (new_visitor(), dense.clone(), variables.clone(), tiling.clone(), walk.clone());
            async move {
                while let Some(read) = tiles.try_next().await? {
                    let tile = &read.cells;
                    let block = read.block(&dense.grid, &variables);
                    let cells = values(&dense.columns[4].0.on_block(&block, 0..tile.cells())?);
                    let rank = |axis: usize| {
                        tiling
                            .selection()
                            .positions(axis)
                            .within(0..tile.positions(axis).span().start)
                            .len()
                    };
                    if let Some(walk) = &walk {
                        walk.visit(tile, &cells, &mut visitor);
                    } else {
                        let bins =
                            (rank(bin_axis)..).zip(cells.chunks(tile.extent(row_axis) * row_len));
                        bins.for_each(|(bin, bin_cells)| {
                            visitor.visit(bin / rebin, rank(row_axis) * row_len, bin_cells)
                        });
                    }
                }
                Ok(visitor.into_sums())
            }
        };
        let partial_sums = driver.share_out(&tiling, parts, share).await?;
        let total = partial_sums.into_iter().reduce(|mut total, partial| {
            total.iter_mut().zip(partial).for_each(|(sum, term)| *sum += term);
            total
        });
        Ok(total.unwrap_or_default())
    }

    /// Selects the cells of some rows `i`, in the bins that are used.
    fn selection(&self, dense: &GridRows, rows: &Range<usize>) -> Selection {
        let mut selection = dense.selection.clone();
        for (index, wanted) in [&(0..self.group_count() * self.rebin), rows].into_iter().enumerate()
        {
            let axis = dense.columns[index].1.unwrap_or(index);
            let rank =
                |number: usize| self.ranks.as_ref().map_or(number, |ranks| ranks[index][number]);
            let positions = selection.positions(axis).iter().enumerate();
            let kept = positions
                .filter(|numbered| wanted.contains(&rank(numbered.0)))
                .map(|numbered| numbered.1)
                .collect();
            selection.set(axis, kept);
        }
        selection
    }

    /// Plans a visit cell by cell; `None` if the grid is in the usual order.
    fn walk(&self, dense: &GridRows, first_row: usize) -> Option<CellWalk> {
        let of_index = |(index, ranks): (usize, &Vec<usize>)| {
            let axis = dense.columns[index].1.unwrap_or(index);
            AxisRanks {
                axis,
                index,
                ranks: dense.selection.positions(axis).iter().zip(ranks.clone()).collect(),
            }
        };
        let mut axes: Vec<_> = self.ranks.as_ref()?.iter().enumerate().map(of_index).collect();
        axes.sort_by_key(|ranks| ranks.axis);
        Some(CellWalk {
            axes,
            rebin: self.rebin,
            first_row,
            times: self.times.len(),
            row_len: self.row_len(),
        })
    }

    /// Visits a table that is not a dense grid, one row of the table at a time.
    async fn visit_rows<V: Visitor>(&self, rows: Range<usize>, mut visitor: V) -> Result<V> {
        let wanted = col("internal1")
            .between(lit(self.operators[rows.start]), lit(self.operators[rows.end - 1]));
        let frame = DataFrame::new(self.state.clone(), self.input.plan.clone())
            .filter(wanted)?
            .select_columns(&COLUMNS)?;
        let (bin_len, mut batches) = (rows.len() * self.row_len(), frame.execute_stream().await?);
        let (mut seen, mut count) = (BooleanBufferBuilder::new(0), 0);
        seen.append_n(self.bins.len() * bin_len, false);
        let changed = || {
            exec_datafusion_err!(
                "the correlators' rows changed while they were read; the query must give the same rows each time"
            )
        };
        let axes = [&self.bins[..], &self.operators[rows], &self.operators, &self.times];
        while let Some(batch) = batches.try_next().await? {
            let labels = labels_of(&batch)?;
            for (row, value) in values(batch.column(4)).iter().enumerate() {
                let mut cell = 0;
                for (axis, labels) in axes.iter().zip(&labels) {
                    cell =
                        cell * axis.len() + position_of(axis, labels[row]).ok_or_else(changed)?;
                }
                if seen.get_bit(cell) {
                    let [bin, i, j, time] = [0, 1, 2, 3].map(|axis| labels[axis][row]);
                    return exec_err!(
                        "there is a duplicate cell at mc_time={bin}, internal1={i}, internal2={j}, time={time}. violations('unique_index', ...) lists them"
                    );
                }
                seen.set_bit(cell, true);
                if cell / bin_len / self.rebin < self.group_count() {
                    let (group, offset) = (cell / bin_len / self.rebin, cell % bin_len);
                    let (row, within) = (offset / self.row_len(), offset % self.row_len());
                    let time = within % self.times.len();
                    visitor.visit_cell(Cell { group, offset, row, within, time }, *value);
                }
            }
            count += batch.num_rows();
        }
        if count == seen.len() {
            Ok(visitor)
        } else {
            exec_err!(
                "cells of the correlators are missing. violations('complete_grid', ...) lists them"
            )
        }
    }
}

fn labels_of(batch: &RecordBatch) -> Result<Vec<Vec<i64>>> {
    batch.columns()[..4].iter().map(indices).collect()
}
