//! The groups of a study that was exported with `PARTITIONED BY`, such as `ensemble=A/channel=0RPpR/`.

use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;

use super::parquet::{is_parquet, stored_schema};
use super::probe::Probe;
use super::{CorrelatorOptions, Kind};
use crate::formats::hive_partitions::{columns_from_metadata, value_in_path};
use crate::storage::{Keyed, Location};

/// Marks an exported file whose header fields, also `nbin`, are those of its own group.
pub(crate) const GROUP_HEADER_KEY: &str = "latticeql.header_of_group";

pub(crate) struct ExportGroups {
    pub keys: Vec<Field>,
    pub files: Keyed<Vec<Location>>,
}

impl ExportGroups {
    /// Finds the groups from the paths and one file's footer. `None` unless there are several. A folder for each
    /// time or operator is a part of one table, and no group.
    pub async fn of(
        kind: Kind,
        files: &[Location],
        options: &CorrelatorOptions,
    ) -> Result<Option<Self>> {
        let [first, _, ..] = files else { return Ok(None) };
        if !first.full_path().contains('=') {
            return Ok(None);
        }
        // The plain reader reports a file that cannot be read.
        let probe = Probe::new(first.clone()).await.ok();
        let Some(probe) = probe.filter(|probe| is_parquet(&probe.first_bytes)) else {
            return Ok(None);
        };
        let stored = stored_schema(&probe).await?;
        let mut keys = columns_from_metadata(stored.metadata());
        keys.retain(|key| {
            let is_named = |name: &str| name.eq_ignore_ascii_case(key.name());
            !kind.columns().iter().any(|(name, _)| is_named(name))
                && !stored.fields().iter().any(|field| is_named(field.name()))
                && !options.group_keys.contains(key.name())
        });
        let with_values = |file: &Location| {
            let values = keys.iter().map(|key| value_in_path(&file.full_path(), key.name()));
            Some((values.collect::<Option<_>>()?, file.clone()))
        };
        let Some(matches) = files.iter().map(with_values).collect() else { return Ok(None) };
        let names = keys.iter().map(|key| key.name().clone()).collect();
        let files = Keyed { names, matches }.grouped();
        Ok((files.matches.len() > 1).then_some(Self { keys, files }))
    }
}
