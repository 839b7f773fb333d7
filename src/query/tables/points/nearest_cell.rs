//! Finds the nearest cell of a curvilinear or unstructured grid, where several coordinates locate a cell.
//! Distances are on the sphere if these are a latitude and a longitude.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;

use super::angles::{is_in_radians, seems_latitude, seems_longitude};
use super::distances::on_one_scale;
use crate::grid::spatial::{Metric, nearest_cells};

/// The memory that the search takes for each cell.
pub(super) const CELL_BYTES: usize = 64;

/// The nearest cell of each point. Each coordinate comes with the cells' and the points' values. The
/// tolerance is a distance: on the sphere, in degrees of arc.
pub(super) fn find(
    coordinates: &[(&Field, ArrayRef, ArrayRef)],
    tolerance: f64,
) -> Result<Vec<Option<usize>>> {
    let (mut cells, mut points) = (Vec::new(), Vec::new());
    for (field, labels, wanted) in coordinates {
        let [mut labels, mut wanted] = on_one_scale(field, labels, wanted)?;
        if is_in_radians(field) {
            labels.iter_mut().chain(&mut wanted).for_each(|angle| *angle = angle.to_degrees());
        }
        cells.push(labels);
        points.push(wanted);
    }
    let metric = latitude_and_longitude(coordinates)
        .map_or(Metric::Euclidean, |(latitude, longitude)| Metric::Sphere { latitude, longitude });
    Ok(nearest_cells(&cells, &points, metric, tolerance))
}

/// The positions of the latitude and the longitude among two coordinates, known by their units or else
/// their names.
fn latitude_and_longitude(coordinates: &[(&Field, ArrayRef, ArrayRef)]) -> Option<(usize, usize)> {
    let [(a, ..), (b, ..)] = coordinates else { return None };
    let is_pair = |first: &Field, second: &Field| seems_latitude(first) && seems_longitude(second);
    is_pair(a, b).then_some((0, 1)).or(is_pair(b, a).then_some((1, 0)))
}
