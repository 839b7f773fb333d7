//! Binds a window whose partitions span one axis and are ordered by its labels.
//!
//! The order, the frames and the ranks are then worked out once, along that axis, and no series is ever gathered.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array, UInt64Array};
use datafusion::arrow::compute::{SortColumn, SortOptions};
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, WindowFrameBound, WindowFrameUnits, cast, ident, lit, when};

use super::WindowCall;
use super::added_column::AddedColumn;
use super::kernels::Function;
use crate::grid::expression::{CellExpr, columns_of};
use crate::grid::ops::series::{Numbering, Pick, SortKeys, SortedSeries};
use crate::grid::ops::{Frames, Rolling};
use crate::grid::{Column, Grid, Labels, Mask, Metadata};
use crate::query::bind::aggregate::calls::AggregateCall;
use crate::query::bind::aggregate::groups::{check_room, group, on_axis};
use crate::query::bind::aggregate::methods::unwidened;
use crate::query::bind::filters::axis_of;
use crate::query::bind::{Declined, Slice, decline};
use crate::query::tables::unnamed::unused_name;

pub(super) struct WindowAxis<'a> {
    window: &'a WindowCall<'a>,
    /// It has all of its grid's cells.
    cells: Slice,
    axis: usize,
    /// The axis's positions, as the cells of one series.
    sorted: SortedSeries,
    /// The `ORDER BY` keys, with a value for each position.
    order_by: Vec<SortColumn>,
}

impl<'a> WindowAxis<'a> {
    pub fn new(window: &'a WindowCall<'a>, cells: Slice) -> Result<Self> {
        let (Slice { grid, selection, .. }, params) = (&cells, &window.call.params);
        let (groups, _) = group(&cells, &params.partition_by, window.budget, window.props)?;
        let mut axes = Vec::from_iter((0..groups.len()).filter(|axis| !groups[*axis].are_single()));
        for key in params.order_by.iter().filter(|key| key.expr.any_column_refs()) {
            axes.push(axis_of(grid, selection, &key.expr)?.ok_or(Declined::NotAlongOneAxis)?);
        }
        axes.dedup();
        let [axis] = axes[..] else { return decline(Declined::NotAlongOneAxis) };
        let len = selection.extent(axis);
        check_room(len, window.budget)?;

        let mut order_by = Vec::new();
        for key in &params.order_by {
            let values = on_axis(grid, &key.expr, selection.positions(axis), window.props);
            let options = Some(SortOptions { descending: !key.asc, nulls_first: key.nulls_first });
            order_by.push(SortColumn { values: values.ok_or(Declined::FailingLabel)?, options });
        }
        let partitions =
            UInt32Array::from_iter_values((0..len).map(|position| groups[axis].of_rank(position)));
        let sorted = SortKeys::new(&[Arc::new(partitions) as ArrayRef], &order_by)?
            .sort((0..len as u32).collect());
        Ok(Self { window, cells, axis, sorted, order_by })
    }

    pub fn add(self, function: &Function) -> Result<Slice> {
        match function {
            Function::Number(numbering) => self.add_numbers(*numbering),
            Function::Pick(pick, value, default) => self.add_picked(*pick, value.clone(), default),
            Function::Aggregate(call) => self.add_statistic(call),
            Function::WholeSeries(..) => decline(Declined::NotAlongOneAxis),
        }
    }

    fn frames(&self) -> Result<Vec<Range<u32>>> {
        self.sorted.frames(&self.window.call.params.window_frame, &self.order_by)
    }

    /// Declines if the mask varies along the axis. A mask that does not keeps or drops whole partitions.
    fn check_no_gaps(&self) -> Result<()> {
        let Slice { grid, mask, .. } = &self.cells;
        for filter in mask {
            if grid.unrepeated_axes_of(&columns_of(grid, filter)?).contains(&self.axis) {
                return decline(Declined::NotAlongOneAxis);
            }
        }
        Ok(())
    }

    /// The numbers are labels of the axis.
    fn add_numbers(self, numbering: Numbering) -> Result<Slice> {
        self.check_no_gaps()?;
        let (mut cells, mut numbers) = (self.cells, vec![0; self.sorted.cells.len()]);
        numbering.write(&self.sorted, &mut numbers);
        let name = unused_name(self.window.call.fun.name(), |name| {
            cells.grid.schema().index_of(name).is_ok()
        });
        let labels = Labels::from_array(Arc::new(UInt64Array::from(numbers)));
        cells.grid =
            Arc::new(cells.grid.with_index(self.axis, &name, labels).with_last_as_result());
        cells.columns.push(ident(name));
        Ok(cells)
    }

    /// The values are those of the grid itself, reindexed along the axis.
    fn add_picked(self, pick: Pick, mut value: Expr, default: &ScalarValue) -> Result<Slice> {
        self.check_no_gaps()?;
        if pick.ignores_nulls {
            return decline(Declined::NotAlongOneAxis);
        }
        let frames = if pick.uses_frames() { self.frames()? } else { Vec::new() };
        let (Self { window, cells, axis, sorted, .. }, mut positions) = (self, Vec::new());
        positions.resize(sorted.cells.len(), 0);
        pick.write(&sorted, &frames, None, &mut positions);

        if CellExpr::new(&cells.grid, &value, window.props)?.data_type() != window.data_type {
            value = cast(value, window.data_type.clone());
        }
        // Where there is no such position, values are NULL anyway, and so are the labels of that axis.
        let follows =
            |column| cells.grid.index(column).is_none_or(|(column_axis, _)| column_axis == axis);
        let is_null_anyway = default.is_null() && cells.source_of(&value).is_some_and(follows);
        let mut combined = AddedColumn::new(cells.clone(), cells.grid, value)?;
        combined.look_up(axis, positions);
        if !is_null_anyway {
            combined.wrap(axis, |position, value| {
                when(position.is_not_null(), value).otherwise(lit(default.clone()))
            })?;
        }
        combined.finish(window.budget)
    }

    /// The statistic rolls along the axis.
    fn add_statistic(self, call: &AggregateCall) -> Result<Slice> {
        let WindowCall { call: written, data_type, budget, props } = self.window;
        let frame = &written.params.window_frame;
        let counts = |bound: &WindowFrameBound| {
            !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow
        };
        if frame.units != WindowFrameUnits::Range
            && (counts(&frame.start_bound) || counts(&frame.end_bound))
        {
            self.check_no_gaps()?;
        }
        let statistic = call.statistic().ok_or(Declined::NotAlongOneAxis)?;
        let (argument, argument_type) = unwidened(&self.cells.grid, &call.arguments()[0], props)?;
        let frames = Frames::new(self.frames()?).filter(|_| statistic.accepts(&argument_type));
        let (order, frames) =
            cheaper_direction(self.sorted.cells, frames.ok_or(Declined::NotAlongOneAxis)?);

        // The argument and the filter go along to the grid in that order.
        let (mut cells, axis) = (self.cells, self.axis);
        let count = cells.columns.len();
        cells.columns.extend([argument].into_iter().chain(call.filter().cloned()));
        let mut cells = cells.reordered(axis, order)?;
        let extra = cells.columns.split_off(count);
        let rolling = Rolling {
            argument: CellExpr::for_cells(&cells.grid, &extra[0], props)?,
            mask: Mask::new(&cells.grid, cells.mask.iter().chain(&extra[1..]), props)?,
            input: cells.grid.clone(),
            data_type: (*data_type).clone(),
            axis,
            frames,
            statistic,
        };
        if rolling.bytes() > budget.frames() {
            return decline(Declined::NotAlongOneAxis);
        }
        let column = (Field::new("rolling", (*data_type).clone(), true), Column::Value(0));
        let grid = Grid::try_new(
            cells.grid.axes().to_vec(),
            vec![column],
            Metadata::new(),
            Arc::new(rolling),
        )?;
        AddedColumn::new(cells, Arc::new(grid), ident("rolling"))?.finish(*budget)
    }
}

/// The positions in the window's order or against it, with the frames in that order. Against it is cheaper if
/// frames then only grow, or if that is how the grid is stored.
fn cheaper_direction(order: Vec<u32>, frames: Frames) -> (Vec<u32>, Frames) {
    let reversed: Vec<_> = order.iter().rev().copied().collect();
    let cost = |order: &[u32], frames: &Frames| (frames.kept_steps() > 0, !order.is_sorted());
    match frames.mirrored().filter(|mirrored| cost(&reversed, mirrored) < cost(&order, &frames)) {
        Some(mirrored) => (reversed, mirrored),
        None => (order, frames),
    }
}
