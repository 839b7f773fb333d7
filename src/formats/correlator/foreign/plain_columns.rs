//! Reads text without a header, whose columns the user numbers.

use std::collections::{BTreeMap, HashMap};

use super::{ElementSeries, ForeignOptions, MatrixElement, Operator, data_lines};
use crate::errors::suggestion;
use crate::formats::correlator::text::{parse_float, parse_index, split};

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
        if !has("correlation") || has("t") == has("time") || has("internal1") != has("internal2") {
            return Err("columns needs correlation, either t or time, and both operators or none"
                .to_owned());
        }
        Ok(Self(positions))
    }

    /// Parses a line's fields as a series of one value.
    fn row(&self, fields: &[&str]) -> Result<ElementSeries, String> {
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
                .map(|text| parse_index(text, false).map_err(|cause| format!("{name}: {cause}")))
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
            times: Vec::from_iter(time),
            values: vec![parse_float(field("correlation").unwrap_or_default(), false)?],
        })
    }
}

/// Gathers the lines into series. Without `mc_time`, a configuration ends where a time comes again.
pub(super) fn parse(text: &[u8], options: &ForeignOptions) -> Result<Vec<ElementSeries>, String> {
    let positions = ColumnPositions::new(options.columns.as_ref().unwrap_or(&BTreeMap::new()))?;
    let Some((first, line)) = data_lines(text).next() else { return Ok(Vec::new()) };
    let delimiter = [';', ',', '|'].into_iter().find(|delimiter| line.contains(*delimiter));
    let width = split(&line, delimiter).len();
    let (mut series, mut latest) = (Vec::<ElementSeries>::new(), HashMap::new());
    for (number, line) in data_lines(text) {
        let fields = split(&line, delimiter);
        if fields.is_empty() {
            continue;
        } else if fields.len() != width {
            return Err(format!(
                "the file is ragged: line {number} has {} columns, but line {first} has {width}",
                fields.len()
            ));
        }
        let row = positions.row(&fields).map_err(|cause| format!("line {number}: {cause}"))?;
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
            }
        }
    }
    Ok(series)
}
