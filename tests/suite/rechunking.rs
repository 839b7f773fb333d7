//! Work that runs across the chunks reads each of them once, also if it does not fit the memory limit.

use std::cell::Cell;

use proptest::sample::select;

use crate::stores::Array;
use crate::support::{Lab, assert_has, assert_same_rows, check_warnings, for_cases};

const SHAPE: [usize; 3] = [160, 30, 40];

async fn lab(chunks: [usize; 3], partitions: usize) -> Lab {
    let lab = Lab::with(partitions, 1000);
    let value = |at: &[usize]| match (at[0] * 7 + at[1] * 13 + at[2] * at[0]) % 101 {
        0..9 => f64::NAN,
        noise => noise as f64,
    };
    Array::new(&["t", "y", "x"], &SHAPE, &chunks, "<f8").write(&lab, "s.zarr/v", value);
    lab.rows("SET latticeql.cache_bytes = 0").await;
    lab.rows("CREATE EXTERNAL TABLE s STORED AS ZARR LOCATION '$DIR/s.zarr'").await;
    lab
}

async fn limit(lab: &Lab, memory: &str) {
    lab.rows(&format!("SET datafusion.runtime.memory_limit = '{memory}'")).await;
}

#[test]
fn series_are_gathered_in_memory_or_through_a_file() {
    let query = select(
        &[
            "SELECT y, sum(v * n) FROM (SELECT y, v, rank() OVER (PARTITION BY y, x ORDER BY v) n FROM s) GROUP BY y ORDER BY y",
            "SELECT t, sum(w) FROM (SELECT t, x, last_value(v) IGNORE NULLS OVER (PARTITION BY y, x ORDER BY t) w FROM s) WHERE x <> 7 GROUP BY t ORDER BY t",
            "SELECT x, sum(m), count(*) FROM (SELECT y, x, v % 3, median(v) m FROM s WHERE t <> 5 GROUP BY 1, 2, 3) GROUP BY x",
            "SELECT x, sum(m) FROM (SELECT y, x, median(v) m FROM s GROUP BY 1, 2) GROUP BY x",
        ][..],
    );
    let (chunks, spilled) = (select(&[[4, 30, 40], [3, 30, 40], [8, 16, 40]][..]), Cell::new(0));
    let cases = (query, chunks, 1..3_usize, select(&["4M", "5M", "16M"][..]));
    for_cases(16, 0.6, cases, async |(sql, chunks, partitions, memory)| {
        let lab = lab(chunks, partitions).await;
        lab.rows("SET latticeql.pushdown = false").await;
        let on_rows = lab.batches(sql).await.unwrap();
        lab.rows("SET latticeql.pushdown = true").await;
        limit(&lab, memory).await;
        assert_same_rows(sql, &lab.batches(sql).await.unwrap(), &on_rows);
        let plan = lab.text(&format!("EXPLAIN ANALYZE {sql}")).await;
        spilled.set(spilled.get() + usize::from(plan.contains("bytes_spilled")));
        let stored: usize =
            SHAPE.iter().zip(chunks).map(|(len, chunk)| len.div_ceil(chunk)).product();
        plan.contains(&format!("chunks_read={stored},"))
    });
    assert!(spilled.get() >= 4, "{spilled:?}");
}

/// Without rechunking, each of the new chunks would read the whole store.
#[test]
fn a_copy_from_maps_to_series_reads_each_chunk_once() {
    let lab = crate::support::block_on(lab([4, 30, 40], 2));
    let copy = "SET latticeql.cache_bytes = 0; COPY (SELECT * FROM 's.zarr') TO 'series.zarr' OPTIONS (chunks '160,3,10')";
    let missing = lab.path("missing");
    let ran = lab
        .command(&["-q", "--memory-limit", "3M", "-c", copy])
        .env("TMPDIR", &missing)
        .output()
        .unwrap();
    assert_has(&String::from_utf8_lossy(&ran.stderr), &["cannot keep rows in", "TMPDIR"]);
    assert!(!lab.path("series.zarr").exists());

    assert_eq!(lab.run(&["-q", "--memory-limit", "3M", "-c", copy]).status, Some(0));
    let differences = "SELECT count(*), count(*) FILTER (WHERE a.v IS DISTINCT FROM b.v) FROM 's.zarr' a JOIN 'series.zarr' b USING (t, y, x)";
    assert_has(&lab.run(&["-q", "--format", "csv", "-c", differences]).out, &["192000,0"]);
}

/// The store has no chunks, so its ten million cells are all the fill value.
#[test]
fn many_cells_leave_the_grid_with_a_warning() {
    let lab = Lab::new();
    let array = Array::new(&["t", "x"], &[0, 0], &[100, 10_000], "<i2");
    array.write(&lab, "s.zarr/v", |_| 0.0);
    let document = std::fs::read_to_string(lab.path("s.zarr/v/.zarray")).unwrap();
    lab.write("s.zarr/v/.zarray", document.replace("[0,0]", "[1001,10000]"));
    let advice: &[&str] = &[
        "ten million cells leave the grid",
        "because it joins on values",
        "Join on index columns too",
    ];
    let join = "FROM 's.zarr' JOIN (VALUES (1)) n(id) ON v = id";
    let (all, few) =
        (format!("EXPLAIN SELECT x {join}"), format!("EXPLAIN SELECT x {join} WHERE t > 0"));
    let masked =
        "SELECT count(x) FROM (SELECT x FROM 's.zarr' WHERE coalesce(v, 0) # 5 LIMIT 20000000)";
    let (passing, failing) = (masked.replace('#', "<"), masked.replace('#', ">"));
    check_warnings(
        &lab,
        &[(&all, advice), (&few, &[]), (&passing, &["its input is no grid"]), (&failing, &[])],
    );
}
