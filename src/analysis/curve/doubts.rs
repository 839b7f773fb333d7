//! Warnings about the weights of a fit to observables.

use std::collections::BTreeMap;

use super::covariance::Covariance;
use crate::analysis::numerics::autocorrelation::{BinTimes, FALSE_ALARMS};
use crate::analysis::warnings::BINS_PER_POINT;
use crate::observable::{Observable, Part};
use crate::warnings::{count, warning};

pub(super) fn warn_of_autocorrelation(whose: &str, points: &[Observable]) {
    let chains: usize = points.iter().map(|point| point.parts().len()).sum();
    let is_autocorrelated = |part: &Part| {
        part.chain().is_some_and(|chain| {
            let times = BinTimes::of_labels(&Vec::from_iter(chain.configurations.iter()));
            times.is_autocorrelated(&part.deltas, FALSE_ALARMS / chains as f64)
        })
    };
    let mut parts = points.iter().flat_map(Observable::parts);
    let Some(Part { source, .. }) = parts.find(|part| is_autocorrelated(part)) else { return };
    let of_ensemble =
        points.iter().flat_map(Observable::budget).filter(|chain| chain.source == &**source);
    let tau = of_ensemble.filter_map(|chain| chain.tau_int).fold(0.5, f64::max);
    if count("warning of an autocorrelated fit").is_none_or(|warnings| warnings == 1) {
        warning!(
            "fit_curve: {whose}the chain of '{source}' is autocorrelated, with tau up to {tau:.1}. The results' errors include that, but the weights do not, so chi2 is too large, by up to 2 tau, and p_value too small"
        );
    }
}

pub(super) fn warn_of_few_bins(whose: &str, points: &[Observable], covariance: &Covariance) {
    for block in covariance.correlated() {
        let mut ensembles = BTreeMap::<&str, (usize, usize)>::new();
        let sources = block.iter().filter_map(|at| points.get(*at)).flat_map(Observable::sources);
        for replicas in sources.filter(|parts| parts[0].chain().is_some()) {
            let (points, bins) = ensembles.entry(&replicas[0].source).or_default();
            (*points, *bins) = (*points + 1, replicas.iter().map(|part| part.deltas.len()).sum());
        }
        if let Some((ensemble, (points, bins))) =
            ensembles.into_iter().find(|(_, (points, bins))| *bins < BINS_PER_POINT * points)
        {
            warning!(
                "fit_curve: {whose}a correlated fit of {points} points of '{ensemble}' needs about {} bins, and with {bins} its error comes out too small. Use fewer points, more bins, or svdcut",
                BINS_PER_POINT * points
            );
        }
    }
}
