//! Finds where the points of `fit_curve` have their errors, and what is known of their samples.

use std::collections::BTreeSet;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{LogicalPlanBuilder, ident, lit};

use crate::analysis::curve::points::Errors;
use crate::analysis::curve::samples::rows_by_ensemble;
use crate::analysis::sample_checks::check_alike;
use crate::analysis::sample_kinds::{SERIES_KEY, SampleKind, SampleSources};
use crate::analysis::sql::grouped::Grouped;
use crate::observable::ResamplingMethod;
use crate::observable::column::is_observable;
use crate::query::rules::rewrite::Scope;
use crate::query::tables::by_group::column_named;
use crate::warnings::warning;

pub(super) struct TableErrors {
    pub errors: Errors,
    /// The numbers of jackknife samples that an ensemble may have, if they are known.
    pub counts: BTreeSet<usize>,
    /// How many series in `t` the column `error` comes from.
    series: usize,
}

impl TableErrors {
    /// `resampling` is that argument.
    pub fn of(grouped: &Grouped, resampling: Option<&str>) -> Result<Self> {
        let above = LogicalPlanBuilder::from(grouped.plan.clone()).filter(lit(true))?.build()?;
        let (scope, column) =
            (Scope::of(&above), |name| column_named(grouped.plan.schema().as_arrow(), name));
        let numeric = |name| column(name).filter(|field| field.data_type().is_numeric());
        let said = resampling.map(|name| match ResamplingMethod::named(name) {
            Some(method) => Ok(method),
            None => {
                plan_err!("fit_curve: resampling is '{name}'; expected 'jackknife' or 'bootstrap'")
            }
        });
        let (said, plain) = (
            said.transpose()?,
            Self { errors: Errors::Column, counts: BTreeSet::new(), series: 0 },
        );
        match (column("value").map(|field| field.data_type()), numeric("sample"), numeric("error"))
        {
            (Some(value), ..) if is_observable(value) => {
                Ok(Self { errors: Errors::Observables, ..plain })
            }
            (Some(value), Some(sample), _)
                if value.is_numeric() && sample.data_type().is_integer() =>
            {
                let sources = SampleSources::of(&ident(sample.name()), &scope);
                if column("ensemble").is_none() && grouped.by.is_empty() {
                    check_alike(&sources)?;
                }
                Ok(Self {
                    errors: Errors::Samples(method_of(&sources, said)?),
                    counts: sources.counts(),
                    ..plain
                })
            }
            (Some(value), None, Some(error)) if value.is_numeric() => {
                let origins = scope.origins(&ident(error.name()));
                let series = origins
                    .iter()
                    .filter(|origin| origin.field.metadata().contains_key(SERIES_KEY));
                Ok(Self { series: series.count(), ..plain })
            }
            _ => plan_err!(
                "fit_curve: the points need a column value, and either error or sample unless it holds observables"
            ),
        }
    }

    pub fn warn_of_shared_bins(&self, rows: &RecordBatch) -> Result<()> {
        if self.series > 0
            && rows_by_ensemble(rows)?.iter().any(|(_, rows)| rows.len() > self.series)
        {
            warning!(
                "fit_curve: these points are of the same bins, and their errors are taken for independent, so the fit's error is too small. Make them with obs => true or samples => true, or name independent ones in a column ensemble"
            );
        }
        Ok(())
    }
}

/// Finds how the points were resampled. Samples that do not say, such as those of a CSV file, are taken for
/// a jackknife's, with a warning.
fn method_of(sources: &SampleSources, said: Option<ResamplingMethod>) -> Result<ResamplingMethod> {
    if said.is_none() && (sources.has_unknown || sources.kinds.is_empty()) {
        warning!(
            "fit_curve: these samples do not say how they were made, and are taken for a jackknife's. Give resampling => 'jackknife' or 'bootstrap'"
        );
    }
    let mut methods =
        Vec::from_iter(said.into_iter().chain(sources.kinds.iter().map(SampleKind::method)));
    methods.dedup();
    match methods[..] {
        [] => Ok(ResamplingMethod::Jackknife),
        [only] => Ok(only),
        _ => plan_err!(
            "fit_curve: the points have both jackknife and bootstrap samples, or others than resampling says"
        ),
    }
}
