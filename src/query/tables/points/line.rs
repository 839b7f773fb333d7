//! Looks up points along one coordinate, as xarray's `sel` and `interp` do.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, plan_err};

use super::scale::{converted, is_continuous, on_one_scale};
use crate::formats::zarr::{is_longitude, may_be_longitude};

const TURN: f64 = 360.0;

/// The ranks of a point's two neighbours. On a label, or without interpolation, they are the same.
#[derive(Clone, Copy)]
pub(super) struct Neighbours {
    pub near: usize,
    pub far: usize,
    /// The weight of `far`.
    pub weight: f64,
}

impl Neighbours {
    pub fn only(rank: usize) -> Self {
        Self { near: rank, far: rank, weight: 0.0 }
    }
}

struct AxisIndex {
    /// Each label with its rank, rising. A circle's last comes again before them, and its first after.
    nodes: Vec<(f64, usize)>,
    is_periodic: bool,
    /// On a circle that the grid does not close, the width of the gap that is no cell.
    outside: Option<f64>,
    is_single_precision: bool,
}

pub(super) fn find(
    field: &Field,
    labels: &ArrayRef,
    points: &ArrayRef,
    is_interpolated: bool,
    tolerance: f64,
) -> Result<Vec<Option<Neighbours>>> {
    let repeated = |rank: usize| {
        let label = array_value_to_string(labels, rank)?;
        plan_err!(
            "at_points: the grid has {} = {label} twice. Leave one out in a subquery",
            field.name()
        )
    };
    if !is_continuous(field) {
        let both = (converted(labels, &DataType::Utf8)?, converted(points, &DataType::Utf8)?);
        return find_exact(&both.0, &both.1).or_else(repeated);
    }
    let [numbers, points] = on_one_scale(field, labels, points)?;
    match AxisIndex::new(numbers, field) {
        Ok(index) => {
            index.warn_of_other_convention(field, &points);
            Ok(points.iter().map(|at| index.find(*at, is_interpolated, tolerance)).collect())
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

impl AxisIndex {
    /// Fails with the rank of a label that repeats. A circle may end where it began.
    fn new(labels: Vec<f64>, field: &Field) -> Result<Self, usize> {
        let mut nodes: Vec<_> =
            labels.into_iter().zip(0..).filter(|(label, _)| label.is_finite()).collect();
        nodes.sort_by(|a, b| a.0.total_cmp(&b.0));
        nodes
            .windows(2)
            .find(|pair| pair[0].0 == pair[1].0)
            .map_or(Ok(()), |pair| Err(pair[0].1))?;
        let is_single_precision = *field.data_type() == DataType::Float32;
        let (Some(&first), true) = (nodes.first(), is_longitude(field.metadata())) else {
            return Ok(Self { nodes, is_periodic: false, outside: None, is_single_precision });
        };
        nodes.retain(|(label, _)| *label < first.0 + TURN);
        let last = nodes[nodes.len() - 1];
        let nodes = [&[(last.0 - TURN, last.1)], &nodes[..], &[(first.0 + TURN, first.1)]].concat();
        let mut gaps: Vec<_> = nodes[1..].windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        gaps.sort_by(|a, b| b.total_cmp(a));
        let outside =
            Some(gaps[0]).filter(|widest| gaps.get(1).is_none_or(|next| *widest > 1.5 * next));
        Ok(Self { nodes, is_periodic: true, outside, is_single_precision })
    }

    /// Warns of points in the other convention of longitudes, on an axis that lacks the units to be
    /// periodic.
    fn warn_of_other_convention(&self, field: &Field, points: &[f64]) {
        let (Some(first), Some(last)) = (self.nodes.first(), self.nodes.last()) else { return };
        let beyond = |at: f64| (first.0 - at).max(at - last.0).max(0.0);
        let is_other_convention =
            |at: &&f64| beyond(**at - TURN).min(beyond(**at + TURN)) < beyond(**at);
        if !self.is_periodic
            && may_be_longitude(field.name(), field.metadata())
            && let Some(at) = points.iter().find(is_other_convention)
        {
            log::warn!(
                "at_points: {at} lies outside '{}', which runs from {} to {}. It has not the units degrees_east, and so does not wrap around",
                field.name(),
                first.0 as f32,
                last.0 as f32
            );
        }
    }

    fn find(&self, mut at: f64, is_interpolated: bool, tolerance: f64) -> Option<Neighbours> {
        if self.is_periodic {
            at -= TURN * ((at - self.nodes[1].0) / TURN).floor();
        }
        let above = self.nodes.partition_point(|(label, _)| *label < at);
        let (below, above) =
            (above.checked_sub(1).map(|index| self.nodes[index]), self.nodes.get(above).copied());
        // The 0.1 of a point is the 0.1 of a single-precision axis.
        let rounded = if self.is_single_precision { f64::from(at as f32) } else { at };
        let distance = |node: Option<(f64, usize)>| {
            node.map_or(f64::INFINITY, |node| (node.0 - rounded).abs())
        };
        // As in pandas, the larger label wins a tie.
        let (near, far) =
            if distance(below) < distance(above) { (below, above) } else { (above, below) };
        let (label, rank) = near.filter(|_| at.is_finite() && distance(near) <= tolerance)?;
        if !is_interpolated || distance(near) == 0.0 {
            return Some(Neighbours::only(rank));
        }
        let (other, far) =
            far.filter(|node| self.outside.is_none_or(|gap| (node.0 - label).abs() < 0.99 * gap))?;
        Some(Neighbours { near: rank, far, weight: (at - label) / (other - label) })
    }
}
