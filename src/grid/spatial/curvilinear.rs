//! The cells of a curvilinear or unstructured grid, where several coordinates locate a cell.

use nalgebra::Vector3;

use super::EARTH_RADIUS;
use super::kd_tree::{KdTree, Point3};
use super::metric::{Metric, on_sphere};

/// For each point, the nearest cell within `tolerance`. Both are given as one list for each coordinate.
pub(crate) fn nearest_cells(
    cells: &[Vec<f64>],
    points: &[Vec<f64>],
    metric: Metric,
    tolerance: f64,
) -> Vec<Option<usize>> {
    let tree = KdTree::new((0..cells[0].len()).map(|cell| metric.embed(cells, cell)));
    let nearest = |point: usize| {
        let (chord, cell) = tree.nearest(metric.embed(points, point))?;
        (metric.distance(chord) <= tolerance).then_some(cell)
    };
    (0..points[0].len()).map(nearest).collect()
}

/// Says which points lie on a grid of `[rows, columns]` cells, whose outermost cells reach as far outwards as inwards.
///
/// The grid gets one more cell beyond each of its border, unless it has one there already, as along the seam of a
/// global grid. A point is outside if such a cell is its nearest.
pub(crate) fn are_on_sheet(
    cells: &[Vec<f64>],
    [rows, columns]: [usize; 2],
    points: &[Vec<f64>],
    metric: Metric,
) -> Vec<bool> {
    let place = |cell: usize| Vector3::from(metric.embed(cells, cell));
    let own = KdTree::new((0..rows * columns).map(|cell| place(cell).into()));
    let mut beyond = Vec::<Point3>::new();
    for [border, inner] in border_cells([rows, columns]).map(|pair| pair.map(place)) {
        let step = border - inner;
        let outer = match metric {
            Metric::Sphere { .. } => 2.0 * border.dot(&inner) * border - inner,
            Metric::Euclidean => border + step,
        };
        let is_free = own.nearest(outer.into()).is_some_and(|(chord, _)| chord > 0.7 * step.norm());
        beyond.extend(is_free.then_some(Point3::from(outer)));
    }
    let beyond = KdTree::new(beyond.into_iter());
    let is_inside = |point: usize| {
        let [own, beyond] = [&own, &beyond].map(|tree| tree.nearest(metric.embed(points, point)));
        own.is_some_and(|(chord, _)| beyond.is_none_or(|(other, _)| chord <= other))
    };
    (0..points[0].len()).map(is_inside).collect()
}

/// Each cell on a border, with its neighbour towards the inside.
fn border_cells([rows, columns]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    let pairs = |lines: usize, line_step: usize, len: usize, step: usize| {
        (0..lines).filter(move |_| len > 1).flat_map(move |line| {
            let cell = move |at: usize| line * line_step + at * step;
            [[0, 1].map(cell), [len - 1, len - 2].map(cell)]
        })
    };
    pairs(rows, columns, columns, 1).chain(pairs(columns, 1, rows, columns))
}

/// Says which points are no farther from their nearest cell's centre than one of its corners is. `corners` has the
/// same number of places for each cell.
pub(crate) fn are_within_corners(
    cells: &[Vec<f64>],
    corners: &[Vec<f64>],
    points: &[Vec<f64>],
    metric: Metric,
) -> Vec<bool> {
    let count = corners[0].len() / cells[0].len().max(1);
    let is_inside = |(point, nearest): (usize, Option<usize>)| {
        nearest.is_some_and(|cell| {
            let centre = Vector3::from(metric.embed(cells, cell));
            let distance = |places, at| (Vector3::from(metric.embed(places, at)) - centre).norm();
            (cell * count..(cell + 1) * count)
                .any(|corner| distance(points, point) <= distance(corners, corner))
        })
    };
    nearest_cells(cells, points, metric, f64::INFINITY)
        .into_iter()
        .enumerate()
        .map(is_inside)
        .collect()
}

/// The square metres of a cell whose corners great circles join. Corners without a place are left out.
///
/// A triangle of unit vectors has the area `2 atan(a . (b x c) / (1 + a . b + b . c + c . a))`, after Van Oosterom
/// and Strackee.
pub(crate) fn cell_area(latitudes: &[f64], longitudes: &[f64]) -> Option<f64> {
    let corners = latitudes.iter().zip(longitudes).map(|(y, x)| Vector3::from(on_sphere(*y, *x)));
    let corners = Vec::from_iter(corners.filter(|corner| corner.sum().is_finite()));
    let (a, others) = corners.split_first().filter(|(_, others)| others.len() > 1)?;
    let triangle = |pair: &[Vector3<f64>]| {
        let (b, c) = (&pair[0], &pair[1]);
        2.0 * a.dot(&(b - a).cross(&(c - a))).atan2(1.0 + a.dot(b) + b.dot(c) + c.dot(a))
    };
    Some(others.windows(2).map(triangle).sum::<f64>().abs() * EARTH_RADIUS * EARTH_RADIUS)
}
