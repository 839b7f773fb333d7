//! `to_char` of a date that the Gregorian calendar may not have.

use std::fmt::Write;

use chrono::format::{Fixed, Item, Numeric, Pad, StrftimeItems};
use chrono::{NaiveDate, TimeDelta};
use datafusion::common::ScalarValue;

use super::operations::Dates;

pub(super) fn strftime(
    dates: &Dates,
    value: &ScalarValue,
    pattern: &str,
) -> Result<String, String> {
    let (date, mut text) = (dates.date(value)?, String::new());
    let invalid = || format!("'{pattern}' is no format for a date of a model calendar");
    let part = |name: &str| dates.part(name, value).map(|part| part as i64);
    for item in StrftimeItems::new(pattern) {
        if let Item::Numeric(numeric, pad) = &item
            && let Some((number, width)) = number(numeric, part)?
        {
            let width = width + usize::from(number < 0);
            text += &match pad {
                Pad::Zero => format!("{number:0width$}"),
                Pad::Space => format!("{number:width$}"),
                Pad::None => number.to_string(),
            };
            continue;
        }
        // Names and the clock come from a day of 2001 that shares them. It began on a Monday.
        let (month, day) = match item {
            Item::Fixed(Fixed::ShortWeekdayName | Fixed::LongWeekdayName) => (1, part("isodow")?),
            Item::Fixed(Fixed::RFC2822 | Fixed::RFC3339) => return Err(invalid()),
            _ => (date.month, 1),
        };
        let midnight = NaiveDate::from_ymd_opt(2001, month as u32, day as u32)
            .and_then(|day| day.and_hms_opt(0, 0, 0));
        let like = midnight.ok_or_else(invalid)? + TimeDelta::nanoseconds(date.clock as i64);
        write!(text, "{}", like.format_with_items([item].into_iter())).map_err(|_| invalid())?;
    }
    Ok(text)
}

/// A number that depends on the day, and its usual width.
fn number(
    item: &Numeric,
    part: impl Fn(&str) -> Result<i64, String>,
) -> Result<Option<(i64, usize)>, String> {
    Ok(Some(match item {
        Numeric::Year => (part("year")?, 4),
        Numeric::YearDiv100 => (part("year")?.div_euclid(100), 2),
        Numeric::YearMod100 => (part("year")?.rem_euclid(100), 2),
        Numeric::IsoYear => (part("isoyear")?, 4),
        Numeric::IsoYearDiv100 => (part("isoyear")?.div_euclid(100), 2),
        Numeric::IsoYearMod100 => (part("isoyear")?.rem_euclid(100), 2),
        Numeric::Day => (part("day")?, 2),
        Numeric::Ordinal => (part("doy")?, 3),
        Numeric::IsoWeek => (part("week")?, 2),
        Numeric::WeekFromSun => ((part("doy")? + 6 - part("dow")?) / 7, 2),
        Numeric::WeekFromMon => ((part("doy")? + 7 - part("isodow")?) / 7, 2),
        Numeric::NumDaysFromSun => (part("dow")?, 1),
        Numeric::WeekdayFromMon => (part("isodow")?, 1),
        Numeric::Timestamp => (part("epoch")?, 1),
        _ => return Ok(None),
    }))
}
