//! Holds the process to `--memory-limit`.
//!
//! The pool knows only what is reported to it, and parts of DataFusion, such as `CREATE TABLE AS`,
//! report nothing. So the process's own memory is watched too.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DataFusionError, resources_datafusion_err};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryPool};

use crate::measure::Memory;

/// Memory allowed beyond the limit, for the program itself and for buffers that are too small to count.
const ALLOWANCE: usize = 110 << 20;

const POLL_INTERVAL: Duration = Duration::from_millis(4);

/// The memory pool for a limit. A large pool is smaller than its limit, since what sorts and hash tables
/// waste grows with them and must fit the allowance too.
pub(super) fn pool(limit: usize) -> Arc<dyn MemoryPool> {
    Arc::new(FairSpillPool::new(limit - (limit / 4).saturating_sub(ALLOWANCE / 2)))
}

/// Waits until the process has grown beyond the limit. The allocator may still hold what an earlier
/// statement has freed.
pub(super) async fn exceeded(limit: Option<usize>) -> DataFusionError {
    let used = || Memory::now().map(|memory| memory.anonymous);
    let Some((limit, at_start)) = limit.and_then(|limit| Some((limit, used()?))) else {
        return std::future::pending().await;
    };
    let threshold = limit.saturating_add(ALLOWANCE).max(at_start + (16 << 20));
    while used().is_some_and(|used| used <= threshold) {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    resources_datafusion_err!(
        "the statement needs more memory than --memory-limit allows ({} MB). Raise that, or COPY a large result to a file instead of keeping it in a table",
        limit >> 20
    )
}
