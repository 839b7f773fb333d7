//! Translates filters on labels into a selection.

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use super::label_search::search;
use crate::grid::expression::{CellExpr, columns_of, passing};
use crate::grid::{Grid, Positions, Selection};

/// A predicate that no binary search answers is tried on each position, but not on more than this many.
pub(crate) const MAX_EVALUATED_POSITIONS: usize = 1 << 24;

/// The cells that may pass, and the filters that still have to be tried on each of them.
pub(crate) struct Narrowed {
    pub selection: Selection,
    pub residual: Vec<Expr>,
}

pub(crate) fn narrow(
    grid: &Grid,
    mut selection: Selection,
    filters: &[Expr],
    props: &ExecutionProps,
) -> Result<Narrowed> {
    let mut filters: Vec<_> = filters.iter().flat_map(split_conjunction).collect();
    tie_equal_axes(grid, &mut selection, &mut filters);

    // Searches go first: they leave fewer positions to try.
    let mut unsearched = Vec::new();
    for filter in filters {
        let axis = axis_of(grid, &selection, filter)?;
        match axis.zip(axis.and_then(|_| positions_by_search(grid, filter))) {
            Some((axis, positions)) => selection.restrict(axis, &positions),
            None => unsearched.push((filter, axis)),
        }
    }
    let mut residual = Vec::new();
    for (filter, axis) in unsearched {
        // A predicate that fails on some label may be fine on the rows that other filters leave.
        let tried = axis.and_then(|axis| {
            positions_by_evaluation(grid, filter, selection.positions(axis), props)
        });
        match axis.zip(tried) {
            Some((axis, positions)) => selection.set(axis, positions),
            None => residual.push(filter.clone()),
        }
    }
    Ok(Narrowed { selection, residual })
}

/// The one free axis that an expression depends on, if it uses index columns only.
pub(crate) fn axis_of(grid: &Grid, selection: &Selection, expr: &Expr) -> Result<Option<usize>> {
    let columns = columns_of(grid, expr)?;
    let mut axes = columns.iter().map(|&column| Some(selection.leader(grid.index(column)?.0)));
    let first = axes.next().unwrap_or(Some(0));
    Ok(first.filter(|_| axes.all(|axis| axis == first)))
}

fn column_number(grid: &Grid, expr: &Expr) -> Option<usize> {
    grid.schema().index_of(&expr.try_as_col()?.name).ok()
}

/// Ties two axes if equalities, such as `internal1 = internal2`, make them stand at the same position.
fn tie_equal_axes(grid: &Grid, selection: &mut Selection, filters: &mut Vec<&Expr>) {
    // The two axes and the earlier one's column, if both columns show the same labels.
    let twins = |filter: &Expr| {
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = filter else {
            return None;
        };
        let (left, right) = (column_number(grid, left)?, column_number(grid, right)?);
        let ((a, left_labels), (b, right_labels)) = (grid.index(left)?, grid.index(right)?);
        let alike =
            a != b && grid.axes()[a].len == grid.axes()[b].len && left_labels == right_labels;
        alike.then_some(((a.min(b), a.max(b)), if a < b { left } else { right }))
    };
    let equalities: Vec<_> = filters.iter().filter_map(|filter| twins(filter)).collect();
    let is_equated = |axes, column| equalities.contains(&(axes, column));
    for &(axes @ (a, b), _) in &equalities {
        let is_float = |column: usize| grid.schema().field(column).data_type().is_floating();
        if grid
            .keys(a)
            .iter()
            .any(|key| key.iter().all(|&(column, _)| is_equated(axes, column) && !is_float(column)))
        {
            selection.tie(a, b);
        }
    }
}

fn positions_by_search(grid: &Grid, filter: &Expr) -> Option<Positions> {
    let compare = |column: &Expr, op, value: &Expr| {
        let (axis, labels) = grid.index(column_number(grid, column)?)?;
        let value: &ScalarValue = value.as_literal()?;
        search(labels, grid.axes()[axis].len, op, value)
    };
    let union = |sets: Vec<Positions>| {
        Positions::union(sets.iter().flat_map(Positions::runs).cloned().collect())
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => match op {
            Operator::And => {
                Some(positions_by_search(grid, left)?.intersect(&positions_by_search(grid, right)?))
            }
            Operator::Or => Some(union(vec![
                positions_by_search(grid, left)?,
                positions_by_search(grid, right)?,
            ])),
            _ => compare(left, *op, right).or_else(|| compare(right, op.swap()?, left)),
        },
        Expr::Between(between) if !between.negated => {
            let from = compare(&between.expr, Operator::GtEq, &between.low)?;
            Some(from.intersect(&compare(&between.expr, Operator::LtEq, &between.high)?))
        }
        Expr::InList(list) if !list.negated => {
            let sets = list.list.iter().map(|value| compare(&list.expr, Operator::Eq, value));
            sets.collect::<Option<_>>().map(union)
        }
        _ => None,
    }
}

fn positions_by_evaluation(
    grid: &Grid,
    filter: &Expr,
    positions: &Positions,
    props: &ExecutionProps,
) -> Option<Positions> {
    if positions.len() > MAX_EVALUATED_POSITIONS {
        return None;
    }
    let predicate = CellExpr::new(grid, filter, props).ok()?;
    let mut kept = Positions::default();
    for piece in positions.split(1 << 16) {
        let mask = passing(&predicate.on_axis(grid, &piece).ok()?).ok()?;
        piece.filter(mask.values()).runs().iter().for_each(|run| kept.push(run.clone()));
    }
    Some(kept)
}
