//! A table whose rows are worked out when a statement runs, not when it is planned.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::{StreamExt, stream};

use crate::query::scan::partitioned::Batches;
use crate::query::settings::state_of;
use crate::query::tables::scan_method::scan_by_plan_scan;

type Compute = dyn Fn(SessionState) -> Batches + Send + Sync;

/// A table made by a computation, which gets the statement's session and may run queries in it.
#[derive(Clone)]
pub(crate) struct ComputedTable {
    schema: SchemaRef,
    compute: Arc<Compute>,
    /// The queries that the computation reads.
    inputs: Vec<LogicalPlan>,
}

impl ComputedTable {
    pub fn new<F>(
        schema: SchemaRef,
        compute: impl Fn(SessionState) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<RecordBatch>> + Send + 'static,
    {
        Self::streaming(schema, move |state| stream::once(compute(state)).boxed())
    }

    pub fn streaming(
        schema: SchemaRef,
        compute: impl Fn(SessionState) -> Batches + Send + Sync + 'static,
    ) -> Self {
        Self { schema, compute: Arc::new(compute), inputs: Vec::new() }
    }

    pub fn reading(self, inputs: Vec<LogicalPlan>) -> Self {
        Self { inputs, ..self }
    }

    pub fn inputs(&self) -> &[LogicalPlan] {
        &self.inputs
    }
}

impl fmt::Debug for ComputedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ComputedTable").finish_non_exhaustive()
    }
}

impl ComputedTable {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let bound =
            Arc::new(ComputedPartition { table: self.clone(), state: state_of(session)?.clone() });
        Ok(Arc::new(StreamingTableExec::try_new(
            self.schema.clone(),
            vec![bound],
            projection,
            [],
            false,
            limit,
        )?))
    }
}

impl TableProvider for ComputedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    scan_by_plan_scan!(ComputedTable);
}

#[derive(Debug)]
struct ComputedPartition {
    table: ComputedTable,
    state: SessionState,
}

impl PartitionStream for ComputedPartition {
    fn schema(&self) -> &SchemaRef {
        &self.table.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = (self.table.compute)(self.state.clone());
        Box::pin(RecordBatchStreamAdapter::new(self.table.schema.clone(), batches))
    }
}
