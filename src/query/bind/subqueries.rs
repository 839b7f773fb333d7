//! Runs scalar subqueries before their statement, whose plan then holds their values.
//!
//! A value can select positions, and travels to a cluster's tasks. DataFusion's other way, a join,
//! multiplies the rows silently if the subquery has more than one.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, lit};
use datafusion::physical_plan::execute_stream;
use futures::TryStreamExt;

use crate::query::rules::plan_again;

/// Replaces each uncorrelated scalar subquery by its value, or by NULL if `runs` is unset, as for
/// `EXPLAIN`.
pub(crate) async fn with_values(
    plan: LogicalPlan,
    state: &SessionState,
    runs: bool,
) -> Result<LogicalPlan> {
    let mut found = Vec::new();
    plan.apply(|plan| {
        plan.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::ScalarSubquery(query) = expr
                    && query.outer_ref_columns.is_empty()
                {
                    found.push(query.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    if found.is_empty() {
        return Ok(plan);
    }
    let mut values = Vec::new();
    for query in found {
        let value = if runs { value_of(&query, state).await? } else { None };
        let null = ScalarValue::try_new_null(query.subquery.schema().field(0).data_type())?;
        values.push((query, value.unwrap_or(null)));
    }
    let replace = |expr: Expr| {
        let found = values
            .iter()
            .find(|(known, _)| matches!(&expr, Expr::ScalarSubquery(query) if Arc::ptr_eq(&query.subquery, &known.subquery)));
        Ok(found.map_or(Transformed::no(expr), |(_, value)| Transformed::yes(lit(value.clone()))))
    };
    let replaced = plan.transform_up(|plan| {
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_up(replace)?.update_data(|expr| name.restore(expr)))
        })
    });
    Ok(replaced?.data)
}

async fn value_of(query: &Subquery, state: &SessionState) -> Result<Option<ScalarValue>> {
    let plan = plan_again(&query.subquery, state).await?;
    let (mut batches, mut value) = (execute_stream(plan, state.task_ctx())?, None);
    while let Some(batch) = batches.try_next().await? {
        for row in 0..batch.num_rows() {
            if value.replace(ScalarValue::try_from_array(batch.column(0), row)?).is_some() {
                return exec_err!("Scalar subquery returned more than one row");
            }
        }
    }
    Ok(value)
}
