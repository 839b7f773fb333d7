//! Turns jackknife samples into observables, which need the name of the ensemble and the place of each bin.
//!
//! Sample `k` leaves out bin `k`, so to first order that bin's deviation is `-(n - 1)` times the sample's.

use std::collections::BTreeSet;

use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use serde::{Deserialize, Serialize};

use super::replicas::Chains;
use super::sample_kinds::bins_of_groups;
use crate::grid::{Labels, Sequence};
use crate::observable::{Observable, Series, split_name};
use crate::query::rules::rewrite::{ColumnOrigin, Scope};
use crate::query::tables::by_group::column_named;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct NamedBins {
    ensemble: String,
    replicas: Vec<String>,
    /// For each sample from 1 on, the number of its bin's replica, and its `mc_time`.
    bins: Vec<(usize, i64)>,
    counted: Option<i64>,
}

/// The number of bins of the binary files that a value of `mc_time` comes from, if it only counts them.
pub(super) fn counted_bins(mc_time: &Expr, scope: &Scope) -> Option<i64> {
    let length = |origin: &ColumnOrigin| {
        let (grid, column) = origin.grid().filter(|_| !origin.path.is_computed)?;
        let (axis, Labels::Sequence(Sequence::FROM_ONE)) = grid.index(column)? else { return None };
        Some(grid.axes()[axis].len as i64)
    };
    let lengths = scope.origins(mc_time).iter().map(length).collect::<Option<BTreeSet<_>>>()?;
    // Nothing says which file a row of a union is from.
    lengths.last().map(|length| if lengths.len() == 1 { *length } else { Observable::OWN_COUNT })
}

impl NamedBins {
    /// Reads the bins of one group's rows. Without a `name`, the table has a column `ensemble`.
    pub async fn of(state: &SessionState, table: &LogicalPlan, name: Option<&str>) -> Result<Self> {
        let column = Vec::from_iter(column_named(table.schema().as_arrow(), "ensemble").cloned());
        let mut ensembles = bins_of_groups(state, table, &column).await?.into_iter();
        let (keys, bins) = ensembles.next().unwrap_or_default();
        if let Some((other, _)) = ensembles.next() {
            return plan_err!(
                "the table has the ensembles '{}' and '{}'. Give by => ['ensemble']",
                keys[0],
                other[0]
            );
        }
        let above = LogicalPlanBuilder::from(table.clone()).filter(lit(true))?.build()?;
        let replicas = Vec::from_iter(BTreeSet::from_iter(bins.iter().map(|bin| bin.0.clone())));
        let numbered = |(_, at): &(i64, usize)| {
            let (replica, mc_time) = &bins[*at];
            (replicas.partition_point(|name| name < replica), *mc_time)
        };
        Ok(Self {
            ensemble: name.map_or_else(|| keys.concat(), str::to_owned),
            bins: Chains::new(&bins, 1)?.used.iter().map(numbered).collect(),
            counted: counted_bins(&ident("mc_time"), &Scope::of(&above)),
            replicas,
        })
    }

    /// The observable of a quantity's samples, the full ensemble's first; `None` if one is undefined.
    pub fn observable(&self, samples: &[f64]) -> Result<Option<Observable>, String> {
        let Some((value, samples)) = samples.split_first() else { return Ok(None) };
        if !samples.iter().chain([value]).all(|sample| sample.is_finite()) {
            return Ok(None);
        }
        let mut series = vec![Series::default(); self.replicas.len()];
        for ((replica, mc_time), sample) in self.bins.iter().zip(samples) {
            series[*replica].push(*mc_time, (value - sample) * (samples.len() - 1) as f64);
        }
        let replicas = self.replicas.iter().map(|replica| split_name(&self.ensemble, replica).1);
        let ensemble = split_name(&self.ensemble, "").0;
        let mut observable = Observable::mean_of(ensemble, replicas.zip(series), self.counted)?;
        observable.iter_mut().for_each(|observable| observable.value = *value);
        Ok(observable)
    }
}
