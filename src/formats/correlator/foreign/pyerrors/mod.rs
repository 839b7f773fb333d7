//! Reads pyerrors' JSON as measurements: each is a mean plus a configuration's deviation from it.

mod document;
mod observables;

use std::collections::{HashMap, HashSet};

use self::document::{Entry, named_entries};
pub(crate) use self::observables::read_observables;
use super::{ElementSeries, MatrixElement, Operator};
use crate::formats::correlator::probe::Probe;

pub(super) fn looks_like_pyerrors(start: &[u8]) -> bool {
    [&b"\"obsdata\""[..], b"\"pyerrors"]
        .iter()
        .any(|word| memchr::memmem::find(start, word).is_some())
}

pub(super) fn parse(text: &[u8]) -> Result<Vec<ElementSeries>, String> {
    let mut all_series = Vec::new();
    for (number, (channel, entry)) in named_entries(text)?.into_iter().enumerate() {
        let series = entry.series(channel);
        all_series.extend(series.map_err(|cause| format!("entry {number} of obsdata: {cause}"))?);
    }
    Ok(all_series)
}

impl Entry {
    /// The numbers of times and of operators.
    fn shape(&self) -> Result<(usize, usize), String> {
        let (times, operators) = match self.lens()[..] {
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
                    "its error comes not only from the ensemble {only}, but also from inputs such as a renormalisation constant, and that part would be lost. read_observables reads it whole"
                ),
                _ => format!(
                    "it has no measurements of its own: it depends on the ensembles [{}] and on {} covariance matrices. read_observables reads it whole",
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
    for (name, series) in file_names(probes).into_iter().zip(files) {
        series.iter_mut().for_each(|series| series.prefix_channel(&name));
    }
}

/// The files' names without their endings, or their paths if those names are not distinct.
fn file_names(probes: &[Probe]) -> Vec<String> {
    let stem = |probe: &Probe| {
        probe.place.file_name().trim_end_matches(".gz").trim_end_matches(".json").to_owned()
    };
    let are_distinct = probes.iter().map(stem).collect::<HashSet<_>>().len() == probes.len();
    probes
        .iter()
        .map(|probe| if are_distinct { stem(probe) } else { probe.place.to_string() })
        .collect()
}
