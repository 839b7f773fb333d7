//! Puts an export's arrays into a new Zarr store, and that into its place.

use datafusion::common::Result;

use super::ArrayExport;
use crate::export::staging::StagedFolder;
use crate::formats::icechunk;
use crate::formats::zarr::Marker;
use crate::formats::zarr::write::{DraftStore, NewStore, StoreLock, TargetContent};
use crate::storage::Location;

pub(super) async fn copy(export: &ArrayExport<'_>) -> Result<usize> {
    let target = &export.target;
    let is_named_zip = || target.to_string().to_lowercase().ends_with(".zip");
    if target.local_path().map_or_else(is_named_zip, |path| path.is_file()) {
        return Err(target.problem("is a file or a zip archive; a store is written as a folder"));
    }
    if target.local_path().is_some_and(|path| !path.exists()) {
        return write(export, false).await;
    }
    icechunk::refuse_writing_to(target).await?;
    let lock = StoreLock::take(target).await?;
    let written =
        async { write(export, must_replace(target, export.options.overwrite).await?).await };
    lock.release(written.await).await
}

/// Whether there is a store to replace. Fails if what is there may not be replaced.
async fn must_replace(target: &Location, may_overwrite: bool) -> Result<bool> {
    match TargetContent::of(target).await? {
        TargetContent::Nothing => Ok(false),
        TargetContent::Store if may_overwrite => Ok(true),
        TargetContent::Store => Err(target.problem(Marker::advice(target).await.unwrap_or_else(|| {
            "this store exists. OPTIONS (overwrite 'true') replaces it, and INSERT INTO appends to it".to_owned()
        }))),
        TargetContent::Other => Err(target.problem(
            "is a folder that is not a Zarr store, and is never replaced. Write elsewhere",
        )),
    }
}

async fn write(export: &ArrayExport<'_>, replaces: bool) -> Result<usize> {
    let (ArrayExport { options, target, .. }, arrays) = (export, export.arrays().await?);
    let write_at = async |root| {
        let mut store = NewStore::new(root, options.is_version_2, options.compressor);
        arrays.write(&mut store).await?;
        store.finish(arrays.group_attributes()).await
    };
    if let Some(path) = target.local_path() {
        let staged = StagedFolder::new(path).map_err(|error| target.problem(error))?;
        write_at(target.moved_to(staged.path())?).await?;
        staged.publish(replaces).map_err(|error| target.problem(error))?;
    } else {
        let draft = DraftStore::begin(target, replaces).await?;
        let written = write_at(draft.root.clone()).await;
        draft.finish(written).await?;
    }
    Ok(arrays.finish())
}
