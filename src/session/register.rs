//! Adds our functions, formats, settings and rules to a DataFusion session.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::prelude::SessionContext;

use super::rebuild::rebuild;
use crate::grid::reduce::weighted_groups::Stage;
use crate::query::observables;
use crate::query::rules::{self, workarounds};
use crate::query::settings::{Resources, Settings};
use crate::query::tables::{by_url, functions, keyed};
use crate::query::weighted::weighted_functions;
use crate::{analysis, export, query, validate};

/// Adds latticeql to a host's session.
///
/// The session keeps its tables, rules, planner, object stores and memory pool, and any function or
/// format that has the name of one of ours. Only the statements of an earlier `PREPARE` are forgotten. A
/// second call changes nothing.
///
/// A statement that reads one of our tables gets every workaround that acts after parsing, and any other is
/// planned as before. A [`Session`](crate::Session) also checks the syntax.
///
/// # Errors
///
/// If DataFusion refuses one of the additions.
pub fn register(ctx: &SessionContext) -> Result<()> {
    register_with(ctx, Resources::default())
}

pub(crate) fn register_with(ctx: &SessionContext, resources: Resources) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if state.config().get_extension::<Resources>().is_some() {
        return Ok(());
    }
    let reach = resources.reach;
    let logical = rules::with_our_optimizers(state.optimizers(), reach);
    let physical = workarounds::with_physical_workarounds(state.physical_optimizers(), reach);
    rebuild(&mut state, |mut builder| {
        let analyzer = builder.analyzer().get_or_insert_default();
        analyzer
            .rules
            .splice(..0, [Arc::new(keyed::ExpandKeys) as _, Arc::new(observables::Carry) as _]);
        builder.with_optimizer_rules(logical).with_physical_optimizer_rules(physical)
    });
    state.config_mut().set_extension(Arc::new(resources));
    state.config_mut().options_mut().extensions.insert(Settings::default());
    for (keyword, factory) in query::factories() {
        state.table_factories_mut().entry(keyword).or_insert(factory);
    }
    by_url::register(&mut state, ctx.state_weak_ref())?;
    register_functions(&mut state)?;
    observables::register(&mut state)?;
    // The last planner to be added is asked first, and the last analyser rule runs last.
    rules::register(&mut state, reach)?;
    state.add_analyzer_rule(Arc::new(analysis::JoinedSamples(reach)));
    export::register(&mut state, reach)
}

fn register_functions(state: &mut SessionState) -> Result<()> {
    let aggregates = analysis::aggregates().into_iter().chain(observables::aggregates());
    for aggregate in aggregates.chain(query::arg_extremes()).chain(weighted_functions(Stage::Whole))
    {
        if !state.aggregate_functions().contains_key(aggregate.name()) {
            state.register_udaf(Arc::new(aggregate))?;
        }
    }
    for function in observables::scalar_functions() {
        if !state.scalar_functions().contains_key(function.name()) {
            state.register_udf(function)?;
        }
    }
    let table_functions =
        [functions::read::functions(), validate::functions(), analysis::functions()];
    functions::register(state, table_functions.concat())
}
