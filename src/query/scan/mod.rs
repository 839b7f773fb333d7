//! The rows of a table, as a physical plan.

pub(crate) mod grid;
pub(crate) mod in_order;
pub(crate) mod meter;
pub(crate) mod parquet;
pub(crate) mod parts;
pub(crate) mod statistics;
