//! The settings (`SET latticeql.*`) and the shared resources that we keep in a DataFusion session.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::common::{Result, config_datafusion_err, config_err, plan_datafusion_err};
use datafusion::execution::SessionState;

use super::rules::reach::Reach;
use super::scan::meter::{Activity, memory_limit};
use crate::errors::problem;
use crate::formats::options::parse_bytes;
use crate::grid::Budget;
use crate::storage::{
    BackgroundRuntime, DiskCache, MemoryCache, OpenedFiles, SessionCache, Sightings,
    StatementCache, Storage,
};

/// The variables of `SET latticeql.<name> = ...`.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Settings {
    pub pushdown: bool,
    pub cache_bytes: usize,
    /// The folder of the disk cache; empty for no disk cache.
    pub disk_cache_dir: String,
    pub disk_cache_bytes: usize,
    /// Whether the session runs on a cluster. Connecting to one sets this; `SET` cannot.
    pub on_cluster: bool,
    /// The memory limit of a cluster's client. All executors must split a scan alike, whatever their own
    /// limits.
    pub planned_memory: Option<usize>,
    /// Whether tables will be read many times, as validation and the analysis read them.
    pub reads_often: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            pushdown: true,
            cache_bytes: 256 << 20,
            disk_cache_dir: String::new(),
            disk_cache_bytes: 4 << 30,
            on_cluster: false,
            planned_memory: None,
            reads_often: false,
        }
    }
}

impl Settings {
    pub fn pushes_down(options: &ConfigOptions) -> bool {
        options.extensions.get::<Self>().is_none_or(|settings| settings.pushdown)
    }

    /// Whether rows may be cached, and a grid inferred from them. An inferred grid exists only in the
    /// process that inferred it, which rules out a cluster.
    pub fn infers_grids(options: &ConfigOptions) -> bool {
        let is_local = |settings: &Self| !settings.on_cluster && settings.planned_memory.is_none();
        Self::pushes_down(options)
            && options.extensions.get::<Self>().is_none_or(is_local)
            && options.extensions.iter().all(|(prefix, _)| prefix != "ballista")
    }

    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().cloned().unwrap_or_default()
    }
}

impl ConfigExtension for Settings {
    const PREFIX: &'static str = "latticeql";
}

impl ExtensionOptions for Settings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid = |expected| {
            config_datafusion_err!("latticeql.{key}: expected {expected}, found '{value}'")
        };
        let bytes = || {
            parse_bytes(value).ok_or_else(|| invalid("a number of bytes, or a size such as '256M'"))
        };
        match key {
            "cache_bytes" => self.cache_bytes = bytes()?,
            "disk_cache_dir" => value.clone_into(&mut self.disk_cache_dir),
            "disk_cache_bytes" => self.disk_cache_bytes = bytes()?,
            "pushdown" => {
                self.pushdown =
                    value.to_lowercase().parse().map_err(|_| invalid("true or false"))?
            }
            _ => {
                let known: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return config_err!(
                    "unknown setting latticeql.{key}. The settings are: {}",
                    known.join(", ")
                );
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |name: &str, value: String, description| ConfigEntry {
            key: format!("latticeql.{name}"),
            value: Some(value),
            description,
        };
        vec![
            entry(
                "pushdown",
                self.pushdown.to_string(),
                "Use what a grid knows to speed queries up. The rows are the same without",
            ),
            entry(
                "cache_bytes",
                self.cache_bytes.to_string(),
                "Memory for decoded chunks and kept rows together. Chunks give way, and rows spill beyond it",
            ),
            entry(
                "disk_cache_dir",
                self.disk_cache_dir.clone(),
                "A folder that keeps bytes from remote stores; empty for none",
            ),
            entry(
                "disk_cache_bytes",
                self.disk_cache_bytes.to_string(),
                "The most that the disk cache holds",
            ),
        ]
    }
}

/// The threads, caches and counters that the tables of a session share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Resources {
    pub background: Arc<BackgroundRuntime>,
    /// Decoded chunks, and the budget that they share with the rows in `session_cache`.
    pub chunks: Arc<MemoryCache>,
    pub session_cache: Arc<SessionCache>,
    pub activity: Arc<Activity>,
    pub opened: Arc<OpenedFiles>,
    pub reach: Reach,
    disk: Arc<DiskCache>,
    sightings: Arc<Sightings>,
}

impl Resources {
    pub fn with_reach(reach: Reach) -> Self {
        Self { reach, ..Self::default() }
    }

    /// The session's resources. A table that is opened without `register` gets fresh ones.
    pub fn of(session: &dyn Session) -> Arc<Self> {
        session.config().get_extension().unwrap_or_default()
    }

    /// A copy that shares the threads and caches, but has separate counters.
    #[cfg(feature = "cluster")]
    pub fn with_separate_counters(&self) -> Self {
        Self { activity: Arc::default(), ..self.clone() }
    }

    /// The resources, with the caches set as the session's settings now say.
    pub fn configured(session: &dyn Session) -> Result<Arc<Self>> {
        let (resources, settings) = (Self::of(session), Settings::of(session.config_options()));
        if resources.chunks.configure(settings.cache_bytes, &session.runtime_env().memory_pool) {
            resources.session_cache.clear();
        }
        let folder = Some(Path::new(&settings.disk_cache_dir))
            .filter(|_| !settings.disk_cache_dir.is_empty());
        let configured = resources.disk.configure(folder, settings.disk_cache_bytes as u64);
        configured.map_err(|error| {
            problem(format!("latticeql.disk_cache_dir {}", settings.disk_cache_dir), error)
        })?;
        Ok(resources)
    }
}

pub(crate) fn budget(session: &dyn Session) -> Budget {
    let planned = session
        .config_options()
        .extensions
        .get::<Settings>()
        .and_then(|settings| settings.planned_memory);
    Budget {
        memory: planned.unwrap_or_else(|| memory_limit(session)),
        cores: session.config().target_partitions().max(1),
    }
}

pub(crate) fn storage(session: &dyn Session, anonymous: Option<bool>) -> Result<Storage> {
    let Resources { background, disk, opened, sightings, .. } = &*Resources::configured(session)?;
    Ok(Storage {
        runtime: session.runtime_env().clone(),
        background: background.clone(),
        disk_cache: disk.clone(),
        opened: opened.clone(),
        sightings: sightings.clone(),
        statement_start: session.execution_props().query_execution_start_time.map(Into::into),
        anonymous,
    })
}

/// This statement's handle on the session cache; `None` if the session caches no rows.
pub(crate) fn cache_handle(session: &dyn Session) -> Result<Option<StatementCache>> {
    let resources = Resources::configured(session)?;
    let (session_cache, memory) = (resources.session_cache.clone(), resources.chunks.clone());
    let statement = session.execution_props().query_execution_start_time;
    Ok(Settings::infers_grids(session.config_options()).then_some(StatementCache {
        session_cache,
        memory,
        statement,
    }))
}

/// Records that the session's tables are about to be read many times.
pub(crate) fn set_reads_often(state: &mut SessionState) {
    let settings = Settings { reads_often: true, ..Settings::of(state.config_options()) };
    state.config_mut().options_mut().extensions.insert(settings);
}

/// The session as the type that can plan SQL.
pub(crate) fn state_of(session: &dyn Session) -> Result<&SessionState> {
    session.as_any().downcast_ref().ok_or_else(|| plan_datafusion_err!("this needs a SessionState"))
}

/// Marks a session in which a statement runs internal queries. A cluster gives no notices of them.
pub(crate) struct InternalQuery;

pub(crate) fn is_on_cluster(state: &SessionState) -> bool {
    Settings::of(state.config_options()).on_cluster
}
