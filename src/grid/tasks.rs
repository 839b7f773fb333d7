//! Helpers for asynchronous tasks, which share the cores and keep work cancellable.

use std::time::{Duration, Instant};

use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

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

/// Runs jobs, some at a time. After a failure none is started, but those that have begun are waited
/// for: a request that was merely dropped could reach its server after the cleaning up.
pub(crate) async fn run_and_drain<F: Future<Output = Result<()>>>(
    mut jobs: impl Iterator<Item = F>,
    at_once: usize,
) -> Result<()> {
    let (mut running, mut outcome) =
        (FuturesUnordered::from_iter(jobs.by_ref().take(at_once)), Ok(()));
    while let Some(done) = running.next().await {
        outcome = outcome.and(done);
        if outcome.is_ok() {
            running.extend(jobs.next());
        }
    }
    outcome
}
