//! Waits for the library without the GIL, and passes on Ctrl-C and panics.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::{Builder, Handle, Runtime};

use crate::{Error, error};

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// For the threads that read windows, whose expressions may be thousands of operators deep.
const STACK_BYTES: usize = 48 << 20;

const FORKED: &str = "this result is from before a fork. Run its query again in this process";

/// The number of forks between the first process and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

static RUNTIME: Mutex<Option<&Runtime>> = Mutex::new(None);

/// Forgets the runtime in the child of a fork, which has none of the parent's threads.
#[pyfunction]
pub fn forked() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
    *RUNTIME.lock() = None;
}

#[pyfunction]
pub fn generation() -> usize {
    GENERATION.load(Ordering::Relaxed)
}

/// A value that has threads, which a fork's child may neither use nor wait for.
pub struct Threaded<T>(Option<T>, usize);

impl<T> Threaded<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value), generation())
    }

    pub fn get(&self) -> PyResult<&T> {
        self.0.as_ref().filter(|_| self.1 == generation()).ok_or_else(|| Error::new_err(FORKED))
    }

    /// Like [`Self::get`], for a thread that may not take the GIL.
    pub fn get_mut(&mut self) -> Result<&mut T, &'static str> {
        self.0.as_mut().filter(|_| self.1 == generation()).ok_or(FORKED)
    }

    /// Returns the value even after a fork, for work that needs no threads.
    pub fn in_any_process(&self) -> Option<&T> {
        self.0.as_ref()
    }
}

impl<T> Drop for Threaded<T> {
    fn drop(&mut self) {
        std::mem::forget(self.0.take_if(|_| self.1 != generation()));
    }
}

/// Returns the runtime, and starts it if need be. The caller holds the GIL, so that no fork finds the lock
/// held.
pub fn runtime(_: Python) -> PyResult<&'static Runtime> {
    let mut slot = RUNTIME.lock();
    if let Some(runtime) = *slot {
        return Ok(runtime);
    }
    let runtime =
        Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    Ok(slot.insert(Box::leak(Box::new(runtime))))
}

/// Runs a step of the library, whose panic becomes an error.
pub fn guarded<T>(step: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(step)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        format!("the statement crashed ({cause}). Please report this")
    })
}

/// Waits for some work without the GIL. Ctrl-C cancels it.
pub fn wait<T: Send, E: Into<latticeql::Error> + Send>(
    py: Python,
    work: impl Future<Output = Result<T, E>> + Send,
) -> PyResult<T> {
    if Handle::try_current().is_ok() {
        return Err(Error::new_err(
            "a function that SQL calls cannot run a statement. Fetch its rows beforehand",
        ));
    }
    let (runtime, mut work) = (runtime(py)?, pin!(work));
    loop {
        let a_while = async { tokio::time::timeout(SIGNAL_CHECK_INTERVAL, &mut work).await };
        match py.detach(|| guarded(|| runtime.block_on(a_while))).map_err(Error::new_err)? {
            Ok(outcome) => return outcome.map_err(error),
            Err(_) => py.check_signals()?,
        }
    }
}
