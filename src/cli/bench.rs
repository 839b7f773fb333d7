//! `latticeql bench`: runs a statement repeatedly, and reports its time, memory and throughput.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;

use super::failure::{Failure, Outcome};
use super::output::OutputFormat;
use super::params;
use super::prepared_calls::execute_calls;
use super::shell::Shell;
use crate::grid::Counter;
use crate::measure::{Run, Sampler, cpu_time, evict_cpu_caches, evict_pages, summarise};
use crate::query::settings::Resources;
use crate::session::splitter::statements;
use crate::session::{Effect, Reply};

const DEFAULT_RUNS: u64 = 20;
const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(30);

#[derive(Args)]
pub(super) struct Arguments {
    /// The statement to time, planning included. Several make one run
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: String,

    /// Statements to run once before, untimed (may be repeated)
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    setup: Vec<String>,

    /// Prepare the statement once; a run then calls it for every line of this CSV file
    #[arg(long, value_name = "FILE")]
    params: Option<PathBuf>,

    /// Stop after this many runs [default: 20, unless there is a time limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    runs: Option<u64>,

    /// Start no run after this many seconds [default: 30, unless --runs is given]
    #[arg(long, value_name = "S", value_parser = not_negative)]
    time_limit: Option<f64>,

    /// Before each run, evict the CPU's caches, the session's caches and the files' pages
    #[arg(long)]
    flush_cache: bool,

    /// The machine's price for an hour, to report the cost of a run
    #[arg(long, value_name = "PRICE", value_parser = not_negative)]
    cost_per_hour: Option<f64>,
}

fn not_negative(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|number| (0.0..1e15).contains(number))
        .ok_or("expected a number, not negative")
}

pub(super) async fn run(shell: &Shell, arguments: Arguments) -> Outcome {
    let resources = Resources::of(&shell.session.context().state());
    resources.opened.start_recording();
    let mut timed = statements(&arguments.command);
    let mut setup: Vec<_> = arguments.setup.iter().flat_map(|script| statements(script)).collect();
    let Some(last) = timed.last().cloned() else {
        return Err(Failure::Usage("-c holds no statement".to_owned()));
    };
    if arguments.params.is_some() {
        setup.extend(timed.drain(..).rev().skip(1).rev());
    }
    for statement in &setup {
        drain(shell.session.start_in_place(statement).await?).await?;
    }
    let mut prepared = None;
    if let Some(path) = &arguments.params {
        let statement = shell.session.prepare(&last).await?;
        let calls = params::calls(path, &statement)?.collect::<Outcome<Vec<_>>>()?;
        prepared = Some((statement, calls, path));
    }

    let (max_runs, time_limit) =
        match (arguments.runs, arguments.time_limit.map(Duration::from_secs_f64)) {
            (None, None) => (DEFAULT_RUNS, DEFAULT_TIME_LIMIT),
            (runs, limit) => (runs.unwrap_or(u64::MAX), limit.unwrap_or(Duration::MAX)),
        };
    let (sampler, began, mut runs) = (Sampler::start(), Instant::now(), Vec::new());
    while runs.is_empty() || ((runs.len() as u64) < max_runs && began.elapsed() < time_limit) {
        if arguments.flush_cache {
            flush_caches(shell, &resources, &last).await?;
        }
        let counts = || {
            [Counter::RowsScanned, Counter::BytesRead]
                .map(|counter| resources.activity.get(counter))
        };
        sampler.take_peak();
        let (before, cpu, start) = (counts(), cpu_time(), Instant::now());
        let mut returned = 0;
        for statement in &timed {
            returned += drain(shell.session.start_in_place(statement).await?).await?;
        }
        if let Some((statement, calls, path)) = &prepared {
            let mut answers = pin!(execute_calls(statement, calls.iter().cloned().map(Ok), path));
            while let Some((_, batches)) = answers.try_next().await? {
                returned += drain(Reply { effect: Effect::Rows, batches }).await?;
            }
        }
        let (seconds, cpu_seconds) =
            (start.elapsed().as_secs_f64(), (cpu_time() - cpu).as_secs_f64());
        let [scanned, bytes] = [0, 1].map(|at| counts()[at].wrapping_sub(before[at]));
        runs.push(Run {
            seconds,
            cpu_seconds,
            memory: sampler.take_peak(),
            rows: if scanned > 0 { scanned } else { returned },
            bytes,
        });
    }
    shell.print(&report(&runs, arguments.cost_per_hour, shell.options.format)?)
}

/// Runs a statement to its end, and counts its rows.
async fn drain(reply: Reply) -> Outcome<usize> {
    Ok(reply.batches.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows())).await?)
}

/// Evicts the session's caches, the pages of the statement's files and the CPU's caches.
async fn flush_caches(shell: &Shell, resources: &Resources, sql: &str) -> Outcome {
    // Planning the statement names the files that it opens itself, and those of DataFusion's tables.
    let mut paths = Vec::new();
    if let Ok(statement) = shell.session.prepare(sql).await {
        statement.plan().apply_with_subqueries(|plan| {
            if let LogicalPlan::TableScan(scan) = plan
                && let Some(table) =
                    source_as_provider(&scan.source)?.downcast_ref::<ListingTable>()
            {
                paths.extend(
                    table.table_paths().iter().filter_map(|url| url.get_url().to_file_path().ok()),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
    }
    resources.chunks.clear();
    resources.session_cache.clear();
    resources.opened.release().iter().chain(&paths).try_for_each(|path| evict_pages(path))?;
    Ok(evict_cpu_caches()?)
}

/// Summarises the runs in one row, or with one row for each figure if the format is `table`.
fn report(runs: &[Run], cost_per_hour: Option<f64>, format: OutputFormat) -> Outcome<RecordBatch> {
    let figures = summarise(runs, cost_per_hour);
    if format == OutputFormat::Table {
        let rounded =
            |value: f64| format!("{value:.3e}").parse::<f64>().unwrap_or(value).to_string();
        let names = ["runs"].into_iter().chain(figures.iter().map(|(name, _)| *name));
        let values = [Some(runs.len().to_string())]
            .into_iter()
            .chain(figures.iter().map(|(_, value)| value.map(rounded)));
        let columns: [(_, ArrayRef); 2] = [
            ("figure", Arc::new(StringArray::from_iter_values(names))),
            ("value", Arc::new(values.collect::<StringArray>())),
        ];
        return Ok(RecordBatch::try_from_iter(columns)?);
    }
    let count = ("runs", Arc::new(Int64Array::from(vec![runs.len() as i64])) as ArrayRef);
    let figures = figures
        .into_iter()
        .map(|(name, value)| (name, Arc::new(Float64Array::from(vec![value])) as ArrayRef));
    Ok(RecordBatch::try_from_iter([count].into_iter().chain(figures))?)
}
