//! Tables of files that need not be full grids. They promise the planner nothing.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::parts::{self, Batches, Parts};
use crate::formats::correlator::{
    CorrelatorOptions, FileRow, Kind, ParquetFiles, TextFiles, TextPart,
};
use crate::formats::storage::Place;
use crate::grid::Meter;

#[derive(Clone, Debug)]
pub(crate) enum RowFiles {
    Text(Arc<TextFiles>),
    Parquet(Arc<ParquetFiles>),
}

#[derive(Debug)]
pub(crate) struct RowTable {
    pub files: RowFiles,
    /// What the files were opened with.
    pub kind: Kind,
    pub options: CorrelatorOptions,
}

impl RowTable {
    /// The same rows with a `file` column.
    pub fn with_filename(&self) -> Self {
        let options = CorrelatorOptions { filename: true, ..self.options.clone() };
        Self { files: self.files.clone(), kind: self.kind, options }
    }

    #[cfg(feature = "cluster")]
    pub fn identities(&self) -> Vec<(Place, String)> {
        match &self.files {
            RowFiles::Text(files) => files.identities(),
            RowFiles::Parquet(files) => files
                .files
                .iter()
                .map(|(place, version)| (place.clone(), version.identity()))
                .collect(),
        }
    }

    pub fn places(&self) -> Vec<Place> {
        match &self.files {
            RowFiles::Text(files) => files.places(),
            RowFiles::Parquet(files) => {
                files.files.iter().map(|(place, _)| place.clone()).collect()
            }
        }
    }

    pub fn headers(&self) -> Vec<FileRow> {
        match &self.files {
            RowFiles::Text(files) => files.headers(),
            RowFiles::Parquet(files) => files.headers.clone(),
        }
    }

    /// An export that already has a `file` column keeps it.
    fn parquet_schema(&self, files: &ParquetFiles) -> TableSchema {
        let adds_file = self.options.filename && files.schema.index_of("file").is_err();
        let file = adds_file.then(|| Arc::new(Field::new("file", DataType::Utf8, false)));
        TableSchema::builder(files.schema.clone())
            .with_table_partition_cols(Vec::from_iter(file))
            .build()
    }

    async fn scan_parquet(
        &self,
        session: &dyn Session,
        files: &ParquetFiles,
        projection: Option<Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = self.parquet_schema(files);
        let (mut store, mut group) = (None, Vec::new());
        for (place, opened) in &files.files {
            place
                .version()
                .await?
                .filter(|now| now.same_but_for_attributes(opened))
                .ok_or_else(|| place.changed())?;
            let (url, path) = place.in_registry(session.runtime_env())?;
            if *store.get_or_insert_with(|| url.clone()) != url {
                return Err(place.problem("the Parquet files of one table must be in one store"));
            }
            let mut file = PartitionedFile::new("", opened.size);
            // DataFusion caches footers by path, size and time.
            (file.object_meta.location, file.object_meta.last_modified) =
                (path, opened.stamp().into());
            let name =
                schema.table_partition_cols().iter().map(|_| ScalarValue::from(place.to_string()));
            group.push(file.with_partition_values(name.collect()));
        }
        let Some(store) = store else { return plan_err!("the table has no files") };
        let format = ParquetFormat::new().with_options(session.default_table_options().parquet);
        let config = FileScanConfigBuilder::new(store, format.file_source(schema))
            .with_file_group(FileGroup::new(group))
            .with_projection_indices(projection)?;
        format.create_physical_plan(session, config.build()).await
    }
}

#[async_trait]
impl TableProvider for RowTable {
    fn schema(&self) -> SchemaRef {
        match &self.files {
            RowFiles::Text(files) => files.schema(self.options.filename),
            RowFiles::Parquet(files) => self.parquet_schema(files).table_schema().clone(),
        }
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let files = match &self.files {
            RowFiles::Text(files) => files.clone(),
            RowFiles::Parquet(files) => {
                return self.scan_parquet(session, files, projection.cloned()).await;
            }
        };
        files.verify().await?;
        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let (parts, cores) = (files.parts(), session.config().target_partitions().max(1));
        let partitions = parts.len().clamp(1, cores);
        let ranges = (0..partitions)
            .map(|n| parts.len() * n / partitions..parts.len() * (n + 1) / partitions)
            .collect();
        let schema = Arc::new(self.schema().project(&projection)?);
        let scan = TextScan { files, parts, projection, schema, threads: cores / partitions };
        Ok(parts::plan(session, Arc::new(scan), ranges, None, Vec::new()))
    }
}

#[derive(Debug)]
struct TextScan {
    files: Arc<TextFiles>,
    parts: Vec<TextPart>,
    projection: Vec<usize>,
    schema: SchemaRef,
    threads: usize,
}

impl Parts for TextScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn format(&self) -> &'static str {
        "text"
    }

    fn details(&self) -> Vec<String> {
        vec![format!("source={}", self.files.name())]
    }

    fn read(self: Arc<Self>, parts: Range<usize>, meter: Arc<dyn Meter>) -> Result<Batches> {
        self.files.clone().read(
            self.parts[parts].to_vec(),
            self.projection.clone(),
            self.threads,
            meter,
        )
    }
}
