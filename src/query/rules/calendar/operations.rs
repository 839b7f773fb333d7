//! The operations on dates of model calendars, and how each is evaluated for one date.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;

use super::format::strftime;
use crate::formats::time::{Calendar, DAY, Date, SECOND, TimeSpan, nanoseconds};

/// Added to a year, so that all years have eight digits in a key.
const KEY_YEAR: i64 = 50_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    /// A date in any type or spelling as ISO 8601 text. Text that is no date stays as it is.
    Text,
    /// Like `Text`, for a value that is compared with dates, and so must be one.
    Bound,
    /// Text that sorts as dates do, whatever their years.
    Key,
    Unkey,
    Part,
    Trunc,
    Bin,
    Format,
    Add,
    Subtract,
    /// The duration from a second date to the first.
    Between,
    /// A timestamp that lies as far from 1970 as the date does in its calendar.
    Ticks,
    /// A timestamp in the same month as the date, in which months can be counted.
    MonthTicks,
}

impl Operation {
    #[cfg(feature = "cluster")]
    pub const ALL: [Self; 13] = {
        use Operation::*;
        [
            Text, Bound, Key, Unkey, Part, Trunc, Bin, Format, Add, Subtract, Between, Ticks,
            MonthTicks,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Text => "calendar_text",
            Self::Bound => "calendar_bound",
            Self::Key => "calendar_key",
            Self::Unkey => "calendar_unkey",
            Self::Part => "calendar_part",
            Self::Trunc => "calendar_trunc",
            Self::Bin => "calendar_bin",
            Self::Format => "calendar_format",
            Self::Add => "calendar_add",
            Self::Subtract => "calendar_subtract",
            Self::Between => "calendar_between",
            Self::Ticks => "calendar_ticks",
            Self::MonthTicks => "calendar_month_ticks",
        }
    }

    pub fn gives_date(self) -> bool {
        self.data_type() == DataType::Utf8 && !matches!(self, Self::Key | Self::Format)
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Part => DataType::Float64,
            Self::Between => DataType::Duration(TimeUnit::Microsecond),
            Self::Ticks | Self::MonthTicks => DataType::Timestamp(TimeUnit::Microsecond, None),
            _ => DataType::Utf8,
        }
    }

    /// Evaluates the operation. `arguments` are the calendar's name, a date and the rest, and none of them
    /// is NULL.
    pub fn apply(self, arguments: &[ScalarValue]) -> Result<ScalarValue, String> {
        let [name, value, rest @ ..] = arguments else {
            return Err("a date is missing".to_owned());
        };
        let dates = Dates::new(name);
        let word = || rest.first().map(ToString::to_string).unwrap_or_default();
        let span = || {
            rest.first()
                .and_then(TimeSpan::of)
                .ok_or_else(|| format!("'{}' is no interval", word()))
        };
        let ticks =
            |instant: i128| i64::try_from(instant.div_euclid(1000)).map_err(|_| OUT_OF_RANGE);
        let text = |date: Option<String>| date.unwrap_or_else(|| value.to_string()).into();
        Ok(match self {
            Self::Text => text(dates.label(value).map(|date| date.to_string())),
            Self::Bound if !is_bound(value) => return Err(no_bound(value)),
            Self::Bound => dates.date(value)?.to_string().into(),
            Self::Key => text(
                dates
                    .label(value)
                    .map(|date| Date { year: date.year + KEY_YEAR, ..date }.to_string()),
            ),
            Self::Unkey => text(unkey(&value.to_string())),
            Self::Part => dates.part(&word(), value)?.into(),
            Self::Trunc => dates.trunc(&word(), value)?.to_string().into(),
            Self::Bin => dates.text(dates.bin(span()?, value, rest.get(1))?)?,
            Self::Format => strftime(&dates, value, &word())?.into(),
            Self::Add => dates.text(dates.add(dates.instant(value)?, span()?, 1)?)?,
            Self::Subtract => dates.text(dates.add(dates.instant(value)?, span()?, -1)?)?,
            Self::Between => {
                let start = dates.instant(rest.first().unwrap_or(value))?;
                ScalarValue::DurationMicrosecond(Some(ticks(dates.instant(value)? - start)?))
            }
            Self::Ticks => {
                ScalarValue::TimestampMicrosecond(Some(ticks(dates.instant(value)?)?), None)
            }
            Self::MonthTicks => {
                ScalarValue::TimestampMicrosecond(Some(ticks(dates.in_month(value)?)?), None)
            }
        })
    }
}

/// Whether a value can be compared with dates.
pub(super) fn is_bound(value: &ScalarValue) -> bool {
    value.try_as_str().flatten().is_none_or(Date::names_a_day)
}

pub(super) fn no_bound(value: &ScalarValue) -> String {
    format!("'{value}' is compared with dates, and is no whole date. Write it as in '1990-12-30'")
}

const OUT_OF_RANGE: &str = "a date is out of range";

fn unkey(key: &str) -> Option<String> {
    let (year, rest) = key.split_at_checked(8).filter(|(_, rest)| rest.starts_with('-'))?;
    let (date, _) = Date::read(&format!("0000{rest}"))?;
    Some(Date { year: year.parse::<i64>().ok()? - KEY_YEAR, ..date }.to_string())
}

/// The dates of one column. They have no calendar if they come from several.
pub(super) struct Dates(Option<Calendar>);

impl Dates {
    pub fn new(calendar: &ScalarValue) -> Self {
        Self(calendar.try_as_str().flatten().and_then(Calendar::parse))
    }

    pub fn calendar(&self) -> Result<Calendar, String> {
        let advice = "these dates come from several calendars. Work on each table before they are put together";
        self.0.ok_or_else(|| advice.to_owned())
    }

    /// The date that a value spells, whether or not the calendar has it. A timestamp stands for the
    /// date that it prints as.
    pub fn label(&self, value: &ScalarValue) -> Option<Date> {
        if let Some(text) = value.try_as_str() {
            let (date, _) = Date::read(text?)?;
            if (0..DAY).contains(&date.clock) {
                return Some(date);
            }
            // A time zone has moved it to another day.
            let calendar = self.0.unwrap_or(Calendar::Proleptic);
            return calendar.date_at(calendar.instant_of(date)?);
        }
        let unit = match value.data_type() {
            DataType::Timestamp(unit, _) => unit,
            DataType::Date32 | DataType::Date64 => TimeUnit::Millisecond,
            _ => return None,
        };
        let time = value.cast_to(&DataType::Timestamp(unit, None)).ok()?;
        let ScalarValue::Int64(Some(ticks)) = time.cast_to(&DataType::Int64).ok()? else {
            return None;
        };
        Calendar::Proleptic.date_at(i128::from(ticks) * nanoseconds(unit))
    }

    pub fn date(&self, value: &ScalarValue) -> Result<Date, String> {
        self.label(value).ok_or_else(|| format!("'{value}' is no date"))
    }

    fn instant(&self, value: &ScalarValue) -> Result<i128, String> {
        let calendar = self.calendar()?;
        let instant = calendar.instant_of(self.date(value)?);
        instant.ok_or_else(|| format!("'{value}' is no date of the calendar '{}'", calendar.name()))
    }

    fn text(&self, instant: i128) -> Result<ScalarValue, String> {
        Ok(self.calendar()?.date_at(instant).ok_or(OUT_OF_RANGE)?.to_string().into())
    }

    /// The calendar, and the date as its days from 1970.
    pub fn day(&self, value: &ScalarValue) -> Result<(Calendar, i64), String> {
        Ok((self.calendar()?, self.instant(value)?.div_euclid(DAY) as i64))
    }

    /// A part of a date, with the names and meanings of DataFusion's `date_part`.
    pub fn part(&self, name: &str, value: &ScalarValue) -> Result<f64, String> {
        let Date { year, month, day, clock } = self.date(value)?;
        let in_minute = |unit: i128| (clock % (60 * SECOND) / unit) as i64;
        let of_day = |part: fn(Calendar, i64) -> Option<i64>| {
            let (calendar, day) = self.day(value)?;
            part(calendar, day).ok_or_else(|| OUT_OF_RANGE.to_owned())
        };
        Ok(match name.trim_matches(['\'', '"']).to_lowercase().as_str() {
            "y" | "yr" | "yrs" | "year" | "years" => year,
            "qtr" | "quarter" => (month + 2) / 3,
            "mon" | "mons" | "month" | "months" => month,
            "d" | "day" | "days" => day,
            "h" | "hr" | "hrs" | "hour" | "hours" => (clock / (3600 * SECOND)) as i64,
            "m" | "min" | "mins" | "minute" | "minutes" => (clock / (60 * SECOND) % 60) as i64,
            "s" | "sec" | "secs" | "second" | "seconds" => in_minute(SECOND),
            "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => in_minute(1_000_000),
            "us" | "usec" | "usecs" | "microsecond" | "microseconds" => in_minute(1000),
            "nanosecond" | "nanoseconds" => in_minute(1),
            "doy" => of_day(Calendar::day_of_year)?,
            "dow" => of_day(|calendar, day| Some((calendar.weekday(day) + 1) % 7))?,
            "isodow" => of_day(|calendar, day| Some(calendar.weekday(day) + 1))?,
            "w" | "week" | "weeks" => of_day(|calendar, day| Some(calendar.iso_week(day)?.1))?,
            "isoyear" => {
                of_day(|calendar, day| Some(calendar.written_year(calendar.iso_week(day)?.0)))?
            }
            "epoch" => {
                let instant = self.instant(value)?;
                return Ok((instant / SECOND) as f64 + (instant % SECOND) as f64 / 1e9);
            }
            _ => return Err(format!("Date part '{name}' not supported")),
        } as f64)
    }

    fn trunc(&self, unit: &str, value: &ScalarValue) -> Result<Date, String> {
        let date = self.date(value)?;
        let first_of = |month| Date { month, day: 1, clock: 0, ..date };
        let whole = |unit: i128| Date { clock: date.clock / unit * unit, ..date };
        Ok(match unit.to_lowercase().as_str() {
            "year" => first_of(1),
            "quarter" => first_of((date.month - 1) / 3 * 3 + 1),
            "month" => first_of(date.month),
            "week" => {
                let (calendar, day) = self.day(value)?;
                calendar
                    .date_at(i128::from(day - calendar.weekday(day)) * DAY)
                    .ok_or(OUT_OF_RANGE)?
            }
            "day" => whole(DAY),
            "hour" => whole(3600 * SECOND),
            "minute" => whole(60 * SECOND),
            "second" => whole(SECOND),
            "millisecond" => whole(1_000_000),
            "microsecond" => whole(1000),
            _ => return Err(format!("Unsupported date_trunc granularity: '{unit}'")),
        })
    }

    /// Adds a span `times` times. Months are added first, as for a timestamp.
    fn add(&self, instant: i128, span: TimeSpan, times: i64) -> Result<i128, String> {
        let day = self.calendar()?.add_months(instant.div_euclid(DAY) as i64, span.months * times);
        let day = i128::from(day.ok_or(OUT_OF_RANGE)?);
        Ok(day * DAY + instant.rem_euclid(DAY) + span.nanoseconds * i128::from(times))
    }

    /// The last time at or before the date that lies whole strides from the origin, or from 1970.
    fn bin(
        &self,
        stride: TimeSpan,
        value: &ScalarValue,
        origin: Option<&ScalarValue>,
    ) -> Result<i128, String> {
        let (calendar, instant) = (self.calendar()?, self.instant(value)?);
        let origin = self.instant(origin.unwrap_or(&"1970-01-01".into()))?;
        match stride {
            TimeSpan { months: 0, nanoseconds: step @ 1.. } => {
                Ok(instant - (instant - origin).rem_euclid(step))
            }
            TimeSpan { months: step @ 1.., nanoseconds: 0 } => {
                let month = |instant: i128| {
                    let (year, month, _) =
                        calendar.date(instant.div_euclid(DAY) as i64).ok_or(OUT_OF_RANGE)?;
                    Ok::<_, &str>(12 * year + month)
                };
                let strides = (month(instant)? - month(origin)?).div_euclid(step);
                let start = self.add(origin, stride, strides)?;
                if start <= instant { Ok(start) } else { self.add(origin, stride, strides - 1) }
            }
            _ => {
                Err("date_bin takes a positive stride of either months, or days and less"
                    .to_owned())
            }
        }
    }

    /// A Gregorian instant in the date's month. The days run at half speed, so that all of them fit into
    /// February.
    fn in_month(&self, value: &ScalarValue) -> Result<i128, String> {
        let date = self.date(value)?;
        let start = Calendar::Proleptic.day(date.year, date.month, 1).ok_or(OUT_OF_RANGE)?;
        Ok(i128::from(start) * DAY + (i128::from(date.day - 1) * DAY + date.clock) / 2)
    }
}
