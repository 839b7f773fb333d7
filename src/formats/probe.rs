//! A first look at a file: its size and its first bytes.

use bytes::Bytes;
use datafusion::common::Result;

use super::signature::Signature;
use crate::storage::{FileRange, Location, Version};

/// So many bytes hold the header of a binary correlator file.
const FIRST_BYTES: u64 = 72;

#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub place: Location,
    pub version: Version,
    pub first_bytes: Bytes,
}

impl Probe {
    /// Refuses a file that is plainly in a format for another reader.
    pub async fn new(place: Location) -> Result<Self> {
        let probe = Self::of_any_file(place).await?;
        match Signature::of(&probe.first_bytes) {
            Some(Signature::Unsupported(advice)) => Err(probe.place.problem(advice)),
            Some(Signature::Classic) => {
                Err(probe.place.problem("is a NetCDF file. Read it with read_netcdf"))
            }
            _ => Ok(probe),
        }
    }

    pub async fn of_any_file(place: Location) -> Result<Self> {
        let missing = || place.problem("no such file");
        let version = place.version().await?.ok_or_else(missing)?;
        let (start, version) = match version.size.min(FIRST_BYTES) {
            0 => (Bytes::new(), version),
            len => place.read(&FileRange::Range(0..len)).await?.ok_or_else(missing)?,
        };
        Ok(Self { place, version, first_bytes: start })
    }

    #[cfg(feature = "cluster")]
    pub fn identity(&self) -> (Location, String) {
        (self.place.clone(), self.version.identity())
    }
}
