//! Writes one file with DataFusion's writer for its format.
//!
//! Those writers finish their file even if the query fails, and do not say why a write has failed. So they
//! only make the bytes, and an [`OutputFile`] writes them.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::datasource::file_format::{FileFormat, file_type_to_format};
use datafusion::datasource::listing::ListingTableUrl;
use datafusion::datasource::physical_plan::{FileGroup, FileOutputMode, FileSinkConfig};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::{CopyTo, InsertOp};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect};

use super::relay::Relay;
use crate::export::output_file::OutputFile;
use crate::export::written_rows;
use crate::query::in_order_plan;
use crate::storage::Location;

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
        let mut relay = Relay::new(state.runtime_env())?;
        let config = FileSinkConfig {
            original_url: target.to_string(),
            object_store_url: relay.url().clone(),
            file_group: FileGroup::default(),
            table_paths: vec![ListingTableUrl::parse(format!("{}file", relay.url()))?],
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
        let mut output = OutputFile::new(target)?;
        let written = tokio::select! {
            error = relay.pass_on_to(&mut output) => Err(error),
            counts = collect(sink, state.task_ctx()) => counts.map(|counts| written_rows(&counts) as usize),
        };
        output.finish(written).await
    }
}
