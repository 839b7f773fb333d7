//! The error of a session.

use std::fmt;

use datafusion::error::DataFusionError;

use crate::errors::message;
use crate::storage::redact;

/// The result of a [`Session`](crate::Session)'s methods.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a statement failed, as the command prints it: the cause, its place in the SQL, and the name that was
/// probably meant. It holds no credentials.
///
/// `?` converts it to and from DataFusion's error.
#[derive(Clone)]
pub struct Error(String);

impl Error {
    pub(super) fn new(text: &str) -> Self {
        Self(redact(text))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Shows the message as it is, since this is what a `main` prints that returns the error.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        Self::new(&message(&error))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}
