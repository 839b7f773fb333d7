//! Arrays in memory as the source of a grid: a host's, or those of small files that are read whole.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::dataset::nan_positions;
use super::side_arrays::StoredSideArray;
use crate::grid::{
    Assembler, Grid, Layout, Offsets, Placement, ReadRequest, Reader, Selection, Sharing, Source,
};
use crate::storage::{Location, Version};

/// The values of one variable, in any order of its axes and in either direction.
#[derive(Debug)]
pub(crate) struct StridedArray {
    /// The values, or their real and their imaginary parts, from the lowest address to the highest.
    pub parts: Vec<ArrayRef>,
    /// Each of its axes, with the distance in values from one position to the next.
    pub strides: Vec<(usize, isize)>,
    /// Whether the values are bytes that stand for booleans.
    pub is_boolean: bool,
    pub nan_is_null: bool,
}

/// The strides of an array in C order. They saturate, as no array of that size exists.
pub(crate) fn c_strides(shape: &[usize]) -> Vec<isize> {
    let cells = |lens: &[usize]| lens.iter().fold(1_usize, |cells, len| cells.saturating_mul(*len));
    (1..=shape.len()).map(|inner| cells(&shape[inner..]).try_into().unwrap_or(isize::MAX)).collect()
}

/// The files from which arrays were read. They must stay as they were.
#[derive(Debug)]
pub(crate) struct LoadedFiles {
    pub locations: Vec<Location>,
    pub versions: Vec<Version>,
    pub _reservation: MemoryReservation,
}

#[derive(Debug)]
pub(crate) struct MemoryArrays {
    pub name: String,
    /// The length of each axis of the grid.
    pub shape: Vec<usize>,
    pub variables: Vec<StridedArray>,
    pub side_arrays: HashMap<String, StoredSideArray>,
    pub files: Option<LoadedFiles>,
}

impl MemoryArrays {
    /// A variable's values in a tile. With `may_borrow`, they may be a slice of the array itself.
    pub fn values(&self, variable: usize, tile: &Selection, may_borrow: bool) -> Result<ArrayRef> {
        let array = &self.variables[variable];
        let placement = self.placement(&array.strides, tile);
        let parts = array.parts.iter().map(|part| {
            let values = match placement.contiguous().filter(|_| may_borrow) {
                _ if tile.cells() == 0 => part.slice(0, 0),
                Some(cells) => part.slice(cells.start, cells.len()),
                None => {
                    let mut copy = Assembler::new(part.data_type().clone(), tile.cells())
                        .sharing(Sharing::Nothing);
                    copy.add(part, &placement)?;
                    copy.finish()?
                }
            };
            Ok(if array.is_boolean { cast(&values, &DataType::Boolean)? } else { values })
        });
        let values = match <[_; 2]>::try_from(parts.collect::<Result<Vec<_>>>()?) {
            Ok([re, im]) => {
                let fields =
                    ["re", "im"].map(|name| Field::new(name, re.data_type().clone(), true));
                Arc::new(StructArray::try_new(fields.to_vec().into(), vec![re, im], None)?)
            }
            Err(mut only) => only.remove(0),
        };
        if array.nan_is_null { nan_as_null(values) } else { Ok(values) }
    }

    fn placement(&self, strides: &[(usize, isize)], tile: &Selection) -> Placement {
        let along = |axis: usize| {
            strides.iter().filter(move |(dim, _)| *dim == axis).map(|(_, stride)| *stride)
        };
        if tile.cells() == 0 || strides.iter().all(|(_, stride)| *stride >= 0) {
            let stride = |axis| along(axis).map(isize::unsigned_abs).sum();
            return Placement::new(tile, |axis| (0..self.shape[axis], stride(axis)));
        }
        let offset = |axis: usize, position: usize| -> usize {
            let steps =
                |stride| if stride < 0 { self.shape[axis] - 1 - position } else { position };
            along(axis).map(|stride| steps(stride) * stride.unsigned_abs()).sum()
        };
        Placement::of_offsets(tile.free_axes().map(|leader| {
            let tied = || (0..tile.rank()).filter(move |axis| tile.leader(*axis) == leader);
            let cell = |(rank, position)| {
                (
                    tied().map(|axis| offset(axis, position)).sum(),
                    rank * tile.cells_from(leader + 1),
                )
            };
            Offsets::new(tile.positions(leader).iter().enumerate().map(cell).collect())
        }))
    }
}

/// Makes NaN and NaT missing values, as they are to xarray.
pub(crate) fn nan_as_null(values: ArrayRef) -> Result<ArrayRef> {
    let missing = match values.data_type() {
        DataType::Timestamp(..) | DataType::Duration(_) => {
            let counts = cast(&values, &DataType::Int64)?;
            let counts = counts.as_primitive::<Int64Type>().values();
            let find = || BooleanBuffer::collect_bool(counts.len(), |row| counts[row] == i64::MIN);
            counts.contains(&i64::MIN).then(find)
        }
        _ => nan_positions(&values),
    };
    let Some(missing) = missing else { return Ok(values) };
    Ok(nullif(&values, &BooleanArray::new(missing, None))?)
}

#[async_trait]
impl Source for MemoryArrays {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let parts = variables.iter().flat_map(|variable| &self.variables[*variable].parts);
        let bytes = parts.map(|part| part.data_type().primitive_width().unwrap_or(32));
        Layout::flat(self.shape.len(), bytes.sum())
    }

    async fn refresh(&self, _: Option<SystemTime>) -> Result<Option<Grid>> {
        let Some(files) = &self.files else { return Ok(None) };
        for (location, read) in files.locations.iter().zip(&files.versions) {
            if !location.version().await?.is_some_and(|now| now.same_but_for_attributes(read)) {
                return Err(location.changed_error());
            }
        }
        Ok(None)
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        self.variables[variable].strides.iter().any(|(dim, _)| *dim == axis)
    }

    fn repeats(&self, variable: usize, axis: usize) -> bool {
        !self.varies(variable, axis)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(MemoryReader { arrays: self, variables: request.variables }))
    }
}

struct MemoryReader {
    arrays: Arc<MemoryArrays>,
    variables: Vec<usize>,
}

#[async_trait]
impl Reader for MemoryReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.variables.iter().map(|variable| self.arrays.values(*variable, tile, false)).collect()
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.variables.iter().map(|variable| self.arrays.values(*variable, tile, true)).collect()
    }
}
