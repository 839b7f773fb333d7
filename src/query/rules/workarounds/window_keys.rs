//! Works around: all calls of a window step are taken to have the keys of the first. An alias of a common
//! expression or one of our corrections can make them differ, so such a step is split.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr, Window};

pub(super) fn split(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
    let runs: Vec<_> = window.window_expr.chunk_by(|a, b| keys_of(a) == keys_of(b)).collect();
    if runs.len() < 2 {
        return Ok(Transformed::no(plan));
    }
    let stack = |below, calls: &[Expr]| {
        Window::try_new(calls.to_vec(), Arc::new(below)).map(LogicalPlan::Window)
    };
    runs.into_iter().try_fold(window.input.as_ref().clone(), stack).map(Transformed::yes)
}

fn keys_of(call: &Expr) -> Option<(&[Expr], &[SortExpr])> {
    match call {
        Expr::Alias(alias) => keys_of(&alias.expr),
        Expr::WindowFunction(window) => {
            Some((&window.params.partition_by, &window.params.order_by))
        }
        _ => None,
    }
}
