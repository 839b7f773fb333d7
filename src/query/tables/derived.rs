//! One step of a plan, such as an aggregate or a join, as a table that is a grid if its data allows.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result, internal_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::grid::grid_pushdown;
use super::unnamed::unique_fields;
use crate::grid::Positions;
use crate::grid::from_rows::is_reordered;
use crate::query::bind::infer_grid::serves_scan;
use crate::query::bind::{BoundStep, Declined, Slice, bind, plan_partly_on_grid};
use crate::query::rules::optimize_again;
use crate::query::rules::rewrite::with_names_of;
use crate::query::rules::unoptimized::plan_unoptimized;
use crate::query::scan::grid::{GridScan, ScanRequest};
use crate::query::settings::{Settings, state_of};
use crate::query::tables::scan_method::scan_by_plan_scan;

type StatementStart = Option<DateTime<Utc>>;

#[derive(Debug)]
pub(crate) struct DerivedTable {
    original: LogicalPlan,
    schema: SchemaRef,
    /// The positions of one axis to which a cluster's task is confined.
    portion: Option<(usize, Positions)>,
    /// The result of binding, with the start of the statement that it is for. A step above may ask again.
    outcome: Mutex<Option<(StatementStart, Arc<BoundStep>)>>,
}

impl DerivedTable {
    pub fn new(original: LogicalPlan) -> Self {
        let (fields, metadata) =
            (unique_fields(original.schema().fields()), original.schema().metadata().clone());
        let schema = Arc::new(Schema::new_with_metadata(fields, metadata));
        Self { original, schema, portion: None, outcome: Mutex::new(None) }
    }

    pub fn confined(&self, axis: usize, positions: Positions) -> Self {
        Self { portion: Some((axis, positions)), ..Self::new(self.original.clone()) }
    }

    pub fn original(&self) -> &LogicalPlan {
        &self.original
    }

    pub fn bound<'a>(&'a self, state: &'a SessionState) -> BoxFuture<'a, Result<Arc<BoundStep>>> {
        let start = state.execution_props().query_execution_start_time;
        let known = self.outcome.lock().clone().filter(|(bound_at, _)| *bound_at == start);
        let binding = async move {
            if let Some((_, outcome)) = known {
                return Ok(outcome);
            }
            let outcome = Arc::new(bind(&self.original, state).await?);
            *self.outcome.lock() = Some((start, outcome.clone()));
            Ok(outcome)
        };
        binding.boxed()
    }

    /// All the table's rows, unless binding declines.
    pub async fn slice(&self, state: &SessionState) -> Result<Slice> {
        Ok(self.bound(state).await?.slice.clone()?.confined(self.portion.as_ref()))
    }

    /// The original step in the place of a scan, as DataFusion would have planned it.
    pub fn on_rows(&self, wanted: &ScanRequest, state: &SessionState) -> Result<LogicalPlan> {
        if self.portion.is_some() {
            return internal_err!("a task's part of a grid is no grid");
        }
        let names = DFSchema::try_from(self.schema.clone())?;
        let mut plan = LogicalPlanBuilder::from(with_names_of(&names, self.original.clone())?);
        if let Some(filter) = conjunction(wanted.filters.iter().cloned().map(unnormalize_col)) {
            plan = plan.filter(filter)?;
        }
        plan = plan.select(wanted.projection.iter().copied())?;
        if wanted.limit.is_some() {
            plan = plan.limit(0, wanted.limit)?;
        }
        optimize_again(plan.build()?, state)
    }

    /// Plans [`Self::on_rows`] without the physical rules. They later see the whole statement, and so this
    /// part once.
    pub async fn scan_on_rows(
        &self,
        wanted: &ScanRequest<'_>,
        reason: Option<Declined>,
        state: &SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = self.on_rows(wanted, state)?;
        let mut state = state.clone();
        reason.into_iter().for_each(|reason| state.config_mut().set_extension(Arc::new(reason)));
        plan_unoptimized(&plan, state).await
    }
}

impl DerivedTable {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (state, wanted) =
            (state_of(session)?, ScanRequest::new(&self.schema, projection, filters, limit));
        if let LogicalPlan::TableScan(scan) = &self.original
            && !serves_scan(scan, &wanted, state).await
        {
            return self.scan_on_rows(&wanted, None, state).await;
        }
        match Declined::catch(self.slice(state).await)? {
            // Users get the rows of a file in the file's order.
            Ok(slice)
                if is_reordered(&slice.grid)
                    && !Settings::of(state.config_options()).reads_often =>
            {
                self.scan_on_rows(&wanted, None, state).await
            }
            Ok(slice) => GridScan::plan(session, slice, &wanted),
            Err(reason) => {
                let prebound = self.bound(state).await?.prebound.clone();
                let (step, reason) =
                    match Declined::catch(plan_partly_on_grid(&prebound, reason, state).await)? {
                        Ok(merge) => (merge, None),
                        Err(reason) => (prebound, Some(reason)),
                    };
                Self { portion: self.portion.clone(), ..Self::new(step) }
                    .scan_on_rows(&wanted, reason, state)
                    .await
            }
        }
    }
}

impl TableProvider for DerivedTable {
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

    scan_by_plan_scan!(DerivedTable);
}
