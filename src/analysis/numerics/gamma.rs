//! The error of a mean over a Markov chain, by Wolff's Gamma method with automatic windowing.

use crate::warnings::warning;

/// Wolff's estimate of the ratio of the slowest mode's time to `tau_int`.
const S: f64 = 2.0;

const LEAST_MEASUREMENTS: usize = 5;

pub struct Estimate {
    pub error: f64,
    /// In units of the smallest step between measurements.
    pub tau_int: f64,
}

/// A Markov chain, as pairs of a Monte Carlo time and a measurement.
pub type Chain = Vec<(i64, f64)>;

/// Estimates the error from `replicas`, which are independent chains, each in any order. As in pyerrors,
/// each deviates from its own mean.
///
/// With the autocorrelation `rho`, `tau(W) = 1/2 + sum(rho(1..=W))`. The window `W` is the first at
/// which `exp(-W / t) < t / sqrt(W N)`, where `t = S / ln((2 tau + 1) / (2 tau - 1))`.
pub fn estimate(mut replicas: Vec<Chain>) -> Result<Estimate, String> {
    replicas.iter_mut().try_for_each(put_in_order)?;
    let step = replicas.iter().flat_map(|chain| steps(chain)).min().unwrap_or(1);
    Ok(estimate_in_steps(replicas, step))
}

/// Like [`estimate`], for chains that are in order and whose times differ by multiples of `step`.
pub fn estimate_in_steps(replicas: Vec<Chain>, step: u64) -> Estimate {
    let length = replicas.iter().map(|chain| length(chain, step)).max().unwrap_or(0);
    let n = replicas.iter().map(Vec::len).sum::<usize>() as f64;
    let replicas: Vec<_> = replicas.iter().map(|chain| deviations(chain, step)).collect();
    let gamma = |lag: u64| {
        let (mut sum, mut pairs) = (0.0, 0.0_f64);
        for slots in &replicas {
            let mut later = slots.iter().peekable();
            for (slot, deviation) in slots {
                while later.next_if(|(other, _)| *other < slot.saturating_add(lag)).is_some() {}
                if let Some((_, other)) = later.peek().filter(|(other, _)| other - slot == lag) {
                    (sum, pairs) = (sum + deviation * other, pairs + 1.0);
                }
            }
        }
        sum / pairs.max(1.0)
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

fn put_in_order(chain: &mut Chain) -> Result<(), String> {
    if chain.len() < LEAST_MEASUREMENTS {
        return Err(format!(
            "the Gamma method needs at least {LEAST_MEASUREMENTS} measurements in each chain, found {}",
            chain.len()
        ));
    }
    chain.sort_by_key(|(time, _)| *time);
    if let Some(pair) = chain.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(format!(
            "mc_time {} has more than one value. Filter or GROUP BY the other indices, or give the replica as a third argument",
            pair[0].0
        ));
    }
    warn_of_strays(chain);
    Ok(())
}

fn steps(chain: &[(i64, f64)]) -> impl Iterator<Item = u64> + Clone {
    chain.windows(2).map(|pair| pair[1].0.abs_diff(pair[0].0))
}

/// The length of a chain in steps, with its gaps.
fn length(chain: &[(i64, f64)], step: u64) -> u64 {
    match steps(chain).min().filter(|least| steps(chain).max() == Some(*least)) {
        Some(spacing) => (chain.len() as u64).saturating_mul(spacing) / step,
        None => chain[chain.len() - 1].0.abs_diff(chain[0].0).saturating_add(1) / step,
    }
}

/// Each measurement's deviation from the mean, after its number of steps from the first.
fn deviations(chain: &[(i64, f64)], step: u64) -> Vec<(u64, f64)> {
    let mean = chain.iter().map(|(_, value)| value).sum::<f64>() / chain.len() as f64;
    chain.iter().map(|(time, value)| (time.abs_diff(chain[0].0) / step, value - mean)).collect()
}

/// Warns of measurements that are off the usual steps. Lags count in the smallest step. If few steps are
/// that small, the first lags have almost no pairs, and the window closes before it has seen any
/// autocorrelation.
fn warn_of_strays(chain: &[(i64, f64)]) {
    let mut steps: Vec<_> = chain
        .windows(2)
        .map(|pair| (pair[1].0.abs_diff(pair[0].0), pair[0].0, pair[1].0))
        .collect();
    steps.sort_unstable();
    let ((least, from, to), usual) = (steps[0], steps[steps.len() / 2].0);
    let is_rare = steps.partition_point(|step| step.0 == least) <= (steps.len() / 10).max(2);
    if least < usual && is_rare {
        warning!(
            "mc_time mostly steps by {usual}, but by {least} from {from} to {to}. The Gamma method counts in the smallest step, and may miss the autocorrelation. Filter out the measurements that are off the usual steps"
        );
    }
}
