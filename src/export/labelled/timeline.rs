//! A dimension of time as windows see it: in order, and with gaps that they must not span.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};

use crate::formats::time::{Calendar, Date};
use crate::query::rules::calendar::calendar_of;

/// A step is a gap if it is this many times the usual one. Months differ by less.
const GAP: f64 = 1.5;

pub(super) struct Timeline {
    times: Vec<f64>,
    /// The stored position of each of `times`, unless that is their order anyway.
    pub order: Option<Vec<usize>>,
}

impl Timeline {
    /// `None` for a dimension that is no time. Times that are out of order are sorted, unless one repeats: then
    /// they are several runs, which must stay apart.
    pub fn of(field: &Field, labels: &ArrayRef) -> Option<Self> {
        let times = as_numbers(field, labels)?;
        let mut order = Vec::from_iter(0..times.len());
        order.sort_by(|a, b| times[*a].total_cmp(&times[*b]));
        let sorted = Vec::from_iter(order.iter().map(|position| times[*position]));
        let is_in_order = order.is_sorted() || order.iter().rev().is_sorted();
        Some(match !is_in_order && sorted.is_sorted_by(|a, b| a < b) {
            true => Self { times: sorted, order: Some(order) },
            false => Self { times, order: None },
        })
    }

    pub fn stretches(&self) -> Vec<Range<usize>> {
        stretches(&self.times)
    }
}

/// Cuts a dimension of time at each step that is too long, or does not go the usual way.
fn stretches(times: &[f64]) -> Vec<Range<usize>> {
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
fn as_numbers(field: &Field, labels: &ArrayRef) -> Option<Vec<f64>> {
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
