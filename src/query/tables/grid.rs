//! The one table provider, for any grid.

use std::sync::Arc;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, Statistics};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use parking_lot::RwLock;

use crate::errors::problem;
use crate::grid::expression::{columns_of, compile, is_self_contained};
use crate::grid::{Grid, Positions};
use crate::query::bind::Slice;
use crate::query::scan::grid::{GridScan, ScanRequest};
use crate::query::scan::statistics::statistics;
use crate::query::settings::{Resources, Settings};
use crate::query::tables::scan_method::scan_by_plan_scan;

/// A grid as a table. It declares no constraints: a declared key outlives `UNNEST`, and then gives wrong
/// results.
#[derive(Debug)]
pub(crate) struct GridTable {
    schema: SchemaRef,
    /// The grid, and when the storage was last seen to match it.
    grid: RwLock<(Arc<Grid>, SystemTime)>,
    /// Whether the grid stays as it is, whatever becomes of the storage.
    is_pinned: bool,
    /// The positions of one axis to which a cluster's task is confined.
    portion: Option<(usize, Positions)>,
}

impl GridTable {
    pub fn new(grid: Grid) -> Self {
        Self { is_pinned: false, ..Self::pinned(Arc::new(grid)) }
    }

    /// A table for one statement, which has already looked at the storage.
    pub fn pinned(grid: Arc<Grid>) -> Self {
        Self {
            schema: grid.schema().clone(),
            grid: RwLock::new((grid, SystemTime::now())),
            is_pinned: true,
            portion: None,
        }
    }

    pub fn confined(&self, axis: usize, positions: Positions) -> Self {
        Self { portion: Some((axis, positions)), ..Self::pinned(self.grid()) }
    }

    /// All the table's rows, for the session's statement.
    pub async fn slice(&self, session: &dyn Session) -> Result<Slice> {
        Resources::configured(session)?;
        let grid = self.current(session.execution_props().query_execution_start_time).await?;
        Ok(self.slice_of(grid))
    }

    fn slice_of(&self, grid: Arc<Grid>) -> Slice {
        Slice::whole(grid).confined(self.portion.as_ref())
    }

    /// The grid as it was last seen.
    pub fn grid(&self) -> Arc<Grid> {
        self.grid.read().0.clone()
    }

    /// The grid, if the storage has been looked at since a statement began at `start`.
    pub fn seen_since(&self, start: Option<DateTime<Utc>>) -> Option<Arc<Grid>> {
        let (grid, when) = self.grid.read().clone();
        let is_recent =
            start.is_some_and(|start| SystemTime::from(start) < when && when <= SystemTime::now());
        (is_recent || self.is_pinned).then_some(grid)
    }

    /// The grid for a statement that began at `start`. The storage is looked at once in a statement.
    pub async fn current(&self, start: Option<DateTime<Utc>>) -> Result<Arc<Grid>> {
        if let Some(grid) = self.seen_since(start) {
            return Ok(grid);
        }
        let (now, seen) = (SystemTime::now(), self.grid());
        let Some(grid) = seen.source().refresh(start.map(Into::into)).await? else {
            self.grid.write().1 = now;
            return Ok(seen);
        };
        let Some(grid) = grid.with_schema(self.schema.clone()) else {
            let cause =
                "its columns have changed since the table was created. Create the table again";
            return Err(problem(seen.source().name(), cause));
        };
        let grid = Arc::new(grid);
        *self.grid.write() = (grid.clone(), now);
        Ok(grid)
    }
}

impl GridTable {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (slice, schema) = (self.slice(session).await?, &self.schema);
        let wanted = ScanRequest::new(schema, projection, filters, limit);
        match Settings::pushes_down(session.config_options()) {
            true => GridScan::plan(session, slice, &wanted),
            false => plain_plan(session, slice, &wanted),
        }
    }
}

impl TableProvider for GridTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(filters.iter().copied().map(grid_pushdown).collect())
    }

    fn statistics(&self) -> Option<Statistics> {
        statistics(&self.slice_of(self.grid()), &self.schema).ok()
    }

    scan_by_plan_scan!(GridTable);
}

/// Whether a grid's scan applies a filter by itself.
pub(crate) fn grid_pushdown(filter: &Expr) -> TableProviderFilterPushDown {
    match is_self_contained(filter) {
        true => TableProviderFilterPushDown::Exact,
        false => TableProviderFilterPushDown::Unsupported,
    }
}

/// A plan that passes every cell through DataFusion's filter: the reference for every shortcut.
fn plain_plan(
    session: &dyn Session,
    slice: Slice,
    wanted: &ScanRequest,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (projection, predicate) = (&wanted.projection, conjunction(wanted.filters.iter().cloned()));
    let mut columns = projection.clone();
    if let Some(predicate) = &predicate {
        columns.extend(
            columns_of(&slice.grid, predicate)?
                .into_iter()
                .filter(|column| !projection.contains(column)),
        );
    }
    let scan = GridScan::plain_plan(
        session,
        slice,
        &ScanRequest::new(wanted.schema, Some(&columns), &[], None),
    )?;
    let Some(predicate) = predicate else { return Ok(scan) };
    let schema = scan.schema();
    let filtered =
        FilterExec::try_new(compile(&predicate, &schema, session.execution_props())?, scan)?;
    let kept = schema.fields().iter().take(projection.len()).enumerate().map(|(index, field)| {
        ProjectionExpr::new(Arc::new(Column::new(field.name(), index)), field.name())
    });
    Ok(Arc::new(ProjectionExec::try_new(kept, Arc::new(filtered))?))
}
