//! `INSERT INTO` a Zarr table: more positions along one dimension.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array, make_comparator, new_null_array};
use datafusion::arrow::compute::{SortOptions, cast, concat, take};
use datafusion::arrow::datatypes::Field;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err, exec_err, internal_datafusion_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use super::cells::{CellSource, ResultCells, write_whole};
use super::companions::CompanionSearch;
use crate::export::gather::LabelInterner;
use crate::export::inputs::StatementInputs;
use crate::formats::dataset::CALENDAR_KEY;
use crate::formats::zarr::write::{Appender, ArrayWriter, GrowingArray, GrowingBounds, StoreLock};
use crate::grid::{Block, Budget, Grid, Labels, Positions, ReadRequest, Unmetered};
use crate::query::GridTable;
use crate::warnings::warning;

pub(crate) async fn append(
    state: &SessionState,
    table: &dyn TableProvider,
    input: &LogicalPlan,
) -> Result<usize> {
    let table: &GridTable =
        table.downcast_ref().ok_or_else(|| internal_datafusion_err!("not a grid"))?;
    let root = Appender::new(&table.grid()).await?.root().clone();
    let reads_itself = StatementInputs::of(input)?.check_no_overlap(&root, true).is_err();
    check_column_names(input)?;
    let lock = StoreLock::take(&root).await?;
    let appended = async {
        // Only under the lock is the store's length known for sure.
        let rows = extend(state, &*table.current(None).await?, input, reads_itself).await?;
        table.current(None).await.map(|_| rows)
    };
    lock.release(appended.await).await
}

/// Fails if a column would land under another one's name. `INSERT` matches columns by position, and a store
/// has no order of its own that users would know, so that mistake would go unnoticed.
fn check_column_names(input: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Projection(projection) = input else { return Ok(()) };
    let names: Vec<_> = input.schema().fields().iter().map(|field| field.name().as_str()).collect();
    for (expr, target) in projection.expr.iter().zip(&names) {
        if let Some(source) = expr
            .column_refs()
            .iter()
            .find(|source| source.name != *target && names.contains(&source.name.as_str()))
        {
            return exec_err!(
                "the column '{}' would be stored as '{target}'. The table's columns are {}: select them in that order, or rename it with AS",
                source.name,
                names.join(", ")
            );
        }
    }
    Ok(())
}

/// A query that reads the store itself, as one that catches up does, is run to its end before any writing.
async fn extend(
    state: &SessionState,
    grid: &Grid,
    input: &LogicalPlan,
    reads_itself: bool,
) -> Result<usize> {
    let extension = Appender::new(grid).await?;
    let dims: Vec<_> = grid.axes().iter().map(|axis| axis.name.clone()).collect();
    let mut cells = match reads_itself {
        true => ResultCells::spooled(state, input, &dims).await?,
        false => ResultCells::of_query(state, input, Some(&dims)).await?,
    };
    if cells.rows == 0 {
        return Ok(0);
    }
    let (along, added) = (extension.axis, cells.dimensions[extension.axis].len);
    let (arrays, bounds) = extension.arrays(added).await?;
    let column_of = |array: &GrowingArray| grid.schema().index_of(&array.name);
    let fits = |cells: &ResultCells, array: &GrowingArray| {
        column_of(array)
            .is_ok_and(|column| cells.axes_of(column).iter().all(|axis| array.axes.contains(axis)))
    };
    let in_place = |cells: &ResultCells| {
        (0..dims.len()).filter(|axis| *axis != along).all(|axis| {
            stored_labels(grid, axis)
                .is_ok_and(|old| cells.labels(axis).is_ok_and(|new| new == old))
        })
    };
    if matches!(cells.source, CellSource::Grid(_))
        && !(in_place(&cells)
            && keeps_order(grid, along, &cells.labels(along)?)?
            && arrays.iter().all(|array| fits(&cells, array)))
    {
        cells = ResultCells::spooled(state, input, &dims).await?;
    }
    align(grid, along, &mut cells)
        .and_then(|()| check_order(grid, along, &cells.labels(along)?))
        .map_err(|error| extension.root().problem(crate::errors::message(&error)))?;

    for array in arrays.iter().filter(|array| array.writer.is_none() && !dims.contains(&array.name))
    {
        if !is_unchanged(state, grid, &cells, column_of(array)?, &array.axes).await? {
            let cause = format!(
                "the new rows have other values of '{}', which has no dimension '{}' to grow along",
                array.name, dims[along]
            );
            return Err(extension.root().problem(cause));
        }
    }
    if arrays.iter().all(|array| array.axes.len() < dims.len() || array.name == dims[along]) {
        cells.check_unique(state).await?;
    }
    if let Some(writer) = arrays
        .iter()
        .find(|array| array.name == dims[along])
        .and_then(|array| array.writer.as_ref())
    {
        check_labels_stay_distinct(writer, &stored_labels(grid, along)?, &cells.labels(along)?)?;
    }
    let search = CompanionSearch { cells: &cells, query: input };
    let mut new_bounds = Vec::new();
    for growing in &bounds {
        new_bounds.push(bounds_of_new_cells(&extension, growing, &search).await?);
    }
    let chunks = async {
        for (growing, values) in bounds.iter().zip(&new_bounds) {
            write_whole(&growing.writer, values).await?;
        }
        for array in arrays {
            let column = column_of(&array)?;
            match array.writer {
                Some(writer) if array.name == dims[along] => {
                    write_whole(&writer, &cells.labels(along)?).await?
                }
                Some(writer) => cells.write(state, column, &array.axes, Arc::new(writer)).await?,
                None => {}
            }
        }
        Ok(())
    };
    extension.grow(added, chunks).await.map(|()| cells.rows)
}

/// The bounds that the new rows' source has. An export has got its own without being asked, so it takes new cells
/// without any too.
async fn bounds_of_new_cells(
    extension: &Appender<'_>,
    GrowingBounds { coordinate, attribute, data_type, writer }: &GrowingBounds,
    search: &CompanionSearch<'_>,
) -> Result<ArrayRef> {
    let (column, count) =
        (search.cells.schema.index_of(coordinate).ok(), writer.len(0) * writer.len(1));
    let cause = format!("the new rows come from no table that has bounds of '{coordinate}'");
    match search.bounds(column, &[extension.axis], attribute).await? {
        Some(bounds) if bounds.values.len() == count => Ok(bounds.values),
        _ if extension.is_export() => {
            warning!("{}: {cause}, so theirs are missing", extension.root());
            Ok(new_null_array(data_type, count))
        }
        _ => {
            Err(writer
                .problem(format!("would have to grow too, but {cause}. Nothing was appended")))
        }
    }
}

/// Fails if a new label equals another once it is stored: labels that differ may be one in the coordinate's
/// own type.
fn check_labels_stay_distinct(writer: &ArrayWriter, old: &ArrayRef, new: &ArrayRef) -> Result<()> {
    let (first, numbers) = LabelInterner::look_up(old, &writer.as_stored(new)?)?;
    let mut seen = HashSet::new();
    match numbers.into_iter().position(|number| number < first || !seen.insert(number)) {
        Some(row) => Err(writer.problem(format!(
            "would store {} as a label that another position has. Nothing was appended",
            array_value_to_string(new, row)?
        ))),
        None => Ok(()),
    }
}

/// Whether an axis that is in order stays so with more labels.
fn keeps_order(grid: &Grid, axis: usize, new: &ArrayRef) -> Result<bool> {
    let old = stored_labels(grid, axis)?;
    let is_in_order = |labels: ArrayRef| Labels::from_array(labels).trend();
    let all = is_in_order(concat(&[&old, &cast(new, old.data_type())?])?);
    // A single time can only be the first.
    let is_first = old.len() == 1 && is_time(grid.schema().field(axis));
    Ok(is_in_order(old).is_none() || all.is_some_and(|trend| !(is_first && trend.descending)))
}

fn is_time(field: &Field) -> bool {
    field.data_type().is_temporal() || field.metadata().contains_key(CALENDAR_KEY)
}

/// Refuses to put a time axis out of order, since xarray could no longer slice it. Other labels may be in order
/// by chance, as the numbers of stations are.
fn check_order(grid: &Grid, axis: usize, new: &ArrayRef) -> Result<()> {
    let (field, old) = (grid.schema().field(axis), stored_labels(grid, axis)?);
    if keeps_order(grid, axis, new)? || old.is_empty() {
        return Ok(());
    }
    let (last, first) =
        (array_value_to_string(&old, old.len() - 1)?, array_value_to_string(new, 0)?);
    let disorder = format!("{} = {first} would follow {last}, out of order", field.name());
    if is_time(field) {
        return exec_err!(
            "{disorder}. Nothing was appended. To fill a gap, COPY the union of the old and the new rows to a new store"
        );
    } else if field.data_type().is_numeric() {
        warning!("{disorder}");
    }
    Ok(())
}

/// The labels that a table has along a dimension. The dimensions are its first columns.
fn stored_labels(grid: &Grid, axis: usize) -> Result<ArrayRef> {
    let (_, labels) = grid.index(axis).ok_or_else(|| {
        exec_datafusion_err!("the coordinate '{}' cannot be read", grid.axes()[axis].name)
    })?;
    labels.take(&Positions::from(0..grid.axes()[axis].len))
}

/// Checks the new labels against the table's, and puts the rows at the table's positions.
fn align(grid: &Grid, along: usize, cells: &mut ResultCells) -> Result<()> {
    for (axis, stored) in grid.axes().iter().enumerate() {
        let (name, new, old) = (&stored.name, cells.labels(axis)?, stored_labels(grid, axis)?);
        let (distinct, numbers) = LabelInterner::look_up(&old, &new)?;
        let shown = |row: usize| array_value_to_string(&new, row).unwrap_or_default();
        let mut positions: Vec<_> = (0..new.len() as u32).collect();
        if axis == along {
            if let Some(row) = numbers.iter().position(|number| *number < distinct) {
                let hint = match along == 0 && grid.axes().len() > 1 && *new == *old {
                    true => ". To grow another dimension, name it in the table's option append_dim",
                    false => "",
                };
                return exec_err!(
                    "it already has {name} = {}. Nothing was appended{hint}",
                    shown(row)
                );
            }
            let labels = grid.index(along).map(|(_, labels)| labels);
            if labels == Some(&Labels::POSITIONS)
                && *new
                    != *Labels::POSITIONS
                        .take(&Positions::from(stored.len..stored.len + new.len()))?
            {
                return exec_err!(
                    "'{name}' has no coordinate, so the new rows must number it on from {} without gaps",
                    stored.len
                );
            }
            if labels.and_then(Labels::trend).is_some_and(|trend| trend.descending) {
                positions.reverse();
            }
        } else if *new != *old {
            if let Some(row) = numbers.iter().position(|number| *number >= distinct) {
                return exec_err!(
                    "it has no {name} = {}. Only '{}' can grow; the table's option append_dim names another",
                    shown(row),
                    grid.axes()[along].name
                );
            }
            if new.len() != stored.len {
                return exec_err!(
                    "the new rows have {} values of '{name}', but the store has {}. They must match",
                    new.len(),
                    stored.len
                );
            }
            positions = numbers.into_iter().map(|number| number as u32).collect();
        }
        if let CellSource::Rows(spool) = &mut cells.source {
            spool.positions[axis]
                .iter_mut()
                .for_each(|position| *position = positions[*position as usize]);
            cells.dimensions[axis].labels = Some(if axis == along {
                take(&new, &UInt32Array::from(positions), None)?
            } else {
                old
            });
        }
    }
    Ok(())
}

/// Whether the new rows leave a column out, or repeat what the store has.
async fn is_unchanged(
    state: &SessionState,
    grid: &Grid,
    cells: &ResultCells,
    column: usize,
    axes: &[usize],
) -> Result<bool> {
    let new = match &cells.source {
        CellSource::Grid(dense) => dense.read(state, &[column], axes).await?.remove(0),
        CellSource::Rows(spool) => spool.read(&cells.dimensions, column, axes).await?,
    };
    let tile = grid.select_all().map(|axis, positions| {
        if axes.contains(&axis) { positions.clone() } else { positions.first_from(0, 1) }
    });
    if tile.cells() == 0 {
        return Ok(true);
    }
    let variables = grid.variables([column]);
    let allowance = Budget { memory: usize::MAX, cores: 1 }.allowance();
    let request = ReadRequest::new(tile.clone(), variables.clone(), allowance, Arc::new(Unmetered));
    let values = grid.reader(request)?.read(&tile).await?;
    let old = Block::new(grid, &tile, &variables, &values).column(column, 0..tile.cells())?;
    let compare = make_comparator(&new, &old, SortOptions::default())?;
    Ok((0..new.len()).all(|cell| new.is_null(cell) || compare(cell, cell).is_eq()))
}
