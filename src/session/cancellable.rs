//! Runs a statement on threads of its own, so that the caller can give it up, and run the next, even while a
//! step blocks.

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};

use super::dispatch::Reply;
use crate::storage::{STACK_BYTES, is_cleaning_up};
use crate::warnings::Warnings;

/// How long a statement that has failed or was cancelled may take to clean up.
pub(crate) const GRACE: Duration = Duration::from_secs(2);

/// How long it may take while it is removing objects or a lock from a store.
pub(crate) const STORE_GRACE: Duration = Duration::from_secs(30);

/// A runtime whose threads have room to plan a statement. They report to `warnings`, and so does the
/// calling thread.
pub(crate) fn runtime(warnings: Warnings) -> io::Result<Runtime> {
    warnings.collect_from_this_thread();
    Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .on_thread_start(move || warnings.collect_from_this_thread())
        .enable_all()
        .build()
}

/// Starts a session's statements, and knows the threads of those that nobody waits for any more.
#[derive(Default)]
pub(super) struct Threads {
    ending: Mutex<Vec<JoinHandle<()>>>,
}

/// A statement's thread, held for as long as its caller waits for it.
struct Awaited(Option<JoinHandle<()>>, Arc<Threads>);

impl Drop for Awaited {
    fn drop(&mut self) {
        let mut ending = self.1.ending.lock();
        ending.retain(|thread| !thread.is_finished());
        ending.extend(self.0.take());
    }
}

impl Threads {
    /// Does some work and gives its value. Dropping the future cancels it.
    pub async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        warnings: &Warnings,
        work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (mut sender, receiver) = oneshot::channel();
        let _thread = self.spawn(warnings, async move || {
            tokio::select! { biased; () = sender.closed() => {}, done = work() => drop(sender.send(done)) }
        })?;
        receiver.await.map_err(|_| crashed())?
    }

    /// Starts a statement and passes its batches on. Dropping the future or the batches cancels it.
    pub async fn stream(
        self: &Arc<Self>,
        warnings: &Warnings,
        start: impl AsyncFnOnce() -> Result<Reply> + Send + 'static,
    ) -> Result<Reply> {
        let ((announce, started), (sender, receiver)) = (oneshot::channel(), mpsc::channel(2));
        let thread = self.spawn(warnings, async move || {
            let work = async {
                let Reply { effect, mut batches } = match start().await {
                    Ok(reply) => reply,
                    Err(error) => return drop(announce.send(Err(error))),
                };
                let _ = announce.send(Ok((effect, batches.schema())));
                loop {
                    let next = batches.try_next().await;
                    let is_last = !matches!(next, Ok(Some(_)));
                    if sender.send(next).await.is_err() || is_last {
                        break;
                    }
                }
            };
            tokio::select! { biased; () = sender.closed() => {}, () = work => {} }
        })?;
        let (effect, schema) = started.await.map_err(|_| crashed())??;
        // The end is a message, since a thread that panics closes the channel too.
        let batches = stream::try_unfold((receiver, thread), |(mut receiver, thread)| async {
            let batch = receiver.recv().await.ok_or_else(crashed)??;
            Ok(batch.map(|batch| (batch, (receiver, thread))))
        });
        Ok(Reply { effect, batches: Box::pin(RecordBatchStreamAdapter::new(schema, batches)) })
    }

    pub fn wait_for_cleanup(&self) {
        wait_until(|| self.ending.lock().iter().all(JoinHandle::is_finished));
    }

    fn spawn(
        self: &Arc<Self>,
        warnings: &Warnings,
        work: impl AsyncFnOnce() + Send + 'static,
    ) -> Result<Awaited> {
        let warnings = warnings.clone();
        let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            let Ok(runtime) = runtime(warnings) else { return };
            runtime.block_on(work());
            // Lets a failed or cancelled export remove its unfinished files and its lock.
            let grace_left = wait_until(|| runtime.metrics().num_alive_tasks() == 0);
            runtime.shutdown_timeout(grace_left);
        })?;
        Ok(Awaited(Some(thread), self.clone()))
    }
}

/// Blocks for [`GRACE`] or [`STORE_GRACE`] at most, and gives what is left of the first.
fn wait_until(is_over: impl Fn() -> bool) -> Duration {
    let start = Instant::now();
    while !is_over() && start.elapsed() < if is_cleaning_up() { STORE_GRACE } else { GRACE } {
        thread::sleep(Duration::from_millis(1));
    }
    GRACE.saturating_sub(start.elapsed())
}

fn crashed() -> DataFusionError {
    exec_datafusion_err!("the statement crashed. Please report this")
}
