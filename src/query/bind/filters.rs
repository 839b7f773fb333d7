//! Translates filters on labels into a selection.

use std::slice::from_ref;

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Between, BinaryExpr, Expr, Operator};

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
    let filters: Vec<_> = filters.iter().flat_map(split_conjunction).collect();
    tie_equal_axes(grid, &mut selection, &filters);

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

/// The grid column that an expression names, if it computes nothing.
pub(crate) fn column_number(grid: &Grid, expr: &Expr) -> Option<usize> {
    grid.schema().index_of(&expr.try_as_col()?.name).ok()
}

/// A column of counts, and the greatest count that a filter lets pass.
pub(crate) fn upper_bound(grid: &Grid, filter: &Expr) -> Option<(usize, usize)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
    let (column, op, bound) = match right.as_literal() {
        Some(bound) => (left, *op, bound),
        None => (right, op.swap()?, left.as_literal()?),
    };
    let ScalarValue::UInt64(Some(bound)) = bound else { return None };
    let is_bound = matches!(op, Operator::Eq | Operator::Lt | Operator::LtEq);
    Some((column_number(grid, column).filter(|_| is_bound)?, usize::try_from(*bound).ok()?))
}

/// Ties two axes if equalities, such as `internal1 = internal2`, make them stand at the same position.
fn tie_equal_axes(grid: &Grid, selection: &mut Selection, filters: &[&Expr]) {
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

/// The condition that `column <op> bound` holds for any of the bounds, where `column` is an index column.
pub(crate) struct Comparison<Bound> {
    pub column: usize,
    pub op: Operator,
    pub bounds: Vec<Bound>,
}

/// Translates `=`, `<` and the like, `BETWEEN` or `IN` into comparisons that must all hold. `as_bound`
/// says which expressions a column may be compared with.
pub(crate) fn comparisons<'a, Bound>(
    grid: &Grid,
    filter: &'a Expr,
    as_bound: impl Fn(&'a Expr) -> Option<Bound>,
) -> Option<Vec<Comparison<Bound>>> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    let compare = |column: &Expr, op, bounds: &'a [Expr]| {
        let column = column_number(grid, column).filter(|&column| grid.index(column).is_some())?;
        Some(Comparison {
            column,
            op,
            bounds: bounds.iter().map(&as_bound).collect::<Option<_>>()?,
        })
    };
    let compare_one = |column: &Expr, op, bound: &'a Expr| compare(column, op, from_ref(bound));
    Some(match filter {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq),
            right,
        }) => {
            vec![compare_one(left, *op, right).or_else(|| compare_one(right, op.swap()?, left))?]
        }
        Expr::Between(Between { expr, negated: false, low, high }) => {
            vec![compare_one(expr, GtEq, low)?, compare_one(expr, LtEq, high)?]
        }
        Expr::InList(list) if !list.negated => vec![compare(&list.expr, Eq, &list.list)?],
        _ => return None,
    })
}

fn positions_by_search(grid: &Grid, filter: &Expr) -> Option<Positions> {
    let searched = |Comparison { column, op, bounds }: Comparison<&ScalarValue>| {
        let (axis, labels) = grid.index(column)?;
        union_of(bounds, |bound| search(labels, grid.axes()[axis].len, op, bound))
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            Some(positions_by_search(grid, left)?.intersect(&positions_by_search(grid, right)?))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            union_of([left, right], |side| positions_by_search(grid, side))
        }
        _ => {
            let found = comparisons(grid, filter, Expr::as_literal)?.into_iter().map(searched);
            found.reduce(|first, second| Some(first?.intersect(&second?)))?
        }
    }
}

/// The positions that any of the alternatives matches; `None` if those of one cannot be found.
pub(crate) fn union_of<T>(
    alternatives: impl IntoIterator<Item = T>,
    mut matches: impl FnMut(T) -> Option<Positions>,
) -> Option<Positions> {
    let mut runs = Vec::new();
    for alternative in alternatives {
        runs.extend_from_slice(matches(alternative)?.runs());
    }
    Some(Positions::union(runs))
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
