//! Operations that make a grid of other grids. Each is a source with inputs, so its result gets all
//! that a stored grid gets.

mod blocks;
mod bundles;
mod listed;
pub(crate) mod reduce;
mod reindex;
mod zip;

pub(crate) use listed::Listed;
pub(crate) use reindex::{Lookup, NO_RANK, Reindex};
pub(crate) use zip::Zip;
