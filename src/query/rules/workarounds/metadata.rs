//! Works around: joins, unions and windows merge the metadata of their inputs in one way in the
//! logical plan and in another in the physical one. Aggregates, recursive queries and the physical
//! optimiser then fail on the difference.
//!
//! A projection takes its metadata from the logical plan, so one goes before each of those.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use crate::grid::Metadata;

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
        _ if may_differ(&plan) || !disputed_keys(&plan).is_empty() => {
            with_agreed_metadata(plan).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(plan)),
    }
}

/// A plan without the metadata on which the branches of a union differ. DataFusion would keep one branch's, so
/// that an export of two ensembles gives both the first one's `lt`.
pub(crate) fn with_agreed_metadata(plan: LogicalPlan) -> Result<LogicalPlan> {
    let (schema, disputed) = (plan.schema(), disputed_keys(&plan));
    let mut metadata = schema.metadata().clone();
    metadata.retain(|key, _| !disputed.contains(key));
    let fields = schema.iter().map(|(table, field)| (table.cloned(), field.clone()));
    let wanted = DFSchema::new_with_metadata(fields.collect(), metadata)?;
    pinned(plan, &wanted)
}

/// A table that does not say what kind it is, such as some added rows, disputes everything but that.
pub(crate) fn disputed_keys(plan: &LogicalPlan) -> HashSet<String> {
    let mut disputed = HashSet::new();
    let _ = plan.apply(|step| {
        if let LogicalPlan::Union(union) = step {
            let branches = || union.inputs.iter().map(|input| metadata_of_branch(input));
            for (key, value) in branches().flatten() {
                let differs = |other: &Metadata| {
                    other.get(key).map_or(key != "latticeql.kind", |other| other != value)
                };
                disputed.extend(branches().any(differs).then(|| key.clone()));
            }
        }
        Ok(TreeNodeRecursion::Continue)
    });
    disputed
}

/// Type coercion has given each branch's projection the metadata of the whole union.
fn metadata_of_branch(branch: &LogicalPlan) -> &Metadata {
    match branch {
        LogicalPlan::Projection(projection) => metadata_of_branch(&projection.input),
        other => other.schema().metadata(),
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
