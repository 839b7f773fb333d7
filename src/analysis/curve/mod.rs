//! Fits an SQL expression to points, for continuum and chiral limits.
//!
//! [`formula`] is the expression, and [`points`] reads a table as points with their errors or samples.

pub(super) mod formula;
pub(super) mod points;

use std::collections::BTreeSet;

use self::formula::Formula;
use self::points::{PointSet, Points};
use super::numerics::least_squares::{Effort, Minimum, Posterior, Residuals, minimise};
use super::numerics::resampling::ResamplingMethod;
use super::numerics::weights::{Weights, WeightsError};
use super::sample_kinds::check_count;
use super::spectrum::Tried;
use super::warnings::check_autocorrelation;

/// The starting values that are tried in turn for the parameters that have none.
const STARTS: [f64; 5] = [1.0, 0.1, -1.0, 10.0, 0.001];

pub(super) struct CurveFit {
    pub formula: Formula,
    pub start: Vec<Option<f64>>,
    /// The variables at which the curve is wanted, in place of the parameters.
    pub at: Option<Vec<Vec<f64>>>,
    pub correlated: bool,
    pub method: ResamplingMethod,
    /// The numbers of jackknife samples that an ensemble may have, if they are known.
    pub counts: BTreeSet<usize>,
}

/// The result of a fit.
pub(super) struct FittedCurve {
    /// Each parameter, or the curve at each wanted point, with its error.
    pub quantities: Vec<(f64, f64)>,
    pub chi2: f64,
    pub dof: usize,
    /// Whether `chi2` has taken all correlations into account.
    pub is_complete: bool,
}

struct Curve<'a> {
    formula: &'a Formula,
    /// For each independent set of points, their number and their weights.
    weights: &'a [(usize, Weights)],
    points: Points,
}

impl Curve<'_> {
    fn weighted(&self, unweighted: Vec<f64>) -> Vec<f64> {
        let mut unweighted = unweighted.into_iter();
        self.weights
            .iter()
            .flat_map(|(len, weights)| weights.apply(unweighted.by_ref().take(*len).collect()))
            .collect()
    }
}

impl Residuals for Curve<'_> {
    fn at(&self, parameters: &[f64]) -> Vec<f64> {
        let model = self.formula.values(&self.points.variables, parameters);
        self.weighted(
            model.iter().zip(&self.points.values).map(|(model, value)| model - value).collect(),
        )
    }

    fn slopes(&self, parameters: &[f64]) -> Vec<Vec<f64>> {
        self.formula
            .slopes(&self.points.variables, parameters)
            .into_iter()
            .map(|slopes| self.weighted(slopes))
            .collect()
    }
}

impl CurveFit {
    pub fn fit(&self, parts: &[PointSet]) -> Tried<FittedCurve> {
        let weights = parts.iter().map(|part| self.weights(part)).collect::<Tried<Vec<_>>>()?;
        let curve = |varied: Option<(usize, usize)>| {
            let sample =
                |at: usize| varied.filter(|varied| varied.0 == at).map_or(0, |varied| varied.1);
            let points = Points::joined(
                parts.iter().enumerate().map(|(at, part)| &part.samples[sample(at)]),
            );
            Curve { formula: &self.formula, weights: &weights, points }
        };
        let (full, names) = (curve(None), self.formula.parameters.join(", "));
        let count = full.points.values.len();
        let dof = count
            .checked_sub(self.start.len())
            .ok_or_else(|| format!("there are more parameters ({names}) than points ({count})"))?;
        let best = self.search(&full)?;
        let posterior = Posterior::new(&full.slopes(&best.parameters)).ok_or_else(|| {
            format!("the points do not determine all of the parameters {names}. Is a column's name misspelt, or does it need start => {{..}}?")
        })?;
        let mut variances = vec![0.0; self.quantities(&best.parameters).len()];
        for (at, part) in parts.iter().enumerate().filter(|numbered| numbered.1.errors.is_none()) {
            let refit = |sample: usize| match minimise(
                &curve(Some((at, sample))),
                &best.parameters,
                Effort::Full,
            ) {
                Minimum { parameters, has_converged: true, .. } => Ok(self.quantities(&parameters)),
                _ => Err(format!(
                    "{}the fit does not converge in sample {sample}",
                    part.message_prefix
                )),
            };
            check_count(part.samples.len() - 1, &self.counts)
                .map_err(|cause| format!("{}{cause}", part.message_prefix))?;
            let samples = (1..part.samples.len()).map(refit).collect::<Tried<Vec<_>>>()?;
            for (quantity, variance) in variances.iter_mut().enumerate() {
                let samples = Vec::from_iter(samples.iter().map(|refitted| refitted[quantity]));
                if self.method == ResamplingMethod::Jackknife {
                    check_autocorrelation("fit_curve", &samples);
                }
                *variance += self.method.error(&samples).powi(2);
            }
        }
        let errors = match parts[0].errors {
            Some(_) => self.propagated(&best.parameters, &posterior),
            None => variances.into_iter().map(f64::sqrt).collect(),
        };
        let is_complete = self.correlated
            || parts.iter().all(|part| part.errors.is_some() || part.samples[0].values.len() == 1);
        Ok(FittedCurve {
            quantities: self.quantities(&best.parameters).into_iter().zip(errors).collect(),
            chi2: best.chi2,
            dof,
            is_complete,
        })
    }

    /// Returns the number of a set's points, and their weights.
    fn weights(&self, part: &PointSet) -> Tried<(usize, Weights)> {
        let values = &part.samples[0].values;
        let of_point = |point: usize| {
            Vec::from_iter(part.samples[1..].iter().map(|sample| sample.values[point]))
        };
        let samples: Vec<_> = (0..values.len()).map(of_point).collect();
        let weights = match &part.errors {
            Some(errors) => Weights::new(values, |i, _| errors[i].powi(2), false, None),
            None => Weights::new(
                values,
                |i, j| self.method.covariance(&samples[i], &samples[j]),
                self.correlated,
                None,
            ),
        };
        weights.map(|weights| (values.len(), weights)).map_err(|flaw| match flaw {
            WeightsError::NoError(at) => {
                format!(
                    "{}the point with the value {} has no error",
                    part.message_prefix, values[at]
                )
            }
            WeightsError::Copies(at, _) => format!(
                "{}the point with the value {} is there twice, as in both halves of a folded correlator. Keep one",
                part.message_prefix, values[at]
            ),
            WeightsError::Singular => format!(
                "{}the covariance of the points is singular. Use correlated => false",
                part.message_prefix
            ),
        })
    }

    fn search(&self, curve: &Curve) -> Tried<Minimum> {
        let start = |fallback: f64| {
            Vec::from_iter(self.start.iter().map(|given| given.unwrap_or(fallback)))
        };
        let found = STARTS
            .into_iter()
            .map(|fallback| minimise(curve, &start(fallback), Effort::Full))
            .filter(|minimum| minimum.has_converged);
        // Of minima that are alike, the first wins.
        found.reduce(|best, minimum| if minimum.chi2 < best.chi2 - 1e-6 { minimum } else { best }).ok_or_else(|| {
            let cause = self.formula.evaluate(&curve.points.variables, &start(1.0)).err();
            cause.map_or("the fit does not converge. Give start => {..}, and check that the model has a value at each point".to_owned(), |error| crate::errors::message(&error))
        })
    }

    fn quantities(&self, parameters: &[f64]) -> Vec<f64> {
        self.at
            .as_ref()
            .map_or_else(|| parameters.to_vec(), |at| self.formula.values(at, parameters))
    }

    /// The errors of the quantities, by linear propagation.
    fn propagated(&self, parameters: &[f64], posterior: &Posterior) -> Vec<f64> {
        let Some(at) = &self.at else {
            return (0..parameters.len()).map(|parameter| posterior.error_of(parameter)).collect();
        };
        let slopes = self.formula.slopes(at, parameters);
        (0..at.len())
            .map(|point| posterior.error(&Vec::from_iter(slopes.iter().map(|slope| slope[point]))))
            .collect()
    }
}
