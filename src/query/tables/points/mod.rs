//! `at_points`: a grid's values at the rows of a table.
//!
//! [`plan`] says what becomes of each column. [`along_axis`] finds the points along one coordinate, and
//! [`nearest_cell`] among cells that several coordinates locate. [`sample`] makes the grid of the result.

mod along_axis;
mod angles;
mod distances;
mod nearest_cell;
mod plan;
mod sample;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableType, ident,
};
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use self::distances::Tolerance;
use self::plan::{SamplingMethod, SamplingPlan};
use super::by_url::small_table_at;
use super::functions::{Argument, Arguments};
use super::grid::grid_pushdown;
use super::keyed::expand;
use super::unnamed;
use crate::grid::Grid;
use crate::query::bind::view::slice_of;
use crate::query::bind::{Declined, Slice};
use crate::query::rules::rewrite::{branches, union};
use crate::query::scan::grid::{GridScan, ScanRequest};
use crate::query::settings::{Resources, set_reads_often, state_of};
use crate::query::tables::scan_method::scan_by_plan_scan;
use crate::query::{ZarrTable, execute_in_order};

const MAX_POINTS: usize = 1 << 24;

const USAGE: &str =
    "at_points: expected a grid and the points: each a table, a (subquery) or a 'path'";

/// The result of `at_points`. It is bound in each statement, and so follows changes in both its tables.
#[derive(Debug)]
pub(crate) struct PointsTable {
    grid: LogicalPlan,
    points: LogicalPlan,
    method: SamplingMethod,
    tolerance: Tolerance,
    schema: SchemaRef,
}

pub(super) fn at_points(
    state: &SessionState,
    mut call: Arguments,
) -> Result<Arc<dyn TableProvider>> {
    let method = call.named.take("method")?.unwrap_or(SamplingMethod::Nearest);
    let tolerance: Tolerance = call.named.take("tolerance")?.unwrap_or_default();
    let Ok([grid, points]) = <[Argument; 2]>::try_from(Vec::from(call.positional)) else {
        return plan_err!("{USAGE}");
    };
    // The other options are for reading a path.
    if !matches!(grid, Argument::Value(_)) {
        call.named.clone().finish()?;
    }
    let mut state = state.clone();
    state.mark_start_execution();
    Resources::of(&state).background.block_on(async {
        let points = points.plan("at_points", &state, async |paths| {
            small_table_at(&state, "at_points", paths).await
        });
        let Some(points) = points.await? else { return plan_err!("{USAGE}") };
        let positions = points.schema().fields().iter().map(|field| field.name().clone()).collect();
        let grid = grid.plan("at_points", &state, async |paths| {
            ZarrTable::with_options(paths, call.named)?.positions(positions).open(&state).await
        });
        let Some(grid) = grid.await? else { return plan_err!("{USAGE}") };
        let columns = state.optimize(&points)?.schema().inner().clone();
        // Each member of a keyed table has its own coordinates.
        let mut tables: Vec<Arc<dyn TableProvider>> = Vec::new();
        for grid in branches(&expand(grid, state.config_options())?)? {
            let schema = bound_plan(&grid, columns.clone(), method, &state).await?.schema();
            let (points, tolerance) = (points.clone(), tolerance.clone());
            tables.push(Arc::new(PointsTable { grid, points, method, tolerance, schema }));
        }
        if tables.len() == 1 {
            return Ok(tables.remove(0));
        }
        let scans =
            tables.into_iter().map(|table| unnamed::scan("points", table)?.build().map(Arc::new));
        Ok(Arc::new(ViewTable::new(union(scans.collect::<Result<_>>()?)?, None)) as _)
    })
}

/// Binds the grid and plans the sampling. Only the algebra can say what is a coordinate, so this uses it
/// even where the pushdown is off.
async fn bound_plan(
    grid: &LogicalPlan,
    points: SchemaRef,
    method: SamplingMethod,
    state: &SessionState,
) -> Result<SamplingPlan> {
    let mut state = state.clone();
    state.config_mut().options_mut().set("latticeql.pushdown", "true")?;
    set_reads_often(&mut state);
    let grid = state.optimize(grid)?;
    match Declined::catch(slice_of(&grid, &state).await)? {
        Ok(cells) => SamplingPlan::new(cells, grid.schema().inner(), points, method),
        Err(reason) => plan_err!(
            "at_points: the first table is no grid ({reason}). COPY it to a Zarr store first, with OPTIONS (dims '..')"
        ),
    }
}

impl PointsTable {
    pub fn inputs(&self) -> [&LogicalPlan; 2] {
        [&self.grid, &self.points]
    }

    async fn grid(&self, state: &SessionState) -> Result<Arc<Grid>> {
        let points = self.rows(state).await?;
        let plan = bound_plan(&self.grid, points.schema(), self.method, state).await?;
        let grid = sample::grid(&plan, &points, &self.tolerance, state)
            .await?
            .with_schema(self.schema.clone());
        grid.map(Arc::new)
            .ok_or_else(|| plan_datafusion_err!("at_points: its tables' columns have changed"))
    }

    async fn rows(&self, state: &SessionState) -> Result<RecordBatch> {
        let schema = state.optimize(&self.points)?.schema().inner().clone();
        let mut stream =
            execute_in_order(state.create_physical_plan(&self.points).await?, state.task_ctx())?;
        let (mut batches, mut rows) = (Vec::new(), 0);
        while let Some(batch) = stream.try_next().await? {
            rows += batch.num_rows();
            if rows > MAX_POINTS {
                return plan_err!(
                    "at_points: there are more than {MAX_POINTS} points. Is the grid the first table?"
                );
            }
            batches.push(batch);
        }
        Ok(concat_batches(&schema, &batches)?)
    }

    /// The rows of a scan of this table.
    pub async fn slice(&self, scan: &TableScan, state: &SessionState) -> Result<Slice> {
        let columns =
            scan.projected_schema.fields().iter().map(|field| ident(field.name())).collect();
        let filters = scan.filters.iter().cloned().map(unnormalize_col).collect();
        Slice { columns, ..Slice::whole(self.grid(state).await?) }
            .filtered(filters, state.execution_props())
    }
}

impl PointsTable {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let cells = Slice::whole(self.grid(state_of(session)?).await?);
        GridScan::plan(session, cells, &ScanRequest::new(&self.schema, projection, filters, limit))
    }
}

impl TableProvider for PointsTable {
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

    scan_by_plan_scan!(PointsTable);
}
