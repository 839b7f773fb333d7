//! Sessions, the binary, and results as text.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use latticeql::Session;
use latticeql::datafusion::arrow::array::RecordBatch;
use latticeql::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use latticeql::datafusion::error::Result;
use latticeql::datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use latticeql::datafusion::physical_plan::displayable;
use latticeql::datafusion::prelude::{SessionConfig, SessionContext};
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tempfile::TempDir;

/// A session with a folder of its own, for which `$DIR` stands in SQL.
pub struct Lab {
    pub ctx: SessionContext,
    /// The session of `ctx`, if statements are to run through it and not through `register`.
    pub session: Option<Session>,
    pub dir: TempDir,
    /// A copy of the folder elsewhere, which `$DIR` then stands for.
    pub url: Option<String>,
}

impl Lab {
    pub fn new() -> Self {
        Self::with(2, 8192)
    }

    pub fn with(partitions: usize, batch_size: usize) -> Self {
        let ctx = SessionContext::new_with_config(config(partitions, batch_size));
        latticeql::register(&ctx).unwrap();
        Self { ctx, session: None, dir: TempDir::new().unwrap(), url: None }
    }

    pub fn in_session(partitions: usize, batch_size: usize) -> Self {
        let state = SessionStateBuilder::new_with_default_features()
            .with_config(config(partitions, batch_size));
        let session = Session::builder().state(state).build().unwrap();
        Self {
            ctx: session.context().clone(),
            session: Some(session),
            dir: TempDir::new().unwrap(),
            url: None,
        }
    }

    /// One lab for each way in: `register`, and `Session`.
    pub fn both_ways(partitions: usize, batch_size: usize) -> [Self; 2] {
        [Self::with(partitions, batch_size), Self::in_session(partitions, batch_size)]
    }

    pub fn way_in(&self) -> &'static str {
        if self.session.is_some() { "session" } else { "register" }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn expand(&self, sql: &str) -> String {
        sql.replace("$DIR", self.url.as_deref().or(self.dir.path().to_str()).unwrap())
    }

    /// Takes the folder's name out of a text.
    pub fn shorten(&self, text: &str) -> String {
        text.replace(&self.expand("$DIR/"), "")
    }

    pub async fn batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        match &self.session {
            Some(session) => Ok(session.sql(&self.expand(sql)).await?.collect().await?),
            None => self.ctx.sql(&self.expand(sql)).await?.collect().await,
        }
    }

    pub async fn stream(&self, sql: &str) -> Result<SendableRecordBatchStream> {
        match &self.session {
            Some(session) => Ok(session.sql(&self.expand(sql)).await?.stream().await?),
            None => self.ctx.sql(&self.expand(sql)).await?.execute_stream().await,
        }
    }

    /// Each row as its cells with blanks between them.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let batches = self.batches(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        cells(&batches).iter().map(|row| self.shorten(&row.join(" "))).collect()
    }

    pub async fn text(&self, sql: &str) -> String {
        self.rows(sql).await.join("\n")
    }

    /// The physical plan of a query, on one line and with single spaces.
    pub async fn plan(&self, sql: &str) -> String {
        let plan = self.ctx.sql(&self.expand(sql)).await.unwrap().create_physical_plan().await;
        let plan = plan.unwrap_or_else(|error| panic!("{sql}: {error}"));
        on_one_line(&self.shorten(&displayable(plan.as_ref()).indent(false).to_string()))
    }

    pub async fn error(&self, sql: &str) -> String {
        match self.batches(sql).await {
            Ok(batches) => panic!("{sql}: expected an error, got {:?}", cells(&batches)),
            Err(error) => self.shorten(&error.to_string()),
        }
    }

    /// The binary, ready to run in this folder.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(self.dir.path()).env("HOME", self.dir.path());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        self.command(arguments).output().unwrap().into()
    }
}

fn config(partitions: usize, batch_size: usize) -> SessionConfig {
    SessionConfig::new()
        .with_target_partitions(partitions)
        .with_batch_size(batch_size)
        .with_information_schema(true)
}

pub const BINARY: &str = env!("CARGO_BIN_EXE_latticeql");

#[derive(Debug)]
pub struct Ran {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { status: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

pub fn on_one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let batch = latticeql::format_observables(batch).unwrap();
        let columns: Vec<_> =
            batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
        rows.extend(
            (0..batch.num_rows())
                .map(|row| columns.iter().map(|c| c.value(row).to_string()).collect()),
        );
    }
    rows
}

/// Rows are the same up to rounding, and up to their order unless the statement has `ORDER BY`.
#[track_caller]
pub fn assert_same_rows(sql: &str, ours: &[RecordBatch], other: &[RecordBatch]) {
    let [ours, other] = [ours, other].map(cells).map(|mut rows| {
        // Keys come first, and are exact.
        if !sql.contains("ORDER BY") {
            rows.sort();
        }
        rows
    });
    let is_close = |(a, b): (&String, &String)| match (a.parse::<f64>(), b.parse::<f64>()) {
        (Ok(x), Ok(y)) if a != b => {
            (x - y).abs() <= 1e-9 * (1.0 + y.abs()) && a.contains('.') == b.contains('.')
        }
        _ => a == b,
    };
    let is_same = ours.len() == other.len()
        && ours.iter().flatten().zip(other.iter().flatten()).all(is_close);
    assert!(is_same, "{sql}\n{ours:?}\n{other:?}");
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}

/// Each statement with the words of its warning, or with none if it must be silent.
#[track_caller]
pub fn check_warnings(lab: &Lab, cases: &[(&str, &[&str])]) {
    for (sql, words) in cases {
        let ran = lab.run(&["-q", "-c", sql]);
        assert_eq!(ran.status, Some(0), "{sql}: {}", ran.err);
        assert_eq!(
            ran.err.matches("Warning: ").count() > 0,
            !words.is_empty(),
            "{sql}: {}",
            ran.err
        );
        assert_has(&ran.err, words);
    }
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// The same cases in every run, unless `PROPTEST_CASES` asks for more.
pub fn seeded(cases: u32) -> Config {
    let cases = std::env::var("PROPTEST_CASES").map_or(cases, |text| text.parse().unwrap());
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    }
}

/// Runs a property on seeded cases. It says whether the optimisation ran, as it must in `share` of them.
pub fn for_cases<S: Strategy>(
    cases: u32,
    share: f64,
    strategy: S,
    holds: impl AsyncFn(S::Value) -> bool,
) {
    let (config, ran) = (seeded(cases), Cell::new(0));
    let least = share * f64::from(config.cases);
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        ran.set(ran.get() + u32::from(block_on(holds(case))));
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
    assert!(
        f64::from(ran.get()) >= least,
        "the optimisation ran in {} cases, not {least}",
        ran.get()
    );
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
