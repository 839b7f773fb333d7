//! Replaces functions and operators whose argument is a date of a model calendar.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions::math::expr_fn::floor;
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunction};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, WindowFrameBound, lit};

use super::calendar_of;
use super::comparisons::{is_plain, shared_calendar};
use super::operations::Operation;
use crate::formats::time::Span;
use crate::query::rules::rewrite::casts::{constant, explicit, written};
use crate::query::rules::rewrite::{Operand, Scope, has_offsets, renamed_as, results};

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
        _ if !results(expr).is_empty() => keep_through_choice(expr, scope),
        Expr::BinaryExpr(it) if matches!(it.op, Operator::Plus | Operator::Minus) => {
            arithmetic(&written(&it.left, schema), it.op, &written(&it.right, schema), schema)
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

fn calendar(expr: &Expr, schema: &DFSchema) -> Option<String> {
    match picked(expr) {
        Some((_, value)) => calendar(value, schema),
        None if matches!(expr, Expr::BinaryExpr(_)) => None,
        None => calendar_of(&expr.to_field(schema).ok()?.1).map(str::to_owned),
    }
}

/// The function, and the value of which it picks one.
fn picked(expr: &Expr) -> Option<(&str, &Expr)> {
    let (name, arguments) = match expr {
        Expr::Alias(alias) => return picked(&alias.expr),
        Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
        Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
        _ => return None,
    };
    Some((name, arguments.first().filter(|_| PICKERS.contains(&name))?))
}

/// A literal date stays text, which may name a day that only the calendar has.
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
    let is_date =
        |expr: &Expr| expr.get_type(schema).is_ok_and(|own| own.is_string() || own.is_temporal());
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
        call.args.iter().map(|own| as_date(&written(own, schema))).collect();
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

/// A function that knows nothing of calendars and needs a timestamp gets the one that prints alike.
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
    let cast =
        |own: &Expr| if is_date(own) { explicit(own.clone(), &timestamp) } else { own.clone() };
    Some(call.func.call(call.args.iter().map(cast).collect()))
}

/// `CASE`, `coalesce` and their like drop the calendar of what they give.
fn keep_through_choice(expr: &Expr, scope: &Scope) -> Option<Expr> {
    let operands = results(expr).into_iter().map(|own| Operand::new(own, scope).ok());
    let operands: Vec<_> = operands.collect::<Option<_>>()?;
    let name = shared_calendar(&operands)?;
    expr.get_type(&scope.schema).ok().filter(DataType::is_string)?;
    Some(match expr {
        Expr::ScalarFunction(call) if ["greatest", "least"].contains(&call.name()) => {
            let keys = operands.into_iter().map(|own| Operation::Key.call(&name, [own.expr]));
            Operation::Unkey.call(&name, [call.func.call(keys.collect())])
        }
        _ => Operation::Text.call(&name, [expr.clone()]),
    })
}

/// A frame such as `RANGE INTERVAL '2 days' PRECEDING` needs a key that it can count in.
fn frame_in_calendar(window: &WindowFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    let frame = &window.params.window_frame;
    let key = window.params.order_by.first().filter(|_| has_offsets(frame));
    let Some(name) = key.and_then(|key| calendar(&key.expr, schema)) else { return Ok(None) };
    let spans =
        [&frame.start_bound, &frame.end_bound].into_iter().filter_map(|bound| match bound {
            WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => {
                Span::of(offset)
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

/// The least of some dates is a date of their calendar, which a projection says again.
pub(super) fn keep_through_aggregates(
    plan: &LogicalPlan,
    scope: &Scope,
) -> Result<Option<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
        return Ok(None);
    }
    let mut new = plan.clone();
    let calls = match &mut new {
        LogicalPlan::Aggregate(own) => &mut own.aggr_expr,
        LogicalPlan::Window(own) => &mut own.window_expr,
        _ => return Ok(None),
    };
    let mut columns: Vec<_> = plan.schema().columns().into_iter().map(Expr::Column).collect();
    let mut changed = false;
    for (call, column) in calls.iter_mut().rev().zip(columns.iter_mut().rev()) {
        let Some((function, value)) = picked(call) else { continue };
        let value = Operand::new(value, scope)?;
        let Some(name) = calendar_of(&value.field) else { continue };
        let needs_key =
            ["min", "max", "arg_min", "arg_max"].contains(&function) && !is_plain(&value);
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
        Expr::AggregateFunction(own) => own.params.args[0] = value,
        Expr::WindowFunction(own) => own.params.args[0] = value,
        _ => {}
    }
    name.restore(call)
}
