//! Checks that samples of different bins or methods are not mixed. Joining them, or taking one method's for
//! the other's, makes up an error.

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Aggregate, DmlStatement, Expr, LogicalPlan, ident, lit};
use datafusion::optimizer::AnalyzerRule;

use super::named_bins::counted_bins;
use super::sample_kinds::{ADVICE, SampleKind, SampleSources};
use crate::observable::ResamplingMethod;
use crate::query::rules::reach::Reach;
use crate::query::rules::rewrite;
use crate::query::rules::rewrite::{Correction, Operand, Relation, Scope};
use crate::warnings::warning;

/// The rule that warns of, or refuses, a query that mixes samples of different kinds.
#[derive(Debug)]
pub(crate) struct JoinedSamples(pub Reach);

fn check_pair(left: &SampleKind, right: &SampleKind) -> Result<()> {
    match (&left.seed, &right.seed) {
        (Some(_), None) | (None, Some(_)) => {
            return plan_err!(
                "jackknife samples are joined to bootstrap samples. Give both sides the same bootstrap and seed"
            );
        }
        (Some(left), Some(right)) if left != right => warning!(
            "bootstrap samples of seed {left} are joined to those of seed {right}. That is right for independent ensembles only; give one ensemble one seed"
        ),
        _ if left.rebin != right.rebin => warning!(
            "samples with rebin => {} are joined to samples with rebin => {}. {ADVICE}",
            left.rebin,
            right.rebin
        ),
        _ if left.has_other_bins_than(right) => {
            warning!("samples of different bins are joined. {ADVICE}")
        }
        _ => {}
    }
    Ok(())
}

/// Checks the samples of a union's branches that are paired by their numbers.
pub(super) fn check_alike(sources: &SampleSources) -> Result<()> {
    sources.kinds.windows(2).try_for_each(|pair| check_pair(&pair[0], &pair[1]))
}

/// Grouping a union by `sample` pairs its branches' samples as a join does, unless the ensembles stay apart.
fn check_groups(aggregate: &Aggregate, scope: &Scope) -> Result<()> {
    let is_ensemble = |key: &Expr| key.qualified_name().1.eq_ignore_ascii_case("ensemble");
    for key in aggregate.group_expr.iter().filter(|_| !aggregate.group_expr.iter().any(is_ensemble))
    {
        check_alike(&SampleSources::of(key, scope))?;
    }
    Ok(())
}

/// Inserted samples would take on the metadata of the table's.
fn check_insert(change: &DmlStatement, scope: &Scope) -> Result<()> {
    for field in change.target.schema().fields() {
        let Some(of_table) = SampleKind::of(field.metadata()) else { continue };
        for new in SampleSources::of(&ident(field.name()), scope).kinds {
            if new.method() != of_table.method() {
                let [new, of_table] = [new.method().name(), of_table.method().name()];
                return plan_err!("{new} samples are inserted into a table of {of_table} samples");
            } else if new.rebin != of_table.rebin || new.has_other_bins_than(&of_table) {
                return plan_err!(
                    "these samples are of other bins than the table's, and would pass for the same. Make a new table of the UNION ALL of both"
                );
            }
        }
    }
    Ok(())
}

/// Checks the samples of an aggregate function's call, and gives it any further arguments that it needs.
fn check_call(function: &str, arguments: &[Expr], scope: &Scope) -> Result<Vec<Expr>> {
    Ok(match (function, arguments) {
        ("jackknife_error" | "bootstrap_error" | "gamma_error" | "tau_int", [_, sample, ..]) => {
            let counts = check_samples(function, sample, scope)?.counts();
            let counts = Vec::from_iter(counts.iter().map(usize::to_string));
            Vec::from_iter(
                (arguments.len() == 2 && !counts.is_empty()).then(|| lit(counts.join(","))),
            )
        }
        ("obs_mean", [_, _, mc_time, replica @ ..]) if replica.len() < 2 => {
            check_samples(function, mc_time, scope)?;
            let counted = counted_bins(mc_time, scope).map(lit);
            let unnamed = (replica.is_empty() && counted.is_some()).then(|| lit(""));
            unnamed.into_iter().chain(counted).collect()
        }
        ("obs_of_samples", [_, sample, _, kind]) => {
            let sources = SampleSources::of(sample, scope);
            let said =
                kind.as_literal().and_then(|kind| ResamplingMethod::named(kind.try_as_str()??));
            let mut methods = sources.kinds.iter().map(SampleKind::method);
            if let Some(other) = methods.find(|method| said.is_some_and(|said| said != *method)) {
                return plan_err!("{function}: these are {} samples", other.name());
            }
            Vec::from_iter(sources.counts().first().map(|least| lit(*least as i64)))
        }
        _ => Vec::new(),
    })
}

/// Checks that a function's samples are of its method, or that its measurements are no samples.
fn check_samples(function: &str, sample: &Expr, scope: &Scope) -> Result<SampleSources> {
    let sources = SampleSources::of(sample, scope);
    let methods = Vec::from_iter(sources.kinds.iter().map(|kind| kind.method().name()));
    let is_for_chains = ["gamma_error", "tau_int", "obs_mean"].contains(&function);
    if let Some(other) = methods.iter().find(|method| !function.starts_with(**method)) {
        let reason = if is_for_chains { ", not measurements" } else { "" };
        return plan_err!(
            "{function}: these are {other} samples{reason}. Use {other}_error, or obs_of_samples"
        );
    } else if sources.has_unknown && is_for_chains {
        warning!(
            "{function} takes measurements by their mc_time. For resampled values its result is far too small"
        );
    } else if sources.has_unknown {
        warning!(
            "{function}: these samples do not say how they were made, so nothing shows whether they are of this method, whole, and of the same bins. A Parquet export keeps that, and CSV does not"
        );
    }
    Ok(sources)
}

impl Correction for JoinedSamples {
    fn operands(&self, relation: Relation, operands: &mut [Operand]) -> Result<bool> {
        let (Relation::Equal, [left, right]) = (relation, &*operands) else { return Ok(false) };
        if [left, right]
            .iter()
            .any(|side| !side.data_type().is_integer() || side.constant().is_some())
        {
            return Ok(false);
        }
        let [left, right] = [left, right].map(|side| SampleSources::of(&side.expr, side.scope));
        for kind in &left.kinds {
            right.kinds.iter().try_for_each(|other| check_pair(kind, other))?;
        }
        if left.has_unknown && !right.kinds.is_empty()
            || right.has_unknown && !left.kinds.is_empty()
        {
            warning!(
                "samples are joined to others that do not say how they were made, so nothing shows whether they are of the same bins. A Parquet export keeps that, and CSV does not"
            );
        }
        Ok(false)
    }

    fn node(&self, plan: &LogicalPlan, scope: &Scope) -> Result<Option<LogicalPlan>> {
        match plan {
            LogicalPlan::Aggregate(aggregate) => check_groups(aggregate, scope)?,
            LogicalPlan::Dml(change) => check_insert(change, scope)?,
            _ => {}
        }
        Ok(None)
    }

    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let further = match expr {
            Expr::AggregateFunction(call) => {
                check_call(call.func.name(), &call.params.args, scope)?
            }
            Expr::WindowFunction(call) => check_call(call.fun.name(), &call.params.args, scope)?,
            _ => Vec::new(),
        };
        Ok((!further.is_empty()).then(|| {
            let mut expr = expr.clone();
            match &mut expr {
                Expr::AggregateFunction(call) => call.params.args.extend(further),
                Expr::WindowFunction(call) => call.params.args.extend(further),
                _ => {}
            }
            expr
        }))
    }
}

impl AnalyzerRule for JoinedSamples {
    fn name(&self) -> &str {
        "latticeql_joined_samples"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        match self.0.covers(&plan) {
            true => Ok(rewrite::apply(plan, &[self])?.data),
            false => Ok(plan),
        }
    }
}
