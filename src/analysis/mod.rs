//! The analysis of correlators: from their bins to masses with errors.
//!
//! [`numerics`] knows no SQL. [`ensemble`] reads any table as numbers, [`data`] adds what a call says about
//! them, [`spectrum`] takes them through the GEVP, and [`sql`] makes functions of it all.

mod binning;
mod cells;
mod curve;
mod data;
mod doubts;
mod ensemble;
mod matrices;
mod notation;
mod numerics;
mod passes;
mod replicas;
mod shares;
mod spectrum;
mod sql;
mod times;
mod vacuum;

pub(crate) use binning::JoinedSamples;
pub(crate) use notation::{scalar_functions, with_error};
pub(crate) use shares::PASS;
pub(crate) use sql::{CONNECTED, aggregates, functions};
