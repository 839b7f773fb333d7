//! Works around: `EXCEPT ALL` and `INTERSECT ALL` ask only whether the other side has a row, and not how often.
//!
//! The copies of each row are numbered on both sides, and the numbers must match too.

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, LogicalPlan, LogicalPlanBuilder, ident,
};

use crate::query::rules::rewrite::{Correction, Scope, with_names_of};
use crate::query::tables::unnamed::unique_name;

const COPY: &str = "copy number";

pub(super) struct SetOperations;

impl Correction for SetOperations {
    fn node(&self, plan: &LogicalPlan, _: &Scope) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::Join(join) = plan else { return Ok(None) };
        if !is_set_operation_with_copies(join) {
            return Ok(None);
        }
        let (left_keys, right_keys) = join.on.iter().cloned().unzip();
        let (left, left_number) = numbered(&join.left, left_keys)?;
        let (right, right_number) = numbered(&join.right, right_keys)?;
        let on = [&join.on[..], &[(left_number, right_number)]].concat();
        let Join { join_type, join_constraint, null_equality, .. } = *join;
        let new =
            Join::try_new(left, right, on, None, join_type, join_constraint, null_equality, false)?;
        with_names_of(plan.schema(), LogicalPlan::Join(new)).map(Some)
    }
}

/// Before the optimiser runs, nothing else gives such a join. The forms without `ALL` have a distinct left side.
fn is_set_operation_with_copies(join: &Join) -> bool {
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti)
        && join.null_equality == NullEquality::NullEqualsNull
        && join.filter.is_none()
        && join.on.len() == join.left.schema().fields().len()
        && !matches!(*join.left, LogicalPlan::Distinct(_))
        && !join.left.schema().fields().iter().any(|field| field.name().starts_with(COPY))
}

fn numbered(rows: &LogicalPlan, keys: Vec<Expr>) -> Result<(Arc<LogicalPlan>, Expr)> {
    let name = unique_name(COPY);
    let number = row_number().partition_by(keys).build()?.alias(&name);
    Ok((LogicalPlanBuilder::from(rows.clone()).window([number])?.build()?.into(), ident(name)))
}
