//! A plot's axes: where a number lies along one, and which numbers get a tick.

use chrono::{DateTime, NaiveDate};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, TimeUnit};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;

use crate::errors::printable;

/// What the numbers along an axis stand for.
#[derive(Clone)]
pub(super) enum Unit {
    Real,
    Whole,
    /// Seconds since 1970.
    Time,
    /// Categories, with the names that 0, 1, 2, ... stand for.
    Names(Vec<String>),
}

/// Turns text into one line that is safe in a terminal and in XML.
pub(super) fn label(text: &str) -> String {
    printable(text).replace(['\n', '\u{fffe}', '\u{ffff}'], " ")
}

/// A column as numbers, with NaN for NULL.
pub(super) fn numbers(column: &ArrayRef) -> Result<(Vec<f64>, Unit)> {
    let floats = |column: &ArrayRef, factor: f64| -> Result<Vec<f64>> {
        let floats = cast(column, &DataType::Float64)?;
        Ok(floats
            .as_primitive::<Float64Type>()
            .iter()
            .map(|x| x.unwrap_or(f64::NAN) * factor)
            .collect())
    };
    Ok(match column.data_type() {
        data_type if data_type.is_integer() => (floats(column, 1.0)?, Unit::Whole),
        data_type if data_type.is_numeric() => (floats(column, 1.0)?, Unit::Real),
        DataType::Timestamp(..) | DataType::Date32 | DataType::Date64 => {
            let ticks = cast(column, &DataType::Timestamp(TimeUnit::Microsecond, None))?;
            (floats(&cast(&ticks, &DataType::Int64)?, 1e-6)?, Unit::Time)
        }
        _ => {
            let (mut names, mut seen) = (Vec::new(), std::collections::HashMap::new());
            let position = |row| {
                let name = label(&array_value_to_string(column, row)?);
                Ok(*seen.entry(name).or_insert_with_key(|name| {
                    names.push(name.clone());
                    (names.len() - 1) as f64
                }))
            };
            ((0..column.len()).map(position).collect::<Result<_>>()?, Unit::Names(names))
        }
    })
}

pub(super) struct PlotAxis {
    pub title: String,
    unit: Unit,
    is_log: bool,
    /// The numbers at the start and the end of the axis; on a log axis, their logarithms.
    ends: (f64, f64),
}

impl PlotAxis {
    /// Makes an axis that spans all `values` that it can show, with `margin` times their span to spare at
    /// each end.
    pub fn around(
        title: &str,
        unit: Unit,
        is_log: bool,
        values: impl Iterator<Item = f64>,
        margin: f64,
    ) -> Self {
        let axis = Self { title: label(title), unit, is_log, ends: (0.0, 0.0) };
        let values = values.map(|value| axis.transform(value)).filter(|value| value.is_finite());
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(a, b), x| (a.min(x), b.max(x)));
        let spare = match &axis.unit {
            _ if high - low > (1e-13 * high.abs()).max(1e-300) => margin * high - margin * low,
            Unit::Real if !is_log && high.abs() > 1e-290 => high.abs() / 10.0,
            _ => (1e-12 * high.abs()).max(0.5),
        };
        Self { ends: ((low - spare).max(f64::MIN), (high + spare).min(f64::MAX)), ..axis }
    }

    /// Moves the ends to the limits that are given. Returns `None` if nothing lies between the new ends.
    pub fn limited(self, (low, high): (Option<f64>, Option<f64>)) -> Option<Self> {
        let end =
            |given: Option<f64>, current| given.map_or(current, |given| self.transform(given));
        let ends = (end(low, self.ends.0), end(high, self.ends.1));
        (ends.0 < ends.1 && ends.0.is_finite()).then_some(Self { ends, ..self })
    }

    fn transform(&self, value: f64) -> f64 {
        if self.is_log { value.max(0.0).log10() } else { value }
    }

    /// A value's position, from 0 at the start of the axis to 1 at its end.
    pub fn position(&self, value: f64) -> f64 {
        // The terms are halved, so that no difference overflows.
        (self.transform(value) / 2.0 - self.ends.0 / 2.0) / (self.ends.1 / 2.0 - self.ends.0 / 2.0)
    }

    /// Up to about `max_ticks` round numbers, each with its position and its label.
    pub fn ticks(&self, max_ticks: usize) -> Vec<(f64, String)> {
        let ((low, high), max_ticks) = (self.ends, max_ticks.max(3) as f64);
        if self.is_log && high - low >= 1.0 {
            let digits: &[i32] = if (high - low) * 3.0 <= max_ticks { &[1, 2, 5] } else { &[1] };
            let step = round_step(((high - low) / max_ticks).max(1.0));
            let powers = multiples(low - 1.0, high, step);
            let ticks =
                powers.flat_map(|power| digits.iter().map(move |digit| (*digit, power as i32)));
            let ticks = ticks.map(|(digit, power)| {
                let value = f64::from(digit) * 10_f64.powi(power);
                let is_plain = low >= -3.0 && high < 5.0;
                let text = if is_plain { number(value, value) } else { format!("{digit}e{power}") };
                (self.position(value), text)
            });
            return ticks.filter(|(at, _)| (0.0..=1.0).contains(at)).collect();
        }
        let (low, high) =
            if self.is_log { (10_f64.powf(low), 10_f64.powf(high)) } else { (low, high) };
        let min_step = high / max_ticks - low / max_ticks;
        if matches!(self.unit, Unit::Time) && min_step > MONTH / 2.0 {
            return months(low, high, min_step)
                .map(|(time, text)| (self.position(time), text))
                .collect();
        }
        let step = match self.unit {
            Unit::Real => round_step(min_step),
            Unit::Time => time_step(min_step),
            _ => round_step(min_step.max(1.0)),
        };
        let size = low.abs().max(high.abs());
        let text = |value: f64| match &self.unit {
            Unit::Real if !(1e-3..1e6).contains(&size) && value == 0.0 => "0".to_owned(),
            Unit::Real if !(1e-3..1e6).contains(&size) => {
                let digits = value.abs().log10().floor() - step.log10().floor();
                format!("{value:.*e}", digits.clamp(0.0, 16.0) as usize)
            }
            _ => self.tick_label(value, step),
        };
        multiples(low, high, step).map(|value| (self.position(value), text(value))).collect()
    }

    /// The label of a tick that is `step` from its neighbours.
    fn tick_label(&self, value: f64, step: f64) -> String {
        match &self.unit {
            Unit::Names(names) => {
                names.get(value as usize).filter(|_| value >= 0.0).cloned().unwrap_or_default()
            }
            Unit::Time => time(value, step),
            _ => number(value, step),
        }
    }
}

pub(super) fn time(seconds: f64, step: f64) -> String {
    let len = if step >= 86400.0 {
        10
    } else if step >= 60.0 {
        16
    } else {
        19
    };
    let time = DateTime::from_timestamp(seconds as i64, 0).map(|time| time.naive_utc().to_string());
    time.unwrap_or_default().chars().take(len).collect()
}

fn number(value: f64, step: f64) -> String {
    format!("{:.*}", (-(step.log10() + 1e-9).floor()).clamp(0.0, 17.0) as usize, value + 0.0)
}

/// The smallest step of 1, 2 or 5 times a power of ten that is at least `min_step`.
fn round_step(min_step: f64) -> f64 {
    let power = 10_f64.powf(min_step.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * power)
        .into_iter()
        .find(|step| *step >= min_step)
        .unwrap_or(10.0 * power)
}

/// The average length of a month, in seconds.
const MONTH: f64 = 365.25 * 86400.0 / 12.0;

/// Starts of months or years, at least about `min_step` seconds apart, with their names.
fn months(low: f64, high: f64, min_step: f64) -> impl Iterator<Item = (f64, String)> {
    let month_step = [1.0, 2.0, 3.0, 6.0].into_iter().find(|step| step * MONTH >= min_step);
    let step = month_step.unwrap_or_else(|| 12.0 * round_step((min_step / MONTH / 12.0).max(1.0)));
    let [first, last] = [low, high].map(|time| 1970.0 * 12.0 + time / MONTH);
    let start = move |month: f64| {
        let (year, month) = (month.div_euclid(12.0) as i32, month.rem_euclid(12.0) as u32 + 1);
        let time =
            NaiveDate::from_ymd_opt(year, month, 1)?.and_hms_opt(0, 0, 0)?.and_utc().timestamp()
                as f64;
        let name =
            if month_step.is_some() { format!("{year}-{month:02}") } else { year.to_string() };
        (low..=high).contains(&time).then_some((time, name))
    };
    multiples(first - 1.0, last + 1.0, step).filter_map(start)
}

fn time_step(min_step: f64) -> f64 {
    let steps = [1.0, 10.0, 60.0, 600.0, 3600.0, 10800.0, 21600.0, 43200.0];
    let days = || 86400.0 * round_step((min_step / 86400.0).max(1.0));
    steps.into_iter().find(|step| *step >= min_step).unwrap_or_else(days)
}

fn multiples(low: f64, high: f64, step: f64) -> impl Iterator<Item = f64> {
    let first = (low / step).ceil();
    (0..100).map(move |n| (first + f64::from(n)) * step).take_while(move |value| *value <= high)
}
