//! What the columns and metadata of an export say about the table that it came from.

use datafusion::arrow::datatypes::Schema;

use super::options::PREFIX;
use super::{CorrelatorOptions, FIELDS, Kind};
use crate::grid::Metadata;

#[derive(Debug)]
pub(super) struct ExportMetadata {
    pub kind: Kind,
    pub fields: [Option<u32>; 9],
    metadata: Metadata,
}

/// The header fields in a table's metadata.
pub(crate) fn header_fields(metadata: &Metadata) -> [Option<u32>; 9] {
    let field =
        |name| metadata.get(&format!("{PREFIX}{name}"))?.parse::<i32>().ok()?.try_into().ok();
    FIELDS.map(field)
}

impl ExportMetadata {
    pub fn read(schema: &Schema) -> Result<Self, String> {
        crate::formats::check_export_version(schema.metadata())?;
        let has = |name: &str| {
            schema.fields().iter().any(|field| field.name().eq_ignore_ascii_case(name))
        };
        let Some(kind) = Kind::ALL.into_iter().find(|kind| has(kind.value_column())) else {
            return Err("has none of the columns correlation, vac_exp and value".to_owned());
        };
        if let Some(missing) = kind.index_columns().find(|name| !has(name)) {
            return Err(format!("has no column {missing}"));
        }
        Ok(Self {
            kind,
            fields: header_fields(schema.metadata()),
            metadata: schema.metadata().clone(),
        })
    }

    pub fn expect_kind(&self, kind: Kind) -> Result<(), String> {
        if self.kind == kind { Ok(()) } else { Err(self.kind.mistaken_for(kind)) }
    }

    /// The stored metadata, completed by the options.
    pub fn table_metadata(&self, options: &CorrelatorOptions) -> Result<Metadata, String> {
        if options.relabels() {
            return Err(
                "an export keeps its mc_time labels; compute other ones in the query".to_owned()
            );
        }
        let mut metadata = self.metadata.clone();
        metadata.retain(|key, _| {
            key.strip_prefix(PREFIX).is_none_or(|name| name.starts_with("label."))
        });
        metadata.extend(options.metadata(self.kind, options.complete(self.fields)?));
        Ok(metadata)
    }
}
