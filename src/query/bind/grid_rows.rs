//! A query's rows as the cells of a grid, when the plan proves that they are.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::filters::axis_of;
use super::view::slice_of;
use super::{Declined, Slice};
use crate::grid::expression::CellExpr;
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
        let Ok(slice) = Declined::catch(slice_of(&state.optimize(plan)?, state).await)? else {
            return Ok(None);
        };
        let slice = slice.proved_full(state).await?;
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
