//! Writes a folder of Parquet files on a cluster: each executor writes its partition of the rows.
//!
//! A partition's file has a fixed name and appears in one step, so a partition that is run twice, after its
//! executor was lost, leaves one file. The folder is published only when every partition has reported.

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
use serde::{Deserialize, Serialize};

use super::ParquetExport;
use crate::export::files::folder::OutputFolder;
use crate::export::written_rows;
use crate::query::bind::grid_rows::GridRows;
use crate::query::bind::view::only_table;
use crate::query::partitioned_task::{PartitionedTask, Portion, Task, TaskInput};
use crate::query::settings::storage;
use crate::query::{Batches, RowTable, partitioned_task};
use crate::storage::Address;

/// A large table gets files of about this many rows, up to [`MAX_FILES`].
const FILE_ROWS: usize = 1 << 27;
const MAX_FILES: usize = 4096;

pub(crate) const WRITE_PARQUET: Task = Task { name: "write", run: |share| write(share).boxed() };

/// The task's arguments: where and how the executors write.
#[derive(Serialize, Deserialize)]
struct WriteArguments {
    folder: Address,
    /// The name of each partition's file.
    names: Vec<String>,
    options: HashMap<String, String>,
}

async fn write(share: TaskInput) -> Result<Batches> {
    let files: WriteArguments = share.arguments()?;
    let folder = storage(&share.state, None)?.locate_address(&files.folder)?;
    // Creating a missing folder would put the file where nobody looks.
    if folder.local_path().is_some_and(|path| !path.is_dir()) {
        return Err(folder
            .problem("an executor does not see this folder. It must be on a shared file system"));
    }
    let (format, input) =
        (format_as_file_type(Arc::new(ParquetFormatFactory::new())), share.inputs[0].clone());
    let copy =
        CopyTo::new(Arc::new(input), String::new(), Vec::new(), format, files.options.clone());
    let columns: Vec<_> = (0..copy.input.schema().fields().len()).collect();
    let format = ParquetExport::new(&share.state, &copy, &[], &columns).await?;
    let file = || folder.child(&files.names[share.number]);
    let count = format.write_query(&share.state, &copy.input, &file, false).await?;
    let count = Arc::new(UInt64Array::from(vec![count as u64])) as ArrayRef;
    Ok(stream::iter([Ok(RecordBatch::try_from_iter([("rows", count)])?)]).boxed())
}

/// Divides a query into partitions. There are none unless each of its rows comes from one row of one of our
/// tables.
async fn parts(
    state: &SessionState,
    copy: &CopyTo,
    rows: Option<&GridRows>,
    wanted: usize,
) -> Result<Vec<Portion>> {
    if let Some(GridRows { grid, selection, .. }) = rows {
        let layout = grid.layout(&grid.variables(0..grid.schema().fields().len()));
        let max_files = wanted.max((selection.cells() / FILE_ROWS).min(MAX_FILES));
        return Ok(if selection.cells() == 0 {
            Vec::new()
        } else {
            partitioned_task::split_selection(selection, &layout, max_files)
        });
    }
    let plan = state.optimize(&copy.input)?;
    let table = only_table(&plan).and_then(|scan| source_as_provider(&scan.source).ok());
    let Some(table) = table.filter(|table| table.is::<RowTable>()) else { return Ok(Vec::new()) };
    let scan =
        partitioned_task::scan_in_independent_partitions(table.as_ref(), state, None, &[], None)
            .await?;
    let count = scan.output_partitioning().partition_count();
    Ok((0..count).map(|number| Portion::Partition { number, of: wanted }).collect())
}

/// Has the executors write the folder, and returns the number of rows. `None` if the statement is not on a
/// cluster, or cannot be partitioned.
pub(in crate::export) async fn copy(
    state: &SessionState,
    copy: &CopyTo,
    rows: Option<&GridRows>,
    folder: &OutputFolder,
) -> Result<Option<usize>> {
    let address = folder.root.address().filter(|_| copy.partition_by.is_empty());
    let Some((address, wanted)) = address.zip(partitioned_task::cluster_partitions(state)) else {
        return Ok(None);
    };
    let parts = parts(state, copy, rows, wanted).await?;
    if parts.is_empty() {
        return Ok(None);
    }
    let names = parts.iter().map(|_| folder.next_name("")).collect();
    let files = WriteArguments { folder: address, names, options: copy.options.clone() };
    let schema = Arc::new(Schema::new(vec![Field::new("rows", DataType::UInt64, false)]));
    let shares = PartitionedTask::new(state, WRITE_PARQUET, &files, &[&copy.input], parts, schema)?;
    let reports: Vec<_> = shares.run(state).await?.try_collect().await?;
    let reported: usize = reports.iter().map(RecordBatch::num_rows).sum();
    if reported != files.names.len() {
        return internal_err!("{reported} of {} shares have reported", files.names.len());
    }
    Ok(Some(written_rows(&reports) as usize))
}
