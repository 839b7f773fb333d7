//! A guard that cleans up in an object store, where nothing goes away with the process.

use datafusion::common::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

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
        tokio::spawn(work).await.map_err(std::io::Error::other)?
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
            runtime.spawn(work);
        }
    }
}
