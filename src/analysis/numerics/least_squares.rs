//! Minimises the `chi2` of any model, and gives its parameters' errors and its p-value.

use faer::Mat;
use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt, TerminationReason};
use nalgebra::storage::Owned;
use nalgebra::{DMatrix, DVector, Dyn};

use super::gevp::eigen;
use super::weights::weighted_sum;
use crate::observable::dot;

pub trait Residuals {
    /// The residuals, weighted so that their squares add up to `chi2`. There are no fewer than parameters.
    fn at(&self, parameters: &[f64]) -> Vec<f64>;

    /// The residuals' derivatives by each parameter.
    fn slopes(&self, parameters: &[f64]) -> Vec<Vec<f64>>;
}

#[derive(Clone)]
pub struct Minimum {
    pub parameters: Vec<f64>,
    pub chi2: f64,
    pub has_converged: bool,
}

#[derive(Clone, Copy)]
pub enum Effort {
    /// Enough to compare starting points.
    Rough,
    Full,
    /// Full, but with about so many steps at most.
    Steps(usize),
}

pub fn minimise(residuals: &dyn Residuals, start: &[f64], effort: Effort) -> Minimum {
    let solver = match effort {
        Effort::Rough => LevenbergMarquardt::new().with_patience(10).with_ftol(1e-5),
        Effort::Full => LevenbergMarquardt::new().with_patience(500),
        Effort::Steps(steps) => {
            LevenbergMarquardt::new().with_patience((steps / (start.len() + 1)).clamp(1, 500))
        }
    };
    let (solved, report) =
        solver.minimize(Problem { residuals, parameters: DVector::from_column_slice(start) });
    let chi2 = 2.0 * report.objective_function;
    let has_ended = report.termination.was_successful()
        || matches!(report.termination, TerminationReason::NoImprovementPossible(_));
    Minimum {
        parameters: solved.parameters.as_slice().to_vec(),
        chi2: if chi2 < HUGE_RESIDUAL { chi2 } else { f64::INFINITY },
        has_converged: has_ended && chi2 < HUGE_RESIDUAL,
    }
}

/// Stands for a residual that is not finite, so that the solver steps back and goes on.
const HUGE_RESIDUAL: f64 = 1e100;

struct Problem<'a> {
    residuals: &'a dyn Residuals,
    parameters: DVector<f64>,
}

impl LeastSquaresProblem<f64, Dyn, Dyn> for Problem<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, Dyn>;
    type ParameterStorage = Owned<f64, Dyn>;

    fn set_params(&mut self, parameters: &DVector<f64>) {
        self.parameters.copy_from(parameters);
    }

    fn params(&self) -> DVector<f64> {
        self.parameters.clone()
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        let mut residuals = self.residuals.at(self.parameters.as_slice());
        residuals
            .iter_mut()
            .filter(|residual| !residual.is_finite())
            .for_each(|residual| *residual = HUGE_RESIDUAL);
        Some(DVector::from_vec(residuals))
    }

    fn jacobian(&self) -> Option<DMatrix<f64>> {
        let slopes = self.residuals.slopes(self.parameters.as_slice());
        Some(DMatrix::from_vec(slopes.first()?.len(), slopes.len(), slopes.concat()))
    }
}

/// The parameters' covariance at a minimum: the inverse of `J' J`.
pub struct Posterior(Vec<Vec<f64>>);

impl Posterior {
    /// The error lists the parameters that the residuals leave free, alone or together.
    pub fn new(slopes: &[Vec<f64>]) -> Result<Self, Vec<usize>> {
        Self::with_curvature(slopes, |_, _| 0.0)
    }

    /// Inverts the whole Hessian of `chi2 / 2`. `curvature` is the sum of the residuals times their second
    /// derivatives.
    pub fn with_curvature(
        slopes: &[Vec<f64>],
        curvature: impl Fn(usize, usize) -> f64,
    ) -> Result<Self, Vec<usize>> {
        let (scales, n) =
            (Vec::from_iter(slopes.iter().map(|slope| dot(slope, slope).sqrt())), slopes.len());
        let unfelt = Vec::from_iter((0..n).filter(|at| !scales[*at].is_normal()));
        if !unfelt.is_empty() {
            return Err(unfelt);
        }
        let hessian = |i: usize, j: usize| dot(&slopes[i], &slopes[j]) + curvature(i, j);
        let lower = |i, j| if i < j { 0.0 } else { hessian(i, j) / (scales[i] * scales[j]) };
        let modes = eigen(&Mat::from_fn(n, n, lower)).map_err(|_| Vec::from_iter(0..n))?;
        let flat = || modes.iter().filter(|(value, _)| *value <= 1e-14 * modes[0].0);
        if flat().next().is_some() {
            return Err((0..n)
                .filter(|at| flat().any(|(_, mode)| mode[*at].abs() > 0.01))
                .collect());
        }
        let scaled = |(value, vector): &(f64, Vec<f64>)| {
            let components = vector.iter().zip(&scales);
            components.map(|(component, scale)| component / (scale * value.sqrt())).collect()
        };
        Ok(Self(modes.iter().map(scaled).collect()))
    }

    /// The error of a quantity with these derivatives by the parameters.
    pub fn error(&self, gradient: &[f64]) -> f64 {
        self.0.iter().map(|mode| dot(mode, gradient).powi(2)).sum::<f64>().sqrt()
    }

    /// How far such a quantity moves as the data behind each residual rise by one error.
    pub fn response(&self, slopes: &[Vec<f64>], gradient: &[f64]) -> Vec<f64> {
        let along_modes = Vec::from_iter(self.0.iter().map(|mode| dot(mode, gradient)));
        weighted_sum(slopes, &weighted_sum(&self.0, &along_modes))
    }
}

/// The chance of a larger `chi2`: the regularised upper gamma function `Q(dof / 2, chi2 / 2)`, which is a finite
/// sum. NaN without a degree of freedom.
pub fn p_value(chi2: f64, dof: usize) -> f64 {
    let (x, offset) = ((chi2 / 2.0).max(f64::MIN_POSITIVE), (dof % 2) as f64 / 2.0);
    let term = |power: f64| (power * x.ln() - x - libm::lgamma(power + 1.0)).exp();
    let sum: f64 = (0..dof / 2).map(|k| term(k as f64 + offset)).sum();
    match dof {
        0 => f64::NAN,
        _ => (sum + if offset > 0.0 { libm::erfc(x.sqrt()) } else { 0.0 }).min(1.0),
    }
}
