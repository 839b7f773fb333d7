//! Works around: one negative value under `sqrt`, or a zero raised to a negative power, ends the statement.
//! And `round` and `trunc` overflow on the way, so that `round(1e300, 10)` is infinite.
//!
//! The first two give NaN and infinity, as `ln` does. A number with nothing to round off stays as it is.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::compute::{binary, cast};
use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::functions::math;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};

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
    let ours = FloatFunction::all().find(|ours| ours.inner == call.func)?;
    let is_affected = match (ours.inner.name(), &call.args[..]) {
        ("round" | "trunc", [value, _]) => value.get_type(schema).ok()?.is_floating(),
        (name, _) => ["sqrt", "power"].contains(&name),
    };
    is_affected.then(|| ScalarUDF::from(ours).call(call.args.clone()))
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct FloatFunction {
    inner: Arc<ScalarUDF>,
    name: &'static str,
}

impl FloatFunction {
    pub fn all() -> impl Iterator<Item = Self> {
        let functions = [
            (math::sqrt(), "float_sqrt"),
            (math::power(), "float_power"),
            (math::round(), "float_round"),
            (math::trunc(), "float_trunc"),
        ];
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

fn root(values: &ArrayRef) -> Result<ArrayRef> {
    // The processor's NaN has a sign, which would sort it before every number.
    Ok(match values.as_primitive_opt::<Float32Type>() {
        Some(singles) => {
            Arc::new(singles.unary::<_, Float32Type>(|x| if x < 0.0 { f32::NAN } else { x.sqrt() }))
        }
        None => Arc::new(
            as_doubles(values)?
                .unary::<_, Float64Type>(|x| if x < 0.0 { f64::NAN } else { x.sqrt() }),
        ),
    })
}

fn power(bases: &ArrayRef, exponent: &ColumnarValue) -> Result<ArrayRef> {
    let bases = as_doubles(bases)?;
    let powers: Float64Array = match exponent {
        ColumnarValue::Scalar(ScalarValue::Float64(Some(2.0))) => bases.unary(|x| x * x),
        _ => binary(&bases, &as_doubles(&exponent.to_array(bases.len())?)?, f64::powf)?,
    };
    Ok(Arc::new(powers))
}

impl ScalarUDFImpl for FloatFunction {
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
        let first = call.args[0].to_array(call.number_rows)?;
        let results = match self.inner.name() {
            "sqrt" => root(&first),
            "power" => power(&first, &call.args[1]),
            _ => self.rounded(call),
        };
        results.map(ColumnarValue::Array)
    }
}
