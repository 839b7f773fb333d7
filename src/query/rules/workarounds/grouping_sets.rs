//! Works around: `ROLLUP`, `CUBE` and `GROUPING SETS` are thought to keep what is known of their
//! keys, though they put NULLs among them. A sorted or constant key then needs no `ORDER BY`. And a
//! rewritten key loses the name by which the nodes above know it.
//!
//! So the keys are computed beforehand, as columns of which nothing is known.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, Projection, ident, lit};

use super::opaque;
use crate::query::rules::rewrite::renamed_as;

const PREFIX: &str = "grouping key ";

pub(super) fn hide_keys(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Aggregate(old) = &plan else { return Ok(Transformed::no(plan)) };
    let [sets @ Expr::GroupingSet(_)] = &old.group_expr[..] else {
        return Ok(Transformed::no(plan));
    };
    let keys = grouping_set_to_exprlist(&old.group_expr)?;
    if keys.iter().all(|key| key.try_as_col().is_some_and(|key| key.name.starts_with(PREFIX))) {
        return Ok(Transformed::no(plan));
    }
    let name = |number: usize| format!("{PREFIX}{number}");
    let input = with_keys_hidden(
        old.input.clone(),
        &Vec::from_iter(keys.iter().copied().cloned()),
        PREFIX,
    )?;
    let sets = sets.clone().map_children(|key| {
        let number = keys.iter().position(|known| **known == key);
        Ok(Transformed::yes(number.map_or(key, |number| ident(name(number)))))
    })?;
    let new = Aggregate::try_new(input.into(), vec![sets.data], old.aggr_expr.clone())?;
    let columns = new.schema.columns().into_iter().map(Expr::Column);
    renamed_as(&old.schema, columns, Arc::new(LogicalPlan::Aggregate(new))).map(Transformed::yes)
}

/// Adds a column for each key, which is named by the prefix and the key's number.
pub(crate) fn with_keys_hidden(
    input: Arc<LogicalPlan>,
    keys: &[Expr],
    prefix: &str,
) -> Result<LogicalPlan> {
    // The number keeps equal keys apart, and `random()` keeps a key from passing for a constant.
    let hidden = keys.iter().enumerate().map(|(number, key)| {
        let arguments = vec![key.clone().unalias(), lit(number as u64), random()];
        opaque::function().call(arguments).alias(format!("{prefix}{number}"))
    });
    let columns = input.schema().columns().into_iter().map(Expr::Column).chain(hidden);
    Projection::try_new(columns.collect(), input).map(LogicalPlan::Projection)
}

/// The key, if an expression is a hidden one.
pub(crate) fn without_opaque(expr: Expr) -> Transformed<Expr> {
    match &expr {
        Expr::ScalarFunction(call) if opaque::is_opaque(&expr) && call.args.len() == 3 => {
            Transformed::yes(call.args[0].clone())
        }
        _ => Transformed::no(expr),
    }
}
