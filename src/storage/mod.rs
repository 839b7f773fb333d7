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

pub(crate) use address::Address;
pub(crate) use archive::ZipContainer;
pub(crate) use background::{BackgroundRuntime, STACK_BYTES};
pub(crate) use container::{Container, folder_entries};
use datafusion::execution::runtime_env::RuntimeEnv;
pub(crate) use disk_cache::DiskCache;
pub(crate) use local::read_exact_at;
pub(crate) use locker::{SpillStore, SpillableArray};
#[cfg(feature = "cli")]
pub(crate) use mapping::survive_truncation;
pub(crate) use mapping::{Access, map};
pub(crate) use opened::OpenedFiles;
pub(crate) use pages::PagedFile;
pub(crate) use paths::natural_order;
pub(crate) use place::{FileRange, FolderEntry, Location};
pub(crate) use redact::redact;
pub(crate) use scratch::{ScratchFile, ScratchFileFactory};
pub(crate) use shelf::{SessionCache, StatementCache, VersionStamp, checksum, stamp_of};
pub(crate) use targets::TargetResolver;
pub(crate) use undo::CleanupGuard;
pub(crate) use upload::Upload;
pub(crate) use version::{FolderId, Version};
pub(crate) use write::{PARTIAL_SUFFIX, partial_names, sync_folder};

/// A session's access to local files and object stores.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub runtime: Arc<RuntimeEnv>,
    pub background: Arc<BackgroundRuntime>,
    pub opened: Arc<OpenedFiles>,
    pub disk_cache: Arc<DiskCache>,
    /// Whether to send unsigned requests; by default, when the environment holds no credentials.
    pub anonymous: Option<bool>,
}

/// Requests that one task keeps in flight to a remote store.
pub(crate) const CONCURRENT_REQUESTS: usize = 16;
