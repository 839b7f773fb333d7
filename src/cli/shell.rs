//! A session, and the running of statements in it.

use std::collections::HashMap;
use std::io::{self, BufRead, IsTerminal};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Schema, UInt64Type};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::{self, Expr, LogicalPlan};
use datafusion::physical_plan::EmptyRecordBatchStream;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;

use super::Common;
use super::failure::{Failure, Outcome, note};
use super::output::Printer;
use super::parse::{parse, prepared_name};
use super::progress::Progress;
use super::script::Splitter;
use crate::Prepared;
use crate::query::execute_in_order;
use crate::query::session::{Resources, storage};

pub(super) struct Shell {
    pub ctx: SessionContext,
    pub options: Common,
    prepared: HashMap<String, Prepared>,
}

/// A statement that has been started. It runs as its batches are taken.
pub(super) enum Reply {
    Rows(SendableRecordBatchStream),
    /// `COPY` and `INSERT` return a count.
    Written(SendableRecordBatchStream),
    Nothing(SendableRecordBatchStream),
}

impl Reply {
    fn of(plan: &LogicalPlan) -> fn(SendableRecordBatchStream) -> Self {
        match plan {
            LogicalPlan::Copy(_) | LogicalPlan::Dml(_) => Self::Written,
            LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => Self::Nothing,
            _ if plan.schema().fields().is_empty() => Self::Nothing,
            _ => Self::Rows,
        }
    }

    fn done() -> Self {
        Self::Nothing(Box::pin(EmptyRecordBatchStream::new(Arc::new(Schema::empty()))))
    }
}

impl Shell {
    pub fn new(options: Common) -> Outcome<Self> {
        let mut runtime = RuntimeEnvBuilder::new();
        if let Some(bytes) = options.memory_limit {
            runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(bytes)));
        }
        let config = SessionConfig::from_env()?.with_information_schema(true);
        let ctx =
            SessionContext::new_with_config_rt(config, runtime.build_arc()?).enable_url_table();
        crate::register(&ctx)?;
        Ok(Self { ctx, options, prepared: HashMap::new() })
    }

    /// Runs statements up to the first that fails.
    pub async fn run_script(&mut self, mut input: impl BufRead) -> Outcome {
        let mut splitter = Splitter::default();
        let mut line = String::new();
        let unreadable = |error| Failure::Error(format!("cannot read the statements: {error}"));
        while input.read_line(&mut line).map_err(unreadable)? > 0 {
            for statement in splitter.push(&std::mem::take(&mut line)) {
                self.run(&statement).await?;
            }
        }
        match splitter.finish() {
            Some(statement) => self.run(&statement).await,
            None => Ok(()),
        }
    }

    /// Prints rows that are already at hand.
    pub fn print(&self, rows: &RecordBatch) -> Outcome {
        let mut printer = Printer::new(self.options.format, rows.schema(), io::stdout());
        printer.write(rows)?;
        printer.finish().map(drop)
    }

    /// Runs one statement and prints its result.
    pub async fn run(&mut self, sql: &str) -> Outcome {
        let start = Instant::now();
        let mut progress = Progress::start(
            Resources::of(&*self.ctx.state_ref().read()).activity.clone(),
            !self.options.quiet,
        );
        let summary = match self.start(sql).await? {
            Reply::Rows(mut batches) => {
                let mut printer = Printer::new(self.options.format, batches.schema(), io::stdout());
                while let Some(batch) = batches.try_next().await? {
                    if io::stdout().is_terminal() {
                        progress.stop();
                    }
                    printer.write(&batch)?;
                }
                progress.stop();
                count_of_rows(printer.finish()?)
            }
            Reply::Written(batches) => format!(
                "{} written",
                count_of_rows(written_rows(&batches.try_collect::<Vec<_>>().await?))
            ),
            Reply::Nothing(batches) => {
                batches.try_collect::<Vec<_>>().await.map(|_| "Done".to_owned())?
            }
        };
        progress.stop();
        if !self.options.quiet {
            note(format_args!("{summary} in {:.3} s", start.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    pub async fn prepare(&self, sql: &str) -> Result<Prepared> {
        Prepared::of_statement(&self.ctx, parse(&self.ctx.state(), sql)?).await
    }

    /// `PREPARE` and `EXECUTE` go to [`Prepared`]: DataFusion's would optimise again at every call,
    /// and bind 2.7 to an integer as 2.
    pub async fn start(&mut self, sql: &str) -> Result<Reply> {
        let state = self.ctx.state();
        let statement = parse(&state, sql)?;
        if let Some(name) = prepared_name(&statement) {
            if self.prepared.contains_key(&name) {
                return plan_err!(
                    "there already is a prepared statement '{name}'. DEALLOCATE it first"
                );
            }
            self.prepared.insert(name, Prepared::of_statement(&self.ctx, statement).await?);
            return Ok(Reply::done());
        }
        let unknown = |name: &str| plan_datafusion_err!("there is no prepared statement '{name}'");
        match state.statement_to_plan(statement).await? {
            LogicalPlan::Statement(logical_expr::Statement::Execute(call)) => {
                let prepared = self
                    .prepared
                    .get(&call.name.to_lowercase())
                    .ok_or_else(|| unknown(&call.name))?;
                let values = call
                    .parameters
                    .into_iter()
                    .map(|expr| value_of(&state, expr))
                    .collect::<Result<Vec<_>>>()?;
                prepared.expire();
                prepared.execute_stream(&values).await.map(Reply::of(prepared.plan()))
            }
            LogicalPlan::Statement(logical_expr::Statement::Deallocate(target)) => self
                .prepared
                .remove(&target.name.to_lowercase())
                .map(|_| Reply::done())
                .ok_or_else(|| unknown(&target.name)),
            plan => {
                // DataFusion's own formats find a store only if it has been set up.
                match &plan {
                    LogicalPlan::Copy(copy) => {
                        drop(storage(&state, None)?.place(&copy.output_url)?)
                    }
                    LogicalPlan::Ddl(logical_expr::DdlStatement::CreateExternalTable(table)) => {
                        table
                            .locations
                            .iter()
                            .try_for_each(|url| storage(&state, None)?.place(url).map(drop))?;
                    }
                    _ => {}
                }
                let reply = Reply::of(&plan);
                let frame = match plan {
                    LogicalPlan::Ddl(_) | LogicalPlan::Statement(_) => {
                        self.ctx.execute_logical_plan(plan).await?
                    }
                    // In the state that planned it, so that its files are not looked at a second time.
                    _ => datafusion::prelude::DataFrame::new(state, plan),
                };
                let context = Arc::new(frame.task_ctx());
                execute_in_order(frame.create_physical_plan().await?, context).map(reply)
            }
        }
    }
}

fn value_of(state: &SessionState, expr: Expr) -> Result<ScalarValue> {
    let one_row = RecordBatch::try_from_iter([("", ScalarValue::Null.to_array()?)])?;
    let value = state.create_physical_expr(expr, &DFSchema::empty())?.evaluate(&one_row)?;
    ScalarValue::try_from_array(&value.into_array(1)?, 0)
}

fn written_rows(result: &[RecordBatch]) -> u64 {
    let counts =
        result.iter().filter_map(|batch| batch.columns().first()?.as_primitive_opt::<UInt64Type>());
    counts.flat_map(|counts| counts.iter().flatten()).sum()
}

fn count_of_rows(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}
