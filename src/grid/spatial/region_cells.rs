//! Finds the cells of a region: exactly on a rectilinear grid, and by their centres on any other.
//!
//! By Green's theorem, a region's area within the latitudes `s` to `n` of one column of cells is the integral of
//! `sin(s) - sin(clamp(lat, s, n))` over the longitudes of its edges within that column. So an edge adds to the cells
//! that it passes, and adds its whole width to each cell south of it.

use std::ops::Range;

use super::{AxisKind, CellIndex, EARTH_RADIUS, Region, TURN};

/// An area is taken for a rest of rounding if it is less than this part of both its cell and its region.
const NEGLIGIBLE: f64 = 1e-9;

/// The part of an edge that lies in one column.
struct Piece {
    column: usize,
    /// In radians. It is positive if the edge runs westwards.
    width: f64,
    /// The least and the greatest latitude.
    latitudes: [f64; 2],
}

impl Piece {
    /// The rows that it passes, counted from the south.
    fn rows(&self, rows: &CellIndex) -> Range<usize> {
        let first = rows.sorted.partition_point(|(ends, _)| ends[1] <= self.latitudes[0]);
        first..rows.sorted.partition_point(|(ends, _)| ends[0] < self.latitudes[1]).max(first)
    }

    /// What it adds to the area of a cell that it passes, on the unit sphere.
    fn area_in(&self, [south, north]: [f64; 2]) -> f64 {
        let ([low, high], height) = (self.latitudes, |to| AxisKind::Latitude.measure([south, to]));
        let (from, to) = (low.max(south), high.min(north));
        // The mean of a sine over a stretch is the sine at its middle, times sin(h) / h of half its length.
        let (middle, half) = ((from + to) / 2.0, ((to - from) / 2.0).to_radians());
        let shrinkage = if half > 0.0 { 1.0 - half.sin() / half } else { 0.0 };
        let within = height(middle) - shrinkage * middle.to_radians().sin();
        let share_within = if high > low { (to - from) / (high - low) } else { 1.0 };
        let share_above = if high > low { (high - to) / (high - low) } else { 0.0 };
        self.width * (share_within * within + share_above * height(north))
    }
}

fn pieces(region: &Region, columns: &CellIndex) -> Vec<Piece> {
    let mut pieces = Vec::new();
    for edge in region.edges().filter(|edge| edge.dx() != 0.0) {
        let latitude = |x: f64| edge.start.y + (x - edge.start.x) / edge.dx() * edge.dy();
        let stretch = [edge.start.x.min(edge.end.x), edge.start.x.max(edge.end.x)];
        pieces.extend(columns.overlapping(stretch).map(|(column, ends)| {
            let [a, b] = ends.map(latitude);
            let width = -edge.dx().signum() * AxisKind::Longitude.measure(ends);
            Piece { column, width, latitudes: [a.min(b), a.max(b)] }
        }));
    }
    pieces.sort_by_key(|piece| piece.column);
    pieces
}

/// Visits each cell that overlaps a region, with its ranks as `[row, column]` and the overlap in square metres.
pub(crate) fn areas_within<E>(
    region: &Region,
    [rows, columns]: [&CellIndex; 2],
    mut visit: impl FnMut([usize; 2], f64) -> Result<(), E>,
) -> Result<(), E> {
    let Some(hull) = region.bounding_box() else { return Ok(()) };
    let hull_height = AxisKind::Latitude.measure([hull.min().y, hull.max().y]);
    for of_column in pieces(region, columns).chunk_by(|a, b| a.column == b.column) {
        let passed = Vec::from_iter(of_column.iter().map(|piece| piece.rows(rows)));
        let first = passed.iter().map(|rows| rows.start).min().unwrap_or(0);
        let end = passed.iter().map(|rows| rows.end).max().unwrap_or(0);
        // For each row: what passing edges add, and the width of the edges that pass just north of it.
        let (mut areas, mut widths) = (vec![0.0; end - first], vec![0.0; end - first + 1]);
        for (piece, passed) in of_column.iter().zip(passed) {
            widths[passed.start - first] += piece.width;
            passed.for_each(|row| areas[row - first] += piece.area_in(rows.sorted[row].0));
        }
        let (mut width, widest) =
            (0.0, of_column.iter().fold(0.0, |most, piece| piece.width.abs().max(most)));
        for row in (first..end).rev() {
            let (ends, rank) = rows.sorted[row];
            let height = AxisKind::Latitude.measure(ends);
            width += widths[row - first + 1];
            let area = areas[row - first] + width * height;
            if area > NEGLIGIBLE * widest.max(1e-6) * height.min(hull_height) {
                visit([rank, of_column[0].column], area * EARTH_RADIUS * EARTH_RADIUS)?;
            }
        }
    }
    Ok(())
}

/// The centres of cells, to be searched by their latitudes.
pub(crate) struct CentreIndex {
    /// Each cell's latitude, longitude and number, from south to north.
    sorted: Vec<(f64, f64, usize)>,
}

impl CentreIndex {
    pub fn new(latitudes: &[f64], longitudes: &[f64]) -> Self {
        let centres = latitudes.iter().zip(longitudes).zip(0..);
        let centres = centres.filter(|((y, x), _)| y.abs() <= 90.001 && x.abs() <= 2.0 * TURN);
        // No region has a northern neighbour at the pole, to which a centre there could be left.
        let centre =
            |((y, x), cell): ((&f64, &f64), _)| (y.clamp(-90.0, 90_f64.next_down()), *x, cell);
        let mut sorted = Vec::from_iter(centres.map(centre));
        sorted.sort_by(|a, b| a.0.total_cmp(&b.0));
        Self { sorted }
    }

    /// The cells whose centres lie in a region. One on a border belongs to the region north or east of it.
    pub fn within(&self, region: &Region) -> Vec<usize> {
        let Some(hull) = region.bounding_box() else { return Vec::new() };
        let (west, mut band) = (hull.min().x, &self.sorted[..]);
        band = &band[between(band, hull.min().y, hull.max().y)];
        let turned = |x: f64| x - TURN * ((x - west) / TURN).floor();
        let mut are_inside = vec![false; band.len()];
        for edge in region.edges() {
            let (low, high) =
                if edge.dy() < 0.0 { (edge.end, edge.start) } else { (edge.start, edge.end) };
            for at in between(band, low.y, high.y) {
                let (y, x, _) = band[at];
                are_inside[at] ^=
                    turned(x) < low.x + (y - low.y) / (high.y - low.y) * (high.x - low.x);
            }
        }
        band.iter()
            .zip(are_inside)
            .filter(|(_, is_inside)| *is_inside)
            .map(|(cell, _)| cell.2)
            .collect()
    }
}

/// The centres from one latitude up to another, and without those on the other.
fn between(centres: &[(f64, f64, usize)], south: f64, north: f64) -> Range<usize> {
    let first_from = |latitude| centres.partition_point(|centre| centre.0 < latitude);
    first_from(south)..first_from(north)
}
