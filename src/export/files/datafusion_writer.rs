//! Writes one file with DataFusion's writer for its format.
//!
//! Those writers finish their file even if the query fails. So they write into a folder of ours, from which
//! the file is moved or uploaded.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::file_format::{FileFormat, file_type_to_format};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSinkConfig};
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect};

use crate::export::output_file::OutputFile;
use crate::export::staging::{StagedFolder, check_is_file};
use crate::export::written_rows;
use crate::query::in_order_plan;
use crate::storage::{Location, PARTIAL_SUFFIX};

const UPLOADED_AT_A_TIME: u64 = 4 << 20;

pub(super) struct DataFusionWriter(Arc<dyn FileFormat>);

impl DataFusionWriter {
    pub fn new(state: &SessionState, copy: &CopyTo) -> Result<Self> {
        file_type_to_format(&copy.file_type)?.create(state, &copy.options).map(Self)
    }

    pub fn extension(&self) -> String {
        let compressed = self
            .0
            .compression_type()
            .map(|compression| self.0.get_ext_with_compression(&compression));
        compressed.and_then(Result::ok).unwrap_or_else(|| self.0.get_ext())
    }

    pub async fn write(
        &self,
        state: &SessionState,
        rows: Arc<dyn ExecutionPlan>,
        target: &Location,
    ) -> Result<usize> {
        let failed = |error| target.problem(error);
        let spare = std::env::temp_dir().join("latticeql-upload");
        let destination = target.local_path().unwrap_or(&spare);
        let staged = check_is_file(destination)
            .and_then(|()| StagedFolder::new(destination))
            .map_err(failed)?;
        let file = staged.path().join(format!("file{PARTIAL_SUFFIX}"));
        let url =
            url::Url::from_file_path(&file).map_err(|()| target.problem("is no absolute path"))?;
        let config = FileSinkConfig {
            original_url: target.to_string(),
            object_store_url: ObjectStoreUrl::local_filesystem(),
            file_group: FileGroup::default(),
            table_paths: vec![ListingTableUrl::try_new(url, None)?],
            output_schema: rows.schema(),
            table_partition_cols: Vec::new(),
            insert_op: InsertOp::Append,
            keep_partition_by_columns: false,
            file_extension: self.extension(),
            file_output_mode: FileOutputMode::SingleFile,
        };
        let is_single = rows.output_partitioning().partition_count() == 1;
        let order = rows.output_ordering().filter(|_| is_single).cloned().map(Into::into);
        let sink =
            self.0.create_writer_physical_plan(in_order_plan(rows)?, state, config, order).await?;
        let count = written_rows(&collect(sink, state.task_ctx()).await?) as usize;
        if target.local_path().is_some() {
            return staged.publish_file(&file).map(|()| count).map_err(failed);
        }
        let mut output = OutputFile::new(target)?;
        let sent = send(&file, &mut output).await;
        output.finish(sent.map(|()| count)).await
    }
}

async fn send(path: &Path, output: &mut OutputFile) -> Result<()> {
    let (file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    while (&file).take(UPLOADED_AT_A_TIME).read_to_end(&mut bytes)? > 0 {
        bytes = output.write(bytes).await?;
    }
    Ok(())
}
