//! Puts the bins of several replicas in one order, in which rebinning never spans two of them.

use std::collections::BTreeSet;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::cast as converted;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, case, cast, col, ident, lit};
use datafusion::prelude::DataFrame;

use super::ensemble::indices;
use super::warnings::warn_of_left_over;
use crate::query::CorrelatorInput;
use crate::query::tables::by_group::column_named;
use crate::storage::natural_order;

/// Where replicas share labels, those of each begin this much after those of the one before.
const REPLICA_SPACING: i64 = 1_000_000_000_000;

/// The bins of all replicas as one sequence.
pub(super) struct Chains {
    /// The replicas in their order; none if the bins keep their labels.
    relabelled: Vec<String>,
    /// The label of each bin that is used, in rising order, with its index among the given bins.
    pub used: Vec<(i64, usize)>,
    left_over: Vec<i64>,
}

/// Returns a column's values as the names of replicas.
pub(super) fn names(column: &ArrayRef) -> Result<Vec<String>> {
    if column.logical_null_count() > 0 {
        return exec_err!("a replica is NULL");
    }
    Ok(converted(column, &DataType::Utf8)?
        .as_string::<i32>()
        .iter()
        .flatten()
        .map(str::to_owned)
        .collect())
}

impl Chains {
    /// Orders `bins`, which are distinct pairs of a replica and an `mc_time`.
    pub fn new(bins: &[(String, i64)], rebin: usize) -> Result<Self> {
        let mut replicas =
            Vec::from_iter(BTreeSet::from_iter(bins.iter().map(|bin| bin.0.clone())));
        replicas.sort_by(|a, b| natural_order(a, b));
        let mut order: Vec<_> = bins.iter().map(|bin| bin.1).zip(0..).collect();
        order.sort_unstable();
        let is_same_replica = |a: &(i64, usize), b: &(i64, usize)| bins[a.1].0 == bins[b.1].0;
        let are_distinct = order.is_sorted_by(|a, b| a.0 < b.0);
        if are_distinct && (rebin == 1 || order.chunk_by(is_same_replica).count() == replicas.len())
        {
            replicas.clear();
        } else if let Some((far, _)) =
            order.iter().find(|bin| bin.0.unsigned_abs() >= REPLICA_SPACING as u64 / 2)
        {
            return exec_err!("mc_time = {far} is too large for a table with replicas");
        }
        for (label, at) in &mut order {
            *label += REPLICA_SPACING
                * replicas.iter().position(|replica| *replica == bins[*at].0).unwrap_or(0) as i64;
        }
        order.sort_unstable();
        let (mut used, mut left_over) = (Vec::new(), Vec::new());
        for chain in order.chunk_by(is_same_replica) {
            let (whole, rest) = chain.split_at(chain.len() - chain.len() % rebin);
            used.extend(whole);
            left_over.extend(rest.iter().map(|bin| bin.0));
        }
        warn_of_left_over(rebin, left_over.len(), bins.len());
        Ok(Self { relabelled: replicas, used, left_over })
    }

    /// Reads and orders a table's bins; `None` for a table without replicas.
    pub async fn of(
        state: &SessionState,
        input: &CorrelatorInput,
        rebin: usize,
    ) -> Result<Option<Self>> {
        let Some(replica) = replica_of(input) else { return Ok(None) };
        let distinct = DataFrame::new(state.clone(), input.plan.clone())
            .aggregate(vec![replica, col("mc_time")], Vec::new())?;
        let mut bins = Vec::new();
        for batch in distinct.collect().await? {
            bins.extend(names(batch.column(0))?.into_iter().zip(indices(batch.column(1))?));
        }
        let are_several = bins.iter().any(|bin| bin.0 != bins[0].0);
        are_several.then(|| Self::new(&bins, rebin)).transpose()
    }

    /// Narrows a table to the bins that are used, under their new labels.
    pub fn apply(&self, input: &CorrelatorInput) -> Result<CorrelatorInput> {
        let mut rows = LogicalPlanBuilder::from(input.plan.clone());
        if let [first, others @ ..] = &self.relabelled[..] {
            let Some(replica) = replica_of(input) else {
                return exec_err!(
                    "the correlators' replicas share values of mc_time, so the VEVs need a column replica too"
                );
            };
            let mut offset = case(cast(replica, DataType::Utf8)).when(lit(first), lit(0_i64));
            for (name, rank) in others.iter().zip(1..) {
                offset = offset.when(lit(name), lit(rank * REPLICA_SPACING));
            }
            let label = (cast(col("mc_time"), DataType::Int64)
                + offset.otherwise(lit(-REPLICA_SPACING))?)
            .alias("mc_time");
            let columns = input.plan.schema().columns().into_iter();
            rows = rows.project(columns.map(|column| {
                if column.name == "mc_time" { label.clone() } else { Expr::Column(column) }
            }))?;
        }
        if !self.left_over.is_empty() {
            rows = rows.filter(
                col("mc_time").in_list(self.left_over.iter().copied().map(lit).collect(), true),
            )?;
        }
        Ok(CorrelatorInput { kind: input.kind, plan: rows.build()? })
    }
}

fn replica_of(input: &CorrelatorInput) -> Option<Expr> {
    column_named(input.plan.schema().as_arrow(), "replica").map(|field| ident(field.name()))
}
