//! The tables whose rows may turn out to be a grid: text, Parquet, and tables in memory.

use std::fmt::Write;
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingTable, PartitionedFile};
use datafusion::execution::SessionState;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Declined, decline};
use crate::formats::correlator::TextFiles;
use crate::formats::parquet::ParquetFile;
use crate::query::RowTable;
use crate::query::settings::storage;
use crate::query::tables::rows::RowFiles;
use crate::storage::{CONCURRENT_REQUESTS, Location, StatementCache, checksum, natural_order};

pub(super) enum StoredRows {
    Text(Arc<TextFiles>),
    Parquet(Vec<ParquetFile>),
    Memory(Vec<RecordBatch>),
}

pub(crate) fn is_parquet(table: &dyn TableProvider) -> bool {
    table
        .downcast_ref::<ListingTable>()
        .is_some_and(|listing| listing.options().format.is::<ParquetFormat>())
}

impl StoredRows {
    /// A table's files or batches, as they are for this statement.
    pub async fn of(table: &dyn TableProvider, state: &SessionState) -> Result<Self> {
        if let Some(table) = table.downcast_ref::<RowTable>() {
            return Ok(match &table.files {
                RowFiles::Text(files) => Self::Text(files.clone()),
                RowFiles::Parquet(files) => Self::Parquet(table.parquet_scan(files).files()),
            });
        }
        if let Some(table) = table.downcast_ref::<ListingTable>() {
            return listed_files(table, state).await.map(Self::Parquet);
        }
        let mut batches = Vec::new();
        for partition in table.downcast_ref::<MemTable>().iter().flat_map(|memory| &memory.batches)
        {
            batches.extend(
                partition.read().await.iter().filter(|batch| batch.num_rows() > 0).cloned(),
            );
        }
        Ok(Self::Memory(batches))
    }

    pub fn name(&self) -> String {
        match self {
            Self::Text(files) => files.name(),
            Self::Parquet(files) => {
                Location::describe(&Vec::from_iter(files.iter().map(|file| file.location.clone())))
            }
            Self::Memory(_) => "a table in memory".to_owned(),
        }
    }

    /// The session cache's entry for this version of the rows.
    pub async fn cache_entry<T>(
        &self,
        table: &dyn TableProvider,
        keeper: &StatementCache,
    ) -> Result<Arc<T>>
    where
        T: Default + Send + Sync + 'static,
    {
        let mut reading =
            format!("{:?}", table.downcast_ref::<RowTable>().map(|rows| &rows.options));
        for field in table.schema().fields() {
            let _ =
                write!(reading, "{:?} {} {}", field.name(), field.data_type(), field.is_nullable());
        }
        match self {
            Self::Text(files) => keeper.for_files(&files.versions(), &reading).await,
            Self::Parquet(files) => {
                let versions =
                    files.iter().map(|file| (file.location.clone(), file.version.clone()));
                keeper.for_files(&Vec::from_iter(versions), &reading).await
            }
            Self::Memory(_) => {
                let addresses = self.arrays().into_iter().map(|array| array.as_ptr().addr());
                let (name, version) =
                    (format!("{table:p}"), format!("{:?}", Vec::from_iter(addresses)));
                keeper.get(&name, &reading, std::future::ready(Ok(Some(checksum(&version))))).await
            }
        }
    }

    /// Weak references to the arrays in memory. An array never changes, and no other gets its address while
    /// these are held.
    pub fn arrays(&self) -> Vec<Weak<dyn Array>> {
        let Self::Memory(batches) = self else { return Vec::new() };
        batches.iter().flat_map(RecordBatch::columns).map(Arc::downgrade).collect()
    }
}

/// The files that DataFusion would read, in natural order.
async fn listed_files(table: &ListingTable, state: &SessionState) -> Result<Vec<ParquetFile>> {
    let Some(path) = table.table_paths().first() else { return Ok(Vec::new()) };
    let groups = table.list_files_for_scan(state, &[], None).await?.file_groups;
    let mut listed: Vec<_> = groups.into_iter().flat_map(|group| group.into_inner()).collect();
    listed.sort_by(|a, b| natural_order(a.path().as_ref(), b.path().as_ref()));
    let (storage, root) = (&storage(state, None)?, path.object_store());
    let root = if path.scheme() == "file" { "/" } else { root.as_str() };
    let file = |listed: PartitionedFile| async move {
        let place = storage.locate(&format!("{root}{}", listed.path()))?;
        let version =
            place.version().await?.filter(|version| version.size == listed.object_meta.size);
        let Some(version) = version else { return decline(Declined::ChangingFiles) };
        let names = table.options().table_partition_cols.iter().map(|(name, _)| name.clone());
        Ok(ParquetFile {
            location: place,
            version,
            partition_values: names.zip(listed.partition_values).collect(),
        })
    };
    let files: Vec<_> = listed.into_iter().map(file).collect();
    stream::iter(files).buffered(CONCURRENT_REQUESTS).try_collect().await
}
