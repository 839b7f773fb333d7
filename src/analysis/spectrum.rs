//! The GEVP of an ensemble, in two passes over its values.
//!
//! The first gives the mean matrix, and so the vectors. The second projects each bin on them. Being
//! linear, the projection can come before the jackknife, so no sample of the matrix is ever made.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use faer::Mat;

use super::ensemble::{Ensemble, Visitor, position, require_finite};
use super::numerics::gevp::Basis;
use super::numerics::jackknife;
use super::vacuum::Vacuum;
use crate::grid::Meter;
use crate::query::meter::StatementMeter;

/// The most bytes that the threads' own copies of the mean matrix take.
const MAX_SUM_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub t0: i64,
    /// `None` solves at each `t > t0`.
    pub ts: Option<i64>,
    pub states: usize,
    pub cutoff: Option<f64>,
}

/// For each separation that has any, the jackknife samples of one state's correlator.
pub(super) type Correlator = BTreeMap<i64, Vec<f64>>;

pub(super) struct Spectrum {
    pub c0: Mat<f64>,
    /// For each separation that was solved at, each state's vector.
    pub vectors: BTreeMap<i64, Vec<Vec<f64>>>,
    settings: Settings,
}

/// Adds up all bins; or, with a `stride`, each group by itself.
pub(super) struct Sums {
    pub sums: Vec<f64>,
    pub stride: usize,
}

impl Visitor for Sums {
    fn visit(&mut self, group: usize, offset: usize, values: &[f64]) {
        self.sums[group * self.stride + offset..]
            .iter_mut()
            .zip(values)
            .for_each(|(sum, value)| *sum += value);
    }
}

impl Spectrum {
    pub async fn solve(
        ensemble: &Ensemble,
        vacuum: &Vacuum,
        settings: Settings,
        lt: Option<f64>,
    ) -> Result<Self> {
        let Settings { t0, ts, states, cutoff } = settings;
        let (n, times) = (ensemble.operators.len(), &ensemble.times);
        let last = times[times.len() - 1] - 1;
        let slice = |name: &str, t: i64| {
            position(times, t + 1).ok_or_else(|| {
                exec_datafusion_err!(
                    "{name} = {t} lies outside the data, which has t = {} to {last}",
                    times[0] - 1
                )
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

        let cells = n * ensemble.row_len();
        let threads = (MAX_SUM_BYTES / (8 * cells))
            .clamp(1, ensemble.state.config().target_partitions().max(1));
        let _held =
            StatementMeter::new(&ensemble.state, None).reserve_if_large(8 * cells * threads)?;
        let parts =
            ensemble.visit(0..n, threads, || Sums { sums: vec![0.0; cells], stride: 0 }).await?;
        require_finite(parts.iter().flat_map(|part| &part.sums), "correlators")?;
        let count = (ensemble.groups() * ensemble.rebin) as f64;
        let mean = |i: usize, j: usize, t: usize| {
            parts.iter().map(|part| part.sums[(i * n + j) * times.len() + t]).sum::<f64>() / count
        };
        let matrix = |t| {
            Mat::from_fn(n, n, |i, j| {
                (mean(i, j, t) + mean(j, i, t)) / 2.0 - vacuum.0[i][0] * vacuum.0[j][0]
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
            if vectors.is_empty()
                && -modes[0].0.ln() / (t - t0) as f64 * lt.unwrap_or(2.0 * last as f64) < 1.0
            {
                log::warn!(
                    "state 0 does not decay (m * lt < 1), and is probably the vacuum. Pass the vev table, or check that vev_norm is not too large"
                );
            }
            vectors.insert(t, modes.into_iter().map(|(_, vector)| vector).collect());
        }
        Ok(Self { c0, vectors, settings })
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
        let vectors: Arc<Vec<Vec<f64>>> = Arc::new((0..states).map(of_state).collect());
        let new = || Projection {
            vectors: vectors.clone(),
            row: vec![0.0; times.len()],
            sums: vec![0.0; groups * states * times.len()],
        };
        let parts = ensemble.visit(0..n, usize::MAX, new).await?;

        let correlator = |state: usize| {
            let slices = times
                .iter()
                .enumerate()
                .filter_map(|(slice, time)| Some((slice, time - 1, &at(time)?[state])));
            let samples = slices.map(|(slice, t, vector)| {
                let of_group = |group: usize| {
                    parts
                        .iter()
                        .map(|part| part.sums[(group * states + state) * times.len() + slice])
                        .sum::<f64>()
                        / ensemble.rebin as f64
                };
                let overlap = |sample: usize| {
                    vector.iter().zip(&vacuum.0).map(|(part, vev)| part * vev[sample]).sum::<f64>()
                };
                let raw = jackknife::samples((0..groups).map(of_group));
                (
                    t,
                    raw.into_iter()
                        .enumerate()
                        .map(|(sample, raw)| raw - overlap(sample).powi(2))
                        .collect(),
                )
            });
            samples.collect()
        };
        Ok((0..states).map(correlator).collect())
    }
}

struct Projection {
    /// For each state, `[i][t]`.
    vectors: Arc<Vec<Vec<f64>>>,
    row: Vec<f64>,
    /// `[group][state][t]`
    sums: Vec<f64>,
}

impl Visitor for Projection {
    fn visit(&mut self, group: usize, offset: usize, values: &[f64]) {
        let (slices, row_len) = (self.row.len(), self.vectors[0].len());
        let sums = self.sums[group * self.vectors.len() * slices..].chunks_mut(slices);
        for (vector, sums) in self.vectors.iter().zip(sums) {
            if let [value] = values {
                let (i, within) = (offset / row_len, offset % row_len);
                sums[within % slices] +=
                    vector[i * slices + within % slices] * vector[within] * value;
                continue;
            }
            for (left, values) in
                vector.chunks(slices).skip(offset / row_len).zip(values.chunks(row_len))
            {
                self.row.fill(0.0);
                for (right, values) in vector.chunks_exact(slices).zip(values.chunks_exact(slices))
                {
                    self.row
                        .iter_mut()
                        .zip(right)
                        .zip(values)
                        .for_each(|((sum, right), value)| *sum += right * value);
                }
                sums.iter_mut()
                    .zip(left)
                    .zip(&self.row)
                    .for_each(|((sum, left), row)| *sum += left * row);
            }
        }
    }
}
