//! The analysis as SQL functions.

mod aggregates;
mod call;
mod collector;
mod connected;
mod curve;
mod fits;
mod grouped;
mod headers;
mod priors;
mod resample;
mod results;
mod scan;
mod several;
mod states;

pub(crate) use aggregates::aggregates;
pub(crate) use connected::shares::CONNECTED;

use crate::query::tables::functions::NamedArgsFunction;

type Table = datafusion::common::Result<std::sync::Arc<dyn datafusion::catalog::TableProvider>>;

pub(crate) fn functions() -> Vec<NamedArgsFunction> {
    let function = |name, call| NamedArgsFunction { name, takes_tables: true, call };
    vec![
        function("connected", connected::connected),
        function("gevp", states::gevp),
        function("gevp_vectors", states::gevp_vectors),
        function("effective_mass", states::effective_mass),
        function("fit_mass", fits::fit_mass),
        function("fit_states", several::fit_states),
        function("resample", resample::resample),
        function("fit_curve", curve::fit_curve),
    ]
}
