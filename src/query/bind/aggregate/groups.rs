//! Groups the positions of each axis by the keys that depend on it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_plan::aggregates::group_values::new_group_values;
use datafusion::physical_plan::aggregates::order::GroupOrdering;

use crate::grid::expression::CellExpr;
use crate::grid::reduce::AxisGroups;
use crate::grid::{Budget, Column, Grid, Labels, Positions};
use crate::query::bind::filters::{MAX_EVALUATED_POSITIONS, axis_of};
use crate::query::bind::{Declined, Slice, decline};

/// About what it takes to group one position of an axis by one key.
const BYTES_PER_POSITION: usize = 64;

/// Declines unless a table with an entry for each position fits in memory, since it cannot spill.
pub(crate) fn check_room(positions: usize, budget: Budget) -> Result<()> {
    match positions.saturating_mul(BYTES_PER_POSITION) > budget.keys() {
        true => decline(Declined::KeysTooLarge),
        false => Ok(()),
    }
}

/// The groups along each axis, and the column of each key.
pub(crate) fn group(
    cells: &Slice,
    keys: &[Expr],
    budget: Budget,
    props: &ExecutionProps,
) -> Result<(Vec<AxisGroups>, Vec<Column>)> {
    let Slice { grid, selection, .. } = cells;
    let axis = |key| Ok(axis_of(grid, selection, key)?.ok_or(Declined::KeysAreValues)?);
    let key_axes = keys.iter().map(axis).collect::<Result<Vec<_>>>()?;
    if selection.cells() == 0 {
        return decline(Declined::NoRows);
    }
    check_room(key_axes.iter().map(|&axis| selection.extent(axis)).sum(), budget)?;

    let (mut axes, mut columns, first_position) =
        (Vec::new(), vec![None; keys.len()], Positions::from(0..1));
    for axis in 0..selection.rank() {
        let axis_keys: Vec<_> = (0..keys.len()).filter(|&key| key_axes[key] == axis).collect();
        let exprs: Vec<_> = axis_keys.iter().map(|&key| &keys[key]).collect();
        let positions =
            if selection.is_tied(axis) { &first_position } else { selection.positions(axis) };
        let (groups, labels) =
            group_axis(grid, positions, &exprs, props).ok_or(Declined::FailingLabel)?;
        for (key, labels) in axis_keys.into_iter().zip(labels) {
            columns[key] = Some(Column::Index { axis, labels: Labels::from_array(labels) });
        }
        axes.push(groups);
    }
    Ok((axes, columns.into_iter().flatten().collect()))
}

/// Groups an axis's positions by some keys, and gives each key's value in each group. `None` if the
/// axis is too long, or a key fails on a label, which a filter on cells may be there to prevent.
fn group_axis(
    grid: &Grid,
    positions: &Positions,
    keys: &[&Expr],
    props: &ExecutionProps,
) -> Option<(AxisGroups, Vec<ArrayRef>)> {
    if keys.is_empty() {
        return Some((AxisGroups::one(positions), Vec::new()));
    }
    let values =
        keys.iter().map(|key| on_axis(grid, key, positions, props)).collect::<Option<Vec<_>>>()?;
    let never_repeats = |key: &&Expr| {
        let column = key
            .try_as_col()
            .and_then(|column| grid.index(grid.schema().index_of(&column.name).ok()?));
        column.is_some_and(|(_, labels)| {
            labels.trend().is_some_and(|trend| trend.strict) && !labels.data_type().is_floating()
        })
    };
    if keys.iter().any(never_repeats) {
        return Some((AxisGroups::by_key(positions, 0..positions.len()).0, values));
    }
    // DataFusion's own grouping decides which labels are equal.
    let fields: Vec<_> =
        values.iter().map(|values| Field::new("key", values.data_type().clone(), true)).collect();
    let mut numbers = Vec::new();
    new_group_values(Arc::new(Schema::new(fields)), &GroupOrdering::None)
        .ok()?
        .intern(&values, &mut numbers)
        .ok()?;
    let (groups, firsts) = AxisGroups::by_key(positions, numbers.into_iter());
    let firsts = UInt32Array::from(firsts);
    Some((
        groups,
        values.iter().map(|values| take(values, &firsts, None).ok()).collect::<Option<_>>()?,
    ))
}

pub(crate) fn on_axis(
    grid: &Grid,
    expr: &Expr,
    positions: &Positions,
    props: &ExecutionProps,
) -> Option<ArrayRef> {
    let expr = CellExpr::new(grid, expr, props)
        .ok()
        .filter(|_| positions.len() <= MAX_EVALUATED_POSITIONS)?;
    expr.on_axis(grid, positions).ok()
}
