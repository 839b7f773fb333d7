//! Recognises longitudes, and wraps them into another range of 360 degrees for the option `longitudes`.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, plan_err};

use super::open::{Dataset, Member};
use super::valid_range::VALID_RANGE_ATTRIBUTES;
use crate::grid::{Axis, Metadata, Roll};
use crate::warnings::warning;

/// Whether a column holds longitudes, by any of CF's spellings of `degrees_east` or by its standard name.
pub(crate) fn is_longitude(metadata: &Metadata) -> bool {
    points_to(metadata, "east", "longitude")
}

/// Like [`is_longitude`], but the column's name counts too, where the units allow it.
pub(crate) fn may_be_longitude(name: &str, metadata: &Metadata) -> bool {
    let is_named = ["lon", "longitude"].contains(&name.to_lowercase().as_str());
    let is_in_degrees = metadata.get("units").is_none_or(|units| units.starts_with("degree"));
    is_longitude(metadata) || (is_named && is_in_degrees)
}

pub(crate) fn is_latitude(metadata: &Metadata) -> bool {
    points_to(metadata, "north", "latitude")
}

fn points_to(metadata: &Metadata, direction: &str, standard_name: &str) -> bool {
    let units = metadata.get("units").map(|units| units.trim().to_lowercase()).unwrap_or_default();
    match units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' '])) {
        Some("") => metadata.get("standard_name").is_some_and(|name| name == standard_name),
        Some(rest) => [direction, &direction[..1], standard_name].contains(&rest),
        None => false,
    }
}

/// Sets the decoding of a store's longitudes to wrap them into the range that begins at `least`.
pub(super) fn wrap_all(dataset: &mut Dataset, least: i32) -> Result<()> {
    if ![-180, 0].contains(&least) {
        return plan_err!("longitudes may be -180 or 0, and not {least}");
    }
    let holds_longitudes = |member: &&mut Member| {
        member.data_type().is_numeric() && may_be_longitude(&member.name, &member.metadata())
    };
    let mut members = dataset.members.iter_mut().filter(holds_longitudes).peekable();
    if members.peek().is_none() {
        return Err(dataset
            .location
            .problem("has no longitudes: no column has the units degrees_east"));
    }
    for member in members {
        member
            .access
            .iter_mut()
            .for_each(|(_, decoding)| decoding.least_longitude = Some(least.into()));
        // These attributes describe the old range.
        member.attributes.retain(|name, _| {
            name != "actual_range" && !VALID_RANGE_ATTRIBUTES.contains(&name.as_str())
        });
    }
    Ok(())
}

/// The type of wrapped longitudes. Integers are widened, since their type may have no room for the other
/// range.
pub(super) fn wrapped_type(stored: DataType) -> DataType {
    if stored.is_integer() { DataType::Int64 } else { stored }
}

/// Wraps longitudes into the range that begins at `least`. Those that are in it keep their bits, and the
/// others their decimals: 359.9 becomes -0.1.
pub(super) fn wrapped(values: &ArrayRef, least: f64) -> Result<ArrayRef, ArrowError> {
    let is_float32 = *values.data_type() == DataType::Float32;
    let turned = |degrees: f64| {
        let turns = ((degrees - least) / 360.0).floor();
        if turns == 0.0 {
            return degrees;
        }
        let text = if is_float32 { (degrees as f32).to_string() } else { degrees.to_string() };
        let decimals = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        format!("{:.decimals$}", degrees - 360.0 * turns).parse().unwrap_or(f64::NAN)
    };
    let wide = cast(values, &DataType::Float64)?;
    let wide: ArrayRef =
        Arc::new(wide.as_primitive::<Float64Type>().unary::<_, Float64Type>(turned));
    cast(&wide, &wrapped_type(values.data_type().clone()))
}

/// Rolls the axis of longitudes, if wrapping has broken their order, and all labels along it.
pub(super) fn roll(
    dataset: &Dataset,
    axes: &[Axis],
    labels: &mut HashMap<String, (usize, ArrayRef)>,
) -> Result<Option<Roll>> {
    let of_axis = |axis: &Axis| {
        labels
            .get(&axis.name)
            .filter(|_| dataset.member(&axis.name).is_some_and(Member::is_wrapped))
    };
    let Some((axis, degrees)) = axes.iter().find_map(of_axis).cloned() else { return Ok(None) };
    let degrees = cast(&degrees, &DataType::Float64)?;
    let degrees = degrees.as_primitive::<Float64Type>().values();
    let (len, mut seen) = (degrees.len(), std::collections::HashSet::new());
    if let Some(twice) =
        degrees.iter().find(|longitude| !seen.insert((**longitude + 0.0).to_bits()))
    {
        warning!(
            "{}: the longitude {twice} is there twice, once from each end of the axis",
            dataset.location
        );
    }
    let (falls, rises): (Vec<_>, Vec<_>) = (1..len).partition(|&at| degrees[at] < degrees[at - 1]);
    let by = match (&falls[..], &rises[..]) {
        ([by], [_, ..]) | ([_, _, ..], [by]) => *by,
        _ => return Ok(None),
    };
    for (_, values) in labels.values_mut().filter(|(label_axis, _)| *label_axis == axis) {
        *values = concat(&[&values.slice(by, len - by), &values.slice(0, by)])?;
    }
    Ok(Some(Roll { axis, by, len }))
}
