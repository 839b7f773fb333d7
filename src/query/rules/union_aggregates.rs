//! Rewrites an aggregate of a `UNION ALL` into an aggregate of each grid in it, and their merge.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::logical_expr::{Aggregate, LogicalPlan, Union};

use super::partial_aggregates::Partials;
use super::recognise::{recognised, shows_a_grid};
use super::rewrite::with_names_of;
use super::workarounds::without_opaque;
use crate::grid::expression::is_self_contained;
use crate::query::bind::view::step_below;

/// The rewritten aggregate. `None` if there is no such union, or nothing to gain.
pub(super) fn aggregate_per_branch(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let union = union_below(&aggregate.input)
        .filter(|union| union.inputs.iter().any(|branch| has_cells(branch)));
    let Some((union, partials)) = union.and_then(|union| Some((union, Partials::of(aggregate)?)))
    else {
        return Ok(None);
    };
    let totals = |branch: &Arc<LogicalPlan>| {
        let rows = with_names_of(&union.schema, branch.as_ref().clone())?;
        let totals = partials.of_part(Arc::new(with_union_replaced(&aggregate.input, rows)?))?;
        with_names_of(&Partials::names_for(&totals)?, recognised(totals)?.data).map(Arc::new)
    };
    let all_totals =
        Union::try_new_with_loose_types(union.inputs.iter().map(totals).collect::<Result<_>>()?)?;
    partials.merge(LogicalPlan::Union(all_totals)).map(Some)
}

pub(super) fn union_below(plan: &LogicalPlan) -> Option<&Union> {
    match plan {
        LogicalPlan::Union(union) => Some(union),
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_)
            if plan
                .expressions()
                .into_iter()
                .all(|expr| is_self_contained(&without_opaque(expr.unalias()).data)) =>
        {
            union_below(plan.inputs()[0])
        }
        _ => None,
    }
}

/// Whether a branch is a grid but no aggregate, whose groups are few already and may be the totals that
/// this rewrite has made.
pub(super) fn has_cells(branch: &LogicalPlan) -> bool {
    shows_a_grid(branch) && !matches!(step_below(branch), Some(LogicalPlan::Aggregate(_)))
}

pub(super) fn with_union_replaced(plan: &LogicalPlan, rows: LogicalPlan) -> Result<LogicalPlan> {
    match plan {
        LogicalPlan::Union(_) => Ok(rows),
        _ => plan
            .with_new_exprs(plan.expressions(), vec![with_union_replaced(plan.inputs()[0], rows)?]),
    }
}
