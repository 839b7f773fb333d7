//! Operations that make a grid of other grids. Each is a source with inputs, so its result gets all
//! that a stored grid gets.

mod blend;
mod blocks;
mod bundles;
mod cursors;
mod diagonals;
mod frames;
mod listed;
mod reduce;
mod reindex;
mod rolling;
mod tally;
mod zip;

pub(crate) use blend::{InterpolatedVariable, Interpolation};
pub(crate) use frames::Frames;
pub(crate) use listed::SmallTable;
pub(crate) use reduce::Reduction;
pub(crate) use reindex::{Lookup, NO_RANK, Reindex};
pub(crate) use rolling::Rolling;
pub(crate) use tally::HashAggregate;
pub(crate) use zip::Zip;
