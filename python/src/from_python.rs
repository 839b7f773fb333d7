//! Converts Python's objects to the values of parameters.

use latticeql::datafusion::arrow::datatypes::DataType;
use latticeql::datafusion::common::ScalarValue;
use latticeql::datafusion::logical_expr::binary::comparison_coercion;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyFloat, PyInt, PyList, PyString};

use crate::numpy::from_numpy;
use crate::{Error, error};

pub fn scalar(value: &Bound<PyAny>) -> PyResult<ScalarValue> {
    if let Some(plain) = plain(value)? {
        return Ok(plain);
    }
    if value.is_instance(&value.py().import("decimal")?.getattr("Decimal")?)? {
        return decimal(value);
    }
    let simple = value.py().import("latticeql._values")?.call_method1("parameter", (value,))?;
    match plain(&simple)? {
        Some(plain) => Ok(plain),
        None => ScalarValue::try_from_array(&from_numpy(&simple)?.values, 0).map_err(error),
    }
}

/// A float if its shortest text is the same number, and otherwise a decimal with all the digits.
fn decimal(value: &Bound<PyAny>) -> PyResult<ScalarValue> {
    let digits =
        value.py().import("latticeql._values")?.call_method1("digits_beyond_float", (value,))?;
    match digits.extract::<Option<(i128, i8)>>()? {
        Some((digits, scale)) => ScalarValue::try_new_decimal128(digits, 38, scale).map_err(error),
        None => Ok(value.extract::<f64>()?.into()),
    }
}

fn plain(value: &Bound<PyAny>) -> PyResult<Option<ScalarValue>> {
    Ok(Some(if value.is_instance_of::<PyBool>() {
        value.extract::<bool>()?.into()
    } else if value.is_instance_of::<PyInt>() {
        let fitted = value
            .extract::<i64>()
            .map(Into::into)
            .or_else(|_| value.extract::<u64>().map(Into::into));
        fitted
            .map_err(|_| Error::new_err(format!("the parameter {value} has more than 64 bits")))?
    } else if value.is_instance_of::<PyFloat>() {
        value.extract::<f64>()?.into()
    } else if value.is_instance_of::<PyString>() {
        value.extract::<String>()?.into()
    } else if let Ok(bytes) = value.cast::<PyBytes>() {
        ScalarValue::Binary(Some(bytes.as_bytes().to_vec()))
    } else if let Ok(items) = value.cast::<PyList>() {
        list(items)?
    } else if value.is_none() {
        ScalarValue::Null
    } else {
        return Ok(None);
    }))
}

fn list(items: &Bound<PyList>) -> PyResult<ScalarValue> {
    if items.iter().any(|item| item.is_instance_of::<PyList>()) {
        return Err(Error::new_err("a parameter cannot be a list of lists"));
    }
    let values = items.iter().map(|item| scalar(&item)).collect::<PyResult<Vec<_>>>()?;
    let widen =
        |common: DataType, value: &ScalarValue| comparison_coercion(&common, &value.data_type());
    let common = values.iter().try_fold(DataType::Null, widen);
    let common = common.ok_or_else(|| Error::new_err("the items of a list must have one type"))?;
    let values = values.iter().map(|value| value.cast_to(&common).map_err(error));
    Ok(ScalarValue::List(ScalarValue::new_list_nullable(
        &values.collect::<PyResult<Vec<_>>>()?,
        &common,
    )))
}
