//! `read_observables`: each `Obs` of pyerrors' JSON as a row, with all its ensembles and inputs.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use datafusion::common::Result;

use super::document::{Covariance, Ensemble, Entry, Replica, named_entries};
use super::file_names;
use crate::formats::correlator::probe::probe_all;
use crate::formats::text::WholeText;
use crate::observable::{Chain, Configurations, Input, Kind, Observable, Part, column, split_name};
use crate::storage::{Location, Storage};

/// The columns of the indices of a list, an array, or the matrices of a `Corr`.
const INDICES: [&str; 6] = ["i", "j", "k", "l", "m", "n"];

struct Row {
    channel: Option<String>,
    t: Option<i32>,
    indices: Vec<i32>,
    value: Observable,
}

pub(crate) async fn read_observables(
    storage: &Storage,
    files: Vec<Location>,
) -> Result<RecordBatch> {
    let probes = probe_all(files).await;
    let (probes, mut rows) = (probes.into_iter().collect::<Result<Vec<_>>>()?, Vec::new());
    for (probe, file) in probes.iter().zip(file_names(&probes)) {
        let text = WholeText::read(probe, storage).await?;
        let found = rows_of_file(&text.bytes, (probes.len() > 1).then_some(file));
        rows.extend(found.map_err(|cause| probe.place.problem(cause))?);
    }
    let mut keys: Vec<(&str, ArrayRef)> = vec![
        ("channel", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.channel.as_ref())))),
        ("t", Arc::new(Int32Array::from_iter(rows.iter().map(|row| row.t)))),
    ];
    for (at, name) in INDICES.into_iter().enumerate() {
        let indices = rows.iter().map(|row| row.indices.get(at).copied());
        keys.push((name, Arc::new(Int32Array::from_iter(indices))));
    }
    keys.retain(|(_, column)| column.null_count() < column.len());
    let values = column::encode(&Vec::from_iter(rows.into_iter().map(|row| Some(row.value))));
    Ok(RecordBatch::try_from_iter(keys.into_iter().chain([("value", values)]))?)
}

fn rows_of_file(text: &[u8], file: Option<String>) -> Result<Vec<Row>, String> {
    let entries = named_entries(text).map_err(|cause| format!("is not pyerrors' JSON: {cause}"))?;
    let mut rows = Vec::new();
    for (number, (name, entry)) in entries.into_iter().enumerate() {
        let channel =
            file.clone().into_iter().chain(name).reduce(|file, name| format!("{file}/{name}"));
        let found = entry.rows(channel);
        rows.extend(found.map_err(|cause| format!("entry {number} of obsdata: {cause}"))?);
    }
    Ok(rows)
}

impl Entry {
    fn rows(&self, channel: Option<String>) -> Result<Vec<Row>, String> {
        let (mut lens, is_corr) = (self.lens(), self.kind == "Corr");
        let count = lens.iter().try_fold(1_usize, |count, len| count.checked_mul(*len));
        if count != Some(self.value.len()) || lens.len() > INDICES.len() {
            return Err(format!(
                "the layout '{}' does not fit its {} values, or has more than {} dimensions",
                self.layout,
                self.value.len(),
                INDICES.len()
            ));
        }
        lens.truncate(match lens[..] {
            [_] if self.kind == "Obs" => 0,
            [_, 1] if is_corr => 1,
            _ => lens.len(),
        });
        let mut rows = Vec::new();
        for (at, value) in self.observables()?.into_iter().enumerate() {
            let stride = |axis: usize| lens[axis + 1..].iter().product::<usize>();
            let mut indices = (0..lens.len()).map(|axis| (at / stride(axis) % lens[axis]) as i32);
            let t = is_corr.then(|| indices.next()).flatten();
            // A `Corr` has NaN for the times that it lacks.
            if !(is_corr && value.value.is_nan()) {
                rows.push(Row { channel: channel.clone(), t, indices: indices.collect(), value });
            }
        }
        Ok(rows)
    }

    fn observables(&self) -> Result<Vec<Observable>, String> {
        let count = self.value.len();
        let replicas = self.data.iter().flat_map(|ensemble| {
            ensemble.replica.iter().map(move |replica| replica.parts(ensemble, count))
        });
        let mut parts = vec![Vec::new(); count];
        for of_source in replicas.chain(self.cdata.iter().map(|inputs| inputs.parts(count))) {
            parts.iter_mut().zip(of_source?).for_each(|(parts, part)| parts.push(part));
        }
        self.value.iter().zip(parts).map(|(value, parts)| Observable::new(value.0, parts)).collect()
    }
}

impl Replica {
    /// Its part of each of `count` observables. The file's deviations are from the mean of all replicas.
    fn parts(&self, ensemble: &Ensemble, count: usize) -> Result<Vec<Part>, String> {
        let configurations =
            Configurations::new(self.bins(count)?.into_iter().map(i64::from).collect());
        let name = self.full_name(&ensemble.id);
        let (source, replica) = split_name(&ensemble.id, &name);
        let part = |at: usize| {
            let stored = || self.deltas.iter().map(|row| row[at + 1].0);
            let offset = stored().sum::<f64>() / self.deltas.len() as f64;
            let configurations = configurations.clone();
            let chain = Chain { replica: replica.into(), configurations, offset, counted: None };
            let deltas = stored().map(|delta| delta - offset).collect();
            Part { source: source.into(), kind: Kind::Chain(chain), deltas }
        };
        Ok((0..count).map(part).collect())
    }
}

impl Covariance {
    fn parts(&self, count: usize) -> Result<Vec<Part>, String> {
        if self.cov.is_empty() || self.grad.iter().any(|slopes| slopes.len() != count) {
            return Err(format!("the input '{}' needs a covariance, and {count} slopes", self.id));
        }
        let input =
            Input { covariance: self.cov.iter().map(|cov| cov.0).collect(), ..Input::default() };
        let part = |at: usize| Part {
            source: self.id.as_str().into(),
            kind: Kind::Input(input.clone()),
            deltas: self.grad.iter().map(|slopes| slopes[at].0).collect(),
        };
        Ok((0..count).map(part).collect())
    }
}
