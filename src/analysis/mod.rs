//! The analysis of correlators: from their bins to masses with errors.
//!
//! [`numerics`] knows no SQL. [`ensemble`] reads any table as numbers, [`correlator_data`] adds what a call says about
//! them, [`spectrum`] takes them through the GEVP, and [`sql`] makes functions of it all.

mod cell_walk;
mod correlator_data;
mod curve;
mod ensemble;
mod fingerprint;
mod matrices;
mod named_bins;
mod numerics;
mod partitioned_passes;
mod passes;
mod replicas;
mod sample_checks;
mod sample_kinds;
mod spectrum;
mod sql;
mod timeslices;
mod vacuum;
mod warnings;

#[cfg(feature = "cluster")]
pub(crate) use sql::CONNECTED;
pub(crate) use sql::{aggregates, functions};

#[cfg(feature = "cluster")]
pub(crate) use self::partitioned_passes::PASS;
pub(crate) use self::sample_checks::JoinedSamples;
