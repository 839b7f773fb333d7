//! Zarr stores, version 2 and 3, read as xarray and zarr-python read them.
//!
//! From the bottom up: [`hierarchy`] finds the arrays and [`metadata`] describes each. [`chunks`]
//! fetches a chunk, [`codec`] and [`element`] turn its bytes into stored values, and [`cf`] into
//! what they mean. [`dataset`] holds the columns that [`pick`] finds in one store, and the coordinates
//! that [`borrow`] adds.
//! [`join`] fits stores together, [`table`] makes a grid of them, and [`tiles`] fills the grid's
//! tiles from chunks, under [`watch`].

mod borrow;
mod cache;
mod cf;
mod chunks;
mod codec;
mod dataset;
mod element;
mod hierarchy;
mod join;
mod json;
mod listing;
mod marker;
mod metadata;
mod pick;
mod stores;
mod table;
mod tiles;
mod watch;
pub(crate) mod write;

use datafusion::common::{Result, plan_err};

pub(crate) use self::cache::ChunkCache;
pub(crate) use self::cf::nans;
pub(crate) use self::dataset::{
    ATTRIBUTES_KEY, CALENDAR_KEY, COORDINATE_KEY, FILL_KEY, metadata_of_json,
};
pub(crate) use self::listing::list_arrays;
pub(crate) use self::marker::Marker;
pub(crate) use self::stores::Stores;
pub(crate) use self::table::{LEFT_OUT_KEY, arrange, open};
use super::options::Options;
use crate::storage::Place;

/// The most dimensions of an array.
const MAX_RANK: usize = 32;

/// The most bytes of one decoded chunk, or of one inner chunk of a shard.
const MAX_CHUNK_BYTES: usize = 1 << 30;

/// The most inner chunks in a shard.
const MAX_SHARD_CHUNKS: usize = 1 << 24;

/// The most bytes of a metadata document.
const MAX_METADATA_BYTES: u64 = 256 << 20;

/// The most bytes of a coordinate that is loaded when a table is opened. A larger one is read like a
/// variable.
const MAX_COORDINATE_BYTES: usize = 512 << 20;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct ZarrOptions {
    pub group: String,
    pub variables: Option<Vec<String>>,
    pub concat_dim: Option<String>,
    pub indices: bool,
    pub decode: bool,
    pub consolidated: bool,
    /// The HTTP status, beside 404, with which the server answers for a file that it does not have.
    #[serde(default)]
    pub absent_status: Option<u32>,
}

impl Default for ZarrOptions {
    fn default() -> Self {
        Self {
            group: String::new(),
            variables: None,
            concat_dim: None,
            indices: false,
            decode: true,
            consolidated: true,
            absent_status: None,
        }
    }
}

impl ZarrOptions {
    pub fn take_from(options: &mut Options) -> Result<Self> {
        Ok(Self {
            group: options.take("group")?.unwrap_or_default(),
            variables: options.take("variables")?,
            concat_dim: options.take("concat_dim")?,
            indices: options.take("indices")?.unwrap_or(false),
            decode: options.take("decode")?.unwrap_or(true),
            consolidated: options.take("consolidated")?.unwrap_or(true),
            absent_status: options.take("absent_status")?,
        })
    }

    /// The place of a store, read as these options say.
    fn apply_to(&self, store: Place) -> Result<Place> {
        match self.absent_status {
            None | Some(404) => Ok(store),
            Some(403) => Ok(store.with_forbidden_absent()),
            Some(other) => plan_err!("absent_status may be 403 or 404, and not {other}"),
        }
    }
}

/// Whether a name after `FROM` means a Zarr store.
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
