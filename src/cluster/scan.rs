//! The scan that is sent to executors.
//!
//! It says which table is scanned with which columns and filters. An executor plans that scan for
//! itself, finds the same partitions, and runs those of its task. So a cluster gets every pushdown
//! of a local scan, and no selection has an encoding of its own.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext, displayable,
};
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use datafusion_proto::protobuf;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::Codecs;
use super::describe::{Blob, TableDescription, describe};
use super::prebind::with_small_tables;
use super::table_opener::open_table;
use crate::grid::{Counter, Meter};
use crate::query::partitioned_task::scan_in_independent_partitions;
use crate::query::scan::grid::ScanRequest;
use crate::query::scan::partitioned;
use crate::query::scan::partitioned::{Batches, PartitionedScan, parts_of};
use crate::query::settings::{Resources, Settings, budget, state_of};
use crate::query::tables::scan_method::scan_by_plan_scan;
use crate::query::{DerivedTable, grid_pushdown};

/// A table given by its description. Its scan can be sent to an executor.
#[derive(Debug)]
pub(super) struct DescribedTable {
    pub table: TableDescription,
    schema: SchemaRef,
    codecs: Codecs,
    /// The table itself, in the process that has described it.
    provider: Option<Arc<dyn TableProvider>>,
}

impl DescribedTable {
    pub fn new(table: TableDescription, provider: Arc<dyn TableProvider>, codecs: Codecs) -> Self {
        Self { table, schema: provider.schema(), codecs, provider: Some(provider) }
    }

    pub fn received(table: TableDescription, schema: SchemaRef, codecs: Codecs) -> Self {
        Self { table, schema, codecs, provider: None }
    }
}

impl DescribedTable {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let planned_memory = Some(budget(session).memory);
        let (settings, mut described) = (
            Settings { planned_memory, ..Settings::of(session.config_options()) },
            self.table.clone(),
        );
        let (state, table) = match &self.provider {
            Some(table) => (state_of(session)?.clone(), table.clone()),
            None => {
                let state = self.codecs.opener.session(&session.task_ctx(), settings.clone())?;
                let table = open_table(&self.table, self.schema(), &state, &self.codecs).await?;
                // Ballista's own client sends a step as it was recognised.
                if let (Some(derived), TableDescription::Derived(step)) =
                    (table.downcast_ref::<DerivedTable>(), &self.table)
                {
                    if let Err(reason) = derived.bound(&state).await?.slice {
                        let unopened =
                            DerivedTable::new(step.plan(&session.task_ctx(), &self.codecs)?);
                        let wanted = ScanRequest::new(&self.schema, projection, filters, limit);
                        return unopened
                            .scan_on_rows(&wanted, Some(reason), state_of(session)?)
                            .await;
                    }
                    described = describe(&with_small_tables(derived, &state).await?, &self.codecs)?;
                }
                (state, table)
            }
        };
        let plan =
            scan_in_independent_partitions(table.as_ref(), &state, projection, filters, limit)
                .await?;
        let codec = self.codecs.logical();
        let encoded = |filter| Ok(Blob::new(&serialize_expr(filter, codec.as_ref())?));
        let schema =
            |schema: &Schema| Result::<_>::Ok(Blob::new(&protobuf::Schema::try_from(schema)?));
        let statistics = StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new())?;
        // Ballista's shuffle panics on a union of tables whose metadata differ. Our client adds it again.
        let output = if self.provider.is_some() {
            with_metadata_of(&plan.schema(), &Schema::empty())
        } else {
            plan.schema()
        };
        let scan = ScanSpec {
            table: described,
            table_schema: schema(&self.schema)?,
            projection: projection.cloned(),
            filters: filters.iter().map(encoded).collect::<Result<_>>()?,
            limit,
            settings,
            cores: session.config().target_partitions(),
            batch_size: session.config().batch_size(),
            schema: schema(&output)?,
            partitions: plan.output_partitioning().partition_count(),
            rows: statistics.num_rows.get_value().copied(),
        };
        let details = parts_of(plan.as_ref()).map_or_else(
            || vec![format!("plan={}", displayable(plan.as_ref()).one_line().to_string().trim())],
            |parts| parts.details(),
        );
        let ranges = partitioned::one_part_each(scan.partitions);
        RemoteScan {
            scan: Arc::new(scan),
            schema: output,
            details,
            state,
            codecs: self.codecs.clone(),
        }
        .plan(ranges)
    }
}

impl TableProvider for DescribedTable {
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
        let is_grid = match &self.table {
            TableDescription::Files(files) => files.is_grid,
            TableDescription::Derived(_) | TableDescription::Rows(_) => true,
            TableDescription::Shares { .. } => false,
        };
        let support = |filter: &&Expr| {
            if is_grid { grid_pushdown(filter) } else { TableProviderFilterPushDown::Unsupported }
        };
        Ok(filters.iter().map(support).collect())
    }

    scan_by_plan_scan!(DescribedTable);
}

#[derive(Debug, Serialize, Deserialize)]
struct ScanSpec {
    table: TableDescription,
    table_schema: Blob,
    projection: Option<Vec<usize>>,
    filters: Vec<Blob>,
    limit: Option<usize>,
    /// These three decide where the scan is cut.
    settings: Settings,
    cores: usize,
    batch_size: usize,
    /// These three are what planning the scan gave.
    schema: Blob,
    partitions: usize,
    rows: Option<usize>,
}

/// A scan, and what the optimiser and the scheduler have left of it.
#[derive(Serialize, Deserialize)]
pub(super) struct ScanMessage {
    scan: Arc<ScanSpec>,
    partitions: Vec<Range<usize>>,
    fetch: Option<usize>,
}

/// The columns of one schema with the metadata of another, if that has any.
pub(super) fn with_metadata_of(columns: &Schema, other: &Schema) -> SchemaRef {
    let fields = columns.fields().iter().enumerate().map(|(at, field)| {
        let metadata = other.fields().get(at).map(|field| field.metadata().clone());
        field.as_ref().clone().with_metadata(metadata.unwrap_or_default())
    });
    Arc::new(Schema::new_with_metadata(fields.collect::<Vec<_>>(), other.metadata().clone()))
}

/// The same rows under a schema of the same types.
pub(super) fn batch_with_schema(schema: &SchemaRef, batch: &RecordBatch) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
}

fn schema_in(blob: &Blob) -> Result<SchemaRef> {
    Ok(Arc::new(Schema::try_from(&blob.read::<protobuf::Schema>()?)?))
}

impl ScanMessage {
    pub fn of(plan: &dyn ExecutionPlan) -> Option<Self> {
        let sent = (parts_of(plan)?.as_ref() as &dyn Any).downcast_ref::<RemoteScan>()?;
        Some(Self {
            scan: sent.scan.clone(),
            partitions: partitioned::ranges_of(plan)?,
            fetch: plan.fetch(),
        })
    }

    /// Turns the message into a plan. It opens no file, so a scheduler need not see any.
    pub fn into_plan(self, task: &TaskContext, codecs: &Codecs) -> Result<Arc<dyn ExecutionPlan>> {
        let Self { scan, partitions, fetch } = self;
        let mut state = codecs.opener.session(task, scan.settings.clone())?;
        *state.config_mut() = state
            .config()
            .clone()
            .with_target_partitions(scan.cores)
            .with_batch_size(scan.batch_size.max(1));
        let sent = RemoteScan {
            schema: schema_in(&scan.schema)?,
            scan,
            details: Vec::new(),
            state,
            codecs: codecs.clone(),
        };
        sent.plan(partitions)?
            .with_fetch(fetch)
            .ok_or_else(|| internal_datafusion_err!("a scan takes a limit"))
    }
}

/// A scan as an executor runs it: each partition opens the table and plans the scan again.
#[derive(Debug)]
struct RemoteScan {
    scan: Arc<ScanSpec>,
    schema: SchemaRef,
    details: Vec<String>,
    state: SessionState,
    codecs: Codecs,
}

impl RemoteScan {
    /// Makes the scan's plan. It declares no order, since a shuffle would lose one that the plan then
    /// relies on.
    fn plan(self, partitions: Vec<Range<usize>>) -> Result<Arc<dyn ExecutionPlan>> {
        let (state, statistics) =
            (self.state.clone(), partitioned::estimated_statistics(&self.schema, self.scan.rows));
        Ok(partitioned::plan(&state, Arc::new(self), partitions, Some(statistics), Vec::new()))
    }

    async fn partition(self: Arc<Self>, number: usize, meter: Arc<dyn Meter>) -> Result<Batches> {
        let (Self { scan, codecs, .. }, mut state) = (&*self, self.state.clone());
        let resources = Arc::new(Resources::of(&state).with_separate_counters());
        state.config_mut().set_extension(resources.clone());
        let table = open_table(&scan.table, schema_in(&scan.table_schema)?, &state, codecs).await?;
        let (task, codec) = (state.task_ctx(), codecs.logical());
        let filter = |blob: &Blob| Ok(parse_expr(&blob.read()?, &task, codec.as_ref())?);
        let filters = scan.filters.iter().map(filter).collect::<Result<Vec<_>>>()?;
        let plan = scan_in_independent_partitions(
            table.as_ref(),
            &state,
            scan.projection.as_ref(),
            &filters,
            scan.limit,
        )
        .await?;
        if plan.output_partitioning().partition_count() != scan.partitions {
            return internal_err!("an executor cuts the scan differently");
        }
        let report = stream::poll_fn(move |_| {
            let counts =
                Counter::OF_READING.map(|counter| (counter, resources.activity.get(counter)));
            counts
                .into_iter()
                .filter(|(_, count)| *count > 0)
                .for_each(|(counter, count)| meter.add(counter, count));
            std::task::Poll::Ready(None)
        });
        let schema = self.schema.clone();
        let batches =
            plan.execute(number, task)?.map(move |batch| batch_with_schema(&schema, &batch?));
        Ok(batches.chain(report).boxed())
    }
}

impl PartitionedScan for RemoteScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn format(&self) -> &'static str {
        "latticeql"
    }

    fn details(&self) -> Vec<String> {
        self.details.clone()
    }

    fn read(self: Arc<Self>, parts: Range<usize>, meter: Arc<dyn Meter>) -> Result<Batches> {
        let each =
            stream::iter(parts).then(move |number| self.clone().partition(number, meter.clone()));
        Ok(each.try_flatten().boxed())
    }
}
