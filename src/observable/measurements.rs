//! Makes observables from measurements along chains, and from resamples.

use std::collections::BTreeMap;

use super::gamma::warn_of_strays;
use super::{Chain, Configurations, Kind, Observable, Part, ResamplingMethod, mean};

/// Values that are being collected, each with its `mc_time` or the number of its sample. Labels that come
/// in even steps take no memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Series {
    values: Vec<f64>,
    first: i64,
    step: i64,
    /// The label that would go on with the even steps.
    next: Option<i64>,
    /// All labels, once the steps have been uneven.
    listed: Vec<i64>,
}

impl Series {
    pub fn with_capacity(len: usize) -> Self {
        Self { values: Vec::with_capacity(len), ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, label: i64, value: f64) {
        if self.next == Some(label) {
            self.next = label.checked_add(self.step);
        } else {
            self.note_unexpected(label);
        }
        self.values.push(value);
    }

    fn note_unexpected(&mut self, label: i64) {
        match (self.values.len(), label.checked_sub(self.first)) {
            (0, _) => self.first = label,
            (1, Some(step @ 1..)) => (self.step, self.next) = (step, label.checked_add(step)),
            _ => {
                if self.listed.is_empty() {
                    self.listed = self.even_labels().iter().collect();
                }
                self.listed.push(label);
                self.next = None;
            }
        }
    }

    fn even_labels(&self) -> Configurations {
        Configurations::Even { first: self.first, step: self.step, len: self.values.len() }
    }

    pub fn pairs(&self) -> impl Iterator<Item = (i64, f64)> {
        let even = self.even_labels();
        let label = move |at: usize| self.listed.get(at).copied().unwrap_or_else(|| even.at(at));
        (0..self.values.len()).map(label).zip(self.values.iter().copied())
    }

    /// Adds values whose labels rise by `step` from `first` on.
    #[inline]
    pub fn extend(&mut self, first: i64, step: i64, values: impl ExactSizeIterator<Item = f64>) {
        let next = step.checked_mul(values.len() as i64).and_then(|span| first.checked_add(span));
        if self.next == Some(first) && self.step == step && next.is_some() {
            self.next = next;
            self.values.extend(values);
        } else {
            let labels = (0..).map(|at: i64| first.wrapping_add(step.wrapping_mul(at)));
            labels.zip(values).for_each(|(label, value)| self.push(label, value));
        }
    }

    pub fn append(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else if other.listed.is_empty() {
            self.extend(other.first, other.step, other.values.into_iter());
        } else {
            other.pairs().for_each(|(label, value)| self.push(label, value));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// The labels in rising order, with their values. The error is a label that is there twice.
    fn into_sorted(self) -> Result<(Configurations, Vec<f64>), i64> {
        if self.listed.is_empty() {
            return Ok((self.even_labels(), self.values));
        }
        let mut pairs = Vec::from_iter(self.pairs());
        pairs.sort_by_key(|(label, _)| *label);
        let (labels, values): (Vec<_>, Vec<_>) = pairs.into_iter().unzip();
        match labels.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(pair[0]),
            None => Ok((Configurations::new(labels), values)),
        }
    }
}

/// The names of an ensemble and a replica, of which either may be written in pyerrors' way, as
/// `ensemble|replica`.
pub(crate) fn split_name<'a>(ensemble: &'a str, replica: &'a str) -> (&'a str, &'a str) {
    match (ensemble.split_once('|'), replica.strip_prefix(ensemble)) {
        (Some(both), _) if replica.is_empty() || replica == ensemble => both,
        (_, Some("")) => (ensemble, ""),
        (_, rest) => (ensemble, rest.and_then(|rest| rest.strip_prefix('|')).unwrap_or(replica)),
    }
}

/// Subtracts the values' mean from them, and returns it.
fn centre(values: &mut [f64]) -> f64 {
    let mean = mean(values);
    values.iter_mut().for_each(|value| *value -= mean);
    mean
}

impl Observable {
    /// Stands for a number of counted bins that is not known, and so is taken from the last `mc_time`.
    pub const OWN_COUNT: i64 = 0;

    /// The mean of an ensemble's measurements, which are given by replica; `None` if there is none.
    /// `counted` is the number of bins of the files, if `mc_time` only counts them.
    pub fn mean_of<'a>(
        ensemble: &str,
        replicas: impl IntoIterator<Item = (&'a str, Series)>,
        counted: Option<i64>,
    ) -> Result<Option<Self>, String> {
        let mut by_name = BTreeMap::<_, Series>::new();
        for (replica, series) in replicas.into_iter().filter(|(_, series)| !series.is_empty()) {
            by_name.entry(replica).or_default().append(series);
        }
        let mut chains = Vec::new();
        for (replica, series) in by_name {
            let (configurations, mut deltas) = series.into_sorted().map_err(|twice| {
                format!(
                    "mc_time {twice} has more than one value, so a configuration is measured twice. Filter or GROUP BY the other indices, or give the replica as a further argument"
                )
            })?;
            chains.push((replica, configurations, centre(&mut deltas), deltas));
        }
        let count: usize = chains.iter().map(|(.., deltas)| deltas.len()).sum();
        let share = |deltas: &Vec<f64>| deltas.len() as f64 / count as f64;
        let value: f64 = chains.iter().map(|(_, _, mean, deltas)| share(deltas) * mean).sum();
        let parts = chains.into_iter().map(|(replica, configurations, mean, deltas)| {
            let (offset, last) = (mean - value, configurations.at(deltas.len() - 1));
            let counted = counted.map(|bins| if bins == Self::OWN_COUNT { last } else { bins });
            let chain = Chain { replica: replica.into(), configurations, offset, counted };
            Part { source: ensemble.into(), kind: Kind::Chain(chain), deltas: deltas.into() }
        });
        let observable = Self::new(value, parts.collect())?;
        let chains = observable.parts.iter().filter_map(Part::chain);
        chains.for_each(|chain| warn_of_strays(&chain.configurations));
        Ok((count > 0).then_some(observable))
    }

    /// A quantity from its samples, which count from 1. Sample 0 is its value; without one, that is their
    /// mean.
    pub fn of_samples(
        ensemble: &str,
        method: ResamplingMethod,
        samples: Series,
    ) -> Result<Self, String> {
        let (numbers, mut deltas) = samples.into_sorted().map_err(|twice| {
            format!("sample {twice} has more than one value. Filter or GROUP BY the other indices")
        })?;
        let central = (numbers.iter().next() == Some(0)).then(|| deltas.remove(0));
        let numbers = numbers.iter().skip(usize::from(central.is_some()));
        match (1..).zip(numbers).find(|(expected, number)| expected != number) {
            Some((_, number @ ..0)) => return Err(format!("sample {number} is negative")),
            Some((expected, _)) => return Err(format!("sample {expected} is missing or NULL")),
            None if deltas.len() < 2 => {
                return Err(format!(
                    "a {} has at least two samples beside sample 0",
                    method.name()
                ));
            }
            None => {}
        }
        let mean = centre(&mut deltas);
        let part =
            Part { source: ensemble.into(), kind: Kind::Samples(method), deltas: deltas.into() };
        Self::new(central.unwrap_or(mean), vec![part])
    }
}
