//! The session cache: what a session has worked out from files, kept while they are unchanged.

use std::any::{Any, TypeId};
use std::fmt::Write;
use std::num::NonZeroUsize;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use lru::LruCache;
use md5::{Digest, Md5};
use parking_lot::Mutex;

use super::memory::MemoryCache;
use super::spill::SpillStore;
use crate::storage::{CONCURRENT_REQUESTS, Location, Version};

/// The number of entries is limited because each may hold a file open.
const MAX_ENTRIES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

type StatementTime = Option<DateTime<Utc>>;
type Checksum = [u8; 16];

/// An LRU cache with one value of each type under each name.
#[derive(Debug)]
pub(crate) struct SessionCache {
    entries: Mutex<LruCache<(TypeId, Checksum), Entry>>,
}

#[derive(Debug)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    opened: Checksum,
    stamp: VersionStamp,
    /// The last statement that has found it valid.
    checked: StatementTime,
}

/// A digest of some files' versions, or `None` if a change to them could go unnoticed.
pub(crate) type VersionStamp = Option<Checksum>;

impl Default for SessionCache {
    fn default() -> Self {
        Self { entries: Mutex::new(LruCache::new(MAX_ENTRIES)) }
    }
}

impl SessionCache {
    pub fn clear(&self) {
        self.entries.lock().clear();
    }
}

/// One statement's handle on the session cache.
#[derive(Clone, Debug)]
pub(crate) struct StatementCache {
    pub session_cache: Arc<SessionCache>,
    pub memory: Arc<MemoryCache>,
    pub statement: StatementTime,
}

impl StatementCache {
    pub fn spill_store(&self) -> SpillStore {
        SpillStore::new(self.memory.clone())
    }

    /// The value for some files, or a new one if they have changed. `options` say how they are read.
    pub async fn for_files<T: Any + Default + Send + Sync>(
        &self,
        files: &[(Location, Version)],
        options: &str,
    ) -> Result<Arc<T>> {
        let (mut name, mut opened) = (options.to_owned(), String::new());
        for (location, version) in files {
            let _ = writeln!(name, "{} {location}", location.identity());
            let _ = writeln!(opened, "{}", version.identity());
        }
        let locations = files.iter().map(|(location, _)| location.clone()).collect();
        self.get(&name, &opened, stamp_of(locations)).await
    }

    /// The cached value under `name`, or a new one if its files have changed. `opened` is the version that
    /// the caller reads, and `current_stamp` is awaited once in a statement.
    pub async fn get<T: Any + Default + Send + Sync>(
        &self,
        name: &str,
        opened: &str,
        current_stamp: impl Future<Output = Result<VersionStamp>>,
    ) -> Result<Arc<T>> {
        let (key, opened) = ((TypeId::of::<T>(), checksum(name)), checksum(opened));
        let value_if_valid = |entry: &mut Entry, stamp: VersionStamp| {
            let is_checked = self.statement.is_some() && entry.checked == self.statement;
            let is_unchanged = stamp.is_some() && entry.stamp == stamp;
            (entry.opened == opened && (is_checked || is_unchanged)).then(|| {
                entry.checked = self.statement;
                entry.value.clone().downcast().ok()
            })?
        };
        if let Some(value) = self
            .session_cache
            .entries
            .lock()
            .get_mut(&key)
            .and_then(|entry| value_if_valid(entry, None))
        {
            return Ok(value);
        }
        let stamp = current_stamp.await?;
        let mut entries = self.session_cache.entries.lock();
        Ok(entries.get_mut(&key).and_then(|entry| value_if_valid(entry, stamp)).unwrap_or_else(
            || {
                let value = Arc::<T>::default();
                entries.put(
                    key,
                    Entry { value: value.clone(), opened, stamp, checked: self.statement },
                );
                value
            },
        ))
    }
}

pub(crate) fn checksum(text: &str) -> Checksum {
    Md5::digest(text).into()
}

pub(crate) async fn stamp_of(locations: Vec<Location>) -> Result<VersionStamp> {
    let line = |location: Location| async move {
        let version = location.version().await?.filter(Version::is_settled);
        Result::<_>::Ok(version.map(|version| format!("{location} {}\n", version.fingerprint())))
    };
    let lines: Vec<_> =
        stream::iter(locations).map(line).buffered(CONCURRENT_REQUESTS).try_collect().await?;
    let text: Option<String> = lines.into_iter().collect();
    Ok(text.filter(|text| !text.is_empty()).as_deref().map(checksum))
}
