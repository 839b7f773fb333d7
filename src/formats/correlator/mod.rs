//! Lattice-QCD correlator, VEV and operator files.

mod binary;
mod header;
mod kind;
mod listing;
mod options;
mod probe;
mod values;

use datafusion::common::Result;

pub(crate) use header::{FIELDS, Header};
pub(crate) use kind::Kind;
pub(crate) use listing::list_headers;
pub(crate) use options::CorrelatorOptions;

use super::storage::Storage;
use crate::grid::Grid;

/// Opens the files that the patterns name as one table.
pub(crate) async fn open(
    storage: &Storage,
    kind: Kind,
    patterns: &[String],
    options: &CorrelatorOptions,
) -> Result<Grid> {
    let probes = probe::probe_all(storage.expand(patterns).await?).await;
    binary::open(kind, probes.into_iter().collect::<Result<_>>()?, options)
}
