//! The arrays of a group as one table, as xarray sees them, whether they lie in Zarr, NetCDF or HDF5.
//!
//! [`open_store`] finds a store in a folder or in a file. [`open`] holds the columns that [`variables`]
//! chooses in it, with the [`inherited_coordinates`], and [`cf`] says what their stored values mean.
//! [`concat`] concatenates stores along their [`concat_axis`], and [`table`] makes a grid of them.
//! [`combine`] makes one grid of several such, if files have different variables or labels.
//! [`tile_reader`] fills the grid's tiles from chunks, while [`change_detector`] looks out for changes.

pub(super) mod cf;
mod change_detector;
mod combine;
mod concat;
mod concat_axis;
mod dimension_sets;
mod inherited_coordinates;
mod keyed_groups;
mod list_arrays;
mod longitudes;
pub(super) mod open;
mod open_store;
mod options;
mod raw_content;
mod stores;
mod table;
mod tile_reader;
mod valid_range;
mod variables;
mod whole_arrays;

pub(crate) use self::cf::nan_positions;
pub(crate) use self::combine::CombinedFiles;
#[cfg(feature = "cli")]
pub(crate) use self::dimension_sets::DimensionSet;
pub(crate) use self::keyed_groups::keyed_groups;
pub(crate) use self::list_arrays::list_arrays;
pub(crate) use self::longitudes::{is_latitude, is_longitude, may_be_longitude};
pub(crate) use self::open::{
    ATTRIBUTES_KEY, CALENDAR_KEY, COORDINATE_KEY, FILL_KEY, metadata_of_json, to_metadata,
};
#[cfg(feature = "cli")]
pub(crate) use self::open_store::starts_like_netcdf;
pub(crate) use self::options::{Alignment, ZarrOptions};
pub(crate) use self::stores::Stores;
pub(crate) use self::table::{LEFT_OUT_KEY, arrange_columns, open};
pub(crate) use self::whole_arrays::{ArraySummary, StoreArrays};
use super::netcdf;

/// Stores that are opened at the same time.
const STORES_AT_ONCE: usize = 8;

/// The most bytes of a coordinate that is loaded when a table is opened. A larger one is read like a
/// variable.
const MAX_COORDINATE_BYTES: usize = 512 << 20;

/// Whether a name after `FROM` means a Zarr store, or a NetCDF or HDF5 file. GRIB counts too, so that the error
/// says how to convert it.
pub(crate) fn looks_like_arrays(name: &str) -> bool {
    let is_grib = [".grib", ".grib2", ".grb", ".grb2"].iter().any(|ending| name.ends_with(ending));
    is_grib || netcdf::has_netcdf_extension(name) || looks_like_store(name)
}

/// Whether a name means a Zarr store.
pub(crate) fn looks_like_store(name: &str) -> bool {
    let path = crate::storage::redact(name).to_lowercase();
    let is_named = path
        .split('/')
        .any(|part| [".zarr", ".zarr.zip", ".ozx"].iter().any(|end| part.ends_with(end)));
    let folder = std::path::Path::new(name);
    is_named
        || (name.contains(['/', '.'])
            && ["zarr.json", ".zgroup", ".zarray"].iter().any(|key| folder.join(key).exists()))
}
