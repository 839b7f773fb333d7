//! Puts a new store into an object store, which cannot rename.
//!
//! A first version is written in place. A replacement is written beside the old one, and copied
//! over it only when it is whole. Metadata is removed first and written last, so a mix never opens.

use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::lock::LOCK_KEY;
use crate::errors::message;
use crate::formats::zarr::marker::{MARKER_KEY, Marker, staging_prefix};
use crate::storage::{CONCURRENT_REQUESTS, CleanupGuard, Location};

/// The documents by which a reader opens a group or an array.
const ENTRY_DOCUMENTS: [&str; 4] = ["zarr.json", ".zmetadata", ".zgroup", ".zarray"];

/// How the names of a writer's own objects start.
const WRITER_PREFIX: &str = ".latticeql-";

/// What a folder or a prefix holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TargetContent {
    /// Nothing at all, or what is left of a store that was never finished.
    Nothing,
    Store,
    Other,
}

impl TargetContent {
    pub async fn of(location: &Location) -> Result<Self> {
        let names: Vec<_> = location.entries().await?.into_iter().map(|entry| entry.name).collect();
        let has = |name: &str| names.iter().any(|entry| entry == name);
        Ok(match () {
            () if ENTRY_DOCUMENTS.into_iter().any(has) => Self::Store,
            () if has(MARKER_KEY)
                && location.is_remote()
                && Marker::read(location).await? == Some(Marker::New) =>
            {
                Self::Nothing
            }
            () if has(MARKER_KEY) => Self::Store,
            () if names.iter().all(|name| name == LOCK_KEY) => Self::Nothing,
            () => Self::Other,
        })
    }
}

pub(crate) async fn is_store(location: &Location) -> Result<bool> {
    for key in ENTRY_DOCUMENTS.into_iter().chain([MARKER_KEY]) {
        if location.child(key).version().await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// A store that is being written under its target's lock. It is removed unless it is finished.
pub(crate) struct DraftStore {
    pub root: Location,
    target: Location,
    is_replacement: bool,
    discard: CleanupGuard,
}

impl DraftStore {
    pub async fn begin(target: &Location, is_replacement: bool) -> Result<Self> {
        let root = match is_replacement {
            false => target.clone(),
            // After a kill, one of the two may hold the only whole version.
            true => {
                let ([first, second], marker) = (siblings(target), Marker::read(target).await?);
                if marker == Some(Marker::Replacing(first.file_name().to_owned())) {
                    second
                } else {
                    first
                }
            }
        };
        clear(&root).await?;
        let draft = root.clone();
        let discard = CleanupGuard::new(async move {
            clear(&draft).await?;
            Marker::remove(&draft).await
        });
        if !is_replacement {
            Marker::New.put(target).await?;
        }
        Ok(Self { root, target: target.clone(), is_replacement, discard })
    }

    pub async fn finish(self, written: Result<()>) -> Result<()> {
        let Self { root, target, is_replacement, discard } = self;
        discard.run_if_failed(written).await?;
        if !is_replacement {
            return Marker::remove(&target).await;
        }
        replace(&target, &root).await.map_err(|error| {
            target.problem(format!(
                "could not be replaced: {}. The new version is whole at {root}",
                message(&error)
            ))
        })?;
        for sibling in siblings(&target) {
            clear(&sibling).await?;
        }
        Ok(())
    }
}

fn siblings(target: &Location) -> [Location; 2] {
    [1, 2].map(|number| {
        staging_prefix(target).child(&format!("{WRITER_PREFIX}{number}.{}", target.file_name()))
    })
}

async fn replace(target: &Location, new: &Location) -> Result<()> {
    let stages = stages(new).await?;
    Marker::Replacing(new.file_name().to_owned()).put(target).await?;
    clear(target).await?;
    for keys in stages {
        let copy = |key: String| async move { new.child(&key).copy_to(&target.child(&key)).await };
        stream::iter(keys)
            .map(copy)
            .buffer_unordered(CONCURRENT_REQUESTS)
            .try_collect::<()>()
            .await?;
    }
    Marker::remove(target).await
}

async fn clear(root: &Location) -> Result<()> {
    for keys in stages(root).await?.into_iter().rev() {
        root.remove_all(keys).await?;
    }
    Ok(())
}

/// A store's keys in the order of writing: chunks and attributes, then each level's entry documents from
/// the deepest up.
async fn stages(root: &Location) -> Result<Vec<Vec<String>>> {
    let stage = |key: &String| {
        let is_entry_document =
            key.rsplit('/').next().is_some_and(|name| ENTRY_DOCUMENTS.contains(&name));
        is_entry_document.then(|| std::cmp::Reverse(key.matches('/').count()))
    };
    let mut keys = root.keys().await?;
    keys.retain(|key| !key.starts_with(WRITER_PREFIX));
    keys.sort_by_key(stage);
    Ok(keys.chunk_by(|a, b| stage(a) == stage(b)).map(<[_]>::to_vec).collect())
}
