//! Holds the process to `--memory-limit`.
//!
//! The pool knows only what is reported to it, and parts of DataFusion, such as `CREATE TABLE AS`,
//! report nothing. So the process's own memory is watched too.

use std::time::Duration;

use datafusion::common::{DataFusionError, exec_datafusion_err};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};

use super::allocator;
use crate::measure::Memory;
use crate::session::{MEMORY_ALLOWANCE, Reply, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(4);

/// Starts a statement, which fails and is cancelled if the process outgrows the limit.
pub(super) async fn watched(
    limit: Option<usize>,
    start: impl Future<Output = Result<Reply>>,
) -> Result<Reply> {
    let mut too_large = Box::pin(exceeded(limit));
    let Reply { effect, batches } = tokio::select! {
        biased;
        error = &mut too_large => return Err(error.into()),
        reply = start => reply?,
    };
    let schema = batches.schema();
    let batches = stream::try_unfold((batches, too_large), |(mut batches, mut too_large)| async {
        let batch = tokio::select! {
            biased;
            error = &mut too_large => return Err(error),
            batch = batches.try_next() => batch?,
        };
        Ok(batch.map(|batch| (batch, (batches, too_large))))
    });
    Ok(Reply { effect, batches: Box::pin(RecordBatchStreamAdapter::new(schema, batches)) })
}

/// Waits until the process has grown beyond the limit. The allocator may still hold what an earlier
/// statement has freed.
async fn exceeded(limit: Option<usize>) -> DataFusionError {
    let Some(limit) = limit else { return std::future::pending().await };
    let used = || Memory::now().map_or_else(allocator::growth, |memory| memory.anonymous);
    let threshold = limit.saturating_add(MEMORY_ALLOWANCE).max(used() + (16 << 20));
    while used() <= threshold {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    exec_datafusion_err!(
        "the statement needs more memory than --memory-limit allows ({} MB). Raise that, or COPY a large result to a file instead of keeping it in a table",
        limit >> 20
    )
}
