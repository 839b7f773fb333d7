//! The arguments that all analysis functions of correlators share.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use futures::FutureExt;

use super::grouped::Grouped;
use super::headers::{HeaderArgument, Headers};
use super::results::{Results, one_batch};
use super::shown::Shown;
use super::{Work, not_positive};
use crate::analysis::correlator_data::{CorrelatorData, DataOptions, Sampling, failure};
use crate::analysis::ensemble::TooLittleData;
use crate::analysis::named_bins::NamedBins;
use crate::analysis::numerics::model::Model;
use crate::analysis::numerics::resampling::Bootstrap;
use crate::analysis::replicas::Chains;
use crate::analysis::warnings;
use crate::formats::options::{FromValue, Value};
use crate::query::tables::by_group::ByGroup;
use crate::query::tables::functions::Arguments;
use crate::query::{Batches, CorrelatorInput};

const MAX_BOOTSTRAP: usize = 1_000_000;

pub(super) struct AnalysisCall {
    grouped: Grouped,
    correlators: CorrelatorInput,
    vevs: Option<CorrelatorInput>,
    pub sampling: Sampling,
    shown: Shown,
    ensemble: Option<String>,
    pub model: Option<Model>,
    pub fold: bool,
    lt: Option<HeaderArgument>,
    bin_size: Option<HeaderArgument>,
    vev_norm: Option<f64>,
}

/// The fits that a call asks for, in each group.
pub(super) trait Fits: Send + Sync + 'static {
    /// Adds the rows of a group whose data is too little for any fit.
    fn push_failures(&self, results: &mut Results, problem: &str) -> Result<()>;

    fn push_fits(
        &self,
        data: &CorrelatorData,
        results: &mut Results,
    ) -> impl Future<Output = Result<()>> + Send;
}

impl FromValue for Model {
    fn expected() -> String {
        "'cosh', 'sinh' or 'exp'".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match String::from_value(value)?.to_lowercase().as_str() {
            "cosh" => Some(Self::Cosh),
            "sinh" => Some(Self::Sinh),
            "exp" => Some(Self::Exp),
            _ => None,
        }
    }
}

impl Sampling {
    pub fn take(call: &mut Arguments) -> Result<Self> {
        let (function, named) = (call.function, &mut call.named);
        let given_rebin = named.take("rebin")?;
        let rebin = given_rebin.unwrap_or(1);
        let bootstrap = match (named.take("bootstrap")?, named.take("seed")?) {
            _ if rebin == 0 => return not_positive(&format!("{function}: rebin")),
            (Some(samples @ 2..=MAX_BOOTSTRAP), seed) => {
                Some(Bootstrap { samples, seed: seed.unwrap_or(0) })
            }
            (Some(_), _) => {
                return plan_err!(
                    "{function}: bootstrap is a number of samples, from 2 to {MAX_BOOTSTRAP}"
                );
            }
            (None, Some(_)) => {
                return plan_err!("{function}: seed goes with bootstrap, as in bootstrap => 1000");
            }
            (None, None) => None,
        };
        Ok(Self { rebin, bootstrap, is_default: given_rebin.is_none() && bootstrap.is_none() })
    }
}

impl AnalysisCall {
    /// Takes the shared arguments, and refuses any that are left.
    pub fn new(state: &SessionState, mut call: Arguments, shown: Shown) -> Result<Self> {
        let (function, sampling) = (call.function, Sampling::take(&mut call)?);
        let (lt, bin_size, vev_norm) = (
            call.named.take("lt")?,
            call.named.take("bin_size")?,
            call.named.take::<f64>("vev_norm")?,
        );
        let (model, fold) = (call.named.take("model")?, call.named.take("fold")?.unwrap_or(false));
        let (by, ensemble) = (call.named.take("by")?, call.named.take::<String>("ensemble")?);
        let (correlators, vevs) = CorrelatorInput::from_call(state, &mut call)?;
        call.named.clone().finish()?;
        if vev_norm.is_some_and(|norm| norm <= 0.0) {
            return not_positive(&format!("{function}: vev_norm"));
        } else if vev_norm.is_some() && vevs.is_none() {
            return plan_err!(
                "{function}: vev_norm is given, but no VEVs. Pass them as the second argument"
            );
        } else if fold && model == Some(Model::Exp) {
            return plan_err!("{function}: fold needs a period, and the model 'exp' has none");
        }
        let mut grouped = Grouped::new(&call, correlators.plan.clone(), by)?;
        shown.check(function, ensemble.as_deref(), &sampling, &correlators.plan)?;
        if shown == Shown::Samples {
            grouped.find_bins(state, &sampling);
        }
        if let Some(vevs) = &vevs {
            warnings::check_labels(&correlators, vevs);
            warnings::check_groups(&grouped.by, vevs);
        }
        Ok(Self {
            grouped,
            correlators,
            vevs,
            sampling,
            shown,
            ensemble,
            model,
            fold,
            lt,
            bin_size,
            vev_norm,
        })
    }

    /// The table whose rows `work` gives for each group.
    pub fn table<F>(
        self,
        schema: &Schema,
        work: impl Fn(CorrelatorData) -> F + Send + Sync + 'static,
    ) -> Work
    where
        F: Future<Output = Result<Batches>> + Send + 'static,
    {
        self.table_or_else(schema, work, |problem| Err(failure(problem)))
    }

    /// The table of each group's fits. In a scan or under `by`, a failure is a row that says why.
    pub fn table_of_fits(self, empty: Results, is_scan: bool, fits: impl Fits) -> Work {
        let is_single = !is_scan && self.grouped.by.is_empty();
        let empty = if is_single { empty } else { empty.with_problems() };
        let (schema, shared) = (empty.schema.clone(), Arc::new((empty, fits)));
        let for_failures = shared.clone();
        let work = move |data: CorrelatorData| {
            let (mut results, shared) = (shared.0.clone(), shared.clone());
            async move {
                shared.1.push_fits(&data, &mut results).await?;
                one_batch(results.finish(&data, 1))
            }
        };
        self.table_or_else(&schema, work, move |problem| {
            let mut results = for_failures.0.clone();
            for_failures.1.push_failures(&mut results, &problem)?;
            one_batch(results.into_rows(None))
        })
    }

    /// As `table`, with `too_little` for a group whose data is too little.
    fn table_or_else<F>(
        self,
        schema: &Schema,
        work: impl Fn(CorrelatorData) -> F + Send + Sync + 'static,
        too_little: impl Fn(String) -> Result<Batches> + Send + Sync + 'static,
    ) -> Work
    where
        F: Future<Output = Result<Batches>> + Send + 'static,
    {
        let beside = self.vevs.iter().map(|vevs| vevs.plan.clone()).collect();
        let (grouped, shared) = (self.grouped.clone(), Arc::new((self, work, too_little)));
        let rows = move |state, group: ByGroup, groups: Arc<[ByGroup]>| {
            let shared = shared.clone();
            let rows = async move {
                let (call, work, too_little) = &*shared;
                match TooLittleData::catch(call.open(state, &group, &groups).boxed().await)? {
                    Ok(data) => work(data).await,
                    Err(problem) => too_little(problem),
                }
            };
            rows.boxed()
        };
        Ok(grouped.work(schema, beside, Box::new(rows)))
    }

    async fn open(
        &self,
        state: SessionState,
        group: &ByGroup,
        groups: &[ByGroup],
    ) -> Result<CorrelatorData> {
        let correlators = group.restrict_input(&self.correlators)?;
        refuse_mixed_groups(&state, &correlators, group).await?;
        let mut correlators = correlators.expanded(&state)?;
        let mut vevs = group.vevs(&state, self.vevs.as_ref(), groups).await?;
        let headers = Headers::of(&state, group, &correlators, vevs.as_ref()).await?;
        let (lt, bin_size) = (
            headers.field("lt", self.lt.as_ref()).await?,
            headers.field("bin_size", self.bin_size.as_ref()).await?,
        );
        let nop = headers.field("nop", None).await?.map(|nop| nop as i64);
        let named_bins = match self.shown {
            Shown::Observables => Some(
                NamedBins::of(&state, &correlators.plan, self.ensemble.as_deref()).boxed().await?,
            ),
            _ => None,
        };
        if let Some(chains) = Chains::of(&state, &correlators, self.sampling.rebin).await? {
            (correlators, vevs) =
                (chains.apply(&correlators)?, vevs.map(|vevs| chains.apply(&vevs)).transpose()?);
        }
        let unknown = || {
            let name = if lt.is_none() { "lt" } else { "bin_size" };
            plan_datafusion_err!(
                "subtracting the vacuum needs {name}, which these tables do not know. Give lt => .. and bin_size => .. (or num_configs when reading), or vev_norm => .."
            )
        };
        let norm = self.vev_norm.or(lt.zip(bin_size).map(|(lt, bin_size)| lt * bin_size));
        let vevs =
            vevs.map(|vevs| norm.map(|norm| (vevs, norm)).ok_or_else(unknown)).transpose()?;
        let model = self.model.unwrap_or(Model::Cosh);
        let recipe = DataOptions {
            sampling: self.sampling,
            model,
            fold: self.fold,
            lt,
            nop,
            whose: group.to_string(),
            groups: groups.len(),
            named_bins,
        };
        // A query may pick bins of the correlators alone. Two whole tables that differ are out of step.
        CorrelatorData::open(state, correlators, vevs, self.correlators.is_whole_table(), recipe)
            .await
    }
}

async fn refuse_mixed_groups(
    state: &SessionState,
    input: &CorrelatorInput,
    group: &ByGroup,
) -> Result<()> {
    for column in input.separating_columns() {
        let name = column.name();
        if group.0.iter().all(|key| key.0 != *name)
            && let values @ [first, second, ..] =
                &ByGroup::all(state, &input.plan, std::slice::from_ref(&column)).await?[..]
        {
            let (count, first, second) = (values.len(), &first.0[0].1, &second.0[0].1);
            return plan_err!(
                "the correlators have {count} values of {name}, such as '{first}' and '{second}'. Give by => ['{name}'], or select one in a subquery"
            );
        }
    }
    Ok(())
}
