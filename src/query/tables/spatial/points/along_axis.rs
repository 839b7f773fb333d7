//! Looks up points along one coordinate, as xarray's `sel` and `interp` do.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, plan_err};

use super::super::distances::{converted, is_continuous, on_one_scale};
use super::SamplingMethod;
use crate::formats::dataset::{is_longitude, may_be_longitude};
use crate::grid::spatial::{AxisIndex, Neighbours, TURN};
use crate::warnings::warning;

pub(super) fn find(
    field: &Field,
    labels: &ArrayRef,
    points: &ArrayRef,
    method: SamplingMethod,
    tolerance: f64,
) -> Result<Vec<Option<Neighbours>>> {
    let repeated = |rank: usize| {
        let label = array_value_to_string(labels, rank)?;
        plan_err!("the grid has {} = {label} twice. Leave one out in a subquery", field.name())
    };
    if !is_continuous(field) {
        let both = (converted(labels, &DataType::Utf8)?, converted(points, &DataType::Utf8)?);
        return find_exact(&both.0, &both.1).or_else(repeated);
    }
    let [numbers, points] = on_one_scale(field, labels, points)?;
    let is_single_precision = *field.data_type() == DataType::Float32;
    match AxisIndex::new(numbers, is_longitude(field.metadata()), is_single_precision) {
        Ok(index) => {
            warn_of_other_convention(&index, field, &points);
            let find = |&at: &f64| match method {
                SamplingMethod::Nearest => index.find(at, false, tolerance),
                SamplingMethod::LinearOrAligned if tolerance.is_finite() => {
                    index.find(at, false, tolerance).or_else(|| index.find(at, true, f64::INFINITY))
                }
                _ => index.find(at, true, tolerance),
            };
            Ok(points.iter().map(find).collect())
        }
        Err(rank) => repeated(rank),
    }
}

/// Matches points to labels by their text. Fails with the rank of a label that repeats.
fn find_exact(labels: &ArrayRef, points: &ArrayRef) -> Result<Vec<Option<Neighbours>>, usize> {
    let mut ranks = HashMap::with_capacity(labels.len());
    for (rank, label) in labels.as_string::<i32>().iter().enumerate() {
        label.and_then(|label| ranks.insert(label, rank)).map_or(Ok(()), Err)?;
    }
    Ok(points
        .as_string::<i32>()
        .iter()
        .map(|point| ranks.get(point?).copied().map(Neighbours::only))
        .collect())
}

/// Warns of points in the other convention of longitudes, on an axis that lacks the units to be
/// periodic.
fn warn_of_other_convention(index: &AxisIndex, field: &Field, points: &[f64]) {
    let Some((first, last)) = index.ends() else { return };
    let beyond = |at: f64| (first - at).max(at - last).max(0.0);
    let is_other_convention =
        |at: &&f64| beyond(**at - TURN).min(beyond(**at + TURN)) < beyond(**at);
    if may_be_longitude(field.name(), field.metadata())
        && let Some(at) = points.iter().find(is_other_convention)
    {
        warning!(
            "{at} lies outside '{}', which runs from {} to {}. It has not the units degrees_east, and so does not wrap around",
            field.name(),
            first as f32,
            last as f32
        );
    }
}
