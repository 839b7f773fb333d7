//! Finds the nearest cell of a curvilinear or unstructured grid, where several coordinates locate a cell.
//! Distances are on the sphere if these are a latitude and a longitude.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;

use super::scale::on_one_scale;
use super::tree::{KdTree, Point3};
use crate::formats::zarr::{is_latitude, is_longitude};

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
        if field.metadata().get("units").is_some_and(|units| units.starts_with("radian")) {
            labels.iter_mut().chain(&mut wanted).for_each(|angle| *angle = angle.to_degrees());
        }
        cells.push(labels);
        points.push(wanted);
    }
    let sphere = latitude_and_longitude(coordinates);
    let point_at = |columns: &[Vec<f64>], row: usize| match sphere {
        Some((latitude, longitude)) => on_sphere(columns[latitude][row], columns[longitude][row]),
        None => std::array::from_fn(|at| columns.get(at).map_or(0.0, |column| column[row])),
    };
    let tree = KdTree::new((0..cells[0].len()).map(|row| point_at(&cells, row)));
    let nearest = |row: usize| {
        let (chord, cell) = tree.nearest(point_at(&points, row))?;
        let distance =
            if sphere.is_some() { 2.0 * (chord / 2.0).min(1.0).asin().to_degrees() } else { chord };
        (distance <= tolerance).then_some(cell)
    };
    Ok((0..points[0].len()).map(nearest).collect())
}

/// The positions of the latitude and the longitude among two coordinates, known by their units or else
/// their names.
fn latitude_and_longitude(coordinates: &[(&Field, ArrayRef, ArrayRef)]) -> Option<(usize, usize)> {
    let [(a, ..), (b, ..)] = coordinates else { return None };
    let is_named = |field: &Field, part: &str| field.name().to_lowercase().contains(part);
    let is_pair = |first: &Field, second: &Field| {
        (is_latitude(first.metadata()) || is_named(first, "lat"))
            && (is_longitude(second.metadata()) || is_named(second, "lon"))
    };
    is_pair(a, b).then_some((0, 1)).or(is_pair(b, a).then_some((1, 0)))
}

/// A point on the unit sphere. It is NaN for latitudes such as 1e20, by which models mark cells without a
/// location.
fn on_sphere(latitude: f64, longitude: f64) -> Point3 {
    let latitude = if latitude.abs() <= 90.001 { latitude } else { f64::NAN };
    let ((height, radius), (y, x)) =
        (latitude.to_radians().sin_cos(), longitude.to_radians().sin_cos());
    [radius * x, radius * y, height]
}
