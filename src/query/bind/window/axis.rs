//! A window's partitions, order, frames and ranks along its axis.
//!
//! A partition may span only that one axis. So all that depends on labels is worked out once, along it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, take};
use datafusion::common::Result;
use datafusion::logical_expr::WindowFrame;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::window_state::WindowFrameContext;

use crate::grid::Budget;
use crate::grid::ops::NO_RANK;
use crate::query::bind::aggregate::groups::{check_room, group, on_axis};
use crate::query::bind::filters::axis_of;
use crate::query::bind::{Declined, Slice, decline};

/// The positions of a window's axis, partitioned and sorted. A *row* is a place in that order.
pub(crate) struct WindowAxis {
    pub axis: usize,
    /// The position of each row.
    pub order: Vec<u32>,
    /// The rows of each partition.
    partitions: Vec<Range<usize>>,
    /// The `ORDER BY` keys, with a value for each row.
    keys: Vec<SortColumn>,
}

impl WindowAxis {
    /// Partitions and sorts the window's axis. The slice must have all of its grid's cells.
    pub fn new(
        cells: &Slice,
        window: &WindowFunctionParams,
        budget: Budget,
        props: &ExecutionProps,
    ) -> Result<Self> {
        let Slice { grid, selection, .. } = cells;
        let (groups, _) = group(cells, &window.partition_by, budget, props)?;
        let spanned =
            (0..groups.len()).filter(|axis| groups[*axis].sizes().len() < selection.extent(*axis));
        let mut axes: Vec<_> = spanned.collect();
        for key in window.order_by.iter().filter(|key| key.expr.any_column_refs()) {
            axes.push(
                axis_of(grid, selection, &key.expr)?
                    .ok_or(Declined("a window is ordered by a value"))?,
            );
        }
        axes.dedup();
        let [axis] = axes[..] else { return decline("a window does not run along one axis") };
        check_room(selection.extent(axis), budget)?;

        let mut keys = Vec::new();
        for key in &window.order_by {
            let values = on_axis(grid, &key.expr, selection.positions(axis), props);
            let options = Some(SortOptions { descending: !key.asc, nulls_first: key.nulls_first });
            keys.push(SortColumn {
                values: values
                    .ok_or(Declined("a key fails on a label, or its axis is too long"))?,
                options,
            });
        }
        let (comparator, partition) =
            (LexicographicalComparator::try_new(&keys)?, |position: &u32| {
                groups[axis].of_rank(*position as usize)
            });
        let mut order: Vec<_> = (0..selection.extent(axis) as u32).collect();
        order.sort_by(|a, b| {
            partition(a)
                .cmp(&partition(b))
                .then_with(|| comparator.compare(*a as usize, *b as usize))
        });
        let rows = UInt32Array::from(order.clone());
        for key in &mut keys {
            key.values = take(&key.values, &rows, None)?;
        }
        let ends = groups[axis]
            .sizes()
            .iter()
            .scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end));
        Ok(Self { axis, order, partitions: ends.collect(), keys })
    }

    /// The rows of each row's frame, by DataFusion's own rules.
    pub fn frames(&self, frame: &WindowFrame) -> Result<Vec<Range<u32>>> {
        let (frame, mut frames) = (Arc::new(frame.clone()), Vec::with_capacity(self.order.len()));
        for rows in &self.partitions {
            let keys: Vec<ArrayRef> =
                self.keys.iter().map(|key| key.values.slice(rows.start, rows.len())).collect();
            let options = self.keys.iter().filter_map(|key| key.options).collect();
            let (mut context, mut last) = (WindowFrameContext::new(frame.clone(), options), 0..0);
            for row in 0..rows.len() {
                last = context.calculate_range(&keys, &last, rows.len(), row)?;
                frames.push((rows.start + last.start) as u32..(rows.start + last.end) as u32);
            }
        }
        Ok(frames)
    }

    /// For each row, the row `by` places later in its partition.
    pub fn shifted(&self, by: i64) -> impl Iterator<Item = Option<usize>> {
        self.partitions.iter().flat_map(move |rows| {
            rows.clone().map(move |row| {
                row.checked_add_signed(by as isize).filter(|target| rows.contains(target))
            })
        })
    }

    /// For each row, its number in its partition, its rank, and its rank without gaps.
    pub fn numbers(&self) -> Result<impl Iterator<Item = [u64; 3]>> {
        let comparator = Arc::new(LexicographicalComparator::try_new(&self.keys)?);
        Ok(self.partitions.iter().flat_map(move |rows| {
            let comparator = comparator.clone();
            rows.clone().scan([0; 3], move |last, row| {
                let [number, rank, dense] = *last;
                let is_peer = number > 0 && comparator.compare(row - 1, row).is_eq();
                *last = if is_peer {
                    [number + 1, rank, dense]
                } else {
                    [number + 1, number + 1, dense + 1]
                };
                Some(*last)
            })
        }))
    }

    /// Reorders one value for each row into one for each position.
    pub fn by_position<T: Copy + Default>(&self, of_rows: impl Iterator<Item = T>) -> Vec<T> {
        let mut values = vec![T::default(); self.order.len()];
        self.order
            .iter()
            .zip(of_rows)
            .for_each(|(position, value)| values[*position as usize] = value);
        values
    }

    /// For each position, the position whose value it takes, given the row that each row takes.
    pub fn lookup(&self, taken: impl Iterator<Item = Option<usize>>) -> Vec<u32> {
        self.by_position(taken.map(|row| row.map_or(NO_RANK, |row| self.order[row])))
    }
}
