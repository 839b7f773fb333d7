//! The attributes that a table or a column brings to a new store or file.

use serde_json::Value;

use super::{ATTRIBUTES_KEY, CALENDAR_KEY, COORDINATE_KEY, FILL_KEY};
use crate::formats::json::{self, Object};
use crate::grid::Metadata;

/// The attributes in which the CF conventions name other arrays.
const REFERENCES: [&str; 11] = [
    "ancillary_variables",
    "bounds",
    "cell_measures",
    "climatology",
    "formula_terms",
    "geometry",
    "grid_mapping",
    "interior_ring",
    "node_coordinates",
    "node_count",
    "part_node_count",
];

/// The attributes in which a coordinate names the array of its cells' bounds.
pub(crate) const BOUNDS_ATTRIBUTES: [&str; 2] = ["bounds", "climatology"];

/// The attributes that say between which limits the values lie.
pub(crate) const RANGE_ATTRIBUTES: [&str; 4] =
    ["valid_range", "valid_min", "valid_max", "actual_range"];

/// The attributes in Arrow metadata: typed if they came from Zarr, and otherwise text. Text that a query
/// has changed or added wins.
pub(crate) fn of(metadata: &Metadata) -> Object {
    let typed = metadata.get(ATTRIBUTES_KEY).and_then(|text| json::from_strict(text));
    let is_internal = |key: &str| match typed {
        Some(_) => key.starts_with("latticeql."),
        None => [CALENDAR_KEY, COORDINATE_KEY, FILL_KEY].contains(&key),
    };
    let mut texts: Vec<_> = metadata.iter().filter(|(key, _)| !is_internal(key)).collect();
    texts.sort();
    let mut attributes = typed.clone().unwrap_or_default();
    for (key, text) in texts {
        let value = match attributes.get(key) {
            Some(old) if json::text(old) == *text => continue,
            Some(old) if !old.is_string() => serde_json::from_str(text).ok(),
            _ => None,
        };
        attributes.insert(key.clone(), value.unwrap_or_else(|| text.as_str().into()));
    }
    attributes
}

/// Removes the references to the `lost` arrays, which are not written.
pub(crate) fn drop_references(attributes: &mut Object, lost: &[String]) {
    let is_lost = |word: &str| lost.iter().any(|name| name == word);
    attributes.retain(|key, value| {
        let Some(text) = value.as_str().filter(|_| REFERENCES.contains(&key.as_str())) else {
            return true;
        };
        // In `area: cell_area` a word with a colon is a role, but in `crs: x y` it is an array.
        let mut names = text
            .split_whitespace()
            .map(|word| if key == "grid_mapping" { word.trim_end_matches(':') } else { word });
        if !names.any(is_lost) {
            return true;
        }
        let left: Vec<_> = text.split_whitespace().filter(|word| !is_lost(word)).collect();
        let stays = key == "ancillary_variables" && !left.is_empty();
        *value = Value::from(left.join(" "));
        stays
    });
}

/// Applies a user's changes, in which a null removes an attribute.
pub(crate) fn change(attributes: &mut Object, changes: &Object) {
    for (name, value) in changes {
        match value {
            Value::Null => attributes.shift_remove(name),
            _ => attributes.insert(name.clone(), value.clone()),
        };
    }
}
