//! Finds the arrays that belong to a result's coordinates and are none of its columns: bounds and grid mappings.
//!
//! They are looked for in the stored tables that the statement reads. A coordinate is known there by its metadata,
//! which a computed one does not have, and its cells by their labels.

use std::sync::Arc;

use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;

use super::cells::ResultCells;
use crate::export::gather::LabelInterner;
use crate::formats::Origin;
use crate::formats::side_arrays::{SideArray, side_array};
use crate::grid::{Grid, Positions};

/// A grid mapping, as a stored variable names it.
pub(super) struct GridMapping {
    /// The attribute `grid_mapping`.
    pub reference: String,
    /// The result's dimensions that it is about.
    pub dims: Vec<usize>,
    grid: Arc<Grid>,
}

impl GridMapping {
    /// Its arrays. In `crs: x y` only the word with a colon names one.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let is_extended = self.reference.contains(':');
        let words = self.reference.split_whitespace();
        words.filter_map(move |word| if is_extended { word.strip_suffix(':') } else { Some(word) })
    }

    pub async fn array(&self, name: &str) -> Result<Option<SideArray>> {
        let first_cell = self.grid.select_all().along(|_| false);
        Ok(side_array(&self.grid, name, &first_cell).await?.filter(|array| array.own_dim.is_none()))
    }
}

pub(super) struct CompanionSearch<'a> {
    pub cells: &'a ResultCells,
    pub grids: Vec<Arc<Grid>>,
}

/// Where a stored grid has the positions of one of the result's dimensions.
struct DimensionMatch {
    axis: usize,
    positions: Vec<Option<usize>>,
}

/// A grid's column that a result's column shows: the one with its metadata, and with its name if several have that.
fn stored_column(grid: &Grid, field: &Field) -> Option<usize> {
    let fields = grid.schema().fields().iter().enumerate();
    let alike = Vec::from_iter(fields.filter(|(_, stored)| stored.metadata() == field.metadata()));
    let named = alike.iter().find(|(_, stored)| stored.name() == field.name());
    let only = alike.first().filter(|_| alike.len() == 1 && !field.metadata().is_empty());
    named.or(only).map(|(column, _)| *column)
}

/// The axes that a column has within each of its files.
fn stored_axes(grid: &Grid, column: usize) -> Vec<usize> {
    let mut axes = grid.axes_of(&[column]);
    if let (Some(Origin::Zarr(stores)), [variable]) =
        (Origin::of(grid), &grid.variables([column])[..])
    {
        let is_in_a_file = |axis: &usize| {
            stores.stores.iter().any(|store| store.variables[*variable].dims[*axis].is_some())
        };
        axes.retain(is_in_a_file);
    }
    axes
}

impl CompanionSearch<'_> {
    /// The grid's axis that one of the result's dimensions runs along.
    fn stored_axis(&self, grid: &Grid, dim: usize) -> Option<usize> {
        let dimension = &self.cells.dimensions[dim];
        match dimension.column {
            Some(column) => {
                Some(grid.index(stored_column(grid, self.cells.schema.field(column))?)?.0)
            }
            None => {
                let mut axes = grid.axes().iter();
                axes.position(|axis| axis.name == dimension.name && axis.len == dimension.len)
            }
        }
    }

    fn matched(&self, grid: &Grid, dim: usize) -> Option<DimensionMatch> {
        let axis = self.stored_axis(grid, dim)?;
        let all = Positions::from(0..grid.axes()[axis].len);
        let in_order = DimensionMatch { axis, positions: all.iter().map(Some).collect() };
        let Some(column) = self.cells.dimensions[dim].column else { return Some(in_order) };
        let (_, stored) = grid.index(stored_column(grid, self.cells.schema.field(column))?)?;
        let (stored, labels) = (stored.take(&all).ok()?, self.cells.labels(dim).ok()?);
        let stored = cast(&stored, labels.data_type()).ok()?;
        if *stored == *labels {
            return Some(in_order);
        }
        let (distinct, numbers) = LabelInterner::look_up(&stored, &labels).ok()?;
        let positions = numbers.into_iter().map(|number| (number < distinct).then_some(number));
        (distinct == stored.len()).then(|| DimensionMatch { axis, positions: positions.collect() })
    }

    /// The bounds of a coordinate over some dimensions, if the statement's tables have those of all its cells.
    pub async fn bounds(
        &self,
        coordinate: &Field,
        dims: &[usize],
        name: &str,
    ) -> Result<Option<SideArray>> {
        let cell_count = dims.iter().map(|dim| self.cells.dimensions[*dim].len).product();
        // For each cell, the part that has its bounds, and its number there.
        let (mut sources, mut parts) = (vec![None; cell_count], Vec::new());
        for (grid, matches) in self.grids_with(coordinate, dims) {
            if sources.iter().all(Option::is_some) {
                break;
            }
            let Some((part, numbers)) = stored_bounds(grid, &matches, name).await? else {
                continue;
            };
            for (source, number) in sources.iter_mut().zip(numbers) {
                *source = source.or(number.map(|number| (parts.len(), number)));
            }
            parts.push(part);
        }
        let per_cell = parts.first().map_or(0, SideArray::per_cell);
        let values_of = |(part, cell): (usize, usize)| {
            (0..per_cell).map(move |at| (part, cell * per_cell + at))
        };
        match sources.into_iter().collect::<Option<Vec<_>>>() {
            Some(cells) if parts.iter().all(|part| part.per_cell() == per_cell) => {
                SideArray::gathered(&parts, &Vec::from_iter(cells.into_iter().flat_map(values_of)))
            }
            _ => Ok(None),
        }
    }

    /// The grids that have a coordinate along these dimensions and no others. The best fit comes first: `regrid`
    /// reads two grids, of which the finer may have every label of the other.
    fn grids_with(&self, coordinate: &Field, dims: &[usize]) -> Vec<(&Grid, Vec<DimensionMatch>)> {
        let with_matches = |grid: &Grid| {
            let spanned = stored_axes(grid, stored_column(grid, coordinate)?);
            let matches: Vec<_> =
                dims.iter().map(|dim| self.matched(grid, *dim)).collect::<Option<_>>()?;
            let is_known = |axis: &usize| {
                grid.axes()[*axis].len == 1 || matches.iter().any(|found| found.axis == *axis)
            };
            spanned.iter().all(is_known).then_some(matches)
        };
        let mut found = Vec::from_iter(
            self.grids.iter().filter_map(|grid| Some((&**grid, with_matches(grid)?))),
        );
        found.sort_by_key(|(grid, matches)| {
            let has_gaps = matches.iter().any(|found| found.positions.contains(&None));
            (has_gaps, matches.iter().map(|found| grid.axes()[found.axis].len).product::<usize>())
        });
        found
    }

    /// The grid mappings whose dimensions the result still has. Those are the last two of a variable that names one.
    pub fn grid_mappings(&self) -> Vec<GridMapping> {
        let mut mappings = Vec::new();
        for grid in &self.grids {
            let dimension_along = |axis: &usize| {
                (0..self.cells.dimensions.len())
                    .find(|dim| self.stored_axis(grid, *dim) == Some(*axis))
            };
            for (column, field) in grid.schema().fields().iter().enumerate() {
                let Some(reference) = field.metadata().get("grid_mapping").cloned() else {
                    continue;
                };
                let dims: Option<_> =
                    grid.axes_of(&[column]).iter().rev().take(2).map(dimension_along).collect();
                mappings.extend(dims.map(|dims| GridMapping {
                    reference,
                    dims,
                    grid: grid.clone(),
                }));
            }
        }
        mappings
    }
}

/// The bounds of the matched positions in one grid, and for each of the result's cells its number among them.
async fn stored_bounds(
    grid: &Grid,
    matches: &[DimensionMatch],
    name: &str,
) -> Result<Option<(SideArray, Vec<Option<usize>>)>> {
    let mut cells = grid.select_all().along(|_| false);
    for DimensionMatch { axis, positions } in matches {
        cells.set(
            *axis,
            Positions::union(positions.iter().flatten().map(|at| *at..at + 1).collect()),
        );
    }
    let Some(array) = side_array(grid, name, &cells).await? else { return Ok(None) };
    let mut numbers = vec![Some(0)];
    for DimensionMatch { axis, positions } in matches {
        let (read, stride) =
            (Vec::from_iter(cells.positions(*axis).iter()), cells.cells_from(axis + 1));
        let offset =
            |position: &Option<usize>| Some(read.binary_search(&(*position)?).ok()? * stride);
        let offsets = Vec::from_iter(positions.iter().map(offset));
        let within =
            |outer: Option<usize>| offsets.iter().map(move |inner| Some(outer? + (*inner)?));
        numbers = numbers.into_iter().flat_map(within).collect();
    }
    Ok(Some((array, numbers)))
}
