//! What the scan reads, and what it tells the planner.

use latticeql::CorrelatorTable;
use latticeql::datafusion::arrow::array::Array;

use crate::ensemble::{Shape, spelled};
use crate::support::{Lab, assert_has};

/// 10 bins of 20 x 20 x 5 values: 160,000 bytes.
pub async fn lab() -> Lab {
    let lab = Lab::with(4, 1000);
    lab.write("corr.dat", Shape { lt: 8, nop: 10, nbl: 2 }.correlators(1..11, spelled));
    lab.rows("CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION '$DIR/corr.dat'").await;
    lab
}

#[tokio::test]
async fn filters_and_limits_become_a_selection() {
    let lab = lab().await;
    for (clause, selection, bytes) in [
        (
            "WHERE internal1 = 3 AND internal2 = 4",
            "internal1: 3 (1 of 20), internal2: 4 (1 of 20)",
            400,
        ),
        (
            "WHERE blocking1 = 2 AND operator1 < 3 AND internal2 = 1",
            "internal1: 11..12 (2 of 20)",
            800,
        ),
        (
            "WHERE mc_time % 5 = 0 AND time IN (1, 3) AND internal1 = 1",
            "mc_time: 5 | 10 (2 of 10)",
            640,
        ),
        (
            "WHERE internal1 = internal2 AND time = 1 AND mc_time BETWEEN 2 AND 3",
            "internal2: = internal1",
            320,
        ),
        (
            "WHERE blocking1 = blocking2 AND operator1 = operator2 AND time = 1 AND mc_time = 1",
            "internal2: = internal1",
            160,
        ),
        ("WHERE mc_time > 99", "mc_time: none", 0),
        ("LIMIT 3", "time: 1..3 (3 of 5)", 24),
    ] {
        let plan =
            lab.text(&format!("EXPLAIN ANALYZE SELECT correlation FROM corr {clause}")).await;
        assert_has(&plan, &[selection, &format!("bytes_read={bytes},")]);
        assert!(!plan.contains("FilterExec"), "{plan}");
    }
    assert_has(&lab.text("EXPLAIN ANALYZE SELECT time FROM corr").await, &["bytes_read=0,"]);
}

#[tokio::test]
async fn one_file_is_read_on_all_cores_in_a_declared_order() {
    let lab = lab().await;
    for order in ["mc_time, internal1, internal2, time", "mc_time, blocking1, operator1, blocking2"]
    {
        let plan = lab.text(&format!("EXPLAIN SELECT * FROM corr ORDER BY {order}")).await;
        assert!(plan.contains("4 groups") && !plan.contains("SortExec"), "{plan}");
    }
    assert_has(
        &lab.text("EXPLAIN SELECT * FROM corr ORDER BY mc_time, operator1").await,
        &["SortExec"],
    );
}

#[tokio::test]
async fn batches_claim_only_their_own_bytes() {
    let batches = lab().await.batches("SELECT correlation FROM corr").await.unwrap();
    assert!(batches.len() >= 20);
    for batch in &batches {
        assert_eq!(batch.column(0).to_data().buffers()[0].capacity(), 8 * batch.num_rows());
    }
}

#[tokio::test]
async fn header_fields_and_labels_are_schema_metadata() {
    let lab = lab().await;
    let path = lab.expand("$DIR/corr.dat");
    let built = CorrelatorTable::correlators([&path, &path]).lt(8).metadata("channel", "A1++");
    let built = built.open(&lab.ctx.state()).await.unwrap().schema();
    let sql = format!(
        "SELECT * FROM read_correlators(['{path}', '{path}'], metadata => {{channel: 'A1++'}})"
    );
    assert_eq!(lab.batches(&sql).await.unwrap()[0].schema(), built);
    for (key, value) in
        [("lt", "8"), ("nbin", "20"), ("nop", "10"), ("bin_size", "10"), ("label.channel", "A1++")]
    {
        assert_eq!(built.metadata()[&format!("latticeql.{key}")], value);
    }
}

#[tokio::test]
async fn a_filter_is_not_tried_on_labels_that_another_removes() {
    let lab = lab().await;
    assert_eq!(
        lab.text("SELECT count(*) FROM corr WHERE 2 / (time - 1) = 1 AND time > 1").await,
        "4000"
    );
    assert_has(
        &lab.error("SELECT count(*) FROM corr WHERE 2 / (time - 1) = 1").await,
        &["Divide by zero"],
    );
}
