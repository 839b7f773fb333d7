//! Opens described tables in the process that has received them.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, exec_datafusion_err, internal_datafusion_err};
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use futures::FutureExt;
use futures::future::BoxFuture;
use lru::LruCache;
use md5::{Digest, Md5};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::Codecs;
use super::describe::{Blob, Files, TableDescription, files_of, tables_of, with_tables};
use super::scan::DescribedTable;
use crate::errors::{message, problem};
use crate::grid::ops::SmallTable;
use crate::query::partitioned_task::{PartitionedTask, QUERY_TASK, Task};
use crate::query::settings::{Resources, Settings};
use crate::query::tables::builders::ReadContext;
use crate::query::{DerivedTable, GridTable};

const TASKS: [Task; 4] =
    [QUERY_TASK, crate::export::WRITE_PARQUET, crate::analysis::PASS, crate::analysis::CONNECTED];

/// How many open tables are kept. The tasks of a job come one after another, and opening thousands of files
/// takes a while.
const KEPT_TABLES: NonZeroUsize = NonZeroUsize::new(16).unwrap();

type Opened = Arc<OnceCell<Arc<dyn TableProvider>>>;

/// What a process keeps from task to task.
#[derive(Debug)]
pub(super) struct TableOpener {
    resources: Resources,
    tables: Mutex<LruCache<[u8; 16], Opened>>,
}

impl Default for TableOpener {
    fn default() -> Self {
        Self { resources: Resources::default(), tables: Mutex::new(LruCache::new(KEPT_TABLES)) }
    }
}

impl TableOpener {
    /// A session that runs in this process, with a task's settings, functions, stores and memory.
    pub fn session(&self, task: &TaskContext, settings: Settings) -> Result<SessionState> {
        let mut config = datafusion::prelude::SessionConfig::from(
            task.session_config().options().as_ref().clone(),
        );
        // Or a partition that runs alone would take over the files of all the others.
        config.options_mut().execution.enable_file_stream_work_stealing = false;
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(task.runtime_env())
            .with_scalar_functions(task.scalar_functions().values().cloned().collect())
            .with_aggregate_functions(task.aggregate_functions().values().cloned().collect())
            .with_window_functions(task.window_functions().values().cloned().collect())
            .with_higher_order_functions(task.higher_order_functions().values().cloned().collect());
        let ctx = SessionContext::new_with_state(state.build());
        crate::session::register_with(&ctx, self.resources.clone())?;
        let mut state = ctx.state();
        state
            .config_mut()
            .options_mut()
            .extensions
            .insert(Settings { on_cluster: false, ..settings });
        Ok(state)
    }

    async fn open_files(
        &self,
        files: &Files,
        schema: SchemaRef,
        state: &SessionState,
    ) -> Result<Arc<dyn TableProvider>> {
        let key = serde_json::to_vec(files).map_err(|error| internal_datafusion_err!("{error}"))?;
        let key: [u8; 16] = Md5::digest(key).into();
        let slot = self.tables.lock().get_or_insert(key, Opened::default).clone();
        let as_planned = async {
            as_planned(slot.get_or_try_init(|| open(files, state)).await?, files, schema).await
        };
        as_planned.await.map_err(|error| {
            self.tables.lock().pop(&key);
            exec_datafusion_err!(
                "{}. Every executor must see the same files at the same paths",
                message(&error).trim_end_matches('.')
            )
        })
    }
}

async fn open(files: &Files, state: &SessionState) -> Result<Arc<dyn TableProvider>> {
    let context = ReadContext::new(state, None)?.beyond_statement();
    let locations = files.places.iter().map(|address| context.storage.locate_address(address));
    files.reader.open_as_one(locations.collect::<Result<_>>()?, &context).await
}

/// Pins a table as it is now, and fails unless that is how it was planned.
async fn as_planned(
    table: &Arc<dyn TableProvider>,
    planned: &Files,
    schema: SchemaRef,
) -> Result<Arc<dyn TableProvider>> {
    let differs = |file: usize| {
        problem(
            &planned.places[file].name,
            "an executor sees a different file than the one that the statement was planned on",
        )
    };
    let table = match table.downcast_ref::<GridTable>() {
        Some(table) => Arc::new(GridTable::pinned(Arc::new(
            table
                .current(None)
                .await?
                .as_ref()
                .clone()
                .with_schema(schema)
                .ok_or_else(|| differs(0))?,
        ))),
        None => table.clone(),
    };
    let seen = files_of(table.as_ref()).map_err(|_| differs(0))?.versions;
    match (0..planned.versions.len()).find(|&file| seen.get(file) != planned.versions.get(file)) {
        Some(file) => Err(differs(file)),
        None => Ok(table),
    }
}

pub(super) fn open_table<'a>(
    table: &'a TableDescription,
    schema: SchemaRef,
    state: &'a SessionState,
    codecs: &'a Codecs,
) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
    let opening = async move {
        match table {
            TableDescription::Files(files) => codecs.opener.open_files(files, schema, state).await,
            TableDescription::Derived(step) => {
                Ok(Arc::new(DerivedTable::new(open_plan(step, state, codecs).await?)) as _)
            }
            TableDescription::Rows(rows) => {
                Ok(Arc::new(GridTable::pinned(Arc::new(SmallTable::grid(rows.rows()?, None)?)))
                    as _)
            }
            TableDescription::Shares { task, arguments, inputs: plans, parts, rows } => {
                let known = TASKS.into_iter().find(|candidate| candidate.name == task);
                let task = known.ok_or_else(|| internal_datafusion_err!("no task '{task}'"))?;
                let mut inputs = Vec::new();
                for plan in plans {
                    inputs.push(open_plan(plan, state, codecs).await?);
                }
                Ok(Arc::new(PartitionedTask {
                    task,
                    arguments: arguments.clone(),
                    inputs,
                    portions: parts.clone(),
                    schema,
                    rows: *rows,
                }) as _)
            }
        }
    };
    opening.boxed()
}

async fn open_plan(plan: &Blob, state: &SessionState, codecs: &Codecs) -> Result<LogicalPlan> {
    let plan = plan.plan(&state.task_ctx(), codecs)?;
    let mut tables = tables_of(&plan)?;
    for table in &mut tables {
        if let Some(described) = table.downcast_ref::<DescribedTable>() {
            *table = open_table(&described.table, table.schema(), state, codecs).await?;
        }
    }
    with_tables(plan, tables)
}
