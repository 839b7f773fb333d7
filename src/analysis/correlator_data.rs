//! One group's ensemble, with the folding, samples and vacuum that a call asks for.

use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::common::{Result, exec_datafusion_err, plan_datafusion_err, plan_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use serde::{Deserialize, Serialize};

use super::ensemble::{Ensemble, TooLittleData};
use super::named_bins::NamedBins;
use super::numerics::autocorrelation::{BinTimes, FALSE_ALARMS, enough_rebin, note_on_length};
use super::numerics::model::{Model, Shape};
use super::numerics::resampling::{Bootstrap, Resampling};
use super::timeslices::Timeslices;
use super::vacuum::Vacuum;
use crate::query::CorrelatorInput;
use crate::warnings::warning;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Sampling {
    pub rebin: usize,
    pub bootstrap: Option<Bootstrap>,
    /// Whether the call has named neither, so that the error may follow the autocorrelation.
    pub is_default: bool,
}

#[derive(Clone, Serialize, Deserialize)]
/// What a call and the headers say about an ensemble.
pub(super) struct DataOptions {
    pub sampling: Sampling,
    pub model: Model,
    pub fold: bool,
    pub lt: Option<f64>,
    pub nop: Option<i64>,
    /// The prefix of warnings: the group, if there are several.
    pub whose: String,
    /// The number of groups that the call analyses.
    pub groups: usize,
    /// The bins, if the results are observables.
    pub named_bins: Option<NamedBins>,
}

pub(super) struct CorrelatorData {
    pub options: DataOptions,
    pub ensemble: Ensemble,
    /// The VEVs, with their `vev_norm`.
    pub vevs: Option<(CorrelatorInput, f64)>,
    pub vacuum: Vacuum,
    pub resampling: Resampling,
    pub times: Timeslices,
    bin_times: BinTimes,
    has_warned: AtomicBool,
}

/// Makes an execution error from the text of a message.
pub(super) fn failure(cause: String) -> DataFusionError {
    exec_datafusion_err!("{cause}")
}

impl DataOptions {
    pub fn period(&self) -> Result<f64> {
        self.lt.ok_or_else(|| plan_datafusion_err!("this needs the lattice's period, which these tables do not know. Give lt => .., or model => 'exp'"))
    }

    pub fn shape(&self) -> Result<Shape> {
        Ok(Shape {
            model: self.model,
            lt: if self.model == Model::Exp { 0.0 } else { self.period()? },
        })
    }
}

impl CorrelatorData {
    /// Opens the tables. With `must_match`, the VEVs may have no other bins than the correlators.
    pub async fn open(
        state: SessionState,
        correlators: CorrelatorInput,
        vevs: Option<(CorrelatorInput, f64)>,
        must_match: bool,
        recipe: DataOptions,
    ) -> Result<Self> {
        let ensemble = Ensemble::open(state, correlators, recipe.sampling.rebin).await?;
        let last = ensemble.times.last().map_or(0, |time| time - 1);
        if let Some(lt) = recipe.lt.filter(|lt| last as f64 > *lt) {
            return plan_err!("lt is {lt}, but the data reaches t = {last}");
        }
        let times =
            Timeslices::new(&ensemble.times, recipe.fold.then(|| recipe.shape()).transpose()?)
                .map_err(TooLittleData)?;
        let resampling =
            Resampling::new(ensemble.group_count(), recipe.sampling.bootstrap).map_err(failure)?;
        let vacuum = Vacuum::load(&ensemble, &resampling, vevs.as_ref(), must_match).await?;
        let (bin_times, has_warned) = (BinTimes::of_labels(&ensemble.bins), AtomicBool::new(false));
        Ok(Self {
            options: recipe,
            ensemble,
            vevs,
            vacuum,
            resampling,
            times,
            bin_times,
            has_warned,
        })
    }

    /// Whether the errors of some quantities must follow their autocorrelation. Each has its jackknife
    /// samples, and they are one of `parts` such sets that the group gives.
    pub fn is_autocorrelated(&self, quantities: &[&[f64]], parts: usize) -> bool {
        let chance = FALSE_ALARMS / (quantities.len() * parts * self.options.groups) as f64;
        self.options.sampling.is_default
            && quantities.iter().any(|samples| self.bin_times.is_autocorrelated(samples, chance))
    }

    /// The Gamma method's errors of some quantities, with one warning for the group.
    pub fn gamma_errors(&self, quantities: &[&[f64]]) -> Vec<Option<f64>> {
        let estimates =
            Vec::from_iter(quantities.iter().map(|samples| self.bin_times.estimate(samples)));
        let tau_int =
            estimates.iter().flatten().map(|estimate| estimate.tau_int).fold(0.5, f64::max);
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            warning!(
                "{}the bins are autocorrelated, with tau up to {tau_int:.1}, so error is the Gamma method's{}. For samples and for chi2, give rebin => {}",
                self.options.whose,
                note_on_length(self.ensemble.bins.len(), tau_int),
                enough_rebin(tau_int)
            );
        }
        estimates.into_iter().map(|estimate| Some(estimate?.error)).collect()
    }

    /// The samples of a mean, from its sum over each group of bins.
    pub fn samples(&self, sum_of: impl Fn(usize) -> f64) -> Vec<f64> {
        let Ensemble { rebin, .. } = self.ensemble;
        self.resampling
            .samples((0..self.ensemble.group_count()).map(|group| sum_of(group) / rebin as f64))
    }

    /// The samples of an element less the vacuum, from its sum over each group of bins.
    pub fn connected(&self, (i, j): (usize, usize), sum_of: impl Fn(usize) -> f64) -> Vec<f64> {
        let (mut samples, vevs) =
            (self.samples(sum_of), self.vacuum.0[i].iter().zip(&self.vacuum.0[j]));
        samples.iter_mut().zip(vevs).for_each(|(sample, (a, b))| *sample -= a * b);
        samples
    }

    /// Picks the samples that a user sees.
    pub fn shown_samples(&self, samples: &[f64]) -> Vec<f64> {
        self.resampling.shown().map(|sample| samples[sample]).collect()
    }

    /// The period. If it is unknown, this is twice the last separation, since those stored reach half the
    /// period at least.
    pub fn length(&self) -> f64 {
        self.options.lt.unwrap_or(2.0 * self.times.ends().1 as f64)
    }
}
