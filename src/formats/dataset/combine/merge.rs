//! Puts the variables of several grids side by side.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::super::open::COORDINATE_KEY;
use super::super::table::{Opening, arrange_columns};
use super::Part;
use super::common_axes::{Aligned, CommonAxis};
use crate::errors::problem;
use crate::grid::{Budget, Grid, ReadRequest, Unmetered};

/// Two arrays of one name are compared if they have at most so many cells.
const MAX_COMPARED_CELLS: usize = 32 << 20;

/// The table has the dimensions of the part that has most.
pub(super) async fn merged(parts: &[Part], opening: &Opening) -> Result<Grid> {
    let widest = parts.iter().rev().max_by_key(|part| part.grid.axes().len()).unwrap_or(&parts[0]);
    let dims = widest.grid.axes();
    let align = |axis| CommonAxis::of(parts, widest, axis, opening.options.align);
    let axes = dims.iter().map(align).collect::<Result<Vec<_>>>()?;
    let mut aligned = Aligned::new(&axes);
    for (number, part) in parts.iter().enumerate() {
        let is_dimension = |name: &String| dims.iter().any(|dim| dim.name == *name);
        if let Some(other) = part.grid.axes().iter().find(|axis| !is_dimension(&axis.name)) {
            let cause = format!(
                "has the dimension '{}', which {} lacks. Read them apart and join them",
                other.name, widest.name
            );
            return Err(problem(&part.name, cause));
        }
        for (column, field) in part.grid.schema().fields().iter().enumerate() {
            let is_aligned = is_dimension(field.name());
            if is_aligned && part.grid.index(column).is_none() {
                let cause = format!(
                    "its coordinate '{}' cannot be held in memory, and so not be aligned",
                    field.name()
                );
                return Err(problem(&part.name, cause));
            }
            if !is_aligned && let Some(name) = name_among(&parts[..number], part, column).await? {
                aligned.add(field.as_ref().clone().with_name(name), number, &part.grid, column);
            }
        }
    }
    let common = Vec::from_iter(axes.iter().map(|common| common.axis.clone()));
    aligned.columns = arrange_columns(aligned.columns, &common, 0, opening.options.indices)
        .map_err(|cause| problem(&widest.name, cause))?;
    aligned.finish(widest.grid.schema().metadata().clone())
}

/// A column's name in the table, or `None` if an earlier part has the same column. Where that has other values, as the
/// `height` of a temperature and of a wind, the name ends in that of the part's variable.
async fn name_among(earlier: &[Part], part: &Part, column: usize) -> Result<Option<String>> {
    let (grid, name) = (&part.grid, part.grid.schema().field(column).name());
    let twin =
        earlier.iter().find_map(|other| Some((other, other.grid.schema().index_of(name).ok()?)));
    let Some((other, its_column)) = twin else { return Ok(Some(name.clone())) };
    let own = values_of(grid, column).await?;
    if own.is_some() && own == values_of(&other.grid, its_column).await? {
        return Ok(None);
    }
    let is_coordinate =
        |column| grid.schema().field(column).metadata().contains_key(COORDINATE_KEY);
    if is_coordinate(column) && grid.axes_of(&[column]).len() > 1 {
        let cause = format!(
            "its coordinate '{name}' differs from that of {}. Read them apart, and regrid one",
            other.name
        );
        return Err(problem(&part.name, cause));
    }
    let variables =
        (0..grid.schema().fields().len()).rev().filter(|column| !is_coordinate(*column));
    let main = variables.max_by_key(|column| grid.axes_of(&[*column]).len()).unwrap_or(column);
    Ok(Some(format!("{name}_{}", grid.schema().field(main).name())))
}

/// A column's values along its own axes, unless it has too many.
async fn values_of(grid: &Grid, column: usize) -> Result<Option<ArrayRef>> {
    let axes = grid.axes_of(&[column]);
    let cells = grid.select_all().along(|axis| axes.contains(&axis));
    if let Some((axis, labels)) = grid.index(column) {
        return labels.take(cells.positions(axis)).map(Some);
    }
    if !(1..=MAX_COMPARED_CELLS).contains(&cells.cells()) {
        return Ok(None);
    }
    let allowance = Budget { memory: usize::MAX, cores: 1 }.allowance();
    let request =
        ReadRequest::new(cells.clone(), grid.variables([column]), allowance, Arc::new(Unmetered));
    Ok(grid.reader(request)?.read(&cells).await?.pop())
}
