//! Maps a curvilinear or unstructured grid, of which a result has only the cells' centres.

use std::collections::HashMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};

use super::MAX_CELLS;
use super::axis::{PlotAxis, Unit};
use super::columns::{field, is_coordinate, numbers};
use crate::grid::spatial::{AxisKind, KdTree, Point3, TURN, on_sphere};
use crate::query::tables::spatial::angles::{is_in_radians, kind_of};

/// A rectilinear grid's rows fill at least this share of the combinations of their latitudes and longitudes,
/// unless a filter has left few of them.
const WELL_FILLED: f64 = 0.125;

/// No cell is taken to be more than this many times as long as it is wide.
const MAX_ASPECT: f64 = 16.0;

/// The centres of the rows' cells, in degrees.
pub(super) struct CurvedGrid {
    latitudes: Vec<f64>,
    longitudes: Vec<f64>,
}

/// The columns of a curved grid's longitude and latitude, if the result has them as a table's coordinates.
pub(super) fn coordinates(rows: &RecordBatch) -> Result<Option<(usize, usize)>> {
    let find = |kind| {
        let is_of_kind = |at: &usize| kind_of(field(rows, *at)) == kind;
        (0..rows.num_columns()).filter(|at| is_coordinate(field(rows, *at))).find(is_of_kind)
    };
    let Some((x, y)) = find(AxisKind::Longitude).zip(find(AxisKind::Latitude)) else {
        return Ok(None);
    };
    Ok(CurvedGrid::of(rows, x, y)?.map(|_| (x, y)))
}

fn degrees(rows: &RecordBatch, column: usize) -> Result<Vec<f64>> {
    let angles = numbers(rows, column)?.0;
    Ok(match is_in_radians(field(rows, column)) {
        true => angles.into_iter().map(f64::to_degrees).collect(),
        false => angles,
    })
}

/// The distinct finite values, which rise.
fn distinct(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values.into_iter().filter(|value| value.is_finite()));
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}

/// The length of the evenly spaced axis from which some distinct labels could be taken, if a map has room for it.
pub(super) fn length_of_even_axis(labels: &[f64]) -> Option<f64> {
    const MAX_STEPS: f64 = 1e5;
    let gaps = || labels.windows(2).map(|pair| pair[1] - pair[0]);
    let step = gaps().fold(f64::INFINITY, f64::min);
    let is_whole = |steps: f64| (steps - steps.round()).abs() < 0.02 + 0.005 * steps;
    let steps = gaps().sum::<f64>() / step;
    (steps < MAX_STEPS && gaps().all(|gap| is_whole(gap / step))).then_some(steps + 1.0)
}

impl CurvedGrid {
    /// The grid of two columns, if they are a longitude and a latitude that are not those of a rectilinear grid.
    pub fn of(rows: &RecordBatch, x: usize, y: usize) -> Result<Option<Self>> {
        if [x, y].map(|at| kind_of(field(rows, at))) != [AxisKind::Longitude, AxisKind::Latitude] {
            return Ok(None);
        }
        let (longitudes, mut latitudes) = (degrees(rows, x)?, degrees(rows, y)?);
        let places = longitudes.iter().zip(&mut latitudes);
        let nowhere = places.filter(|(lon, lat)| on_sphere(**lat, **lon)[0].is_nan());
        nowhere.for_each(|(_, latitude)| *latitude = f64::NAN);
        let grid = Self { latitudes, longitudes };
        Ok((!grid.is_rectilinear()).then_some(grid))
    }

    /// The rows that have a place.
    fn placed(&self) -> impl Iterator<Item = usize> {
        (0..self.latitudes.len()).filter(|row| !self.latitudes[*row].is_nan())
    }

    fn is_rectilinear(&self) -> bool {
        let [latitudes, longitudes] = [&self.latitudes, &self.longitudes]
            .map(|angles| distinct(self.placed().map(|row| angles[row])));
        let combinations = latitudes.len() as f64 * longitudes.len() as f64;
        // Coordinates that are rounded to a few decimals lie on even axes too, but on very long ones.
        let unfiltered = length_of_even_axis(&latitudes).zip(length_of_even_axis(&longitudes));
        self.placed().count() as f64 >= WELL_FILLED * combinations
            || unfiltered.is_some_and(|(height, width)| height * width <= MAX_CELLS as f64)
    }

    /// The axes of the longitude and the latitude.
    pub fn axes(&self) -> (PlotAxis, PlotAxis) {
        let axis =
            |angles: Vec<f64>| PlotAxis::around("", Unit::Real, false, angles.into_iter(), 0.02);
        (axis(self.west_and_east().into()), axis(self.latitudes.clone()))
    }

    /// The ends of the longitudes. A grid that lies across the seam of its convention is kept in one piece.
    fn west_and_east(&self) -> [f64; 2] {
        const NARROW_GAP: f64 = 20.0;
        let longitudes = || self.placed().map(|row| self.longitudes[row]);
        let own = [longitudes().fold(f64::MAX, f64::min), longitudes().fold(f64::MIN, f64::max)];
        let around = distinct(longitudes().map(|longitude| longitude.rem_euclid(TURN)));
        let gaps = around.iter().zip(around.iter().cycle().skip(1));
        let gaps = gaps.map(|(before, after)| ((after - before).rem_euclid(TURN), *after));
        match gaps.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((gap, after)) if TURN - gap < own[1] - own[0] - NARROW_GAP => {
                let west = if after >= TURN / 2.0 { after - TURN } else { after };
                [west, west + TURN - gap]
            }
            _ => own,
        }
    }

    /// The value at each of some latitudes and longitudes, in C order. It is NaN beyond the cells.
    pub fn sample(
        &self,
        values: &[f64],
        latitudes: &[f64],
        longitudes: &[f64],
    ) -> Result<Vec<f64>> {
        let (centres, values) = self.distinct_cells(values)?;
        let (cells, mut reaches) = (Cells::new(centres), HashMap::new());
        let mut value_at = |spot: Point3| {
            let (distance, cell) = cells.tree.nearest(spot)?;
            let reach = *reaches.entry(cell).or_insert_with(|| cells.reach(cell));
            (distance <= reach).then_some(values[cell])
        };
        let line = |&lat: &f64| longitudes.iter().map(move |&lon| on_sphere(lat, lon));
        Ok(latitudes.iter().flat_map(line).map(|spot| value_at(spot).unwrap_or(f64::NAN)).collect())
    }

    /// Each distinct centre, and its value. Ocean models repeat the cells along their seams.
    fn distinct_cells(&self, values: &[f64]) -> Result<(Vec<Point3>, Vec<f64>)> {
        let (mut centres, mut kept, mut numbers) = (Vec::new(), Vec::new(), HashMap::new());
        for row in self.placed() {
            let (latitude, longitude) = (self.latitudes[row], self.longitudes[row]);
            let cell =
                *numbers.entry([latitude, longitude].map(f64::to_bits)).or_insert_with(|| {
                    centres.push(on_sphere(latitude, longitude));
                    kept.push(f64::NAN);
                    kept.len() - 1
                });
            if kept[cell].is_nan() {
                kept[cell] = values[row];
            } else if !values[row].is_nan() && values[row] != kept[cell] {
                return plan_err!(
                    "several rows have different values at latitude {latitude} and longitude {longitude}. Select one of each, or average them"
                );
            }
        }
        Ok((centres, kept))
    }
}

/// Estimates the sizes of cells from the distances between their centres, which lie on the unit sphere.
struct Cells {
    centres: Vec<Point3>,
    tree: KdTree,
}

impl Cells {
    /// Centres that are closer than this differ only by rounding, as those of 0 and 360 degrees do.
    const SAME_PLACE: f64 = 1e-7;

    fn new(centres: Vec<Point3>) -> Self {
        Self { tree: KdTree::new(centres.iter().copied()), centres }
    }

    /// How far from its centre a cell may reach. One that a filter has left alone is no larger than its neighbour.
    fn reach(&self, cell: usize) -> f64 {
        let Some((diagonal, neighbour)) = self.diagonal(cell) else { return 0.0 };
        let of_neighbour = self.diagonal(neighbour).map_or(diagonal, |found| found.0);
        // Half of it would reach the corners of a rectangle. Cells are skewed and grow, so they get more.
        0.65 * diagonal.min(1.5 * of_neighbour)
    }

    /// The length of a cell's diagonal, and its nearest neighbour.
    fn diagonal(&self, cell: usize) -> Option<(f64, usize)> {
        let centre = self.centres[cell];
        let step_to = |other: usize| [0, 1, 2].map(|at| self.centres[other][at] - centre[at]);
        let dot = |a: Point3, b: Point3| a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
        let length = |step: Point3| dot(step, step).sqrt();
        let is_elsewhere = |other| length(step_to(other)) > Self::SAME_PLACE;
        let (width, nearest) = self.tree.nearest_among(centre, f64::INFINITY, is_elsewhere)?;
        let lies_across = |other| {
            let step = step_to(other);
            is_elsewhere(other) && dot(step, step_to(nearest)).abs() < 0.8 * width * length(step)
        };
        let across = self.tree.nearest_among(centre, MAX_ASPECT * width, lies_across);
        Some((width.hypot(across.map_or(width, |found| found.0)), nearest))
    }
}
