//! A first look at a file: its size and its first bytes.

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, stream};

use super::header::HEADER_BYTES;
use super::parquet::is_parquet;
use super::text::is_text;
use crate::formats::signature::{Signature, foreign_format};
use crate::storage::{CONCURRENT_REQUESTS, Part, Place, Version};

#[derive(Clone, Debug)]
pub(super) struct Probe {
    pub place: Place,
    pub version: Version,
    /// The file's first bytes, up to the length of a binary header.
    pub start: Bytes,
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
        if is_parquet(&self.start) {
            Encoding::Parquet
        } else if is_text(&self.start) {
            Encoding::Text
        } else {
            Encoding::Binary
        }
    }

    pub fn identity(&self) -> (Place, String) {
        (self.place.clone(), self.version.identity())
    }

    pub async fn new(place: Place) -> Result<Self> {
        let missing = || place.problem("no such file");
        let version = place.version().await?.ok_or_else(missing)?;
        let (start, version) = match version.size.min(HEADER_BYTES as u64) {
            0 => (Bytes::new(), version),
            len => place.read(&Part::Range(0..len)).await?.ok_or_else(missing)?,
        };
        match Signature::of(&start) {
            Some(Signature::Foreign(name)) => Err(place.problem(foreign_format(name))),
            Some(Signature::Classic) => {
                Err(place.problem("is a NetCDF file. Read it with read_netcdf"))
            }
            _ => Ok(Self { place, version, start }),
        }
    }
}

/// Probes each location, and returns the results in order. No file stays open.
pub(super) async fn probe_all(places: Vec<Place>) -> Vec<Result<Probe>> {
    stream::iter(places).map(Probe::new).buffered(CONCURRENT_REQUESTS).collect().await
}
