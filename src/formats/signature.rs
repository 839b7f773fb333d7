//! Formats that are known by their first bytes, and that no table can be made of.

/// How many bytes tell.
pub(crate) const SIGNATURE_BYTES: u64 = 8;

/// What to tell someone whose file starts like this.
pub(crate) fn foreign_format(start: &[u8]) -> Option<String> {
    let name = match start {
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 or NetCDF-4",
        [b'C', b'D', b'F', 1 | 2 | 5, ..] => "a classic NetCDF",
        [0x0e, 0x03, 0x13, 0x01, ..] => "an HDF4",
        [b'G', b'R', b'I', b'B', ..] => "a GRIB",
        _ => return None,
    };
    Some(format!(
        "is {name} file, which cannot be read. Convert it first, as with xarray.open_dataset(..).to_zarr(..)"
    ))
}
