//! The analysis as SQL functions.

mod aggregates;
mod call;
mod collector;
mod connected;
mod fit_curve;
mod fit_mass;
mod fit_states;
mod gevp;
mod gevp_vectors;
mod grouped;
mod headers;
mod parameter_scan;
mod priors;
mod resample;
mod results;
mod shown;

pub(crate) use aggregates::aggregates;
#[cfg(feature = "cluster")]
pub(crate) use connected::shares::CONNECTED;
use datafusion::common::{Result, plan_err};

use crate::query::tables::by_group::{GroupWork, table_by_groups};
use crate::query::tables::functions::NamedArgsFunction;

type Work = Result<GroupWork>;

fn not_positive<T>(argument: &str) -> Result<T> {
    plan_err!("{argument} must be positive")
}

pub(crate) fn functions() -> Vec<NamedArgsFunction> {
    let function = NamedArgsFunction::of_groups;
    vec![
        function("connected", |state, call| table_by_groups(state, call, connected::connected)),
        function("gevp", |state, call| table_by_groups(state, call, gevp::gevp)),
        function("gevp_vectors", |state, call| {
            table_by_groups(state, call, gevp_vectors::gevp_vectors)
        }),
        function("effective_mass", |state, call| {
            table_by_groups(state, call, gevp::effective_mass)
        }),
        function("fit_mass", |state, call| table_by_groups(state, call, fit_mass::fit_mass)),
        function("fit_states", |state, call| table_by_groups(state, call, fit_states::fit_states)),
        function("resample", |state, call| table_by_groups(state, call, resample::resample)),
        NamedArgsFunction {
            named_tables: &["priors", "at", "per_group"],
            ..function("fit_curve", |state, call| {
                table_by_groups(state, call, fit_curve::fit_curve)
            })
        },
    ]
}
