//! Warnings about results that can be computed, and should not be believed.

use datafusion::arrow::datatypes::FieldRef;

use super::correlator_data::CorrelatorData;
use super::numerics::autocorrelation::{BinTimes, FALSE_ALARMS, enough_rebin, note_on_length};
use super::numerics::model::Model;
use crate::grid::position_of;
use crate::observable::ResamplingMethod;
use crate::observable::gamma::Estimate;
use crate::query::CorrelatorInput;
use crate::query::rules::rewrite::derivation;
use crate::query::tables::by_group::column_named;
use crate::warnings::{count, warning};

/// With fewer bins for each point, the inverse of the covariance is mostly noise, and the error comes out
/// too small.
pub(super) const BINS_PER_POINT: usize = 4;

/// A fit is absurd if its `chi2` is above this for each degree of freedom, and above 25 in all.
const CHI2_PER_DOF: f64 = 10.0;

pub(super) const VACUUM_ADVICE: &str =
    "Pass the vev table, or check that vev_norm is not too large";

/// Warns if the two tables derive `mc_time` differently, since bins meet their VEVs by it alone.
pub(super) fn check_labels(correlators: &CorrelatorInput, vevs: &CorrelatorInput) {
    if derivation(&correlators.plan, "mc_time") != derivation(&vevs.plan, "mc_time") {
        warning!(
            "mc_time is relabelled differently in the correlators and in the VEVs, so bins may meet the wrong VEVs. Relabel both alike; to merge bins, write rebin => .."
        );
    }
}

pub(super) fn check_groups(by: &[FieldRef], vevs: &CorrelatorInput) {
    if let Some(key) =
        by.iter().find(|key| column_named(vevs.plan.schema().as_arrow(), key.name()).is_none())
    {
        warning!(
            "the VEVs have no column '{}', so all its groups get the same vacuum. Add it to them in a subquery",
            key.name()
        );
    }
}

pub(super) fn warn_of_left_over(rebin: usize, left: usize, bins: usize) {
    if left > 0 {
        warning!("rebin => {rebin} leaves over the last {left} of {bins} bins, which are not used");
    }
}

/// Warns unless the correlator is the same at `t` and at `lt - t`, or if antiperiodic the same but for its
/// sign. `stored` gives the samples of a stored separation, before any folding.
pub(super) fn check_period(data: &CorrelatorData, stored: impl Fn(usize) -> Option<Vec<f64>>) {
    let (times, model) = (&data.ensemble.times, data.options.model);
    let Some(lt) = data.options.lt.filter(|_| model != Model::Exp) else { return };
    let differs = |(at, time): (usize, &i64)| {
        let (t, mirror) = (time - 1, lt as i64 - (time - 1));
        let (near, far) =
            (stored(position_of(times, mirror + 1).filter(|_| mirror < t)?)?, stored(at)?);
        let gaps: Vec<_> =
            far.iter().zip(&near).map(|(far, near)| model.image() * far - near).collect();
        let noise = 6.0 * ResamplingMethod::Jackknife.error(data.resampling.jackknife(&gaps));
        (gaps[0].abs() > noise.max(near[0].abs().max(far[0].abs()) / 4.0)).then_some((t, mirror))
    };
    if let Some((t, mirror)) = times.iter().enumerate().rev().find_map(differs) {
        warning!(
            "{}the correlator at t = {t} is far from {}that at t = {mirror}, though with lt = {lt} they are the same distance. Give the whole period as lt, not the last t of folded data, and check the model",
            data.options.whose,
            if model == Model::Sinh { "minus " } else { "" }
        );
    }
}

/// Warns if a correlated fit has too few bins for its points. `remedy` ends the advice.
pub(super) fn check_bins(data: &CorrelatorData, points: usize, remedy: &str) {
    let (bins, needed) = (data.ensemble.group_count(), BINS_PER_POINT * points);
    if bins < needed {
        warning!(
            "{}a correlated fit of {points} points needs about {needed} bins, and with {bins} its error comes out too small. Use a shorter window, more bins, or {remedy}",
            data.options.whose
        );
    }
}

/// Warns if the state that `what` names does not decay.
pub(super) fn check_decay(data: &CorrelatorData, what: &str, mass: f64) {
    if mass * data.length() < 1.0 {
        warning!(
            "{}{what} does not decay in the window (m * lt < 1): it is the vacuum, or has no signal there. {VACUUM_ADVICE}; or choose tmin and tmax where effective_mass has a plateau",
            data.options.whose
        );
    }
}

pub(super) fn is_absurd(chi2: f64, dof: usize) -> bool {
    chi2 > (CHI2_PER_DOF * dof as f64).max(25.0)
}

pub(super) fn check_chi2(data: &CorrelatorData, what: &str, chi2: f64, dof: usize) {
    if is_absurd(chi2, dof) {
        warning!(
            "{}{what}: chi2 is {chi2:.0} for {dof} degrees of freedom, so the model does not describe the window and the mass is not reliable. Choose tmin and tmax where effective_mass has a plateau, and check lt",
            data.options.whose
        );
    }
}

/// Warns if the jackknife samples of what `function` computes are autocorrelated.
///
/// An aggregate cannot know how many groups its statement has. So the `k`-th test takes the part
/// `1 / (k (k + 1))` of the statement's false alarms, and these add up to the whole.
pub(super) fn check_autocorrelation(function: &str, samples: &[f64]) {
    let number = count("test of autocorrelation").unwrap_or(10) as f64;
    let times = BinTimes::evenly(samples.len());
    if times.is_autocorrelated(samples, FALSE_ALARMS / (number * (number + 1.0)))
        && let Some(Estimate { tau_int, .. }) = times.estimate(samples)
        && count("warning of autocorrelation").is_none_or(|warnings| warnings == 1)
    {
        warning!(
            "{function}: the samples are autocorrelated, with tau = {tau_int:.1}, so the error is about {:.1} times too small. Make them with rebin => {}, times any rebin that they have{}",
            (2.0 * tau_int).sqrt(),
            enough_rebin(tau_int),
            note_on_length(samples.len(), tau_int)
        );
    }
}
