//! Parquet files in a folder, with or without `PARTITIONED BY`. DataFusion writes them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSinkConfig};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::physical_plan::collect;

use super::options::WriteOptions;
use crate::export::staging::StagedFolder;
use crate::export::written_rows;
use crate::formats::storage::{PARTIAL, Place, sync_folder};
use crate::query::in_order_plan;

pub(super) async fn copy(
    state: &SessionState,
    copy: &CopyTo,
    target: &Place,
    options: WriteOptions,
) -> Result<usize> {
    let failed = |error: io::Error| target.problem(error);
    let (staged, folder) = stage(target)?;
    let (store, path) = folder.in_registry(state.runtime_env())?;
    let mut url: url::Url = AsRef::<url::Url>::as_ref(&store).clone();
    url.path_segments_mut()
        .map_err(|()| target.problem("is no folder"))?
        .pop_if_empty()
        .extend(path.parts())
        .push("");
    let config = FileSinkConfig {
        original_url: target.to_string(),
        object_store_url: store,
        file_group: FileGroup::default(),
        table_paths: vec![ListingTableUrl::try_new(url, None)?],
        output_schema: options.schema.clone(),
        table_partition_cols: copy
            .partition_by
            .iter()
            .map(|name| (name.clone(), DataType::Null))
            .collect(),
        insert_op: InsertOp::Append,
        keep_partition_by_columns: options.keeps_partition_columns,
        file_extension: if staged.is_some() { &PARTIAL[1..] } else { "parquet" }.to_owned(),
        file_output_mode: FileOutputMode::Directory,
    };
    let input = in_order_plan(state.create_physical_plan(&copy.input).await?)?;
    let sink = ParquetFormat::new()
        .with_options(options.parquet)
        .create_writer_physical_plan(input, state, config, None)
        .await?;
    let counts = collect(sink, state.task_ctx()).await?;
    if let Some((staged, path)) = staged.zip(target.local_path()) {
        let files = files_below(staged.path()).map_err(failed)?;
        publish(staged, files, path).map_err(failed)?;
    }
    Ok(written_rows(&counts) as usize)
}

/// Where the files of a folder are written: beside it on a file system, and in it elsewhere.
pub(super) fn stage(target: &Place) -> Result<(Option<StagedFolder>, Place)> {
    let Some(path) = target.local_path() else { return Ok((None, target.clone())) };
    let staged = StagedFolder::new(path).map_err(|error| target.problem(error))?;
    let folder = target.moved_to(staged.path())?;
    Ok((Some(staged), folder))
}

/// A new folder appears in one step. To one that has files, the new ones are added, each whole.
pub(super) fn publish(staged: StagedFolder, files: Vec<PathBuf>, target: &Path) -> io::Result<()> {
    files.iter().try_for_each(|file| fs::File::open(file)?.sync_all())?;
    let is_new = target.read_dir().map_or(true, |mut entries| entries.next().is_none());
    for file in files {
        let relative =
            file.strip_prefix(staged.path()).map_err(io::Error::other)?.with_extension("parquet");
        let root = if is_new { staged.path() } else { target };
        let named = root.join(relative);
        named.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(&file, &named)?;
        named
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(root))
            .try_for_each(sync_folder)?;
    }
    if is_new { staged.publish(false) } else { Ok(()) }
}

pub(super) fn files_below(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let path = entry?.path();
        files.extend(if path.is_dir() { files_below(&path)? } else { vec![path] });
    }
    Ok(files)
}
