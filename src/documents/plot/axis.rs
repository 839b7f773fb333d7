//! A plot's axes: where a number lies along one, and which numbers get a tick.

use datafusion::common::{Result, plan_err};

use super::dates;
use super::options::AxisOptions;
use crate::errors::printable;
use crate::formats::time::Calendar;

/// What the numbers along an axis stand for.
#[derive(Clone)]
pub(super) enum Unit {
    Real,
    Whole,
    /// Seconds since the 1970 of a calendar.
    Time(Calendar),
    /// Categories, with the names that 0, 1, 2, ... stand for.
    Names(Vec<String>),
}

/// Turns text into one line that is safe in a terminal and in XML.
pub(super) fn label(text: &str) -> String {
    printable(text).replace(['\n', '\u{fffe}', '\u{ffff}'], " ")
}

pub(super) struct PlotAxis {
    pub title: String,
    unit: Unit,
    is_log: bool,
    /// The least and the greatest number of the axis; on a log axis, their logarithms.
    ends: (f64, f64),
    /// Whether the axis starts at its greatest number.
    is_reversed: bool,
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
        let axis = Self { title: label(title), unit, is_log, ends: (0.0, 0.0), is_reversed: false };
        let values = values.map(|value| axis.transform(value)).filter(|value| value.is_finite());
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(a, b), x| (a.min(x), b.max(x)));
        let spare = match &axis.unit {
            _ if high - low > (1e-13 * high.abs()).max(1e-300) => margin * high - margin * low,
            Unit::Real if !is_log && high.abs() > 1e-290 => high.abs() / 10.0,
            _ => (1e-12 * high.abs()).max(0.5),
        };
        Self { ends: ((low - spare).max(f64::MIN), (high + spare).min(f64::MAX)), ..axis }
    }

    /// Like [`Self::around`], with the scale, the limits and the title that the options give.
    pub fn with_options(
        options: &AxisOptions,
        title: &str,
        unit: Unit,
        values: impl Iterator<Item = f64>,
        margin: f64,
    ) -> Result<Self> {
        let AxisOptions { letter, is_log, limits: (low, high), .. } = *options;
        let title = options.title.as_deref().unwrap_or(title);
        let axis = Self::around(title, unit, is_log, values, margin);
        let end = |given: Option<f64>, found| given.map_or(found, |given| axis.transform(given));
        let ends = (end(low, axis.ends.0), end(high, axis.ends.1));
        match ends.0 < ends.1 && ends.0.is_finite() {
            true => Ok(Self { ends, ..axis }),
            false => plan_err!(
                "{letter}min and {letter}max leave no range. On a log axis they must be positive"
            ),
        }
    }

    pub fn reversed(self) -> Self {
        Self { is_reversed: !self.is_reversed, ..self }
    }

    fn transform(&self, value: f64) -> f64 {
        if self.is_log { value.max(0.0).log10() } else { value }
    }

    /// A value's position, from 0 at the start of the axis to 1 at its end.
    pub fn position(&self, value: f64) -> f64 {
        // The terms are halved, so that no difference overflows.
        let (low, high) = (self.ends.0 / 2.0, self.ends.1 / 2.0);
        let position = (self.transform(value) / 2.0 - low) / (high - low);
        if self.is_reversed { 1.0 - position } else { position }
    }

    /// The share of the axis between one whole number or name and the next, in which nothing else can lie. It is 0
    /// on a continuous axis.
    pub fn gap(&self) -> f64 {
        match self.unit {
            Unit::Whole | Unit::Names(_) if !self.is_log => 1.0 / (self.ends.1 - self.ends.0),
            _ => 0.0,
        }
    }

    /// The numbers in the middles of `count` equal parts of a linear axis, from its start.
    pub fn middles(&self, count: usize) -> Vec<f64> {
        let (low, high) = self.ends;
        let (start, end) = if self.is_reversed { (high, low) } else { (low, high) };
        (0..count).map(|part| start + (end - start) * (part as f64 + 0.5) / count as f64).collect()
    }

    /// Up to about `max_ticks` round numbers from the start of the axis, each with its position and its label.
    pub fn ticks(&self, max_ticks: usize) -> Vec<(f64, String)> {
        // One tick would not show the scale.
        let mut attempts = [1, 2, 4]
            .into_iter()
            .map(|more| self.rising_ticks(max_ticks.max(3).saturating_mul(more)));
        let mut ticks =
            attempts.find(|ticks| ticks.len() > 1).unwrap_or_else(|| self.rising_ticks(max_ticks));
        if self.is_reversed {
            ticks.reverse();
        }
        ticks
    }

    fn rising_ticks(&self, max_ticks: usize) -> Vec<(f64, String)> {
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
        let step = match self.unit {
            Unit::Real => round_step(min_step),
            Unit::Whole | Unit::Names(_) => round_step(min_step.max(1.0)),
            Unit::Time(calendar) => {
                let ticks = dates::ticks(calendar, low, high, min_step).into_iter();
                return ticks.map(|(time, text)| (self.position(time), text)).collect();
            }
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
            _ => number(value, step),
        }
    }
}

fn number(value: f64, step: f64) -> String {
    format!("{:.*}", (-(step.log10() + 1e-9).floor()).clamp(0.0, 17.0) as usize, value + 0.0)
}

/// The smallest step of 1, 2 or 5 times a power of ten that is at least `min_step`.
pub(super) fn round_step(min_step: f64) -> f64 {
    let power = 10_f64.powf(min_step.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|digit| digit * power)
        .into_iter()
        .find(|step| *step >= min_step)
        .unwrap_or(10.0 * power)
}

pub(super) fn multiples(low: f64, high: f64, step: f64) -> impl Iterator<Item = f64> {
    let first = (low / step).ceil();
    (0..100).map(move |n| (first + f64::from(n)) * step).take_while(move |value| *value <= high)
}
