//! Collects each statement's warnings.
//!
//! Warnings arise deep within planning rules, readers and aggregate functions, to which DataFusion passes no
//! context of ours. So a statement marks the threads and futures that work for it, and [`warning!`] looks
//! for that mark.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use parking_lot::Mutex;

/// More than a statement has to say. Further warnings only go to the log.
const MAX_KEPT: usize = 1000;

thread_local! {
    static CURRENT: RefCell<Option<Warnings>> = const { RefCell::new(None) };
}

/// Warns the user, in a text that is formatted as by `format!`.
macro_rules! warning {
    ($($format:tt)*) => { $crate::warnings::report(format!($($format)*)) };
}
pub(crate) use warning;

/// Gives a warning to the current statement and, unless that has it already, to the log.
pub(crate) fn report(text: String) {
    if Warnings::current().is_none_or(|warnings| warnings.insert(&text)) {
        log::warn!("{text}");
    }
}

/// The warnings of one statement, each once. Clones share them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Warnings {
    texts: Arc<Mutex<Vec<String>>>,
    counts: Arc<Mutex<HashMap<&'static str, usize>>>,
}

/// Counts one more event of some kind, and says how many the current statement has had. `None` outside a
/// statement.
pub(crate) fn count(event: &'static str) -> Option<usize> {
    let counts = Warnings::current()?.counts;
    let count = *counts.lock().entry(event).and_modify(|count| *count += 1).or_insert(1);
    Some(count)
}

impl Warnings {
    /// Those of the statement for which this thread is working.
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
    }

    pub fn to_vec(&self) -> Vec<String> {
        self.texts.lock().clone()
    }

    /// Collects all that this thread warns of from now on.
    pub fn collect_from_this_thread(&self) {
        CURRENT.set(Some(self.clone()));
    }

    /// Collects what a future warns of, on whichever thread polls it.
    pub async fn collect_from<T>(&self, work: impl Future<Output = T>) -> T {
        struct Restore(Option<Warnings>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let mut work = pin!(work);
        poll_fn(|context| {
            let _outer = Restore(CURRENT.replace(Some(self.clone())));
            work.as_mut().poll(context)
        })
        .await
    }

    /// Says whether the warning is new.
    fn insert(&self, text: &str) -> bool {
        let mut kept = self.texts.lock();
        let is_new = !kept.iter().any(|earlier| earlier == text);
        if is_new && kept.len() < MAX_KEPT {
            kept.push(text.to_owned());
        }
        is_new
    }
}
