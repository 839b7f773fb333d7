//! Works around: a join has one flag that says whether NULL keys match, and two rules give it keys of the other
//! kind. So beside another join, `IS NOT DISTINCT FROM` becomes `=`; and a `WHERE a = b` above it matches NULLs.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan, Operator, Projection, binary_expr};

/// Whether an inner join matches NULL keys. `None` for any other node.
fn matches_nulls(plan: &LogicalPlan) -> Option<bool> {
    let LogicalPlan::Join(Join { join_type: JoinType::Inner, null_equality, .. }) = plan else {
        return None;
    };
    Some(*null_equality == NullEquality::NullEqualsNull)
}

/// Moves the keys of a join that matches NULLs back into its filter. Runs before
/// `extract_equijoin_predicate`, which chooses rightly among conditions that it sees together.
pub(super) fn restate(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| {
        let is_at_risk = matches_nulls(&plan) == Some(true);
        Ok(match plan {
            LogicalPlan::Join(join) if is_at_risk && join.filter.is_some() => {
                let keys = join
                    .on
                    .into_iter()
                    .map(|(a, b)| binary_expr(a, Operator::IsNotDistinctFrom, b));
                let (filter, null_equality) =
                    (conjunction(keys.chain(join.filter)), NullEquality::NullEqualsNothing);
                Transformed::yes(LogicalPlan::Join(Join {
                    on: Vec::new(),
                    filter,
                    null_equality,
                    ..join
                }))
            }
            other => Transformed::no(other),
        })
    })
}

/// Puts a projection between a join or a filter and a join below it, if either matches NULLs. Runs before
/// `eliminate_cross_join`, which does not look through a projection.
pub(super) fn fence(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| {
        let above =
            matches_nulls(&plan).or(matches!(plan, LogicalPlan::Filter(_)).then_some(false));
        let Some(above) = above else { return Ok(Transformed::no(plan)) };
        plan.map_children(|input| match matches_nulls(&input) {
            Some(below) if above || below => {
                let schema = input.schema().clone();
                Ok(Transformed::yes(LogicalPlan::Projection(Projection::new_from_schema(
                    Arc::new(input),
                    schema,
                ))))
            }
            _ => Ok(Transformed::no(input)),
        })
    })
}
