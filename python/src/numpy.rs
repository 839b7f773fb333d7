//! Converts Arrow arrays to numpy's, and back. NULL becomes NaN, NaT or `None`.

use std::sync::Arc;

use latticeql::datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, StringArray, make_array, new_empty_array,
};
use latticeql::datafusion::arrow::compute::{cast, is_null, nullif};
use latticeql::datafusion::arrow::datatypes::DataType::{self, *};
use latticeql::datafusion::arrow::datatypes::Fields;
use latticeql::datafusion::arrow::datatypes::TimeUnit::*;
use latticeql::datafusion::arrow::error::ArrowError;
use latticeql::datafusion::error::DataFusionError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyTuple};

use crate::to_python::objects;
use crate::{Error, error, ffi};

/// The types that are the same bytes in both, each with numpy's name.
const TYPES: [(DataType, &str); 19] = [
    (Float64, "float64"),
    (Float32, "float32"),
    (Float16, "float16"),
    (Int64, "int64"),
    (Int32, "int32"),
    (Int16, "int16"),
    (Int8, "int8"),
    (UInt64, "uint64"),
    (UInt32, "uint32"),
    (UInt16, "uint16"),
    (UInt8, "uint8"),
    (Timestamp(Second, None), "datetime64[s]"),
    (Timestamp(Millisecond, None), "datetime64[ms]"),
    (Timestamp(Microsecond, None), "datetime64[us]"),
    (Timestamp(Nanosecond, None), "datetime64[ns]"),
    (Duration(Second), "timedelta64[s]"),
    (Duration(Millisecond), "timedelta64[ms]"),
    (Duration(Microsecond), "timedelta64[us]"),
    (Duration(Nanosecond), "timedelta64[ns]"),
];

pub fn failed(cause: ArrowError) -> PyErr {
    error(DataFusionError::from(cause))
}

/// Copies values into a new array, which its user may write to.
pub fn to_numpy<'py>(
    py: Python<'py>,
    values: &ArrayRef,
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (ndarray, extents) = (NDARRAY.import(py, "numpy", "ndarray")?, PyTuple::new(py, shape)?);
    let to = |data_type| cast(values, &data_type).map_err(failed);
    let (values, name) = match values.data_type() {
        Dictionary(_, labels) => return to_numpy(py, &to(DataType::clone(labels))?, shape),
        Struct(parts) if is_complex(parts) => return complex(py, values, shape),
        data_type if data_type.is_decimal() => (to(Float64)?, "float64"),
        data_type
            if (data_type.is_integer() || *data_type == Boolean) && values.null_count() > 0 =>
        {
            (to(Float64)?, "float64")
        }
        Boolean => (to(UInt8)?, "bool"),
        Date32 => (to(Int64)?, "datetime64[D]"),
        Date64 => (values.clone(), "datetime64[ms]"),
        Timestamp(unit, Some(_)) => return to_numpy(py, &to(Timestamp(*unit, None))?, shape),
        other => match TYPES.iter().find(|(data_type, _)| data_type == other) {
            Some((_, name)) => (values.clone(), *name),
            None => {
                let flat =
                    py.import("numpy")?.call_method1("fromiter", (objects(py, values)?, "O"))?;
                return flat.call_method1("reshape", (extents,));
            }
        },
    };
    ndarray.call1((extents, name, bytes_of(py, &values, name)?))
}

fn bytes_of<'py>(
    py: Python<'py>,
    values: &ArrayRef,
    name: &str,
) -> PyResult<Bound<'py, PyByteArray>> {
    let (data, width) = (values.to_data(), values.data_type().primitive_width().unwrap_or(1));
    let stored = &data.buffers()[0][data.offset() * width..][..data.len() * width];
    let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(PyByteArray::new(py, stored));
    };
    let missing: &[u8] = match name {
        "float16" => &0x7e00_u16.to_ne_bytes(),
        "float32" => &f32::NAN.to_ne_bytes(),
        "float64" => &f64::NAN.to_ne_bytes(),
        _ => &i64::MIN.to_ne_bytes(),
    };
    PyByteArray::new_with(py, stored.len(), |copy| {
        copy.copy_from_slice(stored);
        (!nulls.inner())
            .set_indices()
            .for_each(|row| copy[row * width..][..width].copy_from_slice(missing));
        Ok(())
    })
}

fn is_complex(parts: &Fields) -> bool {
    parts.iter().map(|field| field.name()).eq(["re", "im"])
        && parts.iter().all(|field| matches!(field.data_type(), Float32 | Float64))
}

fn complex<'py>(
    py: Python<'py>,
    values: &ArrayRef,
    shape: &[usize],
) -> PyResult<Bound<'py, PyAny>> {
    let is_null = is_null(values).map_err(failed)?;
    let parts = values.as_struct().columns().iter().map(|part| nullif(part, &is_null));
    let parts = parts.collect::<Result<Vec<_>, _>>().map_err(failed)?;
    let name = if parts.iter().all(|part| *part.data_type() == Float32) {
        "complex64"
    } else {
        "complex128"
    };
    let array = py.import("numpy")?.call_method1("empty", (PyTuple::new(py, shape)?, name))?;
    for (attribute, part) in ["real", "imag"].into_iter().zip(&parts) {
        array.setattr(attribute, to_numpy(py, part, shape)?)?;
    }
    Ok(array)
}

/// The values of a numpy array, from the lowest address to the highest.
pub struct Strided {
    pub values: ArrayRef,
    /// In values, for each dimension.
    pub strides: Vec<isize>,
    /// Whether the values are bytes that stand for booleans.
    pub is_boolean: bool,
}

/// Converts a numpy array. Numbers and times are borrowed. An array of objects must hold text and `None`,
/// and is copied.
pub fn from_numpy(array: &Bound<PyAny>) -> PyResult<Strided> {
    let name = array.getattr("dtype")?.str()?.to_string();
    if name == "object" {
        let shape: Vec<isize> = array.getattr("shape")?.extract()?;
        let texts: Vec<Option<String>> =
            array.call_method0("ravel")?.call_method0("tolist")?.extract()?;
        let strides = (1..=shape.len()).map(|inner| shape[inner..].iter().product()).collect();
        return Ok(Strided {
            values: Arc::new(StringArray::from(texts)),
            strides,
            is_boolean: false,
        });
    }
    let is_boolean = name == "bool";
    let known =
        TYPES.into_iter().find(|(_, dtype)| *dtype == if is_boolean { "uint8" } else { &name });
    let (data_type, _) =
        known.ok_or_else(|| Error::new_err(format!("numpy's {name} has no SQL type")))?;
    let ((bytes, strides), width) = (ffi::borrow(array)?, data_type.primitive_width().unwrap_or(1));
    let data = ArrayData::builder(data_type.clone()).len(bytes.len() / width);
    let values = match bytes.is_empty() {
        true => new_empty_array(&data_type),
        false => make_array(data.add_buffer(bytes.into()).build().map_err(failed)?),
    };
    Ok(Strided {
        values,
        strides: strides.iter().map(|stride| stride / width as isize).collect(),
        is_boolean,
    })
}
