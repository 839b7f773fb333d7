//! Zarr stores, version 2 and 3, as zarr-python reads and writes them.
//!
//! [`hierarchy`] finds a store's arrays and [`metadata`] describes each. [`chunks`] fetches a chunk, and
//! [`codec`] and [`element`] turn its bytes into stored values. What the arrays mean together is the matter
//! of [`dataset`](super::dataset).

pub(super) mod chunks;
mod codec;
pub(crate) mod element;
pub(super) mod hierarchy;
pub(super) mod marker;
pub(super) mod metadata;
pub(super) mod records;
pub(crate) mod write;

pub(crate) use self::marker::Marker;
use super::json;

/// The most dimensions of an array.
const MAX_RANK: usize = 32;

/// The most bytes of one decoded chunk, or of one inner chunk of a shard.
pub(super) const MAX_CHUNK_BYTES: usize = 1 << 30;

/// The most inner chunks in a shard.
const MAX_SHARD_CHUNKS: usize = 1 << 24;
