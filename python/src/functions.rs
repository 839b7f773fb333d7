//! Makes SQL functions of Python's. `latticeql._functions` checks what they return.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use latticeql::arrays::SeriesFunction;
use latticeql::datafusion::arrow::array::{ArrayRef, AsArray, new_empty_array};
use latticeql::datafusion::arrow::compute::{cast, nullif};
use latticeql::datafusion::arrow::datatypes::DataType;
use latticeql::datafusion::common::{Result, exec_datafusion_err};
use latticeql::datafusion::execution::FunctionRegistry;
use latticeql::datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use latticeql::datafusion::prelude::SessionContext;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::error;
use crate::numpy::{failed, from_numpy, to_numpy};
use crate::to_python::objects;

/// A `_functions.Function`, with the name and the type that it has in SQL.
#[derive(Debug)]
struct Function {
    name: String,
    data_type: DataType,
    callable: Py<PyAny>,
}

pub fn is_known(context: &SessionContext, name: &str) -> bool {
    context.udf(name).is_ok() || context.udaf(name).is_ok() || context.udwf(name).is_ok()
}

/// Replaces any function of its name.
pub fn register(context: &SessionContext, function: &Bound<PyAny>) -> PyResult<()> {
    let [name, kind] = ["name", "kind"].map(|field| function.getattr(field)?.extract::<String>());
    let (name, data_type) =
        (name?, column(&function.call_method0("no_results")?)?.data_type().clone());
    context.deregister_udf(&name);
    context.deregister_udaf(&name);
    context.deregister_udwf(&name);
    let function = Arc::new(Function { name, data_type, callable: function.clone().unbind() });
    let of_series = |function: Arc<Function>| {
        let (name, data_type) = (function.name.clone(), function.data_type.clone());
        SeriesFunction::new(name, data_type, move |arguments, shape| {
            function.call(arguments, &shape)
        })
    };
    match kind?.as_str() {
        "aggregate" => context.register_udaf(of_series(function).into_aggregate()),
        "window" => context.register_udwf(of_series(function).into_window()),
        _ => context
            .register_udf(Scalar(function, Signature::variadic_any(Volatility::Immutable)).into()),
    }
    Ok(())
}

impl Function {
    fn call(&self, arguments: &[ColumnarValue], shape: &[usize]) -> Result<ArrayRef> {
        let with_python = |py: Python| {
            let convert = |argument: &ColumnarValue| match argument {
                ColumnarValue::Array(values) => to_numpy(py, values, shape),
                ColumnarValue::Scalar(value) => {
                    Ok(objects(py, &value.to_array().map_err(error)?)?.remove(0))
                }
            };
            let results = || {
                let arguments = arguments.iter().map(convert).collect::<PyResult<Vec<_>>>()?;
                column(&self.callable.bind(py).call1((PyTuple::new(py, shape)?, arguments))?)
            };
            results().map_err(|error| exec_datafusion_err!("{}", error.value(py)))
        };
        Python::try_attach(with_python).ok_or_else(|| exec_datafusion_err!("Python is ending"))?
    }
}

/// Converts a pair of flat arrays: the values, and `None` or which of them are missing.
fn column(results: &Bound<PyAny>) -> PyResult<ArrayRef> {
    let convert = |array: &Bound<PyAny>| {
        let array = from_numpy(array)?;
        if array.is_boolean {
            cast(&array.values, &DataType::Boolean).map_err(failed)
        } else {
            Ok(array.values)
        }
    };
    let (values, missing): (Bound<PyAny>, Option<Bound<PyAny>>) = results.extract()?;
    match missing {
        Some(missing) => {
            nullif(&convert(&values)?, convert(&missing)?.as_boolean()).map_err(failed)
        }
        None => convert(&values),
    }
}

#[derive(Debug)]
struct Scalar(Arc<Function>, Signature);

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.name.hash(state);
    }
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.data_type.clone())
    }

    /// If all arguments are constants, the first becomes an array.
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut arguments, rows) = (call.args, call.number_rows);
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.0.data_type)));
        }
        if arguments.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            arguments[0] = ColumnarValue::Array(arguments[0].to_array(rows)?);
        }
        self.0.call(&arguments, &[rows]).map(ColumnarValue::Array)
    }
}
