//! The table providers, and the ways to open one.

pub(crate) mod builders;
pub(crate) mod by_group;
pub(crate) mod by_url;
pub(crate) mod computed;
pub(crate) mod correlator_input;
pub(crate) mod derived;
pub(crate) mod factory;
pub(crate) mod functions;
pub(crate) mod grid;
pub(crate) mod input_files;
pub(crate) mod keyed;
pub(crate) mod parquet_metadata;
pub(crate) mod rows;
pub(crate) mod scan_method;
pub(crate) mod spatial;
pub(crate) mod unnamed;
