//! The table of correlator files in text or Parquet, which need not be full grids. It promises the planner
//! nothing.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};

use crate::formats::correlator::{
    CorrelatorOptions, HeaderRow, Kind, ParquetFiles, TextFiles, TextPart,
};
use crate::grid::Meter;
use crate::query::bind::Declined;
use crate::query::scan::parquet::ParquetScan;
use crate::query::scan::partitioned;
use crate::query::scan::partitioned::{Batches, PartitionedScan};
use crate::query::settings::cache_handle;
use crate::query::tables::scan_method::scan_by_plan_scan;
use crate::storage::{Location, StatementCache, Version};

#[derive(Clone, Debug)]
pub(crate) enum RowFiles {
    Text(Arc<TextFiles>),
    Parquet(Arc<ParquetFiles>),
}

#[derive(Debug)]
pub(crate) struct RowTable {
    pub files: RowFiles,
    /// The kind and the options that the files were opened with.
    pub kind: Kind,
    pub options: CorrelatorOptions,
}

impl RowTable {
    /// The same rows with a `file` column.
    pub fn with_filename(&self) -> Self {
        let options = CorrelatorOptions { filename: true, ..self.options.clone() };
        Self { files: self.files.clone(), kind: self.kind, options }
    }

    /// The files, as they were opened.
    pub fn versions(&self) -> Vec<(Location, Version)> {
        match &self.files {
            RowFiles::Text(files) => files.versions(),
            RowFiles::Parquet(files) => files.files.clone(),
        }
    }

    #[cfg(feature = "cluster")]
    pub fn identities(&self) -> Vec<(Location, String)> {
        self.versions()
            .into_iter()
            .map(|(location, version)| (location, version.identity()))
            .collect()
    }

    pub fn locations(&self) -> Vec<Location> {
        self.versions().into_iter().map(|(location, _)| location).collect()
    }

    pub fn headers(&self) -> Vec<HeaderRow> {
        match &self.files {
            RowFiles::Text(files) => files.headers(),
            RowFiles::Parquet(files) => files.headers.clone(),
        }
    }

    pub fn parquet_scan(&self, files: &Arc<ParquetFiles>) -> ParquetScan {
        ParquetScan::new(files, self.kind, self.options.filename)
    }
}

impl RowTable {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let files = match &self.files {
            RowFiles::Text(files) => files.clone(),
            RowFiles::Parquet(files) => {
                return self.parquet_scan(files).plan(session, &projection).await;
            }
        };
        files.verify().await?;
        let (parts, cores) = (files.parts(), session.config().target_partitions().max(1));
        let partitions = parts.len().clamp(1, cores);
        let ranges = (0..partitions)
            .map(|n| parts.len() * n / partitions..parts.len() * (n + 1) / partitions)
            .collect();
        let schema = Arc::new(self.schema().project(&projection)?);
        let (threads, keeper, declined) =
            (cores / partitions, cache_handle(session)?, session.config().get_extension());
        let scan = TextScan { files, parts, projection, schema, threads, keeper, declined };
        Ok(partitioned::plan(session, Arc::new(scan), ranges, None, Vec::new()))
    }
}

impl TableProvider for RowTable {
    fn schema(&self) -> SchemaRef {
        match &self.files {
            RowFiles::Text(files) => files.schema(self.options.filename),
            RowFiles::Parquet(files) => self.parquet_scan(files).schema(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    scan_by_plan_scan!(RowTable);
}

#[derive(Debug)]
struct TextScan {
    files: Arc<TextFiles>,
    parts: Vec<TextPart>,
    projection: Vec<usize>,
    schema: SchemaRef,
    threads: usize,
    keeper: Option<StatementCache>,
    declined: Option<Arc<Declined>>,
}

impl PartitionedScan for TextScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn format(&self) -> &'static str {
        "text"
    }

    fn details(&self) -> Vec<String> {
        let reason = self.declined.iter().map(|reason| format!("on_rows_because={reason}"));
        [format!("source={}", self.files.name())].into_iter().chain(reason).collect()
    }

    fn read(self: Arc<Self>, parts: Range<usize>, meter: Arc<dyn Meter>) -> Result<Batches> {
        let (parts, means) = (self.parts[parts].to_vec(), (self.threads, self.keeper.clone()));
        let opening = self.files.clone().read(parts, self.projection.clone(), means, meter);
        Ok(stream::once(opening).try_flatten().boxed())
    }
}
