//! Changes those parts of a DataFusion session that only its builder can set, and keeps the others.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::execution::{SessionState, SessionStateBuilder};

/// Replaces `state` by what `change` makes of it. DataFusion's builder has no place for the statements of
/// DataFusion's own `PREPARE`, which are forgotten.
pub(crate) fn rebuild(
    state: &mut SessionState,
    change: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
) {
    let builder = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().to_owned())
        .with_config(state.config().clone().with_create_default_catalog_and_schema(false))
        .with_scalar_functions(in_order(state.scalar_functions(), |f| (f.name(), f.aliases())))
        .with_aggregate_functions(in_order(state.aggregate_functions(), |f| {
            (f.name(), f.aliases())
        }))
        .with_window_functions(in_order(state.window_functions(), |f| (f.name(), f.aliases())))
        .with_higher_order_functions(in_order(state.higher_order_functions(), |f| {
            (f.name(), f.aliases())
        }));
    let config = state.config().clone();
    *state = change(builder).build();
    *state.config_mut() = config;
}

type Names<F> = fn(&F) -> (&str, &[String]);

/// A registry's functions in an order in which registering them gives the same registry. The builder's own
/// order is arbitrary, so that `power` could take back its alias `pow` from a host's function of that name.
fn in_order<F>(registry: &HashMap<String, Arc<F>>, names: Names<F>) -> Vec<Arc<F>> {
    let mut functions: Vec<_> = registry.values().cloned().collect();
    functions
        .sort_by_cached_key(|function| std::cmp::Reverse(successors(function, registry, names)));
    functions
}

/// The length of the longest chain of functions of which each has taken a name from the one before.
fn successors<F>(function: &Arc<F>, registry: &HashMap<String, Arc<F>>, names: Names<F>) -> usize {
    let (name, aliases) = names(function);
    let holders =
        aliases.iter().map(String::as_str).chain([name]).filter_map(|name| registry.get(name));
    let takers = holders.filter(|holder| !Arc::ptr_eq(holder, function));
    takers.map(|taker| 1 + successors(taker, registry, names)).max().unwrap_or(0)
}
