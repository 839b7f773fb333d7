//! Reads pyerrors' JSON: the means of some observables, and each configuration's deviations from them.

use std::collections::{HashMap, HashSet};

use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{ElementSeries, MatrixElement, Operator};
use crate::formats::correlator::probe::Probe;
use crate::formats::json;

#[derive(Deserialize)]
struct Document {
    #[serde(default)]
    description: Value,
    obsdata: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    layout: String,
    #[serde(default)]
    tag: Value,
    value: Vec<Number>,
    #[serde(default)]
    data: Vec<Ensemble>,
    #[serde(default)]
    cdata: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct Ensemble {
    id: String,
    replica: Vec<Replica>,
}

#[derive(Deserialize)]
struct Replica {
    name: String,
    /// Each row begins with its configuration's number.
    deltas: Vec<Vec<Number>>,
}

struct Number(f64);

impl<'a> Deserialize<'a> for Number {
    fn deserialize<D: Deserializer<'a>>(source: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(source)?;
        let number = if value.is_null() { Some(f64::NAN) } else { json::float(&value) };
        number
            .map(Self)
            .ok_or_else(|| D::Error::custom(format!("expected a number, found {value}")))
    }
}

pub(super) fn looks_like_pyerrors(start: &[u8]) -> bool {
    [&b"\"obsdata\""[..], b"\"pyerrors"]
        .iter()
        .any(|word| memchr::memmem::find(start, word).is_some())
}

/// Parses a document. If it has several entries, each is a channel, named by its key in a dictionary, by
/// its tag, or else by its number.
pub(super) fn parse(text: &[u8]) -> Result<Vec<ElementSeries>, String> {
    let Document { description, obsdata: entries } = json::parse_as(text)?;
    let mut keys = HashMap::new();
    find_keys(&description["OBSDICT"], "", &mut keys);
    let tags: Vec<_> = entries.iter().filter_map(|entry| tag_of(&entry.tag)).collect();
    let has_tags = tags.iter().collect::<HashSet<_>>().len() == entries.len();
    let mut all_series = Vec::new();
    for (number, entry) in entries.iter().enumerate() {
        let channel = if has_tags { tags[number].to_owned() } else { number.to_string() };
        let series = entry.series(keys.remove(&number).or((entries.len() > 1).then_some(channel)));
        all_series.extend(series.map_err(|cause| format!("entry {number} of obsdata: {cause}"))?);
    }
    Ok(all_series)
}

/// Finds the path of keys to each entry of a dictionary, in which a text such as `DICTOBS3` stands for an entry.
fn find_keys(item: &Value, path: &str, keys: &mut HashMap<usize, String>) {
    let below = |key: &dyn std::fmt::Display| {
        if path.is_empty() { key.to_string() } else { format!("{path}/{key}") }
    };
    match item {
        Value::Object(items) => {
            items.iter().for_each(|(key, item)| find_keys(item, &below(key), keys))
        }
        Value::Array(items) => {
            items.iter().zip(0_usize..).for_each(|(item, key)| find_keys(item, &below(&key), keys))
        }
        _ => {
            let number = item.as_str().and_then(|text| text.strip_prefix("DICTOBS")?.parse().ok());
            keys.extend(number.map(|number| (number, path.to_owned())));
        }
    }
}

/// The text of an entry's tag. A `Corr` keeps its own tag last in a list.
fn tag_of(tag: &Value) -> Option<&str> {
    let list = tag.get("tag").unwrap_or(tag);
    list.as_array()
        .and_then(|tags| tags.last())
        .unwrap_or(list)
        .as_str()
        .filter(|tag| *tag != "None")
}

impl Entry {
    /// The numbers of times and of operators.
    fn shape(&self) -> Result<(usize, usize), String> {
        let lens = self.layout.split(',').map(str::trim).filter(|len| !len.is_empty());
        let lens: Vec<usize> = lens.map(|len| len.parse().unwrap_or(0)).collect();
        let (times, operators) = match lens[..] {
            [] => (1, 1),
            [times] | [times, 1] => (times, 1),
            [rows, columns] if rows == columns => (1, rows),
            [times, rows, columns] if rows == columns => (times, rows),
            _ => {
                return Err(format!(
                    "the layout '{}' is neither times nor square matrices",
                    self.layout
                ));
            }
        };
        match operators.checked_mul(operators).and_then(|cells| cells.checked_mul(times)) {
            Some(cells @ 1..) if cells == self.value.len() => Ok((times, operators)),
            _ => Err(format!(
                "the layout '{}' does not fit its {} values",
                self.layout,
                self.value.len()
            )),
        }
    }

    fn series(&self, channel: Option<String>) -> Result<Vec<ElementSeries>, String> {
        let ([ensemble], []) = (&self.data[..], &self.cdata[..]) else {
            let ids = Vec::from_iter(self.data.iter().map(|ensemble| ensemble.id.as_str()));
            return Err(match ids[..] {
                [only] => format!(
                    "its error comes not only from the ensemble {only}, but also from inputs such as a renormalisation constant, and that part would be lost. Save it without those factors"
                ),
                _ => format!(
                    "it has no measurements of its own: it depends on the ensembles [{}] and on {} covariance matrices",
                    ids.join(", "),
                    self.cdata.len()
                ),
            });
        };
        let (times, n) = self.shape()?;
        // A `Corr` has NaN for the times that it lacks.
        let is_there = |t: &usize| self.kind != "Corr" || !self.value[t * n * n].0.is_nan();
        let times: Vec<_> = (0..times).filter(is_there).collect();
        let mut all_series = Vec::new();
        for replica in ensemble.replica.iter().filter(|_| !times.is_empty()) {
            let bins = replica.bins(self.value.len())?;
            for (i, j) in (0..n).flat_map(|i| (0..n).map(move |j| (i, j))) {
                let cells = || times.iter().map(|t| (t * n + i) * n + j);
                let rows = replica.deltas.iter();
                all_series.push(ElementSeries {
                    element: MatrixElement {
                        channel: channel.clone(),
                        operators: [i, j].map(|index| Operator::Number(index as i32 + 1)),
                    },
                    replica: Some(replica.full_name(&ensemble.id)),
                    bins: Some(bins.clone()),
                    times: times.iter().map(|t| *t as i32).collect(),
                    values: rows
                        .flat_map(|row| cells().map(|at| self.value[at].0 + row[at + 1].0))
                        .collect(),
                });
            }
        }
        Ok(all_series)
    }
}

impl Replica {
    /// The name as `ensemble|replica`. Older files leave the bar out.
    fn full_name(&self, ensemble: &str) -> String {
        match self.name.strip_prefix(ensemble) {
            _ if self.name.contains('|') || self.name == ensemble => self.name.clone(),
            rest => format!("{ensemble}|{}", rest.unwrap_or(&self.name)),
        }
    }

    fn bins(&self, values: usize) -> Result<Vec<i32>, String> {
        let bin = |row: &Vec<Number>| match row.split_first() {
            Some((Number(bin), rest)) if rest.len() == values && f64::from(*bin as i32) == *bin => {
                Ok(*bin as i32)
            }
            _ => Err(format!(
                "replica '{}' is ragged: each row needs a whole number and {values} deviations",
                self.name
            )),
        };
        self.deltas.iter().map(bin).collect()
    }
}

/// Splits the series into several channels unless they are one observable on the replicas of one ensemble.
pub(super) fn split_channels(probes: &[Probe], files: &mut [Vec<ElementSeries>]) {
    split_by_file(probes, files);
    split_by_ensemble(files);
}

impl ElementSeries {
    /// The name of the series' ensemble, which is its replica's name up to a bar.
    fn ensemble(&self) -> String {
        self.replica.iter().flat_map(|name| name.split('|').next()).collect()
    }

    fn prefix_channel(&mut self, name: &str) {
        let channel = self.element.channel.as_ref();
        self.element.channel =
            Some(channel.map_or(name.to_owned(), |inner| format!("{name}/{inner}")));
    }
}

fn split_by_ensemble(files: &mut [Vec<ElementSeries>]) {
    let mut first = HashMap::new();
    let is_mixed = files.iter().flatten().any(|series| {
        *first.entry(&series.element.channel).or_insert(series.ensemble()) != series.ensemble()
    });
    for series in files.iter_mut().flatten().filter(|_| is_mixed) {
        series.prefix_channel(&series.ensemble());
    }
}

/// Gives each file its own channel if files share configurations, since they then hold different
/// observables, or if only some have channels.
fn split_by_file(probes: &[Probe], files: &mut [Vec<ElementSeries>]) {
    let mut seen = HashSet::new();
    let firsts = files.iter().flatten().map(|series| {
        (&series.element, &series.replica, series.bins.as_ref().and_then(|bins| bins.first()))
    });
    let has_channels = |series: &Vec<ElementSeries>| series[0].element.channel.is_some();
    if firsts.into_iter().all(|key| seen.insert(key))
        && files.iter().all(|series| has_channels(series) == has_channels(&files[0]))
    {
        return;
    }
    let stem = |probe: &Probe| {
        probe.place.file_name().trim_end_matches(".gz").trim_end_matches(".json").to_owned()
    };
    let are_distinct = probes.iter().map(stem).collect::<HashSet<_>>().len() == probes.len();
    for (probe, series) in probes.iter().zip(files) {
        let name = if are_distinct { stem(probe) } else { probe.place.to_string() };
        series.iter_mut().for_each(|series| series.prefix_channel(&name));
    }
}
