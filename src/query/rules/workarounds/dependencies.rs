//! Works around: a column that is unique in a subquery is still thought to determine all others after
//! a join and a `GROUP BY` with more keys, after `UNNEST` and after `DISTINCT ON`. `DISTINCT`, and keys
//! of `ORDER BY` and `GROUP BY`, are then dropped.
//!
//! Each rebuilding of a node brings such dependencies back, so they are taken out before each use.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{
    Dependency, FunctionalDependence, FunctionalDependencies, Result,
    get_target_functional_dependencies,
};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Aggregate, Distinct, LogicalPlan};
use datafusion::sql::sqlparser::ast::{self, FormatClause, TableFactor};

use crate::query::rules::reach::Reach;

/// The optimiser's rules that rely on dependencies.
pub(super) const DEPENDENT_RULES: [&str; 4] = [
    "replace_distinct_aggregate",
    "eliminate_join",
    "eliminate_duplicated_expr",
    "optimize_projections",
];

pub(super) fn drop_false(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut is_stale = false;
    let mended = plan.transform_up_with_subqueries(|mut node| {
        let has_any = !node.schema().functional_dependencies().is_empty();
        if is_stale && has_any {
            node = node.recompute_schema()?;
        }
        is_stale |= has_any && drop_false_in_node(&mut node)?;
        Ok(Transformed::new_transformed(node, is_stale))
    })?;
    // The optimiser need not go round again for this.
    Ok(Transformed::no(mended.data))
}

/// Removes a node's false dependencies, and says whether it had any.
fn drop_false_in_node(node: &mut LogicalPlan) -> Result<bool> {
    let (kept, schema) = match node {
        LogicalPlan::Aggregate(aggregate) => (true_dependencies(aggregate), &mut aggregate.schema),
        LogicalPlan::Unnest(unnest) => (Vec::new(), &mut unnest.schema),
        LogicalPlan::Distinct(Distinct::On(distinct)) => (Vec::new(), &mut distinct.schema),
        _ => return Ok(false),
    };
    if schema.functional_dependencies()[..] == kept[..] {
        return Ok(false);
    }
    let kept = FunctionalDependencies::new(kept);
    *schema = Arc::new(schema.as_ref().clone().with_functional_dependencies(kept)?);
    Ok(true)
}

/// The dependencies of an aggregate that really hold: some keys identify a group only if they determine the
/// other keys.
fn true_dependencies(aggregate: &Aggregate) -> Vec<FunctionalDependence> {
    let (input, claimed) = (aggregate.input.schema(), aggregate.schema.functional_dependencies());
    let keys: Vec<_> =
        aggregate.group_expr.iter().map(|key| key.schema_name().to_string()).collect();
    let columns = input.field_names();
    let holds = |claim: &&FunctionalDependence| {
        let mut known: Vec<_> =
            claim.source_indices.iter().filter_map(|key| keys.get(*key).cloned()).collect();
        let follow = get_target_functional_dependencies(input, &known).unwrap_or_default();
        known.extend(follow.into_iter().filter_map(|column| columns.get(column).cloned()));
        keys.iter().all(|key| known.contains(key))
    };
    let mut kept: Vec<_> = claimed.iter().filter(holds).cloned().collect();
    if kept.is_empty() && !claimed.is_empty() {
        let all_columns = (0..aggregate.schema.fields().len()).collect();
        let by_all_keys = FunctionalDependence::new((0..keys.len()).collect(), all_columns, true);
        kept.push(by_all_keys.with_mode(Dependency::Single));
    }
    kept
}

/// Drops false dependencies while a statement is planned, when whatever seems to depend on a key of `GROUP
/// BY` becomes a key too.
#[derive(Debug)]
pub(crate) struct TrueDependencies(pub Reach);

impl RelationPlanner for TrueDependencies {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if !mark_as_seen(&mut relation) {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let plan = context.plan(relation)?;
        let plan = if self.0.covers(&plan) { drop_false(plan)?.data } else { plan };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

/// Marks a relation with a clause that means nothing, since planning it calls this planner again. Says
/// whether the relation was unmarked and may be a query.
fn mark_as_seen(relation: &mut TableFactor) -> bool {
    let seen = ast::Expr::Identifier("latticeql: true dependencies".into());
    match relation {
        TableFactor::Derived { subquery, .. } => {
            subquery.format_clause.replace(FormatClause::Null).is_none()
        }
        TableFactor::Table { args: None, with_hints, .. } if !with_hints.contains(&seen) => {
            with_hints.push(seen);
            true
        }
        _ => false,
    }
}
