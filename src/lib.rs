//! Lattice-QCD correlator files and Zarr stores as SQL tables in [Apache DataFusion](datafusion).
//!
//! [`register`] adds the table functions, formats and optimiser rules to a session:
//!
//! ```no_run
//! # async fn example() -> latticeql::datafusion::error::Result<()> {
//! use latticeql::datafusion::prelude::SessionContext;
//!
//! let ctx = SessionContext::new();
//! latticeql::register(&ctx)?;
//! let sql = "SELECT time, avg(correlation) FROM read_correlators('run/corr0RPpR.dat*') GROUP BY time";
//! ctx.sql(sql).await?.show().await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`CorrelatorTable`] and [`ZarrTable`] open the same tables without SQL, and [`Prepared`] calls a
//! statement many times at little cost. Warnings go to the [`log`] crate.
//!
//! # The crate's map
//!
//! Each module imports only from those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `grid` | axes, selections, tiles and reductions |
//! | `formats` | storage, and bytes to grids and back |
//! | `query` | the table provider, the scan, the optimiser rules and prepared statements |
//! | `export` | `COPY` and `INSERT`, published atomically |
//! | `validate` | runs the queries in `sql/checks/` |
//! | `analysis` | resampling, the GEVP, masses and fits |
//! | `measure` | timing and memory statistics (feature `cli`) |
//! | `cluster` | codecs and the planner for Ballista (feature `cluster`) |
//! | `cli` | the `latticeql` command (feature `cli`) |

// Some internals have no caller but the command line.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports))]

mod analysis;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cluster")]
pub mod cluster;
mod export;
mod formats;
mod grid;
#[cfg(feature = "cli")]
mod measure;
mod query;
mod validate;

use std::sync::Arc;

/// The version of DataFusion that this crate works with.
pub use datafusion;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;

use crate::query::session::{Resources, Settings};
pub use crate::query::{CorrelatorTable, Prepared, ZarrTable};

/// The entry point of the `latticeql` binary. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use crate::cli::main as __main;

/// Adds latticeql to a session.
///
/// The session keeps its tables, rules, planner, object stores and memory pool, and any function or
/// format that has the name of one of ours. A second call changes nothing.
///
/// # Errors
///
/// If DataFusion refuses one of the additions.
pub fn register(ctx: &SessionContext) -> Result<()> {
    register_with(ctx, Resources::default())
}

fn register_with(ctx: &SessionContext, resources: Resources) -> Result<()> {
    let state = ctx.state_ref();
    let mut state = state.write();
    if state.config().get_extension::<Resources>().is_some() {
        return Ok(());
    }
    let resources = Arc::new(resources);
    state.config_mut().set_extension(resources.clone());
    state.config_mut().options_mut().extensions.insert(Settings::default());
    for (keyword, factory) in query::factories() {
        state.table_factories_mut().entry(keyword).or_insert(factory);
    }
    state.register_function_rewrite(Arc::new(query::NarrowLiterals))?;
    query::url_tables::register(&mut state, ctx.state_weak_ref())?;
    export::register(&mut state)?;
    for aggregate in analysis::aggregates() {
        if !state.aggregate_functions().contains_key(aggregate.name()) {
            state.register_udaf(Arc::new(aggregate))?;
        }
    }
    let functions =
        [query::functions::read::functions(), validate::functions(), analysis::functions()];
    query::functions::register(&mut state, functions.concat())?;
    drop(state);
    ctx.add_optimizer_rule(Arc::new(query::ReduceOnGrid(resources.background.clone())));
    Ok(())
}
