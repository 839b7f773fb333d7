//! The weights of a fit, from the covariance of its points.

use faer::Mat;

use super::gevp::eigen;
use crate::observable::dot;

/// Why points have no weights.
pub enum WeightsError {
    /// The point of this number has no error.
    NoError(usize),
    /// The points of these numbers vary as one.
    Copies(usize, usize),
    Singular,
}

/// Turns residuals into numbers whose squares add up to `chi2`.
pub struct Weights {
    errors: Vec<f64>,
    /// For correlated points, the eigenvectors of their correlations, each over the root of its eigenvalue.
    modes: Option<Vec<Vec<f64>>>,
    /// For each mode, the share of its variance that `svdcut` has added.
    raised: Vec<f64>,
}

impl Weights {
    /// `svdcut` raises the eigenvalues of the correlation matrix to that fraction of the largest.
    pub fn new(
        values: &[f64],
        covariance: impl Fn(usize, usize) -> f64,
        correlated: bool,
        svdcut: Option<f64>,
    ) -> Result<Self, WeightsError> {
        let n = values.len();
        let errors: Vec<_> = (0..n).map(|i| covariance(i, i).sqrt()).collect();
        if let Some(i) =
            (0..n).find(|&i| errors[i].is_nan() || errors[i] <= 1e-14 * values[i].abs())
        {
            return Err(WeightsError::NoError(i));
        }
        if !correlated {
            return Ok(Self { errors, modes: None, raised: vec![0.0; n] });
        }
        let lower = |i, j| if i < j { 0.0 } else { covariance(i, j) / (errors[i] * errors[j]) };
        let correlations = Mat::from_fn(n, n, lower);
        let modes = eigen(&correlations).map_err(|_| WeightsError::Singular)?;
        let least = svdcut.unwrap_or(0.0) * modes[0].0;
        if modes[n - 1].0.max(least) <= 1e-12 * modes[0].0 {
            let mut pairs = (0..n).flat_map(|i| (0..i).map(move |j| (j, i)));
            let is_copy = |&(j, i): &(usize, usize)| {
                correlations[(i, j)].abs() > 1.0 - 1e-12
                    && (values[i] / values[j]).abs().ln().abs() < 1e-9
            };
            return Err(pairs
                .find(is_copy)
                .map_or(WeightsError::Singular, |(j, i)| WeightsError::Copies(j, i)));
        }
        let scaled = |(value, vector): (f64, Vec<f64>)| {
            vector.iter().map(|component| component / value.max(least).sqrt()).collect()
        };
        let raised = |value: f64| if value < least { 1.0 - value.max(0.0) / least } else { 0.0 };
        let raised = modes.iter().map(|(value, _)| raised(*value)).collect();
        Ok(Self { errors, modes: Some(modes.into_iter().map(scaled).collect()), raised })
    }

    pub fn apply(&self, mut residuals: Vec<f64>) -> Vec<f64> {
        residuals.iter_mut().zip(&self.errors).for_each(|(residual, error)| *residual /= error);
        match &self.modes {
            Some(modes) => modes.iter().map(|mode| dot(mode, &residuals)).collect(),
            None => residuals,
        }
    }

    /// Turns a quantity's slopes by the weighted residuals into those by the points.
    pub fn by_points(&self, slopes: &[f64]) -> Vec<f64> {
        let slopes =
            self.modes.as_ref().map_or(slopes.to_vec(), |modes| weighted_sum(modes, slopes));
        slopes.iter().zip(&self.errors).map(|(slope, error)| slope / error).collect()
    }

    /// Turns those slopes into the quantity's errors from the noise that `svdcut` has added to each mode.
    pub fn of_cut(&self, slopes: &[f64]) -> Vec<f64> {
        slopes.iter().zip(&self.raised).map(|(slope, share)| slope * share.sqrt()).collect()
    }
}

/// The sum of some vectors, each times its factor.
pub fn weighted_sum(vectors: &[Vec<f64>], factors: &[f64]) -> Vec<f64> {
    let mut sum = vec![0.0; vectors.first().map_or(0, Vec::len)];
    for (vector, factor) in vectors.iter().zip(factors) {
        sum.iter_mut().zip(vector).for_each(|(sum, component)| *sum += factor * component);
    }
    sum
}
