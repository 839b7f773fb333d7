//! Operations that make a grid of other grids. Each is a source with inputs, so its result gets all
//! that a stored grid gets.

mod diagonals;
mod hash_aggregate;
mod interpolate;
mod reduce;
mod reindex;
mod rolling;
mod small_table;
mod zip;

pub(crate) use reduce::Reduction;
pub(crate) use reindex::{Lookup, NO_RANK, Reindex};
pub(crate) use rolling::Rolling;
pub(crate) use zip::Zip;

pub(crate) use self::hash_aggregate::{GroupKey, HashAggregate};
pub(crate) use self::interpolate::{InterpolatedVariable, Interpolation};
pub(crate) use self::rolling::frames::Frames;
pub(crate) use self::small_table::SmallTable;
