//! `COPY` to one file or to a folder of files, in any format.

mod datafusion_writer;
pub(super) mod folder;
mod key_groups;
mod partitions;
mod relay;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;

use self::datafusion_writer::DataFusionWriter;
use self::folder::{IfFilled, OutputFolder};
use self::key_groups::{KeyGroup, key_groups};
use super::inputs::StatementInputs;
use super::parquet::{self, ParquetExport};
use crate::formats::icechunk;
use crate::grid::run_and_drain;
use crate::query::settings::storage;
use crate::query::{Batches, execute_in_order, plan_of_stream};
use crate::storage::Location;

/// The number of partitions whose files are written at once.
const FILES_AT_ONCE: usize = 2;

/// How the rows are divided among files and folders, by the options that all formats share.
struct OutputLayout {
    is_folder: bool,
    if_filled: IfFilled,
    /// The columns that name folders, and those in the files.
    keys: Vec<usize>,
    kept: Vec<usize>,
}

impl OutputLayout {
    /// Reads the layout, and removes its options from the statement.
    fn take_from(state: &SessionState, copy: &mut CopyTo, target: &Location) -> Result<Self> {
        let mut flag = |name: &str| {
            let value = copy
                .options
                .remove(name)
                .or_else(|| copy.options.remove(&format!("format.{name}")));
            let invalid = |_| plan_datafusion_err!("option {name}: expected true or false");
            value.map(|value| value.trim().parse::<bool>().map_err(invalid)).transpose()
        };
        let is_single = flag("single_file_output")?;
        let if_filled =
            match (flag("overwrite")?.unwrap_or(false), flag("append")?.unwrap_or(false)) {
                (false, false) => IfFilled::Refuse,
                (false, true) => IfFilled::Append,
                (true, false) => IfFilled::Overwrite,
                (true, true) => {
                    return plan_err!("the options overwrite and append exclude each other");
                }
            };
        let keeps_keys = flag("execution.keep_partition_by_columns")?
            .unwrap_or(state.config_options().execution.keep_partition_by_columns);
        // As DataFusion decides it: a name without an extension is a folder.
        let looks_like_folder = copy.output_url.ends_with('/')
            || !target.file_name().contains('.')
            || target.local_path().is_some_and(|path| path.is_dir());
        let schema = copy.input.schema().as_arrow();
        let keys = copy.partition_by.iter().map(|name| schema.index_of(name));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        partitions::check_key_types(&schema.project(&keys)?)?;
        let kept: Vec<_> = (0..schema.fields().len())
            .filter(|column| keeps_keys || !keys.contains(column))
            .collect();
        if kept.is_empty() && !keys.is_empty() {
            return plan_err!("PARTITIONED BY names every column, which leaves none for the files");
        }
        let is_folder = !keys.is_empty() || is_single.map_or(looks_like_folder, |single| !single);
        if !is_folder && if_filled == IfFilled::Append {
            return plan_err!("append adds files to a folder. A single file is always replaced");
        }
        Ok(Self { is_folder, if_filled, keys, kept })
    }
}

enum FormatWriter {
    Parquet(Box<ParquetExport>),
    Foreign(DataFusionWriter),
}

pub(super) async fn copy(
    state: &SessionState,
    copy: &CopyTo,
    inputs: &StatementInputs,
) -> Result<usize> {
    let (target, mut copy) = (storage(state, None)?.locate(&copy.output_url)?, copy.clone());
    let columns = copy.input.schema().as_arrow();
    let names = Vec::from_iter(columns.fields().iter().map(|field| field.name().as_str()));
    inputs.warn_of_left_out(columns, &names, &target);
    icechunk::refuse_writing_within(&target)?;
    let layout = OutputLayout::take_from(state, &mut copy, &target)?;
    if inputs.reads_our_table || layout.if_filled == IfFilled::Overwrite {
        inputs.check_no_overlap(&target, layout.if_filled == IfFilled::Overwrite)?;
    }
    let format = if inputs.reads_our_data && copy.file_type.get_ext() == "parquet" {
        copy.input = parquet::with_storable_types(copy.input)?;
        FormatWriter::Parquet(
            ParquetExport::new(state, &copy, &layout.keys, &layout.kept).await?.into(),
        )
    } else {
        FormatWriter::Foreign(DataFusionWriter::new(state, &copy)?)
    };
    if !layout.is_folder {
        super::notice_if_on_cluster(state);
        return format.write_query(state, &copy, &|| target.clone(), false).await;
    }
    let folder = OutputFolder::new(&target, &format.extension(), layout.if_filled).await?;
    let written = write_folder(state, &copy, &format, layout, &folder).await;
    folder.finish(written).await
}

async fn write_folder(
    state: &SessionState,
    copy: &CopyTo,
    format: &FormatWriter,
    layout: OutputLayout,
    folder: &OutputFolder,
) -> Result<usize> {
    if let FormatWriter::Parquet(writer) = format
        && let Some(count) =
            parquet::on_cluster::copy(state, copy, writer.grid_rows(), folder).await?
    {
        return Ok(count);
    }
    super::notice_if_on_cluster(state);
    if layout.keys.is_empty() {
        return format.write_query(state, copy, &|| folder.next_file(""), true).await;
    }
    let FormatWriter::Parquet(_) = format else {
        return write_partitions(state, copy, format, &layout, folder).await;
    };
    let mut count = 0;
    for group in key_groups(&copy.input, &layout.keys)? {
        count += write_group(state, copy, group, &layout, folder).await?;
    }
    Ok(count)
}

async fn write_group(
    state: &SessionState,
    copy: &CopyTo,
    KeyGroup { rows, folder: subfolder }: KeyGroup,
    layout: &OutputLayout,
    folder: &OutputFolder,
) -> Result<usize> {
    let copy = CopyTo { input: Arc::new(rows), ..copy.clone() };
    let mut writer = ParquetExport::new(state, &copy, &layout.keys, &layout.kept).await?;
    match subfolder {
        Some(subfolder) if writer.narrow_to_group(&layout.kept) => {
            writer.write_query(state, &copy.input, &|| folder.next_file(&subfolder), false).await
        }
        _ => {
            write_partitions(state, &copy, &FormatWriter::Parquet(writer.into()), layout, folder)
                .await
        }
    }
}

/// Sorts a query's rows into their folders.
async fn write_partitions(
    state: &SessionState,
    copy: &CopyTo,
    format: &FormatWriter,
    OutputLayout { keys, kept, .. }: &OutputLayout,
    folder: &OutputFolder,
) -> Result<usize> {
    let rows = execute_in_order(state.create_physical_plan(&copy.input).await?, state.task_ctx())?;
    let schema = Arc::new(rows.schema().project(kept)?);
    let total = &AtomicUsize::new(0);
    let partitions =
        partitions::split(rows, keys.clone(), kept.clone()).await?.into_iter().map(|partition| {
            let (file, schema) = (folder.next_file(&partition.folder), schema.clone());
            async move {
                let count = format.write_rows(state, schema, partition.rows(), &file).await?;
                total.fetch_add(count, Ordering::Relaxed);
                Ok(())
            }
        });
    run_and_drain(partitions, FILES_AT_ONCE).await.map(|()| total.load(Ordering::Relaxed))
}

impl FormatWriter {
    fn extension(&self) -> String {
        if let Self::Foreign(format) = self { format.extension() } else { "parquet".to_owned() }
    }

    /// Writes a query's rows. With `may_split`, a large result may take several files.
    async fn write_query(
        &self,
        state: &SessionState,
        copy: &CopyTo,
        next_file: &(dyn Fn() -> Location + Sync),
        may_split: bool,
    ) -> Result<usize> {
        match self {
            Self::Parquet(format) => {
                format.write_query(state, &copy.input, next_file, may_split).await
            }
            Self::Foreign(format) => {
                format
                    .write(state, state.create_physical_plan(&copy.input).await?, &next_file())
                    .await
            }
        }
    }

    async fn write_rows(
        &self,
        state: &SessionState,
        schema: SchemaRef,
        rows: Batches,
        file: &Location,
    ) -> Result<usize> {
        match self {
            Self::Parquet(format) => format.write_rows(state, rows, file).await,
            Self::Foreign(format) => format.write(state, plan_of_stream(schema, rows)?, file).await,
        }
    }
}
