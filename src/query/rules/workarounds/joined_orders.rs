//! Works around two false claims of joins, by which groups are split and sorts left out.
//!
//! A join of two inputs that are in order claims that its rows are in the order of one, and then of the other.
//! That is false where the first has ties. And an outer join claims that a constant column stays so, though it
//! is NULL where a row has no partner.
//!
//! The columns of such a join are hidden from the steps above it.

use datafusion::catalog::MemTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::opaque::{is_opaque, opaque, varying};
use crate::query::rules::rewrite::renamed_as;

pub(super) fn hide_inputs(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match &plan {
        LogicalPlan::Projection(projection) if !projection.expr.iter().any(exposes_a_column) => {
            Ok(Transformed::no(plan))
        }
        _ => plan.map_children(hide),
    }
}

pub(super) fn hide(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(join) = &plan else { return Ok(Transformed::no(plan)) };
    let padded = match join.join_type {
        JoinType::Inner => vec![],
        JoinType::Left => vec![&join.right],
        JoinType::Right => vec![&join.left],
        JoinType::Full => vec![&join.left, &join.right],
        _ => return Ok(Transformed::no(plan)),
    };
    let padded = Vec::from_iter(
        padded
            .into_iter()
            .filter(|side| may_have_constants(side))
            .map(|side| side.schema().clone()),
    );
    let claims_order = join.join_type != JoinType::Full
        && may_be_in_order(&join.left)
        && may_be_in_order(&join.right);
    if !claims_order && padded.is_empty() || plan.schema().fields().is_empty() {
        return Ok(Transformed::no(plan));
    }
    let hidden = |column: Column| match padded.iter().any(|side| side.has_column(&column)) {
        true => varying(Expr::Column(column)),
        false => opaque(&Expr::Column(column)),
    };
    let names = plan.schema().clone();
    renamed_as(&names, names.columns().into_iter().map(hidden), plan.into()).map(Transformed::yes)
}

/// Whether DataFusion may know that one of an input's columns is constant.
fn may_have_constants(input: &LogicalPlan) -> bool {
    let makes_constants = |step: &LogicalPlan| {
        Ok(match step {
            LogicalPlan::Projection(projection) => {
                projection.expr.iter().any(|expr| !expr.any_column_refs())
            }
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.group_expr.is_empty()
                    || aggregate.group_expr.iter().any(|key| !key.any_column_refs())
            }
            LogicalPlan::TableScan(scan) => !scan.filters.is_empty(),
            _ => matches!(step, LogicalPlan::Filter(_) | LogicalPlan::Window(_)),
        })
    };
    input.exists(makes_constants).unwrap_or(true)
}

fn may_be_in_order(input: &LogicalPlan) -> bool {
    let orders = |step: &LogicalPlan| {
        Ok(match step {
            LogicalPlan::TableScan(scan) => !source_as_provider(&scan.source).is_ok_and(|table| {
                table
                    .downcast_ref::<MemTable>()
                    .is_some_and(|memory| memory.sort_order.lock().is_empty())
            }),
            _ => matches!(step, LogicalPlan::Sort(_) | LogicalPlan::Window(_)),
        })
    };
    !input.schema().fields().is_empty() && input.exists(orders).unwrap_or(true)
}

fn exposes_a_column(expr: &Expr) -> bool {
    let visit = |part: &Expr| {
        Ok(match part {
            Expr::Column(_) => TreeNodeRecursion::Stop,
            _ if is_opaque(part) => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    };
    matches!(expr.apply(visit), Ok(TreeNodeRecursion::Stop))
}
