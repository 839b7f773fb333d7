//! Finds the nearest cells of a curvilinear or unstructured grid, where several coordinates locate a cell.

use super::kd_tree::KdTree;
use super::metric::Metric;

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
