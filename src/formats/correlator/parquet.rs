//! Parquet files with the correlator columns, and the header fields in their metadata.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::parquet::arrow::parquet_to_arrow_schema;

use super::export_metadata::ExportMetadata;
use super::header::NBIN;
use super::probe::Probe;
use super::{CorrelatorOptions, GROUP_HEADER_KEY, HeaderRow, Kind};
use crate::formats::hive_partitions;
use crate::formats::parquet::{damaged, read_footer};
use crate::storage::{Location, Version};

pub(super) fn is_parquet(start: &[u8]) -> bool {
    start.starts_with(b"PAR1")
}

/// The Parquet files of one table. Their rows may repeat or lack cells, whatever their metadata says.
#[derive(Debug)]
pub(crate) struct ParquetFiles {
    pub files: Vec<(Location, Version)>,
    /// The stored columns, with the table's metadata.
    pub schema: SchemaRef,
    /// The columns in the names of folders, and each file's values of them.
    pub keys: Vec<FieldRef>,
    pub key_values: Vec<Vec<ScalarValue>>,
    pub headers: Vec<HeaderRow>,
}

impl ParquetFiles {
    pub(super) async fn open(
        kind: Kind,
        probes: Vec<Probe>,
        options: &CorrelatorOptions,
    ) -> Result<Self> {
        let mut first: Option<(&Location, Schema, ExportMetadata)> = None;
        let (mut headers, mut key_values) = (Vec::new(), Vec::new());
        for probe in &probes {
            let place = &probe.place;
            let (schema, values) = read_schema(probe, &options.group_keys).await?;
            key_values.push(values);
            let mut exported =
                ExportMetadata::read(&schema).map_err(|cause| place.problem(cause))?;
            exported.expect_kind(kind).map_err(|cause| place.problem(cause))?;
            // The parts of one export each carry the bins of the whole.
            let is_part = probes.len() > 1 || !options.group_keys.is_empty();
            let is_own = probes.len() == 1 && schema.metadata().contains_key(GROUP_HEADER_KEY);
            exported.fields[NBIN].take_if(|_| is_part && !is_own);
            let fields = options.complete(exported.fields).map_err(|cause| place.problem(cause))?;
            headers.push(HeaderRow::of_sound_file(probe, kind, "parquet", fields));
            match &first {
                Some((other, columns, _)) if columns.fields() != schema.fields() => {
                    return Err(place.problem(format!("has other columns than {other}")));
                }
                Some((other, _, first_export)) => {
                    super::header::check_same_fields(exported.fields, first_export.fields, other)
                        .map_err(|cause| place.problem(cause))?
                }
                None => first = Some((place, schema, exported)),
            }
        }
        let (place, schema, exported) =
            first.ok_or_else(|| crate::errors::problem("the table", "has no files"))?;
        let metadata = exported.table_metadata(options).map_err(|cause| place.problem(cause))?;
        let files =
            probes.iter().map(|probe| (probe.place.clone(), probe.version.clone())).collect();
        let (stored, keys) = schema.fields().split_at(schema.fields().len() - key_values[0].len());
        let schema = Arc::new(Schema::new_with_metadata(stored.to_vec(), metadata));
        Ok(Self { files, schema, keys: keys.to_vec(), key_values, headers })
    }
}

/// The stored columns and then those in the names of folders, but for `group_keys`, with the values of the latter.
pub(super) async fn read_schema(
    probe: &Probe,
    group_keys: &[String],
) -> Result<(Schema, Vec<ScalarValue>)> {
    let (Schema { fields, metadata }, place) = (stored_schema(probe).await?, &probe.place);
    let indices =
        Kind::ALL.into_iter().flat_map(Kind::fields).filter(|field| field.data_type().is_integer());
    let (mut fields, mut values) = (fields.to_vec(), Vec::new());
    for key in hive_partitions::columns_from_metadata(&metadata).into_iter().chain(indices) {
        let is_known = group_keys.contains(key.name())
            || fields.iter().any(|field| field.name().eq_ignore_ascii_case(key.name()));
        let Some(text) =
            hive_partitions::value_in_path(&place.full_path(), key.name()).filter(|_| !is_known)
        else {
            continue;
        };
        values
            .push(hive_partitions::parse_value(&text, &key).map_err(|cause| place.problem(cause))?);
        fields.push(key.with_nullable(true).into());
    }
    Ok((Schema::new_with_metadata(fields, metadata), values))
}

/// Reads a file's schema with its metadata, which DataFusion's own reader drops.
pub(super) async fn stored_schema(probe: &Probe) -> Result<Schema> {
    let Probe { place, version, .. } = probe;
    let metadata = read_footer(place, version).await?;
    let file = metadata.file_metadata();
    parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())
        .map_err(|error| damaged(place, error))
}
