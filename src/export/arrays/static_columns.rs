//! Finds the coordinates and scalars that every file of a table repeats, such as a curved grid's latitudes.
//!
//! The table cannot know that they agree, so there they vary from file to file. Written so, they would gain a
//! dimension of time, and other programs would no longer find the grid.

use datafusion::common::Result;
use datafusion::execution::SessionState;

use crate::export::dense::DenseQuery;
use crate::formats::Origin;
use crate::formats::dataset::{COORDINATE_KEY, Stores};
use crate::grid::Positions;
use crate::query::bind::grid_rows::GridRows;

/// A larger column is not compared, since two files' parts of it are in memory at once.
const MAX_COMPARED_CELLS: usize = 1 << 24;

/// Lists such columns, each with the dimension along which the files follow each other.
pub(super) async fn find(dense: &DenseQuery, state: &SessionState) -> Result<Vec<(usize, usize)>> {
    let rows = dense.rows();
    let Some(Origin::Zarr(stores)) = Origin::of(&rows.grid) else { return Ok(Vec::new()) };
    let Some(dimension) = dense.dimension_along(stores.concat_axis) else { return Ok(Vec::new()) };
    let mut found = Vec::new();
    for column in (0..rows.columns.len()).filter(|column| is_candidate(rows, stores, *column)) {
        if is_same_in_all(rows, stores, column, state).await? {
            found.push((column, dimension));
        }
    }
    Ok(found)
}

fn is_candidate(rows: &GridRows, stores: &Stores, column: usize) -> bool {
    let (axis, Some(source)) = (stores.concat_axis, rows.sources[column]) else { return false };
    let Some(variable) = rows.grid.variables([source]).pop() else { return false };
    let dims = || stores.stores.iter().map(|store| &store.variables[variable].dims);
    let is_coordinate = rows.grid.schema().field(source).metadata().contains_key(COORDINATE_KEY);
    rows.varies(column, axis)
        && !rows.selection.is_tied(axis)
        && dims().all(|dims| dims[axis].is_none())
        && (is_coordinate || dims().flatten().all(Option::is_none))
}

async fn is_same_in_all(
    rows: &GridRows,
    stores: &Stores,
    column: usize,
    state: &SessionState,
) -> Result<bool> {
    let axis = stores.concat_axis;
    let mut cells = rows.selection.along(|other| other != axis && rows.varies(column, other));
    if cells.cells() > MAX_COMPARED_CELLS {
        return Ok(false);
    }
    let (mut first, mut last_store) = (None, None);
    for position in rows.selection.positions(axis).iter() {
        let stored = stores.stored_position(axis, position);
        let store = stores.stores.partition_point(|store| store.span.end <= stored);
        if last_store.replace(store) == Some(store) {
            continue;
        }
        cells.set(axis, Positions::from(position..position + 1));
        let values = rows.gather(state, cells.clone(), &[column]).await?;
        if *first.get_or_insert_with(|| values.clone()) != values {
            return Ok(false);
        }
    }
    Ok(true)
}
