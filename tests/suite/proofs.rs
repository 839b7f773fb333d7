//! When rows become a grid, what is kept of them, and for how long.

use std::time::Duration;

use crate::ensemble::{SMALL, Shape, spelled};
use crate::proof_properties::{Row, batch, parquet, text};
use crate::stores::write_weather;
use crate::support::{Lab, assert_has};

/// 8000 rows in a bin, and about a block of text in 8 bins.
const LARGE: Shape = Shape { lt: 38, nop: 20, nbl: 1 };

fn rows(shape: Shape, bins: usize) -> Vec<Row> {
    let cells = shape.cells(1..bins + 1).into_iter();
    cells.map(|cell| (cell.map(|label| label as i32), spelled(cell))).collect()
}

/// Nothing is kept of a file that has only just been written.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

fn reserved(lab: &Lab) -> usize {
    lab.ctx.runtime_env().memory_pool.reserved()
}

async fn assert_is_a_grid(lab: &Lab, sql: &str) {
    let plan = lab.plan(sql).await;
    assert!(plan.contains("groups of") && !plan.contains("AggregateExec"), "{sql}\n{plan}");
}

#[tokio::test]
async fn exports_and_copies_keep_the_shortcuts() {
    let lab = Lab::with(3, 20);
    lab.write("c.dat", SMALL.correlators(1..5, spelled));
    write_weather(&lab);
    for statement in [
        "CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION '$DIR/c.dat'",
        "COPY corr TO '$DIR/c.parquet' OPTIONS (max_row_group_size 30)",
        "COPY corr TO '$DIR/parts/' STORED AS PARQUET PARTITIONED BY (time)",
        "COPY corr TO '$DIR/c.zarr'",
        "CREATE TABLE copy AS SELECT * FROM corr",
        "CREATE EXTERNAL TABLE w STORED AS ZARR LOCATION '$DIR/w_1.zarr'",
        "COPY w TO '$DIR/w.parquet'",
        "CREATE EXTERNAL TABLE exported STORED AS PARQUET LOCATION '$DIR/w.parquet'",
        "CREATE TABLE w_copy AS SELECT * FROM w",
    ] {
        lab.rows(statement).await;
    }
    let read = |name| format!("read_correlators('$DIR/{name}')");
    let of_corr = "SELECT blocking1, time, avg(correlation) FROM TABLE GROUP BY 1, 2 ORDER BY 1, 2";
    let of_w = "SELECT lat, avg(\"T2M\"), count(*) FROM TABLE GROUP BY 1 ORDER BY 1";
    for (query, original, table) in [
        (of_corr, "corr", read("c.parquet")),
        (of_corr, "corr", read("c.zarr")),
        (of_corr, "corr", read("parts")),
        (of_corr, "corr", "copy".to_owned()),
        (of_w, "w", "exported".to_owned()),
        (of_w, "w", "w_copy".to_owned()),
    ] {
        let sql = query.replace("TABLE", &table);
        assert_is_a_grid(&lab, &sql).await;
        assert_eq!(lab.rows(&sql).await, lab.rows(&query.replace("TABLE", original)).await);
    }
}

#[tokio::test]
async fn a_dimension_in_the_names_of_folders_is_not_folded_into_another() {
    let lab = Lab::new();
    write_weather(&lab);
    lab.rows("COPY (SELECT time, lat, \"T2M\" FROM read_zarr('$DIR/w_1.zarr') WHERE lat > 0) TO '$DIR/parts/' STORED AS PARQUET PARTITIONED BY (lat)").await;
    lab.rows("CREATE EXTERNAL TABLE parts STORED AS PARQUET LOCATION '$DIR/parts/'").await;
    lab.rows("COPY parts TO '$DIR/again.zarr'").await;
    let shape = "SELECT dims, shape FROM zarr_arrays('$DIR/again.zarr') WHERE path = 'T2M'";
    assert_eq!(lab.text(shape).await, "[lat, time] [3, 4]");
}

#[tokio::test]
async fn a_file_that_changes_is_proved_again() {
    let (lab, mut rows) = (Lab::new(), rows(SMALL, 3));
    let repeats = |name| {
        format!(
            "SELECT mc_time, internal1, internal2, time FROM read_correlators('$DIR/{name}')
             GROUP BY 1, 2, 3, 4 HAVING count(*) > 1"
        )
    };
    for expected in ["", "1 1 1 1"] {
        lab.write("c.txt", text(&rows));
        lab.write("c.parquet", parquet(&batch(&rows), 50));
        settle().await;
        for name in ["c.txt", "c.parquet"] {
            assert_eq!(lab.text(&repeats(name)).await, expected, "{name}");
        }
        // The text keeps its size.
        rows[1].0 = rows[0].0;
    }
}

#[tokio::test]
async fn a_table_in_memory_that_changes_is_proved_again() {
    let lab = Lab::new();
    lab.write("c.dat", SMALL.correlators(1..3, spelled));
    lab.rows("CREATE TABLE t AS SELECT * FROM read_correlators('$DIR/c.dat')").await;
    for (change, expected) in [
        ("SELECT 1", "48 1\n48 2"),
        ("DELETE FROM t WHERE correlation = 1111", "47 1\n48 2"),
        ("UPDATE t SET mc_time = 3 WHERE correlation = 1112", "46 1\n48 2\n1 3"),
        ("INSERT INTO t SELECT * FROM t WHERE mc_time = 2", "46 1\n96 2\n1 3"),
    ] {
        lab.rows(change).await;
        let counts = "SELECT count(*), mc_time FROM t GROUP BY 2 ORDER BY 2";
        assert_eq!(lab.text(counts).await, expected, "{change}");
    }
}

#[tokio::test]
async fn text_is_parsed_once_and_only_as_far_as_needed() {
    let lab = Lab::new();
    lab.write("c.txt", text(&rows(LARGE, 60)));
    settle().await;
    let table = "read_correlators('$DIR/c.txt')";
    assert_eq!(lab.rows(&format!("SELECT * FROM {table} LIMIT 3")).await.len(), 3);
    let start = reserved(&lab);
    let analyze = format!("EXPLAIN ANALYZE SELECT * FROM {table}");
    assert!(!lab.text(&analyze).await.contains("bytes_read=0"));
    assert!(start < reserved(&lab) / 2, "{start} of {} bytes for three rows", reserved(&lab));
    assert_has(&lab.text(&analyze).await, &["bytes_read=0"]);
}

#[tokio::test]
async fn kept_rows_spill_beyond_their_room() {
    let (lab, mut rows) = (Lab::new(), rows(LARGE, 30));
    rows.reverse();
    rows.swap(5, 200_000);
    lab.write("c.txt", text(&rows));
    settle().await;
    lab.rows("SET latticeql.cache_bytes = '1500K'").await;
    let mean =
        "SELECT mean FROM connected('$DIR/c.txt') WHERE internal1 = 2 AND internal2 = 2 AND t = 0";
    assert_eq!(lab.text(&mean.replacen("mean", "round(value, 6)", 1)).await, "15721.0");
    assert!((1..=1500 << 10).contains(&reserved(&lab)), "{}", reserved(&lab));
}

#[tokio::test]
async fn sparse_indices_stay_rows() {
    let lab = Lab::new();
    let rows: Vec<Row> = (1..=5000).map(|n| ([n * 400_000; 4], 1.0)).collect();
    lab.write("c.txt", text(&rows));
    let sql = "SELECT sum(correlation) FROM read_correlators('$DIR/c.txt')";
    assert_has(&lab.plan(sql).await, &["on_rows_because=its rows are no grid"]);
    assert_eq!(lab.text(sql).await, "5000.0");
}
