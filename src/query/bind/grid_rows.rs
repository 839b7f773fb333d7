//! Reads a query's result tile by tile as the cells of a grid, if its plan binds to one.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::filters::axis_of;
use super::view::slice_of;
use super::{Declined, Slice};
use crate::grid::expression::CellExpr;
use crate::grid::{Block, Grid, ReadRequest, Reader, Selection};
use crate::query::scan::meter::StatementMeter;
use crate::query::settings::Settings;

#[derive(Clone)]
pub(crate) struct GridRows {
    pub grid: Arc<Grid>,
    pub selection: Selection,
    /// For each of the query's columns: its value, and the one axis that it depends on, if so.
    pub columns: Vec<(CellExpr, Option<usize>)>,
    /// The grid column that each of the query's columns is, if it is not computed.
    pub sources: Vec<Option<usize>>,
    /// Whether the rows are all the selected cells, and may be read as such.
    pub is_dense: bool,
}

impl GridRows {
    pub async fn of(state: &SessionState, plan: &LogicalPlan) -> Result<Option<Self>> {
        let Ok(slice) = Declined::catch(slice_of(&state.optimize(plan)?, state).await)? else {
            return Ok(None);
        };
        let slice = slice.without_needless_null_mask(state).await?;
        let sources = slice.columns.iter().map(|expr| slice.source_of(expr)).collect();
        let (Slice { grid, selection, columns, mask }, props) = (slice, state.execution_props());
        let column = |expr| {
            Ok((
                CellExpr::new(&grid, expr, props)?,
                axis_of(&grid, &selection, expr)?.filter(|_| expr.any_column_refs()),
            ))
        };
        let columns = columns.iter().map(column).collect::<Result<_>>()?;
        let is_dense = mask.is_empty()
            && selection.cells() > 0
            && Settings::pushes_down(state.config_options());
        Ok(Some(Self { grid, selection, columns, sources, is_dense }))
    }

    /// The axis that a column labels, if it is made only of that axis's labels.
    pub fn labelled_axis(&self, column: usize) -> Option<usize> {
        let (expr, axis) = &self.columns[column];
        axis.filter(|_| expr.columns().iter().all(|&source| self.grid.is_label(source)))
    }

    /// Whether a column varies along a free axis. A stored variable keeps its own axes; anything computed
    /// has them all.
    pub fn varies(&self, column: usize, axis: usize) -> bool {
        let Self { grid, selection, sources, .. } = self;
        let variable = sources[column].and_then(|source| grid.variables([source]).pop());
        (0..selection.rank()).any(|grid_axis| {
            selection.leader(grid_axis) == axis
                && variable.is_none_or(|variable| grid.source().varies(variable, grid_axis))
        })
    }

    /// Makes a reader of what some of the query's columns need, within `selection`.
    pub fn reader(
        &self,
        state: &SessionState,
        selection: Selection,
        columns: impl Iterator<Item = usize>,
    ) -> Result<TileReader> {
        self.reader_with(state, selection, self.variables(columns), 1)
    }

    pub(super) fn variables(&self, columns: impl Iterator<Item = usize>) -> Vec<usize> {
        self.grid
            .variables(columns.flat_map(|column| self.columns[column].0.columns().iter().copied()))
    }

    pub(super) fn reader_with(
        &self,
        state: &SessionState,
        selection: Selection,
        variables: Vec<usize>,
        threads: usize,
    ) -> Result<TileReader> {
        let meter = Arc::new(StatementMeter::new(state, None));
        let request = ReadRequest { selection, variables: variables.clone(), threads, meter };
        Ok(TileReader { grid: self.grid.clone(), reader: self.grid.reader(request)?, variables })
    }
}

#[derive(Clone)]
pub(crate) struct TileReader {
    grid: Arc<Grid>,
    reader: Arc<dyn Reader>,
    variables: Vec<usize>,
}

impl TileReader {
    pub async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.reader.read(tile).await
    }

    /// See [`Reader::peek`].
    pub async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.reader.peek(tile).await
    }

    pub async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.reader.confirm(cells).await
    }

    /// The values of some expressions in a tile.
    pub async fn values(&self, tile: &Selection, exprs: &[CellExpr]) -> Result<Vec<ArrayRef>> {
        let stored = self.read(tile).await?;
        exprs
            .iter()
            .map(|expr| expr.on_block(&self.block(tile, &stored), 0..tile.cells()))
            .collect()
    }

    pub fn block<'a>(&'a self, tile: &'a Selection, values: &'a [ArrayRef]) -> Block<'a> {
        Block { grid: &self.grid, tile, variables: &self.variables, values }
    }
}
