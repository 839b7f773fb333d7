//! Keeps storage order where a plan merely passes rows on.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, execute_stream, replace_children_if_necessary,
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::grid::GridScan;
use super::partitioned::{Batches, PartitionedScan, parts_of};

/// Batches that a partition may have ready before its turn.
const BATCHES_AHEAD: usize = 16;

/// Executes a plan as one stream. DataFusion interleaves partitions as they happen to be ready;
/// those of our scans are consecutive parts of the table, so here they take turns.
pub(crate) fn execute_in_order(
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let plan = limit_in_order(without_needless_merge(plan))?;
    let partitions = plan.output_partitioning().partition_count();
    if partitions <= 1 || !passes_rows_on(&plan) {
        return execute_stream(plan, context);
    }
    let mut streams = Vec::new();
    for partition in 0..partitions {
        let mut batches = plan.execute(partition, context.clone())?;
        let mut builder = RecordBatchReceiverStreamBuilder::new(plan.schema(), BATCHES_AHEAD);
        let sender = builder.tx();
        builder.spawn(async move {
            while let Some(batch) = batches.next().await {
                let failed = batch.is_err();
                if sender.send(batch).await.is_err() || failed {
                    break;
                }
            }
            Ok(())
        });
        streams.push(builder.build());
    }
    Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), stream::iter(streams).flatten())))
}

/// An order that a grid's scan declares holds across its partitions, so to merge them is to take turns.
fn without_needless_merge(plan: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
    let is_of_grid = |scan: &dyn PartitionedScan| (scan as &dyn Any).is::<GridScan>();
    match plan.downcast_ref::<SortPreservingMergeExec>() {
        Some(merge)
            if merge.fetch().is_none() && scan_below(merge.input()).is_some_and(is_of_grid) =>
        {
            merge.input().clone()
        }
        _ => plan,
    }
}

/// Makes a `LIMIT` and an `OFFSET` count the rows of a scan in their order.
fn limit_in_order(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let [input] = plan.children()[..] else { return Ok(plan) };
    if plan.is::<CoalescePartitionsExec>() && passes_rows_on(input) {
        // Under a limit, the optimiser has let the partitions take over each other's parts.
        let ordered = input.clone().transform_up(|plan| {
            Ok(plan.with_preserve_order(true).map_or(Transformed::no(plan), Transformed::yes))
        });
        return Ok(Arc::new(GlobalLimitExec::new(in_order_plan(ordered?.data)?, 0, plan.fetch())));
    }
    if !(plan.is::<GlobalLimitExec>() || plan.is::<ProjectionExec>()) {
        return Ok(plan);
    }
    let input = limit_in_order(input.clone())?;
    replace_children_if_necessary(plan, vec![input])
}

fn passes_rows_on(plan: &Arc<dyn ExecutionPlan>) -> bool {
    scan_below(plan).is_some()
}

/// The scan of ours whose rows a plan only filters and projects.
fn scan_below(plan: &Arc<dyn ExecutionPlan>) -> Option<&dyn PartitionedScan> {
    match plan.children()[..] {
        [input] if plan.is::<ProjectionExec>() || plan.is::<FilterExec>() => scan_below(input),
        _ => parts_of(plan.as_ref()).map(AsRef::as_ref),
    }
}

/// [`execute_in_order`] as a plan of one partition.
pub(crate) fn in_order_plan(plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    plan_of(Once {
        schema: plan.schema(),
        start: Mutex::new(Some(Box::new(|context| Ok(execute_in_order(plan, context)?.boxed())))),
    })
}

/// A plan that gives these batches, once.
pub(crate) fn plan_of_stream(
    schema: SchemaRef,
    batches: Batches,
) -> Result<Arc<dyn ExecutionPlan>> {
    plan_of(Once { schema, start: Mutex::new(Some(Box::new(|_| Ok(batches)))) })
}

fn plan_of(once: Once) -> Result<Arc<dyn ExecutionPlan>> {
    Ok(Arc::new(StreamingTableExec::try_new(
        once.schema.clone(),
        vec![Arc::new(once)],
        None,
        [],
        false,
        None,
    )?))
}

type Start = Box<dyn FnOnce(Arc<TaskContext>) -> Result<Batches> + Send>;

/// A partition that can be executed only once.
struct Once {
    schema: SchemaRef,
    start: Mutex<Option<Start>>,
}

impl std::fmt::Debug for Once {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}

impl PartitionStream for Once {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let batches = self
            .start
            .lock()
            .take()
            .map_or_else(|| internal_err!("executed twice"), |start| start(context));
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            stream::iter([batches]).try_flatten(),
        ))
    }
}

/// One batch as a stream.
pub(crate) fn stream_of(batch: RecordBatch) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(batch.schema(), stream::iter([Ok(batch)])))
}
