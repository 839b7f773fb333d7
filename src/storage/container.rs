//! The trait for a file that stands for a folder: a zip archive, a NetCDF file, a list of references or a
//! snapshot of a repository.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Debug;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;

use super::{FileRange, FolderEntry, Location, Version};

/// A file whose keys each give bytes that it holds, or a range of another file.
///
/// The methods mirror those of [`Location`]. `location` is the item with that key, for errors.
#[async_trait]
pub(crate) trait Container: Any + Debug + Send + Sync {
    /// The container's file, with the version that it had when it was opened.
    fn file(&self) -> (&Location, &Version);

    /// What the container is, in a few words, such as "a zip archive".
    fn kind(&self) -> &'static str;

    fn is_remote(&self) -> bool {
        self.file().0.is_remote()
    }

    /// Whether an item can change while the file stays as it is.
    fn points_elsewhere(&self) -> bool {
        false
    }

    /// An item's version, whose size is that of the stored bytes.
    async fn version(&self, location: &Location, key: &str) -> Result<Option<Version>>;

    async fn read(
        &self,
        location: &Location,
        key: &str,
        part: &FileRange,
    ) -> Result<Option<(Bytes, Version)>>;

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>>;
}

/// The items of a folder, among keys with `/` between their parts.
pub(crate) fn folder_entries<T>(keys: &BTreeMap<String, T>, folder: &str) -> Vec<FolderEntry> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let below = keys.range(prefix.clone()..).map_while(|(key, _)| key.strip_prefix(&prefix));
    let mut items: Vec<_> = below
        .map(|key| key.split_once('/').map_or((key, false), |(name, _)| (name, true)))
        .collect();
    items.dedup();
    items
        .into_iter()
        .map(|(name, is_folder)| FolderEntry { name: name.to_owned(), is_folder })
        .collect()
}
