//! Runs a join's small input, and makes a grid of its rows.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::stats::Precision;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlanProperties, StatisticsArgs, StatisticsContext};
use futures::TryStreamExt;

use crate::grid::ops::SmallTable;
use crate::grid::{Grid, Meter};
use crate::query::bind::{Declined, decline};
use crate::query::execute_in_order;
use crate::query::rules::plan_again;
use crate::query::scan::meter::StatementMeter;
use crate::query::settings::budget;
use crate::query::tables::unnamed::unique_fields;

/// A small table has at most so many rows.
pub(crate) const MAX_ROWS: usize = 1 << 22;

/// Above this many rows, a small table must also have fewer rows than the grid has cells.
const ALWAYS_SMALL: usize = 1 << 16;

/// Runs a plan, and returns its rows as a grid. `cells` is the size of the grid that it is joined with.
pub(crate) async fn run(plan: &LogicalPlan, cells: usize, state: &SessionState) -> Result<Grid> {
    let most_rows = cells.clamp(ALWAYS_SMALL, MAX_ROWS);
    let most_bytes = budget(state).small_table();
    let physical = plan_again(plan, state).await?;
    let known =
        StatisticsContext::new().compute(physical.as_ref(), &StatisticsArgs::new())?.num_rows;
    if physical.boundedness().is_unbounded()
        || matches!(known, Precision::Exact(rows) if rows > most_rows)
    {
        return decline(Declined::TableTooLarge);
    }
    let (mut stream, mut batches) = (execute_in_order(physical, state.task_ctx())?, Vec::new());
    let (mut rows, mut bytes) = (0, 0);
    while let Some(batch) = stream.try_next().await.map_err(decline_if_expression_failed)? {
        (rows, bytes) = (rows + batch.num_rows(), bytes + crate::query::scan::bytes_of(&batch));
        if rows > most_rows || bytes > most_bytes {
            return decline(Declined::TableTooLarge);
        }
        batches.push(batch);
    }
    let held = StatementMeter::new(state, None)
        .reserve_if_large(bytes)
        .map_err(|_| Declined::TableTooLarge)?;
    let schema = Schema::new_with_metadata(
        unique_fields(plan.schema().fields()),
        plan.schema().metadata().clone(),
    );
    let columns = concat_batches(&stream.schema(), &batches)?.columns().to_vec();
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    SmallTable::grid(RecordBatch::try_new_with_options(Arc::new(schema), columns, &options)?, held)
}

/// Declines for an expression's error. On rows the failing value may never be needed, as when the join's
/// other side turns out empty.
fn decline_if_expression_failed(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::ArrowError(..) => Declined::TableFails.into(),
        _ => error,
    }
}
