//! A guard that cleans up in an object store, where nothing goes away with the process.

use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::common::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

/// The clean-ups that have begun in this process, and not ended.
static RUNNING: AtomicUsize = AtomicUsize::new(0);

/// Whether ending the process now would leave a lock or unfinished objects behind.
pub(crate) fn is_cleaning_up() -> bool {
    RUNNING.load(Ordering::SeqCst) > 0
}

/// Counts some work as running until it ends or is dropped.
fn counted(work: BoxFuture<'static, Result<()>>) -> impl Future<Output = Result<()>> {
    struct Running;
    impl Drop for Running {
        fn drop(&mut self) {
            RUNNING.fetch_sub(1, Ordering::SeqCst);
        }
    }
    RUNNING.fetch_add(1, Ordering::SeqCst);
    let running = Running;
    work.inspect(move |_| drop(running))
}

/// Clean-up that runs unless it is called off: at a failure, or as a separate task when a cancelled
/// statement drops it.
#[must_use]
pub(crate) struct CleanupGuard(parking_lot::Mutex<Option<BoxFuture<'static, Result<()>>>>);

impl CleanupGuard {
    pub fn new(work: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self(Some(work.boxed()).into())
    }

    pub fn disarm(mut self) {
        *self.0.get_mut() = None;
    }

    /// Runs the clean-up to its end, even if the caller is cancelled meanwhile.
    pub async fn run(mut self) -> Result<()> {
        let Some(work) = self.0.get_mut().take() else { return Ok(()) };
        tokio::spawn(counted(work)).await.map_err(std::io::Error::other)?
    }

    /// Passes a result on, after the clean-up if it is a failure.
    pub async fn run_if_failed<T>(self, result: Result<T>) -> Result<T> {
        match result {
            Ok(_) => self.disarm(),
            Err(_) => drop(self.run().await),
        }
        result
    }
}

impl Drop for CleanupGuard {
    fn drop(&mut self) {
        if let Some(work) = self.0.get_mut().take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(counted(work));
        }
    }
}
