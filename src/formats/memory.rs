//! Arrays in a caller's memory as a grid, with the meaning that they would have in a Zarr store.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::common::Result;

use super::dataset::{
    CALENDAR_KEY, COORDINATE_KEY, arrange_columns, metadata_of_json, nan_positions,
};
use crate::errors::problem;
use crate::grid::{
    Assembler, Axis, Column, Grid, Labels, Layout, Placement, Positions, ReadRequest, Reader,
    Selection, Source,
};

/// A named array over some of a dataset's dimensions.
#[derive(Debug)]
pub struct Variable {
    /// The name of its column.
    pub name: String,
    /// The numbers of its dimensions.
    pub dims: Vec<usize>,
    /// The values: one array, or the real and the imaginary part.
    pub parts: Vec<Strided>,
    /// Whether it is a coordinate rather than a data variable.
    pub is_coordinate: bool,
    /// Its attributes, as a JSON object.
    pub attributes: String,
    /// Its calendar, if it holds dates as text.
    pub calendar: Option<String>,
}

/// Values in any order of their dimensions, and either direction.
#[derive(Debug)]
pub struct Strided {
    /// The buffer, from the lowest address to the highest.
    pub values: ArrayRef,
    /// The stride of each dimension, counted in values.
    pub strides: Vec<isize>,
    /// Whether the values are bytes that stand for booleans.
    pub is_boolean: bool,
}

#[derive(Debug)]
struct MemorySource {
    name: String,
    axes: Vec<Axis>,
    variables: Vec<Variable>,
}

pub(crate) fn grid(
    name: &str,
    dims: Vec<(String, usize)>,
    variables: Vec<Variable>,
    attributes: &str,
) -> Result<Grid> {
    let axes: Vec<_> = dims.into_iter().map(|(name, len)| Axis::new(name, len)).collect();
    // A table of scalars has one row.
    let grid_axes = if axes.is_empty() { vec![Axis::new("", 1)] } else { axes.clone() };
    let source = Arc::new(MemorySource {
        name: format!("arrays of {name}"),
        axes: grid_axes.clone(),
        variables,
    });
    let columns = (0..source.variables.len())
        .map(|variable| source.column(variable))
        .collect::<Result<_>>()?;
    let columns =
        arrange_columns(columns, &axes, 0, false).map_err(|cause| problem(name, cause))?;
    let metadata = metadata_of_json(attributes).map_err(|cause| problem(name, cause))?;
    Grid::try_new(grid_axes, columns, metadata, source)
}

impl MemorySource {
    fn column(&self, number: usize) -> Result<(Field, Column)> {
        let variable = &self.variables[number];
        let mut metadata = metadata_of_json(&variable.attributes)
            .map_err(|cause| problem(&variable.name, cause))?;
        metadata.extend(variable.is_coordinate.then(|| (COORDINATE_KEY.into(), "true".into())));
        metadata.extend(variable.calendar.clone().map(|calendar| (CALENDAR_KEY.into(), calendar)));
        let axis = Some(&variable.dims)
            .filter(|dims| variable.is_coordinate && dims.len() == 1)
            .map(|dims| dims[0]);
        // Only a coordinate's values are loaded. Any other variable is read in no cells, for its type.
        let extent = |dim: usize| match axis {
            Some(axis) if axis == dim => self.axes[dim].len,
            _ => usize::from(axis.is_some()),
        };
        let cells = Selection::new(
            (0..self.axes.len()).map(|dim| Positions::from(0..extent(dim))).collect(),
        );
        let values = self.values(number, &cells, false)?;
        let is_nullable = axis.is_none() || values.null_count() > 0;
        let field = Field::new(&variable.name, values.data_type().clone(), is_nullable);
        let index = axis.map(|axis| Column::Index { axis, labels: Labels::from_array(values) });
        Ok((field.with_metadata(metadata), index.unwrap_or(Column::Value(number))))
    }

    fn values(&self, variable: usize, tile: &Selection, may_borrow: bool) -> Result<ArrayRef> {
        let Variable { dims, parts, .. } = &self.variables[variable];
        let parts = parts.iter().map(|part| {
            let placement = self.placement(dims, &part.strides, tile);
            let values = match placement.contiguous().filter(|_| may_borrow) {
                _ if tile.cells() == 0 => part.values.slice(0, 0),
                Some(cells) => part.values.slice(cells.start, cells.len()),
                None => {
                    let mut copy =
                        Assembler::new(part.values.data_type().clone(), tile.cells()).copying(true);
                    copy.add(&part.values, &placement)?;
                    copy.finish()?
                }
            };
            Ok(if part.is_boolean { cast(&values, &DataType::Boolean)? } else { values })
        });
        masked(match <[_; 2]>::try_from(parts.collect::<Result<Vec<_>>>()?) {
            Ok([re, im]) => {
                let fields =
                    ["re", "im"].map(|name| Field::new(name, re.data_type().clone(), true));
                Arc::new(StructArray::try_new(fields.to_vec().into(), vec![re, im], None)?)
            }
            Err(mut only) => only.remove(0),
        })
    }

    fn placement(&self, dims: &[usize], strides: &[isize], tile: &Selection) -> Placement {
        let along = |axis: usize| {
            dims.iter().zip(strides).filter(move |(dim, _)| **dim == axis).map(|pair| *pair.1)
        };
        if tile.cells() == 0 || strides.iter().all(|stride| *stride >= 0) {
            let stride = |axis| along(axis).map(isize::unsigned_abs).sum();
            return Placement::new(tile, |axis| (0..self.axes[axis].len, stride(axis)));
        }
        let offset = |axis: usize, position: usize| -> usize {
            let steps = |stride: isize| {
                if stride < 0 { self.axes[axis].len - 1 - position } else { position }
            };
            along(axis).map(|stride| steps(stride) * stride.unsigned_abs()).sum()
        };
        Placement::of_offsets(tile.free_axes().map(|axis| {
            let tied = || (0..tile.rank()).filter(move |tied_axis| tile.leader(*tied_axis) == axis);
            let cell = |(rank, position)| {
                (
                    tied().map(|tied_axis| offset(tied_axis, position)).sum(),
                    rank * tile.cells_from(axis + 1),
                )
            };
            tile.positions(axis).iter().enumerate().map(cell).collect()
        }))
    }
}

/// Turns NaN and NaT into NULL.
fn masked(values: ArrayRef) -> Result<ArrayRef> {
    let missing = match values.data_type() {
        DataType::Timestamp(..) | DataType::Duration(_) => {
            let counts = cast(&values, &DataType::Int64)?;
            let counts = counts.as_primitive::<Int64Type>().values();
            let find = || BooleanBuffer::collect_bool(counts.len(), |row| counts[row] == i64::MIN);
            counts.contains(&i64::MIN).then(find)
        }
        _ => nan_positions(&values),
    };
    Ok(missing
        .map_or(Ok(values.clone()), |mask| nullif(&values, &BooleanArray::new(mask, None)))?)
}

impl Source for MemorySource {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        let parts = variables.iter().flat_map(|variable| &self.variables[*variable].parts);
        let bytes = parts.map(|part| part.values.data_type().primitive_width().unwrap_or(32));
        Layout::flat(self.axes.len(), bytes.sum())
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        self.variables[variable].dims.contains(&axis)
    }

    fn repeats(&self, variable: usize, axis: usize) -> bool {
        !self.varies(variable, axis)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new((self, request.variables)))
    }
}

#[async_trait]
impl Reader for (Arc<MemorySource>, Vec<usize>) {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.1.iter().map(|variable| self.0.values(*variable, tile, false)).collect()
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.1.iter().map(|variable| self.0.values(*variable, tile, true)).collect()
    }
}
