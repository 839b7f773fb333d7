//! Dates and durations: calendars, the ways to write a date, and stored counts of time units.

mod calendar;
mod cf;
mod date;
mod numpy;
mod span;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, TimeUnit};

pub(crate) use self::calendar::Calendar;
pub(crate) use self::cf::{CfTime, TimeStyle};
pub(crate) use self::date::Date;
pub(crate) use self::numpy::NumpyTime;
pub(crate) use self::span::TimeSpan;

/// A second, in nanoseconds.
pub(crate) const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY: i128 = 86_400 * SECOND;

pub(crate) fn nanoseconds(unit: TimeUnit) -> i128 {
    match unit {
        TimeUnit::Second => SECOND,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1000,
        TimeUnit::Nanosecond => 1,
    }
}

fn typed(counts: Int64Array, data_type: &DataType) -> Result<ArrayRef, String> {
    cast(&counts, data_type).map_err(|error| error.to_string())
}
