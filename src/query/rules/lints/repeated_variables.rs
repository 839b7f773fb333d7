//! Warns of a `sum` or a `count` of a variable that lacks one of its table's axes. The variable is repeated
//! along that axis, and so taken once for each position there.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use crate::grid::{Column, Grid};
use crate::query::rules::rewrite::casts::as_written;
use crate::query::rules::rewrite::{ColumnOrigin, Scope};
use crate::warnings::warning;

/// A `sum` or a `count`, and the expressions that stay the same among its rows.
struct SumOrCount<'a> {
    function: &'a str,
    value: &'a Expr,
    fixed: Vec<&'a Expr>,
}

impl<'a> SumOrCount<'a> {
    fn of(expr: &'a Expr, keys: &'a [Expr]) -> Option<Self> {
        let (function, arguments, is_distinct, filter, keys) = match expr {
            Expr::Alias(alias) => return Self::of(&alias.expr, keys),
            Expr::AggregateFunction(call) => {
                let params = &call.params;
                (call.func.name(), &params.args, params.distinct, &params.filter, keys)
            }
            Expr::WindowFunction(call) => {
                let params = &call.params;
                (
                    call.fun.name(),
                    &params.args,
                    params.distinct,
                    &params.filter,
                    &params.partition_by[..],
                )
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

/// Says whether it has warned.
pub(super) fn warn(plan: &LogicalPlan, calls: &[Expr], keys: &[Expr]) -> bool {
    let totals: Vec<_> = calls.iter().filter_map(|call| SumOrCount::of(call, keys)).collect();
    if totals.is_empty() {
        return false;
    }
    let (scope, mut has_warned) = (Scope::of(plan), false);
    for total in &totals {
        let origins = scope.origins(total.value);
        let Some((variable, grid)) = variable(&origins) else { continue };
        let is_repeated = |axis: &usize| origins.iter().all(|origin| repeats(origin, *axis));
        let mut axes: Vec<_> = (0..grid.axes().len()).filter(is_repeated).collect();
        if axes.is_empty() {
            continue;
        }
        let fixed = fixed_columns(plan, total, &scope);
        axes.retain(|&axis| {
            !fixed
                .iter()
                .any(|origin| is_same_table(origin, variable) && axis_of(origin) == Some(axis))
                && !totals
                    .iter()
                    .any(|other| is_weight_in(&scope.origins(other.value), variable, axis))
        });
        if let Some(&first) = axes.first() {
            let names: Vec<_> = axes.iter().map(|&axis| grid.axes()[axis].name.as_str()).collect();
            let (name, function) = (variable.field.name(), total.function);
            warning!(
                "'{name}' does not depend on {}, so {function} takes each of its values once for every position there. Read it alone, with the option variables => ['{name}'], or pick one with WHERE {} = ..",
                names.join(" or "),
                grid.axes()[first].name
            );
            has_warned = true;
        }
    }
    has_warned
}

/// A variable in a value that comes, row for row, from one grid.
fn variable(origins: &[ColumnOrigin]) -> Option<(&ColumnOrigin, Arc<Grid>)> {
    let first = origins.first()?;
    let is_alike = |origin: &ColumnOrigin| !origin.path.is_grouped && is_same_table(origin, first);
    let variable = origins.iter().find(|origin| axis_of(origin).is_none())?;
    Some((variable, variable.grid().filter(|_| origins.iter().all(is_alike))?.0))
}

pub(super) fn is_same_table(a: &ColumnOrigin, b: &ColumnOrigin) -> bool {
    a.alias == b.alias
        && a.table.as_ref().zip(b.table.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
}

pub(super) fn axis_of(origin: &ColumnOrigin) -> Option<usize> {
    let (grid, column) = origin.grid()?;
    Some(grid.index(column)?.0)
}

pub(super) fn repeats(origin: &ColumnOrigin, axis: usize) -> bool {
    origin.grid().is_some_and(|(grid, column)| match grid.column(column) {
        Column::Index { axis: indexed, .. } => *indexed != axis,
        Column::Value(variable) => {
            grid.axes()[axis].len > 1 && grid.source().repeats(*variable, axis)
        }
    })
}

/// Whether another total uses the variable as a weight: in `sum(t * area) / sum(area)`, the area is meant
/// to be repeated.
fn is_weight_in(other: &[ColumnOrigin], variable: &ColumnOrigin, axis: usize) -> bool {
    other.iter().any(|origin| origin.field == variable.field)
        && other.iter().any(|origin| !is_same_table(origin, variable) || !repeats(origin, axis))
}

/// The sides of the equations that a condition demands.
fn equated(condition: &Expr) -> Vec<&Expr> {
    let sides = split_conjunction(condition).into_iter().flat_map(|part| match part {
        Expr::BinaryExpr(binary)
            if matches!(binary.op, Operator::Eq | Operator::IsNotDistinctFrom) =>
        {
            vec![&*binary.left, &*binary.right]
        }
        Expr::InList(in_list) if in_list.list.len() == 1 && !in_list.negated => {
            vec![&*in_list.expr]
        }
        Expr::Between(between) if between.low == between.high && !between.negated => {
            vec![&*between.expr]
        }
        _ => Vec::new(),
    });
    sides.collect()
}

/// The columns that have one value among the rows of a total, as keys or by an equation.
fn fixed_columns(plan: &LogicalPlan, total: &SumOrCount, scope: &Scope) -> Vec<ColumnOrigin> {
    let mut found = Vec::new();
    let mut add = |exprs: Vec<&Expr>, scope: &Scope| {
        let origins =
            exprs.into_iter().flat_map(|expr| scope.origins(&as_written(expr, &scope.schema)));
        found.extend(origins.filter(|origin| !origin.path.is_computed));
    };
    add(total.fixed.clone(), scope);
    let _ = plan.apply(|plan| {
        match plan {
            LogicalPlan::Filter(filter) => add(equated(&filter.predicate), &Scope::of(plan)),
            LogicalPlan::Join(join) => {
                let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
                add(keys.chain(join.filter.iter().flat_map(equated)).collect(), &Scope::of(plan))
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    found
}
