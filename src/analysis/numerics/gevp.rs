//! The generalised eigenvalue problem `C(t) v = lambda C(t0) v`.

use faer::{Mat, Side};

/// The eigenvalues of a symmetric matrix in falling order, each with its vector.
pub(super) fn eigen(matrix: &Mat<f64>) -> Result<Vec<(f64, Vec<f64>)>, String> {
    let solved = matrix
        .self_adjoint_eigen(Side::Lower)
        .map_err(|_| "the eigenvalue solver did not converge")?;
    Ok((0..matrix.nrows())
        .rev()
        .map(|k| (solved.S()[k], solved.U().col(k).iter().copied().collect()))
        .collect())
}

/// A basis in which `C(t0)` is the unit matrix.
pub struct Basis {
    vectors: Mat<f64>,
    /// The least eigenvalue of the unit-diagonal `C(t0)` over its largest.
    pub least_eigenvalue: f64,
}

impl Basis {
    /// `cutoff` drops the directions whose eigenvalue is below that fraction of the largest. `None`
    /// if, after that, the matrix is not positive definite within rounding.
    pub fn new(c0: &Mat<f64>, cutoff: Option<f64>) -> Option<Self> {
        let n = c0.nrows();
        let scales = (0..n)
            .map(|i| (c0[(i, i)] > 0.0).then(|| c0[(i, i)].sqrt()))
            .collect::<Option<Vec<_>>>()?;
        let mut modes =
            eigen(&Mat::from_fn(n, n, |i, j| c0[(i, j)] / (scales[i] * scales[j]))).ok()?;
        let (largest, least) = (modes.first()?.0, modes.last()?.0);
        modes.retain(|(value, _)| cutoff.is_none_or(|cutoff| *value >= cutoff * largest));
        let vectors =
            Mat::from_fn(n, modes.len(), |i, k| modes[k].1[i] / (scales[i] * modes[k].0.sqrt()));
        (modes.last()?.0 > 16.0 * f64::EPSILON * largest)
            .then_some(Self { vectors, least_eigenvalue: least / largest })
    }

    pub fn len(&self) -> usize {
        self.vectors.ncols()
    }

    /// The first `states` eigenvalues in falling order, with vectors for which `v' C(t0) v = 1`.
    pub fn solve(&self, c: &Mat<f64>, states: usize) -> Result<Vec<(f64, Vec<f64>)>, String> {
        let mut modes = eigen(&(self.vectors.transpose() * c * &self.vectors))?;
        modes.truncate(states);
        for (_, vector) in &mut modes {
            *vector = self
                .vectors
                .row_iter()
                .map(|row| row.iter().zip(vector.iter()).map(|(a, b)| a * b).sum())
                .collect();
        }
        Ok(modes)
    }
}
