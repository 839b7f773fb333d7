//! Jackknife and bootstrap samples of a mean over bins.

use serde::{Deserialize, Serialize};

/// The most bins in all bootstrap samples together.
const MAX_DRAWS: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bootstrap {
    pub samples: usize,
    pub seed: usize,
}

/// Makes a quantity's samples: the full ensemble's, then one without each bin, then those of a bootstrap.
/// The jackknife's are always there, since they weight the fits.
pub struct Resampling {
    bins: usize,
    /// How often each bootstrap sample has each bin.
    counts: Vec<u8>,
}

impl Resampling {
    pub fn new(bins: usize, bootstrap: Option<Bootstrap>) -> Result<Self, String> {
        let Bootstrap { samples, seed } = bootstrap.unwrap_or(Bootstrap { samples: 0, seed: 0 });
        if samples.saturating_mul(bins) > MAX_DRAWS {
            return Err(format!(
                "{samples} bootstrap samples of {bins} bins are more than {MAX_DRAWS} draws. Take fewer, or rebin"
            ));
        }
        let (mut counts, mut state) = (vec![0_u8; samples * bins], seed as u64);
        for draw in 0..counts.len() {
            let bin = ((u128::from(split_mix(&mut state)) * bins as u128) >> 64) as usize;
            counts[draw - draw % bins + bin] += 1;
        }
        Ok(Self { bins, counts })
    }

    pub fn len(&self) -> usize {
        1 + self.bins + self.counts.len() / self.bins
    }

    pub fn samples(&self, bins: impl Iterator<Item = f64>) -> Vec<f64> {
        let (mut deviations, n) = (Vec::from_iter(bins), self.bins as f64);
        let mean = deviations.iter().sum::<f64>() / n;
        deviations.iter_mut().for_each(|value| *value -= mean);
        let drawn = |counts: &[u8]| {
            mean + counts
                .iter()
                .zip(&deviations)
                .map(|(count, deviation)| f64::from(*count) * deviation)
                .sum::<f64>()
                / n
        };
        let without = deviations.iter().map(|deviation| mean - deviation / (n - 1.0));
        [mean].into_iter().chain(without).chain(self.counts.chunks(self.bins).map(drawn)).collect()
    }

    /// Picks the jackknife's samples, without the full ensemble's.
    pub fn jackknife<'a>(&self, samples: &'a [f64]) -> &'a [f64] {
        &samples[1..=self.bins]
    }

    /// The indices of the samples that a user sees: the full ensemble's, then those of the method.
    pub fn shown(&self) -> impl Iterator<Item = usize> + use<> {
        let first = if self.counts.is_empty() { 1 } else { 1 + self.bins };
        [0].into_iter().chain(first..self.len())
    }

    /// Names a sample in a message.
    pub fn describe(&self, sample: usize) -> String {
        match sample {
            0 => "the full ensemble".to_owned(),
            _ if sample <= self.bins => format!("jackknife sample {sample}"),
            _ => format!("bootstrap sample {}", sample - self.bins),
        }
    }
}

/// SplitMix64. A seed must give the same samples in every release, which `rand` does not promise.
pub fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let mixed = (*state ^ (*state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    mixed ^ (mixed >> 31)
}
