//! Binds window functions of a grid, each as one more column of it.
//!
//! | The function is | It becomes |
//! |---|---|
//! | An aggregate of a whole partition of labels | A reduction, repeated beside the cells |
//! | One with a kernel, along the labels of one axis | A pass along that [`axis`] |
//! | Any other | Work on each series |

mod added_column;
mod axis;
mod kernels;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{Expr, SortExpr, Window};

use self::added_column::AddedColumn;
use self::axis::WindowAxis;
use self::kernels::Function;
use super::aggregate::GridAggregate;
use super::aggregate::calls::AggregateCall;
use super::aggregate::groups::check_room;
use super::aggregate::methods::{sort_options, unwidened};
use super::series::{Grouped, Partitioned};
use super::view::slice_of;
use super::{Declined, Slice, decline};
use crate::grid::expression::{CellExpr, is_self_contained};
use crate::grid::ops::series::{Evaluator, SeriesWindow, SeriesWork, WindowKernel};
use crate::grid::{Budget, Mask, Metadata};
use crate::query::settings::budget;

/// The most stored cells that a row may take to make, if its input is to be read again for each function.
const MAX_EFFORT: usize = 256;

/// So few rows are sorted by DataFusion, if they are that costly. It makes each of them once, for all functions.
const FEW_ROWS: usize = 1 << 20;

/// A longer series is gathered only if its partitions cannot be reduced in passing.
const SHORT_SERIES: usize = 256 << 10;

pub(super) async fn bind(window: &Window, state: &SessionState) -> Result<Slice> {
    let cells = slice_of(&window.input, state).await?.without_needless_null_mask(state).await?;
    if cells.selection.cells() == 0 {
        return decline(Declined::NoRows);
    }
    if cells.grid.source().reads_per_cell() > MAX_EFFORT && cells.selection.cells() <= FEW_ROWS {
        return decline(Declined::FewRows);
    }
    let (input, mut cells) = (window.input.schema(), cells.compacted()?);
    for (expr, field) in
        window.window_expr.iter().zip(&window.schema.fields()[input.fields().len()..])
    {
        let Expr::WindowFunction(call) =
            cells.resolve(expr, |column| input.index_of_column(column))?
        else {
            return decline(Declined::Volatile);
        };
        let (budget, props) = (budget(state), state.execution_props());
        let call = WindowCall { call: *call, data_type: field.data_type(), budget, props };
        cells = call.add_to(cells, state).await?;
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
    async fn add_to(&self, cells: Slice, state: &SessionState) -> Result<Slice> {
        let WindowFunctionParams { args, partition_by, order_by, filter, .. } = &self.call.params;
        let keys = partition_by.iter().chain(order_by.iter().map(|key| &key.expr));
        if !keys.chain(args).chain(filter.as_deref()).all(is_self_contained) {
            return decline(Declined::Volatile);
        }
        let function = Function::of(&self.call, self.data_type);
        // Without series, the input is read once more.
        let source = cells.grid.source();
        let is_cheap = !source.gathers_series() && source.reads_per_cell() <= MAX_EFFORT;
        if is_cheap
            && let Ok(added) =
                Declined::catch(self.add_in_passing(cells.clone(), function.as_ref()))?
        {
            return Ok(added);
        }
        let series = Declined::catch(Partitioned::new(
            cells.clone(),
            partition_by,
            self.budget,
            self.props,
        ))?;
        if !series.as_ref().is_ok_and(|series| series.spans.longest() <= SHORT_SERIES) {
            let labelled = match cells.future_labels(partition_by, state)? {
                Some(columns) => Some(cells.clone().with_labels(&columns, state).await?),
                None => (!is_cheap).then_some(cells),
            };
            if let Some(cells) = labelled
                && let Ok(added) = Declined::catch(self.add_in_passing(cells, function.as_ref()))?
            {
                return Ok(added);
            }
        }
        self.add_on_series(series?, function)
    }

    /// The call as an aggregate, if its frame is the whole partition and the order of that does not matter.
    fn of_whole_partition<'a>(&self, function: Option<&'a Function>) -> Option<&'a AggregateCall> {
        let Some(Function::Aggregate(call)) = function else { return None };
        let WindowFunctionParams { order_by, window_frame: frame, .. } = &self.call.params;
        let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
        let ignores_order =
            call.statistic().is_some() || call.quantile().is_some() || call.weighted().is_some();
        (is_whole && (order_by.is_empty() || ignores_order)).then_some(call)
    }

    /// Adds the function without gathering series.
    fn add_in_passing(&self, cells: Slice, function: Option<&Function>) -> Result<Slice> {
        match self.of_whole_partition(function) {
            Some(call) => self.add_reduction(cells, call.clone()),
            None => WindowAxis::new(self, cells)?.add(function.ok_or(Declined::NotAlongOneAxis)?),
        }
    }

    fn add_reduction(&self, cells: Slice, call: AggregateCall) -> Result<Slice> {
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
        let total = totals.columns.pop().ok_or(Declined::NoArguments)?;
        let mut combined = AddedColumn::new(cells, totals.grid, total)?;
        for (axis, groups) in reduction.grouping.axes.iter().enumerate() {
            if !groups.are_single() {
                let len = reduction.grouping.selection.extent(axis);
                check_room(len, self.budget)?;
                combined.look_up(axis, (0..len).map(|position| groups.of_rank(position)).collect());
            }
        }
        combined.finish(self.budget)
    }

    fn add_on_series(&self, series: Partitioned, function: Option<Function>) -> Result<Slice> {
        if let Some(call) = self.of_whole_partition(function.as_ref()) {
            let Grouped { mut cells, totals, .. } =
                series.grouped(&[(call, self.data_type)], &[])?;
            cells.columns.extend(totals);
            return Ok(cells);
        }
        let (params, Slice { grid, mask, .. }) = (&self.call.params, &series.cells);
        let sort_key = |key: &SortExpr| Ok((series.compile(&key.expr)?, sort_options(key)));
        let kernel = self.kernel(&series, function)?;
        let filter =
            params.filter.as_deref().filter(|_| !matches!(kernel, WindowKernel::Evaluator(_)));
        let window = SeriesWindow {
            mask: Mask::new(grid, mask, self.props)?,
            partition_by: series.compiled_keys()?,
            order_by: params.order_by.iter().map(sort_key).collect::<Result<_>>()?,
            frame: params.window_frame.clone(),
            filter: Mask::new(grid, filter, self.props)?,
            data_type: self.data_type.clone(),
            kernel,
        };
        let work = SeriesWork::Window(Arc::new(window));
        let (mut cells, results) = series.with_work(work, vec![self.data_type.clone()]);
        cells.columns.extend(results);
        Ok(cells)
    }

    fn kernel(&self, series: &Partitioned, function: Option<Function>) -> Result<WindowKernel> {
        // Making the evaluator also checks the call's arguments and its frame.
        let evaluator = WindowKernel::Evaluator(Evaluator::new(
            &series.cells.grid,
            self.call.clone(),
            self.props,
        )?);
        let compiled = |arguments: &[Expr]| {
            arguments.iter().map(|argument| series.compile(argument)).collect::<Result<_>>()
        };
        Ok(match function {
            Some(Function::WholeSeries(function, columns)) => {
                WindowKernel::WholeSeries(function, compiled(&columns)?)
            }
            Some(Function::Aggregate(call)) if let Some(weighted) = call.weighted() => {
                WindowKernel::Weighted(weighted, compiled(call.arguments())?)
            }
            Some(Function::Number(numbering)) => WindowKernel::Number(numbering),
            Some(Function::Pick(pick, value, default)) => {
                WindowKernel::Pick(pick, series.compile(&value)?, default)
            }
            Some(Function::Aggregate(call)) if !call.arguments().is_empty() => {
                let (argument, data_type) =
                    unwidened(&series.cells.grid, &call.arguments()[0], self.props)?;
                let is_float = matches!(data_type, DataType::Float32 | DataType::Float64);
                match (
                    call.statistic().filter(|statistic| statistic.accepts(&data_type)),
                    call.quantile(),
                ) {
                    (Some(statistic), _) => {
                        WindowKernel::Statistic(statistic, series.compile(&argument)?)
                    }
                    (_, Some(quantile)) if is_float => {
                        WindowKernel::Quantile(quantile, series.compile(&argument)?)
                    }
                    _ => evaluator,
                }
            }
            _ => evaluator,
        })
    }
}
