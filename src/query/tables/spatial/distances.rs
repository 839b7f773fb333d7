//! Turns labels and points into numbers on one scale, and holds the tolerance for their distance.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Field, Float64Type, Int64Type, TimeUnit,
};
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};

use super::angles::{seems_latitude, seems_longitude};
use crate::errors::message;
use crate::formats::options::{FromValue, Value};
use crate::formats::time::{Calendar, TimeSpan, nanoseconds};
use crate::query::rules::calendar::calendar_of;

fn is_time(field: &Field) -> bool {
    field.data_type().is_temporal() || calendar_of(field).is_some()
}

/// Whether a coordinate has values between its labels. Other coordinates must match exactly.
pub(super) fn is_continuous(field: &Field) -> bool {
    field.data_type().is_numeric() || is_time(field)
}

/// A coordinate's labels and the points' values, with NaN for NULL. Times are in nanoseconds.
pub(super) fn on_one_scale(
    field: &Field,
    labels: &ArrayRef,
    points: &ArrayRef,
) -> Result<[Vec<f64>; 2]> {
    let scaled = || {
        let both = match [labels, points] {
            both if is_time(field) => [instants(field, both[0])?, instants(field, both[1])?],
            both if both.iter().all(|values| values.data_type().is_integer())
                && !seems_latitude(field)
                && !seems_longitude(field) =>
            {
                [integers(labels)?, integers(points)?]
            }
            _ => return Ok([floats(labels)?, floats(points)?]),
        };
        // Counted from 0, times and large integers would have more digits than a float.
        let origin = both[0].iter().flatten().next().copied().unwrap_or(0);
        Ok(both.map(|times| {
            times.iter().map(|at| at.map_or(f64::NAN, |at| (at - origin) as f64)).collect()
        }))
    };
    scaled().map_err(|error| {
        plan_datafusion_err!(
            "the points' '{}' does not fit the grid's: {}",
            field.name(),
            message(&error)
        )
    })
}

pub(super) fn converted(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub(super) fn floats(values: &ArrayRef) -> Result<Vec<f64>> {
    if values.data_type().is_temporal() {
        return plan_err!("expected numbers, found {}", values.data_type());
    }
    let values = converted(values, &DataType::Float64)?;
    Ok(values.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
}

fn integers(values: &ArrayRef) -> Result<Vec<Option<i128>>> {
    Ok(cast(values, &DataType::Decimal128(20, 0))?
        .as_primitive::<Decimal128Type>()
        .iter()
        .collect())
}

/// Completes a time that ends in its minutes, as people write it.
fn with_seconds(values: &ArrayRef) -> Result<ArrayRef> {
    if !values.data_type().is_string() {
        return Ok(values.clone());
    }
    let complete = |text: &str| {
        if text.matches(':').count() == 1 && text.len() == 16 {
            format!("{text}:00")
        } else {
            text.to_owned()
        }
    };
    let texts = converted(values, &DataType::Utf8)?;
    Ok(Arc::new(
        texts.as_string::<i32>().iter().map(|text| text.map(complete)).collect::<StringArray>(),
    ))
}

fn instants(field: &Field, values: &ArrayRef) -> Result<Vec<Option<i128>>> {
    if let Some(calendar) = calendar_of(field).and_then(Calendar::parse) {
        let instant = |text: &str| {
            let missing = || {
                plan_datafusion_err!("'{text}' is no date of the calendar '{}'", calendar.name())
            };
            calendar.instant(text).ok_or_else(missing)
        };
        let texts = converted(values, &DataType::Utf8)?;
        return texts.as_string::<i32>().iter().map(|text| text.map(instant).transpose()).collect();
    }
    match (field.data_type(), values.data_type()) {
        (_, found) if found.is_numeric() => plan_err!("expected times, found {found}"),
        (DataType::Duration(_), DataType::Duration(unit)) => ticks(values, *unit),
        (DataType::Duration(_) | DataType::Interval(_), _) => {
            let length = |row| match ScalarValue::try_from_array(values, row)? {
                value if value.is_null() => Ok(None),
                value => fixed_length(&value)
                    .map(Some)
                    .ok_or_else(|| plan_datafusion_err!("'{value}' is no duration")),
            };
            (0..values.len()).map(length).collect()
        }
        (_, DataType::Timestamp(unit, _)) => ticks(values, *unit),
        _ => ticks(
            &converted(&with_seconds(values)?, &DataType::Timestamp(TimeUnit::Microsecond, None))?,
            TimeUnit::Microsecond,
        ),
    }
}

fn ticks(values: &ArrayRef, unit: TimeUnit) -> Result<Vec<Option<i128>>> {
    let counts = cast(values, &DataType::Int64)?;
    Ok(counts
        .as_primitive::<Int64Type>()
        .iter()
        .map(|count| Some(i128::from(count?) * nanoseconds(unit)))
        .collect())
}

fn fixed_length(value: &ScalarValue) -> Option<i128> {
    TimeSpan::of(value).filter(|span| span.months == 0).map(|span| span.nanoseconds)
}

#[derive(Clone, Debug)]
struct MaxDistance {
    /// The coordinate that is limited, or `None` for every coordinate of its kind.
    name: Option<String>,
    is_time: bool,
    distance: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Tolerance(Vec<MaxDistance>);

impl MaxDistance {
    fn parse(name: Option<String>, text: &str) -> Option<Self> {
        let number = text.trim().parse::<f64>().ok();
        let distance = number.or_else(|| Some(fixed_length(&text.into())? as f64))?;
        (distance >= 0.0).then_some(Self { name, is_time: number.is_none(), distance })
    }

    fn applies_to(&self, field: &Field) -> bool {
        self.name.as_ref().is_none_or(|name| name.eq_ignore_ascii_case(field.name()))
            && if self.is_time { is_time(field) } else { field.data_type().is_numeric() }
    }
}

impl FromValue for Tolerance {
    fn expected() -> String {
        "a distance that is not negative, an interval, or both by name, as in {lat: 0.5, time: '1 hour'}".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        if let Value::Scalar(text) = value {
            return MaxDistance::parse(None, text).map(|limit| Self(vec![limit]));
        }
        let named = BTreeMap::<String, String>::from_value(value)?.into_iter();
        named
            .map(|(name, text)| MaxDistance::parse(Some(name), &text))
            .collect::<Option<_>>()
            .map(Self)
    }
}

impl Tolerance {
    pub fn of(&self, field: &Field) -> f64 {
        self.0
            .iter()
            .find(|limit| limit.applies_to(field))
            .map_or(f64::INFINITY, |limit| limit.distance)
    }

    /// Refuses a limit that applies to no coordinate, which would let every point pass.
    pub fn check(&self, matched: &[&Field]) -> Result<()> {
        let Some(idle) =
            self.0.iter().find(|limit| !matched.iter().any(|field| limit.applies_to(field)))
        else {
            return Ok(());
        };
        let (kind, names) = (
            if idle.is_time { "times" } else { "numbers" },
            matched.iter().map(|field| field.name().as_str()),
        );
        plan_err!(
            "the tolerance{} is for a coordinate of {kind}, and those that are matched are {}",
            idle.name.as_ref().map(|name| format!(" of '{name}'")).unwrap_or_default(),
            names.collect::<Vec<_>>().join(", ")
        )
    }
}
