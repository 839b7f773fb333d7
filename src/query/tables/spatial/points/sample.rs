//! Finds the points' cells, and makes the grid of their values.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, make_comparator};
use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use super::super::bound_grid::{BoundGrid, GridColumn};
use super::super::distances::Tolerance;
use super::plan::{CoordinateSearch, SamplingPlan};
use super::{along_axis, nearest_cell, point_angles};
use crate::grid::expression::CellExpr;
use crate::grid::ops::{InterpolatedVariable, Interpolation, Lookup, NO_RANK, Reindex};
use crate::grid::spatial::Neighbours;
use crate::grid::{Axis, Column, Grid, Labels, Mask, Metadata, Selection};

/// The neighbours of each point in each search. The ranks count the cells of the search's axes in C order.
type Found = Vec<Vec<Option<Neighbours>>>;

pub(in crate::query::tables::spatial) async fn sampled(
    plan: &SamplingPlan,
    points: &RecordBatch,
    tolerance: &Tolerance,
    state: &SessionState,
) -> Result<Grid> {
    point_angles::warn_of_false_latitudes(plan, points);
    let (mut found, positions) = (Found::new(), point_angles::in_units_of_grid(plan, points));
    for search in &plan.searches {
        found.push(find(plan, search, &positions, tolerance, state).await?);
    }
    let sampler = Sampler::new(plan, found, points.num_rows());
    let corners = sampler.corners()?;
    for search in plan.searches.iter().filter(|search| !search.steady.is_empty()) {
        sampler.check_steady(search, &corners, state).await?;
    }
    sampler.result(corners, points, state)
}

async fn find(
    plan: &SamplingPlan,
    search: &CoordinateSearch,
    points: &[ArrayRef],
    tolerance: &Tolerance,
    state: &SessionState,
) -> Result<Vec<Option<Neighbours>>> {
    let mut coordinates: Vec<(&Field, ArrayRef, ArrayRef)> = Vec::new();
    for (coordinate, column) in &search.coordinates {
        coordinates.push((
            &coordinate.field,
            plan.grid.values(coordinate, &search.axes, state).await?,
            points[*column].clone(),
        ));
    }
    let tolerance = coordinates
        .iter()
        .map(|coordinate| tolerance.of(coordinate.0))
        .fold(f64::INFINITY, f64::min);
    match &coordinates[..] {
        [(field, labels, points)] => {
            along_axis::find(field, labels, points, plan.method, tolerance)
        }
        _ => Ok(nearest_cell::find(&coordinates, tolerance)?
            .into_iter()
            .map(|cell| cell.map(Neighbours::only))
            .collect()),
    }
}

struct Sampler<'a> {
    plan: &'a SamplingPlan,
    found: Found,
    is_found: Vec<bool>,
    /// The grid's axis for each of the result's. The points' axis is `None`, and stands where the first
    /// searched one did.
    axes: Vec<Option<usize>>,
    /// The number of the points' axis in the result.
    point_axis: usize,
}

impl<'a> Sampler<'a> {
    fn new(plan: &'a SamplingPlan, found: Found, points: usize) -> Self {
        let is_searched =
            |axis: &usize| plan.searches.iter().any(|search| search.axes.contains(axis));
        let free_axes = || plan.grid.cells.selection.free_axes();
        let point_axis = free_axes().position(|axis| is_searched(&axis)).unwrap_or(0);
        let mut axes: Vec<_> = free_axes().filter(|axis| !is_searched(axis)).map(Some).collect();
        axes.insert(point_axis, None);
        let is_found = (0..points)
            .map(|point| found.iter().all(|neighbours| neighbours[point].is_some()))
            .collect();
        Self { plan, found, is_found, axes, point_axis }
    }

    /// The result's axis for one of the grid's.
    fn axis(&self, stored: usize) -> usize {
        self.axes.iter().position(|grid_axis| *grid_axis == Some(stored)).unwrap_or(self.point_axis)
    }

    /// The result's axes, with `corners` positions for each point.
    fn shape(&self, corners: usize) -> Vec<Axis> {
        let (stored, selection) =
            (self.plan.grid.cells.grid.axes(), &self.plan.grid.cells.selection);
        let axis = |grid_axis: &Option<usize>| match *grid_axis {
            Some(axis) => Axis { len: selection.extent(axis), ..stored[axis].clone() },
            None => Axis::new("point", self.is_found.len() * corners),
        };
        self.axes.iter().map(axis).collect()
    }

    fn interpolated(&self) -> impl Iterator<Item = usize> {
        (0..self.found.len()).filter(|search| self.plan.searches[*search].is_interpolated)
    }

    /// The grid's columns at each corner of each point.
    fn corners(&self) -> Result<Grid> {
        let (input, selection) =
            (self.plan.grid.cells.grid.clone(), self.plan.grid.cells.selection.clone());
        let corners = 1 << self.interpolated().count();
        let lookups =
            selection.free_axes().map(|axis| (axis, self.lookup(axis, corners))).collect();
        let fields =
            input.schema().fields().iter().map(|field| field.as_ref().clone().with_nullable(true));
        let (columns, axes) = (fields.zip((0..).map(Column::Value)).collect(), self.shape(corners));
        let shape = axes.iter().map(|axis| axis.len).collect();
        Grid::try_new(
            axes,
            columns,
            Metadata::new(),
            Arc::new(Reindex { input, selection, lookups, shape }),
        )
    }

    fn lookup(&self, axis: usize, corners: usize) -> Lookup {
        let (searches, selection) = (&self.plan.searches, &self.plan.grid.cells.selection);
        let Some(search) = searches.iter().position(|search| search.axes.contains(&axis)) else {
            return Lookup::Same(self.axis(axis));
        };
        let later = searches[search].axes.iter().filter(|other| **other > axis);
        let step: usize = later.map(|later_axis| selection.extent(*later_axis)).product();
        let bit = self.interpolated().position(|number| number == search).map_or(0, |at| 1 << at);
        let rank = |position: usize| {
            let (point, corner) = (position / corners, position % corners);
            let found = self.found[search][point].filter(|_| self.is_found[point]);
            let cell = found
                .map(|neighbours| if corner & bit == 0 { neighbours.near } else { neighbours.far });
            cell.map_or(NO_RANK, |cell| (cell / step % selection.extent(axis)) as u32)
        };
        Lookup::Table {
            axes: vec![self.point_axis],
            ranks: (0..self.is_found.len() * corners).map(rank).collect(),
        }
    }

    /// Checks that the cells, which were found at the first position of the steady axes, have the same
    /// coordinates at all others.
    async fn check_steady(
        &self,
        search: &CoordinateSearch,
        corners: &Grid,
        state: &SessionState,
    ) -> Result<()> {
        for (coordinate, _) in &search.coordinates {
            let steady: Vec<_> = search.steady.iter().map(|axis| self.axis(*axis)).collect();
            let cells = corners
                .select_all()
                .along(|axis| axis == self.point_axis || steady.contains(&axis));
            let (searched, at_corners) = (
                self.plan.grid.values(coordinate, &search.axes, state).await?,
                coordinate.read(corners, &cells, state).await?,
            );
            if !self.is_unchanged(search, &searched, &at_corners, &cells)? {
                let axis = &self.plan.grid.cells.grid.axes()[search.steady[0]].name;
                return plan_err!(
                    "'{}' changes along '{axis}'. Pick one position of that in a subquery",
                    coordinate.field.name()
                );
            }
        }
        Ok(())
    }

    /// Whether a coordinate's values in some cells of the corners are those that the search has seen.
    fn is_unchanged(
        &self,
        search: &CoordinateSearch,
        searched: &ArrayRef,
        at_corners: &ArrayRef,
        cells: &Selection,
    ) -> Result<bool> {
        let number =
            self.plan.searches.iter().position(|other| other.axes == search.axes).unwrap_or(0);
        let compare = make_comparator(at_corners, searched, Default::default())?;
        let (step, count) = (cells.cells_from(self.point_axis + 1), cells.extent(self.point_axis));
        Ok((0..at_corners.len()).all(|cell| {
            let point = cell / step % count * self.is_found.len() / count;
            let found = self.found[number][point].filter(|_| self.is_found[point]);
            found.is_none_or(|neighbours| compare(cell, neighbours.near).is_eq())
        }))
    }

    fn result(self, corners: Grid, points: &RecordBatch, state: &SessionState) -> Result<Grid> {
        let (SamplingPlan { grid: BoundGrid { cells, .. }, labels, variables, .. }, props) =
            (self.plan, state.execution_props());
        let of_points = |labels: &ArrayRef| Column::Index {
            axis: self.point_axis,
            labels: Labels::from_array(labels.clone()),
        };
        let mut columns: Vec<_> = points.columns().iter().map(of_points).collect();
        for GridColumn { expr, axes, .. } in labels {
            let (positions, len) =
                (cells.selection.positions(axes[0]), cells.grid.axes()[axes[0]].len);
            let labels = match cells.source_of(expr).and_then(|column| cells.grid.index(column)) {
                Some((axis, labels)) if axis == axes[0] => labels.select(positions, len)?,
                _ => Labels::from_array(
                    CellExpr::new(&cells.grid, expr, props)?.on_axis(&cells.grid, positions)?,
                ),
            };
            columns.push(Column::Index { axis: self.axis(axes[0]), labels });
        }
        columns.extend((0..variables.len()).map(Column::Value));

        let interpolated = |(variable, is_interpolated): &(GridColumn, bool)| {
            let is_masked = !cells.mask.is_empty();
            let axes = (0..self.axes.len()).filter(|axis| {
                is_masked || self.axes[*axis].is_none_or(|stored| variable.axes.contains(&stored))
            });
            let value = CellExpr::new(&corners, &variable.expr, props)?;
            Ok(InterpolatedVariable {
                value,
                is_interpolated: *is_interpolated,
                axes: axes.collect(),
            })
        };
        let weights = |search: usize| {
            self.found[search]
                .iter()
                .map(|neighbours| neighbours.map_or(0.0, |neighbours| neighbours.weight))
                .collect()
        };
        let interpolation = Interpolation {
            variables: variables.iter().map(interpolated).collect::<Result<_>>()?,
            mask: Mask::new(&corners, &cells.mask, props)?,
            weights: self.interpolated().map(weights).collect(),
            is_found: self.is_found.clone(),
            axis: self.point_axis,
            input: corners,
        };
        let schema = self.plan.schema();
        let fields = schema.fields().iter().map(|field| field.as_ref().clone());
        Grid::try_new(
            self.shape(1),
            fields.zip(columns).collect(),
            schema.metadata().clone(),
            Arc::new(interpolation),
        )
    }
}
