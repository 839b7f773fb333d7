//! Warnings about results that can be computed, and should not be believed.

use super::numerics::fit::Fit;
use super::numerics::jackknife;
use super::spectrum::Correlator;
use crate::query::Input;
use crate::query::rules::rewrite::derivation;

/// With fewer, the inverse of the covariance is mostly noise, and the error comes out too small.
const BINS_PER_POINT: usize = 4;

/// A fit is absurd if its `chi2` is above this for each degree of freedom, and above 25 in all.
const CHI2_PER_DOF: f64 = 10.0;

pub(super) const VACUUM_ADVICE: &str =
    "Pass the vev table, or check that vev_norm is not too large";

/// Bins meet their VEVs by `mc_time` alone.
pub(super) fn check_labels(correlators: &Input, vevs: &Input) {
    if derivation(&correlators.plan, "mc_time") != derivation(&vevs.plan, "mc_time") {
        log::warn!(
            "mc_time is relabelled differently in the correlators and in the VEVs, so bins may meet the wrong VEVs. Relabel both alike; to merge bins, write rebin => .."
        );
    }
}

/// A periodic correlator is the same at `t` and at `lt - t`.
pub(super) fn check_period(correlator: &Correlator, lt: f64) {
    let differs = |(&t, far): (&i64, &Vec<f64>)| {
        let mirror = lt as i64 - t;
        let near = correlator.get(&mirror).filter(|_| mirror < t)?;
        let gaps: Vec<_> = far.iter().zip(near).map(|(far, near)| far - near).collect();
        let noise = 6.0 * jackknife::error(&gaps[1..]);
        (gaps[0].abs() > noise.max(near[0].abs().max(far[0].abs()) / 4.0)).then_some((t, mirror))
    };
    if let Some((t, mirror)) = correlator.iter().rev().find_map(differs) {
        log::warn!(
            "the correlator at t = {t} is far from that at t = {mirror}, though with lt = {lt} they are the same distance. Give the whole period as lt, not the last t of folded data"
        );
    }
}

/// `fits` has one for each sample, the full ensemble's first.
pub(super) fn check_fit(state: i64, fits: &[Fit], points: usize, lt: f64, correlated: bool) {
    let (Fit { mass, chi2, .. }, bins, dof) = (&fits[0], fits.len() - 1, points - 2);
    if correlated && bins < BINS_PER_POINT * points {
        log::warn!(
            "a correlated fit of {points} points needs about {} bins, and with {bins} its error comes out too small. Use a shorter window, more bins, or correlated => false",
            BINS_PER_POINT * points
        );
    }
    if mass * lt < 1.0 {
        log::warn!(
            "state {state} does not decay in the window (m * lt < 1): it is the vacuum, or has no signal there. {VACUUM_ADVICE}; or choose tmin and tmax where effective_mass has a plateau"
        );
    }
    if *chi2 > (CHI2_PER_DOF * dof as f64).max(25.0) {
        log::warn!(
            "state {state}: chi2 is {chi2:.0} for {dof} degrees of freedom, so the model does not describe the window and the mass is not reliable. Choose tmin and tmax where effective_mass has a plateau, and check lt"
        );
    }
}
