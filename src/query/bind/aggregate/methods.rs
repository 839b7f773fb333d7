//! Chooses how an aggregate call is reduced: by a kernel if there is one for its types, and else by its
//! accumulator.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, SortExpr};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;

use super::calls::AggregateCall;
use crate::grid::expression::{CellExpr, compile};
use crate::grid::reduce::{AccumulatorCall, Aggregates, ExtremeOrder, Method, SeriesCall};
use crate::grid::{Budget, Grid, SeriesFunction};
use crate::query::bind::{Declined, decline};
use crate::query::rules::workarounds::distinct_order_keys;

/// About what it takes to keep and sort a row.
const BYTES_PER_SORTED_ROW: usize = 128;

/// Adds a call to `aggregates`, and returns the number of its output. No group has more than `largest`
/// cells.
pub(crate) fn add_call(
    aggregates: &mut Aggregates,
    call: &AggregateCall,
    data_type: &DataType,
    (largest, budget): (usize, Budget),
    props: &ExecutionProps,
) -> Result<usize> {
    let (grid, filter) = (aggregates.grid.clone(), call.filter().cloned());
    if aggregates.mask.is_empty() && filter.is_none() && call.counts_cells(&grid) {
        return Ok(aggregates.add_cell_count());
    }
    if let Some(function) = call.series_function() {
        let (series_call, columns) = series_call(function, call);
        return aggregates.add(
            Method::WholeSeries(series_call),
            (columns, filter),
            data_type,
            props,
        );
    }
    let narrow = call.arguments().iter().map(|argument| unwidened(&grid, argument, props));
    let (mut arguments, types): (Vec<_>, Vec<_>) = narrow.collect::<Result<_>>()?;
    let are_floats =
        types.iter().all(|data_type| matches!(data_type, DataType::Float32 | DataType::Float64));
    let method = if let Some(statistic) =
        call.statistic().filter(|statistic| statistic.accepts(&types[0]))
    {
        Method::Statistics(vec![statistic])
    } else if let Some(paired) = call.paired().filter(|_| are_floats) {
        Method::Pairs(vec![paired])
    } else if let Some(weighted) = call.weighted().filter(|_| are_floats) {
        Method::Weighted(weighted)
    } else if let Some(quantile) = call.quantile().filter(|_| are_floats) {
        arguments.truncate(1);
        Method::quantile(quantile, largest, budget)
    } else if let Some(name) = call.chain_name(&grid) {
        arguments = vec![arguments[0].clone(), arguments[2].clone()];
        Method::ChainMean(Arc::new(name))
    } else {
        return add_accumulator(aggregates, call, data_type, (largest, budget), props);
    };
    aggregates.add(method, (arguments, filter), data_type, props)
}

/// An argument with its type, less a cast that only widens a `Float32`. The kernels do that as they add.
pub(crate) fn unwidened(
    grid: &Grid,
    argument: &Expr,
    props: &ExecutionProps,
) -> Result<(Expr, DataType)> {
    let typed =
        |expr: &Expr| Ok((expr.clone(), CellExpr::new(grid, expr, props)?.data_type().clone()));
    match argument {
        Expr::Cast(cast)
            if *cast.field.data_type() == DataType::Float64
                && let narrow @ (_, DataType::Float32) = typed(&cast.expr)? =>
        {
            Ok(narrow)
        }
        _ => typed(argument),
    }
}

/// A call of a host's function, with the columns that it needs: its arguments, and then the keys of its order.
fn series_call(function: &SeriesFunction, call: &AggregateCall) -> (SeriesCall, Vec<Expr>) {
    let bound =
        function.bound(call.arguments().iter().map(|argument| argument.as_literal().cloned()));
    let (mut columns, keys) = (bound.columns_among(call.arguments()), &call.params.order_by);
    columns.extend(keys.iter().map(|key| key.expr.clone()));
    (SeriesCall { function: bound, order: keys.iter().map(sort_options).collect() }, columns)
}

pub(crate) fn sort_options(key: &SortExpr) -> SortOptions {
    SortOptions { descending: !key.asc, nulls_first: key.nulls_first }
}

fn add_accumulator(
    aggregates: &mut Aggregates,
    call: &AggregateCall,
    data_type: &DataType,
    (largest, budget): (usize, Budget),
    props: &ExecutionProps,
) -> Result<usize> {
    let (grid, mut filter) = (aggregates.grid.clone(), call.filter().cloned());
    let function = accumulator_of(&grid, call, props)?;
    if call.arguments().is_empty() {
        return decline(Declined::NoArguments);
    }
    if function.needs_sorting() && largest.saturating_mul(BYTES_PER_SORTED_ROW) > budget.per_core()
    {
        return decline(Declined::SortedRowsTooLarge);
    }
    let keys = distinct_order_keys(&call.params.order_by).into_iter().map(|key| key.expr);
    let keys = keys.take(function.0.order_bys().len());
    let arguments: Vec<_> = call.arguments().iter().cloned().chain(keys).collect();
    let key_type = || CellExpr::new(&grid, &arguments[1], props).map(|key| key.data_type().clone());
    let method = match call.arg_extreme() {
        Some(leader) if ExtremeOrder::accepts(&key_type()?) => {
            let has_value = function.0.ignore_nulls().then(|| arguments[0].clone().is_not_null());
            filter = conjunction(filter.into_iter().chain(has_value));
            Method::ArgExtreme(leader, key_type()?, function)
        }
        _ => Method::Accumulator(function),
    };
    aggregates.add(method, (arguments, filter), data_type, props)
}

/// The call as DataFusion runs it, on the grid's columns.
pub(crate) fn accumulator_of(
    grid: &Grid,
    call: &AggregateCall,
    props: &ExecutionProps,
) -> Result<AccumulatorCall> {
    let compiled = |expr| compile(expr, grid.schema(), props);
    let key = |key: &'_ SortExpr| {
        Ok(PhysicalSortExpr::new(compile(&key.expr, grid.schema(), props)?, sort_options(key)))
    };
    let function = AggregateExprBuilder::new(
        call.function.clone(),
        call.arguments().iter().map(compiled).collect::<Result<_>>()?,
    )
    .schema(grid.schema().clone())
    .alias(call.function.name())
    .order_by(distinct_order_keys(&call.params.order_by).iter().map(key).collect::<Result<_>>()?)
    .with_distinct(call.params.distinct)
    .with_ignore_nulls(call.params.null_treatment == Some(NullTreatment::IgnoreNulls));
    Ok(AccumulatorCall(Arc::new(function.build()?)))
}
