//! How a problem is worded.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use datafusion::error::DataFusionError;

pub(crate) const CHANGED: &str = "was changed or removed while the statement ran. Run it again";

/// The error for bad input: where, then what.
pub(crate) fn problem(place: impl Display, cause: impl Display) -> DataFusionError {
    DataFusionError::Execution(format!("{place}: {cause}"))
}

/// An error's text without the prefixes that DataFusion puts before it.
pub(crate) fn message(error: &DataFusionError) -> String {
    match error.find_root() {
        DataFusionError::Execution(text) | DataFusionError::Plan(text) => text.clone(),
        DataFusionError::External(error) => error.to_string(),
        DataFusionError::SchemaError(error, _) => error.to_string(),
        DataFusionError::SQL(error, _) => error.to_string(),
        other => other.strip_backtrace(),
    }
}

/// The candidate that a misspelt name most likely meant.
pub(crate) fn nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let name = name.to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        (strsim::normalized_damerau_levenshtein(&name, &candidate.to_lowercase()), candidate)
    });
    scored
        .filter(|(score, _)| *score >= 0.5)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, best)| best)
}

/// Follows a full stop. Empty if no candidate is near.
pub(crate) fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|meant| did_you_mean(format!("'{meant}'"))).unwrap_or_default()
}

pub(crate) fn did_you_mean(meant: impl Display) -> String {
    format!(" Did you mean {meant}?")
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a library on a file's bytes. If they make it panic, they are damaged.
pub(crate) fn catch_panic<T>(parser: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let was_catching = IS_CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(parser));
    IS_CATCHING.set(was_catching);
    outcome.unwrap_or_else(|_| Err("is damaged: its bytes contradict each other".to_owned()))
}

/// Keeps what [`catch_panic`] catches off the terminal. The hook is the process's, so a host's is left alone.
#[cfg(feature = "cli")]
pub(crate) fn hush_caught_panics() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                usual(info);
            }
        }));
    });
}
