//! Files and object stores: finding, reading, writing and caching bytes, and noticing that they changed.

mod address;
mod archive;
mod background;
mod connect;
mod container;
mod disk_cache;
mod local;
mod locker;
mod mapping;
mod opened;
mod pages;
mod paths;
mod place;
mod redact;
mod remote;
mod scratch;
mod shelf;
mod targets;
mod transport;
mod undo;
mod upload;
mod version;
mod write;

use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;

pub(crate) use address::Address;
pub(crate) use archive::Archive;
pub(crate) use background::{Background, STACK_BYTES};
pub(crate) use container::{Container, entries_among};
pub(crate) use disk_cache::DiskCache;
pub(crate) use local::read_exact_at;
pub(crate) use locker::{Deposit, Locker};
#[cfg(feature = "cli")]
pub(crate) use mapping::survive_truncation;
pub(crate) use mapping::{Access, map};
pub(crate) use opened::Opened;
pub(crate) use pages::Pages;
pub(crate) use paths::natural_order;
pub(crate) use place::{Entry, Part, Place};
pub(crate) use redact::redact;
pub(crate) use scratch::{Scratch, ScratchFiles};
pub(crate) use shelf::{Keeper, Shelf, Stamp, checksum, stamp_of};
pub(crate) use targets::Targets;
pub(crate) use undo::Undo;
pub(crate) use upload::Upload;
pub(crate) use version::{FolderId, Version};
pub(crate) use write::{PARTIAL, partial_names, sync_folder};

/// A session's access to local files and object stores.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub runtime: Arc<RuntimeEnv>,
    pub background: Arc<Background>,
    pub opened: Arc<Opened>,
    pub disk: Arc<DiskCache>,
    /// Whether to send unsigned requests; by default, when the environment holds no credentials.
    pub anonymous: Option<bool>,
}

/// Requests that one task keeps in flight to a remote store.
pub(crate) const CONCURRENT_REQUESTS: usize = 16;
