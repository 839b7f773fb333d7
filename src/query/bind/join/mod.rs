//! Binds a join: gets both inputs as grids. An input that is no grid is run, and becomes a small table.

pub(crate) mod arrange_axes;
mod bands;
mod grid_join;
mod match_labels;
mod outer_join;
pub(crate) mod sides;
mod small_table;
pub(crate) mod tuples;

use std::sync::Arc;

use datafusion::common::{JoinType, NullEquality, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, binary_expr};

use self::grid_join::{GridJoin, JoinKind};
use self::sides::Sides;
use super::slice::substitute;
use super::view::{GridView, slice_of, step_below};
use super::{Declined, Slice, decline};
use crate::grid::expression::{columns_of, is_self_contained};
use crate::query::GridTable;
use crate::query::tables::unnamed::in_place_of;

/// Binds a join. An input that had to be run is replaced in `join` by its rows.
pub(crate) async fn bind(join: &mut Join, state: &SessionState) -> Result<Slice> {
    let (kind, is_swapped) = kind_of(join)?;
    let keys = join.on.iter().flat_map(|(left, right)| [left, right]);
    if !keys.chain(&join.filter).all(is_self_contained) {
        return decline(Declined::Volatile);
    }
    let left = Declined::catch(side_of(join, 0, state).await)?;
    let right = Declined::catch(side_of(join, 1, state).await)?;
    let (grid, small) = match (left, right) {
        (Ok(left), Ok(right)) => {
            let grid_join = resolve_join(join, [left.clone(), right.clone()], kind, is_swapped)?;
            match grid_join.side_to_run_first()?.map(|side| side ^ usize::from(is_swapped)) {
                Some(side) => (if side == 0 { right } else { left }, side),
                None => return grid_join.bind(state).await,
            }
        }
        (Err(reason), _) if is_join(&join.left) => return Err(reason.into()),
        (_, Err(reason)) if is_join(&join.right) => return Err(reason.into()),
        (Ok(left), Err(_)) => (left, 1),
        (Err(_), Ok(right)) => (right, 0),
        (Err(left), Err(right)) => {
            return Err(if GridView::of(&join.left).is_none() { right } else { left }.into());
        }
    };
    check_grid(join, &grid, 1 - small)?;
    let input = if small == 0 { &mut join.left } else { &mut join.right };
    let rows = Arc::new(small_table::run(input, grid.selection.cells(), state).await?);
    *input =
        Arc::new(in_place_of(input.schema(), "rows", Arc::new(GridTable::pinned(rows.clone())))?);
    let mut slices = [Slice::whole(rows), grid];
    slices.rotate_left(small);
    resolve_join(join, slices, kind, is_swapped)?.bind(state).await
}

/// One input as a grid. If its keys use variables of only some axes, such as a land mask, those become labels.
async fn side_of(join: &Join, side: usize, state: &SessionState) -> Result<Slice> {
    let input = [&join.left, &join.right][side];
    let cells = slice_of(input, state).await?;
    let mut keys = Vec::new();
    for (left, right) in &join.on {
        let key =
            cells.resolve([left, right][side], |column| input.schema().index_of_column(column))?;
        let has_variables = !cells.grid.variables(columns_of(&cells.grid, &key)?).is_empty();
        if has_variables && cells.future_labels(std::slice::from_ref(&key), state)?.is_some() {
            keys.push(key);
        }
    }
    match cells.future_labels(&keys, state)? {
        Some(columns) => cells.with_labels(&columns, state).await,
        None => Ok(cells),
    }
}

/// Whether an input is itself a join. One that has declined is likely to be large, and would be run again
/// at each level above it.
fn is_join(input: &LogicalPlan) -> bool {
    matches!(step_below(input), Some(LogicalPlan::Join(_)))
}

/// The kind of a join, and whether its sides are swapped so that the side whose rows are kept comes first.
fn kind_of(join: &Join) -> Result<(JoinKind, bool)> {
    let anti = JoinKind::Anti { is_null_aware: join.null_aware };
    Ok(match join.join_type {
        JoinType::Inner => (JoinKind::Inner, false),
        JoinType::Left => (JoinKind::Left, false),
        JoinType::Right => (JoinKind::Left, true),
        JoinType::LeftSemi => (JoinKind::Semi, false),
        JoinType::RightSemi => (JoinKind::Semi, true),
        JoinType::LeftAnti => (anti, false),
        JoinType::RightAnti => (anti, true),
        JoinType::Full => (JoinKind::Full, false),
        JoinType::LeftMark | JoinType::RightMark => {
            return decline(Declined::SubqueryInExpression);
        }
    })
}

/// Declines before the small table is run, if the grid is empty or is joined only by its values.
fn check_grid(join: &Join, grid: &Slice, side: usize) -> Result<()> {
    if grid.selection.cells() == 0 {
        return decline(Declined::NoRows);
    }
    let schema = [&join.left, &join.right][side].schema();
    for (left, right) in &join.on {
        let key = grid.resolve([left, right][side], |column| schema.index_of_column(column))?;
        if columns_of(&grid.grid, &key)?.into_iter().all(|column| grid.grid.index(column).is_some())
        {
            return Ok(());
        }
    }
    if join.on.is_empty() { Ok(()) } else { decline(Declined::JoinOnValues) }
}

/// Resolves a join's conditions on `slices`, which are its left and right input.
fn resolve_join(
    join: &Join,
    mut slices: [Slice; 2],
    kind: JoinKind,
    is_swapped: bool,
) -> Result<GridJoin> {
    slices.rotate_left(usize::from(is_swapped));
    let sides = Sides::new(slices)?;
    let [left, right] = [0, 1].map(|side| &sides.0[side ^ usize::from(is_swapped)]);
    let of_left = |expr| left.resolve(expr, |column| join.left.schema().index_of_column(column));
    let of_right = |expr| right.resolve(expr, |column| join.right.schema().index_of_column(column));
    let op = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let keys = join.on.iter().map(|(a, b)| Ok(binary_expr(of_left(a)?, op, of_right(b)?)));
    let of_either = |expr| {
        substitute(expr, |column| match join.left.schema().maybe_index_of_column(column) {
            Some(column) => Ok(left.columns[column].clone()),
            None => Ok(right.columns[join.right.schema().index_of_column(column)?].clone()),
        })
    };
    let others = join.filter.iter().flat_map(split_conjunction).map(of_either);
    let conditions = keys.chain(others).collect::<Result<Vec<Expr>>>()?;
    GridJoin::new(sides, conditions, kind, is_swapped)
}
