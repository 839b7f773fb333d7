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

use crate::query::tables::functions::NamedArgsFunction;

type Table = Result<std::sync::Arc<dyn datafusion::catalog::TableProvider>>;

fn not_positive<T>(argument: &str) -> Result<T> {
    plan_err!("{argument} must be positive")
}

pub(crate) fn functions() -> Vec<NamedArgsFunction> {
    let function = NamedArgsFunction::of_tables;
    vec![
        function("connected", connected::connected),
        function("gevp", gevp::gevp),
        function("gevp_vectors", gevp_vectors::gevp_vectors),
        function("effective_mass", gevp::effective_mass),
        function("fit_mass", fit_mass::fit_mass),
        function("fit_states", fit_states::fit_states),
        function("resample", resample::resample),
        NamedArgsFunction {
            named_tables: &["priors", "at"],
            ..function("fit_curve", fit_curve::fit_curve)
        },
    ]
}
