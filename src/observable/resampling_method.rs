//! The variance of a quantity from its jackknife or bootstrap samples.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ResamplingMethod {
    Jackknife,
    Bootstrap,
}

impl ResamplingMethod {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Jackknife, Self::Bootstrap]
            .into_iter()
            .find(|method| method.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Jackknife => "jackknife",
            Self::Bootstrap => "bootstrap",
        }
    }

    /// Turns a sum of products of `n` samples' deviations into a covariance: `(n - 1) / n` for a jackknife,
    /// and `1 / (n - 1)` for a bootstrap.
    pub(super) fn factor(self, samples: usize) -> f64 {
        let n = samples as f64;
        if self == Self::Jackknife { (n - 1.0) / n } else { 1.0 / (n - 1.0) }
    }

    /// The covariance from the samples from 1 on.
    pub fn covariance(self, a: &[f64], b: &[f64]) -> f64 {
        let [mean_a, mean_b] = [a, b].map(|samples| samples.iter().sum::<f64>() / a.len() as f64);
        self.factor(a.len())
            * a.iter().zip(b).map(|(a, b)| (a - mean_a) * (b - mean_b)).sum::<f64>()
    }

    /// The error from the samples from 1 on.
    pub fn error(self, samples: &[f64]) -> f64 {
        self.covariance(samples, samples).sqrt()
    }
}
