//! File formats: each turns stored bytes into a grid or into rows.

mod codecs;
pub(crate) mod correlator;
mod json;
pub(crate) mod memory;
mod netcdf;
pub(crate) mod options;
mod origin;
pub(crate) mod parquet;
pub(crate) mod partitions;
mod references;
mod script;
mod signature;
pub(crate) mod time;
mod versions;
pub(crate) mod zarr;

pub(crate) use origin::Origin;
pub(crate) use script::read_script;
pub(crate) use versions::{EXPORT_VERSION, EXPORT_VERSION_KEY, check_export_version};
