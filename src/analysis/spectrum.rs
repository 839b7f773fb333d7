//! The GEVP of an ensemble, in two passes over its values.
//!
//! The first gives the mean matrix, and so the vectors. The second projects each bin on them. Being
//! linear, the projection can come before the jackknife, so no sample of the matrix is ever made.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use faer::{ColRef, Mat};

use super::doubts::VACUUM_ADVICE;
use super::ensemble::{Ensemble, require_finite};
use super::numerics::gevp::Basis;
use super::numerics::jackknife;
use super::passes::Pass;
use super::vacuum::Vacuum;
use crate::grid::position_of;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub t0: i64,
    /// `None` solves at each `t > t0`.
    pub ts: Option<i64>,
    pub states: usize,
    pub cutoff: Option<f64>,
    /// A fit knows better than the GEVP whether a state decays.
    pub is_fitted: bool,
}

/// For each separation that has any, the jackknife samples of one state's correlator.
pub(super) type Correlator = BTreeMap<i64, Vec<f64>>;

pub(super) struct Spectrum {
    pub c0: Mat<f64>,
    /// For each separation that was solved at, each state's vector.
    pub vectors: BTreeMap<i64, Vec<Vec<f64>>>,
    /// The sign of the correlators, which is a convention.
    sign: f64,
    settings: Settings,
}

impl Spectrum {
    pub async fn solve(
        ensemble: &Ensemble,
        vacuum: &Vacuum,
        settings: Settings,
        lt: Option<f64>,
    ) -> Result<Self> {
        let Settings { t0, ts, states, cutoff, is_fitted } = settings;
        let (n, times) = (ensemble.operators.len(), &ensemble.times);
        let last = times[times.len() - 1] - 1;
        let slice = |name: &str, t: i64| {
            position_of(times, t + 1).ok_or_else(|| match times[0] - 1 {
                first if (first..last).contains(&t) => {
                    exec_datafusion_err!("{name} = {t} is missing from the data")
                }
                first => exec_datafusion_err!(
                    "{name} = {t} lies outside the data, which has t = {first} to {last}"
                ),
            })
        };
        let reference = slice("t0", t0)?;
        let solved: Vec<_> = if let Some(ts) = ts {
            vec![slice("ts", ts)?]
        } else {
            (reference + 1..times.len()).collect()
        };
        if solved.is_empty() {
            return exec_err!("the data has no t beyond t0 = {t0}");
        }

        let sums = Pass::Total.run(ensemble).await?;
        require_finite(sums.iter(), "correlators")?;
        let count = (ensemble.groups() * ensemble.rebin) as f64;
        let mean = |i: usize, j: usize, t: usize| sums[(i * n + j) * times.len() + t] / count;
        let sign = if (0..n).all(|i| mean(i, i, reference) < 0.0) { -1.0 } else { 1.0 };
        let matrix = |t| {
            Mat::from_fn(n, n, |i, j| {
                sign * ((mean(i, j, t) + mean(j, i, t)) / 2.0 - vacuum.0[i][0] * vacuum.0[j][0])
            })
        };

        let c0 = matrix(reference);
        let basis = Basis::new(&c0, cutoff).ok_or_else(|| {
            exec_datafusion_err!("C(t0) is not positive definite at t0 = {t0}. Try cutoff => 1e-6, fewer operators or a smaller t0; with VEVs, check that vev_norm is not too small")
        })?;
        if cutoff.is_some_and(|cutoff| basis.least < -cutoff) {
            log::warn!(
                "C(t0) has a negative eigenvalue of {:.1e} times its largest, more than cutoff allows for noise. Raise cutoff, or check vev_norm",
                basis.least
            );
        }
        if states > basis.len() {
            return exec_err!(
                "states is {states}, but the basis has only {} directions",
                basis.len()
            );
        }
        let mut vectors = BTreeMap::new();
        for slice in solved {
            let (t, modes) = (
                times[slice] - 1,
                basis
                    .solve(&matrix(slice), states)
                    .map_err(|cause| exec_datafusion_err!("{cause}"))?,
            );
            // Stored separations reach half the period at least, if the period itself is unknown.
            let period = lt.unwrap_or(2.0 * last as f64);
            let is_flat = |ratio: f64, steps: i64| -ratio.ln() / steps as f64 * period < 1.0;
            // A correlator may rise next to its source, and decay later.
            let never_decays = || {
                let vector = ColRef::from_slice(&modes[0].1);
                let at = |slice: usize| vector.transpose() * matrix(slice) * vector;
                (slice + 1..times.len())
                    .all(|next| is_flat(at(next) / at(slice), times[next] - times[slice]))
            };
            if vectors.is_empty() && !is_fitted && is_flat(modes[0].0, t - t0) && never_decays() {
                log::warn!(
                    "state 0 does not decay (m * lt < 1), and is probably the vacuum. {VACUUM_ADVICE}"
                );
            }
            vectors.insert(t, modes.into_iter().map(|(_, vector)| vector).collect());
        }
        Ok(Self { c0, vectors, sign, settings })
    }

    /// `v' C(t) v` for each state, with the vectors fixed across samples.
    pub async fn project(&self, ensemble: &Ensemble, vacuum: &Vacuum) -> Result<Vec<Correlator>> {
        let (n, times, groups, states) =
            (ensemble.operators.len(), &ensemble.times, ensemble.groups(), self.settings.states);
        let at = |time: &i64| self.vectors.get(&self.settings.ts.unwrap_or(time - 1));
        let of_state = |state: usize| {
            (0..n)
                .flat_map(|i| {
                    times.iter().map(move |time| at(time).map_or(0.0, |vectors| vectors[state][i]))
                })
                .collect()
        };
        let sums =
            Pass::Project(Arc::new((0..states).map(of_state).collect())).run(ensemble).await?;

        let correlator = |state: usize| {
            let slices = times
                .iter()
                .enumerate()
                .filter_map(|(slice, time)| Some((slice, time - 1, &at(time)?[state])));
            let samples = slices.map(|(slice, t, vector)| {
                let of_group = |group: usize| {
                    sums[(group * states + state) * times.len() + slice] / ensemble.rebin as f64
                };
                let overlap = |sample: usize| {
                    vector.iter().zip(&vacuum.0).map(|(part, vev)| part * vev[sample]).sum::<f64>()
                };
                let raw = jackknife::samples((0..groups).map(of_group));
                (
                    t,
                    raw.into_iter()
                        .enumerate()
                        .map(|(sample, raw)| self.sign * (raw - overlap(sample).powi(2)))
                        .collect(),
                )
            });
            samples.collect()
        };
        Ok((0..states).map(correlator).collect())
    }
}
