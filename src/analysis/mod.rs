//! From correlators to masses with errors.
//!
//! [`numerics`] knows no SQL. [`ensemble`] reads any table as numbers, [`spectrum`] takes them
//! through the GEVP, and [`sql`] makes functions of it all.

mod binning;
mod cells;
mod doubts;
mod ensemble;
mod numerics;
mod passes;
mod shares;
mod spectrum;
mod sql;
mod vacuum;

pub(crate) use binning::JoinedSamples;
pub(crate) use shares::PASS;
pub(crate) use sql::CONNECTED;
pub(crate) use sql::{aggregates, functions};
