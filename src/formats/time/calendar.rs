//! Date arithmetic in the calendars of the CF conventions. Years include a year 0 here, unless they are
//! called "written".

use chrono::{Datelike, NaiveDate};

use super::{DAY, Date};

/// 1582-10-15, the first day of the Gregorian calendar, in days from 1970.
pub(super) const REFORM: i64 = -141_427;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Calendar {
    /// Julian until the reform of 1582, and Gregorian after it.
    Standard,
    Proleptic,
    Julian,
    /// Every year has this many days: 360, 365 or 366.
    Fixed(i64),
}

impl Calendar {
    /// No file has this calendar. Its months all have 31 days, so it holds the dates of every other one.
    pub const OF_ALL_DATES: Self = Self::Fixed(12 * 31);

    pub fn parse(name: &str) -> Option<Self> {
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
        match self {
            Self::Fixed(360) => [30; 12],
            Self::OF_ALL_DATES => [31; 12],
            _ => [31, 28 + i64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31],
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
    pub fn day(self, year: i64, month: i64, day: i64) -> Option<i64> {
        match self {
            Self::Standard if (year, month, day) < (1582, 10, 15) => {
                Self::Julian.day(year, month, day).filter(|day| *day < REFORM)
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

    pub fn date(self, day: i64) -> Option<(i64, i64, i64)> {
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

    /// The name that the CF conventions prefer.
    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Proleptic => "proleptic_gregorian",
            Self::Julian => "julian",
            Self::Fixed(360) => "360_day",
            Self::Fixed(365) => "noleap",
            Self::Fixed(_) => "all_leap",
        }
    }

    /// A year as it is written. In the two historical calendars, -1 comes before 1.
    pub fn written_year(self, year: i64) -> i64 {
        year - i64::from(year <= 0 && matches!(self, Self::Standard | Self::Julian))
    }

    /// The day of the week, from 0 for Monday, as cftime counts.
    pub fn weekday(self, day: i64) -> i64 {
        let of_1970 = match self {
            Self::Fixed(360) => 2,
            Self::Fixed(366) => 6,
            _ => 3,
        };
        (day + of_1970).rem_euclid(7)
    }

    /// The day of the year, counted from 1.
    pub fn day_of_year(self, day: i64) -> Option<i64> {
        Some(day - self.day(self.date(day)?.0, 1, 1)? + 1)
    }

    /// The year and number of a day's week, which belongs to the year of its Thursday.
    pub fn iso_week(self, day: i64) -> Option<(i64, i64)> {
        let thursday = day - self.weekday(day) + 3;
        Some((self.date(thursday)?.0, (self.day_of_year(thursday)? + 6) / 7))
    }

    /// The same day of a later month, or that month's last.
    pub fn add_months(self, day: i64, months: i64) -> Option<i64> {
        let (year, month, day) = self.date(day)?;
        let month = (year * 12 + month - 1).checked_add(months)?;
        (1..=day)
            .rev()
            .find_map(|day| self.day(month.div_euclid(12), month.rem_euclid(12) + 1, day))
    }

    /// A written date as nanoseconds from this calendar's 1970, in UTC.
    pub fn instant(self, text: &str) -> Option<i128> {
        self.instant_of(Date::read(text)?.0)
    }

    pub fn instant_of(self, date: Date) -> Option<i128> {
        let year = date.year + i64::from(date.year < 0 && self.written_year(0) < 0);
        Some(i128::from(self.day(year, date.month, date.day)?) * DAY + date.clock)
    }

    /// The inverse of [`Self::instant_of`].
    pub fn date_at(self, instant: i128) -> Option<Date> {
        let (year, month, day) = self.date(i32::try_from(instant.div_euclid(DAY)).ok()?.into())?;
        Some(Date { year: self.written_year(year), month, day, clock: instant.rem_euclid(DAY) })
    }
}
