//! Converts HDF5 attributes to JSON.

use hdf5_reader::{Attribute, Dataset, Datatype, StringSize};
use serde_json::Value;

use super::types::{float, integer};
use crate::formats::json::{self, Object};

/// The attributes that the HDF5 and NetCDF libraries use for their bookkeeping.
const HIDDEN: [&str; 7] = [
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_NCProperties",
    "_nc3_strict",
];

/// The attributes that are numbers or text, and are meant for people.
pub(super) fn user_attributes(attributes: &[Attribute]) -> Object {
    let entry = |attribute: &Attribute| {
        Some((attribute.name.clone(), json::one_or_list(values(attribute)?)))
    };
    let mut shown: Object = attributes
        .iter()
        .filter(|attribute| !HIDDEN.contains(&attribute.name.as_str()))
        .filter_map(entry)
        .collect();
    if shown.get("CLASS").is_some_and(|class| class == "DIMENSION_SCALE") {
        shown.retain(|name, _| name != "CLASS" && name != "NAME");
    }
    shown
}

pub(super) fn text(dataset: &Dataset, name: &str) -> Option<String> {
    values(&dataset.attribute(name).ok()?)?.first()?.as_str().map(str::to_owned)
}

pub(super) fn integers(dataset: &Dataset, name: &str) -> Vec<i64> {
    let values = dataset.attribute(name).ok().and_then(|attribute| values(&attribute));
    values.iter().flatten().filter_map(Value::as_i64).collect()
}

fn values(attribute: &Attribute) -> Option<Vec<Value>> {
    let text = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        Value::from(text.split('\0').next().unwrap_or_default())
    };
    let each = |width: usize| attribute.raw_data.chunks_exact(width);
    let base = if let Datatype::Enum { base, .. } = &attribute.datatype {
        base
    } else {
        &attribute.datatype
    };
    match base {
        _ if let Some(texts) = &attribute.decoded_strings => {
            Some(texts.iter().map(|text| text.as_str().into()).collect())
        }
        Datatype::String { .. } if attribute.raw_data.is_empty() => Some(vec!["".into()]),
        Datatype::String { size: StringSize::Fixed(width), .. } => {
            Some(each(*width as usize).map(text).collect())
        }
        // The library has fetched a single string, even if it is not UTF-8.
        Datatype::VarLen { base, .. } if base.is_vlen_string_base() => {
            (attribute.num_elements().ok()? == 1).then(|| vec![text(&attribute.raw_data)])
        }
        Datatype::FixedPoint { size, .. } => {
            let number = |bytes| serde_json::Number::from_i128(integer(bytes, base)?);
            each(usize::from(*size)).map(|bytes| number(bytes).map(Value::Number)).collect()
        }
        Datatype::FloatingPoint { size, byte_order } => each(usize::from(*size))
            .map(|bytes| float(bytes, *byte_order).map(json::number))
            .collect(),
        _ => None,
    }
}
