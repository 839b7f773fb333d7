//! Shares the cores, and keeps work cancellable.

use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;

/// Lets a loop that never waits be cancelled, by giving way to the runtime now and then.
pub(crate) struct Pacer(Instant);

impl Pacer {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub async fn pace(&mut self) {
        if self.0.elapsed() > Duration::from_millis(10) {
            tokio::task::yield_now().await;
            self.0 = Instant::now();
        }
    }
}

/// Runs a future as a task of its own, on any core. Dropping the result cancels it.
pub(crate) fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(work);
    async {
        task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}
