//! A query's rows as the cells of a grid, when the plan proves that they are.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::filters::{Narrowed, axis_of, narrow};
use super::view::GridView;
use crate::grid::expression::{CellExpr, is_self_contained};
use crate::grid::{Block, Grid, Reader, Request, Selection};
use crate::query::scan::meter::StatementMeter;
use crate::query::session::Settings;

pub(crate) struct GridRows {
    pub grid: Arc<Grid>,
    pub selection: Selection,
    /// For each of the query's columns: its value, and the one axis that it depends on, if so.
    pub columns: Vec<(CellExpr, Option<usize>)>,
    /// The grid's column that each of them is, if it is not computed.
    pub sources: Vec<Option<usize>>,
    /// Whether the rows are all the selected cells, and may be read as such.
    pub is_dense: bool,
}

impl GridRows {
    pub async fn of(state: &SessionState, plan: &LogicalPlan) -> Result<Option<Self>> {
        let view = GridView::of(&state.optimize(plan)?)
            .filter(|view| view.columns.iter().chain(&view.filters).all(is_self_contained));
        let Some(view) = view else { return Ok(None) };
        let props = state.execution_props();
        let grid = view.table().current(props.query_execution_start_time).await?;
        let Narrowed { selection, residual } = narrow(&grid, &view.filters, props)?;
        let column = |expr| {
            Ok((
                CellExpr::new(&grid, expr, props)?,
                axis_of(&grid, &selection, expr)?.filter(|_| expr.any_column_refs()),
            ))
        };
        let columns = view.columns.iter().map(column).collect::<Result<_>>()?;
        let sources = view
            .columns
            .iter()
            .map(|expr| grid.schema().index_of(&expr.try_as_col()?.name).ok())
            .collect();
        let is_dense = residual.is_empty()
            && selection.cells() > 0
            && Settings::pushes_down(state.config_options());
        Ok(Some(Self { grid, selection, columns, sources, is_dense }))
    }

    /// The axis along which a column says where a cell is.
    pub fn labelled(&self, column: usize) -> Option<usize> {
        let (expr, axis) = &self.columns[column];
        axis.filter(|_| expr.columns().iter().all(|&own| self.grid.is_label(own)))
    }

    /// Reads what some of the query's columns need, within `selection`.
    pub fn reader(
        &self,
        state: &SessionState,
        selection: Selection,
        columns: impl Iterator<Item = usize>,
    ) -> Result<TileReader> {
        let variables = self
            .grid
            .variables(columns.flat_map(|column| self.columns[column].0.columns().iter().copied()));
        let meter = Arc::new(StatementMeter::new(state, None));
        let reader = self.grid.reader(Request {
            selection,
            variables: variables.clone(),
            threads: 1,
            meter,
        })?;
        Ok(TileReader { grid: self.grid.clone(), reader, variables })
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

    pub fn block<'a>(&'a self, tile: &'a Selection, values: &'a [ArrayRef]) -> Block<'a> {
        Block { grid: &self.grid, tile, variables: &self.variables, values }
    }
}
