//! Warnings for statements that are valid, and almost surely not what was meant.

mod longitudes;
mod names;
mod repeats;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;

pub(crate) fn warn(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|plan| {
        longitudes::warn(plan);
        match plan {
            LogicalPlan::Projection(projection) => names::warn(projection),
            LogicalPlan::Aggregate(own) => repeats::warn(plan, &own.aggr_expr, &own.group_expr),
            LogicalPlan::Window(own) => repeats::warn(plan, &own.window_expr, &[]),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}
