//! The arrays of a group as one table, as xarray sees them, whether they lie in Zarr, NetCDF or HDF5.
//!
//! [`open_store`] finds a store in a folder, a file or a repository. [`open`] holds the columns that [`variables`]
//! chooses in it, with the [`inherited_coordinates`], and [`cf`] says what their stored values mean.
//! [`concat`] concatenates stores along their [`concat_axis`], and [`table`] makes a grid of them.
//! [`combine`] makes one grid of several such, if files have different variables or labels.
//! [`tile_reader`] fills the grid's tiles from chunks, while [`change_detector`] looks out for changes.
//!
//! For writing, [`encoding`] undoes [`cf`], in the column's own type or in a [`stored_form`].

pub(crate) mod attributes;
pub(super) mod cf;
mod change_detector;
mod combine;
mod concat;
mod concat_axis;
mod dimension_sets;
pub(crate) mod encoding;
mod inherited_coordinates;
mod keyed_groups;
mod list_arrays;
mod longitudes;
pub(super) mod open;
mod open_store;
mod options;
mod raw_content;
mod recognise;
mod stored_form;
mod stores;
mod table;
mod tile_reader;
mod valid_range;
mod variables;
mod whole_arrays;

pub(crate) use self::cf::nan_positions;
pub(crate) use self::combine::CombinedFiles;
pub(super) use self::concat::common_type;
#[cfg(feature = "cli")]
pub(crate) use self::dimension_sets::DimensionSet;
pub(crate) use self::keyed_groups::keyed_groups;
pub(crate) use self::list_arrays::list_arrays;
pub(crate) use self::longitudes::{is_latitude, is_longitude, may_be_longitude};
pub(crate) use self::open::{
    ATTRIBUTES_KEY, CALENDAR_KEY, COLUMNS_KEY, COORDINATE_KEY, FILL_KEY, metadata_of_json,
    to_metadata,
};
pub(super) use self::open_store::is_exported_file;
pub(crate) use self::options::{Alignment, ZarrOptions};
pub(crate) use self::recognise::{holds_arrays, looks_like_arrays, looks_like_store};
pub(crate) use self::stored_form::{StoredForm, stated_in_files};
pub(crate) use self::stores::Stores;
pub(crate) use self::table::{LEFT_OUT_KEY, arrange_columns, open};
pub(crate) use self::whole_arrays::{ArraySummary, StoreArrays};

/// Stores that are opened at the same time.
const STORES_AT_ONCE: usize = 8;

/// The most bytes of a coordinate that is loaded when a table is opened. A larger one is read like a
/// variable.
const MAX_COORDINATE_BYTES: usize = 512 << 20;
