//! A session, and the running of statements in it.

use std::io::{self, BufRead};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SessionConfig, SessionContext};
use futures::TryStreamExt;

use super::Common;
use super::failure::{Failure, Outcome, note};
use super::output::Printer;
use super::parse::parse;
use super::results::{execute, written_rows};
use super::script::Splitter;

pub(super) struct Shell {
    pub ctx: SessionContext,
    pub options: Common,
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
        Ok(Self { ctx, options })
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
        let mut printer = Printer::new(self.options.format, rows.schema(), io::stdout())?;
        printer.write(rows)?;
        printer.finish().map(drop)
    }

    /// Runs one statement and prints its result.
    pub async fn run(&mut self, sql: &str) -> Outcome {
        let start = Instant::now();
        let state = self.ctx.state();
        let plan = state.statement_to_plan(parse(&state, sql)?).await?;
        let frame = self.ctx.execute_logical_plan(plan).await?;
        let writes = matches!(frame.logical_plan(), LogicalPlan::Copy(_) | LogicalPlan::Dml(_));
        let has_result = !frame.schema().fields().is_empty();
        let mut batches = execute(frame).await?;
        let summary = if writes {
            format!(
                "{} written",
                count_of_rows(written_rows(&batches.try_collect::<Vec<_>>().await?))
            )
        } else if has_result {
            let mut printer = Printer::new(self.options.format, batches.schema(), io::stdout())?;
            while let Some(batch) = batches.try_next().await? {
                printer.write(&batch)?;
            }
            count_of_rows(printer.finish()?)
        } else {
            batches.try_collect::<Vec<_>>().await?;
            "Done".to_owned()
        };
        if !self.options.quiet {
            note(format_args!("{summary} in {:.3} s", start.elapsed().as_secs_f64()));
        }
        Ok(())
    }
}

fn count_of_rows(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}
