//! The integration tests, in one binary because each link of DataFusion is slow.

mod aggregate_properties;
mod aggregates;
mod analysis;
mod bad_files;
mod changes;
#[cfg(feature = "cluster")]
mod cluster;
mod command_line;
mod commands;
mod embedding;
mod ensemble;
mod exports;
mod join_properties;
mod joins;
mod limits;
mod manual;
mod plots;
mod prepared;
mod proof_properties;
mod proofs;
mod scan;
mod scan_properties;
mod shared_data;
mod sql_files;
mod stores;
mod support;
mod text_files;
mod validation;
mod warnings;
mod window_properties;
mod windows;
mod zarr;
mod zarr_properties;
