//! The table functions that place a grid's cells: at [`points`], within [`regions`], or on another grid ([`regridding`]).
//!
//! Each is a [`SpatialFunction`], whose result is a grid again. They share the [`bound_grid`] that is their first
//! argument, its [`angles`], the [`bounds`] of its cells or their areas ([`curved_cells`]), and the [`distances`] between labels.

pub(crate) mod angles;
mod bound_grid;
mod bounds;
mod curved_cells;
mod distances;
mod points;
mod regions;
mod regridding;

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, DataFusionError, Result, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

pub(super) use self::points::at_points;
pub(super) use self::regions::in_regions;
pub(super) use self::regridding::regrid;
use super::builders::Table;
use super::functions::{Argument, Arguments};
use super::grid::grid_pushdown;
use super::keyed::expand;
use super::unnamed;
use crate::query::bind::Slice;
use crate::query::rules::rewrite::{branches, union};
use crate::query::scan::grid::{GridScan, ScanRequest};
use crate::query::settings::{Resources, state_of};
use crate::query::tables::scan_method::scan_by_plan_scan;
use crate::query::{ZarrTable, execute_in_order};

/// The most rows of a table of points, regions or labels.
const MAX_ROWS: usize = 1 << 24;

/// A function of a grid, with its other arguments.
#[async_trait]
trait SpatialFunction: Debug + Send + Sync {
    /// The query that it reads beside the grid.
    fn other_input(&self) -> Option<&LogicalPlan>;

    async fn schema(&self, grid: &LogicalPlan, state: &SessionState) -> Result<SchemaRef>;

    /// The result's columns and rows. A column whose name is not `used` need not be right.
    async fn bind(
        &self,
        grid: &LogicalPlan,
        used: &HashSet<&str>,
        state: &SessionState,
    ) -> Result<(SchemaRef, Slice)>;
}

/// A call of such a function, while it is planned.
struct Call {
    name: &'static str,
    /// What its second argument is.
    other: &'static str,
    state: SessionState,
}

impl Call {
    fn new(call: &Arguments, other: &'static str, state: &SessionState) -> Self {
        let mut state = state.clone();
        state.mark_start_execution();
        Self { name: call.function, other, state }
    }

    fn usage<T>(&self) -> Result<T> {
        let Self { name, other, .. } = self;
        plan_err!("{name}: expected a grid and {other}: each a table, a (subquery) or a 'path'")
    }

    /// The two positional arguments. The options that are left are for reading the grid's path.
    fn tables(&self, call: &Arguments) -> Result<[Argument; 2]> {
        let Ok(both) = <[Argument; 2]>::try_from(Vec::from(call.positional.clone())) else {
            return self.usage();
        };
        if !matches!(both[0], Argument::Value(_)) {
            call.named.clone().finish()?;
        }
        Ok(both)
    }

    async fn plan(
        &self,
        table: Argument,
        open: impl AsyncFnOnce(Vec<String>) -> Table,
    ) -> Result<LogicalPlan> {
        table.plan(self.name, &self.state, open).await?.map_or_else(|| self.usage(), Ok)
    }

    /// Plans the grid, with all its coordinates if it is a path.
    async fn grid(&self, grid: Argument, call: Arguments) -> Result<LogicalPlan> {
        let open = async |paths| {
            let table = ZarrTable::with_options(paths, call.named)?;
            table.with_auxiliary_coordinates().open(&self.state).await
        };
        self.plan(grid, open).await
    }

    /// The function's table. Each member of a table with keys has its own coordinates, and is worked on by itself.
    async fn table(&self, grid: LogicalPlan, function: impl SpatialFunction + 'static) -> Table {
        let (name, function) = (self.name, Arc::new(function));
        let mut tables: Vec<Arc<dyn TableProvider>> = Vec::new();
        for grid in branches(&expand(grid, self.state.config_options())?)? {
            let schema =
                function.schema(&grid, &self.state).await.map_err(|error| within(name, error))?;
            tables.push(Arc::new(SpatialTable { name, grid, function: function.clone(), schema }));
        }
        if tables.len() == 1 {
            return Ok(tables.remove(0));
        }
        let scans =
            tables.into_iter().map(|table| unnamed::scan(name, table)?.build().map(Arc::new));
        Ok(Arc::new(ViewTable::new(union(scans.collect::<Result<_>>()?)?, None)))
    }

    fn block_on(&self, planning: impl Future<Output = Table> + Send) -> Table {
        Resources::of(&self.state).background.block_on(planning)
    }
}

/// Says in an error which function has refused its arguments.
fn within(function: &str, error: DataFusionError) -> DataFusionError {
    match error {
        DataFusionError::Plan(cause) => DataFusionError::Plan(format!("{function}: {cause}")),
        other => other,
    }
}

/// All rows of a function's second table, which are some `things`.
async fn rows_of(table: &LogicalPlan, things: &str, state: &SessionState) -> Result<RecordBatch> {
    let schema = state.optimize(table)?.schema().inner().clone();
    let mut stream = execute_in_order(state.create_physical_plan(table).await?, state.task_ctx())?;
    let (mut batches, mut rows) = (Vec::new(), 0);
    while let Some(batch) = stream.try_next().await? {
        rows += batch.num_rows();
        if rows > MAX_ROWS {
            return plan_err!(
                "there are more than {MAX_ROWS} {things}. Is the grid the first table?"
            );
        }
        batches.push(batch);
    }
    Ok(concat_batches(&schema, &batches)?)
}

/// The result of a [`SpatialFunction`]. It is bound in each statement, and so follows changes in both its tables.
#[derive(Debug)]
pub(crate) struct SpatialTable {
    name: &'static str,
    grid: LogicalPlan,
    function: Arc<dyn SpatialFunction>,
    schema: SchemaRef,
}

impl SpatialTable {
    pub fn inputs(&self) -> impl Iterator<Item = &LogicalPlan> {
        [&self.grid].into_iter().chain(self.function.other_input())
    }

    /// All rows, with a column for each of the schema's. Those that are neither `wanted` nor filtered may be wrong.
    async fn bound(
        &self,
        wanted: &[usize],
        filters: &[Expr],
        state: &SessionState,
    ) -> Result<Slice> {
        let filtered =
            filters.iter().flat_map(Expr::column_refs).map(|column| column.name.as_str());
        let used = wanted
            .iter()
            .map(|at| self.schema.field(*at).name().as_str())
            .chain(filtered)
            .collect();
        let bound = self.function.bind(&self.grid, &used, state).await;
        let (schema, cells) = bound.map_err(|error| within(self.name, error))?;
        let shape = |field: &Arc<Field>| {
            (field.name().clone(), field.data_type().clone(), field.is_nullable())
        };
        match schema.fields().iter().map(shape).eq(self.schema.fields().iter().map(shape)) {
            true => Ok(cells),
            false => plan_err!("{}: its tables' columns have changed", self.name),
        }
    }

    /// The rows of a scan of this table.
    pub async fn slice(&self, scan: &TableScan, state: &SessionState) -> Result<Slice> {
        let number = |column: &Column| Ok(self.schema.index_of(&column.name)?);
        let wanted =
            scan.projected_schema.columns().iter().map(number).collect::<Result<Vec<_>>>()?;
        let cells = self.bound(&wanted, &scan.filters, state).await?;
        let filters = scan.filters.iter().map(|filter| cells.resolve(filter, number));
        let (filters, columns) = (
            filters.collect::<Result<_>>()?,
            wanted.iter().map(|at| cells.columns[*at].clone()).collect(),
        );
        Slice { columns, ..cells }.filtered(filters, state.execution_props())
    }

    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let wanted = ScanRequest::new(&self.schema, projection, filters, limit);
        let cells = self.bound(&wanted.projection, filters, state_of(session)?).await?;
        GridScan::plan(session, cells, &wanted)
    }
}

impl TableProvider for SpatialTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().copied().map(grid_pushdown).collect())
    }

    scan_by_plan_scan!(SpatialTable);
}
