//! Executes a statement so that its rows come in the order that people expect.

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::prelude::DataFrame;

use crate::query::execute_in_order;

pub(super) async fn execute(frame: DataFrame) -> Result<SendableRecordBatchStream> {
    let context = frame.task_ctx().into();
    execute_in_order(frame.create_physical_plan().await?, context)
}

/// The count that `COPY` and `INSERT` return.
pub(super) fn written_rows(result: &[RecordBatch]) -> u64 {
    let counts =
        result.iter().filter_map(|batch| batch.columns().first()?.as_primitive_opt::<UInt64Type>());
    counts.flat_map(|counts| counts.iter().flatten()).sum()
}
