//! Checks that samples of different bins or methods are not mixed. Joining them, or taking one method's for
//! the other's, makes up an error.
//!
//! `rebin` and the method are known beforehand, and stay with a `sample` column that is stored. The bins themselves
//! are known only when a table is computed, so joined tables compare them then.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlan, ident};
use datafusion::optimizer::AnalyzerRule;
use parking_lot::Mutex;

use super::correlator_data::Sampling;
use super::numerics::resampling::ResamplingMethod;
use crate::grid::Metadata;
use crate::query::ComputedTable;
use crate::query::rules::reach::Reach;
use crate::query::rules::rewrite;
use crate::query::rules::rewrite::{ColumnOrigin, Correction, Operand, Relation, Scope};
use crate::query::tables::by_group::ByGroup;
use crate::warnings::warning;

/// The keys in the metadata of a `sample` column.
const REBIN_KEY: &str = "latticeql.rebin";
const SEED_KEY: &str = "latticeql.bootstrap_seed";

impl Sampling {
    pub fn metadata(&self) -> Metadata {
        let seed =
            self.bootstrap.map(|bootstrap| (SEED_KEY.to_owned(), bootstrap.seed.to_string()));
        [(REBIN_KEY.to_owned(), self.rebin.to_string())].into_iter().chain(seed).collect()
    }
}

/// The methods of the tables that a `sample` comes from, as far as they say.
pub(super) fn methods_of(sample: &Expr, scope: &Scope) -> Vec<ResamplingMethod> {
    scope.origins(sample).iter().filter_map(|origin| method_of(origin.field.metadata())).collect()
}

fn method_of(sample: &Metadata) -> Option<ResamplingMethod> {
    let method = if sample.contains_key(SEED_KEY) {
        ResamplingMethod::Bootstrap
    } else {
        ResamplingMethod::Jackknife
    };
    sample.contains_key(REBIN_KEY).then_some(method)
}

const ADVICE: &str = "Sample k then leaves out other bins on each side, and errors from the join are wrong. Give both the same bins and rebin; for independent ensembles, add the errors in quadrature";

/// `rebin` and the labels of the bins that are used, once they are known.
type Bins = Arc<Mutex<Option<(usize, Vec<i64>)>>>;

/// The bins of one table of samples, and of those that it is joined to.
#[derive(Default)]
pub(super) struct Binning {
    known: Bins,
    partners: Mutex<Vec<Bins>>,
    /// Under `by`, the bins of each ensemble's latest channel.
    channels: Mutex<HashMap<String, Vec<i64>>>,
}

impl Binning {
    pub fn record(&self, group: &ByGroup, rebin: usize, bins: &[i64]) {
        if !group.0.is_empty() {
            return self.record_channel(group, bins);
        }
        *self.known.lock() = Some((rebin, bins.to_vec()));
        let differs = |other: Bins| {
            other.lock().as_ref().is_some_and(|(other_rebin, other_bins)| {
                *other_rebin == rebin && other_bins != bins
            })
        };
        if self.partners.lock().drain(..).any(differs) {
            warning!("samples of different bins are joined. {ADVICE}");
        }
    }

    /// Warns if one ensemble's channels have different bins, since their samples are asked for in order to
    /// be combined.
    fn record_channel(&self, group: &ByGroup, bins: &[i64]) {
        let mut ensemble = group.clone();
        ensemble.0.retain(|(name, _)| !name.eq_ignore_ascii_case("channel"));
        let known = self.channels.lock().insert(ensemble.to_string(), bins.to_vec());
        if ensemble.0.len() < group.0.len() && known.is_some_and(|known| known != bins) {
            warning!(
                "{ensemble}the channels have different bins, so their samples must not be combined. {ADVICE}"
            );
        }
    }

    fn of(origin: &ColumnOrigin) -> Option<Arc<Self>> {
        origin.table.as_ref()?.downcast_ref::<ComputedTable>()?.note()
    }
}

/// The rule that warns of, or refuses, a query that mixes samples of different kinds.
#[derive(Debug)]
pub(crate) struct JoinedSamples;

impl Correction for JoinedSamples {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        let rebin = |operand: &Operand| operand.field.metadata().get(REBIN_KEY).cloned();
        let (Relation::Equal, [left, right]) = (relation, &*operands) else { return Ok(false) };
        let Some((left_rebin, right_rebin)) = rebin(left).zip(rebin(right)) else {
            return Ok(false);
        };
        if left_rebin != right_rebin {
            warning!(
                "samples with rebin => {left_rebin} are joined to samples with rebin => {right_rebin}. {ADVICE}"
            );
        }
        match [left, right].map(|operand| operand.field.metadata().get(SEED_KEY)) {
            [Some(_), None] | [None, Some(_)] => {
                return plan_err!(
                    "jackknife samples are joined to bootstrap samples. Give both sides the same bootstrap and seed"
                );
            }
            [Some(left_seed), Some(right_seed)] if left_seed != right_seed => warning!(
                "bootstrap samples of seed {left_seed} are joined to those of seed {right_seed}. That is right for independent ensembles only; give one ensemble one seed"
            ),
            _ => {}
        }
        let [left, right] = [left, right]
            .map(|operand| Vec::from_iter(operand.origins().iter().filter_map(Binning::of)));
        for (side, others) in [(&left, &right), (&right, &left)] {
            side.iter().for_each(|binning| {
                binning.partners.lock().extend(others.iter().map(|other| other.known.clone()))
            });
        }
        Ok(false)
    }

    /// Refuses to insert samples of another method, which would take on the table's.
    fn node(&self, plan: &LogicalPlan, scope: &Scope) -> Result<Option<LogicalPlan>> {
        let LogicalPlan::Dml(change) = plan else { return Ok(None) };
        for field in change.target.schema().fields() {
            if let Some(table_method) = method_of(field.metadata())
                && let Some(other) = methods_of(&ident(field.name()), scope)
                    .iter()
                    .find(|other| **other != table_method)
            {
                return plan_err!(
                    "{} samples are inserted into a table of {} samples",
                    other.name(),
                    table_method.name()
                );
            }
        }
        Ok(None)
    }

    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let (name, arguments) = match expr {
            Expr::AggregateFunction(call) => (call.func.name(), &call.params.args),
            Expr::WindowFunction(call) => (call.fun.name(), &call.params.args),
            _ => return Ok(None),
        };
        let (Some(expected @ ("jackknife" | "bootstrap")), [_, sample]) =
            (name.strip_suffix("_error"), &arguments[..])
        else {
            return Ok(None);
        };
        match methods_of(sample, scope)
            .into_iter()
            .map(ResamplingMethod::name)
            .find(|other| *other != expected)
        {
            Some(other) => plan_err!("{name}: these are {other} samples. Use {other}_error"),
            None => Ok(None),
        }
    }
}

impl AnalyzerRule for JoinedSamples {
    fn name(&self) -> &str {
        "latticeql_joined_samples"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        match Reach::OurTables.covers(&plan) {
            true => Ok(rewrite::apply(plan, &[self])?.data),
            false => Ok(plan),
        }
    }
}
