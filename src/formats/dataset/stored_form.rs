//! How a file stores an array's numbers, so that a copy can store them in the same way.

use serde_json::Value;

use super::cf::NAN_IS_VALUE;
use super::open::Member;
use super::stores::Stores;
use super::valid_range::VALID_RANGE_ATTRIBUTES;
use crate::formats::Origin;
use crate::formats::json::{self, Object};
use crate::formats::zarr::element::Element;
use crate::grid::Grid;

/// An offset of more steps than this leaves a double too few digits to tell the steps apart.
const MAX_OFFSET_STEPS: f64 = 1e12;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StoredForm {
    pub element: Element,
    /// The attributes that say how to decode the numbers: packing, missing values and units of time.
    pub attributes: Object,
    /// Those of them that bounds have only from their coordinate.
    pub inherited: Vec<String>,
    /// NetCDF's default fill value, if it stands for a missing one.
    pub default_fill: Option<Value>,
    pub is_time: bool,
}

impl StoredForm {
    pub fn new(element: Element, attributes: Object) -> Self {
        Self { element, attributes, inherited: Vec::new(), default_fill: None, is_time: false }
    }

    /// The form of a table's column, if all its files agree on one.
    pub fn of_column(grid: &Grid, name: &str) -> Option<Self> {
        let parts = stores_of(grid)?;
        let forms = parts.iter().flat_map(|part| {
            members(part, name).map(|member| Self::of(member).filter(|_| part.options.decode))
        });
        Self::shared(forms)
    }

    /// The one form that all of some arrays have.
    pub fn shared(forms: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        forms
            .into_iter()
            .reduce(|first, other| first.filter(|first| other.as_ref() == Some(first)))?
    }

    /// `None` unless encoding the array's decoded values gives its stored ones back.
    pub(super) fn of(member: &Member) -> Option<Self> {
        let (chunking, decoding) = member.access.as_ref().ok()?;
        let (element, stated) = (chunking.element, &member.info.attributes);
        let is_reversible =
            matches!(element, Element::Int(_) | Element::UInt(_) | Element::Float(_))
                && decoding.cast.is_none()
                && decoding.least_longitude.is_none()
                && decoding.packing.is_none_or(|packing| can_pack_again(element, packing));
        let is_used_up = |key: &str| match VALID_RANGE_ATTRIBUTES.contains(&key) {
            true => decoding.packing.is_some(),
            false => {
                !member.attributes.contains_key(key)
                    && !["_ARRAY_DIMENSIONS", NAN_IS_VALUE].contains(&key)
            }
        };
        let mut attributes = stated.clone();
        attributes.retain(|key, _| is_used_up(key));
        let fill = member.info.masking_fill().filter(|fill| !fill.is_null());
        let fill = fill.or(attributes.shift_remove("_FillValue"));
        attributes.extend(
            fill.and_then(|fill| element.plain_json(&fill)).map(|fill| ("_FillValue".into(), fill)),
        );
        let form = Self {
            default_fill: member.info.default_fill().and_then(|fill| element.plain_json(fill)),
            is_time: decoding.time.is_some(),
            ..Self::new(element, attributes)
        };
        let masks_range = decoding.valid_range.is_some_and(|range| range.masks);
        (is_reversible && (form.marks_missing() || !masks_range)).then_some(form)
    }

    /// Whether an attribute says which stored value is a missing one.
    pub fn marks_missing(&self) -> bool {
        let marks = ["_FillValue", "missing_value"].into_iter();
        let mut marks = marks.filter_map(|key| self.attributes.get(key));
        marks.any(|mark| !mark.is_null() && self.element.scalar(mark).is_some())
    }

    pub fn is_packed(&self) -> bool {
        ["scale_factor", "add_offset"].iter().any(|key| self.attributes.contains_key(*key))
    }
}

/// What each file of a table states in one attribute of a column, as its text. A table without files states it once.
pub(crate) fn stated_in_files(grid: &Grid, name: &str, attribute: &str) -> Vec<Option<String>> {
    let Some(parts) = stores_of(grid) else {
        let field = grid.schema().field_with_name(name).ok();
        return vec![field.and_then(|field| field.metadata().get(attribute).cloned())];
    };
    let arrays = parts.iter().flat_map(|part| members(part, name));
    arrays.map(|member| member.attributes.get(attribute).map(json::text)).collect()
}

/// The stores of a table: one set, or several that are combined.
fn stores_of(grid: &Grid) -> Option<Vec<&Stores>> {
    match Origin::of(grid)? {
        Origin::Zarr(stores) => Some(vec![stores]),
        Origin::Combined(_) => {
            let parts = grid.source().inputs().into_iter().map(|part| stores_of(part.grid));
            Some(parts.collect::<Option<Vec<_>>>()?.concat())
        }
        _ => None,
    }
}

fn members<'a>(stores: &'a Stores, name: &'a str) -> impl Iterator<Item = &'a Member> {
    stores.stores.iter().filter_map(move |store| store.dataset.member(name))
}

fn can_pack_again(element: Element, (scale, offset): (f64, f64)) -> bool {
    let has_spare_digits = element.memory_size() < 8
        && scale.is_normal()
        && offset.abs() < MAX_OFFSET_STEPS * scale.abs();
    has_spare_digits || (scale, offset) == (1.0, 0.0)
}
