//! Takes the angles of points for degrees or for radians.

use std::f64::consts::{FRAC_PI_2, TAU};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};

use super::super::angles::{is_in_radians, seems_latitude, seems_longitude};
use super::super::distances::converted;
use super::plan::SamplingPlan;
use crate::formats::dataset::is_latitude;
use crate::warnings::warning;

/// The points' columns in the units of the grid. Where that has radians, the points have degrees if any is too
/// large to be a latitude or a longitude in radians.
pub(super) fn in_units_of_grid(plan: &SamplingPlan, points: &RecordBatch) -> Vec<ArrayRef> {
    let matched = plan.searches.iter().flat_map(|search| &search.coordinates);
    let angles = matched.filter(|(coordinate, _)| is_in_radians(&coordinate.field)).filter_map(
        |(coordinate, column)| {
            let largest = seems_latitude(&coordinate.field)
                .then_some(FRAC_PI_2)
                .or(seems_longitude(&coordinate.field).then_some(TAU))?;
            Some((
                *column,
                converted(points.column(*column), &DataType::Float64)
                    .ok()?
                    .as_primitive::<Float64Type>()
                    .clone(),
                largest,
            ))
        },
    );
    let (angles, mut columns) = (Vec::from_iter(angles), points.columns().to_vec());
    if angles.iter().any(|(_, values, largest)| {
        values.iter().flatten().any(|angle| angle.abs() > 1.001 * largest)
    }) {
        for (column, degrees, _) in angles {
            columns[column] = Arc::new(degrees.unary::<_, Float64Type>(f64::to_radians));
        }
    }
    columns
}

/// Warns of a point that is not on the globe, as after a swap of two columns. It would get the grid's edge.
pub(super) fn warn_of_false_latitudes(plan: &SamplingPlan, points: &RecordBatch) {
    let matched = plan.searches.iter().flat_map(|search| &search.coordinates);
    let is_named =
        |field: &Field| ["lat", "latitude"].contains(&field.name().to_lowercase().as_str());
    for (coordinate, column) in matched {
        let field = &coordinate.field;
        if seems_latitude(field)
            && (is_latitude(field.metadata()) || is_named(field))
            && let Ok(angles) = converted(points.column(*column), &DataType::Float64)
            && let Some(angle) = angles
                .as_primitive::<Float64Type>()
                .iter()
                .flatten()
                .find(|angle| angle.abs() > 90.0)
        {
            warning!(
                "a point has {} = {angle}, which is no latitude. Are its columns swapped?",
                field.name()
            );
        }
    }
}
