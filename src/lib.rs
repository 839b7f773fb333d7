//! Lattice-QCD correlator files, Zarr stores and NetCDF files as SQL tables in
//! [Apache DataFusion](datafusion).
//!
//! A [`Session`] runs SQL as the `latticeql` command does:
//!
//! ```
//! # include!("../tests/doc/run.rs");
//! # #[tokio::main]
//! # async fn main() -> latticeql::Result<()> {
//! # let _folder = enter_folder_with_run();
//! let session = latticeql::Session::new()?;
//! let sql = "SELECT time, avg(correlation) FROM read_correlators('run/corr0RPpR.dat*') GROUP BY time";
//! let (shape, _means) = session.sql(sql).await?.array(1).await?;
//! assert_eq!(shape, [3]);
//! # Ok(())
//! # }
//! ```
//!
//! An application that has a DataFusion session already can [`register`] the table functions, formats and
//! rules in it instead. [`arrays`] makes tables of its own arrays.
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
//! The feature `cli`, on by default, builds the command and its pictures. `cluster` adds a module of that
//! name for Apache Ballista.
//!
//! # The crate's map
//!
//! Each module imports only from those above it, which `tests/suite/layers.rs` checks against this table.
//!
//! | Module | Job |
//! |---|---|
//! | `errors` | how a problem is worded |
//! | `warnings` | each statement's warnings |
//! | `observable` | numbers that carry their errors |
//! | `storage` | locations, remote stores, caches and memory maps |
//! | `grid` | axes, selections and tiles, and the operations on grids |
//! | `formats` | bytes to grids and back |
//! | `query` | tables, the rules that recognise and bind steps, the scan, and prepared statements |
//! | `export` | `COPY` and `INSERT`, published atomically; results as arrays in memory |
//! | `validate` | runs the queries in `sql/checks/` |
//! | `analysis` | resampling, the GEVP, masses and fits |
//! | `documents` | pictures and LaTeX tables |
//! | `session` | parsing, cancelling and errors: what the command, Python and hosts share |
//! | `cluster` | codecs and the planner for Ballista (feature `cluster`) |
//! | `measure` | timing and memory statistics (feature `cli`) |
//! | `cli` | the `latticeql` command (feature `cli`) |

mod analysis;
#[cfg(feature = "cli")]
mod cli;
#[cfg(feature = "cluster")]
pub mod cluster;
mod documents;
mod errors;
mod export;
mod formats;
mod grid;
#[cfg(feature = "cli")]
mod measure;
mod observable;
mod query;
mod session;
mod storage;
mod validate;
mod warnings;

/// The version of DataFusion that this crate works with.
pub use datafusion;

#[cfg(feature = "cli")]
pub use crate::cli::{CommandAllocator, run_command};
pub use crate::observable::column::is_observable;
pub use crate::observable::shown::format_observables;
pub use crate::query::{CorrelatorTable, Prepared, ZarrTable};
pub use crate::session::{
    Effect, Error, QueryResult, Result, Session, SessionBuilder, register, statements,
};

/// N-dimensional arrays on their way in and out: a host's own as a table ([`ArrayTable`](arrays::ArrayTable)),
/// a result as a [`Dataset`](arrays::Dataset), and a host's function of many series
/// ([`SeriesFunction`](arrays::SeriesFunction)).
pub mod arrays {
    pub use crate::export::labelled::{DataArray, Dataset, Windows};
    pub use crate::formats::host::chunks::ChunkSource;
    pub use crate::formats::host::variables::Variable;
    pub use crate::grid::SeriesFunction;
    pub use crate::query::ArrayTable;
}

/// The Rust examples of the manual must compile.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
struct Manual;
