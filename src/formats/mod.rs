//! File formats: each turns stored bytes into a grid or into rows.

pub(crate) mod binary;
mod codecs;
pub(crate) mod columns;
pub(crate) mod correlator;
pub(crate) mod dataset;
mod export_version;
pub(crate) mod hive_partitions;
pub(crate) mod host;
pub(crate) mod icechunk;
pub(crate) mod json;
pub(crate) mod memory;
pub(crate) mod netcdf;
pub(crate) mod options;
mod origin;
pub(crate) mod parquet;
mod probe;
mod record_files;
mod references;
pub(crate) mod regions;
mod script;
pub(crate) mod side_arrays;
mod signature;
pub(crate) mod spreadsheet;
mod text;
pub(crate) mod time;
pub(crate) mod zarr;

pub(crate) use origin::Origin;
pub(crate) use script::read_script;

pub(crate) use self::export_version::{EXPORT_VERSION, EXPORT_VERSION_KEY, check_export_version};

/// The configuration's number that `{mc_time}` has matched in a name.
pub(crate) fn parse_mc_time(text: &str) -> Result<i32, String> {
    text.parse()
        .map_err(|_| format!("{{mc_time}} matches '{text}', which is no whole number of 32 bits"))
}

/// The metadata of a table that has no other, by which its exports and copies are known as ours.
pub(crate) fn format_metadata(format: &str) -> crate::grid::Metadata {
    [("latticeql.format".to_owned(), format.to_owned())].into()
}
