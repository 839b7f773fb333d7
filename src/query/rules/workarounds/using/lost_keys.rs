//! Refuses a join with `USING` that DataFusion has planned itself, if it would show a key as NULL.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinConstraint, JoinType, Result, plan_err};
use datafusion::logical_expr::{Join, LogicalPlan};

pub(in crate::query::rules::workarounds) fn refuse_lost_keys(plan: &LogicalPlan) -> Result<()> {
    check(plan, HashSet::new())
}

/// `used` has the columns that the steps above name, as far up as the next projection.
fn check(plan: &LogicalPlan, mut used: HashSet<Column>) -> Result<()> {
    match plan {
        LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::Using => {
            if let Some(key) = lost_key(join, &used) {
                return plan_err!(
                    "this join would lose its key '{key}' where one side has no row. Write the join with ON, and take the key from the side that has it, or with coalesce"
                );
            }
        }
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => used.clear(),
        _ => {}
    }
    plan.apply_expressions(|expr| {
        used.extend(expr.column_refs().into_iter().cloned());
        Ok(TreeNodeRecursion::Continue)
    })?;
    let go_on = |()| TreeNodeRecursion::Continue;
    plan.apply_subqueries(|subquery| check(subquery, HashSet::new()).map(go_on))?;
    plan.apply_children(|input| check(input, used.clone()).map(go_on)).map(drop)
}

/// A bare key has become the left side's, and that of `*` the one whose table's name sorts first.
fn lost_key<'a>(join: &'a Join, used: &HashSet<Column>) -> Option<&'a str> {
    let keys = join.on.iter().filter_map(|(left, right)| left.try_as_col().zip(right.try_as_col()));
    let is_of_star = |left_out: &Column| {
        let is_key = |column: &Column| keys.clone().any(|(a, b)| a == column || b == column);
        let mut others = join.schema.columns().into_iter().filter(|column| !is_key(column));
        !used.contains(left_out) && others.all(|column| used.contains(&column))
    };
    let is_lost = |(left, right): &(&Column, &Column)| {
        let lacks_right = used.contains(*left) && !used.contains(*right);
        let lacks_left = right < left && used.contains(*right) && is_of_star(left);
        match join.join_type {
            JoinType::Left => lacks_left,
            JoinType::Right => lacks_right,
            JoinType::Full => lacks_left || lacks_right,
            _ => false,
        }
    };
    keys.clone().find(is_lost).map(|(key, _)| key.name.as_str())
}
