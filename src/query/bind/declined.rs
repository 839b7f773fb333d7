//! `Declined`: why a step cannot run on grids. It travels as an error, but is not a failure.

use std::fmt;

use datafusion::common::{DataFusionError, Result};

/// The reason in a few words, for `EXPLAIN`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Declined(pub &'static str);

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl std::error::Error for Declined {}

impl From<Declined> for DataFusionError {
    fn from(reason: Declined) -> Self {
        Self::External(Box::new(reason))
    }
}

impl Declined {
    /// Moves a `Declined` into the inner result, and leaves real errors in the outer one.
    pub fn catch<T>(result: Result<T>) -> Result<Result<T, Self>> {
        if let Err(DataFusionError::External(error)) = &result
            && let Some(reason) = error.downcast_ref()
        {
            return Ok(Err(*reason));
        }
        result.map(Ok)
    }
}

pub(crate) fn decline<T>(reason: &'static str) -> Result<T> {
    Err(Declined(reason).into())
}
