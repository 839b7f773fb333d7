//! A separate Tokio runtime, for network connections and for planning steps that have to block.

use std::future::Future;

use datafusion::common::{Result, exec_datafusion_err};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::warnings::Warnings;

/// The stack size of a thread that plans statements. Expressions are walked recursively, and an unoptimised
/// build has far larger frames. Only what is touched takes memory.
pub(crate) const STACK_BYTES: usize = if cfg!(debug_assertions) { 192 << 20 } else { 48 << 20 };

/// A runtime that is started on first use and stopped with the session.
#[derive(Debug, Default)]
pub(crate) struct BackgroundRuntime(Mutex<Option<Runtime>>);

impl BackgroundRuntime {
    pub fn handle(&self) -> Result<Handle> {
        let mut slot = self.0.lock();
        let runtime = match slot.take() {
            Some(runtime) => runtime,
            None => Builder::new_multi_thread()
                .worker_threads(2)
                .thread_name("latticeql-io")
                .enable_all()
                .build()?,
        };
        Ok(slot.insert(runtime).handle().clone())
    }

    /// Waits for a future from synchronous code. It runs off the caller's runtime, which may have
    /// only the one thread that is waiting here.
    pub fn block_on<T: Send>(&self, future: impl Future<Output = Result<T>> + Send) -> Result<T> {
        let (handle, warnings) = (self.handle()?, Warnings::current());
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
            let waiter = thread.spawn_scoped(scope, || {
                warnings.iter().for_each(Warnings::collect_from_this_thread);
                handle.block_on(future)
            })?;
            waiter.join().map_err(|_| exec_datafusion_err!("a planning thread panicked"))?
        })
    }
}

impl Drop for BackgroundRuntime {
    fn drop(&mut self) {
        // A plain drop waits for the threads, which is not allowed inside the host's runtime.
        if let Some(runtime) = self.0.get_mut().take() {
            runtime.shutdown_background();
        }
    }
}
