//! Warns of a count or a window over rows that are copies: the table has an axis that none of the variables
//! in use has, so each of their values comes once for every position there.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFrameUnits};

use super::repeated_variables::{axis_of, is_same_table, repeats};
use crate::query::rules::rewrite::{ColumnOrigin, Scope};
use crate::warnings::warning;

pub(super) fn warn(step: &LogicalPlan, calls: &[Expr]) {
    let Some(function) = calls.iter().find_map(function_that_counts_rows) else { return };
    let used = used_columns(step);
    for variable in used.iter().filter(|origin| axis_of(origin).is_none()) {
        let Some((grid, _)) = variable.grid() else { continue };
        let of_table = || used.iter().filter(|origin| is_same_table(origin, variable));
        let is_unused = |axis: &usize| of_table().all(|origin| repeats(origin, *axis));
        if let Some(axis) = (0..grid.axes().len()).find(is_unused) {
            let (name, axis) = (variable.field.name(), &grid.axes()[axis]);
            return warning!(
                "'{name}' does not depend on {0}, so {function} sees each of its rows {1} times. Read it alone, with the option variables => ['{name}'], or pick one with WHERE {0} = ..",
                axis.name,
                axis.len
            );
        }
    }
}

/// The name of a call's function, if copies of rows change its result.
fn function_that_counts_rows(call: &Expr) -> Option<&str> {
    let is_total = |name: &str| ["sum", "count"].contains(&name);
    match call {
        Expr::Alias(alias) => function_that_counts_rows(&alias.expr),
        Expr::AggregateFunction(call) => {
            Some(call.func.name()).filter(|name| is_total(name) && !call.params.distinct)
        }
        Expr::WindowFunction(call) => {
            let (name, frame) = (call.fun.name(), &call.params.window_frame);
            let is_whole = frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded();
            let counts = is_total(name) && !call.params.distinct
                || ["lag", "lead", "row_number", "rank", "nth_value"].contains(&name)
                || frame.units == WindowFrameUnits::Rows && !is_whole;
            counts.then_some(name)
        }
        _ => None,
    }
}

/// The tables' columns that a step uses, or that pick its rows in the filters and joins below.
fn used_columns(step: &LogicalPlan) -> Vec<ColumnOrigin> {
    let mut used = Vec::new();
    let _ = step.apply(|below| {
        if std::ptr::eq(below, step)
            || matches!(below, LogicalPlan::Filter(_) | LogicalPlan::Join(_))
        {
            let scope = Scope::of(below);
            used.extend(below.expressions().iter().flat_map(|expr| scope.origins(expr)));
        } else if matches!(below, LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        Ok(TreeNodeRecursion::Continue)
    });
    used.retain(|origin| !origin.path.is_grouped);
    used
}
