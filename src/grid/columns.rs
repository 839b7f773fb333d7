//! Puts together columns that were made in parts.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::common::Result;

/// Concatenates each column of some parts, of which there is at least one.
pub(crate) fn concat_columns(parts: &[impl AsRef<[ArrayRef]>]) -> Result<Vec<ArrayRef>> {
    let column = |at: usize| Vec::from_iter(parts.iter().map(|part| part.as_ref()[at].as_ref()));
    (0..parts[0].as_ref().len()).map(|at| Ok(concat(&column(at))?)).collect()
}
