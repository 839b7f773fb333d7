//! The line editor's hooks: highlighting, completion, hints, and whether a statement is complete.

use std::borrow::Cow;

use rustyline::completion::{Completer, Pair};
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Result};

use super::complete::CompletionNames;
use crate::cli::output::may_colour;
use crate::session::lexer::{TokenKind, is_keyword, tokens};
use crate::session::splitter::Splitter;

pub(super) struct Helper(pub CompletionNames);

/// Translates what a newcomer tries first, such as `exit` or `.tables`, into a backslash command.
pub(super) fn as_command(input: &str) -> Option<&'static str> {
    match input.trim().trim_end_matches(';').to_lowercase().as_str() {
        "exit" | "quit" | ".exit" | ".quit" => Some("\\q"),
        ".tables" => Some("\\d"),
        "help" => Some("\\?"),
        other if other.starts_with('.') => Some("\\?"),
        other => other.ends_with("\n\\q").then_some("\\q"),
    }
}

impl Validator for Helper {
    fn validate(&self, context: &mut ValidationContext) -> Result<ValidationResult> {
        let mut splitter = Splitter::default();
        splitter.push(context.input());
        Ok(match splitter.is_open() && as_command(context.input()).is_none() {
            true => ValidationResult::Incomplete,
            false => ValidationResult::Valid(None),
        })
    }
}

impl Highlighter for Helper {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        if !may_colour() || line.starts_with('\\') {
            return line.into();
        }
        let coloured = tokens(line).map(|token| {
            let style = match token.kind {
                TokenKind::Word if is_keyword(token.text) => "1;34",
                TokenKind::StringLiteral | TokenKind::EscapedString => "32",
                TokenKind::Number => "35",
                TokenKind::Comment => "2",
                _ => return token.text.to_owned(),
            };
            format!("\x1b[{style}m{}\x1b[0m", token.text)
        });
        coloured.collect::<String>().into()
    }

    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        may_colour() && kind != CmdKind::MoveCursor
    }
}

impl Completer for Helper {
    type Candidate = Pair;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> Result<(usize, Vec<Pair>)> {
        Ok(self.0.complete(line, cursor))
    }
}

impl Hinter for Helper {
    type Hint = Reminder;

    /// Shows a reminder on an empty continuation line, which has no prompt and would look like a hang.
    fn hint(&self, line: &str, cursor: usize, _: &Context) -> Option<Reminder> {
        (cursor == line.len() && line.ends_with('\n')).then_some(Reminder)
    }
}

pub(super) struct Reminder;

impl Hint for Reminder {
    fn display(&self) -> &str {
        "-- go on, and end with ;"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl rustyline::Helper for Helper {}
