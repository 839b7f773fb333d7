//! Builds arrays from rows that are no full grid. A cell without a row is NULL.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::compute::{cast, take};
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use super::{Shapeless, ShapingJob, UnorderedArrays};
use crate::export::dense::DenseQuery;
use crate::export::dimensions::{Dimension, cells_over, unique_keys};
use crate::export::gather::LabelInterner;
use crate::formats::dataset::COORDINATE_KEY;
use crate::grid::Labels;
use crate::query::bind::grid_rows::GridRows;
use crate::query::bind::infer_grid::index_columns;
use crate::query::{ComputedTable, GridTable};

/// The columns that are dimensions in the results of the analysis functions.
const ANALYSIS_KEYS: [&str; 6] = ["internal1", "internal2", "state", "t", "internal", "sample"];

const ADVICE: &str = "Name the columns that are their dimensions, as in dims=['time', 'x']";

/// Dimensions that nobody has asked for may not make a result this much larger, unless it is small.
const MAX_CELLS_PER_ROW: usize = 1000;
const SPARE_CELLS: usize = 1 << 22;

pub(super) async fn read(
    job: &ShapingJob<'_>,
    grid: Option<&GridRows>,
) -> Result<Result<UnorderedArrays, Shapeless>> {
    let (names, columns) = (job.query.names(), job.columns());
    let Some(keys) = job.chosen_dims.clone().or_else(|| usual_dims(job, grid)) else {
        return Ok(Err(format!("these rows are no grid. {ADVICE}")));
    };
    let rows = job.rows(&job.query.plan, &[&keys[..], &columns].concat()).await?;
    let (mut dims, mut positions) = (Vec::new(), Vec::<Vec<usize>>::new());
    for (column, values) in keys.iter().zip(rows.columns()) {
        let mut labeller = LabelInterner::new(values.data_type())?;
        positions.push(labeller.number(values)?);
        // A grid without cells still has its other axes.
        let empty_grid = grid.filter(|grid| grid.selection.cells() == 0);
        if let Some(axis) = empty_grid.and_then(|grid| axis_of(job, Some(grid), *column)) {
            labeller.number(&cast(&axis, values.data_type())?)?;
        }
        dims.push(Dimension::of_labels(job.query.name(*column), *column, labeller.labels()?));
    }
    let cells = dims.iter().fold(1_usize, |cells, dim| cells.saturating_mul(dim.len));
    let listed = Vec::from_iter(dims.iter().map(|dim| dim.name.as_str())).join(", ");
    if job.chosen_dims.is_none() && cells > MAX_CELLS_PER_ROW * rows.num_rows() + SPARE_CELLS {
        return Ok(Err(format!("these rows fill little of the grid of ({listed}). {ADVICE}")));
    }
    job.result_limit.require(cells.saturating_mul(16))?;
    // For each cell of some dimensions, a row that lies in it.
    let rows_in = |along: &[usize]| -> Result<Vec<Option<u64>>> {
        let numbering = cells_over(&dims, along)?;
        let mut cell_rows = vec![None; numbering.count];
        let cell_of = |row: usize| numbering.cell(along.iter().map(|dim| positions[*dim][row]));
        for row in 0..rows.num_rows() {
            cell_rows[cell_of(row)] = Some(row as u64);
        }
        Ok(cell_rows)
    };
    let all_dims = Vec::from_iter(0..dims.len());
    if rows_in(&all_dims)?.iter().flatten().count() < rows.num_rows() {
        return Ok(Err(format!("several rows have the same ({listed}). {ADVICE}")));
    }
    // A grid shows how its columns vary only if the dimensions are its own.
    let is_usual = |grid: &&GridRows| {
        DenseQuery::usual_dims(grid, &names).is_some_and(|usual| {
            usual.len() == keys.len() && usual.iter().all(|column| keys.contains(column))
        })
    };
    let (any_grid, grid, mut arrays) = (grid, grid.filter(is_usual), Vec::new());
    for (position, (column, values)) in
        columns.iter().zip(&rows.columns()[keys.len()..]).enumerate()
    {
        let array_dims =
            if job.spans_all(position) { all_dims.clone() } else { dims_of(*column, &keys, grid) };
        let values = take(values, &UInt64Array::from(rows_in(&array_dims)?), None)?;
        arrays.push(job.array(*column, array_dims, &dims, grid, values));
    }
    let (mut left_out, mut usual_order) = (Vec::new(), Vec::new());
    for (dim, (key, labels)) in
        keys.iter().zip(dims.iter().flat_map(|dim| dim.labels.clone())).enumerate()
    {
        let is_hidden = job.only_column.is_none() && *key >= job.query.selected_count;
        left_out.extend(is_hidden.then(|| job.array(*key, vec![dim], &dims, grid, labels.clone())));
        let axis =
            axis_of(job, any_grid, *key).filter(|axis| axis.data_type() == labels.data_type());
        usual_order.push(Some(positions_in(axis, labels)?));
    }
    Ok(Ok(UnorderedArrays { dims, arrays, left_out, usual_order }))
}

/// The labels of the axis that a column comes from, by the grid or else by its name in a table.
fn axis_of(job: &ShapingJob, grid: Option<&GridRows>, column: usize) -> Option<ArrayRef> {
    if let Some((rows, axis)) = grid.and_then(|grid| Some((grid, grid.labelled_axis(column)?))) {
        // A computed key, such as a month, just rises.
        rows.sources[column]?;
        return rows.columns[column].0.on_axis(&rows.grid, rows.selection.positions(axis)).ok();
    }
    let name = job.query.stored_name(column);
    find_in_tables(&job.query.plan, |table| {
        let grid = table.downcast_ref::<GridTable>()?.grid();
        match grid.index(grid.schema().index_of(&name).ok()?)?.1 {
            Labels::Array(labels, _) => Some(labels.clone()),
            Labels::Sequence(_) => None,
        }
    })
}

/// The positions of labels on an axis that has them all; otherwise the labels themselves.
fn positions_in(axis: Option<ArrayRef>, labels: ArrayRef) -> Result<ArrayRef> {
    let Some(axis) = axis else { return Ok(labels) };
    let (count, positions) = LabelInterner::look_up(&axis, &labels)?;
    if positions.iter().any(|position| *position >= count) {
        return Ok(labels);
    }
    Ok(Arc::new(UInt64Array::from_iter_values(positions.into_iter().map(|at| at as u64))))
}

/// The dimensions of a column's array: all, except those along which the grid shows it to be only repeated.
fn dims_of(column: usize, keys: &[usize], grid: Option<&GridRows>) -> Vec<usize> {
    if let Some(dim) = keys.iter().position(|key| *key == column) {
        return vec![dim];
    }
    let varies = |dim: &usize| {
        let axis = grid.and_then(|grid| Some((grid, grid.labelled_axis(keys[*dim])?)));
        axis.is_none_or(|(grid, axis)| {
            grid.labelled_axis(column)
                .map_or_else(|| grid.varies(column, axis), |labelled| labelled == axis)
        })
    };
    (0..keys.len()).filter(varies).collect()
}

/// The default dimensions: a grid's axes, or else the keys of groups, or else the columns that are known as
/// indices.
fn usual_dims(job: &ShapingJob, grid: Option<&GridRows>) -> Option<Vec<usize>> {
    let (plan, names) = (&job.query.plan, job.query.names());
    let (schema, shown) = (plan.schema(), 0..names.len());
    if let Some(grid) = grid.filter(|grid| grid.selection.cells() > 0) {
        return DenseQuery::usual_dims(grid, &names)
            .or_else(|| Some(in_the_order_of(grid, job.query.group_keys.clone()?)));
    }
    if job.query.group_keys.is_some() || is_constant(plan) {
        return Some(job.query.group_keys.clone().unwrap_or_default());
    }
    let is_marked = |column: &usize| schema.field(*column).metadata().contains_key(COORDINATE_KEY);
    let is_analysis =
        find_in_tables(plan, |table| table.is::<ComputedTable>().then_some(())).is_some();
    let is_key = |column: &usize| is_analysis && ANALYSIS_KEYS.contains(&names[*column]);
    let mut choices = unique_keys(plan).chain([
        index_columns(schema.as_arrow()).unwrap_or_default(),
        shown.clone().filter(is_marked).collect(),
        shown.clone().filter(is_key).collect(),
    ]);
    choices.find(|keys| !keys.is_empty() && keys.iter().all(|key| shown.contains(key)))
}

fn in_the_order_of(grid: &GridRows, mut keys: Vec<usize>) -> Vec<usize> {
    keys.sort_by_key(|key| grid.labelled_axis(*key));
    keys
}

/// Whether a plan is a `SELECT` without a table.
fn is_constant(plan: &LogicalPlan) -> bool {
    matches!(plan.inputs()[..], [LogicalPlan::EmptyRelation(empty)] if empty.produce_one_row)
}

fn find_in_tables<T>(
    plan: &LogicalPlan,
    find: impl Fn(&dyn TableProvider) -> Option<T>,
) -> Option<T> {
    let mut found = None;
    let _ = plan.apply_with_subqueries(|step| {
        if let LogicalPlan::TableScan(scan) = step {
            found = source_as_provider(&scan.source).ok().and_then(|table| find(&*table));
        }
        Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
}
