//! Finds where a grid's cells begin and end, along each axis, also in the files beneath a query.

use std::any::Any;
use std::collections::HashMap;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;

use super::angles::{degrees_per_unit, kind_of, numbers};
use super::bound_grid::{BoundGrid, GridColumn};
use crate::formats::Origin;
use crate::formats::side_arrays::side_numbers;
use crate::grid::ops::{Averaging, Interpolation};
use crate::grid::spatial::{AxisIndex, AxisKind, CellBounds, CellIndex, TURN};
use crate::grid::{Grid, Input};
use crate::warnings::warning;

/// The cells along one axis.
pub(super) struct AxisCells {
    /// With angles in degrees.
    pub labels: Vec<f64>,
    pub bounds: CellBounds,
    pub index: CellIndex,
    /// The bounds that they would have if their file stated none.
    halfway: CellBounds,
}

impl AxisCells {
    /// Says which places are no farther than their `slack` from the grid. The gaps between stated bounds belong to it, as
    /// in a file that has every tenth cell of another. Those that a filter has cut do not.
    pub fn reach(&self, places: &[f64], slack: impl Fn(f64) -> f64) -> Vec<bool> {
        let labels =
            AxisIndex::new(self.labels.clone(), self.bounds.kind == AxisKind::Longitude, false);
        let gaps = labels.ok().zip(self.halfway.index().ok());
        let is_in_gap = |at: f64| {
            gaps.as_ref().is_some_and(|(labels, halfway)| {
                halfway.covers(at, 0.0) && labels.find(at, true, f64::INFINITY).is_some()
            })
        };
        places.iter().map(|&at| self.index.covers(at, slack(at)) || is_in_gap(at)).collect()
    }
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
pub(super) fn stored_grids<'a>(input: Input<'a>, found: &mut Vec<Input<'a>>) {
    let source = input.grid.source();
    let is_regridded = (source.as_ref() as &dyn Any).is::<Averaging>()
        || (source.as_ref() as &dyn Any).is::<Interpolation>();
    match source.inputs() {
        inputs if inputs.is_empty() => found.push(input),
        _ if is_regridded || found.len() > 1000 => {}
        inputs => {
            inputs.into_iter().for_each(|input| stored_grids(input, found));
            found.extend(
                matches!(Origin::of(input.grid), Some(Origin::Combined(_))).then_some(input),
            );
        }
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
        let stored = self.stored_axis(column, &labels);
        let stated = match &stored {
            Some(stored) => stated_bounds(column, stored).await?,
            None => None,
        };
        if let Some(name) = column.field.metadata().get("bounds").filter(|_| stated.is_none()) {
            let (origin, coordinate) = (self.origin(), column.name());
            warning!(
                "{origin}: the bounds '{name}' of '{coordinate}' are not found, so its cells end halfway to their neighbours"
            );
        }
        let halfway = match &stored {
            Some(stored) if !stored.is_thinned() => {
                selected(CellBounds::halfway(kind, &stored.labels), &stored.positions)
            }
            _ => CellBounds::halfway(kind, &labels),
        };
        let bounds = stated
            .zip(stored)
            .map_or_else(|| halfway.clone(), |(all, stored)| selected(all, &stored.positions));
        let index = bounds.index().map_err(|rank| {
            let (origin, name, label) = (self.origin(), column.name(), labels[rank]);
            plan_datafusion_err!(
                "{origin}: by its bounds, the cell at {name} = {label} lies within another"
            )
        })?;
        Ok(AxisCells { labels, bounds, index, halfway })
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
}

/// The CF bounds of all cells of a stored axis.
async fn stated_bounds(column: &GridColumn, stored: &StoredAxis<'_>) -> Result<Option<CellBounds>> {
    let Some(name) = column.field.metadata().get("bounds") else { return Ok(None) };
    let cells = stored.grid.select_all().along(|axis| axis == stored.axis);
    let Some(array) = side_numbers(stored.grid, name, &cells).await? else { return Ok(None) };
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
