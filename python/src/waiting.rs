//! Waits for the library without the GIL, and passes on Ctrl-C, warnings and panics.

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use latticeql::__connection::{self as connection, Message};
use parking_lot::Mutex;
use pyo3::prelude::*;
use tokio::runtime::Runtime;

use crate::{Error, Warning, error};

const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The number of forks between the first process and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

static RUNTIME: Mutex<Option<&Runtime>> = Mutex::new(None);
static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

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
        let cause = "this result is from before a fork. Run its query again in this process";
        self.0.as_ref().filter(|_| self.1 == generation()).ok_or_else(|| Error::new_err(cause))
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
    if log::set_logger(&WarningCollector).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    Ok(slot.insert(Box::leak(Box::new(connection::runtime()?))))
}

/// Runs a step of the library, whose panic becomes an error.
pub fn guarded<T>(step: impl FnOnce() -> T) -> Result<T, Message> {
    catch_unwind(AssertUnwindSafe(step)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        Message(format!("the statement crashed ({cause}). Please report this"))
    })
}

pub fn wait<T: Send>(
    py: Python,
    work: impl Future<Output = Result<T, Message>> + Send,
) -> PyResult<T> {
    let outcome = until_interrupted(py, work);
    if outcome.is_err() {
        py.detach(connection::settle);
    }
    let warnings = std::mem::take(&mut *WARNINGS.lock());
    let value = outcome?.map_err(error)?;
    for text in warnings {
        let text = CString::new(text.replace('\0', " "))?;
        // The level above the package's method is its caller.
        PyErr::warn(py, &py.get_type::<Warning>(), &text, 2)?;
    }
    Ok(value)
}

fn until_interrupted<T: Send>(
    py: Python,
    work: impl Future<Output = Result<T, Message>> + Send,
) -> PyResult<Result<T, Message>> {
    let (runtime, mut work) = (runtime(py)?, pin!(work));
    loop {
        let a_while = async { tokio::time::timeout(SIGNAL_CHECK_INTERVAL, &mut work).await };
        match py.detach(|| guarded(|| runtime.block_on(a_while))) {
            Ok(Ok(outcome)) => return Ok(outcome),
            Ok(Err(_)) => py.check_signals()?,
            Err(crash) => return Ok(Err(crash)),
        }
    }
}

/// Keeps the library's warnings, each once, until a thread that has the GIL takes them.
struct WarningCollector;

impl log::Log for WarningCollector {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("latticeql")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let (text, mut warnings) = (record.args().to_string(), WARNINGS.lock());
            if !warnings.contains(&text) {
                warnings.push(text);
            }
        }
    }

    fn flush(&self) {}
}
