//! Physical plans that scan a table's rows.

mod batch_bytes;
mod dynamic_filters;
pub(crate) mod grid;
pub(crate) mod in_order;
pub(crate) mod meter;
pub(crate) mod parquet;
pub(crate) mod partitioned;
pub(crate) mod statistics;

pub(crate) use self::batch_bytes::bytes_of;
