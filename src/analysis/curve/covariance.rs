//! The weights of all that a fit measures, from their covariance without autocorrelation.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::analysis::fingerprint::Fingerprint;
use crate::analysis::numerics::weights::{Weights, WeightsError};
use crate::observable::Observable;

/// The most measurements that are correlated with each other.
const MAX_CORRELATED: usize = 4096;

pub(super) struct Covariance {
    /// Sets of measurements that are independent of each other. The first has all that are on their own.
    blocks: Vec<(Vec<usize>, Weights)>,
    /// Whether no correlation has been left out.
    pub is_complete: bool,
}

/// Why measurements have no weights. The numbers are those of measurements.
pub(super) enum Flaw {
    NoError(usize),
    Twice(usize),
    Singular(usize),
    Other(String),
}

/// Groups some measurements so that those of different groups share no source.
fn independent_groups(measured: &[&Observable], range: Range<usize>) -> Vec<Vec<usize>> {
    fn root(leaders: &mut [usize], mut at: usize) -> usize {
        while leaders[at] != at {
            (leaders[at], at) = (leaders[leaders[at]], leaders[at]);
        }
        at
    }
    let (mut leaders, mut first_of_source) = (Vec::from_iter(0..measured.len()), HashMap::new());
    for at in range.clone() {
        for part in measured[at].parts() {
            let first = root(&mut leaders, *first_of_source.entry(&part.source).or_insert(at));
            let own = root(&mut leaders, at);
            leaders[own.max(first)] = own.min(first);
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    range.for_each(|at| groups.entry(root(&mut leaders, at)).or_default().push(at));
    groups.into_values().collect()
}

impl Covariance {
    /// Only the measurements in `correlated` are taken to be so.
    pub fn new(
        measured: &[&Observable],
        correlated: Range<usize>,
        svdcut: Option<f64>,
    ) -> Result<Self, Flaw> {
        let mut shared = independent_groups(measured, 0..measured.len())
            .into_iter()
            .filter(|group| group.len() > 1);
        let is_complete = shared.all(|group| group.iter().all(|at| correlated.contains(at)));
        let (singles, groups): (Vec<_>, Vec<_>) = independent_groups(measured, correlated.clone())
            .into_iter()
            .partition(|group| group.len() == 1);
        let alone =
            (0..measured.len()).filter(|at| !correlated.contains(at)).chain(singles.concat());
        let mut blocks = vec![block(measured, alone.collect(), false, None)?];
        for members in groups {
            if members.len() > MAX_CORRELATED {
                return Err(Flaw::Other(format!(
                    "{} points are correlated, and a fit takes {MAX_CORRELATED}",
                    members.len()
                )));
            }
            blocks.push(block(measured, members, true, svdcut)?);
        }
        Ok(Self { blocks, is_complete })
    }

    /// The sets of measurements that are correlated with each other.
    pub fn correlated(&self) -> impl Iterator<Item = &[usize]> {
        self.blocks[1..].iter().map(|(members, _)| &members[..])
    }

    /// Turns residuals into numbers whose squares add up to `chi2`.
    pub fn weighted(&self, residuals: &[f64]) -> Vec<f64> {
        let of_block = |(members, weights): &(Vec<usize>, Weights)| {
            weights.apply(members.iter().map(|at| residuals[*at]).collect())
        };
        self.blocks.iter().flat_map(of_block).collect()
    }

    /// Each block with its part of some numbers that are in the order of the weighted residuals.
    fn split<'a>(
        &'a self,
        numbers: &'a [f64],
    ) -> impl Iterator<Item = (&'a [usize], &'a Weights, &'a [f64])> {
        self.blocks.iter().scan(numbers, |rest, (members, weights)| {
            Some((&members[..], weights, rest.split_off(..members.len())?))
        })
    }

    /// Turns a quantity's slopes by the weighted residuals into those by the measurements.
    pub fn by_measurements(&self, slopes: &[f64]) -> Vec<f64> {
        let mut result = vec![0.0; slopes.len()];
        for (members, weights, slopes) in self.split(slopes) {
            members
                .iter()
                .zip(weights.by_points(slopes))
                .for_each(|(at, slope)| result[*at] = slope);
        }
        result
    }

    /// Turns those slopes into zeros with the quantity's errors from the noise that `svdcut` has added. Each block's
    /// noise is a source, which is the same in any fit of its `measurements`.
    pub fn of_cut(
        &self,
        slopes: &[f64],
        measurements: &[f64],
        svdcut: Option<f64>,
    ) -> Vec<Observable> {
        let noise = |(members, weights, slopes): (&[usize], &Weights, &[f64])| {
            let data = Fingerprint::of_numbers(members.iter().map(|at| measurements[*at]));
            Observable::noise(
                &format!("svdcut {}", data.with(svdcut.map(f64::to_bits))),
                weights.of_cut(slopes),
            )
        };
        self.split(slopes).skip(1).map(noise).collect()
    }
}

fn block(
    measured: &[&Observable],
    members: Vec<usize>,
    is_correlated: bool,
    svdcut: Option<f64>,
) -> Result<(Vec<usize>, Weights), Flaw> {
    if is_correlated {
        Observable::check_sources(members.iter().map(|at| measured[*at])).map_err(Flaw::Other)?;
    }
    let values = Vec::from_iter(members.iter().map(|at| measured[*at].value));
    let covariance = |i: usize, j: usize| {
        measured[members[i]].plain_covariance(measured[members[j]]).unwrap_or(f64::NAN)
    };
    match Weights::new(&values, covariance, is_correlated, svdcut) {
        Ok(weights) => Ok((members, weights)),
        Err(WeightsError::NoError(at)) => Err(Flaw::NoError(members[at])),
        Err(WeightsError::Copies(at, _)) => Err(Flaw::Twice(members[at])),
        Err(WeightsError::Singular) => Err(Flaw::Singular(members[0])),
    }
}
