//! Helpers for error messages: naming where a problem is, suggesting names, and catching panics.

use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use datafusion::error::DataFusionError;

pub(crate) const CHANGED_DURING_STATEMENT: &str =
    "was changed or removed while the statement ran. Run it again";

/// Makes the error for bad input, which says where the problem is and then what it is.
pub(crate) fn problem(location: impl Display, cause: impl Display) -> DataFusionError {
    DataFusionError::Execution(format!("{location}: {cause}"))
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

/// A "Did you mean ..?" to put after a full stop, or nothing if no candidate is near.
pub(crate) fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, candidates).map(|meant| did_you_mean(format!("'{meant}'"))).unwrap_or_default()
}

pub(crate) fn did_you_mean(meant: impl Display) -> String {
    format!(" Did you mean {meant}?")
}

/// Replaces control characters, so that text from a file cannot send commands to the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace('\t', "    ").replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a library's parser on a file's bytes, and reports a panic as damage to the file.
pub(crate) fn catch_panic<T>(parser: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    let was_catching = IS_CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(parser));
    IS_CATCHING.set(was_catching);
    outcome.unwrap_or_else(|_| Err("is damaged: its bytes contradict each other".to_owned()))
}

/// Keeps the panics that [`catch_panic`] catches off the terminal. The panic hook belongs to the whole
/// process, so only the command sets it.
pub(crate) fn hush_caught_panics() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_CATCHING.get() {
                previous_hook(info);
            }
        }));
    });
}
