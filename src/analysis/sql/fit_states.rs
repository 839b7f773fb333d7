//! `fit_states`: a correlated fit of several states to the elements themselves.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;

use super::call::{AnalysisCall, Fits};
use super::fit_mass::{Windows, aic};
use super::parameter_scan::ScanPoint;
use super::results::Results;
use super::shown::Shown;
use super::{Work, priors};
use crate::analysis::correlator_data::CorrelatorData;
use crate::analysis::fingerprint::Fingerprint;
use crate::analysis::matrices::Matrices;
use crate::analysis::numerics::exponentials::{Element, Exponentials, Priors, State};
use crate::analysis::numerics::least_squares::{
    Effort, Minimum, Posterior, Residuals, minimise, p_value,
};
use crate::analysis::numerics::model::Shape;
use crate::analysis::numerics::one_state::{MAX_MASS, weights};
use crate::analysis::numerics::state_search::{is_seen, search};
use crate::analysis::spectrum::Tried;
use crate::analysis::timeslices::Timeslice;
use crate::analysis::warnings;
use crate::observable::Observable;
use crate::query::tables::functions::Arguments;
use crate::warnings::warning;

const MAX_STATES: usize = 32;
const MAX_POINTS: usize = 4096;

struct FitStates {
    plain: usize,
    oscillating: usize,
    windows: Windows,
    priors: Priors,
    svdcut: Option<f64>,
    amplitudes: bool,
    shown: Shown,
    is_scan: bool,
    /// Whether the fits of a scan are of the same data, so that their `aic` compare.
    has_same_data: bool,
}

struct FittedStates {
    /// The states and `chi2` of the full ensemble, and then of each sample if they are needed.
    samples: Vec<(Vec<State>, f64)>,
    /// Each state's errors, from the posterior.
    posterior: Vec<State>,
    /// If observables are wanted: for each state's energy and then its amplitudes, a zero with the errors
    /// that the priors and `svdcut` add to those of the samples.
    unsampled: Vec<Observable>,
    points: usize,
    dof: usize,
}

pub(super) fn fit_states(state: &SessionState, mut arguments: Arguments) -> Work {
    let (windows, shown, named) =
        (Windows::take(&mut arguments)?, Shown::take(&mut arguments)?, &mut arguments.named);
    let (plain, oscillating) =
        (named.take("states")?.unwrap_or(1), named.take("oscillating")?.unwrap_or(0));
    let priors = priors::parse(named.take("priors")?.unwrap_or_default())
        .map_err(|cause| plan_datafusion_err!("fit_states: {cause}"))?;
    let (svdcut, amplitudes) =
        (named.take::<f64>("svdcut")?, named.take("amplitudes")?.unwrap_or(false));
    let is_scan = windows.0.is_scan() || !arguments.scanned.is_empty();
    let has_same_data = !arguments.scanned.contains(&"rebin");
    let call = AnalysisCall::new(state, arguments, shown)?;
    windows.check("fit_states")?;
    if !(1..=MAX_STATES).contains(&plain) || oscillating > MAX_STATES {
        return plan_err!("fit_states: states is from 1 to {MAX_STATES}, and oscillating from 0");
    } else if svdcut.is_some_and(|svdcut| !(0.0..1.0).contains(&svdcut)) {
        return plan_err!("fit_states: svdcut is a fraction from 0 to below 1, such as 1e-3");
    }
    let mut keys = [&windows.0.keys[..], &["state", "oscillating"]].concat();
    keys.extend(amplitudes.then_some("internal"));
    let mut more = vec!["chi2", "dof", "p_value", "aic"];
    more.extend(amplitudes.then_some("amplitude"));
    more.extend((amplitudes && shown == Shown::Errors).then_some("amplitude_error"));
    let empty = Results::new(&keys, shown, &call.sampling, &more);
    let svdcut = svdcut.filter(|svdcut| *svdcut > 0.0);
    let fits = FitStates {
        plain,
        oscillating,
        windows,
        priors,
        svdcut,
        amplitudes,
        shown,
        is_scan,
        has_same_data,
    };
    if shown == Shown::Samples && fits.has_posterior() {
        warning!(
            "fit_states: with priors or svdcut, the samples hold only the statistical part of the error. Without samples, error is the whole"
        );
    }
    call.table_of_fits(empty, is_scan, fits)
}

impl Fits for FitStates {
    fn push_failures(&self, results: &mut Results, problem: &str) -> Result<()> {
        let mut rows =
            self.windows.0.points.iter().flat_map(|window| self.rows(&window.keys, &[1]));
        rows.try_for_each(|(keys, _)| results.push_failure(&keys, problem))
    }

    async fn push_fits(&self, data: &CorrelatorData, results: &mut Results) -> Result<()> {
        let (shape, windows, mut most_points) = (data.options.shape()?, &self.windows.0.points, 0);
        // The matrices may be large, so they are not loaded unless some window can be fitted.
        let problem_of = |window: &ScanPoint| self.check(data, window).err();
        if let Some(problems) = windows.iter().map(problem_of).collect::<Option<Vec<_>>>() {
            return windows.iter().zip(problems).try_for_each(|(window, problem)| {
                self.report(data, results, &window.keys, &Err(problem))
            });
        }
        let matrices = Matrices::whole(data).await?;
        matrices.check_period(data);
        for window in windows {
            let fitted = self.fit(data, shape, &matrices, window);
            most_points = most_points.max(fitted.as_ref().map_or(0, |fitted| fitted.points));
            self.report(data, results, &window.keys, &fitted)?;
            tokio::task::yield_now().await;
        }
        if self.svdcut.is_none() {
            warnings::check_bins(data, most_points, "svdcut");
        }
        Ok(())
    }
}

impl FitStates {
    /// Whether the error is the posterior's, and not that of the samples.
    fn has_posterior(&self) -> bool {
        self.svdcut.is_some() || self.priors.count(1) > 0
    }

    fn advice(&self) -> String {
        let priors = if self.priors.count(1) > 0 { "other priors" } else { "priors" };
        let sign = if self.oscillating > 0 {
            ". An oscillating state must be negative at even t"
        } else {
            ""
        };
        format!("Give {priors}, fewer states or a smaller tmin{sign}")
    }

    fn parameters(&self, data: &CorrelatorData) -> usize {
        (self.plain + self.oscillating) * (data.ensemble.operators.len() + 1)
    }

    /// Returns a window's separations and its degrees of freedom, for which each prior counts as a point.
    fn check(&self, data: &CorrelatorData, window: &ScanPoint) -> Tried<(Vec<Timeslice>, usize)> {
        let slices = Windows::slices(data, window)?;
        let (n, parameters) = (data.ensemble.operators.len(), self.parameters(data));
        let points = slices.len() * n * (n + 1) / 2;
        if points > MAX_POINTS {
            return Err(format!(
                "the fit would have {points} points, and takes {MAX_POINTS}. Select fewer operators, or use fit_mass"
            ));
        }
        let priors = (self.plain + self.oscillating) * self.priors.count(n);
        (points + priors).checked_sub(parameters).map(|dof| (slices, dof)).ok_or_else(|| {
            format!("there are more parameters ({parameters}) than points ({points}). Give priors, fewer states or a longer window")
        })
    }

    fn fit(
        &self,
        data: &CorrelatorData,
        shape: Shape,
        matrices: &Matrices,
        window: &ScanPoint,
    ) -> Tried<FittedStates> {
        let (slices, dof) = self.check(data, window)?;
        let (operators, resampling) = (data.ensemble.operators.len(), &data.resampling);
        let upper = (0..operators).flat_map(|j| (0..=j).map(move |i| (i, j)));
        let of_element = |(i, j)| {
            slices.iter().map(move |slice| {
                (Element { i, j, t: slice.t as f64 }, matrices.symmetric(data, (i, j), slice))
            })
        };
        let (elements, samples): (Vec<_>, Vec<_>) = upper.flat_map(of_element).unzip();
        let points: Vec<_> = elements
            .iter()
            .zip(&samples)
            .map(|(element, samples)| (element.t, &samples[..]))
            .collect();
        let weights = weights(&points, resampling, true, self.svdcut, "svdcut => 1e-3")?;
        // As in the GEVP, the sign of the whole is a convention. Two separations outweigh an oscillation.
        let mut leading = elements
            .iter()
            .zip(&samples)
            .filter(|(element, _)| element.i == element.j && element.t <= slices[1].t as f64);
        let sign = if leading.all(|(element, samples)| shape.sign(element.t) * samples[0] < 0.0) {
            -1.0
        } else {
            1.0
        };
        let values =
            |sample: usize| Vec::from_iter(samples.iter().map(|samples| sign * samples[sample]));
        let (full, advice) = (values(0), self.advice());
        let model = Exponentials {
            elements: &elements,
            values: &full,
            weights: &weights,
            shape,
            priors: self.priors,
            operators,
            plain: self.plain,
        };
        let checked = |minimum: &Minimum, sample: usize| {
            let states = model.states(&minimum.parameters);
            match minimum.has_converged
                && states.iter().all(|state| self.priors.gap.is_some() || state.energy < MAX_MASS)
            {
                true => Ok((states, minimum.chi2)),
                false => Err(format!(
                    "the fit does not converge in {}. {advice}",
                    resampling.describe(sample)
                )),
            }
        };
        let best = search(model, self.oscillating);
        let mut fits = vec![checked(&best, 0)?];
        let posterior = model
            .errors(&best.parameters)
            .ok_or_else(|| format!("the data do not determine all states. {advice}"))?;
        // A posterior needs no samples, unless its statistical part has to follow their autocorrelation.
        let of_points = Vec::from_iter(samples.iter().map(|samples| resampling.jackknife(samples)));
        let needs_samples = self.shown != Shown::Errors
            || !self.has_posterior()
            || data.is_autocorrelated(&of_points, 1);
        for sample in resampling.shown().skip(1).filter(|_| needs_samples) {
            fits.push(checked(
                &minimise(
                    &Exponentials { values: &values(sample), ..model },
                    &best.parameters,
                    Effort::Full,
                ),
                sample,
            )?);
        }
        let unsampled = match self.shown {
            Shown::Observables => self.unsampled(&model, &best.parameters)?,
            _ => Vec::new(),
        };
        Ok(FittedStates { samples: fits, posterior, unsampled, points: elements.len(), dof })
    }

    fn unsampled(&self, model: &Exponentials, parameters: &[f64]) -> Tried<Vec<Observable>> {
        let slopes = model.slopes(parameters);
        let posterior = Posterior::new(&slopes).map_err(|_| self.advice())?;
        let data = Fingerprint::of_numbers(model.values.iter().copied());
        let cut_name = format!("svdcut {}", data.with(("states", self.svdcut.map(f64::to_bits))));
        let settings = format!("{:?}", (self.plain, self.oscillating, self.priors));
        let prior_name = format!("priors {}", data.with(settings));
        let errors = |quantity: usize| {
            let pulls = posterior.response(&slopes, &model.gradient(parameters, quantity));
            let (points, priors) = pulls.split_at(model.values.len());
            let cut = Observable::noise(&cut_name, model.weights.of_cut(points));
            let priors = Observable::noise(&prior_name, priors.to_vec());
            Observable::derived(0.0, [(1.0, &cut), (1.0, &priors)])
        };
        (0..parameters.len()).map(errors).collect()
    }

    /// The keys of each row of one window, with the numbers of its state and its operator.
    fn rows(&self, window: &[i64], operators: &[i64]) -> Vec<(Vec<i64>, (usize, usize))> {
        let states = (0..self.plain)
            .map(|number| [number as i64, 0])
            .chain((0..self.oscillating).map(|number| [number as i64, 1]));
        let mut rows = Vec::new();
        for (state, keys) in states.enumerate() {
            for (i, internal) in
                operators.iter().enumerate().filter(|numbered| self.amplitudes || numbered.0 == 0)
            {
                let keys = window.iter().chain(&keys).chain(self.amplitudes.then_some(internal));
                rows.push((keys.copied().collect(), (state, i)));
            }
        }
        rows
    }

    fn report(
        &self,
        data: &CorrelatorData,
        results: &mut Results,
        window: &[i64],
        fitted: &Tried<FittedStates>,
    ) -> Result<()> {
        for (keys, which) in self.rows(window, &data.ensemble.operators) {
            match fitted {
                Ok(fitted) => self.push(data, results, &keys, fitted, which),
                Err(problem) => results.push_failure(&keys, problem)?,
            }
        }
        if let Ok(fitted) = fitted {
            fitted.warn_if_unreliable(data, self.is_scan);
        }
        Ok(())
    }

    fn push(
        &self,
        data: &CorrelatorData,
        results: &mut Results,
        keys: &[i64],
        fitted: &FittedStates,
        (state, i): (usize, usize),
    ) {
        let quantity = |of: &dyn Fn(&State) -> f64| {
            let samples: Vec<_> =
                fitted.samples.iter().map(|sample| of(&sample.0[state])).collect();
            (
                if self.has_posterior() {
                    of(&fitted.posterior[state])
                } else {
                    results.error(&samples)
                },
                samples,
            )
        };
        let ((error, energies), (amplitude_error, amplitudes)) =
            (quantity(&|state| state.energy), quantity(&|state| state.amplitudes[i]));
        let n = data.ensemble.operators.len();
        let cut =
            (data.times.independent().count() * n * (n + 1) / 2).saturating_sub(fitted.points);
        results.push_with_error(keys, &energies, error, |sample| {
            let (chi2, dof) = (fitted.samples[sample].1, fitted.dof);
            vec![
                chi2,
                dof as f64,
                p_value(chi2, dof),
                if self.has_same_data { aic(chi2, self.parameters(data), cut) } else { f64::NAN },
                amplitudes[sample],
                amplitude_error,
            ]
        });
        results.note_samples("amplitude_error", &amplitudes);
        if let Some(of_state) = fitted.unsampled.chunks(n + 1).nth(state) {
            results.add_unsampled([0, 1 + i].map(|at| of_state[at].clone()));
        }
    }
}

impl FittedStates {
    fn warn_if_unreliable(&self, data: &CorrelatorData, is_scan: bool) {
        let (states, chi2) = &self.samples[0];
        warnings::check_decay(data, "state 0", states[0].energy);
        if !is_scan {
            warnings::check_chi2(data, "fit_states", *chi2, self.dof);
        }
        if !is_seen(&states[0], &self.posterior[0]) {
            warning!(
                "{}no amplitude of state 0 is three errors from zero, so it may not be in the data. Check the priors and the number of states",
                data.options.whose
            );
        }
    }
}
