//! Keeps storage order where a plan merely passes rows on.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::{
    RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter,
};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::{StreamExt, stream};

use super::parts::parts_of;

/// Batches that a partition may have ready before its turn.
const BATCHES_AHEAD: usize = 16;

/// Executes a plan as one stream. DataFusion interleaves partitions as they happen to be ready;
/// those of our scans are consecutive parts of the table, so here they take turns.
pub(crate) fn execute_in_order(
    plan: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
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

fn passes_rows_on(plan: &Arc<dyn ExecutionPlan>) -> bool {
    match plan.children()[..] {
        [input] => {
            (plan.is::<ProjectionExec>() || plan.is::<FilterExec>()) && passes_rows_on(input)
        }
        _ => parts_of(plan.as_ref()).is_some(),
    }
}
