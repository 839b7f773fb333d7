//! `gevp` and `effective_mass`, which give the GEVP's states at each separation.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

use super::Work;
use super::call::AnalysisCall;
use super::parameter_scan::{ParameterScan, ScanPoint};
use super::results::{Results, one_batch};
use super::shown::Shown;
use crate::analysis::correlator_data::{CorrelatorData, failure};
use crate::analysis::matrices::Matrices;
use crate::analysis::numerics::effective_mass::MassVariant;
use crate::analysis::numerics::model::Model;
use crate::analysis::spectrum::{Correlator, GevpSettings, Spectrum, Totals, Tried};
use crate::query::tables::functions::Arguments;

/// The GEVPs that a call asks for: one for each pair of `t0` and `ts`.
pub(super) struct Gevps {
    pub scan: ParameterScan,
    pub settings: GevpSettings,
    /// Whether each sample has vectors of its own.
    pub per_sample: bool,
}

impl Gevps {
    pub fn take(arguments: &mut Arguments, is_fitted: bool) -> Result<Self> {
        let mut pairs = ParameterScan::take(arguments, ["t0", "ts"])?;
        let per_sample = solves_each_sample(arguments)?;
        let (function, named) = (arguments.function, &mut arguments.named);
        let (states, cutoff) = (named.take("states")?.unwrap_or(1), named.take("cutoff")?);
        let is_sound = |ScanPoint { values: [t0, ts], .. }: &ScanPoint| {
            ts.is_none_or(|ts| ts > t0.unwrap_or(0))
        };
        if !pairs.points.iter().any(is_sound) {
            return plan_err!("{function}: ts must be larger than t0");
        } else if !(1..=1 << 16).contains(&states) {
            return plan_err!(
                "{function}: states must be at least 1, and no more than there are operators"
            );
        } else if cutoff.is_some_and(|cutoff| !(0.0..1.0).contains(&cutoff)) {
            return plan_err!("{function}: cutoff is a fraction from 0 to below 1, such as 1e-6");
        }
        // A fit keeps an unsound pair, and reports it in a row.
        pairs.points.retain(|pair| is_fitted || is_sound(pair));
        Ok(Self {
            scan: pairs,
            settings: GevpSettings { t0: None, ts: None, states, cutoff, is_fitted },
            per_sample,
        })
    }

    pub async fn solve(&self, data: &CorrelatorData) -> Result<Vec<Tried<Spectrum>>> {
        let totals = Totals::load(data).await?;
        let solve = |&ScanPoint { values: [t0, ts], .. }: &ScanPoint| {
            Spectrum::solve(data, &totals, GevpSettings { t0, ts, ..self.settings })
        };
        Ok(self.scan.points.iter().map(solve).collect())
    }

    /// Computes each state's correlator for each pair. The data is read twice, however many pairs there
    /// are.
    pub async fn correlators(
        &self,
        data: &CorrelatorData,
        uses_period: bool,
    ) -> Result<Vec<Tried<Vec<Correlator>>>> {
        let (spectra, checks_period) = (self.solve(data).await?, uses_period || data.options.fold);
        if self.per_sample {
            let matrices = Matrices::whole(data).await?;
            if checks_period {
                matrices.check_period(data);
            }
            return Ok(spectra
                .into_iter()
                .map(|spectrum| spectrum?.per_sample(data, &matrices))
                .collect());
        }
        let sound: Vec<_> = spectra.iter().flatten().collect();
        let mut projected = Spectrum::project(data, &sound, checks_period).await?.into_iter();
        Ok(spectra
            .into_iter()
            .map(|spectrum| spectrum.map(|_| projected.next().unwrap_or_default()))
            .collect())
    }
}

/// What is shown of a correlator at one separation, in one sample.
type Quantity = Box<dyn Fn(&Correlator, i64, usize) -> f64 + Send>;

fn table_of_states(
    call: AnalysisCall,
    gevps: Gevps,
    shown: Shown,
    uses_period: bool,
    quantity: impl Fn(&CorrelatorData) -> Result<Quantity> + Send + Sync + 'static,
) -> Work {
    let empty =
        Results::new(&[&gevps.scan.keys[..], &["state", "t"]].concat(), shown, &call.sampling, &[]);
    let (schema, shared) = (empty.schema.clone(), Arc::new((gevps, quantity)));
    call.table(&schema, move |data| {
        let (mut results, shared) = (empty.clone(), shared.clone());
        async move {
            let (gevps, quantity) = (&shared.0, shared.1(&data)?);
            for (states, pair) in
                gevps.correlators(&data, uses_period).await?.into_iter().zip(&gevps.scan.points)
            {
                for (state, correlator) in (0..).zip(&states.map_err(failure)?) {
                    for t in data
                        .times
                        .independent()
                        .map(|slice| slice.t)
                        .filter(|t| correlator.contains_key(t))
                    {
                        let samples: Vec<_> = data
                            .resampling
                            .shown()
                            .map(|sample| quantity(correlator, t, sample))
                            .collect();
                        results.push(&[&pair.keys[..], &[state, t]].concat(), &samples, |_| {
                            Vec::new()
                        });
                    }
                }
            }
            one_batch(results.finish(&data, 1))
        }
    })
}

/// Takes the argument `vectors`, and says whether each sample is to have vectors of its own.
fn solves_each_sample(arguments: &mut Arguments) -> Result<bool> {
    match arguments.named.take::<String>("vectors")?.map(|name| name.to_lowercase()).as_deref() {
        None | Some("fixed") => Ok(false),
        Some("per_sample") => Ok(true),
        Some(other) => {
            plan_err!(
                "{}: vectors is '{other}'; expected 'fixed' or 'per_sample'",
                arguments.function
            )
        }
    }
}

pub(super) fn gevp(state: &SessionState, mut arguments: Arguments) -> Work {
    let (gevps, shown) = (Gevps::take(&mut arguments, false)?, Shown::take(&mut arguments)?);
    table_of_states(AnalysisCall::new(state, arguments, shown)?, gevps, shown, false, |_| {
        Ok(Box::new(|correlator, t, sample| correlator[&t][sample]))
    })
}

pub(super) fn effective_mass(state: &SessionState, mut arguments: Arguments) -> Work {
    let (gevps, shown) = (Gevps::take(&mut arguments, false)?, Shown::take(&mut arguments)?);
    let name = arguments.named.take::<String>("variant")?.map(|name| name.to_lowercase());
    let mut call = AnalysisCall::new(state, arguments, shown)?;
    let (free, periodic) = match (name.as_deref(), call.model) {
        (Some("log"), _) | (None, None | Some(Model::Exp)) => (MassVariant::Log, None),
        (Some("arccosh"), _) => (MassVariant::Arccosh, None),
        (None, model) => (MassVariant::Log, model),
        (Some("cosh"), None | Some(Model::Cosh)) => (MassVariant::Log, Some(Model::Cosh)),
        (Some("sinh"), None | Some(Model::Sinh)) => (MassVariant::Log, Some(Model::Sinh)),
        (Some(variant @ ("cosh" | "sinh")), _) => {
            return plan_err!("effective_mass: the variant '{variant}' contradicts the model");
        }
        (Some(other), _) => {
            return plan_err!(
                "effective_mass: variant is '{other}'; expected log, cosh, sinh or arccosh"
            );
        }
    };
    call.model = call.model.or(periodic);
    table_of_states(call, gevps, shown, periodic.is_some(), move |data| {
        let variant = match periodic {
            Some(Model::Sinh) => MassVariant::Sinh { lt: data.options.period()? },
            Some(_) => MassVariant::Cosh { lt: data.options.period()? },
            None => free,
        };
        Ok(Box::new(move |correlator, t, sample| {
            variant.mass(t, |t| Some(correlator.get(&t)?[sample])).unwrap_or(f64::NAN)
        }))
    })
}
