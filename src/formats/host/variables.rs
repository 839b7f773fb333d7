//! The variables that a host has in memory, checked and made into a grid.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float64Array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;

use crate::errors::problem;
use crate::formats::dataset::{CALENDAR_KEY, COORDINATE_KEY, metadata_of_json};
use crate::formats::memory::{MemoryArrays, StridedArray, c_strides};
use crate::formats::side_arrays::StoredSideArray;
use crate::formats::time::Calendar;
use crate::grid::{Axis, Column, Grid, Labels, Metadata, Positions, Selection};

/// A named array in memory, over some dimensions of an [`ArrayTable`](crate::arrays::ArrayTable). Its values
/// are not copied. NaN and NaT are NULL, as they are missing values to xarray.
#[derive(Clone, Debug)]
#[must_use]
pub struct Variable {
    name: String,
    dims: Vec<String>,
    values: ArrayRef,
    imaginary: Option<ArrayRef>,
    strides: Option<Vec<isize>>,
    is_boolean: bool,
    is_coordinate: bool,
    attributes: String,
    calendar: Option<String>,
    bounds: Option<Vec<f64>>,
}

impl Variable {
    /// An array whose values are in C order: the last dimension runs fastest. It is repeated along the
    /// dimensions that it lacks.
    pub fn new(
        name: impl Into<String>,
        dims: impl IntoIterator<Item = impl Into<String>>,
        values: ArrayRef,
    ) -> Self {
        Self {
            name: name.into(),
            dims: dims.into_iter().map(Into::into).collect(),
            values,
            imaginary: None,
            strides: None,
            is_boolean: false,
            is_coordinate: false,
            attributes: "{}".to_owned(),
            calendar: None,
            bounds: None,
        }
    }

    /// Says whether it tells where a cell is, as a latitude does. One that has the name of its only
    /// dimension always does.
    pub fn coordinate(self, is_coordinate: bool) -> Self {
        Self { is_coordinate, ..self }
    }

    /// Sets its attributes, as a JSON object such as `{"units": "K"}`.
    pub fn attributes(self, json: impl Into<String>) -> Self {
        Self { attributes: json.into(), ..self }
    }

    /// Says that its values are dates of a CF calendar such as `noleap`, written as ISO 8601 text.
    pub fn calendar(self, name: impl Into<String>) -> Self {
        Self { calendar: Some(name.into()), ..self }
    }

    /// Gives a coordinate the CF bounds of its cells: for each of its values in C order, two ends, or the corners
    /// on a curvilinear grid.
    pub fn bounds(self, bounds: impl Into<Vec<f64>>) -> Self {
        Self { bounds: Some(bounds.into()), ..self }
    }

    /// Gives another order than C's: for each dimension, the distance in values from one position to the
    /// next. Along a negative stride, the last position has the lowest address.
    pub fn strides(self, strides: impl Into<Vec<isize>>) -> Self {
        Self { strides: Some(strides.into()), ..self }
    }

    /// Makes it complex, with imaginary parts that are laid out like its values. Its column is then a struct
    /// of `re` and `im`.
    pub fn imaginary(self, values: ArrayRef) -> Self {
        Self { imaginary: Some(values), ..self }
    }

    /// Says whether its values are bytes that stand for booleans, as numpy's are.
    pub fn bytes_as_booleans(self, is_boolean: bool) -> Self {
        Self { is_boolean, ..self }
    }

    /// Checks that every cell lies within its values.
    fn to_strided(&self, dims: &[Axis]) -> Result<StridedArray, String> {
        let number = |name: &String| {
            let found = dims.iter().position(|dim| dim.name == *name);
            found.ok_or_else(|| format!("has the dimension '{name}', which the table lacks"))
        };
        let axes = self.dims.iter().map(number).collect::<Result<Vec<_>, _>>()?;
        let shape = Vec::from_iter(axes.iter().map(|axis| dims[*axis].len));
        let strides = self.strides.clone().unwrap_or_else(|| c_strides(&shape));
        if strides.len() != shape.len() {
            return Err(format!("has {} dimensions, and {} strides", shape.len(), strides.len()));
        }
        let (needed, found) = (span(&shape, &strides), self.values.len());
        if found < needed || (found > needed && self.strides.is_none()) {
            return Err(format!("has {found} values, and its shape {shape:?} needs {needed}"));
        }
        let data_type = self.values.data_type();
        if self
            .imaginary
            .as_ref()
            .is_some_and(|im| im.len() != found || im.data_type() != data_type)
        {
            return Err("has imaginary parts of another length or type than its values".to_owned());
        }
        if self.is_boolean && *data_type != DataType::UInt8 {
            return Err(format!("has {data_type} for booleans, and not UInt8"));
        }
        Ok(StridedArray {
            parts: [self.values.clone()].into_iter().chain(self.imaginary.clone()).collect(),
            strides: axes.into_iter().zip(strides).collect(),
            is_boolean: self.is_boolean,
            nan_is_null: true,
        })
    }

    /// Its bounds, under the name that its column's metadata gives them.
    fn side_array(
        &self,
        field: &Field,
        axes: &[Axis],
    ) -> Result<Option<(String, StoredSideArray)>, String> {
        let Some(bounds) = &self.bounds else { return Ok(None) };
        let own = self.dims.iter().filter_map(|dim| axes.iter().find(|axis| axis.name == *dim));
        let mut dims = Vec::from_iter(own.cloned());
        let cells: usize = dims.iter().map(|dim| dim.len).product();
        dims.push(Axis::new("bnds", (bounds.len() / cells.max(1)).max(1)));
        let values = Arc::new(Float64Array::from(bounds.clone()));
        let numbers = StoredSideArray::new(values, &dims, axes, Metadata::new());
        let numbers = numbers
            .map_err(|cause| format!("the array of the bounds of '{}' {cause}", self.name))?;
        Ok(Some((field.metadata()["bounds"].clone(), numbers)))
    }

    /// Its column, as the variable with this number of `arrays`.
    fn column(&self, number: usize, arrays: &MemoryArrays) -> Result<(Field, Column)> {
        let invalid = |cause| problem(format!("{}: '{}'", arrays.name, self.name), cause);
        let is_coordinate = self.is_coordinate || self.dims == [self.name.as_str()];
        let axis = match arrays.variables[number].strides[..] {
            [(axis, _)] if is_coordinate => Some(axis),
            _ => None,
        };
        // Labels are read whole. Any other variable is read in no cells, for its type.
        let extent = |(dim, len): (usize, &usize)| match axis {
            Some(axis) if axis == dim => *len,
            Some(_) => 1,
            None => 0,
        };
        let extents = arrays.shape.iter().enumerate().map(extent);
        let cells = Selection::new(extents.map(|len| Positions::from(0..len)).collect());
        let values = arrays.values(number, &cells, false)?;

        let mut metadata = metadata_of_json(&self.attributes).map_err(invalid)?;
        metadata.extend(is_coordinate.then(|| (COORDINATE_KEY.into(), "true".into())));
        if self.bounds.is_some() {
            metadata.entry("bounds".into()).or_insert_with(|| format!("{}_bounds", self.name));
        }
        if let Some(calendar) = &self.calendar {
            if Calendar::parse(calendar).is_none() || *values.data_type() != DataType::Utf8 {
                return Err(invalid(format!(
                    "holds no Utf8 dates of a known calendar '{calendar}'"
                )));
            }
            metadata.insert(CALENDAR_KEY.into(), calendar.clone());
        }
        let is_nullable = axis.is_none() || values.null_count() > 0;
        let field = Field::new(&self.name, values.data_type().clone(), is_nullable);
        let index = axis.map(|axis| Column::Index { axis, labels: Labels::from_array(values) });
        Ok((field.with_metadata(metadata), index.unwrap_or(Column::Value(number))))
    }
}

/// The number of values from an array's lowest address to its highest.
fn span(shape: &[usize], strides: &[isize]) -> usize {
    if shape.contains(&0) {
        return 0;
    }
    let reach = |(len, stride): (&usize, &isize)| (len - 1).saturating_mul(stride.unsigned_abs());
    shape.iter().zip(strides).map(reach).fold(1, usize::saturating_add)
}

/// The grid of some variables over `dims`, with these attributes in JSON.
pub(crate) fn grid(
    name: String,
    dims: Vec<Axis>,
    variables: &[Variable],
    attributes: &str,
) -> Result<Grid> {
    let checked = variables.iter().map(|variable| {
        variable
            .to_strided(&dims)
            .map_err(|cause| problem(&name, format!("'{}' {cause}", variable.name)))
    });
    let checked = checked.collect::<Result<_>>()?;
    let shape = if dims.is_empty() { vec![1] } else { dims.iter().map(|dim| dim.len).collect() };
    let mut arrays =
        MemoryArrays { name, shape, variables: checked, side_arrays: HashMap::new(), files: None };
    let columns =
        variables.iter().enumerate().map(|(number, variable)| variable.column(number, &arrays));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    for (variable, (field, _)) in variables.iter().zip(&columns) {
        let bounds =
            variable.side_array(field, &dims).map_err(|cause| problem(&arrays.name, cause))?;
        arrays.side_arrays.extend(bounds);
    }
    super::grid(dims, columns, attributes, Arc::new(arrays))
}
