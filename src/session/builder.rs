//! Sets a session up: its limits, its runtime environment and its DataFusion state.

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};

use super::register::register_with;
use super::{Error, Result, Session};
use crate::errors::hush_caught_panics;
use crate::export::labelled::ResultLimit;
use crate::formats::options::parse_memory_limit;
use crate::query::rules::reach::Reach;
use crate::query::settings::Resources;
use crate::storage::{ScratchFileFactory, survive_truncation};

/// The memory that a process may take beyond its limit: for the program itself, and for buffers that are
/// too small to count.
pub(crate) const MEMORY_ALLOWANCE: usize = 110 << 20;

/// The options of a [`Session`].
///
/// ```
/// use latticeql::datafusion::execution::SessionStateBuilder;
///
/// let state = SessionStateBuilder::new_with_default_features();
/// let session = latticeql::Session::builder().state(state).memory_limit("2G").build()?;
/// # Ok::<_, latticeql::Error>(())
/// ```
#[derive(Debug, Default)]
#[must_use]
pub struct SessionBuilder {
    state: Option<SessionStateBuilder>,
    memory_limit: Option<String>,
    result_limit: Option<usize>,
    installs_process_handlers: bool,
}

impl SessionBuilder {
    /// Builds on a host's state, and keeps its settings, catalogs, functions, rules, planner, object stores
    /// and memory pool. It must not have latticeql yet.
    pub fn state(self, state: SessionStateBuilder) -> Self {
        Self { state: Some(state), ..self }
    }

    /// The memory for statements, in bytes or as a size such as `"2G"`. Beyond it they spill to disk or
    /// fail. This replaces the memory pool of a host's state.
    pub fn memory_limit(self, size: impl ToString) -> Self {
        Self { memory_limit: Some(size.to_string()), ..self }
    }

    /// Refuses to collect a result of more bytes than this. A stream is not limited.
    pub fn result_limit(self, bytes: usize) -> Self {
        Self { result_limit: Some(bytes), ..self }
    }

    /// Whether to install two handlers for the whole process, which a library otherwise leaves alone. With
    /// one for `SIGBUS`, a file that is truncated while it is mapped gives an error and does not end the
    /// process. A panic hook keeps quiet about the panics of parsers that are reported as damaged files.
    pub fn process_handlers(self, install: bool) -> Self {
        Self { installs_process_handlers: install, ..self }
    }

    /// Opens the session.
    ///
    /// # Errors
    ///
    /// If an option or one of DataFusion's environment variables has a wrong value.
    pub fn build(self) -> Result<Session> {
        let memory_limit = self.memory_limit.as_deref().map(parse_memory_limit).transpose();
        let memory_limit =
            memory_limit.map_err(|cause| Error::new(&format!("memory_limit: {cause}")))?;
        let mut state = self.state.unwrap_or_else(SessionStateBuilder::new_with_default_features);
        let config = config(state.config().take())?;
        let runtime = runtime_env(state.runtime_env().as_deref(), memory_limit).build_arc()?;
        let state = state.with_config(config).with_runtime_env(runtime).build();
        let named_tables = state.catalog_list().clone();
        let ctx = SessionContext::new_with_state(state).enable_url_table();
        register_with(&ctx, Resources::with_reach(Reach::Everything))?;
        if self.installs_process_handlers {
            survive_truncation();
            hush_caught_panics();
        }
        let result_limit = ResultLimit(self.result_limit.unwrap_or(usize::MAX));
        Ok(Session {
            ctx,
            named_tables,
            prepared: Arc::default(),
            result_limit,
            threads: Arc::default(),
        })
    }
}

fn config(of_host: Option<SessionConfig>) -> Result<SessionConfig> {
    let mut config = match of_host {
        Some(config) => config,
        None => SessionConfig::from_env()?.with_information_schema(true),
    };
    if config.get_extension::<Resources>().is_some() {
        return Err(Error::new(
            "this state already has latticeql. Build the session on one that register has not seen",
        ));
    }
    // An error points to its place in the statement by these spans.
    config.options_mut().sql_parser.collect_spans = true;
    Ok(config)
}

fn runtime_env(of_host: Option<&RuntimeEnv>, memory_limit: Option<usize>) -> RuntimeEnvBuilder {
    let spills = DiskManagerBuilder::default().with_temp_file_factory(Arc::new(ScratchFileFactory));
    let runtime = match of_host {
        Some(runtime) => RuntimeEnvBuilder::from_runtime_env(runtime),
        None => RuntimeEnvBuilder::new().with_disk_manager_builder(spills),
    };
    // A listing that was kept would hide a folder's new files from later statements.
    let runtime = runtime.with_object_list_cache_limit(0);
    let Some(limit) = memory_limit else { return runtime };
    // What sorts and hash tables waste grows with them, and must fit the allowance too.
    let pool = limit - (limit / 4).saturating_sub(MEMORY_ALLOWANCE / 2);
    runtime.with_memory_pool(Arc::new(FairSpillPool::new(pool)))
}
