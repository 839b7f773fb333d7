//! Parses and prints a date as it is written, before any calendar says whether there is such a day.
//!
//! The spellings are those that xarray reads as a reference date, through pandas or cftime.

use std::fmt;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::SECOND;

const MONTHS: [&str; 12] =
    ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/// The patterns for the day at the start of a text; the first that fits counts. `NAME` is a month's name.
const DAYS: [&str; 9] = [
    r"(?<y>\d{4})(?<m>\d\d)(?<d>\d\d)",
    r"(?<m>0?\d|1[012])[-/.](?<d>\d\d?)[-/.](?<y>\d{4})",
    r"(?<d>\d\d)[-/.](?<m>\d\d?)[-/.](?<y>\d{4})",
    r"(?<d>\d\d?)(?:st|nd|rd|th)?[-/. ]*(?:of )?(?<m>NAME)[-/., ]*(?<y>\d{4})",
    r"(?<y>[+-]?\d{1,7})(?:[-/.] ?| )(?<m>\d\d?|NAME)(?:[-/.] ?| )(?<d>\d\d?)",
    r"(?<m>NAME)[-/. ]*(?<d>\d\d?)(?:st|nd|rd|th)?[-/., ]+(?<y>\d{4})",
    r"(?<m>NAME)[-/., ]*(?<y>\d{4})",
    r"(?<y>\d{4})-?q(?<quarter>[1-4])",
    r"(?<y>[+-]?\d{1,4})(?:[-/. ](?<m>\d\d?|NAME))?(?:$| |t)",
];

/// The pattern for the time of day and the time zone, which may follow the day.
const REST: &str = r"(?x) ^
    (?: (?: [t_-] | ,?\ *t? )
        (?<hours>\d\d?) (?: :? (?<minutes>\d\d?) (?: :? (?<seconds>\d\d?) )? )?
        (?: [.,] (?<fraction>\d*) )? h? \ * (?<half>[ap]m)? )?
    t? \ * \(? (?<utc>utc|gmt|ut|z)? \)? \ *
    (?: (?<sign>[+-])? (?<zone_hours>\d\d?) (?: :? (?<zone_minutes>\d\d) )? )?
    \ * \(? (?:utc|gmt|z)? \)? (?<ignored>[a-z(][a-z()\ ]*)? $";

struct Patterns {
    days: [Regex; DAYS.len()],
    rest: Regex,
    weekday: Regex,
    /// C's `ctime` puts the year last.
    late_year: Regex,
    year_month_day: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let name = format!("(?:{})[a-z]*", MONTHS.join("|"));
    let compile = |pattern: &str| {
        Regex::new(&pattern.replace("NAME", &name).replace(r"\d", "[0-9]")).expect("a constant")
    };
    Patterns {
        days: DAYS.map(|day| compile(&format!("^{day}"))),
        rest: compile(REST),
        weekday: compile("^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? *"),
        year_month_day: compile(r"^(?:[+-]?\d{1,7}-\d\d?-\d\d?(?:$|[ Tt])|\d{4}/\d\d?/\d|\d{8})"),
        late_year: compile(r"^(NAME +\d\d?) (\d\d?:.*) (\d{4})$"),
    }
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Date {
    pub year: i64,
    pub month: i64,
    pub day: i64,
    /// Nanoseconds from that day's midnight in UTC. A time zone can take it outside the day.
    pub clock: i128,
}

impl Date {
    /// Parses a date, with a warning if its spelling may be misread.
    pub fn read(text: &str) -> Option<(Self, Option<String>)> {
        let text = text.trim().to_lowercase();
        let text = PATTERNS.weekday.replace(&text, "");
        let text = PATTERNS.late_year.replace(&text, "$1 $3 $2");
        let day = PATTERNS.days.iter().find_map(|pattern| pattern.captures(&text))?;
        let rest = PATTERNS.rest.captures(&text[day.get(0)?.end()..])?;
        let date = Self {
            year: number(&day, "y")?,
            month: month(&day)?,
            day: number(&day, "d").unwrap_or(1),
            clock: clock(&rest)? - zone(&rest),
        };
        Some((date, warning(&rest)))
    }
}

impl Date {
    /// Whether a text names one day beyond doubt, from its year down. `'1990'` may mean its start or its end.
    pub fn names_a_day(text: &str) -> bool {
        let is_day = |(date, doubt): (Self, Option<String>)| {
            (1..=12).contains(&date.month) && (1..=31).contains(&date.day) && doubt.is_none()
        };
        PATTERNS.year_month_day.is_match(text.trim()) && Self::read(text).is_some_and(is_day)
    }
}

fn number(captures: &Captures, name: &str) -> Option<i64> {
    captures.name(name)?.as_str().parse().ok()
}

fn month(captures: &Captures) -> Option<i64> {
    let Some(month) = captures.name("m") else {
        return Some(number(captures, "quarter").map_or(1, |quarter| 3 * quarter - 2));
    };
    let named = (1..).zip(MONTHS).find(|(_, name)| month.as_str().starts_with(name));
    named.map(|(number, _)| number).or(number(captures, "m"))
}

fn clock(captures: &Captures) -> Option<i128> {
    let (mut seconds, mut last_unit) = (0, 0);
    for (name, unit, max) in [("hours", 3600, 24), ("minutes", 60, 60), ("seconds", 1, 60)] {
        if let Some(count) = number(captures, name) {
            seconds += Some(count).filter(|count| *count <= max)? * unit;
            last_unit = unit;
        }
    }
    if let Some(half) = captures.name("half").filter(|_| seconds < 13 * 3600) {
        seconds = seconds % 43_200 + if half.as_str() == "pm" { 43_200 } else { 0 };
    }
    let digits = captures.name("fraction").map_or("", |digits| digits.as_str());
    let fraction: i128 = format!("{digits:0<9.9}").parse().ok()?;
    Some(i128::from(seconds) * SECOND + fraction * i128::from(last_unit))
}

/// Nanoseconds east of UTC. In `UTC+1` the sign is POSIX's, as pandas takes it.
fn zone(captures: &Captures) -> i128 {
    let part = |name| i128::from(number(captures, name).unwrap_or(0));
    let is_negative = captures.name("sign").is_some_and(|sign| sign.as_str() == "-");
    let sign = if is_negative != captures.name("utc").is_some() { -1 } else { 1 };
    sign * (part("zone_hours") * 3600 + part("zone_minutes") * 60) * SECOND
}

fn warning(captures: &Captures) -> Option<String> {
    if let Some(words) = captures.name("ignored") {
        return Some(format!("'{}' is ignored and the time is taken as UTC", words.as_str()));
    }
    (captures.name("utc").is_some() && zone(captures) != 0)
        .then(|| "an offset after UTC counts westwards, as in POSIX and pandas".to_owned())
}

/// Prints ISO 8601. The clock must lie within the day.
impl fmt::Display for Date {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { year, month, day, clock } = *self;
        let (sign, seconds) = (if year < 0 { "-" } else { "" }, clock / SECOND);
        write!(f, "{sign}{:04}-{month:02}-{day:02}", year.abs())?;
        write!(f, "T{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        match clock % SECOND {
            0 => Ok(()),
            fraction if fraction % 1000 == 0 => write!(f, ".{:06}", fraction / 1000),
            fraction => write!(f, ".{fraction:09}"),
        }
    }
}
