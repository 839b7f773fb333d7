//! A variable that lacks one of its table's axes is repeated along it, and a `sum` or a `count`
//! takes it once for each position there.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use crate::grid::{Column, Grid};
use crate::query::rules::rewrite::casts::written;
use crate::query::rules::rewrite::{Origin, Scope};

/// A `sum` or a `count`, and the expressions that stay the same among its rows.
struct Total<'a> {
    function: &'a str,
    value: &'a Expr,
    fixed: Vec<&'a Expr>,
}

impl<'a> Total<'a> {
    fn of(expr: &'a Expr, keys: &'a [Expr]) -> Option<Self> {
        let (function, arguments, is_distinct, filter, keys) = match expr {
            Expr::Alias(alias) => return Self::of(&alias.expr, keys),
            Expr::AggregateFunction(call) => {
                let own = &call.params;
                (call.func.name(), &own.args, own.distinct, &own.filter, keys)
            }
            Expr::WindowFunction(call) => {
                let own = &call.params;
                (call.fun.name(), &own.args, own.distinct, &own.filter, &own.partition_by[..])
            }
            _ => return None,
        };
        let mut fixed = grouping_set_to_exprlist(keys).ok()?;
        fixed.extend(filter.iter().flat_map(|filter| equated(filter)));
        let value =
            arguments.first().filter(|_| ["sum", "count"].contains(&function) && !is_distinct)?;
        Some(Self { function, value, fixed })
    }
}

pub(super) fn warn(plan: &LogicalPlan, calls: &[Expr], keys: &[Expr]) {
    let totals: Vec<_> = calls.iter().filter_map(|call| Total::of(call, keys)).collect();
    if totals.is_empty() {
        return;
    }
    let scope = Scope::of(plan);
    for total in &totals {
        let origins = scope.origins(total.value);
        let Some((variable, grid)) = variable(&origins) else { continue };
        let is_repeated = |axis: &usize| origins.iter().all(|own| repeats(own, *axis));
        let mut axes: Vec<_> = (0..grid.axes().len()).filter(is_repeated).collect();
        if axes.is_empty() {
            continue;
        }
        let fixed = fixed_columns(plan, total, &scope);
        axes.retain(|&axis| {
            !fixed.iter().any(|own| is_same_table(own, variable) && axis_of(own) == Some(axis))
                && !totals.iter().any(|other| weighs(&scope.origins(other.value), variable, axis))
        });
        if let Some(&first) = axes.first() {
            let names: Vec<_> = axes.iter().map(|&axis| grid.axes()[axis].name.as_str()).collect();
            let (name, function) = (variable.field.name(), total.function);
            log::warn!(
                "'{name}' does not depend on {}, so {function} takes each of its values once for every position there. Read it alone, with read_zarr(.., variables => ['{name}']), or pick one with WHERE {} = ..",
                names.join(" or "),
                grid.axes()[first].name
            );
        }
    }
}

/// A variable in a value that comes, row for row, from one grid.
fn variable(origins: &[Origin]) -> Option<(&Origin, Arc<Grid>)> {
    let first = origins.first()?;
    let is_alike = |own: &Origin| !own.path.is_grouped && is_same_table(own, first);
    let variable = origins.iter().find(|own| axis_of(own).is_none())?;
    Some((variable, variable.grid().filter(|_| origins.iter().all(is_alike))?.0))
}

fn is_same_table(a: &Origin, b: &Origin) -> bool {
    a.alias == b.alias
        && a.table.as_ref().zip(b.table.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
}

fn axis_of(origin: &Origin) -> Option<usize> {
    let (grid, column) = origin.grid()?;
    Some(grid.index(column)?.0)
}

fn repeats(origin: &Origin, axis: usize) -> bool {
    origin.grid().is_some_and(|(grid, column)| match grid.column(column) {
        Column::Index { axis: own, .. } => *own != axis,
        Column::Value(variable) => {
            grid.axes()[axis].len > 1 && grid.source().repeats(*variable, axis)
        }
    })
}

/// In `sum(t * area) / sum(area)`, the area is meant to be repeated.
fn weighs(other: &[Origin], variable: &Origin, axis: usize) -> bool {
    other.iter().any(|own| own.field == variable.field)
        && other.iter().any(|own| !is_same_table(own, variable) || !repeats(own, axis))
}

/// The sides of the equations that a condition demands.
fn equated(condition: &Expr) -> Vec<&Expr> {
    let sides = split_conjunction(condition).into_iter().flat_map(|part| match part {
        Expr::BinaryExpr(it) if matches!(it.op, Operator::Eq | Operator::IsNotDistinctFrom) => {
            vec![&*it.left, &*it.right]
        }
        Expr::InList(it) if it.list.len() == 1 && !it.negated => vec![&*it.expr],
        Expr::Between(it) if it.low == it.high && !it.negated => vec![&*it.expr],
        _ => Vec::new(),
    });
    sides.collect()
}

/// The columns that have one value among the rows of a total, as keys or by an equation.
fn fixed_columns(plan: &LogicalPlan, total: &Total, scope: &Scope) -> Vec<Origin> {
    let mut found = Vec::new();
    let mut add = |exprs: Vec<&Expr>, scope: &Scope| {
        let origins =
            exprs.into_iter().flat_map(|expr| scope.origins(&written(expr, &scope.schema)));
        found.extend(origins.filter(|own| !own.path.is_computed));
    };
    add(total.fixed.clone(), scope);
    let _ = plan.apply(|plan| {
        match plan {
            LogicalPlan::Filter(own) => add(equated(&own.predicate), &Scope::of(plan)),
            LogicalPlan::Join(own) => {
                let keys = own.on.iter().flat_map(|(left, right)| [left, right]);
                add(keys.chain(own.filter.iter().flat_map(equated)).collect(), &Scope::of(plan))
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}
