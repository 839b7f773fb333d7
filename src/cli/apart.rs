//! Cancellable statements. Each runs on threads of its own, so that the caller can abandon it and run the
//! next, even while a step blocks.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{TryStreamExt, stream};
use tokio::sync::{mpsc, oneshot};

use super::session::Reply;
use super::{GRACE, memory_limit};

/// How many calls of [`value`] still have threads running.
static UNFINISHED: AtomicUsize = AtomicUsize::new(0);

fn crashed() -> DataFusionError {
    exec_datafusion_err!("the statement crashed. Please report this")
}

/// Runs `work` on a new runtime. `guard` is dropped once that runtime has shut down.
fn spawn(work: impl AsyncFnOnce() + Send + 'static, guard: impl Send + 'static) {
    tokio::task::spawn_blocking(move || {
        let (Ok(runtime), _guard) = (super::runtime(), guard) else { return };
        runtime.block_on(work());
        // Lets a failed or cancelled export remove its unfinished files and its lock.
        let deadline = Instant::now() + GRACE;
        while runtime.metrics().num_alive_tasks() > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        runtime.shutdown_timeout(deadline.saturating_duration_since(Instant::now()));
    });
}

/// Runs `work` on threads of its own and returns its result. Dropping the future cancels the work.
pub(super) async fn value<T: Send + 'static>(
    work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    struct Unfinished;
    impl Drop for Unfinished {
        fn drop(&mut self) {
            UNFINISHED.fetch_sub(1, Ordering::SeqCst);
        }
    }
    UNFINISHED.fetch_add(1, Ordering::SeqCst);
    let (mut sender, receiver) = oneshot::channel();
    let work = async move || {
        tokio::select! { biased; () = sender.closed() => {}, done = work() => drop(sender.send(done)) }
    };
    spawn(work, Unfinished);
    receiver.await.map_err(|_| crashed())?
}

/// Gives cancelled statements a moment to clean up.
pub fn settle() {
    let deadline = Instant::now() + GRACE;
    while UNFINISHED.load(Ordering::SeqCst) > 0 && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Starts a statement on threads of its own and forwards its batches. Dropping the future or the batches
/// cancels the statement. It fails if the process outgrows `memory_limit`.
pub(super) async fn reply(
    start: impl AsyncFnOnce() -> Result<Reply> + Send + 'static,
    memory_limit: Option<usize>,
) -> Result<Reply> {
    let ((announce, started), (sender, receiver)) = (oneshot::channel(), mpsc::channel(2));
    let work = async move || {
        let work = async {
            match start().await {
                Err(error) => drop(announce.send(Err(error))),
                Ok(Reply { effect, mut batches }) => {
                    let _ = announce.send(Ok((effect, batches.schema())));
                    loop {
                        let next = batches.try_next().await;
                        let is_last = !matches!(next, Ok(Some(_)));
                        if sender.send(next).await.is_err() || is_last {
                            break;
                        }
                    }
                }
            }
        };
        tokio::select! { biased; () = sender.closed() => {}, () = work => {} }
    };
    spawn(work, ());
    let mut too_large = Box::pin(memory_limit::exceeded(memory_limit));
    let (effect, schema) = tokio::select! {
        biased;
        error = &mut too_large => return Err(error),
        started = started => started.map_err(|_| crashed())??,
    };
    // The end is a message, since a thread that panics closes the channel too.
    let rows = stream::try_unfold((receiver, too_large), |(mut receiver, mut too_large)| async {
        let batch: Option<RecordBatch> = tokio::select! {
            biased;
            error = &mut too_large => return Err(error),
            next = receiver.recv() => next.ok_or_else(crashed)??,
        };
        Ok(batch.map(|batch| (batch, (receiver, too_large))))
    });
    Ok(Reply { effect, batches: Box::pin(RecordBatchStreamAdapter::new(schema, rows)) })
}
