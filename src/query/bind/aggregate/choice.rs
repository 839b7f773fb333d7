//! Chooses how an aggregate's groups are made.
//!
//! | The keys are | The groups are |
//! |---|---|
//! | Labels of one axis each | A reduction |
//! | Labels of several axes, such as a land mask | A reduction, once those axes are one |
//! | Values, beside some labels | Found within each series |
//! | Any other, or far fewer than the cells | Merged from partial totals, by [`by_values`](super::by_values) |

use std::any::Any;

use datafusion::common::{Result, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Aggregate, Expr, lit};

use super::GridAggregate;
use super::by_values::LEAST_CELLS_PER_TOTAL;
use super::calls::AggregateCall;
use super::groups::group;
use crate::grid::expression::columns_of;
use crate::grid::ops::contraction::Contraction;
use crate::grid::{Budget, Tiling};
use crate::query::bind::filters::axis_of;
use crate::query::bind::series::{Grouped, Partitioned};
use crate::query::bind::view::slice_of;
use crate::query::bind::{Declined, Slice, decline};
use crate::query::rules::partial_aggregates::Partials;
use crate::query::settings::budget;

/// Partial totals are made of tiles of about this many cells.
const TILE_CELLS: usize = 256 << 10;

/// They beat rechunking if a tile has at least this many cells of each series.
const LEAST_CELLS_OF_SERIES: usize = 512;

pub(crate) async fn bind(aggregate: &Aggregate, state: &SessionState) -> Result<Slice> {
    if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
        return decline(Declined::GroupingSets);
    }
    let (budget, props) = (budget(state), state.execution_props());
    let mut cells = slice_of(&aggregate.input, state).await?;
    if let Some(column) = cells.column_with_holes()
        && !GridAggregate::of(&cells, aggregate)?.reads(cells.grid.schema().field(column).name())
    {
        cells = cells.without_needless_null_mask(state).await?;
    }
    let mut cells = cells.with_points_gathered(props)?;
    let step = GridAggregate::of(&cells, aggregate)?;
    let (on_axes, others) = split_keys(&cells, &step.keys)?;
    let can_merge = Partials::of(aggregate).is_some();
    if let Some(columns) = cells.future_labels(&others, state)? {
        if can_merge && cells_per_total(&cells, &on_axes, &columns, state)? >= LEAST_CELLS_PER_TOTAL
        {
            return decline(Declined::KeysAreValues);
        }
        cells = cells.with_labels(&columns, state).await?;
    } else if !others.is_empty() {
        return within_series(step, cells, can_merge, budget, props);
    }
    let (step, cells) = with_distinct_cells_marked(step, cells, budget, props)?;
    let (groups, _) = step.bind(cells, budget, props)?;
    in_order_of_keys(groups)?.filtered(Vec::new(), props)
}

/// The keys that are labels of one axis, and the others.
fn split_keys(cells: &Slice, keys: &[Expr]) -> Result<(Vec<Expr>, Vec<Expr>)> {
    let (mut on_axes, mut others) = (Vec::new(), Vec::new());
    for key in keys {
        let is_label = axis_of(&cells.grid, &cells.selection, key)?.is_some();
        if is_label { &mut on_axes } else { &mut others }.push(key.clone());
    }
    Ok((on_axes, others))
}

/// How many cells are reduced to one total, if the axes of some columns are not reduced at all.
fn cells_per_total(
    cells: &Slice,
    keys: &[Expr],
    columns: &[usize],
    state: &SessionState,
) -> Result<usize> {
    let (groups, _) = group(cells, keys, budget(state), state.execution_props())?;
    let kept = cells.axes_of(columns);
    let totals = |axis| {
        if kept.contains(&axis) { cells.selection.extent(axis) } else { groups[axis].sizes().len() }
    };
    Ok(cells.selection.cells() / (0..groups.len()).map(totals).product::<usize>())
}

/// Leaves one cell of each group as its row.
fn within_series(
    step: GridAggregate,
    cells: Slice,
    can_merge: bool,
    budget: Budget,
    props: &ExecutionProps,
) -> Result<Slice> {
    let series = match Declined::catch(Partitioned::new(cells, &step.keys, budget, props))? {
        Ok(series) if !(can_merge && are_partial_totals_cheaper(&series)) => series,
        Err(Declined::NoRows) => return decline(Declined::NoRows),
        _ => return decline(Declined::KeysAreValues),
    };
    let (of_keys, of_calls) = step.fields.split_at(step.keys.len());
    let calls =
        Vec::from_iter(step.calls.iter().zip(of_calls.iter().map(|field| field.data_type())));
    let Grouped { cells, is_first, mut totals } = series.grouped(&calls, &[])?;
    let mut columns = Vec::new();
    for (key, field) in step.keys.into_iter().zip(of_keys) {
        // Both zeros are one group, which shows as 0.0.
        let is_value = axis_of(&cells.grid, &cells.selection, &key)?.is_none();
        columns.push(match is_value && field.data_type().is_floating() {
            true => key + lit(ScalarValue::new_zero(field.data_type())?),
            false => key,
        });
    }
    columns.append(&mut totals);
    Ok(Slice { columns, mask: vec![is_first], ..cells })
}

/// Whether a series crosses the tiles in which the cells are stored, and has so many cells in each that their groups
/// are likely to be far fewer.
fn are_partial_totals_cheaper(Partitioned { cells, spans, .. }: &Partitioned) -> bool {
    let variables = cells.grid.variables(0..cells.grid.schema().fields().len());
    let tile =
        Tiling::new(cells.selection.clone(), &cells.grid.layout(&variables), TILE_CELLS).tile(0);
    let in_tile = tile.along(|axis| spans.has(axis)).cells().min(spans.longest());
    spans.longest() == cells.selection.cells()
        || (LEAST_CELLS_OF_SERIES..spans.longest()).contains(&in_tile)
}

/// Turns `f(DISTINCT x)` into `f(x) FILTER (WHERE x is the first of its kind in the group)`, where that has a kernel.
fn with_distinct_cells_marked(
    mut step: GridAggregate,
    mut cells: Slice,
    budget: Budget,
    props: &ExecutionProps,
) -> Result<(GridAggregate, Slice)> {
    for call in &mut step.calls {
        let mut plain = call.clone();
        plain.params.distinct = false;
        let has_kernel =
            |call: &AggregateCall| call.statistic().is_some() || call.quantile().is_some();
        if has_kernel(call) || !has_kernel(&plain) || !call.params.distinct {
            continue;
        }
        let argument = call.arguments()[0].clone();
        if cells.grid.variables(columns_of(&cells.grid, &argument)?).is_empty() {
            continue;
        }
        let keys = Vec::from_iter(step.keys.iter().cloned().chain([argument]));
        if let Ok(series) = Declined::catch(Partitioned::new(cells.clone(), &keys, budget, props))?
        {
            let marked = series.grouped(&[], &Vec::from_iter(call.filter().cloned()))?;
            plain.params.filter = Some(Box::new(marked.is_first));
            (*call, cells) = (plain, marked.cells);
        }
    }
    Ok((step, cells))
}

/// The axes of a product of matrices come in the order of a join's sides, which nobody asks for. They are put in the
/// order of their keys.
fn in_order_of_keys(groups: Slice) -> Result<Slice> {
    let source = groups.grid.source().as_ref() as &dyn Any;
    if !source.downcast_ref::<Contraction>().is_some_and(Contraction::is_dense) {
        return Ok(groups);
    }
    let keys = groups.columns.iter().filter_map(|column| groups.source_of(column));
    let axes = Vec::from_iter(keys.filter_map(|column| Some(groups.grid.index(column)?.0)));
    let mut order = Vec::from_iter(0..groups.selection.rank());
    order.sort_by_key(|axis| axes.iter().position(|of_key| of_key == axis));
    groups.transposed(&order)
}
