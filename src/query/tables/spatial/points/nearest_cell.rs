//! Finds the nearest cell of a curvilinear or unstructured grid, where several coordinates locate a cell.
//! Distances are on the sphere if these are a latitude and a longitude.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;

use super::super::angles::{degrees_per_unit, seems_latitude, seems_longitude};
use super::super::distances::on_one_scale;
use crate::grid::spatial::{Metric, nearest_cells};

/// The nearest cell of each point. Each coordinate comes with the cells' and the points' values. The
/// tolerance is a distance: on the sphere, in degrees of arc.
pub(super) fn find(
    coordinates: &[(&Field, ArrayRef, ArrayRef)],
    tolerance: f64,
) -> Result<Vec<Option<usize>>> {
    let (fields, [cells, points]) =
        (Vec::from_iter(coordinates.iter().map(|it| it.0)), in_degrees(coordinates)?);
    Ok(nearest_cells(&cells, &points, metric_of(&fields), tolerance))
}

/// The numbers of each coordinate for the cells and for the points, with angles in degrees.
pub(in crate::query::tables::spatial) fn in_degrees(
    coordinates: &[(&Field, ArrayRef, ArrayRef)],
) -> Result<[Vec<Vec<f64>>; 2]> {
    let (mut cells, mut points) = (Vec::new(), Vec::new());
    for (field, labels, wanted) in coordinates {
        let ([mut labels, mut wanted], factor) =
            (on_one_scale(field, labels, wanted)?, degrees_per_unit(field));
        labels.iter_mut().chain(&mut wanted).for_each(|angle| *angle *= factor);
        cells.push(labels);
        points.push(wanted);
    }
    Ok([cells, points])
}

/// Two coordinates are on the sphere if their units or else their names say so.
pub(in crate::query::tables::spatial) fn metric_of(coordinates: &[&Field]) -> Metric {
    let is_pair = |first: &Field, second: &Field| seems_latitude(first) && seems_longitude(second);
    match coordinates {
        [a, b] if is_pair(a, b) => Metric::Sphere { latitude: 0, longitude: 1 },
        [a, b] if is_pair(b, a) => Metric::Sphere { latitude: 1, longitude: 0 },
        _ => Metric::Euclidean,
    }
}
