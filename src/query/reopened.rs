//! Gives the columns of our Parquet exports their metadata back, which DataFusion's reader drops.
//!
//! Without it a model calendar would be lost, and the table would not be known as ours.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::logical_expr::CreateExternalTable;
use futures::TryStreamExt;

use super::ours::has_our_metadata;
use crate::formats::EXPORT_VERSION_KEY;

/// The session's own factory for `STORED AS PARQUET`.
#[derive(Debug)]
pub(super) struct ParquetFactory(pub Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for ParquetFactory {
    async fn create(
        &self,
        session: &dyn Session,
        statement: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let table = self.0.create(session, statement).await?;
        if statement.schema.fields().is_empty() {
            with_metadata(session, table).await
        } else {
            Ok(table)
        }
    }
}

/// Any other table stays as it is.
pub(super) async fn with_metadata(
    session: &dyn Session,
    table: Arc<dyn TableProvider>,
) -> Result<Arc<dyn TableProvider>> {
    let Some(listing) = table.downcast_ref::<ListingTable>() else { return Ok(table) };
    let stored = stored_schema(session, listing).await;
    let Some(stored) = stored.filter(|stored| has_our_metadata(stored)) else { return Ok(table) };
    let restore = |field: &FieldRef| {
        let metadata = stored.field_with_name(field.name()).map(|own| own.metadata().clone());
        field.as_ref().clone().with_metadata(metadata.unwrap_or_default())
    };
    let all = table.schema();
    let in_files =
        &all.fields()[..all.fields().len() - listing.options().table_partition_cols.len()];
    // The rest of the table's metadata describes the whole export, of which this may be a part.
    let mut metadata = all.metadata().clone();
    metadata.extend(stored.metadata().clone().remove_entry(EXPORT_VERSION_KEY));
    let schema =
        Schema::new_with_metadata(in_files.iter().map(restore).collect::<Vec<_>>(), metadata);
    let config = ListingTableConfig::new_with_multi_paths(listing.table_paths().clone())
        .with_listing_options(listing.options().clone())
        .with_schema(schema.into());
    let reopened = ListingTable::try_new(config)?
        .with_definition(table.get_table_definition().map(str::to_owned))
        .with_constraints(table.constraints().cloned().unwrap_or_default())
        .with_cache(session.runtime_env().cache_manager.get_file_statistic_cache());
    Ok(Arc::new(reopened))
}

/// Of the first file, if it is Parquet. Its footer is in DataFusion's cache by now.
async fn stored_schema(session: &dyn Session, table: &ListingTable) -> Option<SchemaRef> {
    let (options, path) = (table.options(), table.table_paths().first()?);
    let settings = options.format.downcast_ref::<ParquetFormat>()?.options().clone();
    let store = session.runtime_env().object_store(path).ok()?;
    let mut files =
        path.list_all_files(session, store.as_ref(), &options.file_extension).await.ok()?;
    let first = files.try_next().await.ok()??;
    let format = ParquetFormat::default().with_options(settings).with_skip_metadata(false);
    format.infer_schema(session, &store, &[first]).await.ok()
}
