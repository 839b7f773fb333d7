//! Notices that a store changes while a statement reads it.
//!
//! A store has no version of its own, and a chunk that has been removed looks like one that was
//! never written. So these are taken for signs of another version, unless an append explains them:
//!
//! | Sign | On a file system | In an object store |
//! |---|---|---|
//! | A chunk was written | Its time is after the statement's start | The same |
//! | A chunk was removed | Its folder's time is | The array's metadata is another |
//! | The array was replaced | Its folder is another | The first chunk that was read is another |

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use datafusion::common::Result;
use datafusion::error::DataFusionError;
use parking_lot::Mutex;
use serde_json::Value;

use super::open::{Dataset, Member};
use crate::formats::json;
use crate::formats::zarr::marker::Marker;
use crate::storage::{Location, Version};

/// xarray may write a variable again just before it lengthens the others.
const WAITS_FOR_GROWTH: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(50), Duration::from_millis(300)];

/// One array of one store.
#[derive(Clone, Copy)]
pub(super) struct WatchedArray<'a> {
    /// The numbers of the store and of the variable.
    pub key: (usize, usize),
    pub dataset: &'a Dataset,
    pub member: &'a Member,
}

pub(super) struct ChangeDetector {
    /// When the table was last seen to match its stores.
    since: SystemTime,
    seen: Mutex<HashMap<(usize, usize), RemoteReads>>,
    /// For each store that is being appended to, the dimensions that grow.
    growth: Mutex<HashMap<usize, Vec<String>>>,
}

/// What has been read of a remote array.
#[derive(Clone, Default)]
struct RemoteReads {
    first: Option<(Location, Version, Vec<usize>)>,
    has_gaps: bool,
    /// When the last whole check began that found no change. It is locked during a check.
    confirmed: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

impl ChangeDetector {
    pub fn new(since: SystemTime) -> Self {
        Self { since, seen: Mutex::default(), growth: Mutex::default() }
    }

    /// Looks at the chunk with these indices, which was found in `file` or is absent.
    pub async fn check_chunk(
        &self,
        array: WatchedArray<'_>,
        indices: &[usize],
        file: &Location,
        version: Option<&Version>,
    ) -> Result<()> {
        if let Some(container) = file.container() {
            let is_new = container.points_elsewhere()
                && version.is_some_and(|version| self.is_new(array, version));
            return if is_new { Err(changed(file)) } else { Ok(()) };
        }
        if file.is_remote() {
            let mut seen = self.seen.lock();
            let seen = seen.entry(array.key).or_default();
            seen.has_gaps |= version.is_none();
            if let Some(version) = version.filter(|_| seen.first.is_none()) {
                seen.first = Some((file.clone(), version.clone(), indices.to_vec()));
            }
        }
        let is_sound = match version {
            Some(version) => {
                !self.is_new(array, version) || self.is_appended(array, indices).await?
            }
            None if file.ancestor_version().is_some_and(|folder| self.is_new(array, &folder)) => {
                !self.growth(array).await?.is_empty()
            }
            None => true,
        };
        if is_sound { Ok(()) } else { Err(changed(file)) }
    }

    /// Fails unless the chunks so far were those of the array that the table has. If they were all
    /// fetched at once, one of them need not be looked at again.
    pub async fn confirm(&self, array: WatchedArray<'_>, at_once: bool) -> Result<()> {
        let Member { location, folder, .. } = array.member;
        if !location.is_remote() {
            return if location.folder_id() == *folder { Ok(()) } else { Err(changed(location)) };
        }
        // One check serves all the tiles that arrived before it began.
        let (arrived, confirmed) =
            (Instant::now(), self.seen.lock().entry(array.key).or_default().confirmed.clone());
        let mut confirmed = confirmed.lock().await;
        if confirmed.is_none_or(|began| began <= arrived) {
            let began = Instant::now();
            self.check_remote(array, at_once).await?;
            *confirmed = Some(began).filter(|_| !at_once);
        }
        Ok(())
    }

    async fn check_remote(&self, array: WatchedArray<'_>, at_once: bool) -> Result<()> {
        let Member { location, metadata_version, .. } = array.member;
        let RemoteReads { first, has_gaps, .. } =
            self.seen.lock().get(&array.key).cloned().unwrap_or_default();
        if let Some((file, version, indices)) = first.filter(|_| !at_once)
            && !self.is_same(array, &file, Some(&version)).await?
            && !self.is_appended(array, &indices).await?
        {
            return Err(changed(&file));
        }
        if let Some((document, version)) = metadata_version.as_ref().filter(|_| has_gaps)
            && !self.is_same(array, document, version.as_ref()).await?
            && self.growth(array).await?.is_empty()
        {
            return Err(changed(location));
        }
        Ok(())
    }

    /// Whether a file was written since the table was last checked. Where the storage's clock is ahead of
    /// ours, the time of the array's metadata shows that.
    fn is_new(&self, array: WatchedArray, version: &Version) -> bool {
        let described =
            array.member.metadata_version.as_ref().and_then(|(_, version)| version.as_ref());
        version.is_newer_than(
            described.map_or(self.since, |metadata| metadata.written().max(self.since)),
        )
    }

    async fn is_same(
        &self,
        array: WatchedArray<'_>,
        file: &Location,
        was: Option<&Version>,
    ) -> Result<bool> {
        let now = file.version().await?;
        Ok(now.as_ref() == was && now.is_none_or(|now| !self.is_new(array, &now)))
    }

    /// Whether an append explains a new chunk. An append fills up the last chunks, and may write again an
    /// array that does not grow.
    async fn is_appended(&self, array: WatchedArray<'_>, indices: &[usize]) -> Result<bool> {
        let Member { dims, info, access, .. } = array.member;
        let (Ok(shape), Ok((chunking, _))) = (info.shape(), access) else { return Ok(false) };
        let has_room = |dim: usize| {
            let len = chunking.file_len(dim);
            (indices[dim] * chunking.chunk[dim] / len + 1) * len > shape[dim]
        };
        let is_spared =
            |growing: &String| dims.iter().position(|dim| dim == growing).is_none_or(has_room);
        if !array.dataset.dims.iter().any(|dim| is_spared(&dim.name)) {
            return Ok(false);
        }
        Ok(self.growth(array).await?.iter().any(is_spared))
    }

    async fn growth(&self, array: WatchedArray<'_>) -> Result<Vec<String>> {
        for wait in WAITS_FOR_GROWTH {
            if let Some(known) = self.growth.lock().get(&array.key.0) {
                return Ok(known.clone());
            }
            if !wait.is_zero() {
                tokio::time::sleep(wait).await;
            }
            let growing = growing_dims(array.dataset).await?;
            if !growing.is_empty() {
                self.growth.lock().insert(array.key.0, growing.clone());
                return Ok(growing);
            }
        }
        Ok(Vec::new())
    }
}

fn changed(location: &Location) -> DataFusionError {
    location.problem(crate::errors::CHANGED_DURING_STATEMENT)
}

/// The dimensions that an append is lengthening: ours set a marker first, and xarray's lengthen an array
/// first. Empty if an array has changed in any other way.
async fn growing_dims(dataset: &Dataset) -> Result<Vec<String>> {
    let marker = Marker::read(&dataset.location).await.ok().flatten();
    let mut growing = marker.map(|marker| marker.growing(dataset)).unwrap_or_default();
    for member in dataset.members.iter().filter(|member| member.access.is_ok()) {
        let now = json::read(&member.array_document()).await.ok().flatten().unwrap_or_default();
        let (old, new) = (member.info.stored_shape(), json::lengths(&now["shape"]));
        let (Ok(old), Some(new)) = (old, new) else { return Ok(Vec::new()) };
        let is_alike = |key: &&str| now[key] == *member.info.field(key) || now[key] == Value::Null;
        if old.len() != new.len()
            || old.iter().zip(&new).any(|(old, new)| new < old)
            || !["chunks", "chunk_grid", "dtype", "data_type"].iter().all(is_alike)
        {
            return Ok(Vec::new());
        }
        let longer = member.dims.iter().enumerate().filter(|(dim, _)| new[*dim] > old[*dim]);
        growing.extend(longer.map(|(_, name)| name.clone()));
    }
    Ok(growing)
}
