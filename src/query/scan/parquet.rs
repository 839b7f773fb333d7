//! DataFusion's Parquet scan, on files that must stay as they were opened.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::formats::correlator::{Kind, ParquetFiles};
use crate::formats::parquet::ParquetFile;
use crate::storage::{CONCURRENT_REQUESTS, Location, Version};

/// How much of a file's end the first request fetches, which holds most footers.
const FOOTER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) struct ParquetScan {
    files: Arc<ParquetFiles>,
    /// The stored columns, those in the folders' names, and the file's name.
    columns: TableSchema,
    /// For each of the table's columns, its index in `columns`.
    order: Vec<usize>,
}

impl ParquetScan {
    /// With `filename`, the scan adds a `file` column, unless the export already has one.
    pub fn new(files: &Arc<ParquetFiles>, kind: Kind, filename: bool) -> Self {
        let mut keys = files.keys.clone();
        let has_file =
            files.schema.fields().iter().chain(&keys).any(|field| field.name() == "file");
        keys.extend(
            (filename && !has_file).then(|| Arc::new(Field::new("file", DataType::Utf8, false))),
        );
        let columns =
            TableSchema::builder(files.schema.clone()).with_table_partition_cols(keys).build();
        let fields = columns.table_schema().fields();
        let mut order: Vec<_> = (0..fields.len()).collect();
        if !files.keys.is_empty() {
            let usual =
                |at: &usize| kind.columns().iter().position(|(name, _)| name == fields[*at].name());
            order.sort_by_key(|at| usual(at).unwrap_or(usize::MAX));
        }
        Self { files: files.clone(), columns, order }
    }

    pub fn schema(&self) -> SchemaRef {
        let unordered = self.columns.table_schema();
        unordered.project(&self.order).map_or_else(|_| unordered.clone(), Arc::new)
    }

    pub fn files(&self) -> Vec<ParquetFile> {
        let file = |((place, version), keys): (&(Location, Version), &Vec<ScalarValue>)| {
            let values = keys.iter().cloned().chain([ScalarValue::from(place.to_string())]);
            let names =
                self.columns.table_partition_cols().iter().map(|field| field.name().clone());
            ParquetFile {
                location: place.clone(),
                version: version.clone(),
                partition_values: names.zip(values).collect(),
            }
        };
        self.files.files.iter().zip(&self.files.key_values).map(file).collect()
    }

    pub async fn plan(
        self,
        session: &dyn Session,
        projection: &[usize],
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut group = Vec::new();
        for (number, ParquetFile { location: place, version, partition_values: keys }) in
            self.files().into_iter().enumerate()
        {
            let now = place.version().await?;
            now.filter(|now| now.same_but_for_attributes(&version))
                .ok_or_else(|| place.changed_error())?;
            let values = keys.into_iter().map(|(_, value)| value).collect();
            let name = format!("{number}/{}", place.file_name());
            group.push(PartitionedFile::new(name, version.size).with_partition_values(values));
        }
        let projection = projection.iter().map(|&column| self.order[column]).collect();
        let source = ParquetSource::new(self.columns.clone())
            .with_table_parquet_options(session.default_table_options().parquet)
            .with_parquet_file_reader_factory(Arc::new(self));
        let config =
            FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
                .with_file_group(FileGroup::new(group))
                .with_projection_indices(Some(projection))?;
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

impl ParquetFileReaderFactory for ParquetScan {
    fn create_reader(
        &self,
        _: usize,
        file: PartitionedFile,
        _: Option<usize>,
        _: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let number =
            file.path().parts().next().and_then(|part| part.as_ref().parse::<usize>().ok());
        let opened = number.and_then(|number| self.files.files.get(number)).cloned();
        let (place, version) =
            opened.ok_or_else(|| internal_datafusion_err!("no such file in the table"))?;
        Ok(Box::new(UnchangedFile(place, version)))
    }
}

struct UnchangedFile(Location, Version);

impl UnchangedFile {
    fn read(&self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.0
            .read_unchanged(range, &self.1)
            .map_err(|error| ParquetError::External(error.into()))
            .boxed()
    }
}

impl AsyncFileReader for UnchangedFile {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.read(range)
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        let reads: Vec<_> = ranges.into_iter().map(|range| self.read(range)).collect();
        stream::iter(reads).buffered(CONCURRENT_REQUESTS).try_collect().boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        _: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        let (size, reader) =
            (self.1.size, ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_BYTES)));
        reader.load_and_finish(self, size).map_ok(Arc::new).boxed()
    }
}
