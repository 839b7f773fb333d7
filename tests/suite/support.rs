//! Sessions, the binary, and results as text.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use latticeql::datafusion::arrow::array::RecordBatch;
use latticeql::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use latticeql::datafusion::error::Result;
use latticeql::datafusion::prelude::{SessionConfig, SessionContext};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

/// A session with a folder of its own, for which `$DIR` stands in SQL.
pub struct Lab {
    pub ctx: SessionContext,
    pub dir: TempDir,
    /// A copy of the folder elsewhere, which `$DIR` then stands for.
    pub url: Option<String>,
}

impl Lab {
    pub fn new() -> Self {
        Self::with(2, 8192)
    }

    pub fn with(partitions: usize, batch_size: usize) -> Self {
        let config =
            SessionConfig::new().with_target_partitions(partitions).with_batch_size(batch_size);
        let ctx = SessionContext::new_with_config(config.with_information_schema(true));
        latticeql::register(&ctx).unwrap();
        Self { ctx, dir: TempDir::new().unwrap(), url: None }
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
        self.ctx.sql(&self.expand(sql)).await?.collect().await
    }

    /// Each row as its cells with blanks between them.
    pub async fn rows(&self, sql: &str) -> Vec<String> {
        let batches = self.batches(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        cells(&batches).iter().map(|row| self.shorten(&row.join(" "))).collect()
    }

    pub async fn text(&self, sql: &str) -> String {
        self.rows(sql).await.join("\n")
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

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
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

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
