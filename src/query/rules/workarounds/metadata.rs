//! Works around: joins, unions and windows merge the metadata of their inputs in one way in the
//! logical plan and in another in the physical one. Aggregates, recursive queries and the physical
//! optimiser then fail on the difference.
//!
//! A projection takes its metadata from the logical plan, so one goes before each of those.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

pub(super) fn pin_inputs(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Aggregate(_) => plan.map_children(pin_result),
        LogicalPlan::RecursiveQuery(query) => {
            let wanted = query.schema.clone();
            plan.map_children(|term| pinned(term, &wanted).map(Transformed::yes))
        }
        _ => Ok(Transformed::no(plan)),
    }
}

pub(super) fn pin_result(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Copy(_) | LogicalPlan::Dml(_) | LogicalPlan::Analyze(_) => {
            plan.map_children(pin_result)
        }
        _ if may_differ(&plan) => {
            let schema = plan.schema().clone();
            pinned(plan, &schema).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(plan)),
    }
}

fn may_differ(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Window(_)
        | LogicalPlan::Unnest(_) => true,
        LogicalPlan::Aggregate(aggregate) => {
            matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)])
        }
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Repartition(_) => plan.inputs().into_iter().any(may_differ),
        _ => false,
    }
}

/// A projection of the plan's columns with the metadata of `wanted`.
fn pinned(plan: LogicalPlan, wanted: &DFSchema) -> Result<LogicalPlan> {
    let fields = plan.schema().iter().zip(wanted.fields()).map(|((table, field), wanted)| {
        (table.cloned(), Arc::new(field.as_ref().clone().with_metadata(wanted.metadata().clone())))
    });
    let schema = DFSchema::new_with_metadata(fields.collect(), wanted.metadata().clone())?;
    let columns = schema.columns().into_iter().map(Expr::Column).collect();
    Ok(LogicalPlan::Projection(Projection::try_new_with_schema(
        columns,
        plan.into(),
        schema.into(),
    )?))
}
