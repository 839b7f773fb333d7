//! Decodes and encodes the times and durations of the CF conventions.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};

use super::calendar::REFORM;
use super::{Calendar, DAY, Date, SECOND, nanoseconds, typed};

const OUT_OF_RANGE: &str = "a time is out of range; `decode => false` gives the stored numbers";

/// How decoded times are shown. A later variant can show all that an earlier one can, within its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TimeStyle {
    Microseconds,
    Nanoseconds,
    /// ISO 8601 text, for dates that the proleptic Gregorian calendar would name otherwise.
    Text,
}

/// The `units` of a CF time or duration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CfTime {
    /// Nanoseconds in one unit.
    unit: i128,
    /// The calendar, and the reference as nanoseconds from its 1970. A duration has none.
    origin: Option<(Calendar, i128)>,
    pub style: TimeStyle,
}

impl CfTime {
    /// Parses `units` such as `days since 1950-01-01 00:00:00`, and gives `None` for any others.
    pub fn instants(units: &str, calendar: &str) -> Option<Self> {
        let (unit, reference) = split_units(units)?;
        let calendar = Calendar::parse(calendar)?;
        let unit = match (unit.trim_end_matches('s'), calendar) {
            ("month", Calendar::Fixed(360)) => 30 * DAY,
            ("common_year", Calendar::Fixed(365)) => 365 * DAY,
            _ => Self::durations(&unit)?.unit,
        };
        let origin = calendar.instant(&reference)?;
        let style = match calendar {
            Calendar::Standard if origin < i128::from(REFORM) * DAY => TimeStyle::Text,
            Calendar::Standard | Calendar::Proleptic if unit == 1 || origin % 1000 != 0 => {
                TimeStyle::Nanoseconds
            }
            Calendar::Standard | Calendar::Proleptic => TimeStyle::Microseconds,
            _ => TimeStyle::Text,
        };
        Some(Self { unit, origin: Some((calendar, origin)), style })
    }

    /// A warning about `units` that count from a date, if they cannot be decoded or may be misread.
    pub fn warning(units: &str, calendar: &str) -> Option<String> {
        let (_, reference) = split_units(units)?;
        if Self::instants(units, calendar).is_none() {
            let known = "days, hours, minutes, seconds and their fractions since a date";
            return Some(format!(
                "its units '{units}' in the calendar '{calendar}' cannot be decoded, so the stored numbers are shown. Times are {known} of a CF calendar"
            ));
        }
        Some(format!("in its units '{units}', {}", Date::read(&reference)?.1?))
    }

    pub fn durations(units: &str) -> Option<Self> {
        let unit = match units.trim().to_lowercase().as_str() {
            "days" | "day" | "d" => DAY,
            "hours" | "hour" | "hrs" | "hr" | "h" => 3600 * SECOND,
            "minutes" | "minute" | "mins" | "min" => 60 * SECOND,
            "seconds" | "second" | "secs" | "sec" | "s" => SECOND,
            "milliseconds" | "millisecond" | "millisecs" | "millisec" => 1_000_000,
            "msecs" | "msec" | "ms" => 1_000_000,
            "microseconds" | "microsecond" | "microsecs" | "microsec" => 1000,
            "usecs" | "usec" | "us" => 1000,
            "nanoseconds" | "nanosecond" | "ns" => 1,
            _ => return None,
        };
        Some(Self {
            unit,
            origin: None,
            style: if unit == 1 { TimeStyle::Nanoseconds } else { TimeStyle::Microseconds },
        })
    }

    /// Whether it is the dates themselves that decide between timestamps and text.
    pub fn is_mixed_calendar(self) -> bool {
        matches!(self.origin, Some((Calendar::Standard, _)))
    }

    fn tick(self) -> TimeUnit {
        if self.style == TimeStyle::Nanoseconds {
            TimeUnit::Nanosecond
        } else {
            TimeUnit::Microsecond
        }
    }

    pub fn data_type(self) -> DataType {
        match (self.origin, self.style) {
            (None, _) => DataType::Duration(self.tick()),
            (_, TimeStyle::Text) => DataType::Utf8,
            _ => DataType::Timestamp(self.tick(), None),
        }
    }

    pub fn decode(self, counts: &ArrayRef) -> Result<ArrayRef, String> {
        let tick = nanoseconds(self.tick());
        let wide =
            if counts.data_type().is_floating() { DataType::Float64 } else { DataType::Int64 };
        let strict = CastOptions { safe: false, ..Default::default() };
        let counts = cast_with_options(counts, &wide, &strict).map_err(|_| OUT_OF_RANGE)?;
        // Nanoseconds from the reference: `None` for NULL, `Some(None)` for an overflow.
        let offset = |row: usize| match counts.as_primitive_opt::<Float64Type>() {
            _ if counts.is_null(row) => None,
            Some(floats) => {
                let (count, unit) = (floats.value(row), self.unit);
                let part = (count.fract() * unit as f64 / tick as f64).round() as i128 * tick;
                (!count.is_nan()).then(|| (count.abs() < 1e19).then(|| count as i128 * unit + part))
            }
            None => Some(counts.as_primitive::<Int64Type>().value(row))
                .filter(|n| *n != i64::MIN)
                .map(|n| Some(i128::from(n) * self.unit)),
        };
        let (calendar, origin) = self.origin.unwrap_or((Calendar::Proleptic, 0));
        let times = (0..counts.len()).map(|row| {
            offset(row).map(|offset| Ok::<_, &str>(origin + offset.ok_or(OUT_OF_RANGE)?))
        });
        if self.data_type() == DataType::Utf8 {
            let texts = times.map(|time| {
                time.map(|time| {
                    Ok::<_, &str>(calendar.date_at(time?).ok_or(OUT_OF_RANGE)?.to_string())
                })
                .transpose()
            });
            return Ok(Arc::new(texts.collect::<Result<StringArray, _>>()?));
        }
        let to_ticks = |time: i128| match calendar {
            Calendar::Standard if time < i128::from(REFORM) * DAY => Err(
                "a date lies before 1582, when the standard calendar was Julian; `decode => false` gives the stored numbers",
            ),
            _ => i64::try_from(time.div_euclid(tick)).map_err(|_| OUT_OF_RANGE),
        };
        typed(
            times
                .map(|time| time.map(|time| to_ticks(time?)).transpose())
                .collect::<Result<_, _>>()?,
            &self.data_type(),
        )
    }

    /// The counts that [`Self::decode`] turns into these times, in nanoseconds and with their unit.
    pub fn offsets(self, times: &ArrayRef) -> Result<(Vec<Option<i128>>, i128), String> {
        let (calendar, origin) = self.origin.unwrap_or((Calendar::Proleptic, 0));
        let times: Vec<_> = match times.data_type() {
            DataType::Timestamp(unit, _) | DataType::Duration(unit) => {
                let ticks = cast(times, &DataType::Int64).map_err(|error| error.to_string())?;
                ticks
                    .as_primitive::<Int64Type>()
                    .iter()
                    .map(|ticks| Some(i128::from(ticks?) * nanoseconds(*unit)))
                    .collect()
            }
            DataType::Date32 | DataType::Date64 => {
                return self.offsets(
                    &cast(times, &DataType::Timestamp(TimeUnit::Millisecond, None))
                        .map_err(|error| error.to_string())?,
                );
            }
            _ => {
                let parse = |text: &str| {
                    calendar
                        .instant(text)
                        .ok_or_else(|| format!("'{text}' is no date of this calendar"))
                };
                let texts = cast(times, &DataType::Utf8).map_err(|error| error.to_string())?;
                texts
                    .as_string::<i32>()
                    .iter()
                    .map(|text| text.map(parse).transpose())
                    .collect::<Result<_, _>>()?
            }
        };
        Ok((times.into_iter().map(|time| Some(time? - origin)).collect(), self.unit))
    }
}

/// The unit and the reference date, in lower case.
fn split_units(units: &str) -> Option<(String, String)> {
    let units = units.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    units.split_once(" since ").map(|(unit, reference)| (unit.to_owned(), reference.to_owned()))
}
