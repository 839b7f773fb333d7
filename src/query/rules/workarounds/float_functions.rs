//! Works around: one negative value under `sqrt`, or a zero raised to a negative power, ends the statement.
//! And `round` and `trunc` overflow on the way, so that `round(1e300, 10)` is infinite.
//!
//! The first two give NaN and infinity, as `ln` does. A number with nothing to round off stays as it is.
//! The other [`Elementary`] functions are replaced here too, for their speed.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float64Type};
use datafusion::common::{DFSchema, Result};
use datafusion::functions::math;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};

use crate::grid::exec::Elementary;
use crate::query::rules::rewrite::{Correction, Scope};

pub(super) struct FloatFunctions;

impl Correction for FloatFunctions {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        Ok(with_float_function(expr, &scope.schema))
    }
}

/// The same call of our function, if the expression is a call of one that we replace.
pub(crate) fn with_float_function(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let elementary = Elementary::ALL.into_iter().find(|ours| *ours.original() == *call.func);
    let ours = match (elementary, &call.args[..]) {
        (Some(ours), _) => ScalarUDF::from(ours),
        (None, [value, _]) => {
            let ours = Rounding::all().find(|ours| ours.inner == call.func)?;
            value.get_type(schema).ok()?.is_floating().then(|| ours.into())?
        }
        _ => return None,
    };
    Some(ours.call(call.args.clone()))
}

#[cfg(feature = "cluster")]
pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    Elementary::ALL
        .into_iter()
        .map(ScalarUDF::from)
        .chain(Rounding::all().map(ScalarUDF::from))
        .map(Arc::new)
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Rounding {
    inner: Arc<ScalarUDF>,
    name: &'static str,
}

impl Rounding {
    fn all() -> impl Iterator<Item = Self> {
        let functions = [(math::round(), "float_round"), (math::trunc(), "float_trunc")];
        functions.into_iter().map(|(inner, name)| Self { inner, name })
    }

    fn rounded(&self, call: ScalarFunctionArgs) -> Result<ArrayRef> {
        let (arguments, rows) = (call.args.clone(), call.number_rows);
        let results = self.inner.invoke_with_args(call)?.into_array(rows)?;
        let doubles = as_doubles(&results)?;
        if doubles.iter().flatten().all(f64::is_finite) {
            return Ok(results);
        }
        let values = as_doubles(&arguments[0].to_array(rows)?)?;
        let digits = as_doubles(&arguments[1].to_array(rows)?)?;
        let mended = doubles.iter().enumerate().map(|(row, result)| match result? {
            result if result.is_finite() => Some(result),
            _ if digits.value(row) < 0.0 && values.value(row).is_finite() => Some(0.0),
            _ => Some(values.value(row)),
        });
        Ok(cast(&mended.collect::<Float64Array>(), results.data_type())?)
    }
}

fn as_doubles(values: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}

impl ScalarUDFImpl for Rounding {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.inner.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.rounded(call).map(ColumnarValue::Array)
    }
}
