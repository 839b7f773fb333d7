//! Works around: intervals are compared by months, then days, then nanoseconds, and a duration
//! becomes an interval of nanoseconds alone. So any duration is less than `INTERVAL '1 day'`. And a
//! window cannot be ordered by a duration.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, IntervalMonthDayNanoArray};
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, IntervalUnit};
use datafusion::common::{DFSchema, Result, ScalarValue, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};

use crate::formats::time::{DAY, TimeSpan};
use crate::query::rules::rewrite::casts::explicit;
use crate::query::rules::rewrite::{Correction, Operand, Relation};
use crate::warnings::warning;

pub(crate) struct Intervals;

impl Correction for Intervals {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        let is_duration = |operand: &Operand| matches!(operand.data_type(), DataType::Duration(_));
        let is_interval = |operand: &Operand| matches!(operand.data_type(), DataType::Interval(_));
        let is_text = |operand: &Operand| {
            operand.constant().is_some_and(|value| value.data_type().is_string())
        };
        let has = |test: &dyn Fn(&Operand) -> bool| operands.iter().any(test);
        let is_affected = match relation {
            _ if relation.is_comparison() => {
                has(&is_interval) || (has(&is_duration) && has(&is_text))
            }
            _ if relation.is_choice() => has(&is_interval) && has(&is_duration),
            _ => false,
        };
        if !is_affected || operands.iter().all(|operand| is_normalized(&operand.expr)) {
            return Ok(false);
        }
        for operand in operands
            .iter_mut()
            .filter(|operand| is_duration(operand) || is_interval(operand) || is_text(operand))
        {
            let value = operand.constant();
            if value.as_ref().and_then(TimeSpan::of).is_some_and(|span| span.months != 0) {
                warning!(
                    "a month counts as 30 days where lengths of time are compared. Write the interval in days"
                );
            }
            operand.change(|expr| function().call(vec![value.map_or(expr, lit)]))?;
        }
        Ok(true)
    }
}

/// Makes an interval of a text that is compared with a duration, which DataFusion would refuse. Says whether
/// there was one.
pub(crate) fn read_texts_beside_durations(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let is_text =
        |operand: &Expr| operand.as_literal().is_some_and(|value| value.data_type().is_string());
    let is_duration =
        |operand: &Expr| matches!(operand.get_type(schema), Ok(DataType::Duration(_)));
    let is_affected = operands.iter().any(|operand| is_text(operand))
        && operands.iter().any(|operand| is_duration(operand));
    for text in operands.into_iter().filter(|operand| is_affected && is_text(operand)) {
        *text = function().call(vec![std::mem::take(text)]);
    }
    is_affected
}

/// Replaces a window's key, if it is a duration, by the instant that lies so long after 1970.
pub(crate) fn order_by_durations(expr: &mut Expr, schema: &DFSchema) -> bool {
    let Expr::WindowFunction(window) = expr else { return false };
    let Some(key) = window.params.order_by.first_mut() else { return false };
    let Ok(DataType::Duration(unit)) = key.expr.get_type(schema) else { return false };
    key.expr =
        explicit(explicit(key.expr.clone(), &DataType::Int64), &DataType::Timestamp(unit, None));
    true
}

/// The function that turns a length of time into whole days and the rest of a day, which compare as they
/// should.
#[derive(Debug, PartialEq, Eq, Hash)]
struct NormalizedInterval(Signature);

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(NormalizedInterval(Signature::any(1, Volatility::Immutable)).into())
}

fn is_normalized(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.func.inner().is::<NormalizedInterval>())
}

fn normalize(lengths: &ArrayRef) -> Result<IntervalMonthDayNanoArray> {
    let normalize = |row| {
        let value = ScalarValue::try_from_array(lengths, row)?;
        let interval = TimeSpan::of(&value).and_then(|span| {
            let length = i128::from(span.months) * 30 * DAY + span.nanoseconds;
            let (days, rest) = (length.div_euclid(DAY), length.rem_euclid(DAY));
            Some(IntervalMonthDayNano::new(0, days.try_into().ok()?, rest as i64))
        });
        let invalid =
            || exec_datafusion_err!("'{value}' is no length of time that can be compared");
        (!value.is_null()).then(|| interval.ok_or_else(invalid)).transpose()
    };
    (0..lengths.len()).map(normalize).collect()
}

impl ScalarUDFImpl for NormalizedInterval {
    fn name(&self) -> &str {
        "even_interval"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Interval(IntervalUnit::MonthDayNano))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(ColumnarValue::Array(Arc::new(normalize(&call.args[0].to_array(call.number_rows)?)?)))
    }
}
