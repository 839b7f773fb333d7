//! Warns when samples of different binnings are joined, which makes up an error.
//!
//! `rebin` is known beforehand, and stays with a `sample` column that is stored. The bins themselves
//! are known only when a table is computed, so joined tables compare them then.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;
use parking_lot::Mutex;

use super::ensemble::Ensemble;
use crate::query::ComputedTable;
use crate::query::rules::ours::Reach;
use crate::query::rules::rewrite;
use crate::query::rules::rewrite::{Operand, Origin, Relation, Rule};

/// Metadata of a `sample` column.
pub(super) const REBIN_KEY: &str = "latticeql.rebin";

const ADVICE: &str = "Sample k then leaves out other bins on each side, and errors from the join are wrong. Give both the same bins and rebin; for independent ensembles, add the errors in quadrature";

/// `rebin` and the labels of the bins that are used, once they are known.
type Bins = Arc<Mutex<Option<(usize, Vec<i64>)>>>;

/// The bins of one table of samples, and of those that it is joined to.
#[derive(Default)]
pub(super) struct Binning {
    known: Bins,
    partners: Mutex<Vec<Bins>>,
}

impl Binning {
    pub fn record(&self, ensemble: &Ensemble) {
        let (rebin, bins) = (ensemble.rebin, &ensemble.bins[..ensemble.groups() * ensemble.rebin]);
        *self.known.lock() = Some((rebin, bins.to_vec()));
        let differs = |other: Bins| {
            other.lock().as_ref().is_some_and(|(own, theirs)| *own == rebin && theirs != bins)
        };
        if self.partners.lock().drain(..).any(differs) {
            log::warn!("samples of different bins are joined. {ADVICE}");
        }
    }

    fn of(origin: &Origin) -> Option<Arc<Self>> {
        origin.table.as_ref()?.downcast_ref::<ComputedTable>()?.note()
    }
}

#[derive(Debug)]
pub(crate) struct JoinedSamples;

impl Rule for JoinedSamples {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        let rebin = |own: &Operand| own.field.metadata().get(REBIN_KEY).cloned();
        let (Relation::Equal, [left, right]) = (relation, &*operands) else { return Ok(false) };
        let Some((ours, theirs)) = rebin(left).zip(rebin(right)) else { return Ok(false) };
        if ours != theirs {
            log::warn!(
                "samples with rebin => {ours} are joined to samples with rebin => {theirs}. {ADVICE}"
            );
        }
        let [left, right] =
            [left, right].map(|own| Vec::from_iter(own.origins().iter().filter_map(Binning::of)));
        for (side, others) in [(&left, &right), (&right, &left)] {
            side.iter().for_each(|own| {
                own.partners.lock().extend(others.iter().map(|other| other.known.clone()))
            });
        }
        Ok(false)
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
