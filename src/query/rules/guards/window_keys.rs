//! Works around: a key that two windows share may get an alias in only one of them, which is a panic
//! in a debug build.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::query::rules::rewrite::map_named;

pub(super) fn unalias(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(&plan, LogicalPlan::Window(own) if own.window_expr.len() > 1) {
        return Ok(Transformed::no(plan));
    }
    map_named(plan, |mut expr| {
        let Expr::WindowFunction(call) = &mut expr else { return Ok(Transformed::no(expr)) };
        let (params, mut changed) = (&mut call.params, false);
        let order = params.order_by.iter_mut().map(|key| &mut key.expr);
        for key in params.partition_by.iter_mut().chain(order) {
            let bare = key.clone().unalias_nested();
            (*key, changed) = (bare.data, changed || bare.transformed);
        }
        Ok(Transformed::new_transformed(expr, changed))
    })
}
