//! Fits one state to a correlator, in every sample.

use super::least_squares::{Effort, Minimum, Residuals, minimise};
use super::model::Shape;
use super::resampling::Resampling;
use super::weights::{Weights, WeightsError};
use crate::observable::ResamplingMethod;

/// Beyond this mass only the first point has any weight, and the fit has run away.
pub const MAX_MASS: f64 = 15.0;

pub struct Fit {
    pub mass: f64,
    pub amplitude: f64,
    pub chi2: f64,
}

/// The points of a fit, each a separation with its samples.
pub type Points<'a> = [(f64, &'a [f64])];

/// Computes a fit's weights from the jackknife of the full ensemble. `remedy` ends the advice for a
/// singular covariance.
pub fn weights(
    points: &Points,
    resampling: &Resampling,
    correlated: bool,
    svdcut: Option<f64>,
    remedy: &str,
) -> Result<Weights, String> {
    let values: Vec<_> = points.iter().map(|(_, samples)| samples[0]).collect();
    let samples_of = |point: usize| resampling.jackknife(points[point].1);
    Weights::new(&values, |i, j| ResamplingMethod::Jackknife.covariance(samples_of(i), samples_of(j)), correlated, svdcut).map_err(|flaw| match flaw {
        WeightsError::NoError(at) => format!("the correlator has no error at t = {}, so that point has no weight. Are all bins equal?", points[at].0),
        WeightsError::Copies(first, second) => format!("the points at t = {} and t = {} are the same in every bin. If the data is folded, end the window at lt / 2", points[first].0, points[second].0),
        WeightsError::Singular => format!(
            "the covariance of {} points from {} bins is singular. Use a shorter window, more bins, or {remedy}",
            points.len(),
            samples_of(0).len()
        ),
    })
}

/// Fits each sample that is shown. There are two points at least.
pub fn fit_samples(
    points: &Points,
    shape: Shape,
    resampling: &Resampling,
    correlated: bool,
) -> Result<Vec<Fit>, String> {
    let weights = weights(points, resampling, correlated, None, "correlated => false")?;
    // The amplitude is fitted at the point nearest the source, so that it does not hang on the mass.
    let origin = points.iter().map(|(t, _)| shape.distance(*t)).fold(f64::INFINITY, f64::min);
    let slope = (points[0].1[0] / points[1].1[0]).ln().abs();
    let largest = points.iter().map(|(t, samples)| shape.sign(*t) * samples[0]).fold(0.0, f64::max);
    let mut start = vec![largest, if slope.is_normal() { slope.min(3.0) } else { 0.5 }];
    let mut fits = Vec::new();
    for sample in resampling.shown() {
        let problem = OneState { points, sample, weights: &weights, shape, origin };
        let minimum = minimise(&problem, &start, Effort::Full);
        fits.push(problem.fit(&minimum).ok_or_else(|| {
            format!(
                "the fit does not converge to a decaying state in {}. Choose tmin and tmax where effective_mass has a signal",
                resampling.describe(sample)
            )
        })?);
        start = if sample == 0 { minimum.parameters } else { start };
    }
    Ok(fits)
}

/// The residuals of one state in one sample. The parameters are the amplitude at `origin`, and the mass.
struct OneState<'a> {
    points: &'a Points<'a>,
    sample: usize,
    weights: &'a Weights,
    shape: Shape,
    origin: f64,
}

impl OneState<'_> {
    fn fit(&self, minimum: &Minimum) -> Option<Fit> {
        let (height, mass) = (minimum.parameters[0], minimum.parameters[1]);
        // With an image, the model with -m is the same curve with another amplitude.
        let amplitude = match mass < 0.0 {
            true => {
                self.shape.model.image() * height * (mass * (self.origin - self.shape.lt)).exp()
            }
            false => height * (mass * self.origin).exp(),
        };
        let is_sound = minimum.has_converged
            && amplitude > 0.0
            && amplitude.is_finite()
            && mass.abs() < MAX_MASS;
        is_sound.then_some(Fit { mass: mass.abs(), amplitude, chi2: minimum.chi2 })
    }
}

impl Residuals for OneState<'_> {
    fn at(&self, parameters: &[f64]) -> Vec<f64> {
        let residual = |(t, samples): &(f64, &[f64])| {
            parameters[0] * self.shape.at(parameters[1], *t, self.origin)[0] - samples[self.sample]
        };
        self.weights.apply(self.points.iter().map(residual).collect())
    }

    fn slopes(&self, parameters: &[f64]) -> Vec<Vec<f64>> {
        let curve = self.points.iter().map(|(t, _)| self.shape.at(parameters[1], *t, self.origin));
        let (by_height, by_mass) =
            curve.map(|[value, slope]| (value, parameters[0] * slope)).unzip();
        vec![self.weights.apply(by_height), self.weights.apply(by_mass)]
    }
}
