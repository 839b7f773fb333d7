//! A statement whose input changes gives one version's rows, or fails and names the file.

use std::fs::{self, OpenOptions};
use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use futures::TryStreamExt;
use latticeql::datafusion::arrow::array::{AsArray, RecordBatch};
use latticeql::datafusion::arrow::datatypes::Float64Type;

use crate::ensemble::Shape;
use crate::support::{Lab, Ran, assert_has, block_on};

/// 2000 values in a bin.
const SHAPE: Shape = Shape { lt: 8, nop: 20, nbl: 1 };
const BINS: usize = 301;

fn file_of(value: f64) -> Vec<u8> {
    SHAPE.file(BINS, std::iter::repeat_n(value, BINS * 2000))
}

/// `one.dat` and its exports hold ones, and `two.dat` twos.
async fn lab() -> Lab {
    let lab = Lab::with(1, 2000);
    lab.write("one.dat", file_of(1.0));
    lab.write("two.dat", file_of(2.0));
    lab.rows("SET latticeql.cache_bytes = 0").await;
    lab.rows(&export("one.dat", "one.zarr")).await;
    lab
}

fn export(from: &str, to: &str) -> String {
    let options = match to.ends_with(".zarr") {
        true => "overwrite true, chunks '2,20,20,5'",
        false => "max_row_group_size 20000",
    };
    format!(
        "COPY (SELECT * FROM read_correlators('$DIR/{from}')) TO '$DIR/{to}' OPTIONS ({options})"
    )
}

fn overwrite_in_place(lab: &Lab, name: &str, bytes: &[u8]) {
    OpenOptions::new().write(true).open(lab.path(name)).unwrap().write_all(bytes).unwrap();
}

fn ones(batches: &[RecordBatch]) -> usize {
    let values = batches.iter().flat_map(|batch| batch.column(0).as_primitive::<Float64Type>());
    values.inspect(|value| assert_eq!(*value, Some(1.0))).count()
}

/// Makes a change after a scan's first rows. Gives the count of rows, which must all be old, or the error.
async fn scan_around(lab: &Lab, table: &str, change: impl Future) -> Result<usize, String> {
    let sql = lab.expand(&format!("SELECT correlation FROM {table}"));
    let mut stream = lab.ctx.sql(&sql).await.unwrap().execute_stream().await.unwrap();
    let mut batches = Vec::from_iter(stream.try_next().await.unwrap());
    // A file's time moves in steps of a few milliseconds.
    tokio::time::sleep(Duration::from_millis(30)).await;
    change.await;
    let end = loop {
        match stream.try_next().await {
            Ok(Some(batch)) => batches.push(batch),
            end => break end,
        }
    };
    let count = ones(&batches);
    end.map(|_| count).map_err(|error| lab.shorten(&error.to_string()))
}

#[tokio::test]
async fn a_store_that_is_overwritten_moved_or_emptied_is_named() {
    for change in 0..5 {
        let lab = lab().await;
        let last = lab.path("one.zarr/correlation/c/149/0/0/0");
        lab.rows(&export("two.dat", "two.zarr")).await;
        let scanned = scan_around(&lab, "'$DIR/one.zarr'", async {
            match change {
                0 => drop(lab.rows(&export("two.dat", "one.zarr")).await),
                1 => fs::rename(lab.path("one.zarr"), lab.path("gone.zarr")).unwrap(),
                2 => fs::remove_dir_all(lab.path("one.zarr")).unwrap(),
                3 => fs::remove_file(&last).unwrap(),
                _ => drop(fs::copy(lab.path("two.zarr/correlation/c/0/0/0/0"), &last).unwrap()),
            }
        });
        assert_has(&scanned.await.unwrap_err(), &["one.zarr/correlation", "changed or removed"]);
    }
}

#[tokio::test]
async fn an_append_by_another_writer_is_no_failure() {
    let lab = lab().await;
    let append = "CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION 'one.zarr';
        INSERT INTO z SELECT * REPLACE (mc_time + 1000 AS mc_time)
        FROM read_correlators('two.dat') WHERE mc_time <= 3";
    let appended = async { assert_eq!(lab.run(&["-c", append]).status, Some(0)) };
    assert_eq!(scan_around(&lab, "'$DIR/one.zarr'", appended).await, Ok(BINS * 2000));
    assert_eq!(lab.text("SELECT count(DISTINCT mc_time) FROM '$DIR/one.zarr'").await, "304");
}

#[tokio::test]
async fn a_rewritten_file_is_named_and_rows_that_were_given_stay() {
    for mmap in [true, false] {
        let lab = lab().await;
        let table = format!("read_correlators('$DIR/one.dat', mmap => {mmap})");
        let rewritten = async { overwrite_in_place(&lab, "one.dat", &file_of(2.0)) };
        assert_has(
            &scan_around(&lab, &table, rewritten).await.unwrap_err(),
            &["one.dat", "changed"],
        );
    }
}

#[tokio::test]
async fn a_replaced_parquet_file_is_named() {
    let lab = lab().await;
    lab.rows(&export("one.dat", "one.parquet")).await;
    let again = export("two.dat", "one.parquet");
    let scanned = scan_around(&lab, "read_correlators('$DIR/one.parquet')", lab.rows(&again));
    assert_has(&scanned.await.unwrap_err(), &["one.parquet", "changed"]);
}

/// The same through the command, whose scan is held up by its full pipe.
fn run_around(lab: &Lab, table: &str, change: impl FnOnce()) -> Ran {
    let sql = format!("SELECT correlation FROM {table}");
    let mut command = lab.command(&["-q", "--format", "csv", "-c", &sql]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; "correlation\n".len()]).unwrap();
    change();
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_truncated_map_ends_the_command_in_words() {
    let lab = Lab::new();
    lab.write("one.dat", file_of(1.0));
    let file = OpenOptions::new().write(true).open(lab.path("one.dat")).unwrap();
    let ran = run_around(&lab, "read_correlators('one.dat')", || file.set_len(100).unwrap());
    assert_eq!(ran.status, Some(1));
    assert_has(&ran.err, &["one.dat", "cut short"]);
    assert!(ran.out.lines().all(|line| line == "1.0"));
}

#[test]
fn the_command_watches_the_files_that_datafusion_reads() {
    let lab = block_on(lab());
    block_on(lab.rows(&export("one.dat", "one.parquet")));
    let replace = || drop(block_on(lab.rows(&export("two.dat", "one.parquet"))));
    let ran = run_around(&lab, "'one.parquet'", replace);
    assert_eq!(ran.status, Some(1));
    assert_has(&ran.err, &["one.parquet", "changed"]);

    let add = "COPY (SELECT 1 AS a) TO 'all/' STORED AS PARQUET OPTIONS (append true)";
    let table = "CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 'all/'";
    let sum = "SELECT sum(a) AS s FROM t";
    let ran = lab.run(&["--format", "csv", "-c", &[add, table, sum, add, sum].join(";")]);
    assert_eq!(ran.out, "s\n1\ns\n2\n");
}
