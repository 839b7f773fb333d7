//! The ticks of an axis of time, in any calendar. A time is a number of seconds from that calendar's 1970.

use super::axis::{multiples, round_step};
use crate::formats::time::{Calendar, SECOND};

pub(super) const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
pub(super) const DAY: f64 = 24.0 * HOUR;

/// About the length of a month.
const MONTH: f64 = 30.4 * DAY;

/// Round times from `low` to `high` that are at least about `min_step` apart, with their labels.
pub(super) fn ticks(calendar: Calendar, low: f64, high: f64, min_step: f64) -> Vec<(f64, String)> {
    if min_step > MONTH / 2.0 {
        return months(calendar, low, high, min_step).unwrap_or_default();
    }
    let steps = [1.0, 10.0, MINUTE, 10.0 * MINUTE, HOUR, 3.0 * HOUR, 6.0 * HOUR, 12.0 * HOUR];
    let days = || DAY * round_step((min_step / DAY).max(1.0));
    let step = steps.into_iter().find(|step| *step >= min_step).unwrap_or_else(days);
    multiples(low, high, step).map(|time| (time, label(calendar, time, step))).collect()
}

/// A time, written as exactly as is needed to tell it from one that is `step` later.
pub(super) fn label(calendar: Calendar, time: f64, step: f64) -> String {
    let date = calendar.date_at(i128::from(time.round() as i64) * SECOND);
    let text = date.map(|date| date.to_string()).unwrap_or_default();
    match text.split_once('T') {
        Some((day, _)) if step >= DAY => day.to_owned(),
        Some((day, clock)) if step >= MINUTE => format!("{day} {clock:.5}"),
        _ => text.replace('T', " "),
    }
}

/// The starts of months or years.
fn months(calendar: Calendar, low: f64, high: f64, min_step: f64) -> Option<Vec<(f64, String)>> {
    let month_step = [1.0, 2.0, 3.0, 6.0].into_iter().find(|step| step * MONTH >= min_step);
    let step = month_step.unwrap_or_else(|| 12.0 * round_step((min_step / MONTH / 12.0).max(1.0)));
    let months_from_year_0 = |time: f64| {
        let (year, month, _) = calendar.date(i64::from((time / DAY) as i32))?;
        Some((12 * year + month - 1) as f64)
    };
    let start = |months: f64| {
        let (year, month) = (months.div_euclid(12.0) as i64, months.rem_euclid(12.0) as i64 + 1);
        let (time, year) =
            (calendar.day(year, month, 1)? as f64 * DAY, calendar.written_year(year));
        let name = month_step.map_or(year.to_string(), |_| format!("{year:04}-{month:02}"));
        (low..=high).contains(&time).then_some((time, name))
    };
    let starts = multiples(months_from_year_0(low)?, months_from_year_0(high)?, step);
    Some(starts.filter_map(start).collect())
}
