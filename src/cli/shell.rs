//! Runs statements and commands, and shows their results.

use std::io::{self, BufRead, IsTerminal};
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use futures::TryStreamExt;

use super::failure::{Failure, Outcome, note};
use super::output::{OutputFormat, Printer};
use super::progress::Progress;
use super::{CommonOptions, backslash_commands, cluster, memory_limit, script};
use crate::documents::{MAX_ROWS, collect_rows};
use crate::export::written_rows;
use crate::query::settings::Resources;
use crate::session::lexer::tokens;
use crate::session::{Effect, Reply, Session};
use crate::warnings::Warnings;

/// A result is kept for `\plot` up to this many bytes. A larger one is worked out again.
const KEPT_BYTES: usize = 8 << 20;

/// Once a terminal has shown its rows, the rest are counted for this long and up to this many.
const COUNTING_TIME: Duration = Duration::from_millis(100);
const COUNTED_ROWS: u64 = 100_000;

/// A terminal is slow, so Ctrl-C is looked for after this many rows.
const ROWS_AT_A_TIME: usize = 200;

pub(super) struct Shell {
    pub session: Session,
    pub options: CommonOptions,
    pub timing: bool,
    /// How deeply `\i` is nested at present.
    pub depth: usize,
    /// The last statement that returned rows, and all of them if they were kept.
    last: Option<(String, Option<Vec<RecordBatch>>)>,
}

impl Shell {
    pub async fn new(session: Session, options: CommonOptions) -> Outcome<Self> {
        if let Some(address) = &options.cluster {
            cluster::connect(session.context(), address).await?;
        }
        Ok(Self { session, timing: !options.quiet, options, depth: 0, last: None })
    }

    /// Runs statements up to the first that fails.
    pub async fn run_script(&mut self, input: impl BufRead) -> Outcome {
        self.run_all(script::read_statements(input), None).await
    }

    /// Runs statements up to the first that fails. `then` is one that the caller means to run afterwards.
    pub async fn run_all(
        &mut self,
        mut statements: impl Iterator<Item = Outcome<String>>,
        then: Option<&String>,
    ) -> Outcome {
        while let Some(statement) = statements.next() {
            match self.run(&statement?).await {
                Err(Failure::ClosedPipe) => {
                    return Err(closed_pipe_failure(statements.chain(then.cloned().map(Ok))));
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Prints rows that are already at hand.
    pub fn print(&self, rows: &RecordBatch) -> Outcome {
        let mut printer = Printer::new(self.options.format, rows.schema());
        printer.write(rows)?;
        printer.finish().map(drop)
    }

    /// Starts a statement, of whose rows at most `max_rows` will be taken.
    async fn start(&self, sql: &str, max_rows: u64) -> crate::session::Result<Reply> {
        memory_limit::watched(self.options.memory_limit, self.session.start(sql, max_rows)).await
    }

    /// Starts a progress bar, which follows the session's work until it is dropped.
    pub fn progress(&self) -> Progress {
        let resources = Resources::of(&*self.session.context().state_ref().read());
        Progress::start(resources.activity.clone(), !self.options.quiet)
    }

    /// Runs one statement or command, and prints its result.
    pub async fn run(&mut self, sql: &str) -> Outcome {
        if sql.starts_with('\\') {
            return Warnings::default().collect_from(backslash_commands::run(self, sql)).await;
        }
        let (start, progress) = (Instant::now(), self.progress());
        let is_truncated = self.options.format == OutputFormat::Table && io::stdout().is_terminal();
        let max_rows =
            Some(self.options.maxrows as u64).filter(|_| is_truncated).unwrap_or(u64::MAX);
        let reply = self.start(sql, max_rows.saturating_add(COUNTED_ROWS)).await;
        // So that `\plot` does not draw an earlier result in the place of a failed one.
        self.last.take_if(|_| reply.is_err());
        let Reply { effect, batches } = reply?;
        let summary = if effect == Effect::Rows {
            self.show(sql, batches, max_rows, progress).await?
        } else {
            let result = batches.try_collect::<Vec<_>>().await?;
            drop(progress);
            match effect {
                Effect::Written => format!("{} written", count_of_rows(written_rows(&result))),
                _ => "Done".to_owned(),
            }
        };
        if self.timing {
            note(format_args!("{summary} in {:.3} s", start.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    /// Prints up to `max_rows` rows, and says how many there were.
    async fn show(
        &mut self,
        sql: &str,
        mut batches: datafusion::execution::SendableRecordBatchStream,
        max_rows: u64,
        mut progress: Progress,
    ) -> Outcome<String> {
        let (schema, is_terminal) = (batches.schema(), io::stdout().is_terminal());
        let mut printer = Printer::new(self.options.format, schema.clone());
        let (mut kept, mut bytes, mut rows) = (Some(vec![RecordBatch::new_empty(schema)]), 0, 0);
        let mut deadline = None;
        self.last = None;
        let is_whole = loop {
            let next = match deadline {
                Some(_) if rows >= max_rows.saturating_add(COUNTED_ROWS) => break false,
                Some(deadline) => tokio::time::timeout_at(deadline, batches.try_next()).await,
                None => Ok(batches.try_next().await),
            };
            let Ok(next) = next else { break false };
            let Some(batch) = next? else { break true };
            let shown = max_rows.saturating_sub(rows).min(batch.num_rows() as u64) as usize;
            if is_terminal && printer.may_print(shown) {
                progress.stop();
            }
            let step = if is_terminal { ROWS_AT_A_TIME } else { shown.max(1) };
            for start in (0..shown).step_by(step) {
                printer.write(&batch.slice(start, step.min(shown - start)))?;
                tokio::task::yield_now().await;
            }
            rows += batch.num_rows() as u64;
            if rows > max_rows {
                deadline.get_or_insert_with(|| tokio::time::Instant::now() + COUNTING_TIME);
            }
            bytes += batch.get_array_memory_size();
            kept.take_if(|_| bytes > KEPT_BYTES);
            kept.iter_mut().for_each(|kept| kept.push(batch.clone()));
        };
        drop((batches, progress));
        let shown = printer.finish()?;
        self.last = Some((sql.to_owned(), kept.filter(|_| is_whole)));
        if shown < rows {
            let more =
                if is_whole { format!("of {rows} rows") } else { "rows; there are more".into() };
            note(format_args!(
                "Showing the first {shown} {more}. \\pset maxrows N|all changes that"
            ));
        }
        Ok(count_of_rows(if is_whole { rows } else { shown }))
    }

    /// All the rows of the last statement that had any.
    pub async fn last_result(&self) -> Outcome<RecordBatch> {
        match &self.last {
            None => Err(Failure::Error("there is no result to draw. Run a query first".to_owned())),
            Some((_, Some(rows))) if let Ok(batch) = concat_batches(rows[0].schema_ref(), rows) => {
                Ok(batch)
            }
            Some((sql, _)) => {
                let _progress = self.progress();
                let reply = self.start(sql, MAX_ROWS as u64 + 1).await?;
                Ok(collect_rows(reply.batches).await?)
            }
        }
    }
}

/// The failure for a closed stdout. That is no fault, unless one of the remaining `statements` may write.
pub(super) fn closed_pipe_failure(statements: impl Iterator<Item = Outcome<String>>) -> Failure {
    const MAX_LOOKAHEAD: usize = 100_000;
    let may_write = |sql: &str| {
        let is_write = |word: &str| {
            ["copy", "insert", "execute"].iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
        };
        sql.starts_with('\\') || tokens(sql).any(|token| is_write(token.text))
    };
    let mut later = statements.enumerate();
    match later
        .any(|(number, sql)| number == MAX_LOOKAHEAD || sql.map_or(true, |sql| may_write(&sql)))
    {
        true => Failure::Error(
            "stdout was closed, so the statements that follow were not run. Some may write files"
                .into(),
        ),
        false => Failure::ClosedPipe,
    }
}

fn count_of_rows(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}
