//! Works around: `DELETE` and `UPDATE` act on the conditions that are left in the optimised plan. A subquery has
//! become a join by then, and a condition that is never true has gone, so that all rows are changed.
//!
//! The condition is hidden from the optimiser, and whatever is no condition is refused.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{Filter, LogicalPlan, WriteOp};

use super::opaque;
use super::subqueries::has_subquery;

pub(super) fn keep_conditions(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Dml(change) = &plan else { return Ok(Transformed::no(plan)) };
    if !matches!(change.op, WriteOp::Delete | WriteOp::Update) {
        return Ok(Transformed::no(plan));
    }
    let statement = change.op.name().to_uppercase();
    plan.map_children(|rows| {
        rows.transform_up(|step| match step {
            _ if step.expressions().iter().any(has_subquery) => refusal(&statement),
            // `random()` keeps it from passing for a constant.
            LogicalPlan::Filter(Filter { predicate, input, .. }) => {
                let hidden = opaque::function().call(vec![predicate, random()]);
                Filter::try_new(hidden, input).map(LogicalPlan::Filter).map(Transformed::yes)
            }
            LogicalPlan::Projection(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::TableScan(_) => Ok(Transformed::no(step)),
            _ => refusal(&statement),
        })
    })
}

fn refusal<T>(statement: &str) -> Result<T> {
    plan_err!(
        "{statement} takes no subquery, join or LIMIT. Write CREATE OR REPLACE TABLE .. AS SELECT with the rows that you want"
    )
}
