//! Plans an aggregate whose keys are values, as partial totals on the grid and their merge on rows.
//!
//! If the keys are the same along most of the reduced axes, as a land mask is along time, the partial
//! totals are those of each position along the keys' own axes. Otherwise each tile gets a hash aggregate.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::common::{Column as ColumnName, Result, UnnestOptions};
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::min_max::min_udaf;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};

use super::GridAggregate;
use super::calls::AggregateCall;
use super::methods::add_call;
use super::restore_fields::with_fields_of;
use crate::grid::expression::{CellExpr, columns_of};
use crate::grid::ops::{GroupKey, HashAggregate};
use crate::grid::reduce::{Aggregates, Statistic};
use crate::grid::{Axis, Budget, Column, Grid, Labels, Mask};
use crate::query::GridTable;
use crate::query::bind::filters::axis_of;
use crate::query::bind::slice::substitute;
use crate::query::bind::view::slice_of;
use crate::query::bind::{Declined, Slice, decline};
use crate::query::rules::partial_aggregates::Partials;
use crate::query::settings::budget;
use crate::query::tables::unnamed::{scan, unused_name};

/// Totals for each position pay if each stands for at least so many cells.
pub(super) const LEAST_CELLS_PER_TOTAL: usize = 32;

/// A `CASE` with more conditions is hashed, which takes one pass.
const MAX_CONDITIONS: usize = 8;

/// A plan for an aggregate that has declined with [`Declined::KeysAreValues`].
pub(crate) async fn plan(aggregate: &Aggregate, state: &SessionState) -> Result<LogicalPlan> {
    let partials = Partials::of(aggregate).ok_or(Declined::KeysAreValues)?;
    let totals = partials.of_part(aggregate.input.clone())?;
    let LogicalPlan::Aggregate(of_part) = &totals else { return decline(Declined::KeysAreValues) };
    let (budget, props) = (budget(state), state.execution_props());
    let cells = slice_of(&aggregate.input, state).await?.with_points_gathered(props)?;
    if cells.selection.cells() == 0 {
        return decline(Declined::NoRows);
    }
    let rows = match Declined::catch(by_positions(
        cells.clone(),
        GridAggregate::of(&cells, of_part)?,
        budget,
        props,
    ))? {
        Ok(rows) => rows,
        Err(_) => by_hash_aggregate(GridAggregate::of(&cells, of_part)?, cells, budget, props)?,
    };
    partials.merge(with_fields_of(&Partials::names_for(&totals)?, rows.build()?)?)
}

fn by_positions(
    mut cells: Slice,
    step: GridAggregate,
    budget: Budget,
    props: &ExecutionProps,
) -> Result<LogicalPlanBuilder> {
    let (mut on_axes, mut used) = (Vec::new(), BTreeSet::new());
    for key in &step.keys {
        match axis_of(&cells.grid, &cells.selection, key)? {
            Some(_) => on_axes.push(key.clone()),
            None => used.extend(columns_of(&cells.grid, key)?),
        }
    }
    // The columns that the other keys are made of are the same throughout each group.
    let (mut keys, mut shared) = (on_axes, Vec::new());
    for &column in &used {
        let field = cells.grid.schema().field(column);
        match cells.grid.index(column) {
            Some(_) => keys.push(ident(field.name())),
            None if Statistic::Min.accepts(field.data_type()) => shared.push(ident(field.name())),
            None => return decline(Declined::KeysAreValues),
        }
    }
    for axis in cells.grid.axes_of(&Vec::from_iter(used)) {
        let name = unused_name("position", |name| cells.grid.schema().index_of(name).is_ok());
        cells.grid = Arc::new(cells.grid.with_index(axis, &name, Labels::POSITIONS));
        keys.push(ident(name));
    }

    // Without keys there would be one group even if no cell passes.
    if keys.is_empty() && !cells.mask.is_empty() {
        return decline(Declined::KeysAreValues);
    }

    let known = [keys.clone(), shared.clone()].concat();
    let type_of = |expr| Ok(CellExpr::new(&cells.grid, expr, props)?.data_type().clone());
    let of_calls = step.fields[step.keys.len()..].iter().map(|field| Ok(field.data_type().clone()));
    let types = known.iter().map(type_of).chain(of_calls).collect::<Result<Vec<_>>>()?;
    let fields = types
        .into_iter()
        .enumerate()
        .map(|(at, data_type)| Field::new(format!("c{at}"), data_type, true))
        .collect();
    let calls = shared
        .into_iter()
        .map(|expr| AggregateCall::plain(min_udaf(), expr))
        .chain(step.calls)
        .collect();
    let (groups, reduction) = GridAggregate { keys, calls, fields, metadata: step.metadata }
        .bind(cells, budget, props)?;
    if reduction.grouping.selection.cells() / reduction.grouping.count() < LEAST_CELLS_PER_TOTAL {
        return decline(Declined::KeysAreValues);
    }

    let column = |expr: &Expr| {
        known.iter().position(|candidate| candidate == expr).map(|at| groups.columns[at].clone())
    };
    let of_column =
        |name: &ColumnName| Ok(column(&Expr::Column(name.clone())).ok_or(Declined::KeysAreValues)?);
    let keys =
        step.keys.iter().map(|key| column(key).map_or_else(|| substitute(key, of_column), Ok));
    let columns = keys.chain(groups.columns[known.len()..].iter().cloned().map(Ok));
    let columns = columns
        .zip(&step.fields)
        .map(|(expr, field)| Ok(expr?.alias(field.name())))
        .collect::<Result<Vec<_>>>()?;
    let mut rows = scan("totals", Arc::new(GridTable::pinned(groups.grid)))?;
    if let Some(mask) = conjunction(groups.mask) {
        rows = rows.filter(mask)?;
    }
    rows.project(columns)
}

fn by_hash_aggregate(
    step: GridAggregate,
    cells: Slice,
    budget: Budget,
    props: &ExecutionProps,
) -> Result<LogicalPlanBuilder> {
    let (Slice { grid, selection, mask, .. }, (of_keys, of_calls)) =
        (cells, step.fields.split_at(step.keys.len()));
    let mut keys = Vec::new();
    for (key, field) in step.keys.iter().zip(of_keys) {
        let (numbered, choices) = with_numbered_choices(key).unzip();
        let expr = CellExpr::for_cells(&grid, numbered.as_ref().unwrap_or(key), props)?;
        let is_field = key.try_as_col().is_some()
            && grid.axes_of(expr.columns())
                == grid.axes_of(&Vec::from_iter(0..grid.schema().fields().len()));
        if is_field && expr.data_type().is_floating() {
            return decline(Declined::KeyIsField);
        }
        let mask = |condition| Mask::new(&grid, [condition], props);
        let conditions = numbered.as_ref().and_then(few_conditions);
        let conditions = conditions.map(|all| all.into_iter().map(mask).collect()).transpose()?;
        keys.push(GroupKey { expr, choices, conditions, data_type: field.data_type().clone() });
    }
    let mut aggregates = Aggregates::new(grid.clone(), Mask::new(&grid, &mask, props)?);
    for (call, field) in step.calls.iter().zip(of_calls) {
        add_call(&mut aggregates, call, field.data_type(), (selection.cells(), budget), props)?;
    }
    let tally = HashAggregate::new(aggregates, step.calls.len(), keys, selection, budget);
    let list = |(at, field): (usize, &Field)| {
        (
            Field::new(format!("c{at}"), HashAggregate::list_of(field.data_type()), false),
            Column::Value(at),
        )
    };
    let (axes, columns) = (
        vec![Axis::new("tile", tally.tiles())],
        step.fields.iter().enumerate().map(list).collect(),
    );
    let lists = Grid::try_new(axes, columns, step.metadata, Arc::new(tally))?;
    let lists = scan("tally", Arc::new(GridTable::pinned(Arc::new(lists))))?;
    let columns = lists.schema().columns();
    lists.unnest_columns_with_options(columns, UnnestOptions::new())
}

/// For a `CASE` whose values are all constants: one that gives their numbers, and the constants.
fn with_numbered_choices(key: &Expr) -> Option<(Expr, ArrayRef)> {
    let Expr::Case(mut case) = key.clone().unalias() else { return None };
    let values = case.when_then_expr.iter_mut().map(|(_, value)| value).chain(&mut case.else_expr);
    let mut choices = Vec::new();
    for value in values {
        choices.push(value.as_literal()?.clone());
        **value = lit(choices.len() as i64 - 1);
    }
    Some((Expr::Case(case), ScalarValue::iter_to_array(choices).ok()?))
}

fn few_conditions(key: &Expr) -> Option<Vec<&Expr>> {
    let Expr::Case(case) = key else { return None };
    let conditions = Vec::from_iter(case.when_then_expr.iter().map(|(condition, _)| &**condition));
    (case.expr.is_none() && conditions.len() <= MAX_CONDITIONS).then_some(conditions)
}
