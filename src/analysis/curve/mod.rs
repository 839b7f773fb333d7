//! Fits any model that is written in SQL to points.
//!
//! A [`formula`] is bound to the [`points`] ([`binding`]), which gives a [`term`] with exact slopes. With the
//! [`priors`], the [`abscissae`] and the [`covariance`] of it all, that makes a [`problem`] for the minimiser.
//! The errors of the [`quantities`] follow from the minimum.

mod abscissae;
mod binding;
mod covariance;
mod doubts;
pub(super) mod formula;
pub(super) mod parameter;
pub(super) mod plain_sql;
pub(super) mod points;
pub(super) mod priors;
mod problem;
mod quantities;
pub(super) mod samples;
mod term;

use std::collections::BTreeSet;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::SessionState;

use self::abscissae::Abscissae;
use self::binding::Variables;
use self::covariance::{Covariance, Flaw};
use self::formula::Formula;
use self::parameter::{ByParameter, Parameter};
use self::points::{Errors, Points};
use self::priors::Priors;
use self::problem::{Problem, Unknowns};
use self::quantities::Solution;
use super::fingerprint::Fingerprint;
use super::numerics::least_squares::{Effort, Minimum, minimise};
use super::spectrum::Tried;
use crate::errors::message;
use crate::observable::Observable;

/// The starting values that are tried in turn for the parameters that have none.
const STARTS: [f64; 5] = [1.0, 0.1, -1.0, 10.0, 0.001];

/// The operations that one start may take: about a second's.
const PATIENCE: usize = 2_000_000_000;

/// A large fit gets this many steps, however long they take.
const LEAST_STEPS: usize = 100;

#[derive(Clone, Copy)]
pub(super) struct CurveFit<'a> {
    pub state: &'a SessionState,
    pub formula: &'a Formula,
    pub start: &'a ByParameter<f64>,
    pub priors: &'a Priors,
    /// The rows at which the curve is wanted, in place of the parameters.
    pub at: Option<&'a RecordBatch>,
    pub errors: Errors,
    pub correlated: bool,
    pub svdcut: Option<f64>,
    pub gives_observables: bool,
    /// The numbers of jackknife samples that an ensemble may have, if they are known.
    pub counts: &'a BTreeSet<usize>,
    /// Of all points of the group, whichever are fitted.
    pub data: Fingerprint,
    /// The prefix of warnings.
    pub whose: &'a str,
}

/// The result of a fit.
pub(super) struct FittedCurve {
    pub parameters: Vec<Parameter>,
    pub quantities: Quantities,
    pub points: usize,
    pub chi2: f64,
    pub dof: usize,
    /// Whether `chi2` has taken all correlations into account.
    pub is_complete: bool,
}

/// Each parameter, or the curve at each wanted row.
pub(super) enum Quantities {
    WithErrors(Vec<(f64, f64)>),
    Observables(Vec<Observable>),
}

fn tried<T>(outcome: datafusion::common::Result<T>) -> Tried<T> {
    outcome.map_err(|error| message(&error))
}

impl CurveFit<'_> {
    pub fn fit(&self, rows: &RecordBatch) -> Tried<FittedCurve> {
        let points = tried(Points::read(rows, self.formula, self.errors))?;
        // Only the samples show which variables have errors.
        let formula = tried(self.formula.for_more_abscissae(self.state, points.rows.schema_ref()))?;
        CurveFit { formula: formula.as_ref().unwrap_or(self.formula), ..*self }.fit_points(points)
    }

    fn fit_points(&self, points: Points) -> Tried<FittedCurve> {
        let Variables { rows, abscissae } = tried(self.formula.read(&points.rows))?;
        let (unknowns, priors) = self.unknowns(&rows, abscissae)?;
        let count = points.values.len();
        let dof = self.degrees_of_freedom(count, priors.len(), unknowns.parameters.len())?;
        let free = unknowns.abscissae.free.iter().map(|at| &unknowns.abscissae.measured[*at]);
        let measured = Vec::from_iter(points.values.iter().chain(&priors).chain(free));
        let correlated =
            if self.correlated { 0..measured.len() } else { count..count + priors.len() };
        let covariance = Covariance::new(&measured, correlated, self.svdcut)
            .map_err(|flaw| describe_flaw(flaw, &points, &unknowns, &measured))?;
        let problem = Problem {
            model: &tried(self.formula.bind(&rows, &unknowns.parameters))?,
            unknowns: &unknowns,
            covariance: &covariance,
            measurements: &Vec::from_iter(measured.iter().map(|measured| measured.value)),
        };
        let best = self.search(problem)?;
        let solution =
            Solution::new(self, problem, &measured, &best.parameters, !priors.is_empty())?;
        let quantities = solution.quantities(points.samples.as_ref())?;
        if self.errors == Errors::Observables {
            doubts::warn_of_autocorrelation(self.whose, &points.values);
            if self.svdcut.is_none() {
                doubts::warn_of_few_bins(self.whose, &points.values, &covariance);
            }
        }
        Ok(FittedCurve {
            parameters: unknowns.parameters.clone(),
            quantities,
            points: count,
            chi2: best.chi2,
            dof,
            is_complete: covariance.is_complete,
        })
    }

    fn degrees_of_freedom(&self, points: usize, priors: usize, parameters: usize) -> Tried<usize> {
        let names = self.formula.parameters.join(", ");
        match (points + priors).checked_sub(parameters).filter(|_| points > 0) {
            Some(_) if parameters == 0 => {
                Err("the model has no parameter at these points".to_owned())
            }
            Some(dof) => Ok(dof),
            None if parameters > self.formula.parameters.len() => Err(format!(
                "there are more parameters ({parameters}, of the names {names}) than points ({points}). Give priors"
            )),
            None => Err(format!(
                "there are more parameters ({names}) than points ({points}). Give priors"
            )),
        }
    }

    /// Returns the unknowns, and the priors that they have.
    fn unknowns(
        &self,
        rows: &RecordBatch,
        abscissae: Vec<Observable>,
    ) -> Tried<(Unknowns, Vec<Observable>)> {
        let parameters = tried(self.formula.parameters_at(rows))?;
        let (mut measured, mut priors) = (Vec::new(), Vec::new());
        for (at, parameter) in parameters.iter().enumerate() {
            if let Some(prior) = self.priors.of(parameter, self.data)? {
                measured.push(at);
                priors.push(prior);
            }
        }
        let abscissae = Abscissae::new(abscissae, self.correlated)?;
        measured.extend(parameters.len()..parameters.len() + abscissae.free.len());
        let are_logarithms =
            parameters.iter().map(|name| self.priors.is_of_logarithm(name)).collect();
        Ok((Unknowns { parameters, are_logarithms, abscissae, measured }, priors))
    }

    /// The starting value of each unknown that has one: as given, or else what is measured of it.
    fn known_starts(&self, problem: Problem) -> Tried<Vec<Option<f64>>> {
        let Unknowns { parameters, are_logarithms, measured, .. } = problem.unknowns;
        let mut starts = vec![None; problem.unknowns.len()];
        for (unknown, value) in measured.iter().rev().zip(problem.measurements.iter().rev()) {
            starts[*unknown] = Some(*value);
        }
        for (at, parameter) in parameters.iter().enumerate() {
            starts[at] = match self.start.find(parameter) {
                None => starts[at],
                Some((_, given)) if !are_logarithms[at] => Some(*given),
                Some((_, given)) if *given > 0.0 => Some(given.ln()),
                Some(_) => {
                    return Err(format!(
                        "{parameter} is log-normal, so its start must be positive"
                    ));
                }
            };
        }
        Ok(starts)
    }

    fn search(&self, problem: Problem) -> Tried<Minimum> {
        let (known, parameters) = (self.known_starts(problem)?, &problem.unknowns.parameters);
        // The terms of a sum must start apart, or they would stay alike.
        let spread = |at: usize| {
            parameters[..=at].iter().filter(|other| other.name == parameters[at].name).count()
        };
        let start = |fallback: &f64| {
            let starts = known.iter().enumerate();
            Vec::from_iter(
                starts.map(|(at, known)| known.unwrap_or_else(|| fallback * spread(at) as f64)),
            )
        };
        let effort = Effort::Steps((PATIENCE / problem.cost()).max(LEAST_STEPS));
        let fallbacks = if known.contains(&None) { &STARTS[..] } else { &STARTS[..1] };
        let found = fallbacks.iter().map(|fallback| minimise(&problem, &start(fallback), effort));
        // Of minima that are alike, the first wins.
        let better = |best: Minimum, other: Minimum| {
            if other.chi2 < best.chi2 - 1e-6 { other } else { best }
        };
        found.filter(|minimum| minimum.has_converged).reduce(better).ok_or_else(|| {
            "the fit does not converge. Give start => {..} or priors, and check that the model has a value at each point".to_owned()
        })
    }
}

fn describe_flaw(
    flaw: Flaw,
    points: &Points,
    unknowns: &Unknowns,
    measured: &[&Observable],
) -> String {
    let whose = |at: usize| points.samples.as_ref().map_or("", |samples| samples.whose(at));
    let subject = |at: usize| {
        let unknown = at.checked_sub(points.values.len()).map(|at| unknowns.measured[at]);
        match unknown.map(|unknown| unknowns.parameters.get(unknown)) {
            None => format!("{}the point with the value {}", whose(at), measured[at].value),
            Some(Some(parameter)) => format!("the prior of {parameter}"),
            Some(None) => format!("the abscissa {}", measured[at].value),
        }
    };
    match flaw {
        Flaw::NoError(at) => format!("{} has no error", subject(at)),
        Flaw::Twice(at) => {
            format!(
                "{} is there twice, as in both halves of a folded correlator. Keep one",
                subject(at)
            )
        }
        Flaw::Singular(at) => format!(
            "{}the covariance of the points is singular. Use correlated => false, or svdcut => 1e-3",
            whose(at)
        ),
        Flaw::Other(cause) => cause,
    }
}
