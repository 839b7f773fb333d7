//! Arrays that describe a table's cells and are none of its columns, such as the bounds of a coordinate.

use std::any::Any;

use datafusion::common::Result;

use super::Origin;
use super::dataset::Stores;
use super::memory::MemoryArrays;
use crate::grid::{Axis, Grid, Input, Metadata, Selection};

/// The same count of numbers for each of some cells, in C order. A missing number is NaN.
pub(crate) struct SideArray {
    pub numbers: Vec<f64>,
    pub per_cell: usize,
    pub metadata: Metadata,
}

/// Such an array, as it is stored.
#[derive(Debug)]
pub(crate) struct StoredNumbers {
    numbers: Vec<f64>,
    /// The step from one position to the next along each axis of the table. It is 0 along those that it lacks.
    strides: Vec<usize>,
    /// The length and the step of its one dimension that the table lacks.
    own: (usize, usize),
    metadata: Metadata,
}

impl StoredNumbers {
    /// Takes numbers in C order along `dims`, for a table with these axes.
    pub fn new(
        numbers: Vec<f64>,
        dims: &[Axis],
        axes: &[Axis],
        metadata: Metadata,
    ) -> Result<Self, String> {
        let (mut strides, mut own, mut step) = (vec![0; axes.len().max(1)], None, 1);
        for dim in dims.iter().rev() {
            match axes.iter().position(|axis| axis.name == dim.name) {
                Some(axis) if axes[axis].len == dim.len => strides[axis] = step,
                None if own.is_none() && dim.len > 0 => own = Some((dim.len, step)),
                _ => return Err(format!("its dimension '{}' does not fit the table's", dim.name)),
            }
            step *= dim.len;
        }
        match step == numbers.len() {
            true => Ok(Self { numbers, strides, own: own.unwrap_or((1, 0)), metadata }),
            false => Err(format!("has {} numbers, and its shape needs {step}", numbers.len())),
        }
    }

    /// The numbers of the cell whose first lies at this offset.
    fn of_cell(&self, offset: usize) -> impl Iterator<Item = f64> {
        (0..self.own.0).map(move |at| self.numbers[offset + at * self.own.1])
    }

    fn of_cells(&self, cells: &Selection) -> SideArray {
        let offsets = cells.sum_over_axes(|axis, _, position| position * self.strides[axis]);
        let numbers = offsets.into_iter().flat_map(|offset| self.of_cell(offset)).collect();
        SideArray { numbers, per_cell: self.own.0, metadata: self.metadata.clone() }
    }
}

/// An array's numbers for some cells of a stored grid. `None` if the grid's files lack the array.
pub(crate) async fn side_array(
    grid: &Grid,
    name: &str,
    cells: &Selection,
) -> Result<Option<SideArray>> {
    if let Some(MemoryArrays { side_arrays, .. }) =
        (grid.source().as_ref() as &dyn Any).downcast_ref()
    {
        return Ok(side_arrays.get(name).map(|array| array.of_cells(cells)));
    }
    let stored = match Origin::of(grid) {
        Some(Origin::Combined(_)) => grid.source().inputs(),
        _ => vec![Input::whole(grid)],
    };
    // A part of combined files has the grid's cells if it has its axes.
    for Input { grid: part, .. } in stored {
        let own_positions = |own: &Axis| match grid.axes().iter().position(|axis| axis == own) {
            Some(axis) => Some(cells.positions(axis).clone()),
            None => (own.len > 0).then(|| (0..1).into()),
        };
        let own_cells =
            part.axes().iter().map(own_positions).collect::<Option<_>>().map(Selection::new);
        if let Some(Origin::Zarr(stores)) = Origin::of(part)
            && let Some(own_cells) = own_cells.filter(|own| own.cells() == cells.cells())
            && let Some(array) = of_stores(stores, name, part.axes(), &own_cells).await?
        {
            return Ok(Some(array));
        }
    }
    Ok(None)
}

async fn of_stores(
    stores: &Stores,
    name: &str,
    axes: &[Axis],
    cells: &Selection,
) -> Result<Option<SideArray>> {
    let (concat_axis, mut found) = (stores.concat_axis, None::<SideArray>);
    let stored = |axis, position| stores.stored_position(axis, position);
    let places =
        cells.sum_over_axes(|axis, _, at| if axis == concat_axis { stored(axis, at) } else { 0 });
    for store in
        stores.stores.iter().filter(|store| places.iter().any(|at| store.span.contains(at)))
    {
        let Some(array) = stores.numbers(store, name, axes).await? else { return Ok(None) };
        let (per_cell, metadata) = (array.own.0, array.metadata.clone());
        let unknown =
            || SideArray { numbers: vec![f64::NAN; places.len() * per_cell], per_cell, metadata };
        let all = found.get_or_insert_with(unknown);
        if all.per_cell != per_cell {
            let cause = format!("'{name}' has another shape than in the other files");
            return Err(store.dataset.location.problem(cause));
        }
        let others = |axis, _, at| {
            if axis == concat_axis { 0 } else { stored(axis, at) * array.strides[axis] }
        };
        let offsets = cells.sum_over_axes(others).into_iter().zip(&places);
        for (cell, (offset, place)) in all.numbers.chunks_exact_mut(per_cell).zip(offsets) {
            if store.span.contains(place) {
                let numbers =
                    array.of_cell(offset + (place - store.span.start) * array.strides[concat_axis]);
                cell.iter_mut().zip(numbers).for_each(|(slot, number)| *slot = number);
            }
        }
    }
    Ok(found)
}
