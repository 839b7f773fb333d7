//! Solves the GEVP of an ensemble, in two passes over its values.
//!
//! The first gives the mean matrix, and so the vectors. The second projects each bin on them. Being
//! linear, the projection can come before the resampling, so no sample of the matrix is ever made,
//! unless each sample is to have vectors of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::Result;
use faer::{ColRef, Mat};

use super::correlator_data::CorrelatorData;
use super::ensemble::require_finite;
use super::matrices::Matrices;
use super::numerics::gevp::Basis;
use super::passes::Pass;
use super::timeslices::Timeslice;
use super::warnings;
use super::warnings::VACUUM_ADVICE;
use crate::observable::dot;
use crate::warnings::warning;

#[derive(Clone, Copy, Debug)]
pub(super) struct GevpSettings {
    pub t0: Option<i64>,
    /// `None` solves at `t0 + 1` for a fit, and otherwise at each `t > t0`.
    pub ts: Option<i64>,
    pub states: usize,
    pub cutoff: Option<f64>,
    /// Whether a fit follows, which knows better than the GEVP whether a state decays.
    pub is_fitted: bool,
}

/// For each separation that has any, the samples of one state's correlator.
pub(super) type Correlator = BTreeMap<i64, Vec<f64>>;

/// A result whose error is the fault of one choice of settings, and need not end a scan.
pub(super) type Tried<T> = Result<T, String>;

/// The sums over all bins, as `[i][j][t]`.
pub(super) struct Totals(Vec<f64>);

impl Totals {
    pub async fn load(data: &CorrelatorData) -> Result<Self> {
        let sums = Pass::Total.run(&data.ensemble).await?;
        require_finite(sums.iter(), "correlators").map(|()| Self(sums))
    }

    fn mean(&self, data: &CorrelatorData, i: usize, j: usize, at: usize) -> f64 {
        let ensemble = &data.ensemble;
        self.0[i * ensemble.row_len() + j * ensemble.times.len() + at]
            / (ensemble.group_count() * ensemble.rebin) as f64
    }

    fn matrix(&self, data: &CorrelatorData, slice: &Timeslice) -> Mat<f64> {
        let (n, vevs) = (data.ensemble.operators.len(), &data.vacuum.0);
        Mat::from_fn(n, n, |i, j| {
            slice.value(|at| {
                (self.mean(data, i, j, at) + self.mean(data, j, i, at)) / 2.0
                    - vevs[i][0] * vevs[j][0]
            })
        })
    }
}

/// A solved GEVP.
pub(super) struct Spectrum {
    pub c0: Mat<f64>,
    /// For each separation that was solved at, each state's vector.
    pub vectors: BTreeMap<i64, Vec<Vec<f64>>>,
    reference: Timeslice,
    /// The sign of the correlators, which is a convention.
    sign: f64,
    settings: GevpSettings,
}

impl GevpSettings {
    /// The separation `t0`, and those at which the vectors are found.
    fn slices(&mut self, data: &CorrelatorData) -> Tried<(Timeslice, Vec<Timeslice>)> {
        let t0 = self.t0.unwrap_or_else(|| data.times.default_t0(data.options.model, self.ts));
        let reference = data.times.named("t0", t0)?;
        self.ts = self.ts.or(self.is_fitted.then_some(t0 + 1));
        let solved = match self.ts {
            Some(ts) if ts <= t0 => {
                return Err(format!("ts must be larger than t0, which is {t0}"));
            }
            Some(ts) => vec![data.times.named("ts", ts)?],
            None => data.times.independent().filter(|slice| slice.t > t0).copied().collect(),
        };
        if solved.is_empty() {
            Err(format!("the data has no t beyond t0 = {t0}"))
        } else {
            Ok((reference, solved))
        }
    }

    fn basis(&self, c0: &Mat<f64>, t0: i64) -> Tried<Basis> {
        let basis = Basis::new(c0, self.cutoff).ok_or_else(|| {
            format!("C(t0) is not positive definite at t0 = {t0}. Try cutoff => 1e-6, fewer operators or a smaller t0; with VEVs, check that vev_norm is not too small")
        })?;
        match self.states > basis.len() {
            true => Err(format!(
                "states is {}, but the basis has only {} directions",
                self.states,
                basis.len()
            )),
            false => Ok(basis),
        }
    }
}

/// The sign of the model at `t`. Beyond the middle a `sinh` is negative, and the order of its eigenvalues
/// would be reversed.
fn orientation(data: &CorrelatorData, t: i64) -> f64 {
    data.options.shape().map_or(1.0, |shape| shape.sign(t as f64))
}

fn quadratic_form(vector: &[f64], matrix: &Mat<f64>) -> f64 {
    let vector = ColRef::from_slice(vector);
    vector.transpose() * matrix * vector
}

impl Spectrum {
    pub fn solve(
        data: &CorrelatorData,
        totals: &Totals,
        mut settings: GevpSettings,
    ) -> Tried<Self> {
        let (reference, solved) = settings.slices(data)?;
        let is_negative = |i: usize| reference.value(|at| totals.mean(data, i, i, at)) < 0.0;
        let sign = if (0..data.ensemble.operators.len()).all(is_negative) { -1.0 } else { 1.0 };
        let c0 = sign * totals.matrix(data, &reference);
        let basis = settings.basis(&c0, reference.t)?;
        if settings.cutoff.is_some_and(|cutoff| basis.least_eigenvalue < -cutoff) {
            warning!(
                "{}C(t0) has a negative eigenvalue of {:.1e} times its largest, more than cutoff allows for noise. Raise cutoff, or check vev_norm",
                data.options.whose,
                basis.least_eigenvalue
            );
        }
        let mut vectors = BTreeMap::new();
        for slice in &solved {
            let matrix = sign * orientation(data, slice.t) * totals.matrix(data, slice);
            vectors.insert(
                slice.t,
                basis
                    .solve(&matrix, settings.states)?
                    .into_iter()
                    .map(|(_, vector)| vector)
                    .collect(),
            );
        }
        let spectrum = Self { c0, vectors, reference, sign, settings };
        if !settings.is_fitted && spectrum.never_decays(data, totals, &solved[0]) {
            warning!(
                "{}state 0 does not decay (m * lt < 1), and is probably the vacuum. {VACUUM_ADVICE}",
                data.options.whose
            );
        }
        Ok(spectrum)
    }

    /// Whether state 0 is flat at all separations. One is not enough: a correlator may rise next to its
    /// source, and decay later.
    fn never_decays(&self, data: &CorrelatorData, totals: &Totals, solved: &Timeslice) -> bool {
        let at = |slice: &Timeslice| {
            quadratic_form(&self.vectors[&solved.t][0], &totals.matrix(data, slice))
        };
        let is_flat = |from: &Timeslice, to: &Timeslice| {
            -(at(to) / at(from)).ln() / (to.t - from.t) as f64 * data.length() < 1.0
        };
        is_flat(&self.reference, solved)
            && data
                .times
                .0
                .iter()
                .filter(|slice| slice.t > solved.t)
                .all(|next| is_flat(solved, next))
    }

    /// The separation whose vectors `slice` uses.
    fn source_of(&self, slice: &Timeslice) -> Option<i64> {
        Some(self.settings.ts.unwrap_or(slice.folded_t)).filter(|t| self.vectors.contains_key(t))
    }

    /// A state's vector at each stored separation that has one.
    fn stored_vectors(&self, data: &CorrelatorData, state: usize) -> Vec<Option<&[f64]>> {
        let mut vectors = vec![None; data.ensemble.times.len()];
        for slice in &data.times.0 {
            vectors[slice.stored_index] =
                self.source_of(slice).map(|t| &self.vectors[&t][state][..]);
        }
        vectors
    }

    /// Computes `v' C(t) v` for each state of each spectrum, with the vectors fixed across samples.
    pub async fn project(
        data: &CorrelatorData,
        spectra: &[&Self],
        checks_period: bool,
    ) -> Result<Vec<Vec<Correlator>>> {
        let states = spectra
            .iter()
            .flat_map(|spectrum| (0..spectrum.settings.states).map(move |state| (spectrum, state)));
        let vectors: Vec<_> =
            states.map(|(spectrum, state)| spectrum.stored_vectors(data, state)).collect();
        if vectors.is_empty() {
            return Ok(Vec::new());
        }
        let (n, times) = (data.ensemble.operators.len(), data.ensemble.times.len());
        let by_operator = |by_time: &Vec<Option<&[f64]>>| {
            (0..n)
                .flat_map(|i| {
                    by_time.iter().map(move |stored| stored.map_or(0.0, |vector| vector[i]))
                })
                .collect()
        };
        let sums = Pass::Project(Arc::new(vectors.iter().map(by_operator).collect()))
            .run(&data.ensemble)
            .await?;
        let stored = |number: usize, at: usize| {
            let vector = vectors[number][at]?;
            let mut samples =
                data.samples(|group| sums[(group * vectors.len() + number) * times + at]);
            for (at, sample) in samples.iter_mut().enumerate().filter(|_| data.vevs.is_some()) {
                *sample -= vector
                    .iter()
                    .zip(&data.vacuum.0)
                    .map(|(component, vev)| component * vev[at])
                    .sum::<f64>()
                    .powi(2);
            }
            Some(samples)
        };
        if checks_period {
            warnings::check_period(data, |at| stored(0, at));
        }
        let correlator = |number: usize, sign: f64| {
            let slices =
                data.times.0.iter().filter(|slice| vectors[number][slice.stored_index].is_some());
            let samples =
                |slice: &Timeslice| slice.samples(|at| stored(number, at).unwrap_or_default());
            slices
                .map(|slice| {
                    (slice.t, samples(slice).into_iter().map(|sample| sign * sample).collect())
                })
                .collect()
        };
        let mut numbers = 0..;
        Ok(spectra
            .iter()
            .map(|spectrum| {
                numbers
                    .by_ref()
                    .take(spectrum.settings.states)
                    .map(|number| correlator(number, spectrum.sign))
                    .collect()
            })
            .collect())
    }

    /// The matrix at a separation in each sample.
    fn sampled(
        &self,
        data: &CorrelatorData,
        matrices: &Matrices,
        slice: &Timeslice,
    ) -> impl Iterator<Item = Mat<f64>> + use<> {
        let (n, sign) = (data.ensemble.operators.len(), self.sign);
        let lower: Vec<Vec<_>> = (0..n)
            .map(|i| (0..=i).map(|j| matrices.symmetric(data, (i, j), slice)).collect())
            .collect();
        (0..data.resampling.len())
            .map(move |sample| Mat::from_fn(n, n, |i, j| sign * lower[i.max(j)][i.min(j)][sample]))
    }

    /// Solves the GEVP again in every sample. For each separation that is solved at, `visit` gets each sample's
    /// eigenvalues and vectors.
    pub fn solve_samples(
        &self,
        data: &CorrelatorData,
        matrices: &Matrices,
        mut visit: impl FnMut(i64, &[Vec<(f64, Vec<f64>)>]),
    ) -> Tried<()> {
        let basis = |(sample, c0)| {
            let basis = self.settings.basis(&c0, self.reference.t);
            basis.map_err(|cause| format!("in {}, {cause}", data.resampling.describe(sample)))
        };
        let references = self.sampled(data, matrices, &self.reference);
        let bases = references.enumerate().map(basis).collect::<Tried<Vec<_>>>()?;
        for &t in self.vectors.keys() {
            let solve = |(matrix, basis): (Mat<f64>, &Basis)| {
                basis.solve(&(orientation(data, t) * matrix), self.settings.states)
            };
            let samples = self.sampled(data, matrices, &data.times.named("ts", t)?);
            visit(t, &samples.zip(&bases).map(solve).collect::<Tried<Vec<_>>>()?);
        }
        Ok(())
    }

    /// Computes `v' C(t) v` for each state, with the GEVP solved again in every sample.
    pub fn per_sample(&self, data: &CorrelatorData, matrices: &Matrices) -> Tried<Vec<Correlator>> {
        let mut correlators = vec![Correlator::new(); self.settings.states];
        self.solve_samples(data, matrices, |t, modes| {
            for slice in data.times.0.iter().filter(|slice| self.source_of(slice) == Some(t)) {
                for (matrix, modes) in self.sampled(data, matrices, slice).zip(modes) {
                    for (correlator, (_, vector)) in correlators.iter_mut().zip(modes) {
                        correlator
                            .entry(slice.t)
                            .or_default()
                            .push(quadratic_form(vector, &matrix));
                    }
                }
            }
        })?;
        Ok(correlators)
    }

    /// `(C(t0) v)_i / sqrt(C_ii(t0))`: how much of each operator is the state, from -1 to 1, however the operators
    /// are scaled.
    pub fn overlaps(&self, vector: &[f64]) -> Vec<f64> {
        let row = |i: usize| Vec::from_iter(self.c0.row(i).iter().copied());
        (0..vector.len()).map(|i| dot(&row(i), vector) / self.c0[(i, i)].sqrt()).collect()
    }
}
