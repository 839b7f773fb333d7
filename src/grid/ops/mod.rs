//! Operations that make a grid of other grids. Each is a source with inputs, so its result gets all
//! that a stored grid gets.

mod averaging;
mod concat;
pub(crate) mod contraction;
mod diagonals;
mod hash_aggregate;
mod interpolate;
mod rechunk;
mod reduce;
mod reindex;
mod rolling;
pub(crate) mod series;
mod small_table;
mod zip;

pub(crate) use self::averaging::{AveragedVariable, Averaging, Overlaps};
pub(crate) use self::concat::{Branch, Concat};
pub(crate) use self::hash_aggregate::{GroupKey, HashAggregate};
pub(crate) use self::interpolate::{InterpolatedVariable, Interpolation};
pub(crate) use self::rechunk::rechunk_if_needed;
pub(crate) use self::reduce::Reduction;
pub(crate) use self::reindex::{Lookup, NO_RANK, Reindex};
pub(crate) use self::rolling::Rolling;
pub(crate) use self::rolling::frames::Frames;
pub(crate) use self::small_table::SmallTable;
pub(crate) use self::zip::Zip;
