//! `fit_mass`: fits one state to each of the GEVP's correlators, in each window of a scan.

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use super::Work;
use super::call::{AnalysisCall, Fits};
use super::gevp::Gevps;
use super::parameter_scan::{ParameterScan, ScanPoint};
use super::results::Results;
use super::shown::Shown;
use crate::analysis::correlator_data::CorrelatorData;
use crate::analysis::numerics::least_squares::p_value;
use crate::analysis::numerics::model::Shape;
use crate::analysis::numerics::one_state::{Fit, fit_samples};
use crate::analysis::spectrum::{Correlator, Tried};
use crate::analysis::timeslices::Timeslice;
use crate::analysis::warnings;
use crate::query::tables::functions::Arguments;

/// The pairs of `tmin` and `tmax`.
pub(super) struct Windows(pub ParameterScan);

impl Windows {
    pub fn take(arguments: &mut Arguments) -> Result<Self> {
        ParameterScan::take(arguments, ["tmin", "tmax"]).map(Self)
    }

    pub fn check(&self, function: &str) -> Result<()> {
        match self.0.points.iter().any(|window| Self::ends(window).is_some()) {
            true => Ok(()),
            false => plan_err!(
                "{function}: give a window of at least two points, as in tmin => 1, tmax => 5"
            ),
        }
    }

    fn ends(window: &ScanPoint) -> Option<(i64, i64)> {
        window.values[0].zip(window.values[1]).filter(|(tmin, tmax)| tmin < tmax)
    }

    pub fn slices(data: &CorrelatorData, window: &ScanPoint) -> Tried<Vec<Timeslice>> {
        let slices =
            Self::ends(window).map(|(tmin, tmax)| data.times.window(tmin, tmax)).transpose()?;
        slices
            .filter(|slices| slices.len() > 1)
            .ok_or_else(|| "the window has fewer than two points".to_owned())
    }
}

/// Akaike's criterion with a cost for the points that are left out, after Jay and Neil.
pub(super) fn aic(chi2: f64, parameters: usize, points_cut: usize) -> f64 {
    chi2 + 2.0 * (parameters + points_cut) as f64
}

struct FitMass {
    gevps: Gevps,
    windows: Windows,
    correlated: bool,
    is_scan: bool,
    has_same_data: bool,
}

pub(super) fn fit_mass(state: &SessionState, mut arguments: Arguments) -> Work {
    let (gevps, shown) = (Gevps::take(&mut arguments, true)?, Shown::take(&mut arguments)?);
    let (windows, correlated) =
        (Windows::take(&mut arguments)?, arguments.named.take("correlated")?.unwrap_or(false));
    // Other vectors and other bins make other data, whose fits do not compare.
    let has_same_data = !gevps.scan.is_scan() && arguments.scanned.is_empty();
    let call = AnalysisCall::new(state, arguments, shown)?;
    windows.check("fit_mass")?;
    let is_scan = !has_same_data || windows.0.is_scan();
    let keys = [&gevps.scan.keys[..], &windows.0.keys, &["state"]].concat();
    let mut more = vec!["amplitude", "chi2", "dof"];
    if is_scan {
        more.extend(["p_value", "aic"]);
    }
    let empty = Results::new(&keys, shown, &call.sampling, &more);
    let fits = FitMass { gevps, windows, correlated, is_scan, has_same_data };
    call.table_of_fits(empty, is_scan, fits)
}

impl Fits for FitMass {
    fn push_failures(&self, results: &mut Results, problem: &str) -> Result<()> {
        for pair in &self.gevps.scan.points {
            for window in &self.windows.0.points {
                for state in 0..self.gevps.settings.states as i64 {
                    let keys = [&pair.keys[..], &window.keys, &[state]].concat();
                    results.push_failure(&keys, problem)?;
                }
            }
        }
        Ok(())
    }

    async fn push_fits(&self, data: &CorrelatorData, results: &mut Results) -> Result<()> {
        let (shape, mut most_points) = (data.options.shape()?, 0);
        let correlators = self.gevps.correlators(data, true).await?;
        for (states, pair) in correlators.iter().zip(&self.gevps.scan.points) {
            for window in &self.windows.0.points {
                for state in 0..self.gevps.settings.states {
                    let keys = [&pair.keys[..], &window.keys, &[state as i64]].concat();
                    let correlator =
                        states.as_ref().map(|states| &states[state]).map_err(String::clone);
                    match correlator
                        .and_then(|correlator| self.fit(data, shape, correlator, state, window))
                    {
                        Ok((fits, points)) => {
                            most_points = most_points.max(points);
                            self.report(data, results, &keys, &fits, points);
                        }
                        Err(problem) => results.push_failure(&keys, &problem)?,
                    }
                }
                tokio::task::yield_now().await;
            }
        }
        if self.correlated {
            warnings::check_bins(data, most_points, "correlated => false");
        }
        Ok(())
    }
}

impl FitMass {
    /// Returns the fit of each sample, and the number of points.
    fn fit(
        &self,
        data: &CorrelatorData,
        shape: Shape,
        correlator: &Correlator,
        state: usize,
        window: &ScanPoint,
    ) -> Tried<(Vec<Fit>, usize)> {
        let slices = Windows::slices(data, window)?;
        let points: Vec<_> =
            slices.iter().map(|slice| (slice.t as f64, &correlator[&slice.t][..])).collect();
        let fits = fit_samples(&points, shape, &data.resampling, self.correlated);
        Ok((fits.map_err(|cause| format!("state {state}: {cause}"))?, points.len()))
    }

    fn report(
        &self,
        data: &CorrelatorData,
        results: &mut Results,
        keys: &[i64],
        fits: &[Fit],
        points: usize,
    ) {
        let (what, dof) = (format!("state {}", keys[keys.len() - 1]), points - 2);
        warnings::check_decay(data, &what, fits[0].mass);
        // A scan is meant to have bad windows.
        if !self.is_scan {
            warnings::check_chi2(data, &what, fits[0].chi2, dof);
        }
        let cut = data.times.independent().count().saturating_sub(points);
        let masses: Vec<_> = fits.iter().map(|fit| fit.mass).collect();
        results.push(keys, &masses, |sample| {
            let Fit { amplitude, chi2, .. } = fits[sample];
            let p_value = if self.correlated { p_value(chi2, dof) } else { f64::NAN };
            let aic =
                if self.correlated && self.has_same_data { aic(chi2, 2, cut) } else { f64::NAN };
            vec![amplitude, chi2, dof as f64, p_value, aic]
        });
    }
}
