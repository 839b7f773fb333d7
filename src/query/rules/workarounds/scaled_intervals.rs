//! Works around: a length of time cannot be multiplied or divided by a number, as in `n * INTERVAL '1 day'`.
//!
//! As in PostgreSQL, a fraction of a month counts in months of 30 days.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray};
use datafusion::arrow::compute::{cast, try_binary};
use datafusion::arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use datafusion::arrow::error::ArrowError;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, lit,
};

use crate::formats::time::DAY;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The product or quotient, if one operand is a length of time and the other a number.
pub(crate) fn scaled(left: &Expr, op: Operator, right: &Expr, schema: &DFSchema) -> Option<Expr> {
    let is_length =
        |data_type: &DataType| matches!(data_type, DataType::Interval(_) | DataType::Duration(_));
    if !matches!(op, Operator::Multiply | Operator::Divide) {
        return None;
    }
    let (right_type, left_type) = (right.get_type(schema).ok()?, left.get_type(schema).ok()?);
    let (length, number) = match op {
        _ if is_length(&left_type) && right_type.is_numeric() => (left, right),
        Operator::Multiply if left_type.is_numeric() && is_length(&right_type) => (right, left),
        _ => return None,
    };
    Some(function().call(vec![length.clone(), number.clone(), lit(op == Operator::Divide)]))
}

/// Its arguments are the length, the number, and whether to divide.
#[derive(Debug, PartialEq, Eq, Hash)]
struct ScaledLength(Signature);

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(ScaledLength(Signature::any(3, Volatility::Immutable)).into())
}

#[derive(Clone, Copy)]
struct Scale {
    number: f64,
    divides: bool,
}

impl Scale {
    /// The whole part of the result, and what is left of it. A whole factor loses no digit.
    fn apply(self, count: i64, carried: f64) -> Option<(i64, f64)> {
        if !self.divides && self.number.fract() == 0.0 && self.number.abs() < 9e15 {
            return Some((count.checked_mul(self.number as i64)?, 0.0));
        }
        let exact =
            if self.divides { count as f64 / self.number } else { count as f64 * self.number };
        let total = exact + carried;
        (total.abs() < 9e18).then(|| (total.trunc() as i64, total.fract()))
    }

    fn of_ticks(self, ticks: i64, carried: f64) -> Option<i64> {
        self.apply(ticks, carried).map(|(whole, rest)| whole + rest.round() as i64)
    }

    fn of_interval(self, interval: IntervalMonthDayNano) -> Option<IntervalMonthDayNano> {
        let (months, rest) = self.apply(interval.months.into(), 0.0)?;
        let (days, rest) = self.apply(interval.days.into(), 30.0 * rest)?;
        let nanoseconds = self.of_ticks(interval.nanoseconds, DAY as f64 * rest)?;
        Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, nanoseconds))
    }
}

fn scale_all(lengths: &ArrayRef, numbers: &ArrayRef, divides: bool) -> Result<ArrayRef> {
    let numbers = cast(numbers, &DataType::Float64)?;
    let numbers = numbers.as_primitive::<Float64Type>();
    let out_of_range = || ArrowError::ComputeError("a length of time is out of range".to_owned());
    if let DataType::Duration(_) = lengths.data_type() {
        let ticks = cast(lengths, &DataType::Int64)?;
        let scaled: Int64Array =
            try_binary(ticks.as_primitive::<Int64Type>(), numbers, |ticks, number| {
                Scale { number, divides }.of_ticks(ticks, 0.0).ok_or_else(out_of_range)
            })?;
        return Ok(cast(&scaled, lengths.data_type())?);
    }
    let intervals = cast(lengths, &INTERVAL)?;
    let intervals = intervals.as_primitive::<IntervalMonthDayNanoType>();
    let scaled: IntervalMonthDayNanoArray = try_binary(intervals, numbers, |interval, number| {
        Scale { number, divides }.of_interval(interval).ok_or_else(out_of_range)
    })?;
    Ok(Arc::new(scaled))
}

impl ScalarUDFImpl for ScaledLength {
    fn name(&self) -> &str {
        "scaled_length"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(if let DataType::Duration(_) = arguments[0] { arguments[0].clone() } else { INTERVAL })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let divides = arrays[2].as_boolean().true_count() > 0;
        scale_all(&arrays[0], &arrays[1], divides).map(ColumnarValue::Array)
    }
}
