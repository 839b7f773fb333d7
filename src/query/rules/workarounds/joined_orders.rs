//! Works around: a join of two inputs that are in order claims that its rows are in the order of one, and
//! then of the other. That is false where the first has ties. Groups are then split, and sorts left out.
//!
//! The columns of such a join are hidden from the steps above it.

use datafusion::catalog::MemTable;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::opaque::{is_opaque, opaque};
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
    let is_affected = matches!(&plan, LogicalPlan::Join(join)
        if matches!(join.join_type, JoinType::Inner | JoinType::Left | JoinType::Right)
            && may_be_in_order(&join.left)
            && may_be_in_order(&join.right));
    if !is_affected {
        return Ok(Transformed::no(plan));
    }
    let names = plan.schema().clone();
    let columns = names.columns().into_iter().map(|column| opaque(&Expr::Column(column)));
    renamed_as(&names, columns, plan.into()).map(Transformed::yes)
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
