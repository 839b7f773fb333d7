//! Binds window functions of a grid, each as one more column of it.
//!
//! | Function | Is |
//! |---|---|
//! | An aggregate of a whole partition | A reduction, repeated beside the cells |
//! | An aggregate of a frame | A rolling statistic |
//! | `lag`, `lead`, `first_value`, `last_value`, `nth_value` | The grid itself, reindexed along the axis |
//! | `row_number`, `rank`, `dense_rank` | Labels of the axis |

mod added_column;
mod axis;

use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_window::lead_lag::{WindowShift, WindowShiftKind};
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{
    AggregateFunction, NullTreatment, WindowFunction, WindowFunctionParams,
};
use datafusion::logical_expr::{
    Expr, Window, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition, WindowUDF, cast,
    ident, lit, when,
};

use self::added_column::AddedColumn;
use self::axis::WindowAxis;
use super::aggregate::GridAggregate;
use super::aggregate::calls::AggregateCall;
use super::aggregate::methods::unwidened;
use super::{Declined, Slice, decline};
use crate::grid::expression::{CellExpr, columns_of, is_self_contained};
use crate::grid::ops::{Frames, Rolling};
use crate::grid::{Budget, Column, Grid, Labels, Mask, Metadata};
use crate::query::tables::unnamed::unused_name;

/// The most stored cells that a row may take to make. Each function reads its input again, so beyond this,
/// sorting the rows is cheaper.
const MAX_EFFORT: usize = 256;

const NO_KERNEL: Declined = Declined("a window function has no kernel for grids");

pub(crate) fn bind(
    cells: Slice,
    window: &Window,
    budget: Budget,
    props: &ExecutionProps,
) -> Result<Slice> {
    if cells.selection.cells() == 0 {
        return decline("it has no rows");
    }
    if cells.grid.source().reads_per_cell() > MAX_EFFORT {
        return decline("a window's rows are few beside the work of making them");
    }
    let (input, mut cells) = (window.input.schema(), cells.compacted()?);
    for (expr, field) in
        window.window_expr.iter().zip(&window.schema.fields()[input.fields().len()..])
    {
        let Expr::WindowFunction(call) =
            cells.resolve(expr, |column| input.index_of_column(column))?
        else {
            return Err(NO_KERNEL.into());
        };
        cells = WindowCall { call: *call, data_type: field.data_type(), budget, props }
            .add_to(cells)?;
    }
    Ok(cells)
}

/// A window function's call, on the columns of a slice that has all of its grid's cells.
struct WindowCall<'a> {
    call: WindowFunction,
    data_type: &'a DataType,
    budget: Budget,
    props: &'a ExecutionProps,
}

impl WindowCall<'_> {
    fn add_to(&self, cells: Slice) -> Result<Slice> {
        let WindowFunctionParams {
            args,
            partition_by,
            order_by,
            window_frame,
            filter,
            null_treatment,
            distinct,
        } = &self.call.params;
        let keys = partition_by.iter().chain(order_by.iter().map(|key| &key.expr));
        if !keys.chain(args).chain(filter.as_deref()).all(is_self_contained) {
            return decline("an expression is volatile, or has a subquery");
        }
        let function = match &self.call.fun {
            WindowFunctionDefinition::WindowUDF(function) => {
                return self.add_row_function(cells, function);
            }
            WindowFunctionDefinition::AggregateUDF(function) => function.clone(),
        };
        let call = AggregateFunction::new_udf(
            function,
            args.clone(),
            *distinct,
            filter.clone(),
            Vec::new(),
            *null_treatment,
        );
        let call = AggregateCall::of(call).ok_or(NO_KERNEL)?;
        let is_whole =
            window_frame.start_bound.is_unbounded() && window_frame.end_bound.is_unbounded();
        match is_whole && (order_by.is_empty() || call.statistic().is_some()) {
            true => self.add_partition_aggregate(cells, call),
            false => self.add_frame_aggregate(cells, &call),
        }
    }

    fn series(&self, cells: &Slice) -> Result<WindowAxis> {
        WindowAxis::new(cells, &self.call.params, self.budget, self.props)
    }

    fn add_partition_aggregate(&self, cells: Slice, call: AggregateCall) -> Result<Slice> {
        let keys = self.call.params.partition_by.clone();
        let type_of =
            |key| CellExpr::new(&cells.grid, key, self.props).map(|expr| expr.data_type().clone());
        let types = keys.iter().map(type_of).chain([Ok(self.data_type.clone())]);
        let fields = types
            .enumerate()
            .map(|(at, data_type)| Ok(Field::new(format!("total_{at}"), data_type?, true)));
        let fields = fields.collect::<Result<Vec<Field>>>()?;
        let step = GridAggregate { keys, calls: vec![call], fields, metadata: Metadata::new() };
        let (mut totals, reduction) = step.bind(cells.clone(), self.budget, self.props)?;
        let total = totals.columns.pop().ok_or(NO_KERNEL)?;
        let mut combined = AddedColumn::new(cells, totals.grid, total)?;
        for (axis, groups) in reduction.grouping.axes.iter().enumerate() {
            let len = reduction.grouping.selection.extent(axis);
            if groups.sizes().len() < len {
                super::aggregate::groups::check_room(len, self.budget)?;
                combined.look_up(axis, (0..len).map(|position| groups.of_rank(position)).collect());
            }
        }
        combined.finish(self.budget)
    }

    fn add_frame_aggregate(&self, cells: Slice, call: &AggregateCall) -> Result<Slice> {
        let statistic = call.statistic().ok_or(NO_KERNEL)?;
        let frame = &self.call.params.window_frame;
        let counts = |bound: &WindowFrameBound| {
            !bound.is_unbounded() && *bound != WindowFrameBound::CurrentRow
        };
        let series = self.series(&cells)?;
        if frame.units != WindowFrameUnits::Range
            && (counts(&frame.start_bound) || counts(&frame.end_bound))
        {
            check_no_gaps(&cells, series.axis)?;
        }
        let (argument, data_type) = unwidened(&cells.grid, &call.arguments()[0], self.props)?;
        if !statistic.accepts(&data_type) {
            return Err(NO_KERNEL.into());
        }
        let (axis, frames) = (series.axis, Frames::new(series.frames(frame)?));
        let (order, frames) =
            cheaper_direction(series.order, frames.ok_or(Declined("a window's frames move back"))?);

        // The argument and the filter go along to the grid in that order.
        let extra: Vec<_> = [argument].into_iter().chain(call.filter().cloned()).collect();
        let count = cells.columns.len();
        let mut cells =
            Slice { columns: [cells.columns, extra].concat(), ..cells }.reordered(axis, order)?;
        let extra = cells.columns.split_off(count);
        let rolling = Rolling {
            argument: CellExpr::for_cells(&cells.grid, &extra[0], self.props)?,
            mask: Mask::new(&cells.grid, cells.mask.iter().chain(&extra[1..]), self.props)?,
            input: cells.grid.clone(),
            data_type: self.data_type.clone(),
            axis,
            frames,
            statistic,
        };
        if rolling.bytes() > self.budget.frames() {
            return decline("a window's frame does not fit the memory limit");
        }
        let column = (Field::new("rolling", self.data_type.clone(), true), Column::Value(0));
        let grid = Grid::try_new(
            cells.grid.axes().to_vec(),
            vec![column],
            Metadata::new(),
            Arc::new(rolling),
        )?;
        AddedColumn::new(cells, Arc::new(grid), ident("rolling"))?.finish(self.budget)
    }

    /// Adds a function that numbers rows, or takes the value of another row.
    fn add_row_function(&self, cells: Slice, function: &WindowUDF) -> Result<Slice> {
        let params = &self.call.params;
        if params.distinct
            || params.filter.is_some()
            || params.null_treatment == Some(NullTreatment::IgnoreNulls)
        {
            return Err(NO_KERNEL.into());
        }
        let (function, series) = (function.inner(), self.series(&cells)?);
        check_no_gaps(&cells, series.axis)?;
        if let Some(shift) = function.downcast_ref::<WindowShift>() {
            let rows = self.integer_argument(1)?;
            let rows =
                if *shift.kind() == WindowShiftKind::Lag { rows.saturating_neg() } else { rows };
            return self.add_value_at(cells, series.axis, series.lookup(series.shifted(rows)));
        }
        if let Some(nth) = function.downcast_ref::<NthValue>() {
            let number =
                if *nth.kind() == NthValueKind::Last { -1 } else { self.integer_argument(1)? };
            let skipped = number.unsigned_abs().checked_sub(1).ok_or(NO_KERNEL)? as usize;
            let frames = series.frames(&params.window_frame)?.into_iter();
            let rows =
                frames.map(
                    |mut frame| {
                        if number > 0 { frame.nth(skipped) } else { frame.nth_back(skipped) }
                    },
                );
            return self.add_value_at(
                cells,
                series.axis,
                series.lookup(rows.map(|row| row.map(|row| row as usize))),
            );
        }
        let is_known = function.is::<RowNumber>() || function.is::<Rank>();
        let kind = ["row_number", "rank", "dense_rank"]
            .iter()
            .position(|name| is_known && *name == function.name());
        let kind = kind.ok_or(NO_KERNEL)?;
        let numbers =
            UInt64Array::from(series.by_position(series.numbers()?.map(|numbers| numbers[kind])));
        let name = unused_name(function.name(), |name| cells.grid.schema().index_of(name).is_ok());
        let grid = cells.grid.with_index(series.axis, &name, Labels::from_array(Arc::new(numbers)));
        Ok(Slice {
            grid: Arc::new(grid.with_last_as_result()),
            columns: [cells.columns, vec![ident(name)]].concat(),
            ..cells
        })
    }

    /// The value of a constant integer argument, or 1 if the call does not have it.
    fn integer_argument(&self, at: usize) -> Result<i64> {
        let Some(argument) = self.call.params.args.get(at) else { return Ok(1) };
        let value = argument.as_literal().filter(|literal| literal.data_type().is_integer());
        match value.and_then(|literal| literal.cast_to(&DataType::Int64).ok()) {
            Some(ScalarValue::Int64(Some(number))) => Ok(number),
            _ => Err(NO_KERNEL.into()),
        }
    }

    /// Adds the first argument's value at other positions along an axis, or the third argument where there
    /// is no such position.
    fn add_value_at(&self, cells: Slice, axis: usize, positions: Vec<u32>) -> Result<Slice> {
        let arguments = &self.call.params.args;
        let default = arguments.get(2).map_or(Some(&ScalarValue::Null), Expr::as_literal);
        let default =
            default.and_then(|literal| literal.cast_to(self.data_type).ok()).ok_or(NO_KERNEL)?;
        let mut value = arguments.first().ok_or(NO_KERNEL)?.clone();
        if CellExpr::new(&cells.grid, &value, self.props)?.data_type() != self.data_type {
            value = cast(value, self.data_type.clone());
        }
        // Where there is no such position, values are NULL anyway, and so are the labels of that axis.
        let follows =
            |column| cells.grid.index(column).is_none_or(|(column_axis, _)| column_axis == axis);
        let is_null_anyway = default.is_null() && cells.source_of(&value).is_some_and(follows);
        let mut combined = AddedColumn::new(cells.clone(), cells.grid, value)?;
        combined.look_up(axis, positions);
        if !is_null_anyway {
            combined.wrap(axis, |position, value| {
                when(position.is_not_null(), value).otherwise(lit(default))
            })?;
        }
        combined.finish(self.budget)
    }
}

/// Declines if the mask varies along the axis. A mask that does not keeps or drops whole partitions.
fn check_no_gaps(cells: &Slice, axis: usize) -> Result<()> {
    for filter in &cells.mask {
        if cells.grid.axes_of(&columns_of(&cells.grid, filter)?).contains(&axis) {
            return decline("a window counts rows that a filter on values has left");
        }
    }
    Ok(())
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
