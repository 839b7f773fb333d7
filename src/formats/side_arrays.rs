//! Arrays that describe a table's cells and are none of its columns, such as the bounds of a coordinate.

use std::any::Any;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt64Array};
use datafusion::arrow::compute::{cast, interleave, take};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::Origin;
use super::dataset::{StoredForm, Stores, common_type};
use super::memory::MemoryArrays;
use crate::grid::{Axis, Grid, Input, Metadata, Selection};

/// The same count of values for each of some cells, in C order.
#[derive(Clone, Debug)]
pub(crate) struct SideArray {
    pub values: ArrayRef,
    /// Its one dimension that the table lacks.
    pub own_dim: Option<Axis>,
    pub metadata: Metadata,
    pub form: Option<StoredForm>,
}

/// The numbers of a [`SideArray`]. A missing one is NaN.
pub(crate) struct SideNumbers {
    pub numbers: Vec<f64>,
    pub per_cell: usize,
    pub metadata: Metadata,
}

impl SideArray {
    pub fn per_cell(&self) -> usize {
        self.own_dim.as_ref().map_or(1, |dim| dim.len)
    }

    pub fn numbers(&self) -> Result<SideNumbers> {
        let doubles = cast(&self.values, &DataType::Float64)?;
        let numbers = doubles.as_primitive::<Float64Type>().iter();
        let numbers = numbers.map(|number| number.unwrap_or(f64::NAN)).collect();
        Ok(SideNumbers { numbers, per_cell: self.per_cell(), metadata: self.metadata.clone() })
    }
}

/// Such an array, in the order in which it is stored.
#[derive(Debug)]
pub(crate) struct StoredSideArray {
    whole: SideArray,
    /// The step from one position to the next along each axis of the table. It is 0 along those that it lacks.
    strides: Vec<usize>,
    /// The step along its own dimension.
    own_stride: usize,
}

impl StoredSideArray {
    /// Takes values in C order along `dims`, for a table with these axes.
    pub fn new(
        values: ArrayRef,
        dims: &[Axis],
        axes: &[Axis],
        metadata: Metadata,
    ) -> Result<Self, String> {
        let (mut strides, mut own, mut step) = (vec![0; axes.len().max(1)], None, 1);
        for dim in dims.iter().rev() {
            match axes.iter().position(|axis| axis.name == dim.name) {
                Some(axis) if axes[axis].len == dim.len => strides[axis] = step,
                None if own.is_none() && dim.len > 0 => own = Some((dim.clone(), step)),
                _ => return Err(format!("its dimension '{}' does not fit the table's", dim.name)),
            }
            step *= dim.len;
        }
        if step != values.len() {
            return Err(format!("has {} numbers, and its shape needs {step}", values.len()));
        }
        let (own_dim, own_stride) = own.unzip();
        let whole = SideArray { values, own_dim, metadata, form: None };
        Ok(Self { whole, strides, own_stride: own_stride.unwrap_or(0) })
    }

    pub fn with_form(mut self, form: Option<StoredForm>) -> Self {
        self.whole.form = form;
        self
    }

    /// The places of the values of the cell whose first lies at this offset.
    fn places(&self, offset: usize) -> impl Iterator<Item = usize> {
        (0..self.whole.per_cell()).map(move |at| offset + at * self.own_stride)
    }

    fn of_cells(&self, cells: &Selection) -> Result<SideArray> {
        let offsets = cells.sum_over_axes(|axis, _, position| position * self.strides[axis]);
        let places = offsets.into_iter().flat_map(|offset| self.places(offset));
        let places = UInt64Array::from_iter_values(places.map(|place| place as u64));
        Ok(SideArray { values: take(&self.whole.values, &places, None)?, ..self.whole.clone() })
    }
}

/// Like [`side_array`], for an array of numbers.
pub(crate) async fn side_numbers(
    grid: &Grid,
    name: &str,
    cells: &Selection,
) -> Result<Option<SideNumbers>> {
    side_array(grid, name, cells).await?.as_ref().map(SideArray::numbers).transpose()
}

/// An array's values for some cells of a stored grid. `None` if the grid's files lack the array.
pub(crate) async fn side_array(
    grid: &Grid,
    name: &str,
    cells: &Selection,
) -> Result<Option<SideArray>> {
    if let Some(MemoryArrays { side_arrays, .. }) =
        (grid.source().as_ref() as &dyn Any).downcast_ref()
    {
        return side_arrays.get(name).map(|array| array.of_cells(cells)).transpose();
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
    let (concat_axis, mut parts) = (stores.concat_axis, Vec::<SideArray>::new());
    let stored = |axis, position| stores.stored_position(axis, position);
    let positions =
        cells.sum_over_axes(|axis, _, at| if axis == concat_axis { stored(axis, at) } else { 0 });
    // The part and the place of each value.
    let mut sources = Vec::new();
    for store in
        stores.stores.iter().filter(|store| positions.iter().any(|at| store.span.contains(at)))
    {
        let Some(array) = stores.side_array(store, name, axes).await? else { return Ok(None) };
        let per_cell = array.whole.per_cell();
        if parts.first().is_some_and(|first| first.per_cell() != per_cell) {
            let cause = format!("'{name}' has another shape than in the other files");
            return Err(store.dataset.location.problem(cause));
        }
        sources.resize(positions.len() * per_cell, (0, 0));
        let others = |axis, _, at| {
            if axis == concat_axis { 0 } else { stored(axis, at) * array.strides[axis] }
        };
        let offsets = cells.sum_over_axes(others).into_iter().zip(&positions);
        for (cell, (offset, position)) in sources.chunks_exact_mut(per_cell).zip(offsets) {
            if store.span.contains(position) {
                let first = offset + (position - store.span.start) * array.strides[concat_axis];
                let places = cell.iter_mut().zip(array.places(first));
                places.for_each(|(source, place)| *source = (parts.len(), place));
            }
        }
        parts.push(array.whole);
    }
    SideArray::gathered(&parts, &sources)
}

impl SideArray {
    /// Takes each value from a place in one of some parts. `None` if there is no part, or their types do not agree.
    pub fn gathered(parts: &[Self], sources: &[(usize, usize)]) -> Result<Option<Self>> {
        let Some(first) = parts.first() else { return Ok(None) };
        let widened = |known: DataType, part: &Self| common_type(&known, part.values.data_type());
        let Some(common) = parts.iter().try_fold(first.values.data_type().clone(), widened) else {
            return Ok(None);
        };
        let arrays = parts.iter().map(|part| cast(&part.values, &common));
        let arrays = arrays.collect::<Result<Vec<_>, _>>()?;
        let values = interleave(&Vec::from_iter(arrays.iter().map(AsRef::as_ref)), sources)?;
        let form = StoredForm::shared(parts.iter().map(|part| part.form.clone()));
        Ok(Some(Self { values, form, ..first.clone() }))
    }
}
