//! Lints: warnings for statements that are valid, and almost surely not what was meant.

mod leading_digits;
mod longitudes;
mod repeated_variables;

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;

pub(crate) fn warn(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|plan| {
        longitudes::warn(plan);
        match plan {
            LogicalPlan::Projection(projection) => leading_digits::warn(projection),
            LogicalPlan::Aggregate(aggregate) => {
                repeated_variables::warn(plan, &aggregate.aggr_expr, &aggregate.group_expr)
            }
            LogicalPlan::Window(window) => repeated_variables::warn(plan, &window.window_expr, &[]),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}
