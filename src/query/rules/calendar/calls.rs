//! Replaces functions and operators whose argument is a date of a model calendar.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions::math::expr_fn::floor;
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, WindowFrameBound, lit};

use super::calendar_of;
use super::comparisons::{has_four_digit_years, shared_calendar};
use super::operations::Operation;
use crate::formats::time::TimeSpan;
use crate::query::rules::rewrite::casts::{as_written, constant, explicit};
use crate::query::rules::rewrite::{Operand, Scope, has_offsets, possible_results, renamed_as};

/// Aggregates and window functions that give one of their argument's values.
const PICKERS: [&str; 10] = [
    "min",
    "max",
    "first_value",
    "last_value",
    "nth_value",
    "any_value",
    "lag",
    "lead",
    "arg_min",
    "arg_max",
];

pub(super) fn replace(expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
    let schema = &scope.schema;
    Ok(match expr {
        _ if !possible_results(expr).is_empty() => keep_through_choice(expr, scope),
        Expr::BinaryExpr(binary) if matches!(binary.op, Operator::Plus | Operator::Minus) => {
            arithmetic(
                &as_written(&binary.left, schema),
                binary.op,
                &as_written(&binary.right, schema),
                schema,
            )
        }
        Expr::ScalarFunction(call) => function(call, schema)?,
        Expr::WindowFunction(window) => frame_in_calendar(window, schema)?,
        Expr::Cast(cast) if *cast.field.data_type() == DataType::Int64 => {
            calendar(&cast.expr, schema).map(|name| {
                explicit(Operation::Ticks.call(&name, [*cast.expr.clone()]), &DataType::Int64)
                    * lit(1000_i64)
            })
        }
        _ => None,
    })
}

pub(super) fn calendar(expr: &Expr, schema: &DFSchema) -> Option<String> {
    match picked(expr) {
        Some((_, value)) => calendar(value, schema),
        None if matches!(expr, Expr::BinaryExpr(_)) => None,
        None => calendar_of(&expr.to_field(schema).ok()?.1).map(str::to_owned),
    }
}

/// For a call of one of [`PICKERS`], the function's name and the argument of which it picks a value.
fn picked(expr: &Expr) -> Option<(&str, &Expr)> {
    let (name, arguments) = match expr {
        Expr::Alias(alias) => return picked(&alias.expr),
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return None,
    };
    Some((name, arguments.first().filter(|_| PICKERS.contains(&name))?))
}

/// Prepares a date argument. A literal stays text, which may name a day that only the calendar has.
fn as_date(expr: &Expr) -> Expr {
    constant(expr).map_or_else(|| expr.clone(), lit)
}

pub(crate) fn arithmetic(
    left: &Expr,
    op: Operator,
    right: &Expr,
    schema: &DFSchema,
) -> Option<Expr> {
    let is_span = |expr: &Expr| {
        matches!(expr.get_type(schema), Ok(DataType::Duration(_) | DataType::Interval(_)))
    };
    let is_date = |expr: &Expr| {
        expr.get_type(schema)
            .is_ok_and(|data_type| data_type.is_string() || data_type.is_temporal())
    };
    let name = calendar(left, schema).or_else(|| calendar(right, schema))?;
    let (operation, arguments) = match op {
        Operator::Plus if is_span(right) => (Operation::Add, [left, right]),
        Operator::Plus if is_span(left) => (Operation::Add, [right, left]),
        Operator::Minus if is_span(right) => (Operation::Subtract, [left, right]),
        Operator::Minus if is_date(left) && is_date(right) && !is_span(left) => {
            (Operation::Between, [left, right])
        }
        _ => return None,
    };
    Some(operation.call(&name, arguments.map(as_date)))
}

fn function(call: &ScalarFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    let (at, operation) = match call.name() {
        "date_part" => (1, Operation::Part),
        "date_trunc" => (1, Operation::Trunc),
        "date_bin" => (1, Operation::Bin),
        "to_char" => (0, Operation::Format),
        "to_unixtime" if call.args.len() == 1 => (0, Operation::Part),
        _ => return Ok(as_timestamps(call, schema)),
    };
    let mut arguments: Vec<_> =
        call.args.iter().map(|argument| as_date(&as_written(argument, schema))).collect();
    let Some(name) = arguments.get(at).and_then(|date| calendar(date, schema)) else {
        return Ok(None);
    };
    arguments.swap(0, at);
    Ok(Some(match call.name() {
        "date_part" => {
            let usual = Expr::ScalarFunction(call.clone()).get_type(schema)?;
            explicit(operation.call(&name, arguments), &usual)
        }
        "to_unixtime" => {
            arguments.push(lit("epoch"));
            explicit(floor(operation.call(&name, arguments)), &DataType::Int64)
        }
        _ => operation.call(&name, arguments),
    }))
}

/// Casts the dates in a call to the timestamps that print alike, if the function needs timestamps and knows
/// nothing of calendars.
fn as_timestamps(call: &ScalarFunction, schema: &DFSchema) -> Option<Expr> {
    let is_date = |expr: &Expr| {
        matches!(expr, Expr::Column(_) | Expr::ScalarSubquery(_)) || Operation::of(expr).is_some()
    };
    let is_date = |expr: &Expr| is_date(expr) && calendar(expr, schema).is_some();
    if !call.args.iter().any(is_date) || Expr::ScalarFunction(call.clone()).get_type(schema).is_ok()
    {
        return None;
    }
    let timestamp = DataType::Timestamp(TimeUnit::Nanosecond, None);
    let cast = |argument: &Expr| {
        if is_date(argument) { explicit(argument.clone(), &timestamp) } else { argument.clone() }
    };
    Some(call.func.call(call.args.iter().map(cast).collect()))
}

/// Restores the calendar that `CASE`, `coalesce` and their like drop from their result.
fn keep_through_choice(expr: &Expr, scope: &Scope) -> Option<Expr> {
    let operands =
        possible_results(expr).into_iter().map(|result| Operand::new(result, scope).ok());
    let operands: Vec<_> = operands.collect::<Option<_>>()?;
    let name = shared_calendar(&operands)?;
    expr.get_type(&scope.schema).ok().filter(DataType::is_string)?;
    Some(match expr {
        Expr::ScalarFunction(call) if ["greatest", "least"].contains(&call.name()) => {
            let keys =
                operands.into_iter().map(|operand| Operation::Key.call(&name, [operand.expr]));
            Operation::Unkey.call(&name, [call.func.call(keys.collect())])
        }
        _ => Operation::Text.call(&name, [expr.clone()]),
    })
}

/// Gives a frame such as `RANGE INTERVAL '2 days' PRECEDING` a timestamp key that it can count in.
fn frame_in_calendar(window: &WindowFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    let frame = &window.params.window_frame;
    let key = window.params.order_by.first().filter(|_| has_offsets(frame));
    let Some(name) = key.and_then(|key| calendar(&key.expr, schema)) else { return Ok(None) };
    let spans =
        [&frame.start_bound, &frame.end_bound].into_iter().filter_map(|bound| match bound {
            WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => {
                TimeSpan::of(offset)
            }
            WindowFrameBound::CurrentRow => None,
        });
    let operation = match spans.clone().any(|span| span.months != 0) {
        false => Operation::Ticks,
        true if spans.clone().all(|span| span.nanoseconds == 0) => Operation::MonthTicks,
        true => {
            return plan_err!("in a model calendar, a RANGE takes either months, or days and less");
        }
    };
    let mut window = window.clone();
    let key = &mut window.params.order_by[0].expr;
    *key = operation.call(&name, [key.clone()]);
    Ok(Some(window.into()))
}

/// Adds a projection that restores the calendar of `min(time)` and its like, which DataFusion drops.
pub(super) fn keep_through_aggregates(
    plan: &LogicalPlan,
    scope: &Scope,
) -> Result<Option<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(None);
    }
    let mut new = plan.clone();
    let calls = match &mut new {
        LogicalPlan::Aggregate(aggregate) => &mut aggregate.aggr_expr,
        LogicalPlan::Window(window) => &mut window.window_expr,
        _ => return Ok(None),
    };
    let mut columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::Column).collect();
    let mut changed = false;
    for (call, column) in calls.iter_mut().rev().zip(columns.iter_mut().rev()) {
        let Some((function, value)) = picked(call) else { continue };
        let value = Operand::new(value, scope)?;
        let Some(name) = calendar_of(&value.field) else { continue };
        let needs_key = ["min", "max", "arg_min", "arg_max"].contains(&function)
            && !has_four_digit_years(&value);
        if needs_key {
            *call = with_argument(call, Operation::Key.call(name, [value.expr.clone()]));
        }
        let operation = if needs_key { Operation::Unkey } else { Operation::Text };
        (*column, changed) = (operation.call(name, [column.clone()]), true);
    }
    changed
        .then(|| renamed_as(plan.schema(), columns, Arc::new(new.recompute_schema()?)))
        .transpose()
}

fn with_argument(call: &Expr, value: Expr) -> Expr {
    let name = NamePreserver::new_for_projection().save(call);
    let mut call = call.clone().unalias_nested().data;
    match &mut call {
        Expr::AggregateFunction(aggregate) => aggregate.params.args[0] = value,
        Expr::WindowFunction(window) => window.params.args[0] = value,
        _ => {}
    }
    name.restore(call)
}
