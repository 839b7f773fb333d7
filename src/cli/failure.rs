//! How the command reports failures and warnings, and which exit status each failure gives.

use std::io::{self, Write};

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;

use crate::errors::{message, printable};
use crate::storage::redact;

pub(super) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Debug)]
pub(super) enum Failure {
    /// A statement or a check has failed: exit status 1.
    Error(String),
    /// The command line is wrong: exit status 2.
    Usage(String),
    /// The reader of our output has gone, as `head` does. That is no fault.
    ClosedPipe,
    /// The user has left with `\q`.
    Quit,
    /// A signal has ended the command, with this exit status.
    Signal(u8),
}

impl Failure {
    /// Prints the cause, and gives the exit status.
    pub fn report(self) -> u8 {
        let (text, status) = match self {
            Self::Error(text) => (text, 1),
            Self::Usage(text) => (text, 2),
            Self::Signal(status) => ("cancelled".to_owned(), status),
            Self::ClosedPipe | Self::Quit => return 0,
        };
        note(format_args!("Error: {}", printable(&redact(&text))));
        status
    }
}

/// Writes a line to stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
pub(super) fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        Self::Error(message(&error))
    }
}

impl From<crate::session::Error> for Failure {
    fn from(error: crate::session::Error) -> Self {
        Self::Error(error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Error(error.to_string()),
        }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, error) => error.into(),
            other => Self::Error(other.to_string()),
        }
    }
}

/// Shows the library's warnings on stderr.
pub(super) struct WarningLogger;

impl log::Log for WarningLogger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        let crates = [env!("CARGO_CRATE_NAME"), "ballista_scheduler", "ballista_executor"];
        crates.iter().any(|name| metadata.target().starts_with(name))
    }

    fn log(&self, record: &log::Record) {
        // Ballista says these of jobs that go well, or that a client has given up.
        const ROUTINE: [&str; 3] =
            ["Fail to combine stage metrics", "Fail to find job", "Task has been aborted"];
        let is_routine =
            || ROUTINE.iter().any(|start| record.args().to_string().starts_with(start));
        if self.enabled(record.metadata()) && !is_routine() {
            super::progress::clear_line();
            note(format_args!("Warning: {}", printable(&record.args().to_string())));
        }
    }

    fn flush(&self) {}
}
