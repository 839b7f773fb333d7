//! Lints: warnings for statements that are valid, and almost surely not what was meant.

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
            LogicalPlan::Aggregate(aggregate) => {
                repeats::warn(plan, &aggregate.aggr_expr, &aggregate.group_expr)
            }
            LogicalPlan::Window(window) => repeats::warn(plan, &window.window_expr, &[]),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}
