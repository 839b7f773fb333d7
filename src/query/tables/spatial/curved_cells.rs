//! Finds the corners and the areas of the cells of a curvilinear or unstructured grid.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use super::angles::{degrees_per_unit, numbers};
use super::bound_grid::{BoundGrid, GridColumn, joint_axes};
use super::bounds::stored_grids;
use super::distances::floats;
use crate::formats::Origin;
use crate::formats::side_arrays::{SideNumbers, side_numbers};
use crate::grid::Input;
use crate::grid::spatial::cell_area;
use crate::query::bind::Slice;

/// The square metres of each unit of a cell's measure.
const AREA_UNITS: [(&str, f64); 3] = [("m2", 1.0), ("km2", 1e6), ("cm2", 1e-4)];

/// The cells along the axes of a latitude and a longitude, in C order.
pub(super) struct CurvedCells<'a> {
    grid: &'a BoundGrid,
    coordinates: [GridColumn; 2],
    pub axes: Vec<usize>,
    /// Their latitudes and longitudes in degrees.
    pub centres: [Vec<f64>; 2],
}

impl<'a> CurvedCells<'a> {
    pub async fn new(
        grid: &'a BoundGrid,
        coordinates: [GridColumn; 2],
        state: &SessionState,
    ) -> Result<Self> {
        let (axes, mut centres) = (joint_axes(&coordinates), [Vec::new(), Vec::new()]);
        for (degrees, column) in centres.iter_mut().zip(&coordinates) {
            *degrees = numbers(&column.field, &grid.values(column, &axes, state).await?)?;
        }
        Ok(Self { grid, coordinates, axes, centres })
    }

    /// The square metres of each cell, or NaN if they are unknown. Beneath an aggregate or a join, a stored cell is
    /// known by its centre.
    pub async fn areas(&self, state: &SessionState) -> Result<Vec<f64>> {
        if let Some(areas) = self.own_areas(state).await? {
            return Ok(areas);
        }
        let mut grids = Vec::new();
        stored_grids(Input::whole(&self.grid.cells.grid), &mut grids);
        for Input { grid, .. } in grids {
            let stored = BoundGrid::new(Slice::whole(Arc::new(grid.clone())), grid.schema())?;
            if let Some(areas) = self.areas_in(&stored, state).await? {
                return Ok(areas);
            }
        }
        let missing = self
            .name_of_measure()
            .map(|name| format!(" Read the file of '{name}' together with it."));
        plan_err!(
            "{} is a curved grid, and has neither bounds nor cell_measures to give its cells' areas.{}",
            self.grid.origin(),
            missing.unwrap_or_default()
        )
    }

    /// The areas that a stored grid gives, if it has all these cells.
    async fn areas_in(&self, stored: &BoundGrid, state: &SessionState) -> Result<Option<Vec<f64>>> {
        let twin = |column: &GridColumn| {
            let alike =
                stored.coordinates().filter(|own| own.field.metadata() == column.field.metadata());
            alike.min_by_key(|own| own.name() != column.name()).cloned()
        };
        let [Some(latitude), Some(longitude)] = self.coordinates.each_ref().map(twin) else {
            return Ok(None);
        };
        let all = CurvedCells::new(stored, [latitude, longitude], state).await?;
        let Some(areas) = all.own_areas(state).await? else { return Ok(None) };
        let by_centre = HashMap::<_, _>::from_iter(all.keys().zip(areas));
        Ok(self.keys().map(|centre| by_centre.get(&centre).copied()).collect())
    }

    fn keys(&self) -> impl Iterator<Item = [u64; 2]> {
        self.centres[0].iter().zip(&self.centres[1]).map(|(y, x)| [y.to_bits(), x.to_bits()])
    }

    /// The areas from the grid's own corners, or else from its `cell_measures`.
    async fn own_areas(&self, state: &SessionState) -> Result<Option<Vec<f64>>> {
        let ([latitude, longitude], grid) = (&self.coordinates, self.grid);
        if let Some((y, x)) = grid
            .corners(latitude, &self.axes)
            .await?
            .zip(grid.corners(longitude, &self.axes).await?)
        {
            let cells = y.numbers.chunks(y.per_cell).zip(x.numbers.chunks(x.per_cell));
            return Ok(Some(cells.map(|(y, x)| cell_area(y, x).unwrap_or(f64::NAN)).collect()));
        }
        let Some(SideNumbers { numbers, metadata, .. }) = self.measure(state).await? else {
            return Ok(None);
        };
        let units = metadata
            .get("units")
            .map_or("m2".to_owned(), |units| units.replace(['^', '*', ' '], ""));
        match AREA_UNITS.iter().find(|(known, _)| *known == units) {
            Some((_, factor)) => Ok(Some(numbers.into_iter().map(|area| area * factor).collect())),
            None => plan_err!(
                "{}: its cells' areas are in '{units}', and not in m2, km2 or cm2",
                grid.origin()
            ),
        }
    }

    /// The name that follows `area:` in any variable's `cell_measures`.
    fn name_of_measure(&self) -> Option<String> {
        let mut measures = self
            .grid
            .columns
            .iter()
            .filter_map(|column| column.field.metadata().get("cell_measures"));
        measures.find_map(|text| {
            Some(text.split_once("area:")?.1.split_whitespace().next()?.to_owned())
        })
    }

    /// A column of that name counts only in a stored grid: a regridded one has the means of the old areas.
    async fn measure(&self, state: &SessionState) -> Result<Option<SideNumbers>> {
        let (grid, cells) = (self.grid, self.grid.along(&self.axes));
        let is_stored =
            !grid.cells.grid.source().is_derived() || Origin::of(&grid.cells.grid).is_some();
        let Some(name) = self.name_of_measure().filter(|_| is_stored) else { return Ok(None) };
        let Some(column) = grid.columns.iter().find(|column| column.name() == name) else {
            return Ok(side_numbers(&grid.cells.grid, &name, &cells)
                .await?
                .filter(|array| array.per_cell == 1));
        };
        let numbers = floats(&grid.values(column, &self.axes, state).await?)?;
        Ok(Some(SideNumbers { numbers, per_cell: 1, metadata: column.field.metadata().clone() }))
    }
}

impl BoundGrid {
    /// The corners of the cells along some axes of a stored grid, by one of its coordinates.
    pub async fn corners(
        &self,
        column: &GridColumn,
        axes: &[usize],
    ) -> Result<Option<SideNumbers>> {
        let Some(name) = column.field.metadata().get("bounds") else { return Ok(None) };
        let corners = side_numbers(&self.cells.grid, name, &self.along(axes)).await?;
        let (mut corners, factor) =
            (corners.filter(|array| array.per_cell > 2), degrees_per_unit(&column.field));
        corners.iter_mut().flat_map(|array| &mut array.numbers).for_each(|angle| *angle *= factor);
        Ok(corners)
    }
}
