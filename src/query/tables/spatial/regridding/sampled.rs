//! Regrids as `at_points` does: along one axis after the other, and along those of a curvilinear grid together.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{not, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{cast, lit};

use super::super::angles::{degrees_per_unit, is_in_radians, kind_of, numbers, units_of};
use super::super::bound_grid::{BoundGrid, GridColumn, joint_axes};
use super::super::distances::{Tolerance, converted, is_continuous, on_one_scale};
use super::super::points::{self, SamplingMethod, SamplingPlan, in_degrees, metric_of};
use super::dimensions::{Dimension, Regridding};
use super::{Place, Regridded};
use crate::formats::dataset::COORDINATE_KEY;
use crate::grid::spatial::{AxisKind, CellBounds, are_on_sheet, are_within_corners};
use crate::query::bind::Slice;

pub(super) async fn sampled(
    regridding: &Regridding,
    method: SamplingMethod,
    tolerance: &Tolerance,
    state: &SessionState,
) -> Result<Regridded> {
    let Regridding { grid, dimensions, .. } = regridding;
    let coordinates = dimensions.iter().map(|dim| as_coordinate(&dim.old));
    let mut variables =
        grid.with_columns(coordinates.chain(regridding.variables().cloned()).collect());
    let mut places = Vec::from_iter(grid.cells.selection.free_axes().map(Place::Kept));
    for group in groups(regridding) {
        let step =
            Step { regridding, tolerance, state, new_axes: new_axes(regridding, &group)?, group };
        let points = step.points(method).await?;
        let plan = SamplingPlan::new(variables, points.schema(), method)?;
        let sampled = Arc::new(points::sampled(&plan, &points, tolerance, state).await?);
        variables = BoundGrid::new(Slice::whole(sampled.clone()), sampled.schema())?;
        let is_replaced =
            |place: &Place| step.old_axes().iter().any(|axis| *place == Place::Kept(*axis));
        let first = places.iter().position(is_replaced).unwrap_or(0);
        places.retain(|place| !is_replaced(place));
        places.insert(first, Place::New(step.new_axes));
    }
    Ok(Regridded { variables, places })
}

/// A latitude or a longitude in CF's degrees, which makes the longitude periodic. It may be in radians, or lack units.
fn as_coordinate(column: &GridColumn) -> GridColumn {
    let mut column = column.clone();
    if let Some(units) = units_of(kind_of(&column.field)) {
        if is_in_radians(&column.field) {
            column.expr =
                cast(column.expr, DataType::Float64) * lit(degrees_per_unit(&column.field));
            column.field.set_data_type(DataType::Float64);
        }
        column.field.metadata_mut().insert("units".to_owned(), units.to_owned());
    }
    column.field.metadata_mut().insert(COORDINATE_KEY.to_owned(), "true".to_owned());
    column
}

/// Converts between degrees and radians, if one field is in each.
fn in_units(values: ArrayRef, from: &Field, to: &Field) -> Result<ArrayRef> {
    if is_in_radians(from) == is_in_radians(to) {
        return Ok(values);
    }
    let (wide, factor) = (converted(&values, &DataType::Float64)?, degrees_per_unit(from));
    let angles = wide.as_primitive::<Float64Type>();
    Ok(Arc::new(angles.unary::<_, Float64Type>(|angle| angle * factor / degrees_per_unit(to))))
}

/// The dimensions that are regridded in one step: first those that share axes, and then each other in the grid's order.
fn groups(regridding: &Regridding) -> Vec<Vec<&Dimension>> {
    let (mut single, curved): (Vec<_>, Vec<_>) =
        regridding.dimensions.iter().partition(|dim| regridding.is_rectilinear(dim));
    single.sort_by_key(|dim| dim.old.axes[0]);
    let groups = [curved].into_iter().chain(single.into_iter().map(|dim| vec![dim]));
    groups.filter(|group| !group.is_empty()).collect()
}

fn new_axes(regridding: &Regridding, group: &[&Dimension]) -> Result<Vec<usize>> {
    let (axes, cells) = (joint_axes(group.iter().map(|dim| &dim.new)), &regridding.like.cells);
    let (further, own) = axes.split_at(axes.len().saturating_sub(group.len()));
    match further.iter().find(|axis| cells.selection.extent(**axis) > 1) {
        Some(axis) => plan_err!(
            "the second table's '{}' may change along '{}'. Pick one position of that in a subquery",
            group[0].new.name(),
            cells.grid.axes()[*axis].name
        ),
        None => Ok(own.to_vec()),
    }
}

/// The regridding of some dimensions.
struct Step<'a> {
    regridding: &'a Regridding,
    group: Vec<&'a Dimension>,
    new_axes: Vec<usize>,
    tolerance: &'a Tolerance,
    state: &'a SessionState,
}

impl Step<'_> {
    /// The grid's axes that it replaces.
    fn old_axes(&self) -> Vec<usize> {
        let axes = joint_axes(self.group.iter().map(|dim| &dim.old));
        axes[axes.len().saturating_sub(self.group.len())..].to_vec()
    }

    /// The new cells as points, under the grid's names. One beyond the grid is NULL, since it would get the edge.
    async fn points(&self, method: SamplingMethod) -> Result<RecordBatch> {
        let mut columns = Vec::new();
        for Dimension { old, new } in &self.group {
            let values = self.regridding.like.values(new, &self.new_axes, self.state).await?;
            columns.push(in_units(values, &new.field, &old.field)?);
        }
        // Interpolation ends at the outermost labels by itself, but would bridge what a filter has cut out of a map.
        let is_on_map = |dim: &&Dimension| kind_of(&dim.old.field) != AxisKind::Plain;
        if method == SamplingMethod::Nearest
            || (self.has_own_axes() && self.group.iter().all(is_on_map))
        {
            let outside = not(&BooleanArray::from(self.are_inside(&columns).await?))?;
            columns[0] = nullif(&columns[0], &outside)?;
        }
        for (values, Dimension { old, .. }) in columns.iter_mut().zip(&self.group) {
            *values = in_units(values.clone(), &old.field, &as_coordinate(old).field)?;
        }
        let names = self.group.iter().map(|dim| dim.old.name());
        Ok(RecordBatch::try_from_iter_with_nullable(
            names.zip(columns).map(|(name, values)| (name, values, true)),
        )?)
    }

    fn has_own_axes(&self) -> bool {
        self.group.iter().all(|dim| dim.old.labelled_axis().is_some())
            && self.old_axes().len() == self.group.len()
    }

    async fn are_inside(&self, points: &[ArrayRef]) -> Result<Vec<bool>> {
        if !self.has_own_axes() {
            return self.are_on_curved_grid(points).await;
        }
        let mut are_inside = vec![true; points[0].len()];
        for (dimension, points) in
            self.group.iter().zip(points).filter(|(dim, _)| is_continuous(&dim.old.field))
        {
            let along_axis = self.are_within_axis(&dimension.old, points).await?;
            are_inside
                .iter_mut()
                .zip(along_axis)
                .for_each(|(is_inside, is_within)| *is_inside &= is_within);
        }
        Ok(are_inside)
    }

    async fn are_within_axis(&self, old: &GridColumn, points: &ArrayRef) -> Result<Vec<bool>> {
        let (grid, distance) = (&self.regridding.grid, self.tolerance.of(&old.field));
        let given = if distance.is_finite() { distance } else { 0.0 };
        if old.field.data_type().is_numeric() {
            let slack = |at: f64| given + f64::from(f32::EPSILON) * at.abs().min(360.0);
            return Ok(grid
                .axis_cells(old, self.state)
                .await?
                .reach(&numbers(&old.field, points)?, slack));
        }
        let [labels, points] =
            on_one_scale(&old.field, &grid.values(old, &old.axes, self.state).await?, points)?;
        let cells = CellBounds::halfway(AxisKind::Plain, &labels).index();
        Ok(points
            .iter()
            .map(|at| cells.as_ref().is_ok_and(|cells| cells.covers(*at, given)))
            .collect())
    }

    async fn are_on_curved_grid(&self, points: &[ArrayRef]) -> Result<Vec<bool>> {
        let (grid, axes) = (&self.regridding.grid, self.old_axes());
        let (mut coordinates, mut corners) = (Vec::new(), Vec::new());
        for (Dimension { old, .. }, points) in self.group.iter().zip(points) {
            coordinates.push((
                &old.field,
                grid.values(old, &axes, self.state).await?,
                points.clone(),
            ));
            if axes.len() == 1 {
                corners.extend(grid.corners(old, &axes).await?.map(|corners| corners.numbers));
            }
        }
        let fields = Vec::from_iter(coordinates.iter().map(|coordinate| coordinate.0));
        let ([cells, points], metric) = (in_degrees(&coordinates)?, metric_of(&fields));
        match axes[..] {
            _ if cells[0].is_empty() => Ok(vec![false; points[0].len()]),
            [rows, columns] => {
                let shape = [rows, columns].map(|axis| grid.cells.selection.extent(axis));
                Ok(are_on_sheet(&cells, shape, &points, metric))
            }
            _ if corners.len() == cells.len() => {
                Ok(are_within_corners(&cells, &corners, &points, metric))
            }
            _ if self.tolerance.of(fields[0]).is_finite() => Ok(vec![true; points[0].len()]),
            _ => plan_err!(
                "{} has scattered cells without bounds, so nothing says where it ends. Give a tolerance",
                grid.origin()
            ),
        }
    }
}
