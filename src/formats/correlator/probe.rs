//! A first look at a file: its size and its first bytes.

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, stream};

use super::header::HEADER_BYTES;
use super::parquet::is_parquet;
use super::text::is_text;
use crate::formats::signature::{Signature, unsupported_format};
use crate::storage::{CONCURRENT_REQUESTS, FileRange, Location, Version};

#[derive(Clone, Debug)]
pub(super) struct Probe {
    pub place: Location,
    pub version: Version,
    /// The file's first bytes, up to the length of a binary header.
    pub first_bytes: Bytes,
}

/// How a file stores its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Binary,
    Text,
    Parquet,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::Text => "text",
            Self::Parquet => "parquet",
        }
    }
}

impl Probe {
    /// Tells the encoding by the file's content, never by its name.
    pub fn encoding(&self) -> Encoding {
        if is_parquet(&self.first_bytes) {
            Encoding::Parquet
        } else if is_text(&self.first_bytes) {
            Encoding::Text
        } else {
            Encoding::Binary
        }
    }

    #[cfg(feature = "cluster")]
    pub fn identity(&self) -> (Location, String) {
        (self.place.clone(), self.version.identity())
    }

    pub async fn new(place: Location) -> Result<Self> {
        let missing = || place.problem("no such file");
        let version = place.version().await?.ok_or_else(missing)?;
        let (start, version) = match version.size.min(HEADER_BYTES as u64) {
            0 => (Bytes::new(), version),
            len => place.read(&FileRange::Range(0..len)).await?.ok_or_else(missing)?,
        };
        match Signature::of(&start) {
            Some(Signature::Unsupported(name)) => Err(place.problem(unsupported_format(name))),
            Some(Signature::Classic) => {
                Err(place.problem("is a NetCDF file. Read it with read_netcdf"))
            }
            _ => Ok(Self { place, version, first_bytes: start }),
        }
    }
}

/// Probes each location, and returns the results in order. No file stays open.
pub(super) async fn probe_all(places: Vec<Location>) -> Vec<Result<Probe>> {
    stream::iter(places).map(Probe::new).buffered(CONCURRENT_REQUESTS).collect().await
}
