//! Reads boxes of cells, given by their positions, from a query whose rows fill a grid.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, exec_err, plan_datafusion_err};
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::ResultLimit;
use super::from_grid::dims_of;
use super::timeline::Timeline;
use crate::export::dense::DenseQuery;
use crate::export::dimensions::{Dimension, chosen_dims, is_coordinate};
use crate::grid::exec::Access;
use crate::grid::{Grid, Positions};
use crate::query::GridTable;
use crate::query::bind::grid_rows::GridRows;

/// A query that is bound once, and then read in many small parts. A dimension of time whose files are out of
/// order is counted in the order of time.
pub struct Windows {
    /// The name and the length of each dimension.
    pub dims: Vec<(String, usize)>,
    /// Each column's name, its dimensions, and whether it is a coordinate.
    pub columns: Vec<(String, Vec<usize>, bool)>,
    /// One for each dimension that is a time.
    timelines: Vec<Option<Timeline>>,
    /// The grids of the tables that the query reads.
    sources: Vec<Arc<Grid>>,
    dense: DenseQuery,
    state: SessionState,
    result_limit: ResultLimit,
}

impl fmt::Debug for Windows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Windows")
            .field("dims", &self.dims)
            .field("columns", &self.columns)
            .finish_non_exhaustive()
    }
}

impl Windows {
    pub(crate) async fn new(
        state: SessionState,
        plan: &LogicalPlan,
        room: ResultLimit,
    ) -> Result<Self> {
        let fields = plan.schema().fields();
        let names = Vec::from_iter(fields.iter().map(|field| field.name().as_str()));
        let chosen = chosen_dims(&names, None)?;
        let rows = GridRows::of(&state, plan).await?.filter(|rows| rows.is_dense);
        let dense = rows
            .map(|rows| DenseQuery::new(rows, &names, chosen.as_deref()))
            .transpose()?
            .flatten();
        let (dense, dims) = dense.ok_or_else(|| plan_datafusion_err!(
            "windows need rows that fill a grid: a query with no ORDER BY, LIMIT or condition on values, and with pushdown on. COPY other rows to a Zarr store first"
        ))?;
        let column = |column: usize| {
            let is_coordinate = is_coordinate(column, &fields[column], &dims, Some(dense.rows()));
            (names[column].to_owned(), dims_of(&dense, &dims, column), is_coordinate)
        };
        let columns = (0..names.len()).map(column).collect();
        let timeline = |dim: &Dimension| Timeline::of(&fields[dim.column?], dim.labels.as_ref()?);
        let timelines = dims.iter().map(timeline).collect();
        let dims = dims.into_iter().map(|dim| (dim.name, dim.len)).collect();
        Ok(Self {
            dims,
            columns,
            timelines,
            sources: grids_in(plan)?,
            dense,
            state,
            result_limit: room,
        })
    }

    /// Looks at the tables' files again. If they may have changed, reads may give their old values, and the
    /// query should be run again.
    ///
    /// # Errors
    ///
    /// If a table can no longer be opened.
    pub async fn is_current(&self) -> Result<bool> {
        for grid in &self.sources {
            if grid.source().refresh(None).await?.is_some() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The ranges of a dimension's positions within which there is no gap in time, such as a filter leaves,
    /// or a file that is missing. A dimension that is no time is one range.
    pub fn stretches(&self, dim: usize) -> Vec<Range<usize>> {
        match self.timelines.get(dim) {
            Some(Some(timeline)) => timeline.stretches(),
            _ => Vec::from_iter(self.dims.get(dim).map(|(_, len)| 0..*len)),
        }
    }

    /// Reads a column's values over its own dimensions, within a box. `ranges` has an entry for every
    /// dimension of the query.
    ///
    /// # Errors
    ///
    /// If there is no such column, the box is not within the grid, or its values cannot be read.
    pub async fn read(&self, column: usize, ranges: &[Range<usize>]) -> Result<ArrayRef> {
        let Some((_, dims, _)) = self.columns.get(column) else {
            let count = self.columns.len();
            return exec_err!(
                "there is no column {column}: the query has {count}, numbered from 0"
            );
        };
        let fits =
            |(range, dim): (&Range<usize>, &(_, usize))| !range.is_empty() && range.end <= dim.1;
        if ranges.len() != self.dims.len() || !ranges.iter().zip(&self.dims).all(fits) {
            return exec_err!("the window {ranges:?} is not within {:?}", self.dims);
        }
        let rows = self.dense.rows();
        let orders = Vec::from_iter(dims.iter().map(|dim| self.order_of(*dim, &ranges[*dim])));
        let stored = Vec::from_iter(dims.iter().zip(&orders).map(|(dim, order)| match order {
            Some(order) => Positions::union(order.iter().map(|at| *at..at + 1).collect()),
            None => ranges[*dim].clone().into(),
        }));
        let (tile, expr) = (self.dense.tile_of_ranks(dims, &stored), &rows.columns[column].0);
        self.result_limit.require_cells(expr.data_type(), tile.cells())?;
        let (variables, cells) = (rows.variables([column].into_iter()), tile.cells());
        let driver =
            rows.driver(&self.state, (tile.clone(), &variables), (1, cells), Access::Read)?;
        let values =
            expr.on_block(&driver.read(tile).await?.block(&rows.grid, &variables), 0..cells)?;
        match orders.iter().flatten().all(|order| order.is_sorted()) {
            true => Ok(values),
            false => Ok(take(&values, &reordered_cells(&stored, &orders), None)?),
        }
    }

    /// The stored positions of a range of a dimension, if that is counted in another order.
    fn order_of(&self, dim: usize, range: &Range<usize>) -> Option<&[usize]> {
        Some(&self.timelines[dim].as_ref()?.order.as_ref()?[range.clone()])
    }
}

/// The cells of a box of `stored` positions, with those of each dimension in its order.
fn reordered_cells(stored: &[Positions], orders: &[Option<&[usize]>]) -> UInt64Array {
    let cells = stored.iter().zip(orders).fold(vec![0], |outer, (positions, order)| {
        let rank = |at: usize| order.map_or(at, |order| positions.within(0..order[at]).len());
        let ranks = Vec::from_iter((0..positions.len()).map(rank));
        let within = |outer: u64| {
            ranks.iter().map(move |rank| outer * positions.len() as u64 + *rank as u64)
        };
        outer.into_iter().flat_map(within).collect()
    });
    cells.into()
}

fn grids_in(plan: &LogicalPlan) -> Result<Vec<Arc<Grid>>> {
    let mut grids = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && let Ok(table) = source_as_provider(&scan.source)
        {
            grids.extend(table.downcast_ref::<GridTable>().map(GridTable::grid));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(grids)
}
