//! The DataFusion session of the command line, and how a statement starts in it.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{
    DFSchema, Result, ScalarValue, TableReference, plan_datafusion_err, plan_err,
};
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, Statement};
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement as ParsedStatement;
use parking_lot::Mutex;

use super::failure::{Outcome, WarningLogger};
use super::parse::{parse, prepared_name};
use super::{apart, cluster, documents, left_out, memory_limit};
use crate::Prepared;
use crate::query::execute_in_order;
use crate::query::rules::reach::Reach;
use crate::query::rules::workarounds;
use crate::query::settings::{Resources, is_on_cluster, storage};
use crate::storage::ScratchFileFactory;

#[derive(Clone)]
pub(super) struct Session {
    pub ctx: SessionContext,
    memory_limit: Option<usize>,
    prepared: Arc<Mutex<HashMap<String, Arc<Prepared>>>>,
}

/// What a statement yields.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    Rows,
    /// `COPY` and `INSERT` return a count.
    Written,
    Nothing,
}

impl Effect {
    fn of(plan: &LogicalPlan) -> Self {
        match plan {
            LogicalPlan::Copy(_) | LogicalPlan::Dml(_) => Self::Written,
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => Self::Nothing,
            _ if plan.schema().fields().is_empty() => Self::Nothing,
            _ => Self::Rows,
        }
    }
}

/// A statement that has been started. It runs as its batches are taken.
pub(super) struct Reply {
    pub effect: Effect,
    pub batches: SendableRecordBatchStream,
}

impl Reply {
    fn done() -> Self {
        let batches = Box::pin(EmptyRecordBatchStream::new(Arc::new(Schema::empty())));
        Self { effect: Effect::Nothing, batches }
    }
}

impl Session {
    pub async fn new(memory_limit: Option<usize>, cluster: Option<&str>) -> Outcome<Self> {
        let spills =
            DiskManagerBuilder::default().with_temp_file_factory(Arc::new(ScratchFileFactory));
        // A listing that was kept would hide a folder's new files from later statements.
        let mut runtime = RuntimeEnvBuilder::new()
            .with_disk_manager_builder(spills)
            .with_object_list_cache_limit(0);
        if let Some(bytes) = memory_limit {
            runtime = runtime.with_memory_pool(memory_limit::pool(bytes));
        }
        crate::errors::hush_caught_panics();
        let mut config = SessionConfig::from_env()?.with_information_schema(true);
        config.options_mut().sql_parser.collect_spans = true;
        let state = SessionStateBuilder::new_with_default_features()
            .with_config(config)
            .with_runtime_env(runtime.build_arc()?)
            .with_physical_optimizer_rules(workarounds::physical_rules());
        let ctx = SessionContext::new_with_state(state.build()).enable_url_table();
        crate::register_with(&ctx, Resources::with_reach(Reach::Everything))?;
        if let Some(url) = cluster {
            cluster::connect(&ctx, url).await?;
        }
        Ok(Self { ctx, memory_limit, prepared: Arc::default() })
    }

    pub async fn prepare(&self, sql: &str) -> Result<Prepared> {
        self.prepare_statement(parse(&self.ctx.state(), sql)?).await
    }

    async fn prepare_statement(&self, statement: ParsedStatement) -> Result<Prepared> {
        let prepared = Prepared::of_statement(&self.ctx, statement).await?;
        if is_on_cluster(&self.ctx.state()) && prepared.is_window() {
            log::warn!("a prepared lookup is read on this machine, not on the cluster");
        }
        Ok(prepared)
    }

    /// Starts a cancellable statement on threads of its own. The caller will take at most `max_rows` rows.
    pub async fn start_apart(&self, sql: &str, max_rows: u64) -> Result<Reply> {
        let (session, sql) = (self.clone(), sql.to_owned());
        apart::reply(async move || session.start(&sql, max_rows).await, self.memory_limit).await
    }

    pub async fn start(&self, sql: &str, max_rows: u64) -> Result<Reply> {
        WarningLogger::start_statement();
        let state = self.ctx.state();
        let statement = parse(&state, sql)?;
        self.explaining(sql, self.dispatch(state, statement, max_rows).await).await
    }

    /// Passes on `outcome`, with a hint if its error is about an array that a table has left out.
    pub async fn explaining<T>(&self, sql: &str, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) => Err(left_out::left_out_array_hint(&self.ctx.state(), sql, &error)
                .await
                .unwrap_or(error)),
            done => done,
        }
    }

    /// Starts a parsed statement. `PREPARE` and `EXECUTE` go to [`Prepared`]: DataFusion's would optimise
    /// again at every call, and bind 2.7 to an integer as 2.
    pub async fn dispatch(
        &self,
        state: SessionState,
        statement: ParsedStatement,
        max_rows: u64,
    ) -> Result<Reply> {
        if let Some(name) = prepared_name(&statement) {
            if self.prepared.lock().contains_key(&name) {
                return plan_err!(
                    "there already is a prepared statement '{name}'. DEALLOCATE it first"
                );
            }
            let prepared = self.prepare_statement(statement).await?;
            self.prepared.lock().insert(name, Arc::new(prepared));
            return Ok(Reply::done());
        }
        if let Some(batches) = documents::copy(&state, &statement).await? {
            return Ok(Reply { effect: Effect::Written, batches });
        }
        let plan = state.statement_to_plan(statement).await?;
        self.execute(state, plan, max_rows).await
    }

    pub async fn execute(
        &self,
        state: SessionState,
        plan: LogicalPlan,
        max_rows: u64,
    ) -> Result<Reply> {
        // Planning may have blocked for long. If it was cancelled meanwhile, it stops here.
        tokio::task::yield_now().await;
        let unknown = |name: &str| plan_datafusion_err!("there is no prepared statement '{name}'");
        let effect = Effect::of(&plan);
        let frame = match plan {
            LogicalPlan::Statement(Statement::Execute(call)) => {
                let prepared = self.prepared.lock().get(&call.name.to_lowercase()).cloned();
                let prepared = prepared.ok_or_else(|| unknown(&call.name))?;
                let values =
                    call.parameters.into_iter().map(|expr| evaluate_constant(&state, expr));
                let values = values.collect::<Result<Vec<_>>>()?;
                prepared.expire();
                let batches = prepared.execute_stream(&values).await?;
                return Ok(Reply { effect: Effect::of(prepared.plan()), batches });
            }
            LogicalPlan::Statement(Statement::Deallocate(target)) => {
                let removed = self.prepared.lock().remove(&target.name.to_lowercase());
                return removed.map(|_| Reply::done()).ok_or_else(|| unknown(&target.name));
            }
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                set_up_stores(&state, &plan)?;
                let _restore_on_failure = ReplacedTable::by(&self.ctx, &plan).await;
                self.ctx.execute_logical_plan(plan).await?
            }
            _ => {
                set_up_stores(&state, &plan)?;
                // A cluster works out all rows before it returns any.
                let is_explain = matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_));
                let needs_limit = is_on_cluster(&state) && effect == Effect::Rows && !is_explain;
                // Uses the state that planned the statement, so that its files are not looked at a second
                // time.
                let frame = DataFrame::new(state, plan);
                match u32::try_from(max_rows) {
                    Ok(rows) if needs_limit => frame.limit(0, Some(rows as usize))?,
                    _ => frame,
                }
            }
        };
        let context = Arc::new(frame.task_ctx());
        Ok(Reply {
            effect,
            batches: execute_in_order(frame.create_physical_plan().await?, context)?,
        })
    }
}

/// A table that `CREATE OR REPLACE` is about to replace. DataFusion drops it before the new one
/// exists, so this puts it back if the statement fails or is cancelled.
struct ReplacedTable<'a> {
    ctx: &'a SessionContext,
    name: TableReference,
    table: Arc<dyn TableProvider>,
}

impl<'a> ReplacedTable<'a> {
    async fn by(ctx: &'a SessionContext, plan: &LogicalPlan) -> Option<Self> {
        let name = match plan {
            LogicalPlan::Ddl(DdlStatement::CreateMemoryTable(table)) => &table.name,
            LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => &table.name,
            LogicalPlan::Ddl(DdlStatement::CreateView(view)) => &view.name,
            _ => return None,
        };
        ctx.table_exist(name.clone()).ok().filter(|exists| *exists)?;
        Some(Self { ctx, name: name.clone(), table: ctx.table_provider(name.clone()).await.ok()? })
    }
}

impl Drop for ReplacedTable<'_> {
    fn drop(&mut self) {
        if let Ok(false) = self.ctx.table_exist(self.name.clone()) {
            let _ = self.ctx.register_table(self.name.clone(), self.table.clone());
        }
    }
}

/// Registers the object stores that a plan names, since DataFusion's own formats find no others.
fn set_up_stores(state: &SessionState, plan: &LogicalPlan) -> Result<()> {
    let urls = match plan {
        LogicalPlan::Copy(copy) => std::slice::from_ref(&copy.output_url),
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => &table.locations,
        _ => &[],
    };
    urls.iter().try_for_each(|url| storage(state, None)?.locate(url).map(drop))
}

fn evaluate_constant(state: &SessionState, expr: Expr) -> Result<ScalarValue> {
    let one_row = RecordBatch::try_from_iter([("", ScalarValue::Null.to_array()?)])?;
    let value = state.create_physical_expr(expr, &DFSchema::empty())?.evaluate(&one_row)?;
    ScalarValue::try_from_array(&value.into_array(1)?, 0)
}
