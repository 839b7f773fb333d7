//! Recognises a file's format by its first bytes.

use datafusion::common::Result;

use crate::storage::{Location, Version};

const HDF5: &[u8] = b"\x89HDF\r\n\x1a\n";

const HDF4_ADVICE: &str = "is an HDF4 file, which cannot be read. Convert it first, as with `h4toh5 in.hdf out.h5`, or with `gdal_translate -sds -of netCDF in.hdf out.nc` if it is HDF-EOS";
const GRIB_ADVICE: &str = "is a GRIB file, which cannot be read. Convert it first, as with `cdo -f nc4 copy in.grib out.nc`, or with xarray.open_dataset(.., engine='cfgrib').to_zarr(..)";

/// The bytes that are read first.
const FIRST_BYTES: u64 = 4096 + HDF5.len() as u64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Signature {
    Zip,
    Gzip,
    Json,
    /// NetCDF before version 4.
    Classic,
    Hdf5,
    /// A format that cannot be read, with what to tell someone who has such a file.
    Unsupported(&'static str),
}

impl Signature {
    pub fn of(start: &[u8]) -> Option<Self> {
        let blocks = hdf5_offsets(start.len() as u64).map(|at| &start[at as usize..]);
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
        Some(match start {
            [b'P', b'K', ..] => Self::Zip,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [b'C', b'D', b'F', 1 | 2 | 5, ..] => Self::Classic,
            [0x0e, 0x03, 0x13, 0x01, ..] => Self::Unsupported(HDF4_ADVICE),
            _ if blocks.into_iter().any(|rest| rest.starts_with(HDF5)) => Self::Hdf5,
            _ if is_grib(start) => Self::Unsupported(GRIB_ADVICE),
            _ if text.starts_with(b"{") => Self::Json,
            _ => return None,
        })
    }

    pub async fn of_file(file: &Location, version: &Version) -> Result<Option<Self>> {
        let known =
            Self::of(&file.read_unchanged(0..version.size.min(FIRST_BYTES), version).await?);
        // A user block may hold anything, such as JSON.
        let may_be_user_block = matches!(known, None | Some(Self::Json));
        let later = hdf5_offsets(version.size).filter(|at| may_be_user_block && *at >= FIRST_BYTES);
        for at in later {
            if file.read_unchanged(at..at + 8, version).await? == HDF5 {
                return Ok(Some(Self::Hdf5));
            }
        }
        Ok(known)
    }
}

/// A message begins with its name, and has its edition in the eighth byte. A bulletin's heading may come before it.
fn is_grib(start: &[u8]) -> bool {
    start.starts_with(b"GRIB")
        || start
            .windows(8)
            .take(64)
            .any(|bytes| matches!(bytes, [b'G', b'R', b'I', b'B', _, _, _, 1 | 2]))
}

/// Where HDF5 may begin in a file of some size: at once, or after a user block of 512 bytes or any larger power
/// of two.
pub(crate) fn hdf5_offsets(size: u64) -> impl Iterator<Item = u64> {
    let offsets = [0].into_iter().chain((9..32).map(|power| 1 << power));
    offsets.take_while(move |at| at + HDF5.len() as u64 <= size)
}
