//! Gives the columns of our Parquet exports their metadata back, which DataFusion's reader drops.
//!
//! Without it a model calendar would be lost, and the table would not be known as ours. Columns in
//! the names of folders get their types back too.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::common::Result;
use datafusion::datasource::ViewTable;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig};
use datafusion::logical_expr::{CreateExternalTable, ident};
use futures::TryStreamExt;

use super::unnamed;
use crate::formats::{EXPORT_VERSION_KEY, hive_partitions};
use crate::query::rules::calendar::calendar_of;
use crate::query::rules::reach::has_our_metadata;

/// Wraps the session's factory for `STORED AS PARQUET`.
#[derive(Debug)]
pub(crate) struct ParquetFactory(pub Arc<dyn TableProviderFactory>);

#[async_trait]
impl TableProviderFactory for ParquetFactory {
    async fn create(
        &self,
        session: &dyn Session,
        statement: &CreateExternalTable,
    ) -> Result<Arc<dyn TableProvider>> {
        let table = self.0.create(session, statement).await?;
        if statement.schema.fields().is_empty() {
            with_restored_metadata(session, table).await
        } else {
            Ok(table)
        }
    }
}

/// Reopens one of our Parquet exports with its metadata. Any other table stays as it is.
pub(crate) async fn with_restored_metadata(
    session: &dyn Session,
    table: Arc<dyn TableProvider>,
) -> Result<Arc<dyn TableProvider>> {
    let Some(listing) = table.downcast_ref::<ListingTable>() else { return Ok(table) };
    let Some((stored, paths)) = export_schema_and_paths(session, listing).await else {
        return Ok(table);
    };
    let keys = listing
        .options()
        .table_partition_cols
        .iter()
        .map(|(name, usual)| partition_field(name, usual, &stored, &paths));
    let keys: Vec<_> = keys.collect();
    let types = keys.iter().map(|key| (key.name().clone(), key.data_type().clone())).collect();
    let restore = |field: &FieldRef| {
        let metadata = stored.field_with_name(field.name()).map(|field| field.metadata().clone());
        field.as_ref().clone().with_metadata(metadata.unwrap_or_default())
    };
    let table_schema = table.schema();
    let in_files = &table_schema.fields()
        [..table_schema.fields().len() - listing.options().table_partition_cols.len()];
    // The rest of the table's metadata describes the whole export, of which this may be a part.
    let mut metadata = table_schema.metadata().clone();
    metadata.extend(stored.metadata().clone().remove_entry(EXPORT_VERSION_KEY));
    let schema =
        Schema::new_with_metadata(in_files.iter().map(restore).collect::<Vec<_>>(), metadata);
    let config = ListingTableConfig::new_with_multi_paths(listing.table_paths().clone())
        .with_listing_options(listing.options().clone().with_table_partition_cols(types))
        .with_schema(schema.into());
    let reopened = ListingTable::try_new(config)?
        .with_definition(table.get_table_definition().map(str::to_owned))
        .with_constraints(table.constraints().cloned().unwrap_or_default())
        .with_cache(session.runtime_env().cache_manager.get_file_statistic_cache());
    with_calendars(Arc::new(reopened), &keys)
}

fn partition_field(name: &str, usual: &DataType, stored: &Schema, paths: &[String]) -> Field {
    let described = hive_partitions::columns_from_metadata(stored.metadata())
        .into_iter()
        .find(|field| field.name() == name);
    described.unwrap_or_else(|| {
        let texts: Vec<_> =
            paths.iter().filter_map(|path| hive_partitions::value_in_path(path, name)).collect();
        Field::new(name, hive_partitions::infer_type(&texts).unwrap_or_else(|| usual.clone()), true)
    })
}

/// Puts a view over a table to restore the calendars of its partition keys, for which a listing table keeps
/// no metadata.
fn with_calendars(table: Arc<dyn TableProvider>, keys: &[Field]) -> Result<Arc<dyn TableProvider>> {
    if keys.iter().all(|key| calendar_of(key).is_none()) {
        return Ok(table);
    }
    let column = |field: &FieldRef| match keys.iter().find(|key| key.name() == field.name()) {
        Some(key) => ident(key.name()).alias_with_metadata(key.name(), Some(key.metadata().into())),
        None => ident(field.name()),
    };
    let columns: Vec<_> = table.schema().fields().iter().map(column).collect();
    Ok(Arc::new(ViewTable::new(unnamed::scan("export", table)?.project(columns)?.build()?, None)))
}

/// The first file's schema and all files' paths, if these are our Parquet. The footer is in
/// DataFusion's cache by now.
async fn export_schema_and_paths(
    session: &dyn Session,
    table: &ListingTable,
) -> Option<(SchemaRef, Vec<String>)> {
    let (options, path) = (table.options(), table.table_paths().first()?);
    let settings = options.format.downcast_ref::<ParquetFormat>()?.options().clone();
    let store = session.runtime_env().object_store(path).ok()?;
    let mut files =
        path.list_all_files(session, store.as_ref(), &options.file_extension).await.ok()?;
    let first = files.try_next().await.ok()??;
    let format = ParquetFormat::default().with_options(settings).with_skip_metadata(false);
    let schema = format.infer_schema(session, &store, std::slice::from_ref(&first)).await.ok();
    let schema = schema.filter(|schema| has_our_metadata(schema))?;
    let mut paths: Vec<_> =
        files.map_ok(|file| file.location.to_string()).try_collect().await.ok()?;
    paths.push(first.location.to_string());
    Some((schema, paths))
}
