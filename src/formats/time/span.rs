//! Reads a length of time from a duration, an interval or text.

use std::sync::LazyLock;

use datafusion::arrow::compute::kernels::cast_utils::parse_interval_month_day_nano;
use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::ScalarValue;
use regex::Regex;

use super::{DAY, SECOND, nanoseconds};

/// The pattern of an ISO 8601 duration without months, which is how durations are printed.
static ISO_DURATION: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^(-)?P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+)(?:\.(\d{1,9}))?S)?)?$";
    Regex::new(&pattern.replace(r"\d", "[0-9]")).expect("a constant")
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct TimeSpan {
    pub months: i64,
    pub nanoseconds: i128,
}

impl TimeSpan {
    /// The length of a duration, an interval, or text that spells one.
    pub fn of(value: &ScalarValue) -> Option<Self> {
        let fixed = |count: &Option<i64>, unit| {
            Some(Self { months: 0, nanoseconds: i128::from((*count)?) * nanoseconds(unit) })
        };
        match value {
            ScalarValue::DurationSecond(count) => fixed(count, TimeUnit::Second),
            ScalarValue::DurationMillisecond(count) => fixed(count, TimeUnit::Millisecond),
            ScalarValue::DurationMicrosecond(count) => fixed(count, TimeUnit::Microsecond),
            ScalarValue::DurationNanosecond(count) => fixed(count, TimeUnit::Nanosecond),
            ScalarValue::IntervalMonthDayNano(interval) => interval.map(|interval| Self {
                months: interval.months.into(),
                nanoseconds: i128::from(interval.days) * DAY + i128::from(interval.nanoseconds),
            }),
            ScalarValue::IntervalDayTime(_) | ScalarValue::IntervalYearMonth(_) => {
                Self::of(&value.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano)).ok()?)
            }
            _ => Self::read(value.try_as_str()??.trim()),
        }
    }

    fn read(text: &str) -> Option<Self> {
        let Some(parts) =
            ISO_DURATION.captures(text).filter(|_| text.contains(|c: char| c.is_ascii_digit()))
        else {
            // Arrow would take a bare number for months.
            let text = text.replace("mins", "minutes").replace("secs", "seconds");
            let interval =
                parse_interval_month_day_nano(&text).ok().filter(|_| text.parse::<f64>().is_err());
            return Self::of(&ScalarValue::IntervalMonthDayNano(interval));
        };
        let digits = |group: usize| parts.get(group).map_or("0", |digits| digits.as_str());
        let mut length: i128 = format!("{:0<9}", digits(6)).parse().ok()?;
        for (group, unit) in (2..).zip([DAY, 3600 * SECOND, 60 * SECOND, SECOND]) {
            length += i128::from(digits(group).parse::<u64>().ok()?) * unit;
        }
        Some(Self { months: 0, nanoseconds: if parts.get(1).is_some() { -length } else { length } })
    }

    /// The duration of this length, if the unit can hold it.
    pub fn in_unit(self, unit: TimeUnit) -> Option<ScalarValue> {
        let tick = nanoseconds(unit);
        let is_exact = self.months == 0 && self.nanoseconds % tick == 0;
        let ticks = i64::try_from(self.nanoseconds / tick).ok().filter(|_| is_exact)?;
        ScalarValue::from(ticks).cast_to(&DataType::Duration(unit)).ok()
    }
}
