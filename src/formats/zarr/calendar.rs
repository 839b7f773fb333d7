//! Counts of time units as dates and durations: numpy's, and those of the CF conventions.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringArray};
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, TimeUnit};

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;

/// 1582-10-15, the first day of the Gregorian calendar, in days from 1970.
const REFORM: i64 = -141_427;

const OUT_OF_RANGE: &str = "a time is out of range; `decode => false` gives the stored numbers";

fn nanoseconds(unit: TimeUnit) -> i128 {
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

/// numpy's `datetime64` or `timedelta64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct NumpyTime {
    is_date: bool,
    /// `None` where Arrow has no such unit, and the stored counts are shown.
    unit: Option<TimeUnit>,
    /// Arrow's units, or months, in one stored unit.
    factor: i64,
    in_months: bool,
}

impl NumpyTime {
    pub fn new(is_date: bool, unit: &str, scale: i64) -> Option<Self> {
        let in_months = is_date && matches!(unit, "Y" | "M");
        let (unit, factor) = match unit {
            "Y" if is_date => (TimeUnit::Second, 12),
            "M" if is_date => (TimeUnit::Second, 1),
            "W" => (TimeUnit::Second, 604_800),
            "D" => (TimeUnit::Second, 86_400),
            "h" => (TimeUnit::Second, 3600),
            "m" => (TimeUnit::Second, 60),
            "s" => (TimeUnit::Second, 1),
            "ms" => (TimeUnit::Millisecond, 1),
            "us" | "μs" => (TimeUnit::Microsecond, 1),
            "ns" => (TimeUnit::Nanosecond, 1),
            "Y" | "M" | "ps" | "fs" | "as" | "generic" => {
                return Some(Self { is_date, unit: None, factor: 1, in_months });
            }
            _ => return None,
        };
        Some(Self {
            is_date,
            unit: Some(unit),
            factor: scale.checked_mul(factor).filter(|factor| *factor > 0)?,
            in_months,
        })
    }

    pub fn data_type(self) -> DataType {
        match self.unit {
            Some(unit) if self.is_date => DataType::Timestamp(unit, None),
            Some(unit) => DataType::Duration(unit),
            None => DataType::Int64,
        }
    }

    /// The inverse of [`Self::convert`].
    pub fn counts(self, times: &ArrayRef) -> Result<Vec<i64>, String> {
        let ticks = cast(times, &DataType::Int64).map_err(|error| error.to_string())?;
        let count = |ticks: Option<i64>| {
            ticks.map_or(Some(i64::MIN), |ticks| {
                (ticks % self.factor == 0 && !self.in_months).then(|| ticks / self.factor)
            })
        };
        let counts = ticks.as_primitive::<Int64Type>().iter().map(count).collect::<Option<_>>();
        counts.ok_or_else(|| "a time cannot be written in the array's unit".to_owned())
    }

    /// "Not a time" becomes NULL.
    pub fn convert(self, counts: impl Iterator<Item = i64>) -> Result<ArrayRef, String> {
        let convert = |count: i64| match count.checked_mul(self.factor)? {
            months if self.in_months => {
                let (year, month) = (months.div_euclid(12) + 1970, months.rem_euclid(12) + 1);
                Some(Calendar::Proleptic.day(year, month, 1)? * 86_400)
            }
            ticks => Some(ticks),
        };
        let ticks = counts
            .map(|count| if count == i64::MIN { Some(None) } else { convert(count).map(Some) });
        typed(ticks.collect::<Option<_>>().ok_or("a time is out of range")?, &self.data_type())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Calendar {
    /// Julian until the reform of 1582, and Gregorian after it.
    Standard,
    Proleptic,
    Julian,
    /// Every year has this many days: 360, 365 or 366.
    Fixed(i64),
}

impl Calendar {
    fn parse(name: &str) -> Option<Self> {
        Some(match name.to_lowercase().as_str() {
            "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::Proleptic,
            "julian" => Self::Julian,
            "noleap" | "365_day" => Self::Fixed(365),
            "all_leap" | "366_day" => Self::Fixed(366),
            "360_day" => Self::Fixed(360),
            _ => return None,
        })
    }

    fn months(self, year: i64) -> [i64; 12] {
        let is_leap = self == Self::Fixed(366) || (self == Self::Julian && year.rem_euclid(4) == 0);
        if self == Self::Fixed(360) {
            [30; 12]
        } else {
            [31, 28 + i64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
        }
    }

    /// The day on which a year starts, in the Julian calendar or a fixed one.
    fn new_year(self, year: i64) -> i64 {
        match self {
            Self::Fixed(days) => (year - 1970) * days,
            // Julian 1970 began on Gregorian 1970-01-14.
            _ => (year - 1970) * 365 + (year - 1969).div_euclid(4) + 13,
        }
    }

    /// A date as days from 1970-01-01.
    fn day(self, year: i64, month: i64, day: i64) -> Option<i64> {
        match self {
            Self::Standard if (year, month, day) < (1582, 10, 15) => {
                Self::Julian.day(year, month, day)
            }
            Self::Standard | Self::Proleptic => {
                let date = NaiveDate::from_ymd_opt(
                    year.try_into().ok()?,
                    month.try_into().ok()?,
                    day.try_into().ok()?,
                )?;
                Some(date.to_epoch_days().into())
            }
            _ => {
                let (months, before) = (self.months(year), usize::try_from(month - 1).ok()?);
                let is_real = (1..=*months.get(before)?).contains(&day) && year.abs() < 1 << 30;
                is_real
                    .then(|| self.new_year(year) + months[..before].iter().sum::<i64>() + day - 1)
            }
        }
    }

    fn date(self, day: i64) -> Option<(i64, i64, i64)> {
        let year = match self {
            Self::Standard if day < REFORM => return Self::Julian.date(day),
            Self::Standard | Self::Proleptic => {
                let date = NaiveDate::from_epoch_days(day.try_into().ok()?)?;
                return Some((date.year().into(), date.month().into(), date.day().into()));
            }
            Self::Fixed(days) => 1970 + day.div_euclid(days),
            Self::Julian => 1968 + (4 * (day - self.new_year(1968))).div_euclid(1461),
        };
        let mut left = day - self.new_year(year);
        for (month, days) in (1..).zip(self.months(year)) {
            if left < days {
                return Some((year, month, left + 1));
            }
            left -= days;
        }
        None
    }
}

/// How decoded times are shown. A later one can show all that an earlier one can, within its range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum TimeStyle {
    Microseconds,
    Nanoseconds,
    /// ISO 8601 text, for dates that the proleptic Gregorian calendar would name otherwise.
    Text,
}

/// The `units` of a CF time or duration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct CfTime {
    /// Nanoseconds in one unit.
    unit: i128,
    /// The calendar, and the reference as nanoseconds from its 1970. A duration has none.
    origin: Option<(Calendar, i128)>,
    pub style: TimeStyle,
}

impl CfTime {
    /// `None` unless `units` reads like `days since 1950-01-01 00:00:00`.
    pub fn instants(units: &str, calendar: &str) -> Option<Self> {
        let (unit, reference) = units.split_once(" since ")?;
        let calendar = Calendar::parse(calendar)?;
        let unit = match (unit.trim().trim_end_matches('s'), calendar) {
            ("month", Calendar::Fixed(360)) => 30 * DAY,
            ("common_year", Calendar::Fixed(365)) => 365 * DAY,
            _ => Self::durations(unit)?.unit,
        };
        let origin = parse_reference(reference.trim(), calendar)?;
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

    pub fn durations(units: &str) -> Option<Self> {
        let unit = match units.trim().to_lowercase().as_str() {
            "days" | "day" | "d" => DAY,
            "hours" | "hour" | "hrs" | "hr" | "h" => 3600 * SECOND,
            "minutes" | "minute" | "mins" | "min" => 60 * SECOND,
            "seconds" | "second" | "secs" | "sec" | "s" => SECOND,
            "milliseconds" | "millisecond" | "msecs" | "msec" | "ms" => 1_000_000,
            "microseconds" | "microsecond" | "usecs" | "usec" | "us" => 1000,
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
                time.map(|time| iso_text(calendar, time?).ok_or(OUT_OF_RANGE)).transpose()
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
                    parse_reference(text, calendar)
                        .ok_or_else(|| format!("'{text}' is no date of this calendar"))
                };
                let texts = times.as_string_opt::<i32>().ok_or("expected times")?;
                texts.iter().map(|text| text.map(parse).transpose()).collect::<Result<_, _>>()?
            }
        };
        Ok((times.into_iter().map(|time| Some(time? - origin)).collect(), self.unit))
    }
}

fn iso_text(calendar: Calendar, time: i128) -> Option<String> {
    let (year, month, day) = calendar.date(i32::try_from(time.div_euclid(DAY)).ok()?.into())?;
    let (seconds, fraction) = (time.rem_euclid(DAY) / SECOND, time.rem_euclid(SECOND));
    let fraction = match (fraction, fraction % 1000) {
        (0, _) => String::new(),
        (_, 0) => format!(".{:06}", fraction / 1000),
        _ => format!(".{fraction:09}"),
    };
    let (sign, year) = (if year < 0 { "-" } else { "" }, year.abs());
    Some(format!(
        "{sign}{year:04}-{month:02}-{day:02}T{:02}:{:02}:{:02}{fraction}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    ))
}

/// `1-1-1`, `1950-01-01 00:00:0.0` or `2000-01-01T12:00:00+02:00`, as nanoseconds from 1970 in UTC.
fn parse_reference(text: &str, calendar: Calendar) -> Option<i128> {
    let text = text.trim_end_matches("UTC").trim_end_matches("GMT").trim_end_matches('Z').trim();
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |text| (-1, text));
    let (date, clock) = text.split_once(['T', ' ']).unwrap_or((text, ""));
    let date: Vec<i32> = date.split('-').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    let part = |index: usize| i64::from(date.get(index).copied().unwrap_or(1));
    let day = calendar.day(sign * part(0), part(1), part(2)).filter(|_| date.len() <= 3)?;

    let clock = clock.trim();
    let (clock, zone) = clock.split_at(clock.find(['+', '-', ' ']).unwrap_or(clock.len()));
    let (sign, zone) = zone
        .trim()
        .strip_prefix('-')
        .map_or((1, zone.trim().trim_start_matches('+')), |zone| (-1, zone));
    let zone = match zone.split_at_checked(2) {
        Some((hours, minutes)) if zone.len() == 4 && !zone.contains(':') => {
            format!("{hours}:{minutes}")
        }
        _ => zone.to_owned(),
    };
    Some(i128::from(day) * DAY + parse_clock(clock)? - sign * parse_clock(&zone)?)
}

fn parse_clock(clock: &str) -> Option<i128> {
    let mut time = 0;
    for (part, unit) in clock.splitn(3, ':').filter(|_| !clock.is_empty()).zip([3600e9, 60e9, 1e9])
    {
        time += (part.parse::<f64>().ok().filter(|part| (0.0..=60.0).contains(part))? * unit)
            .round() as i128;
    }
    Some(time)
}
