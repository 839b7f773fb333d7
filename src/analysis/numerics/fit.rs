//! Fits `A (exp(-m t) + exp(-m (lt - t)))` to a correlator, in every jackknife sample.

use faer::Mat;
use levenberg_marquardt::{LeastSquaresProblem, LevenbergMarquardt, TerminationReason};
use nalgebra::storage::Owned;
use nalgebra::{DVector, Dyn, OMatrix, U2, Vector2};

use super::gevp::eigen;
use super::jackknife::covariance;

/// Beyond this mass only the first point has any weight, and the fit has run away.
const MAX_MASS: f64 = 15.0;

pub struct Fit {
    pub mass: f64,
    pub amplitude: f64,
    pub chi2: f64,
}

/// One fit for each sample. `points` holds each `t` with its samples, the full ensemble's first.
pub fn fit_samples(
    points: &[(f64, &[f64])],
    lt: f64,
    correlated: bool,
) -> Result<Vec<Fit>, String> {
    let weights = weights(points, correlated)?;
    let times: Vec<_> = points.iter().map(|(t, _)| *t).collect();
    // The amplitude is fitted at the point nearest the source, so that it does not hang on the mass.
    let origin = times.iter().map(|t| t.min(lt - t)).fold(f64::INFINITY, f64::min);
    let slope = (points[0].1[0] / points[1].1[0]).ln().abs();
    let largest = points.iter().map(|(_, samples)| samples[0]).fold(0.0, f64::max);
    let mut start = Vector2::new(largest, if slope.is_normal() { slope.min(3.0) } else { 0.5 });
    let mut fits = Vec::new();
    for sample in 0..points[0].1.len() {
        let values = points.iter().map(|(_, samples)| samples[sample]).collect();
        let problem =
            Problem { times: &times, values, weights: &weights, lt, origin, params: start };
        let (solved, report) = LevenbergMarquardt::new().with_patience(500).minimize(problem);
        let (height, mass) = (solved.params[0], solved.params[1]);
        let has_converged = report.termination.was_successful()
            || matches!(report.termination, TerminationReason::NoImprovementPossible(_));
        // The model with -m is the same curve, with another amplitude.
        let amplitude = height * (mass * if mass < 0.0 { origin - lt } else { origin }).exp();
        if !(has_converged && height > 0.0 && mass.abs() < MAX_MASS && amplitude.is_finite()) {
            let which = if sample == 0 {
                "the full ensemble".to_owned()
            } else {
                format!("jackknife sample {sample}")
            };
            return Err(format!(
                "the fit does not converge to a decaying state in {which}. Choose tmin and tmax where effective_mass has a signal"
            ));
        }
        start = if sample == 0 { solved.params } else { start };
        fits.push(Fit { mass: mass.abs(), amplitude, chi2: 2.0 * report.objective_function });
    }
    Ok(fits)
}

/// Rows `w` such that `chi2` is the sum of `(w . residuals)^2`.
fn weights(points: &[(f64, &[f64])], correlated: bool) -> Result<Vec<Vec<f64>>, String> {
    let n = points.len();
    let between = |i: usize, j: usize| covariance(&points[i].1[1..], &points[j].1[1..]);
    let errors: Vec<_> = (0..n).map(|i| between(i, i).sqrt()).collect();
    if let Some(i) =
        (0..n).find(|&i| errors[i].is_nan() || errors[i] <= 1e-14 * points[i].1[0].abs())
    {
        return Err(format!(
            "the correlator has no error at t = {}, so that point has no weight. Are all bins equal?",
            points[i].0
        ));
    }
    let modes = eigen(&Mat::from_fn(n, n, |i, j| {
        if correlated { between(i, j) / (errors[i] * errors[j]) } else { f64::from(i == j) }
    }))?;
    if modes[n - 1].0 <= 1e-12 * modes[0].0 {
        let bins = points[0].1.len() - 1;
        return Err(format!(
            "the covariance of {n} points from {bins} bins is singular. Use a shorter window, more bins, or correlated => false"
        ));
    }
    Ok(modes
        .iter()
        .map(|(value, vector)| {
            vector.iter().zip(&errors).map(|(part, error)| part / (error * value.sqrt())).collect()
        })
        .collect())
}

struct Problem<'a> {
    times: &'a [f64],
    values: Vec<f64>,
    weights: &'a [Vec<f64>],
    lt: f64,
    origin: f64,
    /// The amplitude at `origin`, and the mass.
    params: Vector2<f64>,
}

impl Problem<'_> {
    /// The weighted form of `f(point, its two distances from the source)`.
    fn weighted(&self, f: impl Fn(usize, [f64; 2]) -> f64) -> DVector<f64> {
        let plain: Vec<_> = self
            .times
            .iter()
            .enumerate()
            .map(|(point, t)| f(point, [t - self.origin, self.lt - t - self.origin]))
            .collect();
        DVector::from_iterator(
            plain.len(),
            self.weights.iter().map(|row| row.iter().zip(&plain).map(|(a, b)| a * b).sum()),
        )
    }

    fn shape(&self, distances: [f64; 2]) -> f64 {
        distances.iter().map(|distance| (-self.params[1] * distance).exp()).sum()
    }
}

impl LeastSquaresProblem<f64, Dyn, U2> for Problem<'_> {
    type ResidualStorage = Owned<f64, Dyn>;
    type JacobianStorage = Owned<f64, Dyn, U2>;
    type ParameterStorage = Owned<f64, U2>;

    fn set_params(&mut self, params: &Vector2<f64>) {
        self.params = *params;
    }

    fn params(&self) -> Vector2<f64> {
        self.params
    }

    fn residuals(&self) -> Option<DVector<f64>> {
        Some(self.weighted(|point, distances| {
            self.params[0] * self.shape(distances) - self.values[point]
        }))
    }

    fn jacobian(&self) -> Option<OMatrix<f64, Dyn, U2>> {
        let slope =
            |distance: &f64| -self.params[0] * distance * (-self.params[1] * distance).exp();
        let columns = [
            self.weighted(|_, distances| self.shape(distances)),
            self.weighted(|_, distances| distances.iter().map(slope).sum()),
        ];
        Some(OMatrix::<f64, Dyn, U2>::from_columns(&columns))
    }
}
