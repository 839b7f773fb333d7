//! File formats: each turns stored bytes into a grid or into rows.

mod codecs;
pub(crate) mod correlator;
pub(crate) mod dataset;
mod export_version;
pub(crate) mod hive_partitions;
pub(crate) mod host;
mod json;
pub(crate) mod memory;
mod netcdf;
pub(crate) mod options;
mod origin;
pub(crate) mod parquet;
mod probe;
mod references;
mod script;
mod signature;
pub(crate) mod spreadsheet;
mod text;
pub(crate) mod time;
pub(crate) mod zarr;

pub(crate) use origin::Origin;
pub(crate) use script::read_script;

pub(crate) use self::export_version::{EXPORT_VERSION, EXPORT_VERSION_KEY, check_export_version};
