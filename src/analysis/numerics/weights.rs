//! The weights of a fit, from the covariance of its points.

use faer::Mat;

use super::gevp::eigen;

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
            return Ok(Self { errors, modes: None });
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
        Ok(Self { errors, modes: Some(modes.into_iter().map(scaled).collect()) })
    }

    pub fn apply(&self, mut residuals: Vec<f64>) -> Vec<f64> {
        residuals.iter_mut().zip(&self.errors).for_each(|(residual, error)| *residual /= error);
        match &self.modes {
            Some(modes) => modes.iter().map(|mode| dot(mode, &residuals)).collect(),
            None => residuals,
        }
    }
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
