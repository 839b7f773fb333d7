//! The algebra runs where it should, reads what it must, and says why if it does not run.

use serde_json::json;

use crate::stores::{Array, coordinate};
use crate::support::{Lab, assert_has};

/// `w` has 12 times, 4 falling latitudes and 6 longitudes, in 6 x 2 x 2 chunks. `f` has forecasts from
/// 3 starts for 2 leads, which are too high by their lead.
pub async fn lab() -> Lab {
    let lab = Lab::new();
    let truth = |time: usize, at: &[usize]| (100 * time + 10 * at[0] + at[1]) as f64;
    let count = |len: u32| Vec::from_iter((0..len).map(f64::from));
    for store in ["w.zarr", "f.zarr"] {
        coordinate(&lab, store, "lat", "<f4", json!({}), &[0.4, 0.3, 0.2, 0.1]);
        coordinate(&lab, store, "lon", "<i8", json!({}), &count(6));
    }
    coordinate(&lab, "w.zarr", "time", "<i8", json!({}), &count(12));
    coordinate(&lab, "f.zarr", "init", "<i8", json!({}), &[0.0, 1.0, 4.0]);
    coordinate(&lab, "f.zarr", "lead", "<i8", json!({}), &[1.0, 2.0]);
    let array = Array::new(&["time", "lat", "lon"], &[12, 4, 6], &[2, 2, 3], "<f8");
    array.write(&lab, "w.zarr/v", |at| truth(at[0], &at[1..]));
    let array = Array::new(&["init", "lead", "lat", "lon"], &[3, 2, 4, 6], &[1, 2, 4, 6], "<f8");
    array.write(&lab, "f.zarr/v", |at| {
        truth([0, 1, 4][at[0]] + at[1] + 1, &at[2..]) + at[1] as f64 + 1.0
    });
    for sql in [
        "SET latticeql.cache_bytes = 0",
        "CREATE EXTERNAL TABLE w STORED AS ZARR LOCATION '$DIR/w.zarr'",
        "CREATE EXTERNAL TABLE f STORED AS ZARR LOCATION '$DIR/f.zarr'",
        "CREATE TABLE events (id INT, time INT, lat DOUBLE, lon INT) AS VALUES (1, 11, 0.1, 5), (2, 0, 0.4, 0), (3, 1, 0.3, 1)",
    ] {
        lab.rows(sql).await;
    }
    lab
}

pub async fn chunks_read(lab: &Lab, sql: &str) -> usize {
    let plan = lab.text(&format!("EXPLAIN ANALYZE {sql}")).await;
    let count = |rest: &str| rest[..rest.find([',', ']']).unwrap()].parse::<usize>().unwrap();
    plan.split("chunks_read=").skip(1).map(count).sum()
}

/// Each query with its rows, the chunks that it reads, and its source.
pub const WORK: [(&str, &str, usize, &str); 11] = [
    (
        "SELECT lead, avg(f.v - w.v) FROM f JOIN w ON w.time = init + lead AND w.lat = f.lat AND w.lon = f.lon GROUP BY 1 ORDER BY 1",
        "1 1.0, 2 2.0",
        3 + 16,
        "groups of zip of f.zarr reindexed w.zarr",
    ),
    (
        "SELECT max(v - normal) FROM w NATURAL JOIN (SELECT lat, lon, avg(v) normal FROM w GROUP BY 1, 2) n",
        "550.0",
        // The second pass finds these few chunks still at hand.
        24,
        "zip of w.zarr reindexed groups of w.zarr",
    ),
    (
        "SELECT min(b.v - a.v), count(*) FROM w a, w b WHERE b.time = a.time + 1 AND a.lat = b.lat AND a.lon = b.lon",
        "100.0 264",
        24,
        "zip of w.zarr [time: 0..10 (11 of 12), lat: all 4, lon: all 6] w.zarr [time_1: 1..11 (11 of 12),",
    ),
    (
        "SELECT id, v FROM events JOIN w USING (time, lat, lon) ORDER BY id",
        "1 1135.0, 2 0.0, 3 111.0",
        2,
        "zip of a table reindexed w.zarr",
    ),
    (
        "SELECT id, count(v) FROM events e LEFT JOIN w ON w.lat = e.lat AND w.lon = e.lon + 1 GROUP BY id ORDER BY id",
        "1 0, 2 12, 3 12",
        6,
        "zip of reindexed a table reindexed w.zarr",
    ),
    (
        "SELECT id, count(v) FROM w JOIN events e ON w.lat >= e.lat AND w.lon <= e.lon WHERE id > 1 GROUP BY id ORDER BY id",
        "2 12, 3 48",
        6,
        "groups of zip of reindexed w.zarr",
    ),
    (
        "SELECT v FROM w WHERE (time, lat, lon) IN ((11, 0.1, 5), (0, 0.4, 0), (1, 0.3, 1), (1, 0.4, 2))",
        "0.0, 102.0, 111.0, 1135.0",
        2,
        "reindexed w.zarr",
    ),
    (
        "SELECT max(v) FROM w WHERE (lat = 0.1 AND lon = 5) OR (lat = 0.4 AND lon = 0) OR (lat = 0.3 AND lon = 1) OR (lat = 0.2 AND lon = 4)",
        "1135.0",
        12,
        "groups of view of reindexed w.zarr",
    ),
    (
        "SELECT min(v) FROM w JOIN (SELECT time FROM w GROUP BY time HAVING max(v) > 1000) late USING (time)",
        "1000.0",
        4,
        "groups of view of w.zarr [time: 10..11 (2 of 12),",
    ),
    (
        "SELECT min(v) FROM w WHERE time = (SELECT max(time) FROM w)",
        "1100.0",
        4,
        "groups of w.zarr [time: 11 (1 of 12),",
    ),
    (
        "SELECT max(v) FROM w WHERE time IN (SELECT init FROM f)",
        "435.0",
        8,
        "groups of view of w.zarr [time: 0..1 | 4 (3 of 12),",
    ),
];

#[tokio::test]
async fn everyday_work_stays_on_the_grid() {
    let lab = lab().await;
    for (sql, rows, chunks, source) in WORK {
        let plan = lab.plan(sql).await;
        assert!(!plan.contains("JoinExec") && !plan.contains("AggregateExec"), "{plan}");
        assert_has(&plan, &[source]);
        assert_eq!(
            (lab.rows(sql).await.join(", ").as_str(), chunks_read(&lab, sql).await),
            (rows, chunks),
            "{sql}"
        );
    }
}

#[tokio::test]
async fn a_plan_says_why_it_works_on_rows() {
    let lab = lab().await;
    for (sql, reason) in [
        (
            "SELECT * FROM w FULL JOIN events e ON w.time = e.time AND v > id",
            "an outer join's condition",
        ),
        ("SELECT * FROM w JOIN events ON v = id", "it joins on values"),
        ("SELECT * FROM w JOIN range(100000) ON time = value", "the other table is too large"),
        (
            "SELECT * FROM w WHERE time NOT IN (SELECT nullif(id, 1) FROM events)",
            "its NOT IN meets a NULL",
        ),
        (
            "SELECT * FROM w JOIN (SELECT 1 / (id - 1) n FROM events) ON time = n",
            "an expression fails",
        ),
        (
            "SELECT time, sum(v) FROM w GROUP BY GROUPING SETS (time, time)",
            "its grouping sets repeat",
        ),
        (
            "SELECT v, count(*) FROM (SELECT * FROM w WHERE random() < 0.5) GROUP BY v",
            "an expression is volatile",
        ),
        ("SELECT lat, max(v) FROM (SELECT * FROM w LIMIT 50) GROUP BY lat", "its input is no grid"),
        ("SELECT max(u) FROM (SELECT unnest([v, 2 * v]) u FROM w)", "its input is no grid"),
        (
            "SELECT median(v) FROM (SELECT v FROM w UNION ALL SELECT v FROM f)",
            "the grids of its UNION ALL",
        ),
    ] {
        assert_has(&lab.plan(sql).await, &[&format!("on_rows_because={reason}")]);
    }
}

#[tokio::test]
async fn a_small_table_below_a_join_on_rows_is_planned_in_full() {
    let small =
        "SELECT init AS k FROM f GROUP BY 1 UNION SELECT time FROM w WHERE time < 2 GROUP BY 1";
    let inner = format!(
        "SELECT id, k FROM ({small}) s JOIN w ON k = time JOIN events e ON e.lon = w.lon AND e.lat = w.lat"
    );
    let sql = format!("SELECT count(k) FROM ({inner}) i FULL JOIN events USING (id)");
    assert_eq!(lab().await.text(&sql).await, "9");
}

#[tokio::test]
async fn a_join_on_rows_still_skips_chunks() {
    let lab = lab().await;
    let sql = "SELECT count(v) FROM events e JOIN w ON w.time = e.time AND random() < v + id";
    assert_has(&lab.plan(sql).await, &["HashJoinExec"]);
    assert_eq!((lab.text(sql).await.as_str(), chunks_read(&lab, sql).await), ("72", 8));
}

#[tokio::test]
async fn a_join_on_rows_does_not_skip_the_other_zero() {
    let lab = Lab::new();
    coordinate(&lab, "z.zarr", "x", "<f8", json!({}), &[-1.0, -0.0, 1.0]);
    Array::new(&["x"], &[3], &[1], "<f8").write(&lab, "z.zarr/v", |_| 1.0);
    lab.rows("CREATE TABLE keys (x DOUBLE, id INT) AS VALUES (0.0, 1), (1.0, 2)").await;
    let sql = "SELECT count(v) FROM keys k JOIN read_zarr('$DIR/z.zarr') z ON z.x = k.x AND random() < v + id";
    assert_has(&lab.plan(sql).await, &["HashJoinExec"]);
    assert_eq!(lab.text(sql).await, "2");
}

#[tokio::test]
async fn a_joined_grid_is_exported_with_its_own_axes() {
    let lab = lab().await;
    let error = "SELECT init, lead, f.lat, f.lon, f.v - w.v AS error
                 FROM w JOIN f ON w.time = init + lead AND w.lat = f.lat AND w.lon = f.lon";
    lab.rows(&format!("COPY ({error}) TO '$DIR/error.zarr'")).await;
    let dims = "SELECT dims FROM zarr_arrays('$DIR/error.zarr') WHERE path = 'error'";
    assert_eq!(lab.text(dims).await, "[init, lead, lat, lon]");
    let column = "SELECT lat, error FROM read_zarr('$DIR/error.zarr') WHERE init = 4 AND lead = 2 AND lon = 1";
    lab.rows("SET datafusion.execution.target_partitions = 1").await;
    assert_eq!(lab.rows(column).await, ["0.4 2.0", "0.3 2.0", "0.2 2.0", "0.1 2.0"]);
}

#[tokio::test]
async fn a_small_table_meets_only_the_cells_that_pass_its_subquerys_filter() {
    let lab = lab().await;
    for (test, ids) in [("IN", "1"), ("NOT IN", "2, 3")] {
        let times = "SELECT time FROM w WHERE v > 1000";
        let sql = format!("SELECT id FROM events WHERE time {test} ({times}) ORDER BY id");
        assert_eq!(lab.rows(&sql).await.join(", "), ids);
    }
}

/// The points that the join leaves rise in `(time, lon)` and in `(lon, time)`.
#[tokio::test]
async fn two_orders_of_the_same_columns_make_no_third() {
    let sql = "SELECT time a, lat b, lon c FROM w WHERE time IN (1, 2) AND lon IN (1, 2) AND NOT EXISTS \
        (SELECT 1 FROM (VALUES (1, 1)) r(t, y) WHERE time = t + 1 AND (time = t OR lon = y)) ORDER BY a, b DESC, c";
    let plan = crate::aggregate_properties::assert_same(&lab().await, None, sql).await;
    assert_has(&plan, &["SortExec", "output_ordering"]);
}
