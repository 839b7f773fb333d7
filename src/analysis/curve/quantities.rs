//! The results of a fit with their errors.
//!
//! At the minimum, the unknowns move by `H^-1 J' W dy` as the measurements move by `dy`, so no fit has to be
//! repeated. For observables, `H` is the whole Hessian, as in pyerrors. With priors or `svdcut`, and for plain
//! errors, it is `J' J`, as in lsqfit. A model that is not linear is fitted again in each
//! sample of points that come in samples, unless its abscissae have errors.

use super::binding::Variables;
use super::problem::Problem;
use super::samples::Samples;
use super::term::{Slope, Term};
use super::{CurveFit, Quantities, tried};
use crate::analysis::numerics::least_squares::{Effort, Posterior, Residuals, minimise};
use crate::analysis::numerics::weights::weighted_sum;
use crate::analysis::sample_kinds::check_count;
use crate::analysis::spectrum::Tried;
use crate::analysis::warnings::check_autocorrelation;
use crate::observable::{Observable, ResamplingMethod};

pub(super) struct Solution<'a> {
    request: &'a CurveFit<'a>,
    problem: Problem<'a>,
    measured: &'a [&'a Observable],
    minimum: &'a [f64],
    slopes: Vec<Vec<f64>>,
    posterior: Posterior,
    /// The model at the rows where it is wanted, and their abscissae.
    curve: Option<(Term, Vec<Observable>)>,
}

/// A parameter, or the curve at one row.
struct Quantity<'a> {
    value: f64,
    /// By the unknowns.
    gradient: Vec<f64>,
    /// The row's own abscissae, each after the slope by it.
    abscissae: Vec<(f64, &'a Observable)>,
}

impl<'a> Solution<'a> {
    pub fn new(
        request: &'a CurveFit<'a>,
        problem: Problem<'a>,
        measured: &'a [&'a Observable],
        minimum: &'a [f64],
        has_priors: bool,
    ) -> Tried<Self> {
        let (slopes, parameters) = (problem.slopes(minimum), &problem.unknowns.parameters);
        let mut posterior = Posterior::new(&slopes).map_err(|free| {
            let free = Vec::from_iter(free.iter().filter_map(|at| Some(parameters.get(*at)?.to_string())));
            format!(
                "the points do not determine all of the parameters {}. They do not fix {}. Is a column's name misspelt, or does the fit need priors or start => {{..}}?",
                request.formula.parameters.join(", "),
                free.join(", ")
            )
        })?;
        if request.gives_observables && !has_priors && request.svdcut.is_none() {
            let curvature = problem.curvature(minimum, &slopes);
            let symmetric = |i: usize, j: usize| (curvature[i][j] + curvature[j][i]) / 2.0;
            posterior = Posterior::with_curvature(&slopes, symmetric).unwrap_or(posterior);
        }
        let bind = |rows| {
            let Variables { rows, abscissae } = request.formula.read(rows)?;
            Ok((request.formula.bind(&rows, parameters)?, abscissae))
        };
        let curve =
            tried(request.at.map(bind).transpose()).map_err(|cause| format!("at: {cause}"))?;
        Ok(Self { request, problem, measured, minimum, slopes, posterior, curve })
    }

    pub fn quantities(&self, samples: Option<&Samples>) -> Tried<Quantities> {
        let quantities = self.at_minimum();
        if self.request.gives_observables {
            let observables = quantities.iter().map(|quantity| self.observable(quantity));
            return observables.collect::<Tried<_>>().map(Quantities::Observables);
        }
        let errors = match samples {
            Some(samples) => self.resampled_errors(samples, &quantities)?,
            None => {
                quantities.iter().map(|quantity| self.posterior.error(&quantity.gradient)).collect()
            }
        };
        Ok(Quantities::WithErrors(
            quantities.iter().map(|quantity| quantity.value).zip(errors).collect(),
        ))
    }

    /// What the wanted curve is a function of.
    fn inputs(&self, unknowns: &[f64]) -> Vec<f64> {
        let mut inputs = self.problem.unknowns.parameter_values(unknowns);
        inputs.extend(self.curve.iter().flat_map(|(_, abscissae)| abscissae).map(|x| x.value));
        inputs
    }

    fn values(&self, unknowns: &[f64]) -> Vec<f64> {
        let inputs = self.inputs(unknowns);
        self.curve.as_ref().map(|(curve, _)| curve.values(&inputs)).unwrap_or(inputs)
    }

    fn at_minimum(&self) -> Vec<Quantity<'_>> {
        let (unknowns, count) = (self.problem.unknowns, self.problem.unknowns.parameters.len());
        let new =
            |value| Quantity { value, gradient: vec![0.0; unknowns.len()], abscissae: Vec::new() };
        let mut quantities = Vec::from_iter(self.values(self.minimum).into_iter().map(new));
        let (slopes, abscissae) = match &self.curve {
            Some((curve, abscissae)) => (curve.slopes(&self.inputs(self.minimum)), &abscissae[..]),
            None => {
                ((0..count).map(|at| Slope { row: at, input: at, size: 1.0 }).collect(), &[][..])
            }
        };
        for Slope { row, input, size } in slopes {
            match input.checked_sub(count) {
                None => {
                    quantities[row].gradient[input] += size * unknowns.slope(self.minimum, input)
                }
                Some(at) => quantities[row].abscissae.push((size, &abscissae[at])),
            }
        }
        quantities
    }

    /// A quantity's slopes by the measurements, and its errors from the noise of `svdcut`.
    fn response(&self, quantity: &Quantity) -> (Vec<f64>, Vec<Observable>) {
        let pulls = self.posterior.response(&self.slopes, &quantity.gradient);
        let Problem { covariance, measurements, .. } = self.problem;
        (
            covariance.by_measurements(&pulls),
            covariance.of_cut(&pulls, measurements, self.request.svdcut),
        )
    }

    fn observable(&self, quantity: &Quantity) -> Tried<Observable> {
        let (slopes, of_cut) = self.response(quantity);
        let arguments = slopes.into_iter().zip(self.measured.iter().copied());
        let arguments = arguments
            .chain(quantity.abscissae.iter().copied())
            .chain(of_cut.iter().map(|noise| (1.0, noise)));
        Observable::derived(quantity.value, arguments)
    }

    /// The variances of the ensembles add up, with those from the priors and from `svdcut`.
    fn resampled_errors(&self, samples: &Samples, quantities: &[Quantity]) -> Tried<Vec<f64>> {
        let (slopes, of_cuts): (Vec<_>, Vec<_>) =
            quantities.iter().map(|quantity| self.response(quantity)).unzip();
        let unknowns = self.problem.unknowns;
        let priors = self.measured.len() - unknowns.measured.len()
            ..self.measured.len() - unknowns.abscissae.free.len();
        let unsampled = |(slopes, of_cut): (&Vec<f64>, &Vec<Observable>)| {
            let of_priors =
                priors.clone().map(|at| (slopes[at] * self.measured[at].error()).powi(2));
            of_priors.chain(of_cut.iter().map(|noise| noise.error().powi(2))).sum::<f64>()
        };
        let mut variances = Vec::from_iter(slopes.iter().zip(&of_cuts).map(unsampled));
        for (at, ensemble) in samples.ensembles.iter().enumerate() {
            let prefixed = |cause: String| format!("{}{cause}", ensemble.whose);
            check_count(ensemble.count(), self.request.counts).map_err(prefixed)?;
            let of_quantities = match self.is_linear() || !unknowns.abscissae.free.is_empty() {
                true => self.linear_samples(&slopes, &at.to_string()),
                false => self.refitted_samples(samples, at).map_err(prefixed)?,
            };
            for (variance, values) in variances.iter_mut().zip(of_quantities) {
                if samples.method == ResamplingMethod::Jackknife {
                    check_autocorrelation("fit_curve", &values);
                }
                *variance += samples.method.error(&values).powi(2);
            }
        }
        Ok(variances.into_iter().map(f64::sqrt).collect())
    }

    fn is_linear(&self) -> bool {
        let mut models = self.curve.iter().map(|(curve, _)| curve).chain([self.problem.model]);
        models.all(|model| model.degree().is_some_and(|degree| degree <= 1))
            && !self.problem.unknowns.are_logarithms.contains(&true)
    }

    /// Each quantity's samples from one source, to first order and up to a constant.
    fn linear_samples(&self, slopes: &[Vec<f64>], source: &str) -> Vec<Vec<f64>> {
        let of_source = self.measured.iter().enumerate().filter_map(|(at, measured)| {
            let part = measured.parts().first().filter(|part| *part.source == *source)?;
            Some((at, part.deltas.to_vec()))
        });
        let (numbers, deltas): (Vec<_>, Vec<_>) = of_source.unzip();
        let samples = |slopes: &Vec<f64>| {
            weighted_sum(&deltas, &Vec::from_iter(numbers.iter().map(|at| slopes[*at])))
        };
        slopes.iter().map(samples).collect()
    }

    /// Each quantity's samples, from a fit to each sample of one ensemble.
    fn refitted_samples(&self, samples: &Samples, ensemble: usize) -> Tried<Vec<Vec<f64>>> {
        let mut of_quantities = vec![Vec::new(); self.values(self.minimum).len()];
        let mut measurements = self.problem.measurements.to_vec();
        for sample in 1..=samples.ensembles[ensemble].count() {
            let values = measurements.iter_mut().zip(samples.values((ensemble, sample)));
            values.for_each(|(measured, value)| *measured = value);
            let problem = Problem { measurements: &measurements, ..self.problem };
            let minimum = minimise(&problem, self.minimum, Effort::Full);
            if !minimum.has_converged {
                return Err(format!("the fit does not converge in sample {sample}"));
            }
            let values = of_quantities.iter_mut().zip(self.values(&minimum.parameters));
            values.for_each(|(values, value)| values.push(value));
        }
        Ok(of_quantities)
    }
}
