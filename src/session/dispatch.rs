//! Starts a statement that has been parsed, in the way that its kind needs.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::{
    DFSchema, Result, ScalarValue, TableReference, plan_datafusion_err, plan_err,
};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, Statement};
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement as Syntax;

use super::Session;
use super::lexer::conceal_credentials;
use super::parse::{check_format, prepared_name};
use crate::documents::Document;
use crate::query::rules::workarounds::plan_statement;
use crate::query::settings::{is_on_cluster, storage};
use crate::query::{Prepared, execute_in_order};
use crate::warnings::warning;

/// What a statement does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// It gives rows.
    Rows,
    /// It writes rows, and gives their count: `COPY` and `INSERT`.
    Written,
    /// It changes the session's tables, settings or prepared statements.
    Altered,
}

impl Effect {
    fn of(plan: &LogicalPlan) -> Self {
        match plan {
            LogicalPlan::Copy(_) | LogicalPlan::Dml(_) => Self::Written,
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => Self::Altered,
            _ if plan.schema().fields().is_empty() => Self::Altered,
            _ => Self::Rows,
        }
    }
}

/// A statement that has been started. It runs as its batches are taken.
pub(crate) struct Reply {
    pub effect: Effect,
    pub batches: SendableRecordBatchStream,
}

impl Reply {
    fn done() -> Self {
        let batches = Box::pin(EmptyRecordBatchStream::new(Arc::new(Schema::empty())));
        Self { effect: Effect::Altered, batches }
    }
}

impl Session {
    pub(super) async fn prepare_syntax(&self, sql: &Arc<str>, syntax: Syntax) -> Result<Prepared> {
        let prepared = Prepared::of_syntax(&self.ctx, sql.clone(), syntax).await?;
        if is_on_cluster(&self.ctx.state()) && prepared.is_window() {
            warning!("a prepared lookup is read on this machine, not on the cluster");
        }
        Ok(prepared)
    }

    /// Plans a statement with the values of its parameters.
    pub(super) async fn plan(
        &self,
        state: &SessionState,
        mut syntax: Syntax,
        values: &[ScalarValue],
    ) -> Result<LogicalPlan> {
        check_format(state, &mut syntax)?;
        let mut plan = match values {
            [] => plan_statement(state, syntax).await?,
            _ => Prepared::of_syntax(&self.ctx, Arc::default(), syntax).await?.bound(values)?,
        };
        conceal_definition(&mut plan);
        Ok(plan)
    }

    /// Starts a statement. `PREPARE` and `EXECUTE` go to [`Prepared`]: DataFusion's would optimise again at
    /// every call, and bind 2.7 to an integer as 2.
    pub(super) async fn dispatch(
        &self,
        state: SessionState,
        sql: &Arc<str>,
        mut syntax: Syntax,
        values: &[ScalarValue],
        max_rows: u64,
    ) -> Result<Reply> {
        if let Some(name) = prepared_name(&syntax).filter(|_| values.is_empty()) {
            if self.prepared.lock().contains_key(&name) {
                return plan_err!(
                    "there already is a prepared statement '{name}'. DEALLOCATE it first"
                );
            }
            let prepared = self.prepare_syntax(sql, syntax).await?;
            self.prepared.lock().insert(name, prepared);
            return Ok(Reply::done());
        }
        let document = Document::take_from(&mut syntax);
        let plan = self.plan(&state, syntax, values).await?;
        match document {
            Some(document) => {
                Ok(Reply { effect: Effect::Written, batches: document.copy(&state, plan).await? })
            }
            None => self.start_plan(state, plan, max_rows).await,
        }
    }

    /// Starts a plan, of whose rows at most `max_rows` will be taken.
    pub(super) async fn start_plan(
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
            // The catalog that opens paths as tables cannot drop a schema.
            LogicalPlan::Ddl(DdlStatement::DropCatalogSchema(_)) => {
                let mut state = state;
                state.register_catalog_list(self.named_tables.clone());
                SessionContext::new_with_state(state).execute_logical_plan(plan).await?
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

/// `SHOW CREATE` and `information_schema.views` show the statement that has made a table.
fn conceal_definition(plan: &mut LogicalPlan) {
    let definition = match plan {
        LogicalPlan::Ddl(DdlStatement::CreateView(view)) => &mut view.definition,
        LogicalPlan::Ddl(DdlStatement::CreateExternalTable(table)) => &mut table.definition,
        _ => return,
    };
    *definition = definition.as_deref().map(conceal_credentials);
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
