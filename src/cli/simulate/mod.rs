//! Makes the demo's files, on which every example of the manual runs.

mod atmosphere;
mod ensemble;
mod flow;
mod lattice;
mod mesons;
mod weather;

use std::io::{self, Cursor};
use std::path::Path;

use zip::ZipArchive;

pub(super) use self::lattice::MASSES;
use super::failure::Outcome;

/// Rough outlines of the continents.
const REGIONS: &str = include_str!("files/regions.geojson");

const TEXT_FILES: [(&str, &str); 3] = [
    ("regions.geojson", REGIONS),
    ("stations.csv", include_str!("files/stations.csv")),
    ("scale.json", include_str!("files/scale.json")),
];

/// latticeql cannot write an Icechunk repository. This archive holds `tests/fixtures/icechunk/format-2`.
const REPOSITORY: &[u8] = include_bytes!("files/versions.icechunk.zip");

/// Writes all files into the working folder.
pub(super) async fn write_all() -> Outcome {
    lattice::write(Path::new("."))?;
    for (name, text) in TEXT_FILES {
        std::fs::write(name, text)?;
    }
    let archive = ZipArchive::new(Cursor::new(REPOSITORY));
    archive
        .and_then(|mut archive| archive.extract("versions.icechunk"))
        .map_err(io::Error::from)?;
    weather::write().await
}
