//! Works around two faults of aggregates with an `ORDER BY`: a key that occurs twice is a panic, and
//! `array_agg(DISTINCT x ORDER BY x DESC)` rises if the rows come sorted by `x`.

use std::collections::HashSet;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use super::opaque::{is_opaque, opaque};
use crate::query::rules::rewrite::{Correction, Scope, map_named};

pub(super) struct DistinctInOrder;

impl Correction for DistinctInOrder {
    fn expr(&self, expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
        let Expr::AggregateFunction(call) = expr else { return Ok(None) };
        let mut call = call.clone();
        let params = &mut call.params;
        let ([value, ..], [key]) = (&mut params.args[..], &mut params.order_by[..]) else {
            return Ok(None);
        };
        if !params.distinct || key.expr != *value || is_opaque(value) {
            return Ok(None);
        }
        (key.expr, *value) = (opaque(value), opaque(value));
        Ok(Some(Expr::AggregateFunction(call)))
    }
}

pub(super) fn drop_repeats(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(plan, LogicalPlan::Aggregate(_)) {
        return Ok(Transformed::no(plan));
    }
    map_named(plan, |mut expr| {
        let Expr::AggregateFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let count = call.params.order_by.len();
        call.params.order_by = distinct_order_keys(&call.params.order_by);
        let had_repeats = call.params.order_by.len() < count;
        Ok(Transformed::new_transformed(expr, had_repeats))
    })
}

/// Keeps the first use of each key of an `ORDER BY`, since a later one decides nothing.
pub(crate) fn distinct_order_keys(keys: &[SortExpr]) -> Vec<SortExpr> {
    let mut seen = HashSet::new();
    keys.iter().filter(|key| seen.insert(key.expr.clone().unalias())).cloned().collect()
}
