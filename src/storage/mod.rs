//! Files and object stores: finding, reading, writing and caching bytes, and noticing that they changed.

mod address;
mod background_runtime;
pub(crate) mod cache;
mod cleanup;
mod connect;
mod container;
mod local;
mod location;
mod manifest_targets;
mod memory_map;
mod opened_files;
mod paged_file;
mod paths;
mod redact;
mod remote;
mod reused_buffer;
mod scratch;
mod sightings;
mod template;
mod transport;
mod unranged;
mod upload;
mod version;
mod write;
mod zip_container;

use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use address::Address;
#[cfg(any(feature = "cli", feature = "cluster"))]
pub(crate) use address::scheduler_address;
pub(crate) use container::{Container, folder_entries};
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::runtime_env::RuntimeEnv;
pub(crate) use local::{host_name, read_exact_at};
pub(crate) use paths::{Keyed, natural_order};
pub(crate) use redact::redact;
pub(crate) use scratch::{ScratchFile, ScratchFileFactory, explain_scratch_error};
pub(crate) use template::{Template, in_two_ways, leading_key};
pub(crate) use upload::Upload;
pub(crate) use version::{FolderId, Version};
pub(crate) use write::{PARTIAL_SUFFIX, partial_names, sync_folder};

pub(crate) use self::background_runtime::{BackgroundRuntime, STACK_BYTES};
pub(crate) use self::cache::disk::DiskCache;
pub(crate) use self::cache::memory::{ChunkKey, MemoryCache};
pub(crate) use self::cache::session::{
    SessionCache, StatementCache, VersionStamp, checksum, stamp_of,
};
pub(crate) use self::cache::spill::{SpillStore, SpillableArray};
pub(crate) use self::cleanup::{CleanupGuard, is_cleaning_up};
pub(crate) use self::location::{FileRange, FolderEntry, Location};
pub(crate) use self::manifest_targets::TargetResolver;
pub(crate) use self::memory_map::{Access, has_many_maps, map, survive_truncation};
pub(crate) use self::opened_files::{KeepsMaps, OpenedFiles};
pub(crate) use self::paged_file::PagedFile;
pub(crate) use self::reused_buffer::ReusedBuffer;
pub(crate) use self::sightings::Sightings;
pub(crate) use self::zip_container::ZipContainer;

/// A session's access to local files and object stores.
#[derive(Clone, Debug)]
pub(crate) struct Storage {
    pub runtime: Arc<RuntimeEnv>,
    pub background: Arc<BackgroundRuntime>,
    pub opened: Arc<OpenedFiles>,
    pub disk_cache: Arc<DiskCache>,
    pub sightings: Arc<Sightings>,
    /// When the statement began that this access serves.
    pub statement_start: Option<SystemTime>,
    /// Whether to send unsigned requests; by default, when the environment holds no credentials.
    pub anonymous: Option<bool>,
}

impl Storage {
    /// Reserves memory for what is loaded from a file, before it is.
    pub fn reserve(&self, file: &Location, bytes: usize) -> Result<MemoryReservation> {
        let held = MemoryConsumer::new(format!("latticeql loading {file}"))
            .register(&self.runtime.memory_pool);
        held.try_grow(bytes).map(|()| held)
    }
}

/// Requests that one task keeps in flight to a remote store.
pub(crate) const CONCURRENT_REQUESTS: usize = 16;
