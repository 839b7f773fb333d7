//! DataFusion's Parquet options, with our defaults under them.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::common::config::{ConfigFileType, ParquetOptions, TableParquetOptions};
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;

use crate::formats::{EXPORT_VERSION, EXPORT_VERSION_KEY, hive_partitions};
use crate::query::bind::grid_rows::GridRows;

/// Says whether an export has every row of its table, unchanged. For people: no reader relies on it.
const WHOLE_KEY: &str = "latticeql.whole_table";

pub(super) struct ParquetWriteOptions {
    pub schema: SchemaRef,
    pub parquet: TableParquetOptions,
    /// The rows of a row group, if the user has chosen them.
    pub group_rows: Option<usize>,
}

impl ParquetWriteOptions {
    pub fn new(
        state: &SessionState,
        copy: &CopyTo,
        rows: Option<&GridRows>,
        keys: &[usize],
        kept: &[usize],
    ) -> Result<Self> {
        let given = &copy.options;
        let mut table_options = state.default_table_options();
        table_options.set_config_format(ConfigFileType::PARQUET);
        table_options.alter_with_string_hash_map(given)?;
        let mut parquet = table_options.parquet;

        // A choice is an option of the statement, or a setting of the session that is not DataFusion's default.
        let (global, usual) = (parquet.global.clone(), ParquetOptions::default());
        let is_given = |name: &str| given.contains_key(&format!("format.{name}"));
        let chose_compression = is_given("compression") || global.compression != usual.compression;
        let chose_encoding = is_given("dictionary_enabled")
            || global.dictionary_enabled != usual.dictionary_enabled
            || global.encoding.is_some();
        let chose_rows =
            is_given("max_row_group_size") || global.max_row_group_size != usual.max_row_group_size;
        let schema = copy.input.schema().inner().clone();
        let is_measured = schema.metadata().contains_key("latticeql.kind");
        for (number, field) in schema.fields().iter().enumerate() {
            let is_label = rows.is_some_and(|rows| rows.columns[number].1.is_some());
            let is_bin = is_measured
                && rows.is_some_and(|rows| rows.columns[number].1 == Some(0))
                && field.data_type().is_integer();
            if is_bin && !chose_compression && !field.name().contains('.') {
                // A few long runs, in which the encoder can swap the labels.
                let column =
                    parquet.column_specific_options.entry(field.name().clone()).or_default();
                column.compression.get_or_insert_with(|| "uncompressed".to_owned());
            }
            if field.data_type().is_floating() && !is_label && !field.name().contains('.') {
                // Measured doubles never repeat, and their digits are noise that no compressor shrinks.
                let column =
                    parquet.column_specific_options.entry(field.name().clone()).or_default();
                column.dictionary_enabled =
                    column.dictionary_enabled.or((!chose_encoding).then_some(false));
                column.compression = column
                    .compression
                    .take()
                    .or((is_measured && !chose_compression).then(|| "uncompressed".to_owned()));
            }
        }
        if !chose_compression {
            parquet.global.compression = Some("zstd(1)".to_owned());
        }

        let is_whole = rows.is_some_and(|rows| {
            let all = (0..rows.grid.schema().fields().len()).map(Some);
            let columns = rows.sources.iter().enumerate();
            let stored =
                columns.filter(|(column, source)| source.is_some() || !keys.contains(column));
            rows.is_dense
                && !rows.grid.source().is_derived()
                && rows.selection == rows.grid.select_all()
                && stored.map(|(_, source)| *source).eq(all)
        });
        let mut metadata = schema.metadata().clone();
        metadata.extend(hive_partitions::columns_to_metadata(&schema.project(keys)?));
        metadata.extend([
            (EXPORT_VERSION_KEY.to_owned(), EXPORT_VERSION.to_string()),
            (WHOLE_KEY.to_owned(), is_whole.to_string()),
        ]);
        metadata.extend(
            parquet
                .key_value_metadata
                .iter()
                .filter_map(|(key, value)| Some((key.clone(), value.clone()?))),
        );
        parquet
            .key_value_metadata
            .extend(metadata.iter().map(|(key, value)| (key.clone(), Some(value.clone()))));
        let schema = Arc::new(schema.project(kept)?.with_metadata(metadata));
        Ok(Self {
            schema,
            group_rows: chose_rows.then_some(global.max_row_group_size.max(1)),
            parquet,
        })
    }

    pub fn add_metadata(&mut self, key: &str, value: String) {
        self.parquet.key_value_metadata.insert(key.to_owned(), Some(value.clone()));
        Arc::make_mut(&mut self.schema).metadata.insert(key.to_owned(), value);
    }

    pub fn usual_group_rows(&self) -> usize {
        self.parquet.global.max_row_group_size.max(1)
    }
}
