//! Recognises a file's format by its first bytes.

use datafusion::common::Result;

use crate::storage::{Location, Version};

const HDF5: &[u8] = b"\x89HDF\r\n\x1a\n";

/// The bytes that are read first. HDF5 may begin after a user block: at 512 bytes, or at any larger power
/// of two.
const FIRST_BYTES: u64 = 4096 + HDF5.len() as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signature {
    Zip,
    Json,
    /// NetCDF before version 4.
    Classic,
    Hdf5,
    /// A format that cannot be read, named with its article.
    Unsupported(&'static str),
}

impl Signature {
    pub fn of(start: &[u8]) -> Option<Self> {
        let blocks = [0, 512, 1024, 2048, 4096].into_iter().filter_map(|at| start.get(at..));
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
        Some(match start {
            [b'P', b'K', ..] => Self::Zip,
            [b'C', b'D', b'F', 1 | 2 | 5, ..] => Self::Classic,
            [0x0e, 0x03, 0x13, 0x01, ..] => Self::Unsupported("an HDF4"),
            [b'G', b'R', b'I', b'B', ..] => Self::Unsupported("a GRIB"),
            _ if blocks.into_iter().any(|rest| rest.starts_with(HDF5)) => Self::Hdf5,
            _ if text.starts_with(b"{") => Self::Json,
            _ => return None,
        })
    }

    pub async fn of_file(file: &Location, version: &Version) -> Result<Option<Self>> {
        let known =
            Self::of(&file.read_unchanged(0..version.size.min(FIRST_BYTES), version).await?);
        let later = (13..24).map(|power| 1 << power).take_while(|at| at + 8 <= version.size);
        for at in later.filter(|_| known.is_none()) {
            if file.read_unchanged(at..at + 8, version).await? == HDF5 {
                return Ok(Some(Self::Hdf5));
            }
        }
        Ok(known)
    }
}

/// What to tell someone who has a [`Signature::Unsupported`] file.
pub(crate) fn unsupported_format(name: &str) -> String {
    format!(
        "is {name} file, which cannot be read. Convert it first, as with xarray.open_dataset(..).to_zarr(..)"
    )
}
