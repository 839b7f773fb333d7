//! Reads text without a header, whose columns the user numbers.

use std::collections::{BTreeMap, HashMap};

use super::{ElementSeries, ForeignOptions, MatrixElement, Operator};
use crate::errors::suggestion;
use crate::formats::text::{
    check_end, data_lines, delimiter_of, is_comment, parse_float, parse_index, shows_decimal_comma,
    split,
};

const NAMES: [&str; 8] =
    ["mc_time", "t", "time", "correlation", "internal1", "internal2", "channel", "replica"];

/// Where each named column is, from 0.
struct ColumnPositions(HashMap<String, usize>);

impl ColumnPositions {
    fn new(given: &BTreeMap<String, String>) -> Result<Self, String> {
        let mut positions = HashMap::new();
        for (name, number) in given {
            let name = name.to_lowercase().replace("operator", "internal");
            if !NAMES.contains(&name.as_str()) {
                let (hint, known) = (suggestion(&name, NAMES), NAMES.join(", "));
                return Err(format!("columns names '{name}'.{hint} It takes: {known}"));
            }
            let position = number.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
            let position = position
                .ok_or_else(|| format!("columns gives {name} as '{number}'; they count from 1"))?;
            if positions.values().any(|other| *other == position) {
                return Err(format!("columns gives column {number} two names"));
            }
            positions.insert(name, position);
        }
        let has = |name| positions.contains_key(name);
        if !has("correlation") || has("t") && has("time") || has("internal1") != has("internal2") {
            return Err(
                "columns needs correlation, not both t and time, and both operators or none"
                    .to_owned(),
            );
        }
        Ok(Self(positions))
    }

    /// Parses a line's fields as a series of one value.
    fn row(&self, fields: &[&str], decimal_comma: bool) -> Result<ElementSeries, String> {
        if let Some((name, position)) =
            self.0.iter().filter(|column| *column.1 >= fields.len()).min()
        {
            return Err(format!(
                "{name} is column {}, but there are only {}",
                position + 1,
                fields.len()
            ));
        }
        let field = |name: &str| self.0.get(name).map(|position| fields[*position]);
        let index = |name: &str| {
            field(name)
                .map(|text| {
                    parse_index(text, decimal_comma).map_err(|cause| format!("{name}: {cause}"))
                })
                .transpose()
        };
        let operator = |name: &str| index(name).map(|number| Operator::Number(number.unwrap_or(1)));
        let time = index("t")?.or(index("time")?.map(|time| time.saturating_sub(1)));
        Ok(ElementSeries {
            element: MatrixElement {
                channel: field("channel").map(str::to_owned),
                operators: [operator("internal1")?, operator("internal2")?],
            },
            replica: field("replica").map(str::to_owned),
            bins: index("mc_time")?.map(|bin| vec![bin]),
            times: vec![time.unwrap_or(0)],
            values: vec![parse_float(field("correlation").unwrap_or_default(), decimal_comma)?],
        })
    }
}

/// Gathers the lines into series. Without `mc_time`, a configuration ends where a time comes again.
pub(super) fn parse(text: &[u8], options: &ForeignOptions) -> Result<Vec<ElementSeries>, String> {
    let positions = ColumnPositions::new(options.columns.as_ref().unwrap_or(&BTreeMap::new()))?;
    let lines = || data_lines(text, is_comment);
    let Some((first, line)) = lines().next() else { return Ok(Vec::new()) };
    let delimiter = delimiter_of(&line);
    let width = split(&line, delimiter).len();
    let decimal_comma = lines()
        .take(100)
        .any(|(_, line)| split(&line, delimiter).into_iter().any(shows_decimal_comma));
    let (mut series, mut latest, mut first_lines) =
        (Vec::<ElementSeries>::new(), HashMap::new(), Vec::new());
    for (number, line) in lines() {
        let fields = split(&line, delimiter);
        if fields.is_empty() {
            continue;
        } else if fields.len() != width {
            return Err(format!(
                "the file is ragged: line {number} has {} columns, but line {first} has {width}",
                fields.len()
            ));
        }
        let row = positions
            .row(&fields, decimal_comma)
            .map_err(|cause| format!("line {number}: {cause}"))?;
        let key = (row.element.clone(), row.replica.clone(), row.bins.clone());
        let continues =
            |at: &usize| row.bins.is_some() || !series[*at].times.contains(&row.times[0]);
        match latest.get(&key).copied().filter(continues) {
            Some(at) => {
                series[at].times.extend(row.times);
                series[at].values.extend(row.values);
            }
            None => {
                latest.insert(key, series.len());
                series.push(row);
                first_lines.push(number);
            }
        }
    }
    if positions.0["correlation"] + 1 == width {
        check_end(text, lines())?;
    }
    check_same_times(&series, &first_lines).map(|()| series)
}

/// Fails unless the configurations that are told apart by their times all have the same. After a lost line, each
/// would take a value of the next.
fn check_same_times(series: &[ElementSeries], first_lines: &[usize]) -> Result<(), String> {
    let mut expected = HashMap::new();
    for (series, line) in series.iter().zip(first_lines).filter(|(series, _)| series.bins.is_none())
    {
        let (times, first) =
            *expected.entry((&series.element, &series.replica)).or_insert((&series.times, line));
        if *times != series.times {
            return Err(format!(
                "the configuration from line {line} has other times than that from line {first}. Is a line lost? If the file numbers its configurations, name that column mc_time"
            ));
        }
    }
    Ok(())
}
