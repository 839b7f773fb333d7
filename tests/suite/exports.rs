//! Exports give back what went in, and a failure loses nothing.

use std::process::Stdio;
use std::time::{Duration, Instant};

use latticeql::datafusion::arrow::compute::concat_batches;
use latticeql::datafusion::parquet::basic::Encoding;
use latticeql::datafusion::parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use latticeql::datafusion::parquet::file::page_index::column_index::ColumnIndexMetaData;
use latticeql::datafusion::parquet::file::reader::{FileReader, SerializedFileReader};
use proptest::prelude::*;
use proptest::sample::select;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::ensemble::{Cell, SMALL, Shape, spelled};
use crate::support::{BINARY, Lab, Ran, assert_has, block_on, for_cases, repository, seeded};
use crate::{scan_properties, zarr_properties};

const ORDER: &str = "ORDER BY mc_time, internal1, internal2, time";

fn with_nan(cell: Cell) -> f64 {
    if cell == [1, 1, 1, 1] { -f64::NAN } else { spelled(cell) }
}

/// Columns compare by their bits.
async fn assert_same_table(lab: &Lab, ours: &str, original: &str) {
    let mut tables = Vec::new();
    for sql in [ours, original] {
        let frame = lab.ctx.sql(&lab.expand(sql)).await.unwrap();
        let schema = frame.schema().inner().clone();
        let rows = concat_batches(&schema, &frame.collect().await.unwrap()).unwrap();
        let names: Vec<_> = schema.fields().iter().map(|field| field.name().clone()).collect();
        tables.push((
            names,
            rows.columns().to_vec(),
            schema.metadata().get("latticeql.lt").cloned(),
        ));
    }
    assert_eq!(tables[0], tables[1], "{ours}");
}

proptest! {
    #![proptest_config(seeded(30))]

    #[test]
    fn correlators_survive_both_formats(setup in scan_properties::setup(), filter in scan_properties::filter(), rows in 1..200) {
        block_on(async {
            let (lab, _) = setup.open(with_nan).await;
            let query = format!("SELECT * FROM corr {filter}");
            lab.rows(&format!("COPY ({query}) TO '$DIR/out.parquet' OPTIONS (max_row_group_size {rows})")).await;
            lab.rows(&format!("COPY ({query}) TO '$DIR/out.zarr' OPTIONS (chunk_bytes {}, zarr_format {})", 100 + 8 * rows, 2 + rows % 2)).await;
            // The Parquet file is in storage order by itself.
            lab.rows("SET datafusion.execution.target_partitions = 1").await;
            assert_same_table(&lab, "SELECT * FROM read_correlators('$DIR/out.parquet')", &format!("{query} {ORDER}")).await;
            assert_same_table(&lab, &format!("SELECT * FROM read_correlators('$DIR/out.zarr') {ORDER}"), &format!("{query} {ORDER}")).await;
        });
    }

    #[test]
    fn a_store_written_in_batches_equals_its_source(
        setup in zarr_properties::setup(),
        layout in select(&["chunks '2,2,3'", "chunks '3,1,2', shards '6,2,2'", "chunk_bytes 50, zarr_format 2, compression blosc"][..]),
        source in select(&["z", "(SELECT * FROM z ORDER BY a, b)"][..]),
        cut in 1..5,
    ) {
        block_on(async {
            let (lab, _) = setup.open().await;
            let query = |filter: &str| format!("SELECT t_index * 2 AS i, x_index AS j, y, a, b FROM {source} {filter}");
            if lab.rows(&query("")).await.is_empty() {
                return;
            }
            lab.rows(&format!("COPY ({}) TO '$DIR/out.zarr' OPTIONS (dims 'i,j,y', {layout})", query(&format!("WHERE t_index < {cut}")))).await;
            lab.rows("CREATE EXTERNAL TABLE out STORED AS ZARR LOCATION '$DIR/out.zarr'").await;
            for filter in [format!("WHERE t_index = {cut}"), format!("WHERE t_index > {cut}")] {
                lab.rows(&format!("INSERT INTO out {}", query(&filter))).await;
            }
            assert_same_table(&lab, "SELECT * FROM out ORDER BY 1, 2, 3", &query("ORDER BY 1, 2, 3")).await;
        });
    }
}

/// With the pushdown off, the values go through the Parquet library's writer.
#[test]
fn copied_pages_have_the_values_and_statistics_of_encoded_ones() {
    let value = prop_oneof![
        60 => -9.0..9.0,
        40 => select(&[0.0, -0.0][..]),
        1 => select(&[f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY][..]),
    ];
    let cases =
        (prop::collection::vec(value, 96), 1..50, select(&["", ", compression snappy"][..]));
    for_cases(24, 0.25, cases, async |(values, page_rows, more)| {
        let lab = Lab::with(1, 8192);
        lab.write("corr.dat", SMALL.file(2, values));
        let options = "max_row_group_size 48, write_batch_size 1, data_page_row_count_limit";
        let write = async |name: &str| {
            let source = "SELECT * FROM read_correlators('$DIR/corr.dat')";
            lab.rows(&format!(
                "COPY ({source}) TO '$DIR/{name}' OPTIONS ({options} {page_rows}{more})"
            ))
            .await;
            let reader =
                ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
            reader.parse_and_finish(&std::fs::File::open(lab.path(name)).unwrap()).unwrap()
        };
        let ours = write("a.parquet").await;
        lab.rows("SET latticeql.pushdown = false").await;
        let [ours, plain] = [ours, write("b.parquet").await].map(|file| {
            let group = |group: usize| {
                let (column, pages) =
                    (file.row_group(group).column(8), &file.column_index().unwrap()[group][8]);
                let starts = file.offset_index().unwrap()[group][8].page_locations().iter();
                let starts: Vec<_> = starts.map(|page| page.first_row_index).collect();
                let ranges = match pages {
                    ColumnIndexMetaData::DOUBLE(index) => {
                        Some((index.min_values(), index.max_values()))
                    }
                    _ => None,
                };
                format!("{:?} {starts:?} {ranges:?}", column.statistics())
            };
            ([group(0), group(1)], file.row_group(0).column(8).encodings().eq([Encoding::PLAIN]))
        });
        assert_eq!(ours.0, plain.0);
        let [a, b] =
            ["a", "b"].map(|name| format!("SELECT * FROM read_correlators('$DIR/{name}.parquet')"));
        assert_same_table(&lab, &a, &b).await;
        ours.1 && !plain.1
    });
}

#[tokio::test]
async fn parquet_has_whole_bins_unless_an_option_says_otherwise() {
    let lab = Lab::new();
    lab.write("corr.dat", SMALL.correlators(1..8, with_nan));
    let source = "SELECT * FROM read_correlators('$DIR/corr.dat', metadata => {channel: 'A1++'})";
    lab.rows(&format!(
        "COPY ({source}) TO '$DIR/a.parquet' OPTIONS (max_row_group_size 100, compression snappy)"
    ))
    .await;
    let file =
        SerializedFileReader::new(std::fs::File::open(lab.path("a.parquet")).unwrap()).unwrap();
    let groups = file.metadata().row_groups();
    assert_eq!(groups.iter().map(|group| group.num_rows()).collect::<Vec<_>>(), [96, 96, 96, 48]);
    assert!(groups[1].sorting_columns().unwrap().iter().map(|key| key.column_idx).eq(0..4));
    assert!(groups[1].columns().iter().all(
        |column| column.compression().to_string() == "SNAPPY" && column.statistics().is_some()
    ));
    assert!(groups[0].column(8).statistics().is_none(), "statistics would hide the NaN");
    // With the defaults, mc_time is relabelled, and its statistics must follow.
    lab.rows(&format!("COPY ({source}) TO '$DIR/b.parquet' OPTIONS (max_row_group_size 100)"))
        .await;
    let pruned = "SELECT count(*), min(mc_time), min(correlation) FROM read_correlators('$DIR/b.parquet') WHERE mc_time = 6";
    assert_eq!(lab.text(pruned).await, "48 6 6111.0");
    let schema =
        async |sql| lab.ctx.sql(&lab.expand(sql)).await.unwrap().schema().as_arrow().clone();
    assert_eq!(
        schema("SELECT * FROM read_correlators('$DIR/a.parquet')").await,
        schema(source).await
    );
}

/// `export-1` and `export-1.nc` in `tests/fixtures` hold `COPY`s of this ensemble in format version 1.
#[tokio::test]
async fn every_format_version_still_opens() {
    let lab = Lab::new();
    lab.write("corr.dat", SMALL.correlators(1..3, with_nan));
    for name in
        ["export-1/corr.parquet", "export-1/corr.zarr", "export-1/corr-v2.zarr", "export-1.nc"]
    {
        let path = repository("tests/fixtures").join(name);
        let sql = format!("SELECT * FROM read_correlators('{}') {ORDER}", path.display());
        assert_same_table(
            &lab,
            &sql,
            &format!("SELECT * FROM read_correlators('$DIR/corr.dat') {ORDER}"),
        )
        .await;
    }
    lab.rows("COPY (SELECT * FROM read_correlators('$DIR/corr.dat')) TO '$DIR/new.zarr'").await;
    let root = std::fs::read_to_string(lab.path("new.zarr/zarr.json")).unwrap();
    lab.write("new.zarr/zarr.json", root.replace("format_version\": 1", "format_version\": 2"));
    assert_has(&lab.error("SELECT * FROM '$DIR/new.zarr'").await, &["export format 2", "Upgrade"]);
}

const JOB_TABLE: &str = "CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION 'corr.dat'";

/// `corr.dat` has 12 bins of ones, and `out/` has exports of the first 3.
fn job_lab() -> Lab {
    let lab = Lab::new();
    lab.write("corr.dat", Shape { lt: 8, nop: 20, nbl: 1 }.correlators(1..13, |_| 1.0));
    reset(&lab);
    lab
}

fn reset(lab: &Lab) {
    let old = "COPY (SELECT * FROM corr WHERE mc_time <= 3) TO";
    let sql = format!(
        "{JOB_TABLE}; {old} 'out/c.parquet'; {old} 'out/c.zarr' OPTIONS (overwrite true, chunks '2,10,20,5'); \
         {old} 'out/c.nc' OPTIONS (overwrite true)"
    );
    assert_eq!(lab.run(&["-c", &sql]).status, Some(0));
}

/// Each job with its destination. `VALUE` is what it writes.
const JOBS: [(&str, &str); 4] = [
    (
        "COPY (SELECT * REPLACE (VALUE AS correlation) FROM corr) TO 'out/c.parquet' OPTIONS (max_row_group_size 2000)",
        "c.parquet",
    ),
    (
        "COPY (SELECT * REPLACE (VALUE AS correlation) FROM corr) TO 'out/c.zarr' OPTIONS (overwrite true, chunks '2,10,20,5', compression none)",
        "c.zarr",
    ),
    (
        "CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION 'out/c.zarr'; \
         INSERT INTO z SELECT * REPLACE (VALUE AS correlation) FROM corr WHERE mc_time > 3",
        "c.zarr",
    ),
    (
        "COPY (SELECT * REPLACE (VALUE AS correlation) FROM corr) TO 'out/c.nc' OPTIONS (overwrite true, chunks '2,10,20,5', compression none)",
        "c.nc",
    ),
];

fn content(lab: &Lab, name: &str) -> String {
    let visible = lab
        .path("out")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(visible.filter(|name| !name.ends_with(".partial")).count(), 3);
    block_on(lab.text(&format!(
        "SELECT count(*), sum(correlation) FROM read_correlators('$DIR/out/{name}')"
    )))
}

const OLD: &str = "6000 6000.0";
const NEW: &str = "24000 24000.0";

#[test]
fn a_hundred_kills_lose_nothing() {
    let (lab, mut rng, mut interrupted) = (job_lab(), StdRng::seed_from_u64(1), 0);
    for ((job, name), kills) in JOBS.into_iter().zip([25; 4]) {
        let start = || {
            lab.command(&["-c", JOB_TABLE, "-c", &job.replace("VALUE", "correlation")])
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        };
        let began = Instant::now();
        assert!(start().wait().unwrap().success());
        let whole = began.elapsed();
        for _ in 0..kills {
            if content(&lab, name) == NEW {
                reset(&lab);
            }
            let mut child = start();
            std::thread::sleep(
                whole.mul_f64(rng.random_range(0.1..1.1)).min(Duration::from_secs(2)),
            );
            child.kill().unwrap();
            interrupted += usize::from(!child.wait().unwrap().success());
            let found = content(&lab, name);
            assert!(found == OLD || found == NEW, "{job}: {found}");
        }
        assert!(
            content(&lab, name) == NEW || start().wait().unwrap().success(),
            "{job} can be repeated"
        );
        assert_eq!(content(&lab, name), NEW);
        reset(&lab);
    }
    assert!(interrupted > 0);
    assert_eq!(
        lab.path("out").read_dir().unwrap().count(),
        3,
        "a later export removes what killed ones left"
    );
}

#[test]
fn a_failing_query_or_a_full_disk_loses_nothing() {
    let lab = job_lab();
    for (job, name) in JOBS {
        let failing = lab.run(&[
            "-c",
            JOB_TABLE,
            "-c",
            &job.replace("VALUE", "correlation + 1 / (mc_time - 11)"),
        ]);
        // A limit on the size of files fails a write as a full disk does.
        let mut shell = std::process::Command::new("sh");
        shell.args([
            "-c",
            r#"trap '' XFSZ; ulimit -f 2; exec "$0" -c "$1" -c "$2""#,
            BINARY,
            JOB_TABLE,
            &job.replace("VALUE", "sin(random())"),
        ]);
        let full = Ran::from(shell.current_dir(lab.dir.path()).output().unwrap());
        assert_has(&failing.err, &["Divide by zero"]);
        assert_has(&full.err, &["File too large"]);
        assert_eq!(
            (failing.status, full.status, content(&lab, name)),
            (Some(1), Some(1), OLD.to_owned())
        );
        assert_eq!(lab.path("out").read_dir().unwrap().count(), 3);
    }
}

#[test]
fn a_failing_query_keeps_the_old_file_in_any_format() {
    let lab = job_lab();
    for name in ["old.csv", "old.csv.gz", "old.json", "old.arrow"] {
        lab.write(&format!("kept/{name}"), "old");
        let format =
            if name.ends_with("gz") { "STORED AS CSV OPTIONS (compression gzip)" } else { "" };
        let copy = format!("COPY (SELECT 1 / (mc_time - 11) FROM corr) TO 'kept/{name}' {format}");
        assert_has(&lab.run(&["-c", JOB_TABLE, "-c", &copy]).err, &["Divide by zero"]);
        assert_eq!(std::fs::read(lab.path(&format!("kept/{name}"))).unwrap(), b"old");
    }
    assert_eq!(lab.path("kept").read_dir().unwrap().count(), 4);
}

#[test]
fn a_closed_pipe_that_keeps_an_export_from_running_is_a_failure() {
    let lab = job_lab();
    let mut command = lab.command(&["--format", "csv", "-c", JOB_TABLE]);
    command.args(["-c", "FROM corr; COPY corr TO 'later.parquet'"]);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!(ran.status, Some(1));
    assert_has(&ran.err, &["stdout was closed"]);
}

#[test]
fn a_second_appender_is_refused() {
    let lab = job_lab();
    let append = || lab.run(&["-c", JOB_TABLE, "-c", &JOBS[2].0.replace("VALUE", "correlation")]);
    let first = std::fs::File::open(lab.path("out/c.zarr")).unwrap();
    first.lock().unwrap();
    assert_has(&append().err, &["another job is writing"]);
    first.unlock().unwrap();
    let statuses = std::thread::scope(|scope| {
        [scope.spawn(append), scope.spawn(append)].map(|job| job.join().unwrap().status)
    });
    assert!(statuses.contains(&Some(0)) && statuses.contains(&Some(1)), "{statuses:?}");
    assert_eq!(content(&lab, "c.zarr"), NEW);
}

#[test]
fn a_write_that_fails_names_the_file_and_the_cause() {
    let lab = Lab::new();
    for name in ["rows.csv", "rows.json", "rows.arrow", "rows.parquet"] {
        // A limit on the size of files fails a write as a full disk does.
        let script = r#"trap "" XFSZ; ulimit -f 16; exec "$0" -c "$1""#;
        let sql = format!("COPY (SELECT random() FROM range(50000)) TO '{name}'");
        let mut limited = std::process::Command::new("sh");
        limited.args(["-c", script, crate::support::BINARY, &sql]).current_dir(lab.dir.path());
        let error = crate::support::Ran::from(limited.output().unwrap()).err;
        assert_has(&error, &[name, "File too large"]);
        assert_eq!(lab.dir.path().read_dir().unwrap().count(), 0);
    }
}
