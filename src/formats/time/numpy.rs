//! Converts numpy's `datetime64` and `timedelta64` to and from Arrow's timestamps and durations.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};

use super::{Calendar, DAY, nanoseconds, typed};

/// numpy's `datetime64` or `timedelta64`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct NumpyTime {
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

    /// Converts a stored count to Arrow's unit.
    fn ticks(self, count: i64) -> Option<i64> {
        let count = count.checked_mul(self.factor)?;
        if !self.in_months {
            return Some(count);
        }
        let (year, month) = (count.div_euclid(12) + 1970, count.rem_euclid(12) + 1);
        Some(Calendar::Proleptic.day(year, month, 1)? * 86_400)
    }

    /// Converts a count to another unit, rounding down as numpy does.
    pub fn recount(self, count: i64, to: Self) -> Option<i64> {
        if count == i64::MIN {
            return Some(count);
        }
        let instant = i128::from(self.ticks(count)?) * nanoseconds(self.unit?);
        let ticks = if to.in_months {
            let (year, month, _) =
                Calendar::Proleptic.date(instant.div_euclid(DAY).try_into().ok()?)?;
            ((year - 1970) * 12 + month - 1).into()
        } else {
            instant.div_euclid(nanoseconds(to.unit?))
        };
        ticks.div_euclid(to.factor.into()).try_into().ok()
    }

    /// Converts stored counts to an Arrow array, in which NaT is NULL.
    pub fn convert(self, counts: impl Iterator<Item = i64>) -> Result<ArrayRef, String> {
        let ticks = counts
            .map(|count| if count == i64::MIN { Some(None) } else { self.ticks(count).map(Some) });
        typed(ticks.collect::<Option<_>>().ok_or("a time is out of range")?, &self.data_type())
    }
}
