//! Zarr stores, version 2 and 3, read as xarray and zarr-python read them.
//!
//! From the bottom up: [`root`] finds a store in a folder or in a file, [`hierarchy`] finds its arrays and
//! [`metadata`] describes each. [`chunks`] fetches a chunk, [`codec`] and [`element`] turn its bytes into
//! stored values, and [`cf`] into what they mean. [`dataset`] holds the columns that [`pick`] finds in one
//! store, and the inherited coordinates that [`borrow`] adds. [`join`] concatenates stores along the
//! dimension that [`seam`] finds, [`table`] makes a grid of them, and [`tiles`] fills the grid's tiles from
//! chunks, while [`watch`] looks out for changes to a store.

mod borrow;
mod cache;
mod cf;
mod chunks;
mod codec;
mod dataset;
mod element;
mod hierarchy;
mod join;
mod listing;
mod longitudes;
mod marker;
mod metadata;
mod options;
mod pick;
mod root;
mod seam;
mod sets;
mod stores;
mod table;
mod tiles;
mod watch;
mod whole;
pub(crate) mod write;

pub(crate) use self::cache::ChunkCache;
pub(crate) use self::cf::nan_positions;
pub(crate) use self::dataset::{
    ATTRIBUTES_KEY, CALENDAR_KEY, COORDINATE_KEY, FILL_KEY, metadata_of_json,
};
pub(crate) use self::listing::list_arrays;
pub(crate) use self::longitudes::{is_latitude, is_longitude, may_be_longitude};
pub(crate) use self::marker::Marker;
pub(crate) use self::options::ZarrOptions;
pub(crate) use self::root::starts_like_netcdf;
pub(crate) use self::sets::DimensionSet;
pub(crate) use self::stores::Stores;
pub(crate) use self::table::{LEFT_OUT_KEY, arrange_columns, open};
pub(crate) use self::whole::{ArraySummary, StoreArrays};
use super::{json, netcdf};

/// The most dimensions of an array.
const MAX_RANK: usize = 32;

/// The most bytes of one decoded chunk, or of one inner chunk of a shard.
const MAX_CHUNK_BYTES: usize = 1 << 30;

/// The most inner chunks in a shard.
const MAX_SHARD_CHUNKS: usize = 1 << 24;

/// Stores that are opened at the same time.
const STORES_AT_ONCE: usize = 8;

/// The most bytes of a coordinate that is loaded when a table is opened. A larger one is read like a
/// variable.
const MAX_COORDINATE_BYTES: usize = 512 << 20;

/// Whether a name after `FROM` means a Zarr store, or a NetCDF or HDF5 file.
pub(crate) fn looks_like_arrays(name: &str) -> bool {
    netcdf::has_netcdf_extension(name) || looks_like_store(name)
}

/// Whether a name means a Zarr store.
pub(crate) fn looks_like_store(name: &str) -> bool {
    let path = crate::storage::redact(name).to_lowercase();
    let is_named = path
        .split('/')
        .any(|part| [".zarr", ".zarr.zip", ".ozx"].iter().any(|end| part.ends_with(end)));
    let folder = std::path::Path::new(name);
    is_named
        || (name.contains(['/', '.'])
            && ["zarr.json", ".zgroup", ".zarray"].iter().any(|key| folder.join(key).exists()))
}
