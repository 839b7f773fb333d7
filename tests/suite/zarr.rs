//! Which chunks are read, how they are cached, and what happens when they are damaged.

use serde_json::json;

use crate::stores::{Array, write_weather};
use crate::support::{Lab, assert_has};

/// `a` is 12 x 12 in 4 x 3 chunks and `b` in 12 x 1 chunks.
async fn lab() -> Lab {
    let lab = Lab::with(3, 8);
    Array::new(&["t", "x"], &[12, 12], &[4, 3], "<f8")
        .write(&lab, "s.zarr/a", |at| (at[0] + at[1]) as f64);
    Array::new(&["t", "x"], &[12, 12], &[12, 1], "<i8").write(&lab, "s.zarr/b", |_| 1.0);
    Array::new(&["x"], &[12], &[12], "<i8").write(&lab, "s.zarr/c", |_| 1.0);
    // Files that have only just been written are not cached.
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    lab.rows("CREATE EXTERNAL TABLE s STORED AS ZARR LOCATION '$DIR/s.zarr'").await;
    lab
}

#[tokio::test]
async fn each_chunk_that_is_needed_is_decoded_once() {
    let lab = lab().await;
    lab.rows("SET latticeql.cache_bytes = 0").await;
    for (query, chunks) in [
        ("SELECT a FROM s WHERE t = 5 AND x BETWEEN 2 AND 3", 2),
        ("SELECT a FROM s WHERE t % 8 = 0", 8),
        ("SELECT a FROM s WHERE t = x", 6),
        ("SELECT a FROM s", 12),
        ("SELECT a, b, c FROM s", 25),
        ("SELECT t, sum(a + b + c) FROM s GROUP BY t", 25),
        ("SELECT a FROM s LIMIT 2", 1),
    ] {
        let plan = lab.text(&format!("EXPLAIN ANALYZE {query}")).await;
        assert_has(&plan, &[&format!("chunks_read={chunks},"), "cache_hits=0,"]);
    }
}

#[tokio::test]
async fn the_cache_is_bounded_and_never_stale() {
    let lab = lab().await;
    let analyze = async || lab.text("EXPLAIN ANALYZE SELECT a FROM s").await;
    assert_has(&analyze().await, &["chunks_read=12,"]);
    assert_has(&analyze().await, &["chunks_read=0,", "cache_hits=12,"]);
    for value in [7.0, 8.0_f64] {
        lab.write("s.zarr/a/0.0", value.to_le_bytes().repeat(12));
        assert_eq!(lab.text("SELECT a FROM s WHERE t = 0 AND x = 0").await, format!("{value:?}"));
    }
    lab.rows("SET latticeql.cache_bytes = 1000").await;
    analyze().await;
    assert!((1..=1000).contains(&lab.ctx.runtime_env().memory_pool.reserved()));
    // A pass over more than fits pushes nothing out.
    assert!(!analyze().await.contains("cache_hits=0,"));
}

#[tokio::test]
async fn a_table_follows_its_store() {
    let lab = Lab::new();
    write_weather(&lab);
    lab.rows("CREATE EXTERNAL TABLE w STORED AS ZARR LOCATION '$DIR/old.zarr'").await;
    crate::stores::coordinate(
        &lab,
        "old.zarr",
        "time",
        "<f8",
        json!({"units": "days since 2001-01-01"}),
        &[1.0; 5],
    );
    assert_eq!(lab.text("SELECT count(*), max(time) FROM w").await, "5 2001-01-02T00:00:00");
    std::fs::remove_dir_all(lab.path("old.zarr")).unwrap();
    assert_has(&lab.error("SELECT count(*) FROM w").await, &["old.zarr: no such store"]);
}

#[tokio::test]
async fn only_an_absent_chunk_becomes_the_fill_value() {
    let lab = lab().await;
    std::fs::remove_file(lab.path("s.zarr/a/1.1")).unwrap();
    assert_eq!(lab.text("SELECT a FROM s WHERE t = 4 AND x = 3").await, "0.0");
    for damaged in [&[][..], &[0; 95], &[0; 104]] {
        lab.write("s.zarr/a/1.1", damaged);
        assert_has(
            &lab.error("SELECT sum(a) FROM s").await,
            &["s.zarr/a/1.1: cannot decode this chunk"],
        );
    }
    std::fs::remove_file(lab.path("s.zarr/a/1.1")).unwrap();
    std::os::unix::fs::symlink("gone", lab.path("s.zarr/a/1.1")).unwrap();
    assert_has(&lab.error("SELECT sum(a) FROM s").await, &["s.zarr/a/1.1: is a link"]);
}

#[tokio::test]
async fn an_unreadable_array_leaves_the_others_alone() {
    let lab = lab().await;
    let good: serde_json::Value =
        serde_json::from_slice(&std::fs::read(lab.path("s.zarr/b/.zarray")).unwrap()).unwrap();
    for (key, value, cause) in [
        ("compressor", json!({"id": "zfpy"}), "codec 'zfpy' is not supported"),
        ("dtype", json!("<f16"), "data type '<f16' is not supported"),
        ("chunks", json!([1_000_000, 1_000_000]), "the limit is 1024 MiB"),
        ("chunks", json!([0, 1]), "does not fit the shape"),
        ("shape", json!(vec![1; 1000]), "the limit is 32"),
        ("fill_value", json!("many"), "fill value"),
    ] {
        let mut broken = good.clone();
        broken[key] = value;
        lab.write("s.zarr/b/.zarray", broken.to_string());
        assert_eq!(lab.text("SELECT sum(a) FROM '$DIR/s.zarr'").await, "1584.0");
        for sql in [
            "SELECT max(b) FROM '$DIR/s.zarr'",
            "SELECT count(b) FROM '$DIR/s.zarr'",
            "SELECT 1 FROM '$DIR/s.zarr/b'",
        ] {
            assert_has(&lab.error(sql).await, &["s.zarr/b: ", cause]);
        }
        assert_has(&lab.text("SELECT problem FROM zarr_arrays('$DIR/s.zarr')").await, &[cause]);
    }
}

#[tokio::test]
async fn planning_does_not_depend_on_the_number_of_chunks() {
    let lab = Lab::new();
    let huge = json!({"zarr_format": 2, "shape": [1_u64 << 60], "chunks": [2], "dtype": "<i8", "fill_value": 7});
    lab.write("huge.zarr/.zarray", huge.to_string());
    lab.write("huge.zarr/.zattrs", r#"{"valid_max": Infinity, "note": "NaN", "min": NaN}"#);
    lab.write("huge.zarr/500000000000", [1_i64, 2].map(i64::to_le_bytes).concat());
    assert_eq!(
        lab.rows(
            "SELECT value FROM '$DIR/huge.zarr' WHERE dim_0 IN (5, 1000000000001) ORDER BY dim_0"
        )
        .await,
        ["7", "2"]
    );
    assert_eq!(lab.text("SELECT count(*) FROM '$DIR/huge.zarr'").await, (1_u64 << 60).to_string());
    let batches = lab.batches("SELECT value FROM '$DIR/huge.zarr' LIMIT 1").await.unwrap();
    assert_eq!(batches[0].schema().field(0).metadata()["valid_max"], "Infinity");
}

/// The chunk's header announces gigabytes of numbers.
#[test]
fn a_forged_count_in_pcodec_allocates_nothing() {
    let lab = Lab::new();
    let array = r#"{"zarr_format": 2, "shape": [12], "chunks": [12], "dtype": "<f8", "order": "C",
        "fill_value": 0, "filters": null, "compressor": {"id": "pcodec"}}"#;
    lab.write("a.zarr/.zarray", array);
    lab.write(
        "a.zarr/0",
        b"pco!\x03\x000\x03\x04\x01\x06\x0b\x00\x00\x13\x03\x10\x00\xc0\xff\x02\0\0\0\0\0(@",
    );
    let mut shell = std::process::Command::new("sh");
    shell.args([
        "-c",
        r#"ulimit -d 4000000; exec "$0" -c "FROM 'a.zarr'""#,
        crate::support::BINARY,
    ]);
    // The threads' stacks count too.
    shell.env("TOKIO_WORKER_THREADS", "1");
    let ran = crate::support::Ran::from(shell.current_dir(lab.dir.path()).output().unwrap());
    assert_eq!(ran.status, Some(1));
    assert_has(&ran.err, &["a.zarr/0: cannot decode"]);
}
