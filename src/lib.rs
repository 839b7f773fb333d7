//! Lattice-QCD correlator files and Zarr stores as SQL tables in [Apache DataFusion](datafusion).
//!
//! There are two ways in. [`register`] adds the table functions, formats and rules to a session:
//!
//! ```
//! # include!("../tests/doc/run.rs");
//! # #[tokio::main]
//! # async fn main() -> latticeql::datafusion::error::Result<()> {
//! # let _folder = enter_folder_with_run();
//! use latticeql::datafusion::prelude::SessionContext;
//!
//! let ctx = SessionContext::new();
//! latticeql::register(&ctx)?;
//! let sql = "SELECT time, avg(correlation) FROM read_correlators('run/corr0RPpR.dat*') GROUP BY time";
//! let means = ctx.sql(sql).await?;
//! assert_eq!(means.count().await?, 3);
//! # Ok(())
//! # }
//! ```
//!
//! [`CorrelatorTable`] and [`ZarrTable`] open the same tables without SQL, and [`Prepared`] calls a
//! statement many times at little cost:
//!
//! ```
//! # include!("../tests/doc/run.rs");
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> latticeql::datafusion::error::Result<()> {
//! # let _folder = enter_folder_with_run();
//! use latticeql::datafusion::prelude::SessionContext;
//! use latticeql::{CorrelatorTable, Prepared};
//!
//! let ctx = SessionContext::new();
//! latticeql::register(&ctx)?;
//! let table = CorrelatorTable::correlators(["run/corr0RPpR.dat*"]).mc_start(1000).mc_step(20);
//! ctx.register_table("corr", table.open(&ctx.state()).await?)?;
//!
//! let sql = "SELECT correlation FROM corr WHERE mc_time = $1 AND internal1 = $2 AND internal2 = $2";
//! let diagonal = Prepared::new(&ctx, sql).await?;
//! let batches = diagonal.execute(&[1020.into(), 2.into()]).await?;
//! assert_eq!(batches[0].num_rows(), 3);
//! # Ok(())
//! # }
//! ```
//!
//! Warnings go to the [`log`] crate. The feature `cli`, on by default, builds the command; `cluster`
//! adds a module of that name for Apache Ballista.
//!
//! # The crate's map
//!
//! Each module imports only from those above it.
//!
//! | Module | Job |
//! |---|---|
//! | `errors` | how a problem is worded |
//! | `storage` | places, remote stores, caches and maps |
//! | `grid` | axes, selections and tiles, and the operations on grids |
//! | `formats` | bytes to grids and back |
//! | `query` | tables, the rules that recognise and bind steps, the scan, and prepared statements |
//! | `export` | `COPY` and `INSERT`, published atomically; results as arrays in memory |
//! | `validate` | runs the queries in `sql/checks/` |
//! | `analysis` | resampling, the GEVP, masses and fits |
//! | `measure` | timing and memory statistics (feature `cli`) |
//! | `cluster` | codecs and the planner for Ballista (feature `cluster`) |
//! | `cli` | the `latticeql` command, and its session for the Python package (feature `cli`) |

// Some internals have no caller but the command line or the cluster.
#![cfg_attr(not(all(feature = "cli", feature = "cluster")), allow(dead_code, unused_imports))]

mod analysis;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cluster")]
pub mod cluster;
mod errors;
mod export;
mod formats;
mod grid;
#[cfg(feature = "cli")]
mod measure;
mod query;
mod storage;
mod validate;

use std::sync::Arc;

/// The version of DataFusion that this crate works with.
pub use datafusion;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;

/// The command's session, for the Python package. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use crate::cli::connection as __connection;
/// The entry point of the `latticeql` binary. Not part of the API.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub use crate::cli::main as __main;
use crate::query::settings::{Resources, Settings};
pub use crate::query::{CorrelatorTable, Prepared, ZarrTable};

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
    query::tables::by_url::register(&mut state, ctx.state_weak_ref())?;
    for aggregate in analysis::aggregates().into_iter().chain(query::arg_extremes()) {
        if !state.aggregate_functions().contains_key(aggregate.name()) {
            state.register_udaf(Arc::new(aggregate))?;
        }
    }
    for function in analysis::scalar_functions() {
        if !state.scalar_functions().contains_key(function.name()) {
            state.register_udf(function)?;
        }
    }
    let functions =
        [query::tables::functions::read::functions(), validate::functions(), analysis::functions()];
    query::tables::functions::register(&mut state, functions.concat())?;
    // The last planner to be added is asked first, and the last analyser rule runs last.
    query::rules::register(&mut state, resources.reach)?;
    state.add_analyzer_rule(Arc::new(analysis::JoinedSamples));
    export::register(&mut state, resources.reach)?;
    drop(state);
    query::rules::register_optimizers(ctx, &resources);
    Ok(())
}
