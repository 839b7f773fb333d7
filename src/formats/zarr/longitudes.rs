//! Longitudes: how they are known, and the option that moves them into another range of 360 degrees.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{Result, plan_err};

use super::dataset::{Dataset, Member};
use crate::grid::{Axis, Metadata, Roll};

/// By any of CF's spellings of `degrees_east`, or by its standard name.
pub(crate) fn is_longitude(metadata: &Metadata) -> bool {
    points_to(metadata, "east", "longitude")
}

/// Also by its name, where the units allow it.
pub(crate) fn may_be_longitude(name: &str, metadata: &Metadata) -> bool {
    let is_named = ["lon", "longitude"].contains(&name.to_lowercase().as_str());
    let is_in_degrees = metadata.get("units").is_none_or(|own| own.starts_with("degree"));
    is_longitude(metadata) || (is_named && is_in_degrees)
}

pub(crate) fn is_latitude(metadata: &Metadata) -> bool {
    points_to(metadata, "north", "latitude")
}

fn points_to(metadata: &Metadata, direction: &str, standard_name: &str) -> bool {
    let units = metadata.get("units").map(|own| own.trim().to_lowercase()).unwrap_or_default();
    match units.strip_prefix("degree").map(|rest| rest.trim_start_matches(['s', '_', ' '])) {
        Some("") => metadata.get("standard_name").is_some_and(|own| own == standard_name),
        Some(rest) => rest == direction || rest == &direction[..1],
        None => false,
    }
}

/// Has a store's longitudes decoded into the range that begins at `least`.
pub(super) fn wrap_all(dataset: &mut Dataset, least: i32) -> Result<()> {
    if ![-180, 0].contains(&least) {
        return plan_err!("longitudes may be -180 or 0, and not {least}");
    }
    let is_one = |member: &&mut Member| {
        member.data_type().is_numeric() && may_be_longitude(&member.name, &member.metadata())
    };
    let mut found = dataset.members.iter_mut().filter(is_one).peekable();
    if found.peek().is_none() {
        return Err(dataset
            .place
            .problem("has no longitudes: no column has the units degrees_east"));
    }
    for member in found {
        member.access.iter_mut().for_each(|(_, own)| own.least_longitude = Some(least.into()));
        // They describe the old range.
        let ranges = ["actual_range", "valid_range", "valid_min", "valid_max"];
        member.attributes.retain(|name, _| !ranges.contains(&name.as_str()));
    }
    Ok(())
}

/// An integer type may have no room for the other range.
pub(super) fn wrapped_type(stored: DataType) -> DataType {
    if stored.is_integer() { DataType::Int64 } else { stored }
}

/// Those that are in the range keep their bits, and the others their decimals: 359.9 becomes -0.1.
pub(super) fn wrapped(values: &ArrayRef, least: f64) -> Result<ArrayRef, ArrowError> {
    let is_single = *values.data_type() == DataType::Float32;
    let turned = |degrees: f64| {
        let turns = ((degrees - least) / 360.0).floor();
        if turns == 0.0 {
            return degrees;
        }
        let text = if is_single { (degrees as f32).to_string() } else { degrees.to_string() };
        let decimals = text.split_once('.').map_or(0, |(_, own)| own.len());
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
    let is_wrapped =
        |own: &Member| own.access.as_ref().is_ok_and(|it| it.1.least_longitude.is_some());
    let of_axis = |axis: &Axis| {
        labels.get(&axis.name).filter(|_| dataset.member(&axis.name).is_some_and(is_wrapped))
    };
    let Some((axis, degrees)) = axes.iter().find_map(of_axis).cloned() else { return Ok(None) };
    let degrees = cast(&degrees, &DataType::Float64)?;
    let degrees = degrees.as_primitive::<Float64Type>().values();
    let (len, mut seen) = (degrees.len(), std::collections::HashSet::new());
    if let Some(twice) = degrees.iter().find(|own| !seen.insert((**own + 0.0).to_bits())) {
        log::warn!(
            "{}: the longitude {twice} is there twice, once from each end of the axis",
            dataset.place
        );
    }
    let (falls, rises): (Vec<_>, Vec<_>) = (1..len).partition(|&at| degrees[at] < degrees[at - 1]);
    let by = match (&falls[..], &rises[..]) {
        ([by], [_, ..]) | ([_, _, ..], [by]) => *by,
        _ => return Ok(None),
    };
    for (_, own) in labels.values_mut().filter(|(own, _)| *own == axis) {
        *own = concat(&[&own.slice(by, len - by), &own.slice(0, by)])?;
    }
    Ok(Some(Roll { axis, by, len }))
}
