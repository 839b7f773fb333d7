//! What a session has worked out from files, kept while they are unchanged.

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

use super::locker::{Locker, Room};
use super::{CONCURRENT_REQUESTS, Place, Version};

/// Each may hold a file open.
const ENTRIES: NonZeroUsize = NonZeroUsize::new(64).unwrap();

type Statement = Option<DateTime<Utc>>;
type Checksum = [u8; 16];

/// Has one value of each type under each name. The least recently used goes first.
#[derive(Debug)]
pub(crate) struct Shelf {
    entries: Mutex<LruCache<(TypeId, Checksum), Entry>>,
    pub room: Arc<Room>,
}

#[derive(Debug)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    opened: Checksum,
    stamp: Stamp,
    /// The last statement that has found it valid.
    checked: Statement,
}

/// Changes with some files. `None` if a change could go unnoticed.
pub(crate) type Stamp = Option<Checksum>;

impl Default for Shelf {
    fn default() -> Self {
        Self { entries: Mutex::new(LruCache::new(ENTRIES)), room: Arc::default() }
    }
}

impl Shelf {
    pub fn clear(&self) {
        self.entries.lock().clear();
    }
}

/// One statement's way to the shelf.
#[derive(Clone, Debug)]
pub(crate) struct Keeper {
    pub shelf: Arc<Shelf>,
    pub statement: Statement,
}

impl Keeper {
    pub fn locker(&self) -> Locker {
        Locker::new(self.shelf.room.clone())
    }

    /// The value for some files, or a new one if they have changed. `options` say how they are read.
    pub async fn for_files<T: Any + Default + Send + Sync>(
        &self,
        files: &[(Place, Version)],
        options: &str,
    ) -> Result<Arc<T>> {
        let (mut name, mut opened) = (options.to_owned(), String::new());
        for (place, version) in files {
            let _ = writeln!(name, "{} {place}", place.identity());
            let _ = writeln!(opened, "{}", version.identity());
        }
        let places = files.iter().map(|(place, _)| place.clone()).collect();
        self.get(&name, &opened, stamp_of(places)).await
    }

    /// `opened` is the version that the caller reads, and `now` is awaited once in a statement.
    pub async fn get<T: Any + Default + Send + Sync>(
        &self,
        name: &str,
        opened: &str,
        now: impl Future<Output = Result<Stamp>>,
    ) -> Result<Arc<T>> {
        let (key, opened) = ((TypeId::of::<T>(), checksum(name)), checksum(opened));
        let take = |entry: &mut Entry, stamp: Stamp| {
            let is_checked = self.statement.is_some() && entry.checked == self.statement;
            let is_unchanged = stamp.is_some() && entry.stamp == stamp;
            (entry.opened == opened && (is_checked || is_unchanged)).then(|| {
                entry.checked = self.statement;
                entry.value.clone().downcast().ok()
            })?
        };
        if let Some(value) = self.shelf.entries.lock().get_mut(&key).and_then(|own| take(own, None))
        {
            return Ok(value);
        }
        let stamp = now.await?;
        let mut entries = self.shelf.entries.lock();
        Ok(entries.get_mut(&key).and_then(|own| take(own, stamp)).unwrap_or_else(|| {
            let value = Arc::<T>::default();
            entries
                .put(key, Entry { value: value.clone(), opened, stamp, checked: self.statement });
            value
        }))
    }
}

pub(crate) fn checksum(text: &str) -> Checksum {
    Md5::digest(text).into()
}

pub(crate) async fn stamp_of(places: Vec<Place>) -> Result<Stamp> {
    let line = |place: Place| async move {
        let version = place.version().await?.filter(Version::is_settled);
        Result::<_>::Ok(version.map(|version| format!("{place} {}\n", version.fingerprint())))
    };
    let lines: Vec<_> =
        stream::iter(places).map(line).buffered(CONCURRENT_REQUESTS).try_collect().await?;
    let text: Option<String> = lines.into_iter().collect();
    Ok(text.filter(|text| !text.is_empty()).as_deref().map(checksum))
}
