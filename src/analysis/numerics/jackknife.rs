//! Jackknife samples: sample 0 is the mean of all bins, and sample `k` the mean without bin `k`.

/// The `n + 1` samples of `n` bins.
pub fn samples(bins: impl ExactSizeIterator<Item = f64> + Clone) -> Vec<f64> {
    let n = bins.len() as f64;
    let mean = bins.clone().sum::<f64>() / n;
    [mean].into_iter().chain(bins.map(|bin| mean - (bin - mean) / (n - 1.0))).collect()
}

/// `(n - 1) / n * sum((a_k - <a>) (b_k - <b>))` over the samples from 1 on.
pub fn covariance(a: &[f64], b: &[f64]) -> f64 {
    let n = a.len() as f64;
    let (mean_a, mean_b) = (a.iter().sum::<f64>() / n, b.iter().sum::<f64>() / n);
    (n - 1.0) / n * a.iter().zip(b).map(|(a, b)| (a - mean_a) * (b - mean_b)).sum::<f64>()
}

/// The error from the samples from 1 on.
pub fn error(samples: &[f64]) -> f64 {
    covariance(samples, samples).sqrt()
}
