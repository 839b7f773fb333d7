//! Reads a query's result tile by tile as the cells of a grid, if its plan binds to one.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::filters::axis_of;
use super::view::slice_of;
use super::{Declined, Slice};
use crate::grid::exec::{Access, Consumer, Driver};
use crate::grid::expression::CellExpr;
use crate::grid::{Grid, Layout, Selection, Tiling};
use crate::query::rules::union_as_grid;
use crate::query::scan::meter::read_request;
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
        Self::of_slice(slice.without_needless_null_mask(state).await?, state).map(Some)
    }

    /// Like [`Self::of`], but tries harder to make labels of so many first columns. They may be stored values, such as
    /// each record's trajectory, or combine two axes, and the query may be a union of grids that line up.
    pub async fn with_indices(
        state: &SessionState,
        plan: &LogicalPlan,
        indices: usize,
    ) -> Result<Option<Self>> {
        // A cluster's tasks must find the positions of the plain grid.
        if !Settings::infers_grids(state.config_options()) {
            return Self::of(state, plan).await;
        }
        let plan = state.optimize(plan)?;
        let plan = union_as_grid(&plan)?.unwrap_or(plan);
        let labelled = async {
            let mut slice = slice_of(&plan, state).await?.without_needless_null_mask(state).await?;
            for index in 0..indices {
                if let Some(columns) = slice.future_labels(&slice.columns[index..=index], state)? {
                    slice = slice
                        .with_labels(&columns, state)
                        .await?
                        .filtered(Vec::new(), state.execution_props())?;
                }
            }
            Self::of_slice(slice, state)
        };
        Ok(Declined::catch(labelled.await)?.ok())
    }

    pub fn of_slice(slice: Slice, state: &SessionState) -> Result<Self> {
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
        Ok(Self { grid, selection, columns, sources, is_dense })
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

    /// Makes a driver of some variables, for a consumer that has use for so many `tasks` of about `tile_cells`.
    pub fn driver(
        &self,
        state: &SessionState,
        (selection, variables): (Selection, &[usize]),
        (tasks, tile_cells): (usize, usize),
        access: Access,
    ) -> Result<Driver> {
        let tiling = Tiling::new(selection.clone(), &Layout::flat(selection.rank(), 0), tile_cells);
        let (layout, request) =
            (self.grid.layout(variables), read_request(state, selection, variables.to_vec()));
        let schedule = request.allowance.schedule(&tiling, &layout, 1, Consumer::Tasks(tasks));
        Driver::scheduled(&self.grid, request, schedule, access)
    }

    pub fn variables(&self, columns: impl Iterator<Item = usize>) -> Vec<usize> {
        self.grid
            .variables(columns.flat_map(|column| self.columns[column].0.columns().iter().copied()))
    }
}
