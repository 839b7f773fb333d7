//! Physical plans that scan a table's rows.

pub(crate) mod grid;
mod hints;
pub(crate) mod in_order;
pub(crate) mod meter;
pub(crate) mod parquet;
pub(crate) mod parts;
mod size;
pub(crate) mod statistics;

pub(crate) use size::bytes_of;
