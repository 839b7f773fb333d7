//! Loads an array that describes a table's cells and is none of its columns, such as the bounds of a coordinate.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;

use super::open::{Dataset, Member};
use super::{MAX_COORDINATE_BYTES, Stores, open_store, whole_arrays};
use crate::formats::zarr::chunks::ChunkFetcher;
use crate::formats::zarr::hierarchy::Node;
use crate::grid::{Axis, Metadata, Selection, Unmetered};

/// The same count of numbers for each of some cells, in C order. A missing number is NaN.
pub(crate) struct SideArray {
    pub numbers: Vec<f64>,
    pub per_cell: usize,
    pub metadata: Metadata,
}

/// An array of one store.
struct Loaded {
    numbers: Vec<f64>,
    /// The step from one position to the next along each axis of the table. It is 0 along those that it lacks.
    strides: Vec<usize>,
    /// The length of a last dimension that the table lacks, or else 1.
    per_cell: usize,
    metadata: Metadata,
}

impl Stores {
    /// An array's numbers for some cells of the table, which has these axes. `None` if a store lacks the array.
    pub async fn side_array(
        &self,
        name: &str,
        axes: &[Axis],
        cells: &Selection,
    ) -> Result<Option<SideArray>> {
        let stored = |axis: usize, position: usize| match self.roll {
            Some(roll) if roll.axis == axis => (position + roll.by) % roll.len,
            _ => position,
        };
        let along_concat_axis =
            |axis, _, position| if axis == self.concat_axis { stored(axis, position) } else { 0 };
        let (places, mut found) = (cells.sum_over_axes(along_concat_axis), None);
        for store in &self.stores {
            if !places.iter().any(|place| store.span.contains(place)) {
                continue;
            }
            let Some(array) = self.load(&store.dataset, name, axes).await? else { return Ok(None) };
            let Loaded { numbers, strides, per_cell, metadata } = array;
            let all = || SideArray {
                numbers: vec![f64::NAN; places.len() * per_cell],
                per_cell,
                metadata,
            };
            let all = found.get_or_insert_with(all);
            if all.per_cell != per_cell {
                return Err(store
                    .dataset
                    .location
                    .problem(format!("'{name}' has another shape than in the other files")));
            }
            let others = |axis, _, position| {
                if axis == self.concat_axis { 0 } else { stored(axis, position) * strides[axis] }
            };
            let offsets = cells.sum_over_axes(others).into_iter().zip(&places);
            for (cell, (offset, place)) in all.numbers.chunks_exact_mut(per_cell).zip(offsets) {
                if store.span.contains(place) {
                    let start = offset + (place - store.span.start) * strides[self.concat_axis];
                    cell.copy_from_slice(&numbers[start..][..per_cell]);
                }
            }
        }
        Ok(found)
    }

    async fn load(&self, dataset: &Dataset, name: &str, axes: &[Axis]) -> Result<Option<Loaded>> {
        let store = open_store::open(&dataset.location, &self.options, &self.storage).await?;
        let (group, _) = store.resolve_group(&self.options.group).await?;
        let names = Vec::from_iter((!name.contains("..")).then(|| name.to_owned()));
        let Some((_, Node::Array(info))) = store.members(&group, Some(names)).await?.pop() else {
            return Ok(None);
        };
        let member = Member::new(&store, &info, &self.options).await?;
        let problem = |cause: String| member.location.problem(cause);
        let shape = info.shape().map_err(problem)?;
        let (strides, per_cell) = strides(&member.dims, &shape, dataset, axes).map_err(problem)?;
        let fetcher = ChunkFetcher::new(self.cache.clone(), Arc::new(Unmetered));
        let stored = whole_arrays::load(&member, &fetcher, |_, _| {}).await?;
        let access = member.access.as_ref().map_err(String::clone);
        let decoded = access.and_then(|(_, decoding)| decoding.apply(stored)).map_err(problem)?;
        let numbers = cast(&decoded, &DataType::Float64)?;
        let numbers = numbers.as_primitive::<Float64Type>().iter();
        let numbers = numbers.map(|number| number.unwrap_or(f64::NAN)).collect();
        Ok(Some(Loaded { numbers, strides, per_cell, metadata: member.metadata() }))
    }
}

fn strides(
    dims: &[String],
    shape: &[usize],
    dataset: &Dataset,
    axes: &[Axis],
) -> Result<(Vec<usize>, usize), String> {
    let cells = shape.iter().fold(1_usize, |cells, len| cells.saturating_mul(*len));
    if !(1..=MAX_COORDINATE_BYTES / size_of::<f64>()).contains(&cells) {
        return Err(format!("has {cells} numbers, which cannot describe the cells"));
    }
    let (mut strides, mut per_cell) = (vec![0; axes.len().max(1)], 1);
    for (number, (dim, len)) in dims.iter().zip(shape).enumerate() {
        match axes.iter().position(|axis| axis.name == *dim) {
            Some(axis) if dataset.dims.contains(&Axis::new(dim, *len)) => {
                strides[axis] = shape[number + 1..].iter().product();
            }
            None if number + 1 == dims.len() => per_cell = *len,
            _ => return Err(format!("its dimension '{dim}' does not fit the table's")),
        }
    }
    Ok((strides, per_cell))
}
