//! CF's `valid_range`, `valid_min` and `valid_max`. Real files use them to mark missing values, and as a mere
//! hint, so the user has to say which.

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::ScalarValue;
use datafusion_functions_aggregate_common::min_max::{max_batch, min_batch};
use serde_json::Value;

use super::cf::{Decoding, first_float, with_other_signedness};
use crate::formats::json::{self, Object};
use crate::formats::zarr::element::Element;
use crate::storage::Location;
use crate::warnings::warning;

pub(super) const VALID_RANGE_ATTRIBUTES: [&str; 3] = ["valid_range", "valid_min", "valid_max"];

/// The least and the greatest valid value, unpacked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ValidRange {
    least: f64,
    greatest: f64,
    /// Whether the values outside are missing. Otherwise they are warned of.
    pub masks: bool,
}

impl ValidRange {
    /// Reads the range of an array whose elements are `stored`. Attributes in packed units are unpacked, so that
    /// they fit the column and its exports.
    pub(super) fn take(
        attributes: &mut Object,
        stored: Element,
        decoding: &Decoding,
        masks: bool,
    ) -> Option<Self> {
        let [least, greatest] =
            match attributes.get("valid_range").and_then(Value::as_array).map(Vec::as_slice) {
                Some([least, greatest]) => [Some(least), Some(greatest)],
                _ => [attributes.get("valid_min"), attributes.get("valid_max")],
            };
        let element = decoding.element;
        // Bounds that are floats beside packed integers are meant for the unpacked values.
        let has_float = least.into_iter().chain(greatest).any(Value::is_f64);
        let is_unpacked = element.data_type().is_integer() && has_float;
        let number = |bound: &Value| {
            let as_stored = element.scalar(bound).or_else(|| {
                element.scalar(&with_other_signedness(bound, stored).filter(|_| element != stored)?)
            });
            as_stored.as_ref().and_then(first_float).or(bound.as_f64())
        };
        let [least, greatest] =
            [least, greatest].map(|bound| number(bound.filter(|bound| bound.is_number())?));
        least.or(greatest).filter(|_| element.data_type().is_numeric())?;
        let mut bounds = [least.unwrap_or(f64::NEG_INFINITY), greatest.unwrap_or(f64::INFINITY)];
        if bounds[0] > bounds[1] {
            return None;
        }
        if let Some((scale, offset)) = decoding.packing.filter(|_| !is_unpacked) {
            bounds = bounds.map(|bound| bound * scale + offset);
            bounds.sort_by(f64::total_cmp);
            restate(attributes, bounds);
        }
        Some(Self { least: bounds[0], greatest: bounds[1], masks })
    }

    fn excludes(&self, value: f64) -> bool {
        value < self.least || value > self.greatest
    }

    pub(super) fn is_outside(&self, values: &ArrayRef) -> Result<BooleanArray, ArrowError> {
        let numbers = cast(values, &DataType::Float64)?;
        Ok(BooleanArray::from_unary(numbers.as_primitive::<Float64Type>(), |value| {
            self.excludes(value)
        }))
    }

    pub(super) fn warn_of_others(&self, values: &ArrayRef, array: &Location) {
        let is_outside = |extreme: ScalarValue| matches!(extreme.cast_to(&DataType::Float64), Ok(ScalarValue::Float64(Some(value))) if self.excludes(value));
        if [min_batch(values), max_batch(values)].into_iter().flatten().any(is_outside) {
            warning!(
                "{array} has values outside its valid range, {} to {}, and they count. Say valid_range => true if they are missing, or false if the range is only a hint",
                self.least as f32,
                self.greatest as f32
            );
        }
    }
}

fn restate(attributes: &mut Object, bounds: [f64; 2]) {
    let is_pair =
        attributes.contains_key("valid_range") && bounds.iter().all(|bound| bound.is_finite());
    attributes.retain(|name, _| !VALID_RANGE_ATTRIBUTES.contains(&name.as_str()));
    if is_pair {
        attributes.insert("valid_range".to_owned(), bounds.into_iter().map(json::number).collect());
    } else {
        let ends = ["valid_min", "valid_max"]
            .into_iter()
            .zip(bounds)
            .filter(|(_, bound)| bound.is_finite());
        attributes.extend(ends.map(|(name, bound)| (name.to_owned(), json::number(bound))));
    }
}
