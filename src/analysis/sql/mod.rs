//! The analysis as SQL functions.

mod aggregates;
mod call;
mod connected;
mod results;
mod states;

pub(crate) use aggregates::aggregates;
pub(crate) use connected::shares::CONNECTED;

use crate::query::tables::functions::Function;

pub(crate) fn functions() -> Vec<Function> {
    let function = |name, call| Function { name, takes_tables: true, call };
    vec![
        function("connected", connected::connected),
        function("gevp", states::gevp),
        function("gevp_vectors", states::gevp_vectors),
        function("effective_mass", states::effective_mass),
        function("fit_mass", states::fit_mass),
    ]
}
