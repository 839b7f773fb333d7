//! Tests whether jackknife samples come from autocorrelated bins, and gives their error if they do.
//!
//! Sample `k` leaves bin `k` out, so to first order its deviation from the mean of the samples is that bin's
//! contribution times `-1 / (n - 1)`. The samples are thus a Markov chain like the bins themselves.

use crate::observable::Configurations;
use crate::observable::gamma::{self, Estimate, Replica};

/// The chance of a false alarm that a statement takes.
pub const FALSE_ALARMS: f64 = 0.01;

/// The Gamma method needs a chain of about so many times `tau_int`.
const TAUS_NEEDED: f64 = 50.0;

/// Fewer bins than this say nothing of their correlation.
const LEAST_BINS: usize = 10;

/// The place of each bin in Monte Carlo time, in the usual steps.
#[derive(Clone)]
pub struct BinTimes(Vec<i64>);

impl BinTimes {
    /// Takes labels in rising order. A step that is shorter than the usual one counts as one.
    pub fn of_labels(labels: &[i64]) -> Self {
        let steps = Vec::from_iter(labels.windows(2).map(|pair| pair[1].abs_diff(pair[0]) as f64));
        let mut sorted = steps.clone();
        sorted.sort_by(f64::total_cmp);
        let usual = sorted.get(sorted.len() / 2).copied().unwrap_or(1.0);
        // No window is as long as the chain, so a longer gap changes nothing.
        let slots =
            steps.iter().map(|step| (step / usual).round().clamp(1.0, labels.len() as f64) as i64);
        let later = slots.scan(0, |time, step| {
            *time += step;
            Some(*time)
        });
        Self([0].into_iter().chain(later).collect())
    }

    pub fn evenly(bins: usize) -> Self {
        Self((0..bins as i64).collect())
    }

    /// Whether neighbouring samples are more alike than they would be with this chance if the bins were
    /// independent. Ranks are compared, since two outliers side by side would pass for a correlation.
    pub fn is_autocorrelated(&self, samples: &[f64], chance: f64) -> bool {
        // Sorting is the costly part, and most samples are not even close.
        samples.len() >= LEAST_BINS
            && !is_constant(samples)
            && self.neighbour_score(samples) > 1.5
            && libm::erfc(self.neighbour_score(&ranks(samples)) / std::f64::consts::SQRT_2) / 2.0
                < chance
    }

    /// The correlation at lag 1, in standard deviations from what any order of the values would give.
    fn neighbour_score(&self, values: &[f64]) -> f64 {
        let (n, (mut products, mut pairs)) = (values.len() as f64, (0.0, 0.0_f64));
        let mean = values.iter().sum::<f64>() / n;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / n;
        for (times, values) in self.0.windows(2).zip(values.windows(2)) {
            if times[1] - times[0] == 1 {
                (products, pairs) =
                    (products + (values[0] - mean) * (values[1] - mean), pairs + 1.0);
            }
        }
        (products / pairs / variance + 1.0 / (n - 1.0)) * pairs.sqrt()
    }

    /// The Gamma method's estimate for the quantity whose jackknife samples these are.
    pub fn estimate(&self, samples: &[f64]) -> Option<Estimate> {
        let (n, first) = (samples.len() as f64, samples[0]);
        let mean = samples.iter().map(|sample| sample - first).sum::<f64>() / n;
        let deltas =
            Vec::from_iter(samples.iter().map(|sample| (n - 1.0) * (sample - first - mean)));
        let configurations = Configurations::new(self.0.clone());
        Some(gamma::estimate(&[Replica { configurations: &configurations, deltas: &deltas }]))
            .filter(|estimate| estimate.error.is_finite())
    }
}

/// Whether the samples differ by rounding alone, which may well be correlated.
fn is_constant(samples: &[f64]) -> bool {
    samples.iter().all(|sample| (sample - samples[0]).abs() <= 1e-13 * samples[0].abs())
}

/// Equal values share the mean of their ranks.
fn ranks(values: &[f64]) -> Vec<f64> {
    let mut order = Vec::from_iter(0..values.len());
    order.sort_unstable_by(|a, b| values[*a].total_cmp(&values[*b]));
    let (mut ranks, mut first) = (vec![0.0; values.len()], 0);
    for equal in order.chunk_by(|a, b| values[*a] == values[*b]) {
        equal.iter().for_each(|at| ranks[*at] = first as f64 + equal.len() as f64 / 2.0);
        first += equal.len();
    }
    ranks
}

/// The `rebin` beyond which bins are nearly independent: their error is then low by about a tenth.
pub fn enough_rebin(tau_int: f64) -> usize {
    (5.0 * tau_int).ceil() as usize
}

/// A sentence for the end of a warning, if the chain is too short to measure its own `tau_int`.
pub fn note_on_length(bins: usize, tau_int: f64) -> String {
    match (bins as f64) < TAUS_NEEDED * tau_int {
        true => format!(
            ". The {bins} bins are fewer than {TAUS_NEEDED} tau, so that error is still too small"
        ),
        false => String::new(),
    }
}
