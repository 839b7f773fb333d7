//! `COPY ... STORED AS ZARR`, and `INSERT INTO` a Zarr table.

mod append;
mod arrays;
mod cells;
mod dense;
mod options;
mod spool;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;

pub(super) use self::append::append;
use self::arrays::NewArrays;
use self::cells::ResultCells;
use self::options::ZarrWriteOptions;
use super::inputs::StatementInputs;
use super::staging::StagedFolder;
use crate::formats::zarr::Marker;
use crate::formats::zarr::write::{DraftStore, NewStore, StoreLock, TargetContent};
use crate::query::settings::storage;
use crate::storage::Location;

pub(super) async fn copy(
    state: &SessionState,
    copy: &CopyTo,
    inputs: &StatementInputs,
) -> Result<usize> {
    let options = ZarrWriteOptions::new(&copy.options)?;
    if !copy.partition_by.is_empty() {
        return plan_err!("a Zarr store has no PARTITIONED BY; its chunks divide it");
    }
    let target = storage(state, options.anonymous)?.locate(&copy.output_url)?;
    inputs.check_no_overlap(&target, true)?;
    let is_named_zip = || target.to_string().to_lowercase().ends_with(".zip");
    if target.local_path().map_or_else(is_named_zip, |path| path.is_file()) {
        return Err(target.problem("is a file or a zip archive; a store is written as a folder"));
    }
    if target.local_path().is_some_and(|path| !path.exists()) {
        return write(state, copy, inputs, &options, &target, false).await;
    }
    let lock = StoreLock::take(&target).await?;
    let written = async {
        let replaces = must_replace(&target, &options).await?;
        write(state, copy, inputs, &options, &target, replaces).await
    };
    lock.release(written.await).await
}

/// Whether there is a store to replace. Fails if what is there may not be replaced.
async fn must_replace(target: &Location, options: &ZarrWriteOptions) -> Result<bool> {
    match TargetContent::of(target).await? {
        TargetContent::Nothing => Ok(false),
        TargetContent::Store if options.overwrite => Ok(true),
        TargetContent::Store => Err(target.problem(Marker::advice(target).await.unwrap_or_else(|| {
            "this store exists. OPTIONS (overwrite 'true') replaces it, and INSERT INTO appends to it".to_owned()
        }))),
        TargetContent::Other => Err(target.problem(
            "is a folder that is not a Zarr store, and is never replaced. Write elsewhere",
        )),
    }
}

async fn write(
    state: &SessionState,
    copy: &CopyTo,
    inputs: &StatementInputs,
    options: &ZarrWriteOptions,
    target: &Location,
    replaces: bool,
) -> Result<usize> {
    let cells = ResultCells::of_query(state, &copy.input, options.dims.as_deref()).await?;
    options.check(&cells.dimensions)?;
    let arrays = NewArrays::new(&cells, options)?;
    let store = |root| {
        NewStore::new(
            root,
            options.is_version_2,
            options.compressor,
            inputs.missing_from(&cells.schema),
        )
    };
    if let Some(path) = target.local_path() {
        let staged = StagedFolder::new(path).map_err(|error| target.problem(error))?;
        arrays.write(state, store(target.moved_to(staged.path())?)).await?;
        staged.publish(replaces).map_err(|error| target.problem(error))?;
    } else {
        let draft = DraftStore::begin(target, replaces).await?;
        let written = arrays.write(state, store(draft.root.clone())).await;
        draft.finish(written).await?;
    }
    inputs.warn_of_left_out(&cells.schema, target);
    Ok(cells.rows)
}
