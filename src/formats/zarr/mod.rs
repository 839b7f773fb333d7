//! Zarr stores, version 2 and 3, read as xarray and zarr-python read them.
//!
//! From the bottom up: [`hierarchy`] finds the arrays and [`metadata`] describes each. [`chunks`]
//! fetches a chunk, [`codec`] and [`element`] turn its bytes into stored values, and [`cf`] into
//! what they mean. [`dataset`] picks one store's columns, to which [`borrow`] adds coordinates.
//! [`join`] fits stores together, [`table`] makes a grid of them, and [`reader`] fills the grid's
//! tiles from chunks.

mod assemble;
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
mod metadata;
mod reader;
mod sharing;
mod table;
pub(crate) mod write;

use datafusion::common::Result;

pub(crate) use self::cache::ChunkCache;
pub(crate) use self::dataset::{ATTRIBUTES_KEY, CALENDAR_KEY, COORDINATE_KEY};
pub(crate) use self::listing::list_arrays;
pub(crate) use self::reader::Stores;
pub(crate) use self::table::{LEFT_OUT_KEY, open};
use super::options::Options;

/// The most dimensions of an array.
const MAX_RANK: usize = 32;

/// The most bytes of one decoded chunk, or of one inner chunk of a shard.
const MAX_CHUNK_BYTES: usize = 1 << 30;

/// The most inner chunks in a shard.
const MAX_SHARD_CHUNKS: usize = 1 << 24;

/// The most bytes of a metadata document.
const MAX_METADATA_BYTES: u64 = 256 << 20;

/// The longest coordinate that is loaded when a table is opened. A longer one is read like a variable.
const MAX_COORDINATE_LEN: usize = 1 << 26;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct ZarrOptions {
    pub group: String,
    pub variables: Option<Vec<String>>,
    pub concat_dim: Option<String>,
    pub indices: bool,
    pub decode: bool,
    pub consolidated: bool,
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
        })
    }
}

/// Whether a name after `FROM` means a Zarr store.
pub(crate) fn looks_like_store(name: &str) -> bool {
    let path = super::storage::redact(name).to_lowercase();
    let is_named = path
        .split('/')
        .any(|part| [".zarr", ".zarr.zip", ".ozx"].iter().any(|end| part.ends_with(end)));
    let folder = std::path::Path::new(name);
    is_named
        || (name.contains(['/', '.'])
            && ["zarr.json", ".zgroup", ".zarray"].iter().any(|key| folder.join(key).exists()))
}
