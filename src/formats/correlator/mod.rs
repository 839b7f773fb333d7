//! Lattice-QCD correlator, VEV and operator files: binary, text and exported.

mod binary;
mod exported;
mod header;
mod kind;
mod listing;
mod options;
mod parquet;
mod probe;
mod text;
mod values;

use datafusion::common::Result;

pub(crate) use self::exported::header_fields;
pub(crate) use self::header::{FIELDS, Header};
pub(crate) use self::kind::Kind;
pub(crate) use self::listing::{FileRow, headers_batch, list_headers};
pub(crate) use self::options::CorrelatorOptions;
pub(crate) use self::parquet::ParquetFiles;
use self::probe::{Encoding, Probe};
pub(crate) use self::text::{TextFiles, TextPart};
pub(crate) use self::values::BinaryFiles;
use super::storage::{Place, Storage};
use crate::grid::Grid;

/// The files of a table, by what they turned out to be.
pub(crate) enum Opened {
    Grid(Grid),
    Text(TextFiles),
    Parquet(ParquetFiles),
}

/// Opens the files that the patterns name as one table.
pub(crate) async fn open(
    storage: &Storage,
    kind: Kind,
    patterns: &[String],
    options: &CorrelatorOptions,
) -> Result<Opened> {
    let probes = probe::probe_all(storage.expand(patterns).await?).await;
    let probes: Vec<_> = probes.into_iter().collect::<Result<_>>()?;
    Ok(match common_encoding(&probes)? {
        Encoding::Binary => Opened::Grid(binary::open(kind, probes, options)?),
        Encoding::Text => Opened::Text(TextFiles::open(kind, probes, options).await?),
        Encoding::Parquet => Opened::Parquet(ParquetFiles::open(kind, probes, options).await?),
    })
}

/// An empty file is of no format, and is left for the reader of the others to report.
fn common_encoding(probes: &[Probe]) -> Result<Encoding> {
    let mut known = probes.iter().filter(|probe| !probe.start.is_empty());
    let Some(first) = known.next() else { return Ok(Encoding::Binary) };
    let mixed = |place: &Place, ours: Encoding| {
        let (ours, theirs) = (ours.name(), first.encoding().name());
        place.problem(format!(
            "is {ours}, but {} is {theirs}. The files of one table must have one format",
            first.place
        ))
    };
    match known.find(|probe| probe.encoding() != first.encoding()) {
        Some(other) => Err(mixed(&other.place, other.encoding())),
        None => Ok(first.encoding()),
    }
}
