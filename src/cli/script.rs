//! Reads a script's statements one at a time, as its text arrives.

use std::collections::VecDeque;
use std::io::BufRead;

use super::failure::{Failure, Outcome};
use crate::session::splitter::Splitter;

/// The statements of `input`. Each is read only when it is asked for.
pub(super) fn read_statements(mut input: impl BufRead) -> impl Iterator<Item = Outcome<String>> {
    let (mut splitter, mut ready) = (Splitter::default(), VecDeque::new());
    std::iter::from_fn(move || {
        while ready.is_empty() {
            let mut line = String::new();
            match input.read_line(&mut line) {
                Ok(0) => return splitter.finish().map(Ok),
                Ok(_) => ready.extend(splitter.push(&line)),
                Err(error) => {
                    return Some(Err(Failure::Error(format!(
                        "cannot read the statements: {error}"
                    ))));
                }
            }
        }
        ready.pop_front().map(Ok)
    })
}
