//! The names that NetCDF allows for variables, dimensions and attributes.

const MAX_NAME_BYTES: usize = 256;

/// The attributes that the HDF5 and NetCDF libraries keep for themselves.
const RESERVED_ATTRIBUTES: [&str; 13] = [
    "CLASS",
    "DIMENSION_LIST",
    "NAME",
    "REFERENCE_LIST",
    "_ARRAY_DIMENSIONS",
    "_Codecs",
    "_Format",
    "_IsNetcdf4",
    "_NCProperties",
    "_Netcdf4Coordinates",
    "_Netcdf4Dimid",
    "_SuperblockVersion",
    "_nc3_strict",
];

pub(super) fn check_name(name: &str) -> Result<(), String> {
    let may_begin = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    let rule = match () {
        () if !name.starts_with(may_begin) => "begins with a letter, a digit or '_'",
        () if name.contains('/') => "has no '/'",
        () if name.contains(|c: char| c.is_ascii_control()) => "has no control characters",
        () if name.ends_with(' ') => "does not end in a blank",
        () if name.len() > MAX_NAME_BYTES => "has at most 256 bytes",
        () if name.starts_with("_nc4_non_coord_") => "does not begin with _nc4_non_coord_",
        () => return Ok(()),
    };
    Err(format!("a name in NetCDF {rule}"))
}

pub(super) fn check_attribute_name(name: &str) -> Result<(), String> {
    match RESERVED_ATTRIBUTES.contains(&name) || name.starts_with("_nczarr") {
        true => Err("NetCDF keeps this name for itself".to_owned()),
        false => check_name(name),
    }
}
