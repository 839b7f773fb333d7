//! The session that the command, the Python package and hosts share.
//!
//! A statement is parsed ([`parse`]), gets its [`parameters`], and is started ([`dispatch`]) on threads of its
//! own ([`cancellable`]). It gives a [`result`], or an [`error`] that points into its text ([`diagnose`]).
//! [`register`] adds latticeql to the DataFusion session beneath, or to a host's.

mod builder;
mod cancellable;
mod diagnose;
mod dispatch;
mod error;
mod hints;
pub(crate) mod lexer;
mod parameters;
mod parse;
mod rebuild;
mod register;
mod result;
pub(crate) mod splitter;
mod statement;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::catalog::CatalogProviderList;
use datafusion::common::{ParamValues, ScalarValue};
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;

#[cfg(feature = "cli")]
pub(crate) use self::builder::MEMORY_ALLOWANCE;
pub use self::builder::SessionBuilder;
use self::cancellable::Threads;
#[cfg(feature = "cli")]
pub(crate) use self::cancellable::{GRACE, STORE_GRACE, runtime};
#[cfg(feature = "cli")]
pub(crate) use self::diagnose::table_names;
pub use self::dispatch::Effect;
#[cfg(feature = "cli")]
pub(crate) use self::dispatch::Reply;
pub use self::error::{Error, Result};
use self::parameters::Parameters;
#[cfg(feature = "cluster")]
pub(crate) use self::rebuild::rebuild;
pub use self::register::register;
#[cfg(feature = "cluster")]
pub(crate) use self::register::register_with;
pub use self::result::QueryResult;
pub use self::splitter::statements;
use self::statement::Statement;
use crate::export::labelled::ResultLimit;
use crate::query::Prepared;

/// Tables, settings and caches, and the safe way to run SQL on them. It is the session of the `latticeql`
/// command and of the Python package. Clones share it.
///
/// Every statement gets every workaround for DataFusion's faults, whichever tables it reads. Each runs on
/// threads of its own, and is cancelled by dropping its future or its stream.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> latticeql::Result<()> {
/// let session = latticeql::Session::new()?;
/// session.sql("CREATE TABLE masses AS VALUES (1, 0.42), (2, 0.87)").await?;
/// let bound = latticeql::datafusion::common::ScalarValue::from(0.5);
/// let light = session.sql_with("SELECT * FROM masses WHERE column2 < $1", vec![bound]).await?;
/// assert_eq!(light.collect().await?.iter().map(|batch| batch.num_rows()).sum::<usize>(), 1);
/// assert!(light.warnings().is_empty());
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Session {
    ctx: SessionContext,
    /// The catalogs beneath the one that opens paths as tables.
    named_tables: Arc<dyn CatalogProviderList>,
    /// The statements of `PREPARE`, by their names in lower case.
    prepared: Arc<Mutex<HashMap<String, Prepared>>>,
    result_limit: ResultLimit,
    threads: Arc<Threads>,
}

impl Session {
    /// Opens a session with the settings of the command.
    ///
    /// # Errors
    ///
    /// If one of DataFusion's environment variables has a wrong value.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts a session with limits, or on a host's own `SessionStateBuilder`.
    pub fn builder() -> SessionBuilder {
        SessionBuilder::default()
    }

    /// The DataFusion session beneath, in which to register tables, functions and object stores.
    ///
    /// Its own `sql` parses without our checks. Use [`Self::sql`].
    pub fn context(&self) -> &SessionContext {
        &self.ctx
    }

    /// Plans a query, which runs when its rows are asked for. Any other statement runs at once.
    ///
    /// # Errors
    ///
    /// If the statement cannot be planned, or runs and fails.
    pub async fn sql(&self, sql: &str) -> Result<QueryResult> {
        self.sql_with(sql, ParamValues::List(Vec::new())).await
    }

    /// Like [`Self::sql`], with a list of values for `$1`, `$2`, ..., or with names and values for each
    /// `$name`. A value is never read as SQL. It may also be the argument of a table function.
    ///
    /// # Errors
    ///
    /// Also if a parameter has no value, or a value has no parameter.
    pub async fn sql_with(&self, sql: &str, values: impl Into<ParamValues>) -> Result<QueryResult> {
        let parameters = Parameters::from(values.into());
        Statement::new(self, sql)
            .run(async |statement| statement.plan_or_run(parameters).await)
            .await
    }

    /// Plans a statement with parameters `$1`, `$2`, ..., for many calls of [`Self::execute`].
    ///
    /// # Errors
    ///
    /// As for [`Prepared::new`].
    pub async fn prepare(&self, sql: &str) -> Result<Prepared> {
        Statement::new(self, sql).run(async |statement| statement.prepare().await).await
    }

    /// Calls a prepared statement, and gives what [`Self::sql_with`] would.
    ///
    /// A [window query](Prepared::is_window) is read at once, on the caller's Tokio runtime.
    ///
    /// # Errors
    ///
    /// As for [`Prepared::execute`].
    pub async fn execute(
        &self,
        prepared: &Prepared,
        values: &[ScalarValue],
    ) -> Result<QueryResult> {
        Statement::new(self, prepared.sql().clone()).call(prepared, values).await
    }

    /// Blocks until the statements that failed or were cancelled have removed their unfinished files, for two
    /// seconds at most. Call it before a process ends that may have given up a `COPY` or an `INSERT`.
    pub fn wait_for_cleanup(&self) {
        self.threads.wait_for_cleanup();
    }
}

/// The command prints rows as they come, whatever the statement, and never runs a query twice.
#[cfg(feature = "cli")]
impl Session {
    /// Plans and starts a statement, of whose rows at most `wanted` will be taken.
    pub(crate) async fn start(&self, sql: &str, wanted: u64) -> Result<Reply> {
        Statement::new(self, sql).stream(async move |statement| statement.start(wanted).await).await
    }

    /// An error of DataFusion's, with its place in `sql`.
    pub(crate) fn error(&self, sql: &str, error: &datafusion::error::DataFusionError) -> Error {
        Statement::new(self, sql).error(error)
    }

    /// Like [`Self::start`], on the caller's threads, so that a benchmark times the statement alone.
    pub(crate) async fn start_in_place(&self, sql: &str) -> Result<Reply> {
        let statement = Statement::new(self, sql);
        statement.start(u64::MAX).await.map_err(|error| statement.error(&error))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.ctx.session_id()).finish_non_exhaustive()
    }
}
