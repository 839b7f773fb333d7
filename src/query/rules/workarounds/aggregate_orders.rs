//! Works around: `any_value` ignores its `ORDER BY`, and a `string_agg` or `nth_value` is refused beside one
//! with another order.
//!
//! They are written with `first_value` and `array_agg`, which sort for themselves.

use datafusion::common::Result;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_aggregate::first_last::first_value_udaf;
use datafusion::functions_nested::expr_fn::{array_element, array_to_string};
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, cast, ident};

use crate::query::rules::rewrite::{Correction, Scope, renamed_as};
use crate::query::tables::unnamed::unique_name;

pub(super) struct AggregateOrders;

impl Correction for AggregateOrders {
    fn expr(&self, expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
        let Some(call) = ordered(expr, &["any_value"]) else { return Ok(None) };
        let mut params = call.params.clone();
        (params.null_treatment, params.distinct) = (Some(NullTreatment::IgnoreNulls), false);
        Ok(Some(Expr::AggregateFunction(AggregateFunction { func: first_value_udaf(), params })))
    }

    fn node(&self, plan: &LogicalPlan, _: &Scope) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::Aggregate(old) = plan else { return Ok(None) };
        let calls: Vec<_> = old.aggr_expr.iter().map(|call| call.clone().unalias()).collect();
        let mut sorting = calls.iter().filter_map(|call| ordered(call, &NEED_SORTED_INPUT));
        let first = sorting.next();
        if sorting
            .all(|other| first.is_some_and(|first| first.params.order_by == other.params.order_by))
        {
            return Ok(None);
        }
        let (mut results, mut new_calls) = (
            Vec::from_iter(old.schema.columns().into_iter().map(Expr::Column)),
            old.aggr_expr.clone(),
        );
        let first_call = results.len() - calls.len();
        for (at, call) in calls.iter().enumerate() {
            let Some(call) = ordered(call, &NEED_SORTED_INPUT) else { continue };
            let name = unique_name("list");
            let (list, result) = through_list(call, ident(&name));
            new_calls[at] = list.alias(name);
            results[first_call + at] =
                cast(result, old.schema.field(first_call + at).data_type().clone());
        }
        let new = Aggregate::try_new(old.input.clone(), old.group_expr.clone(), new_calls)?;
        renamed_as(&old.schema, results, LogicalPlan::Aggregate(new).into()).map(Some)
    }
}

const NEED_SORTED_INPUT: [&str; 2] = ["string_agg", "nth_value"];

/// A call of one of some aggregate functions that has an `ORDER BY`.
fn ordered<'a>(expr: &'a Expr, names: &[&str]) -> Option<&'a AggregateFunction> {
    let Expr::AggregateFunction(call) = expr else { return None };
    (names.contains(&call.func.name()) && !call.params.order_by.is_empty()).then_some(call)
}

/// The aggregate that lists a call's values, and the call's result as an expression of that list.
fn through_list(call: &AggregateFunction, list: Expr) -> (Expr, Expr) {
    let mut params = call.params.clone();
    let second = params.args.split_off(1).pop().unwrap_or_default();
    let result = match call.func.name() {
        "nth_value" => array_element(list, second),
        _ => {
            let is_there = params.args[0].clone().is_not_null();
            let filter =
                params.filter.take().map_or(is_there.clone(), |filter| (*filter).and(is_there));
            params.filter = Some(Box::new(filter));
            array_to_string(list, second)
        }
    };
    (Expr::AggregateFunction(AggregateFunction { func: array_agg_udaf(), params }), result)
}
