//! Finds the gaps in time, which a window must not span.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};

use crate::formats::time::{Calendar, Date};
use crate::query::rules::calendar::calendar_of;

/// A step is a gap if it is this many times the usual one. Months differ by less.
const GAP: f64 = 1.5;

/// Cuts a dimension of time at each step that is too long, or does not go the usual way.
pub(super) fn stretches(times: &[f64]) -> Vec<Range<usize>> {
    let steps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let mut sorted = steps.clone();
    let rises = 2 * steps.iter().filter(|step| **step > 0.0).count() >= steps.len();
    sorted.retain(|step| if rises { *step > 0.0 } else { *step < 0.0 });
    sorted.sort_by(|a, b| a.abs().total_cmp(&b.abs()));
    let usual = sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or(f64::NAN);
    let is_usual = |step: f64| step / usual > 0.0 && step / usual < GAP;
    let cuts = (1..times.len()).filter(|at| !is_usual(steps[at - 1]));
    let ends: Vec<_> = [0].into_iter().chain(cuts).chain([times.len()]).collect();
    ends.windows(2).map(|pair| pair[0]..pair[1]).collect()
}

/// The labels of a dimension of time as numbers; `None` for any other dimension.
pub(super) fn times(field: &Field, labels: &ArrayRef) -> Option<Vec<f64>> {
    if let Some(calendar) = calendar_of(field).and_then(Calendar::parse) {
        let instant = |text: Option<&str>| Some(calendar.instant_of(Date::read(text?)?.0)? as f64);
        return cast(labels, &DataType::Utf8)
            .ok()?
            .as_string::<i32>()
            .iter()
            .map(instant)
            .collect();
    }
    let numbers = match labels.data_type() {
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => {
            cast(labels, &DataType::Int64).ok()?
        }
        other if other.is_numeric() && ["time", "mc_time"].contains(&field.name().as_str()) => {
            labels.clone()
        }
        _ => return None,
    };
    let numbers = cast(&numbers, &DataType::Float64).ok()?;
    Some(
        numbers.as_primitive::<Float64Type>().iter().map(|time| time.unwrap_or(f64::NAN)).collect(),
    )
}
