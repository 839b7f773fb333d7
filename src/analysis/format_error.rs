//! `format_error`, which prints a value with its error in parentheses, as papers do.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};

use crate::errors::problem;

const NAME: &str = "format_error";

/// A number is printed without an exponent if its leading digit is at one of these powers of ten.
const PLAIN_POWERS: std::ops::RangeInclusive<i32> = -5..=8;

/// Rounds a number to `digits` digits. Returns the power of ten of the leading one, and the digits.
fn rounded(number: f64, digits: usize) -> (i32, String) {
    let text = format!("{number:.*e}", digits - 1);
    let (mantissa, power) = text.split_once('e').unwrap_or_default();
    (power.parse().unwrap_or(0), mantissa.replace('.', ""))
}

/// Formats a value as `0.41620(12)`, `3080.0(7.9)`, `12350(120)` or `1.234(56)e-12`. `digits` of the error
/// are shown, 1 at least.
pub(crate) fn with_error(value: f64, error: f64, digits: usize) -> Result<String, String> {
    if error < 0.0 {
        return Err(format!("the error {error} is negative"));
    } else if error == 0.0 || !error.is_finite() || !value.is_finite() {
        return Ok(format!("{value}({})", error.abs()));
    }
    let (leading, _) = rounded(value.abs().max(error), 16);
    let exponent = if PLAIN_POWERS.contains(&leading) { 0 } else { leading };
    let (power, figures) = rounded(error, digits);
    let decimals = digits as i32 - 1 - (power - exponent);
    let value = format!("{value}e{}", -exponent).parse().unwrap_or(value);
    let (value, error) = match usize::try_from(decimals) {
        Ok(decimals) if (1..digits).contains(&decimals) => {
            let (whole, fraction) = figures.split_at(digits - decimals);
            (format!("{value:.decimals$}"), format!("{whole}.{fraction}"))
        }
        Ok(decimals) => (format!("{value:.decimals$}"), figures),
        Err(_) => {
            let unit = 10_f64.powi(-decimals);
            (
                format!("{:.0}", (value / unit).round() * unit),
                figures + &"0".repeat(-decimals as usize),
            )
        }
    };
    let is_zero = !value.contains(|digit| ('1'..='9').contains(&digit));
    let value = if is_zero { value.trim_start_matches('-') } else { &value };
    Ok(if exponent == 0 {
        format!("{value}({error})")
    } else {
        format!("{value}({error})e{exponent}")
    })
}

pub(crate) fn scalar_functions() -> [Arc<ScalarUDF>; 1] {
    let types = [DataType::Float64, DataType::Float64, DataType::Int64];
    let forms = [2, 3].map(|count| TypeSignature::Exact(types[..count].to_vec()));
    [Arc::new(FormatError(Signature::one_of(forms.into(), Volatility::Immutable)).into())]
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FormatError(Signature);

impl ScalarUDFImpl for FormatError {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns: Vec<ArrayRef> = call
            .args
            .iter()
            .map(|argument| argument.to_array(call.number_rows))
            .collect::<Result<_>>()?;
        let [values, errors] = [0, 1].map(|at| columns[at].as_primitive::<Float64Type>());
        let digits: Vec<_> = columns.get(2).map_or(vec![Some(2); values.len()], |column| {
            column.as_primitive::<Int64Type>().iter().collect()
        });
        let text = |((value, error), digits): ((Option<f64>, Option<f64>), Option<i64>)| match (
            value, error, digits,
        ) {
            (Some(value), Some(error), Some(digits @ 1..=15)) => {
                with_error(value, error, digits as usize).map(Some)
            }
            (Some(_), Some(_), Some(other)) => Err(format!("digits is {other}; expected 1 to 15")),
            _ => Ok(None),
        };
        let texts: Result<StringArray, _> =
            values.iter().zip(errors).zip(digits).map(text).collect();
        Ok(ColumnarValue::Array(Arc::new(texts.map_err(|cause| problem(NAME, cause))?)))
    }
}
