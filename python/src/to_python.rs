//! Converts Arrow values to Python's own objects.

use latticeql::datafusion::arrow::array::{Array, ArrayRef, AsArray};
use latticeql::datafusion::arrow::compute::cast;
use latticeql::datafusion::arrow::datatypes::DataType::{self, *};
use latticeql::datafusion::arrow::datatypes::{Field, Float64Type, Int64Type, UInt64Type};
use latticeql::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::numpy::{failed, to_numpy};

type Objects<'py> = PyResult<Vec<Bound<'py, PyAny>>>;

/// Converts each value. A type that Python lacks, such as an interval, comes as its text.
pub fn objects<'py>(py: Python<'py>, values: &ArrayRef) -> Objects<'py> {
    let to = |data_type| cast(values, &data_type).map_err(failed);
    let valid = |make: &dyn Fn(usize) -> PyResult<Bound<'py, PyAny>>| {
        let nulls = values.logical_nulls();
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        (0..values.len())
            .map(|row| if is_null(row) { Ok(py.None().into_bound(py)) } else { make(row) })
            .collect()
    };
    match values.data_type() {
        Boolean => each(py, values.as_boolean()),
        UInt64 => each(py, values.as_primitive::<UInt64Type>()),
        data_type if data_type.is_integer() => each(py, to(Int64)?.as_primitive::<Int64Type>()),
        data_type if data_type.is_floating() => {
            each(py, to(Float64)?.as_primitive::<Float64Type>())
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            each(py, to(LargeBinary)?.as_binary::<i64>())
        }
        Dictionary(_, labels) => objects(py, &to(DataType::clone(labels))?),
        Timestamp(..) | Date32 | Date64 | Duration(_) | Time32(_) | Time64(_) => times(py, values),
        List(item)
        | LargeList(item)
        | FixedSizeList(item, _)
        | ListView(item)
        | LargeListView(item) => {
            let lists = to(LargeList(Field::clone(item).into()))?;
            valid(&|row| objects(py, &lists.as_list::<i64>().value(row))?.into_bound_py_any(py))
        }
        Map(..) => valid(&|row| {
            let entries = values.as_map().value(row);
            dict(
                py,
                objects(py, entries.column(0))?.into_iter().zip(objects(py, entries.column(1))?),
            )
        }),
        Struct(fields) => {
            let columns = values.as_struct().columns().iter().map(|column| objects(py, column));
            let columns = columns.collect::<PyResult<Vec<_>>>()?;
            valid(&|row| {
                dict(
                    py,
                    fields
                        .iter()
                        .map(|field| field.name())
                        .zip(columns.iter().map(|column| &column[row])),
                )
            })
        }
        data_type if data_type.is_decimal() => {
            let (decimal, texts) = (py.import("decimal")?.getattr("Decimal")?, texts(values)?);
            valid(&|row| decimal.call1((&texts[row],)))
        }
        _ => {
            let texts = texts(values)?;
            valid(&|row| (&texts[row]).into_bound_py_any(py))
        }
    }
}

/// Formats each value as the command shows it.
pub fn texts(values: &ArrayRef) -> PyResult<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let formatter = ArrayFormatter::try_new(values, &options).map_err(failed)?;
    Ok((0..values.len()).map(|row| formatter.value(row).to_string()).collect())
}

fn each<'py>(py: Python<'py>, values: impl IntoIterator<Item: IntoPyObject<'py>>) -> Objects<'py> {
    values.into_iter().map(|value| value.into_bound_py_any(py)).collect()
}

fn dict<'py>(
    py: Python<'py>,
    entries: impl Iterator<Item = (impl IntoPyObject<'py>, impl IntoPyObject<'py>)>,
) -> PyResult<Bound<'py, PyAny>> {
    let dict = PyDict::new(py);
    entries.into_iter().try_for_each(|(key, value)| dict.set_item(key, value))?;
    Ok(dict.into_any())
}

fn times<'py>(py: Python<'py>, values: &ArrayRef) -> Objects<'py> {
    let (counts, kind) = match values.data_type() {
        Time32(unit) | Time64(unit) => {
            let counts = cast(values, &Int64).and_then(|counts| cast(&counts, &Duration(*unit)));
            (counts.map_err(failed)?, "time")
        }
        Timestamp(_, Some(_)) => (values.clone(), "utc"),
        _ => (values.clone(), ""),
    };
    let array = to_numpy(py, &counts, &[counts.len()])?;
    py.import("latticeql._values")?.call_method1("times", (array, kind))?.extract()
}
