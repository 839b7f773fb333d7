//! A function's argument as a grid, with the axes of each of its columns.

use std::collections::BTreeSet;

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::formats::dataset::{COORDINATE_KEY, is_latitude, is_longitude};
use crate::grid::Meter;
use crate::grid::expression::{CellExpr, columns_of};
use crate::grid::{Block, Grid, Metadata, Selection};
use crate::query::bind::view::slice_of;
use crate::query::bind::{Declined, Slice};
use crate::query::scan::meter::{StatementMeter, read_request};
use crate::query::settings::set_reads_often;

/// The most cells whose coordinates are searched.
const MAX_CELLS: usize = 1 << 28;

/// The memory that a search takes for each cell.
const CELL_BYTES: usize = 64;

#[derive(Clone)]
pub(super) struct GridColumn {
    pub field: Field,
    pub expr: Expr,
    /// The free axes along which the column may differ.
    pub axes: Vec<usize>,
    /// Whether the column follows from the position along those axes.
    pub is_label: bool,
}

impl GridColumn {
    fn new(cells: &Slice, field: &Field, expr: &Expr) -> Result<Self> {
        let columns = columns_of(&cells.grid, expr)?;
        let varies =
            |axis: &usize| columns.iter().any(|column| !cells.grid.is_broadcast(*column, *axis));
        let used = (0..cells.grid.axes().len()).filter(varies);
        let mut axes = Vec::from_iter(used.map(|axis| cells.selection.leader(axis)));
        axes.sort_unstable();
        axes.dedup();
        let is_label =
            !columns.is_empty() && columns.iter().all(|column| cells.grid.is_label(*column));
        Ok(Self { field: field.clone(), expr: expr.clone(), axes, is_label })
    }

    pub fn name(&self) -> &str {
        self.field.name()
    }

    pub fn is_coordinate(&self) -> bool {
        let metadata = self.field.metadata();
        let is_known = metadata.contains_key(COORDINATE_KEY)
            || is_longitude(metadata)
            || is_latitude(metadata);
        !self.axes.is_empty() && (self.is_label || is_known)
    }

    /// The axis of which the column has the labels.
    pub fn labelled_axis(&self) -> Option<usize> {
        self.axes.first().copied().filter(|_| self.is_label && self.axes.len() == 1)
    }

    /// Its values in some cells of a grid that has the columns of its own.
    pub async fn read(
        &self,
        grid: &Grid,
        cells: &Selection,
        state: &SessionState,
    ) -> Result<ArrayRef> {
        let expr = CellExpr::new(grid, &self.expr, state.execution_props())?;
        if cells.cells() == 0 {
            return Ok(new_empty_array(expr.data_type()));
        }
        let variables = grid.variables(expr.columns().iter().copied());
        let request = read_request(state, cells.clone(), variables.clone());
        let values = grid.reader(request)?.read(cells).await?;
        expr.on_block(&Block::new(grid, cells, &variables, &values), 0..cells.cells())
    }
}

/// The axes along which any of some columns may differ, in order.
pub(super) fn joint_axes<'a>(columns: impl IntoIterator<Item = &'a GridColumn>) -> Vec<usize> {
    let axes = BTreeSet::from_iter(columns.into_iter().flat_map(|column| &column.axes));
    axes.into_iter().copied().collect()
}

#[derive(Clone)]
pub(super) struct BoundGrid {
    pub cells: Slice,
    pub columns: Vec<GridColumn>,
    pub metadata: Metadata,
}

impl BoundGrid {
    /// `schema` has a field for each column of `cells`.
    pub fn new(cells: Slice, schema: &Schema) -> Result<Self> {
        let columns = schema.fields().iter().zip(&cells.columns);
        let columns = columns.map(|(field, expr)| GridColumn::new(&cells, field, expr));
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            metadata: schema.metadata().clone(),
            cells,
        })
    }

    /// Binds a query. Only the algebra can say what is a coordinate, so this uses it even where the pushdown is off.
    pub async fn if_grid(
        plan: &LogicalPlan,
        state: &SessionState,
    ) -> Result<Result<Self, Declined>> {
        let mut state = state.clone();
        state.config_mut().options_mut().set("latticeql.pushdown", "true")?;
        set_reads_often(&mut state);
        let plan = state.optimize(plan)?;
        let bound = async { Self::new(slice_of(&plan, &state).await?, plan.schema().as_arrow()) };
        Declined::catch(bound.await)
    }

    /// Binds a function's first argument.
    pub async fn of(plan: &LogicalPlan, state: &SessionState) -> Result<Self> {
        Self::if_grid(plan, state).await?.map_err(|reason| {
            plan_datafusion_err!(
                "the first table is no grid ({reason}). COPY it to a Zarr store first, with OPTIONS (dims '..')"
            )
        })
    }

    /// The same rows with some of their columns.
    pub fn with_columns(&self, columns: Vec<GridColumn>) -> Self {
        let exprs = columns.iter().map(|column| column.expr.clone()).collect();
        Self {
            cells: Slice { columns: exprs, ..self.cells.clone() },
            columns,
            metadata: self.metadata.clone(),
        }
    }

    pub fn coordinates(&self) -> impl Iterator<Item = &GridColumn> {
        self.columns.iter().filter(|column| column.is_coordinate())
    }

    /// The names of the coordinates, for a message.
    pub fn coordinate_names(&self) -> String {
        Vec::from_iter(self.coordinates().map(GridColumn::name)).join(", ")
    }

    /// Names the grid in a message by the files that it comes from.
    pub fn origin(&self) -> String {
        let mut grid = self.cells.grid.as_ref();
        while let Some(input) = grid.source().inputs().first() {
            grid = input.grid;
        }
        grid.source().name()
    }

    /// All positions of some axes, at the first of the others.
    pub fn along(&self, axes: &[usize]) -> Selection {
        self.cells.selection.along(|axis| axes.contains(&axis))
    }

    /// A column's values along some axes, in C order. It fails if these have too many cells to be searched.
    pub async fn values(
        &self,
        column: &GridColumn,
        axes: &[usize],
        state: &SessionState,
    ) -> Result<ArrayRef> {
        let cells = self.along(axes);
        if cells.cells() > MAX_CELLS {
            return plan_err!(
                "a coordinate has {} labels; the limit is {MAX_CELLS}",
                cells.cells()
            );
        }
        StatementMeter::new(state, None).reserve_if_large(cells.cells() * CELL_BYTES)?;
        column.read(&self.cells.grid, &cells, state).await
    }
}
