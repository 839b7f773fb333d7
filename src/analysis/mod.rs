//! From correlators to masses with errors.
//!
//! [`numerics`] knows no SQL. [`ensemble`] reads any table as numbers, [`spectrum`] takes them
//! through the GEVP, and [`sql`] makes functions of it all.

mod ensemble;
mod numerics;
mod spectrum;
mod sql;
mod vacuum;

pub(crate) use sql::{aggregates, functions};
