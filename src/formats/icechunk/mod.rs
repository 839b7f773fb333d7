//! Icechunk repositories of format 1 and 2, read as Zarr stores.
//!
//! A [`repository`] leads from a branch or a tag to a snapshot. A [`checkout`] of that is a container: the snapshot has
//! the Zarr documents, and its [`manifests`] say where each chunk is. `icechunk_format` parses each [`file`].

mod checkout;
mod file;
mod history;
mod manifests;
mod repository;
mod virtual_chunks;

use std::path::Path;

use datafusion::common::Result;
use futures::future::join;

pub(crate) use self::checkout::Checkout;
pub(crate) use self::history::list_snapshots;
pub(crate) use self::repository::Revision;
use crate::storage::Location;

pub(crate) const READ_ONLY: &str =
    "Icechunk repositories can only be read. COPY to a Zarr store or a NetCDF file elsewhere";

pub(crate) fn is_local_repository(folder: &Path) -> bool {
    folder.join("snapshots").is_dir()
        && (folder.join("repo").is_file() || folder.join("refs").is_dir())
}

/// Whether a folder or a prefix is a repository. Format 2 has the file `repo`, and format 1 always has a branch `main`.
pub(crate) async fn is_repository(location: &Location) -> bool {
    let has = async |key| matches!(location.child(key).version().await, Ok(Some(_)));
    match location.local_path() {
        Some(folder) => is_local_repository(folder),
        None => join(has("repo"), has("refs/branch.main/ref.json")).await != (false, false),
    }
}

pub(crate) async fn expect_repository(location: &Location) -> Result<()> {
    if is_repository(location).await {
        return Ok(());
    }
    if location.is_remote() {
        // A store that cannot be reached has an error of its own.
        location.child("repo").version().await?;
    }
    Err(location.problem("is no Icechunk repository, and so has no branches, tags or snapshots"))
}

pub(crate) async fn refuse_writing_to(target: &Location) -> Result<()> {
    if is_repository(target).await { Err(target.problem(READ_ONLY)) } else { Ok(()) }
}

/// Fails for a path that is a repository on this machine, or lies within one.
pub(crate) fn refuse_writing_within(target: &Location) -> Result<()> {
    let folders = target
        .local_path()
        .and_then(|path| path.ancestors().find_map(|known| known.canonicalize().ok()));
    match folders.is_some_and(|folder| folder.ancestors().any(is_local_repository)) {
        true => Err(target.problem(READ_ONLY)),
        false => Ok(()),
    }
}
