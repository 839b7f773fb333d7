//! Finds where a grid's cells begin and end, and their areas, also in the files beneath a query.

use std::any::Any;
use std::collections::HashMap;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;

use super::angles::{degrees_per_unit, kind_of, numbers};
use super::bound_grid::{BoundGrid, GridColumn};
use super::distances::floats;
use crate::formats::Origin;
use crate::formats::dataset::SideArray;
use crate::grid::ops::{Averaging, Interpolation};
use crate::grid::spatial::{AxisKind, CellBounds, CellIndex, TURN, cell_area};
use crate::grid::{Axis, Grid, Input, Selection};

/// The square metres of each unit of a cell's measure.
const AREA_UNITS: [(&str, f64); 3] = [("m2", 1.0), ("km2", 1e6), ("cm2", 1e-4)];

/// The cells along one axis.
pub(super) struct AxisCells {
    /// With angles in degrees.
    pub labels: Vec<f64>,
    pub bounds: CellBounds,
    pub index: CellIndex,
}

/// A stored coordinate that has all of a query's labels.
struct StoredAxis<'a> {
    grid: &'a Grid,
    axis: usize,
    labels: Vec<f64>,
    /// The position of each of the query's labels.
    positions: Vec<usize>,
}

impl StoredAxis<'_> {
    /// Whether the query takes every second label, or every third, and so on. It then has larger cells.
    fn is_thinned(&self) -> bool {
        let mut steps = self.positions.windows(2).map(|pair| pair[0].abs_diff(pair[1]));
        self.positions.len() > 2
            && steps.next().is_some_and(|first| first > 1 && steps.all(|step| step == first))
    }
}

/// Collects the stored grids beneath a grid, as far as their cells are still its cells. Each window function doubles
/// the ways to them, so the search ends when it has many.
fn stored_grids<'a>(input: Input<'a>, found: &mut Vec<Input<'a>>) {
    let source = input.grid.source();
    let is_regridded = (source.as_ref() as &dyn Any).is::<Averaging>()
        || (source.as_ref() as &dyn Any).is::<Interpolation>();
    match source.inputs() {
        inputs if inputs.is_empty() => found.push(input),
        _ if is_regridded || found.len() > 1000 => {}
        inputs => inputs.into_iter().for_each(|input| stored_grids(input, found)),
    }
}

impl BoundGrid {
    /// The stored coordinate that a column shows. It is known by its metadata and its labels.
    fn stored_axis(&self, column: &GridColumn, labels: &[f64]) -> Option<StoredAxis<'_>> {
        let (mut grids, field) = (Vec::new(), &column.field);
        stored_grids(Input::whole(&self.cells.grid), &mut grids);
        let mut candidates = Vec::new();
        for Input { grid, selection, .. } in grids {
            let fields = grid.schema().fields().iter().enumerate();
            let alike = fields.filter(|(_, own)| {
                own.metadata() == field.metadata() && !own.metadata().is_empty()
            });
            for (number, own) in alike {
                let Some((axis, stored)) = grid.index(number) else { continue };
                let is_read =
                    selection.is_none_or(|cells| cells.positions(axis).len() >= labels.len());
                let all = stored.take(&(0..grid.axes()[axis].len).into()).ok().filter(|_| is_read);
                let Some(all) = all.and_then(|all| numbers(field, &all).ok()) else { continue };
                let places =
                    HashMap::<_, _>::from_iter(all.iter().map(|label| label.to_bits()).zip(0..));
                let positions: Option<_> =
                    labels.iter().map(|label| places.get(&label.to_bits()).copied()).collect();
                let found =
                    positions.map(|positions| StoredAxis { grid, axis, labels: all, positions });
                candidates.extend(found.map(|found| (own.name() != field.name(), found)));
            }
        }
        let best = candidates
            .into_iter()
            .min_by_key(|(is_renamed, stored)| (*is_renamed, stored.labels.len()));
        best.map(|(_, stored)| stored)
    }

    /// The cells of a numeric coordinate that labels one axis. A filter does not change the cells that it leaves.
    pub async fn axis_cells(&self, column: &GridColumn, state: &SessionState) -> Result<AxisCells> {
        let (kind, values) =
            (kind_of(&column.field), self.values(column, &column.axes, state).await?);
        let labels = numbers(&column.field, &values)?;
        self.check_angles(column, kind, &labels)?;
        let bounds = match self.stored_axis(column, &labels) {
            Some(stored) => match stated_bounds(column, &stored).await? {
                Some(all) => selected(all, &stored.positions),
                None if stored.is_thinned() => CellBounds::halfway(kind, &labels),
                None => selected(CellBounds::halfway(kind, &stored.labels), &stored.positions),
            },
            None => CellBounds::halfway(kind, &labels),
        };
        let index = bounds.index().map_err(|rank| {
            let (origin, name, label) = (self.origin(), column.name(), labels[rank]);
            plan_datafusion_err!(
                "{origin}: by its bounds, the cell at {name} = {label} lies within another"
            )
        })?;
        Ok(AxisCells { labels, bounds, index })
    }

    fn check_angles(&self, column: &GridColumn, kind: AxisKind, labels: &[f64]) -> Result<()> {
        let limit = match kind {
            AxisKind::Latitude => 90.001,
            AxisKind::Longitude => 2.0 * TURN,
            AxisKind::Plain => f64::INFINITY,
        };
        match labels.iter().find(|label| label.abs() > limit) {
            Some(label) => plan_err!(
                "{} has {} = {label}, which is not in degrees. Are its coordinates projected?",
                self.origin(),
                column.name()
            ),
            None => Ok(()),
        }
    }

    /// An array of the grid's own files for the cells along some axes.
    async fn side_array(&self, name: &str, axes: &[usize]) -> Result<Option<SideArray>> {
        side_array(&self.cells.grid, name, &self.along(axes)).await
    }

    /// The corners of the cells of a curvilinear or unstructured grid, by one of its coordinates.
    pub async fn corners(&self, column: &GridColumn, axes: &[usize]) -> Result<Option<SideArray>> {
        let Some(name) = column.field.metadata().get("bounds") else { return Ok(None) };
        let mut corners = self.side_array(name, axes).await?.filter(|array| array.per_cell > 2);
        let factor = degrees_per_unit(&column.field);
        corners.iter_mut().flat_map(|array| &mut array.numbers).for_each(|angle| *angle *= factor);
        Ok(corners)
    }

    /// The square metres of each such cell, or NaN if they are unknown: from its corners, or else from `cell_measures`.
    pub async fn cell_areas(
        &self,
        [latitude, longitude]: [&GridColumn; 2],
        axes: &[usize],
        state: &SessionState,
    ) -> Result<Vec<f64>> {
        if let Some((y, x)) =
            self.corners(latitude, axes).await?.zip(self.corners(longitude, axes).await?)
        {
            let cells = y.numbers.chunks(y.per_cell).zip(x.numbers.chunks(x.per_cell));
            return Ok(cells.map(|(y, x)| cell_area(y, x).unwrap_or(f64::NAN)).collect());
        }
        let name = self.name_of_measure();
        let Some(SideArray { numbers, metadata, .. }) =
            self.measure(name.as_deref(), axes, state).await?
        else {
            let missing = name.map(|name| format!(" Read the file of '{name}' together with it."));
            return plan_err!(
                "{} is a curved grid, and has neither bounds nor cell_measures to give its cells' areas.{}",
                self.origin(),
                missing.unwrap_or_default()
            );
        };
        let units = metadata
            .get("units")
            .map_or("m2".to_owned(), |units| units.replace(['^', '*', ' '], ""));
        match AREA_UNITS.iter().find(|(known, _)| *known == units) {
            Some((_, factor)) => Ok(numbers.into_iter().map(|area| area * factor).collect()),
            None => plan_err!(
                "{}: its cells' areas are in '{units}', and not in m2, km2 or cm2",
                self.origin()
            ),
        }
    }

    /// The name that follows `area:` in any variable's `cell_measures`.
    fn name_of_measure(&self) -> Option<String> {
        let shown = self.columns.iter().map(|column| &column.field);
        let fields = shown.chain(self.cells.grid.schema().fields().iter().map(AsRef::as_ref));
        let mut measures = fields.filter_map(|field| field.metadata().get("cell_measures"));
        measures.find_map(|text| {
            Some(text.split_once("area:")?.1.split_whitespace().next()?.to_owned())
        })
    }

    async fn measure(
        &self,
        name: Option<&str>,
        axes: &[usize],
        state: &SessionState,
    ) -> Result<Option<SideArray>> {
        let Some(name) = name else { return Ok(None) };
        let Some(column) = self.columns.iter().find(|column| column.name() == name) else {
            return Ok(self.side_array(name, axes).await?.filter(|array| array.per_cell == 1));
        };
        let numbers = floats(&self.values(column, axes, state).await?)?;
        Ok(Some(SideArray { numbers, per_cell: 1, metadata: column.field.metadata().clone() }))
    }
}

/// Looks for an array in a grid's files. Those of combined files have the grid's cells if they have its axes.
async fn side_array(grid: &Grid, name: &str, cells: &Selection) -> Result<Option<SideArray>> {
    let stored = match Origin::of(grid) {
        Some(Origin::Combined(_)) => grid.source().inputs(),
        _ => vec![Input::whole(grid)],
    };
    for Input { grid: part, .. } in stored {
        let own_positions = |own: &Axis| match grid.axes().iter().position(|axis| axis == own) {
            Some(axis) => Some(cells.positions(axis).clone()),
            None => (own.len > 0).then(|| (0..1).into()),
        };
        let own_cells =
            part.axes().iter().map(own_positions).collect::<Option<_>>().map(Selection::new);
        if let Some(Origin::Zarr(stores)) = Origin::of(part)
            && let Some(own_cells) = own_cells.filter(|own| own.cells() == cells.cells())
            && let Some(array) = stores.side_array(name, part.axes(), &own_cells).await?
        {
            return Ok(Some(array));
        }
    }
    Ok(None)
}

/// The CF bounds of all cells of a stored axis.
async fn stated_bounds(column: &GridColumn, stored: &StoredAxis<'_>) -> Result<Option<CellBounds>> {
    let Some(name) = column.field.metadata().get("bounds") else { return Ok(None) };
    let cells = stored.grid.select_all().along(|axis| axis == stored.axis);
    let Some(array) = side_array(stored.grid, name, &cells).await? else { return Ok(None) };
    if array.per_cell != 2 || array.numbers.iter().any(|end| !end.is_finite()) {
        let (files, coordinate) = (stored.grid.source().name(), column.name());
        return plan_err!("{files}: '{name}' does not have two bounds for each '{coordinate}'");
    }
    let factor = degrees_per_unit(&column.field);
    let pairs = Vec::from_iter(
        array.numbers.as_chunks::<2>().0.iter().map(|pair| pair.map(|end| end * factor)),
    );
    Ok(Some(CellBounds::stated(kind_of(&column.field), &stored.labels, &pairs)))
}

fn selected(all: CellBounds, positions: &[usize]) -> CellBounds {
    CellBounds { cells: positions.iter().map(|position| all.cells[*position]).collect(), ..all }
}
