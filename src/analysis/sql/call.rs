//! The arguments that all analysis functions share.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use futures::{StreamExt, TryFutureExt, TryStreamExt};

use crate::analysis::binning::{Binning, REBIN_KEY};
use crate::analysis::doubts;
use crate::analysis::ensemble::Ensemble;
use crate::analysis::vacuum::Vacuum;
use crate::errors::{message, problem};
use crate::formats::correlator::FIELDS;
use crate::query::session::Resources;
use crate::query::tables::functions::Arguments;
use crate::query::{Batches, ComputedTable, Input};

pub(super) struct Call {
    pub function: &'static str,
    correlators: Input,
    /// With their `vev_norm`.
    pub vevs: Option<(Input, f64)>,
    rebin: usize,
    pub lt: Option<f64>,
    pub nop: Option<i64>,
}

impl Call {
    /// Takes the last of a call's arguments.
    pub fn new(state: &SessionState, mut call: Arguments) -> Result<Self> {
        let function = call.function;
        let (rebin, vev_norm) =
            (call.named.take("rebin")?.unwrap_or(1), call.named.take::<f64>("vev_norm")?);
        let (lt, bin_size) = (call.named.take::<u32>("lt")?, call.named.take::<u32>("bin_size")?);
        let (correlators, vevs) = Input::from_call(state, &mut call)?;
        call.named.finish()?;
        if rebin == 0
            || lt == Some(0)
            || bin_size == Some(0)
            || vev_norm.is_some_and(|norm| norm <= 0.0)
        {
            return plan_err!("{function}: rebin, lt, bin_size and vev_norm must be positive");
        }
        if vev_norm.is_some() && vevs.is_none() {
            return plan_err!(
                "{function}: vev_norm is given, but no VEVs. Pass them as the second argument"
            );
        }
        let headers = Resources::of(state).background.block_on(async {
            let of_vevs = if let Some(vevs) = &vevs { vevs.headers().await? } else { Vec::new() };
            Ok([correlators.headers().await?, of_vevs].concat())
        })?;
        let field = |name: &str, given: Option<u32>| {
            let stored = headers
                .iter()
                .filter_map(|row| row.fields[FIELDS.iter().position(|own| *own == name)?]);
            let mut values = given.into_iter().chain(stored);
            let first = values.next();
            match first.zip(values.find(|value| Some(*value) != first)) {
                Some((one, other)) => plan_err!(
                    "{function}: {name} is both {one} and {other}. The correlators, the VEVs and the arguments must agree"
                ),
                None => Ok(first.map(f64::from)),
            }
        };
        let (lt, bin_size, nop) =
            (field("lt", lt)?, field("bin_size", bin_size)?, field("nop", None)?);
        let unknown = || {
            let name = if lt.is_none() { "lt" } else { "bin_size" };
            plan_datafusion_err!(
                "{function}: subtracting the vacuum needs {name}, which these tables do not know. Give lt => .. and bin_size => .. (or num_configs when reading), or vev_norm => .."
            )
        };
        let norm = vev_norm.or(lt.zip(bin_size).map(|(lt, bin_size)| lt * bin_size));
        let vevs =
            vevs.map(|vevs| norm.map(|norm| (vevs, norm)).ok_or_else(unknown)).transpose()?;
        if let Some((vevs, _)) = &vevs {
            doubts::check_labels(&correlators, vevs);
        }
        Ok(Self { function, correlators, vevs, rebin, lt, nop: nop.map(|nop| nop as i64) })
    }

    pub fn period(&self) -> Result<f64> {
        self.lt.ok_or_else(|| plan_datafusion_err!("{}: this needs the lattice's period, which these tables do not know. Give lt => ..", self.function))
    }

    /// The table whose rows `work` gives for the ensemble.
    pub fn table<F>(
        self,
        schema: SchemaRef,
        work: impl Fn(Ensemble, Vacuum) -> F + Send + Sync + 'static,
    ) -> Arc<dyn TableProvider>
    where
        F: Future<Output = Result<Batches>> + Send,
    {
        let inputs = [&self.correlators]
            .into_iter()
            .chain(self.vevs.iter().map(|(vevs, _)| vevs))
            .map(|input| input.plan.clone())
            .collect();
        let (schema, binning) = (self.with_rebin(&schema), Arc::new(Binning::default()));
        let (function, shared) = (self.function, Arc::new((self, work, binning.clone())));
        let labelled = schema.clone();
        let compute = move |state| {
            let (shared, labelled) = (shared.clone(), labelled.clone());
            let batches = async move {
                let (call, work, binning) = &*shared;
                let ensemble = Ensemble::open(state, call.correlators.clone(), call.rebin).await?;
                binning.record(&ensemble);
                let last = ensemble.times.last().map_or(0, |time| time - 1);
                if let Some(lt) = call.lt.filter(|lt| last as f64 > *lt) {
                    return plan_err!("lt is {lt}, but the data reaches t = {last}");
                }
                // A query may pick bins of the correlators alone. Two whole tables that differ are out of step.
                let must_match = call.correlators.is_whole_table();
                let vacuum = Vacuum::load(&ensemble, call.vevs.as_ref(), must_match).await?;
                work(ensemble, vacuum).await
            };
            batches
                .try_flatten_stream()
                .map(move |batch| Ok(batch?.with_schema(labelled.clone())?))
                .map_err(move |error| problem(function, message(&error)))
                .boxed()
        };
        Arc::new(ComputedTable::streaming(schema, compute).reading(inputs).noting(binning))
    }

    fn with_rebin(&self, schema: &Schema) -> SchemaRef {
        let label = |field: &FieldRef| {
            let rebin =
                (field.name() == "sample").then(|| (REBIN_KEY.to_owned(), self.rebin.to_string()));
            field.as_ref().clone().with_metadata(rebin.into_iter().collect())
        };
        Arc::new(Schema::new(schema.fields().iter().map(label).collect::<Vec<_>>()))
    }
}
