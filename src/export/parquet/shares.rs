//! A folder of Parquet files on a cluster: each share of the rows is written by its executor.
//!
//! A share's file has a fixed name and appears in one step, so a share that is run twice, after its
//! executor was lost, leaves one file. The folder is published only when every share has reported.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema};

use datafusion::common::{Result, internal_err};
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;

use datafusion::logical_expr::dml::CopyTo;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};

use super::folder::{files_below, publish, stage};
use super::options::WriteOptions;
use crate::export::written_rows;
use crate::formats::storage::{Address, PARTIAL, Place};
use crate::query::grid_rows::GridRows;
use crate::query::session::storage;
use crate::query::shares::{self, Part, Share, Shares, Task};
use crate::query::{Batches, RowTable};

/// A large table gets files of about this many rows, up to [`MAX_FILES`].
const FILE_ROWS: usize = 1 << 27;
const MAX_FILES: usize = 4096;

pub(crate) const WRITE: Task = Task { name: "write", run: |share| write(share).boxed() };

#[derive(Serialize, Deserialize)]
struct Files {
    folder: Address,
    /// What comes before and after a share's number in its file's name.
    affixes: (String, String),
    options: HashMap<String, String>,
}

impl Files {
    fn name(&self, share: usize) -> String {
        format!("{}_{share:04}{}", self.affixes.0, self.affixes.1)
    }
}

async fn write(share: Share) -> Result<Batches> {
    let files: Files = share.arguments()?;
    let folder = storage(&share.state, None)?.place_at(&files.folder)?;
    // Making it would put the file where nobody looks.
    if folder.local_path().is_some_and(|path| !path.is_dir()) {
        return Err(folder
            .problem("an executor does not see this folder. It must be on a shared file system"));
    }
    let (format, input) =
        (format_as_file_type(Arc::new(ParquetFormatFactory::new())), share.inputs[0].clone());
    let copy =
        CopyTo::new(Arc::new(input), String::new(), Vec::new(), format, files.options.clone());
    let rows = GridRows::of(&share.state, &copy.input).await?;
    let options = WriteOptions::new(&share.state, &copy, rows.as_ref())?;
    let count = super::write_file(
        &share.state,
        &copy,
        rows,
        &options,
        &folder.child(&files.name(share.number)),
    )
    .await?;
    let count = Arc::new(UInt64Array::from(vec![count as u64])) as ArrayRef;
    Ok(stream::iter([Ok(RecordBatch::try_from_iter([("rows", count)])?)]).boxed())
}

/// Empty unless each row of the query comes from one row of one of our tables.
async fn parts(
    state: &SessionState,
    copy: &CopyTo,
    rows: Option<&GridRows>,
    wanted: usize,
) -> Result<Vec<Part>> {
    if let Some(GridRows { grid, selection, .. }) = rows {
        let layout = grid.layout(&grid.variables(0..grid.schema().fields().len()));
        let most = wanted.max((selection.cells() / FILE_ROWS).min(MAX_FILES));
        return Ok(if selection.cells() == 0 {
            Vec::new()
        } else {
            shares::cut(selection, &layout, most)
        });
    }
    let plan = state.optimize(&copy.input)?;
    let table = shares::only_table(&plan).and_then(|scan| source_as_provider(&scan.source).ok());
    let Some(table) = table.filter(|table| table.is::<RowTable>()) else { return Ok(Vec::new()) };
    let scan = shares::scan_apart(table.as_ref(), state, None, &[], None).await?;
    let count = scan.output_partitioning().partition_count();
    Ok((0..count).map(|number| Part::Partition { number, of: wanted }).collect())
}

/// `None` if the statement is not on a cluster, or cannot be cut into shares.
pub(super) async fn copy(
    state: &SessionState,
    copy: &CopyTo,
    rows: Option<&GridRows>,
    target: &Place,
) -> Result<Option<usize>> {
    let is_plain = copy.partition_by.is_empty() && target.address().is_some();
    let Some(wanted) = shares::wanted(state).filter(|_| is_plain) else { return Ok(None) };
    let parts = parts(state, copy, rows, wanted).await?;
    if parts.is_empty() {
        return Ok(None);
    }
    let failed = |error: std::io::Error| target.problem(error);
    let (staged, folder) = stage(target)?;
    let Some(address) = folder.address() else { return Ok(None) };
    let ending = if staged.is_some() { PARTIAL } else { ".parquet" };
    let affixes = (Alphanumeric.sample_string(&mut rand::rng(), 16), ending.to_owned());
    let files = Files { folder: address, affixes, options: copy.options.clone() };
    let written: Vec<_> = (0..parts.len()).map(|share| folder.child(&files.name(share))).collect();

    let schema = Arc::new(Schema::new(vec![Field::new("rows", DataType::UInt64, false)]));
    let shares = Shares::new(state, WRITE, &files, &[&copy.input], parts, schema)?;
    let reports = async { shares.run(state).await?.try_collect::<Vec<_>>().await }.await;
    if reports.is_err() && staged.is_none() {
        stream::iter(&written)
            .for_each_concurrent(16, async |file| drop(file.remove().await))
            .boxed()
            .await;
    }
    let reports = reports?;
    let reported: usize = reports.iter().map(RecordBatch::num_rows).sum();
    if reported != written.len() {
        return internal_err!("{reported} of {} shares have reported", written.len());
    }
    if let Some((staged, path)) = staged.zip(target.local_path()) {
        let written: Vec<_> =
            written.iter().filter_map(Place::local_path).map(Into::into).collect();
        // What a lost executor had begun.
        for file in files_below(staged.path())
            .map_err(failed)?
            .iter()
            .filter(|file| !written.contains(*file))
        {
            let _ = std::fs::remove_file(file);
        }
        publish(staged, written, path).map_err(failed)?;
    }
    Ok(Some(written_rows(&reports) as usize))
}
