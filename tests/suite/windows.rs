//! Window functions stay on the grid, read each chunk once, and keep their precision.

use crate::joins::{chunks_read, lab};
use crate::stores::Array;
use crate::support::{Lab, assert_has};

/// `v` grows by 100 from one time to the next. Each call has the sum of its column, the chunks that it
/// reads, and its source.
const WORK: [(&str, &str, usize, &str); 8] = [
    ("rank() OVER (# ORDER BY v DESC)", "1872", 24, "window on series along [time] of w.zarr"),
    ("ntile(2) OVER (# ORDER BY time)", "432", 0, "window on series along [time] of w.zarr"),
    (
        "median(v) OVER (PARTITION BY time, v > 20)",
        "163480.0",
        24,
        "groups in series along [lat, lon]",
    ),
    (
        "avg(v) OVER (# ORDER BY time ROWS 2 PRECEDING)",
        "138240.0",
        24,
        "frames along time of w.zarr",
    ),
    ("count(v) OVER (# ORDER BY time DESC)", "1872", 24, "frames along time"),
    ("lag(v) OVER (# ORDER BY time)", "136620.0", 24, "reindexed w.zarr"),
    ("max(v) OVER (#)", "321840.0", 24, "reindexed groups of w.zarr"),
    ("row_number() OVER (# ORDER BY time)", "1872", 0, "groups of w.zarr"),
];

#[tokio::test]
async fn a_window_along_an_axis_needs_no_sort() {
    let lab = lab().await;
    for (call, sum, chunks, source) in WORK {
        let call = call.replace('#', "PARTITION BY lat, lon");
        let sql = format!("SELECT sum(own) FROM (SELECT {call} AS own FROM w)");
        let plan = lab.plan(&sql).await;
        assert!(!plan.contains("SortExec") && !plan.contains("WindowAggExec"), "{plan}");
        assert_has(&plan, &[source]);
        assert_eq!((&*lab.text(&sql).await, chunks_read(&lab, &sql).await), (sum, chunks), "{sql}");
    }
}

/// A sum that subtracts what leaves its frame would keep a trace of the spike, and the NaN for ever.
#[tokio::test]
async fn a_sliding_sum_forgets_what_has_left_its_frame() {
    let (lab, steps) = (Lab::new(), 1_000_000);
    let value = |at: &[usize]| match at[0] {
        5 => 1e17,
        50 => f64::INFINITY,
        _ => 0.1 + (at[0] % 3) as f64,
    };
    Array::new(&["t"], &[steps], &[30_000], "<f8").write(&lab, "s.zarr/v", value);
    let sums = "SELECT t, sum(CASE t WHEN 500 THEN 'NaN'::DOUBLE ELSE v END) OVER (ORDER BY t ROWS 2 PRECEDING) s
                FROM '$DIR/s.zarr'";
    let sql = format!("SELECT t FROM ({sums}) WHERE abs(s - 3.3) > 1e-15 ORDER BY t");
    assert_has(&lab.plan(&sql).await, &["frames along t"]);
    assert_eq!(lab.rows(&sql).await.join(" "), "0 1 5 6 7 50 51 52 500 501 502");
}
