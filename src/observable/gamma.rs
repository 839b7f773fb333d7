//! The error of a mean over a Markov chain, by Wolff's Gamma method with automatic windowing.

use super::{Configurations, dot};
use crate::warnings::warning;

/// Wolff's estimate of the ratio of the slowest mode's time to `tau_int`.
const S: f64 = 2.0;

pub(super) const LEAST_MEASUREMENTS: usize = 5;

pub(crate) struct Estimate {
    pub error: f64,
    /// In units of the smallest step between measurements.
    pub tau_int: f64,
}

/// A chain's measurements, as deviations from their own mean.
pub(crate) struct Replica<'a> {
    pub configurations: &'a Configurations,
    pub deltas: &'a [f64],
}

/// Estimates the error from independent chains, none of them empty.
///
/// With the autocorrelation `rho`, `tau(W) = 1/2 + sum(rho(1..=W))`. The window `W` is the first at
/// which `exp(-W / t) < t / sqrt(W N)`, where `t = S / ln((2 tau + 1) / (2 tau - 1))`.
pub(crate) fn estimate(replicas: &[Replica]) -> Estimate {
    let step = replicas.iter().map(|chain| chain.configurations.least_step()).min().unwrap_or(1);
    let length = replicas.iter().map(|chain| chain.length(step)).max().unwrap_or(0);
    let n = replicas.iter().map(|chain| chain.deltas.len()).sum::<usize>() as f64;
    let slots = Vec::from_iter(replicas.iter().map(|chain| chain.slots(step)));
    let gamma = |lag: u64| {
        let (mut sum, mut pairs) = (0.0, 0);
        for (chain, slots) in replicas.iter().zip(&slots) {
            let (products, count) = chain.lagged_products(slots.as_deref(), lag);
            (sum, pairs) = (sum + products, pairs + count);
        }
        sum / pairs.max(1) as f64
    };
    let variance = gamma(0);
    if !variance.is_normal() {
        return if variance.is_finite() {
            Estimate { error: 0.0, tau_int: 0.5 }
        } else {
            Estimate { error: f64::NAN, tau_int: f64::NAN }
        };
    }
    let (mut sum, mut window) = (0.5, 0);
    loop {
        window += 1;
        sum += gamma(window) / variance;
        let (tau, w) = (sum.max(0.5 + f64::EPSILON), window as f64);
        let slowest = S / ((2.0 * tau + 1.0) / (2.0 * tau - 1.0)).ln();
        if (-w / slowest).exp() < slowest / (w * n).sqrt() || window + 1 >= length / 2 {
            // The factors remove the leading bias from having estimated the mean.
            let tau_int = tau * (1.0 + (2.0 * w + 1.0) / n) / (1.0 + 1.0 / n);
            return Estimate {
                error: (2.0 * tau_int * variance * (1.0 + 1.0 / n) / n).sqrt(),
                tau_int,
            };
        }
    }
}

impl Replica<'_> {
    /// The length of the chain in steps, with its gaps.
    fn length(&self, step: u64) -> u64 {
        let span = match self.configurations {
            Configurations::Even { step, len, .. } => {
                step.unsigned_abs().saturating_mul(*len as u64)
            }
            Configurations::Listed(numbers) => {
                numbers[numbers.len() - 1].abs_diff(numbers[0]).saturating_add(1)
            }
        };
        span / step
    }

    /// Each measurement's number of steps from the first; `None` if there is one at every step.
    fn slots(&self, step: u64) -> Option<Vec<u64>> {
        let (numbers, first) = (self.configurations, self.configurations.at(0));
        let is_dense =
            matches!(numbers, Configurations::Even { .. }) && numbers.least_step() == step;
        (!is_dense).then(|| numbers.iter().map(|number| number.abs_diff(first) / step).collect())
    }

    /// The sum of the products of deviations that are `lag` steps apart, and their number.
    fn lagged_products(&self, slots: Option<&[u64]>, lag: u64) -> (f64, usize) {
        let Some(slots) = slots else {
            let later = self.deltas.get(lag as usize..).unwrap_or_default();
            return (dot(self.deltas, later), later.len());
        };
        let (mut sum, mut pairs) = (0.0, 0);
        let mut later = slots.iter().zip(self.deltas).peekable();
        for (slot, delta) in slots.iter().zip(self.deltas) {
            while later.next_if(|(other, _)| **other < slot.saturating_add(lag)).is_some() {}
            if let Some((_, other)) = later.peek().filter(|(other, _)| *other - slot == lag) {
                (sum, pairs) = (sum + delta * *other, pairs + 1);
            }
        }
        (sum, pairs)
    }
}

/// Warns of measurements that are off the usual steps. Lags count in the smallest step. If few steps are
/// that small, the first lags have almost no pairs, and the window closes before it has seen any
/// autocorrelation.
pub(super) fn warn_of_strays(configurations: &Configurations) {
    let Configurations::Listed(numbers) = configurations else { return };
    let mut steps = Vec::from_iter(
        numbers.windows(2).map(|pair| (pair[1].abs_diff(pair[0]), pair[0], pair[1])),
    );
    steps.sort_unstable();
    let ((least, from, to), usual) = (steps[0], steps[steps.len() / 2].0);
    let is_rare = steps.partition_point(|step| step.0 == least) <= (steps.len() / 10).max(2);
    if least < usual && is_rare {
        warning!(
            "mc_time mostly steps by {usual}, but by {least} from {from} to {to}. The Gamma method counts in the smallest step, and may miss the autocorrelation. Filter out the measurements that are off the usual steps"
        );
    }
}
