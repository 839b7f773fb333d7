//! Finds the arrays that belong to a result's coordinates and are none of its columns: bounds and grid mappings.
//!
//! They are looked for in the stored tables that the columns come from, where the cells are known by their labels.

use std::sync::Arc;

use datafusion::arrow::compute::cast;
use datafusion::common::Result;
use datafusion::logical_expr::LogicalPlan;

use super::cells::ResultCells;
use super::provenance::{Provenance, StoredColumn};
use crate::export::gather::LabelInterner;
use crate::formats::Origin;
use crate::formats::side_arrays::{SideArray, side_array};
use crate::grid::{Grid, Positions};

/// A grid mapping, as a stored variable names it.
pub(super) struct GridMapping {
    /// The attribute `grid_mapping`.
    pub reference: String,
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
    pub query: &'a LogicalPlan,
}

/// Where a stored grid has the positions of one of the result's dimensions.
struct DimensionMatch {
    axis: usize,
    positions: Vec<Option<usize>>,
}

/// The axes that a column has within each of its files.
fn stored_axes(StoredColumn { grid, column }: &StoredColumn) -> Vec<usize> {
    let mut axes = grid.axes_of(&[*column]);
    if let (Some(Origin::Zarr(stores)), [variable]) =
        (Origin::of(grid), &grid.variables([*column])[..])
    {
        let dims = || stores.stores.iter().map(|store| &store.variables[*variable].dims);
        axes.retain(|axis| dims().any(|dims| dims[*axis].is_some()));
    }
    axes
}

impl CompanionSearch<'_> {
    pub fn sources(&self, column: Option<usize>) -> Vec<StoredColumn> {
        column.and_then(|column| Provenance::of(self.query, column)).unwrap_or_default().sources
    }

    /// A grid's axis that one of the result's dimensions runs along, and the column with its labels. After a join
    /// the labels may be the other table's, which has a column of the same name.
    fn stored_axis(&self, grid: &Arc<Grid>, dim: usize) -> Option<(usize, Option<usize>)> {
        let dimension = &self.cells.dimensions[dim];
        if dimension.column.is_none() {
            let mut axes = grid.axes().iter();
            return Some((
                axes.position(|axis| axis.name == dimension.name && axis.len == dimension.len)?,
                None,
            ));
        }
        let sources = self.sources(dimension.column);
        let source = sources.iter().min_by_key(|source| !Arc::ptr_eq(&source.grid, grid))?;
        let column = grid.schema().index_of(source.field().name()).ok()?;
        Some((grid.index(column)?.0, Some(column)))
    }

    fn matched(&self, grid: &Arc<Grid>, dim: usize) -> Option<DimensionMatch> {
        let (axis, column) = self.stored_axis(grid, dim)?;
        let all = Positions::from(0..grid.axes()[axis].len);
        let in_order = DimensionMatch { axis, positions: all.iter().map(Some).collect() };
        let Some(column) = column else { return Some(in_order) };
        let (stored, labels) =
            (grid.index(column)?.1.take(&all).ok()?, self.cells.labels(dim).ok()?);
        let stored = cast(&stored, labels.data_type()).ok()?;
        if *stored == *labels {
            return Some(in_order);
        }
        let (distinct, numbers) = LabelInterner::look_up(&stored, &labels).ok()?;
        let positions = numbers.into_iter().map(|number| (number < distinct).then_some(number));
        (distinct == stored.len()).then(|| DimensionMatch { axis, positions: positions.collect() })
    }

    /// Matches some dimensions in a coordinate's grid. `None` if the coordinate has others there.
    fn matches(&self, coordinate: &StoredColumn, dims: &[usize]) -> Option<Vec<DimensionMatch>> {
        let grid = &coordinate.grid;
        let matches: Vec<_> =
            dims.iter().map(|dim| self.matched(grid, *dim)).collect::<Option<_>>()?;
        let is_known = |axis: &usize| {
            grid.axes()[*axis].len == 1 || matches.iter().any(|found| found.axis == *axis)
        };
        stored_axes(coordinate).iter().all(is_known).then_some(matches)
    }

    /// The bounds of a column over some dimensions, if its tables have those of all its cells. `attribute` is the one
    /// in which a stored coordinate names them.
    pub async fn bounds(
        &self,
        column: Option<usize>,
        dims: &[usize],
        attribute: &str,
    ) -> Result<Option<SideArray>> {
        let coordinates = self.sources(column);
        if coordinates.is_empty() {
            return Ok(None);
        }
        let cell_count = dims.iter().map(|dim| self.cells.dimensions[*dim].len).product();
        // For each cell, the part that has its bounds, and its number there.
        let (mut sources, mut parts) = (vec![None; cell_count], Vec::new());
        for coordinate in &coordinates {
            let named =
                coordinate.field().metadata().get(attribute).filter(|_| sources.contains(&None));
            let Some((name, matches)) =
                named.and_then(|name| Some((name, self.matches(coordinate, dims)?)))
            else {
                continue;
            };
            let Some((part, numbers)) = stored_bounds(&coordinate.grid, &matches, name).await?
            else {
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

    /// The grid mapping of a column over some dimensions: its source's, or for a computed column that of a variable
    /// beside its coordinates. The column must still have the last two dimensions of that variable.
    pub fn grid_mapping(&self, column: usize, dims: &[usize]) -> Option<GridMapping> {
        let mapping_of = |variable: StoredColumn| {
            let reference = variable.field().metadata().get("grid_mapping")?.clone();
            let is_kept = |axis: &usize| {
                dims.iter().any(|dim| {
                    self.stored_axis(&variable.grid, *dim).is_some_and(|found| found.0 == *axis)
                })
            };
            let are_kept = stored_axes(&variable).iter().rev().take(2).all(is_kept);
            are_kept.then_some(GridMapping { reference, grid: variable.grid })
        };
        if let Some(stored) = Provenance::of(self.query, column).filter(Provenance::is_exact) {
            return stored.sources.into_iter().find_map(mapping_of);
        }
        let coordinates =
            dims.iter().rev().flat_map(|dim| self.sources(self.cells.dimensions[*dim].column));
        let beside = |StoredColumn { grid, .. }| {
            (0..grid.schema().fields().len())
                .map(move |column| StoredColumn { grid: grid.clone(), column })
        };
        coordinates.take(1).flat_map(beside).find_map(mapping_of)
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
