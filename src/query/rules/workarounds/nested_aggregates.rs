//! Works around: an ungrouped aggregate that statistics can answer is replaced by that answer. If it has a
//! `FILTER`, the search for its first half goes on, and takes another aggregate further down for it.
//!
//! The search ends at a step with two inputs, so an empty second one is added.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, Union};

use crate::query::bind::view::step_below;

pub(super) fn keep_apart(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let has_filter = |call: &Expr| {
        let is_filtered = |expr: &Expr| {
            Ok(
                matches!(expr, Expr::AggregateFunction(function) if function.params.filter.is_some()),
            )
        };
        call.exists(is_filtered).unwrap_or(true)
    };
    let is_affected = matches!(&plan, LogicalPlan::Aggregate(aggregate)
        if aggregate.group_expr.is_empty()
            && aggregate.aggr_expr.iter().any(has_filter)
            && leads_to_ungrouped_aggregate(&aggregate.input));
    if !is_affected {
        return Ok(Transformed::no(plan));
    }
    plan.map_children(|input| {
        let schema = input.schema().clone();
        let empty = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: schema.clone(),
        });
        let inputs = vec![Arc::new(input), Arc::new(empty)];
        Ok(Transformed::yes(LogicalPlan::Union(Union { inputs, schema })))
    })
}

fn leads_to_ungrouped_aggregate(plan: &LogicalPlan) -> bool {
    match (plan, &plan.inputs()[..]) {
        (LogicalPlan::Aggregate(aggregate), _) if aggregate.group_expr.is_empty() => true,
        (_, [only]) => leads_to_ungrouped_aggregate(only),
        _ => step_below(plan).is_some_and(|step| leads_to_ungrouped_aggregate(&step)),
    }
}
