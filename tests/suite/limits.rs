//! Memory and the size of statements: within a limit the work is done, and beyond it refused.

use std::time::Duration;

use serde_json::Value;

use crate::ensemble::Shape;
use crate::stores::Array;
use crate::support::{Lab, Ran, assert_has};

const LIMIT_MB: f64 = 100.0;

/// Every chunk is a link to one file, so a large array is quick to write.
fn write_constant(lab: &Lab, path: &str, array: Array, value: f64) {
    Array { shape: vec![0; array.shape.len()], ..array.clone() }.write(lab, path, |_| 0.0);
    let name = format!("{path}/.zarray");
    let mut document: Value =
        serde_json::from_slice(&std::fs::read(lab.path(&name)).unwrap()).unwrap();
    document["shape"] = array.shape.clone().into();
    lab.write(&name, document.to_string());
    let chunk = value.to_le_bytes().repeat(array.chunks.iter().product());
    lab.write("chunk", chunk);
    let counts: Vec<_> =
        array.shape.iter().zip(&array.chunks).map(|(len, chunk_len)| len / chunk_len).collect();
    for index in crate::stores::indices(&counts) {
        let key = index.iter().map(usize::to_string).collect::<Vec<_>>().join(".");
        std::fs::hard_link(lab.path("chunk"), lab.path(&format!("{path}/{key}"))).unwrap();
    }
    std::fs::remove_file(lab.path("chunk")).unwrap();
}

/// Runs a statement under the limit, and checks the most anonymous memory that the process had.
fn within_limit(lab: &Lab, sql: &str) -> Ran {
    let limit = format!("{LIMIT_MB}M");
    let mut command = lab.command(&["-q", "--format", "csv", "--memory-limit", &limit, "-c", sql]);
    let piped = std::process::Stdio::piped;
    let mut child = command.stdout(piped()).stderr(piped()).spawn().unwrap();
    let (status, mut peak) = (format!("/proc/{}/status", child.id()), 0.0_f64);
    while child.try_wait().unwrap().is_none() {
        let text = std::fs::read_to_string(&status).unwrap_or_default();
        let kilobytes =
            text.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        peak = peak.max(kilobytes.map_or(0.0, |text| text.trim().parse::<f64>().unwrap() / 1024.0));
        std::thread::sleep(Duration::from_millis(2));
    }
    assert!(peak > 0.0 && peak < LIMIT_MB + 150.0, "{peak} MB for {sql}");
    child.wait_with_output().unwrap().into()
}

#[test]
#[cfg(target_os = "linux")]
fn differently_chunked_variables_fit_the_limit() {
    let lab = Lab::new();
    for (name, chunks, value) in [("a", [1, 400, 400], 2.0), ("b", [100, 25, 25], 3.0)] {
        let array = Array::new(&["t", "y", "x"], &[100, 400, 400], &chunks, "<f8");
        write_constant(&lab, &format!("s.zarr/{name}"), array, value);
    }
    assert_eq!(within_limit(&lab, "SELECT avg(a * b) AS m FROM 's.zarr'").out, "m\n6.0\n");
}

#[test]
#[cfg(target_os = "linux")]
fn many_partitions_fit_the_limit() {
    let lab = Lab::new();
    lab.write("corr.dat", Shape { lt: 2, nop: 1, nbl: 1 }.correlators(1..401, |_| 1.0));
    let sql = "COPY (FROM read_correlators('corr.dat')) TO 'out/' PARTITIONED BY (mc_time)";
    assert_eq!(within_limit(&lab, sql).status, Some(0));
    assert_eq!(lab.path("out").read_dir().unwrap().count(), 400);
}

#[test]
#[cfg(target_os = "linux")]
fn a_long_coordinate_is_not_loaded_beyond_the_limit() {
    let lab = Lab::new();
    write_constant(&lab, "s.zarr/t", Array::new(&["t"], &[1 << 25], &[1 << 16], "<f8"), 4.0);
    assert_eq!(within_limit(&lab, "SELECT t FROM 's.zarr' LIMIT 1").out, "t\n4.0\n");
}

#[test]
#[cfg(target_os = "linux")]
fn what_cannot_spill_beyond_the_limit_is_refused() {
    for sql in ["CREATE TABLE t AS FROM", "SELECT median(value) FROM"] {
        let ran = within_limit(&Lab::new(), &format!("{sql} range(100000000)"));
        assert_eq!(ran.status, Some(1));
        assert_has(&ran.err, &["--memory-limit"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_window_holds_one_frame() {
    let lab = Lab::new();
    let array = Array::new(&["t", "y", "x"], &[1000, 100, 200], &[4, 100, 200], "<f8");
    write_constant(&lab, "s.zarr/v", array, 2.0);
    let sums = "SELECT sum(v) OVER (PARTITION BY y, x ORDER BY t ROWS 9 PRECEDING) s FROM 's.zarr'";
    assert_eq!(within_limit(&lab, &format!("SELECT max(s) AS m FROM ({sums})")).out, "m\n20.0\n");
}

/// The values are 0 to 2^21 - 1 in some order, which alone would fill the limit.
#[test]
fn a_median_beyond_the_limit_takes_more_passes() {
    let (lab, count) = (Lab::new(), 1 << 21);
    let value = |at: &[usize]| (at[0] * 7919 % count) as f64;
    for (name, dtype) in [("s.zarr/double", "<f8"), ("s.zarr/single", "<f4")] {
        Array::new(&["t"], &[count], &[count / 64], dtype).write(&lab, name, value);
    }
    let sql = "SELECT median(double) a, median(-single) b, percentile_cont(double, 0.25) c,
               median(floor(double / 1e6)) d FROM 's.zarr'";
    let ran = lab.run(&["-q", "--format", "csv", "--memory-limit", "16M", "-c", sql]);
    assert_eq!(ran.out, "a,b,c,d\n1048575.5,-1048575.5,524287.75,1.0\n", "{}", ran.err);
}

#[tokio::test]
async fn a_million_groups_decode_each_chunk_once() {
    let lab = Lab::new();
    let array = Array::new(&["t", "y", "x"], &[3, 1000, 1000], &[1, 1000, 1000], "<f8");
    write_constant(&lab, "s.zarr/v", array, 1.0);
    lab.rows("SET latticeql.cache_bytes = 0").await;
    let sql = "EXPLAIN ANALYZE SELECT y, x, avg(v), stddev(v) FROM '$DIR/s.zarr' GROUP BY 1, 2";
    assert_has(&lab.text(sql).await, &["groups of", "chunks_read=3,"]);
}

#[test]
fn a_median_beside_its_cells_is_charged_once() {
    let lab = Lab::new();
    let array = Array::new(&["t", "y"], &[6000, 24], &[500, 8], "<f8");
    array.write(&lab, "s.zarr/v", |at| (at[0] + at[1]) as f64);
    for (keys, most) in [("PARTITION BY y", "2999.5"), ("", "3011.0")] {
        let sql =
            format!("SELECT max(a) m FROM (SELECT v - median(v) OVER ({keys}) a FROM 's.zarr')");
        let ran = lab.run(&["-q", "--format", "csv", "--memory-limit", "100M", "-c", &sql]);
        assert_eq!(ran.out, format!("m\n{most}\n"), "{}", ran.err);
    }
}
