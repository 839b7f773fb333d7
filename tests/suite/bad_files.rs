//! Damaged and changing files give an error that names the file and the cause.

use crate::ensemble::{SMALL, Shape, bytes, spelled};
use crate::support::{Lab, assert_has};

const CREATE: &str = "CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION '$DIR/corr.*'";

fn with_field(index: usize, value: f64) -> Vec<u8> {
    let mut file = SMALL.correlators(1..3, spelled);
    file[8 * index..][..8].copy_from_slice(&value.to_le_bytes());
    file
}

#[tokio::test]
async fn a_damaged_file_is_refused_when_the_table_is_created() {
    let good = SMALL.correlators(1..3, spelled);
    let cases: [(Vec<u8>, &[&str]); 13] = [
        (Vec::new(), &["empty"]),
        (good[..40].to_vec(), &["too short", "40 bytes"]),
        (with_field(3, 4.5), &["lt is 4.5"]),
        (with_field(5, -2.0), &["nbin is -2"]),
        (with_field(7, f64::NAN), &["nop is NaN"]),
        (with_field(8, 1e300), &["nbl is 1e300"]),
        (with_field(7, 0.0), &["nop is 0"]),
        (bytes([8.0, 8.0, 8.0, 2e9, 3.0, 2e9, 1.0, 4e4, 4e4]), &["overflows"]),
        (good[..600].to_vec(), &["truncated", "expected 840", "found 600", "1 whole bins of 2"]),
        (good[..837].to_vec(), &["not a whole number of floats", "expected 840", "found 837"]),
        ([&good[..], &[0; 8]].concat(), &["too long", "expected 840", "found 848"]),
        (SMALL.vevs(1..3, |_, _| 1.0), &["a VEV file", "read_vevs"]),
        (Shape { lt: 6, ..SMALL }.correlators(1..2, spelled), &["lt is 6 here, but 4 in corr.1"]),
    ];
    let lab = Lab::new();
    lab.write("corr.1", &good);
    for (file, expected) in cases {
        lab.write("corr.2", file);
        let error = lab.error(CREATE).await;
        assert_has(&error, &["corr.2: "]);
        assert_has(&error, expected);
    }
}

#[tokio::test]
async fn a_changed_file_fails_the_next_statement() {
    let good = SMALL.correlators(1..3, spelled);
    let changes = [Some(good[..100].to_vec()), Some(SMALL.correlators(7..9, spelled)), None];
    for (change, options) in
        changes.iter().flat_map(|change| [(change, ""), (change, "OPTIONS (mmap false)")])
    {
        let lab = Lab::new();
        lab.write("corr.1", &good);
        let an_hour_ago = std::time::SystemTime::now() - std::time::Duration::from_secs(3600);
        std::fs::File::open(lab.path("corr.1")).unwrap().set_modified(an_hour_ago).unwrap();
        lab.rows(&format!("{CREATE} {options}")).await;
        assert_eq!(lab.text("SELECT max(correlation) FROM corr").await, "2443.0");
        let planned = lab
            .ctx
            .sql("SELECT correlation FROM corr")
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        match change {
            Some(bytes) => lab.write("corr.1", bytes),
            None => std::fs::remove_file(lab.path("corr.1")).unwrap(),
        }
        for sql in [
            "SELECT max(correlation) FROM corr",
            "SELECT count(*) FROM corr",
            "SELECT DISTINCT time FROM corr",
        ] {
            assert_has(&lab.error(sql).await, &["corr.1: was changed or removed"]);
        }
        let late = latticeql::datafusion::physical_plan::collect(planned, lab.ctx.task_ctx()).await;
        assert_has(&late.unwrap_err().to_string(), &["corr.1: was changed or removed"]);
    }
}

#[tokio::test]
async fn a_partial_table_follows_its_growing_file() {
    let lab = Lab::new();
    let file = SMALL.correlators(1..4, spelled);
    lab.write("corr.1", &file[..500]);
    lab.rows(&format!("{CREATE} OPTIONS (partial true)")).await;
    for (size, expected) in [(500, "48 1443.0"), (900, "96 2443.0"), (file.len(), "144 3443.0")] {
        if size > 500 {
            lab.write("corr.1", &file[..size]);
        }
        assert_eq!(lab.text("SELECT count(*), max(correlation) FROM corr").await, expected);
    }
}

#[tokio::test]
async fn a_header_that_promises_a_huge_file_costs_nothing() {
    let lab = Lab::new();
    lab.write("corr.1", bytes([8.0, 8.0, 8.0, 2.0, 3.0, 1.0, 1.0, 1e8, 2.0]));
    assert_has(&lab.error(CREATE).await, &["corr.1: the file is truncated"]);
    assert_eq!(
        lab.text("SELECT count(*) FROM read_correlators('$DIR/corr.1', partial => true)").await,
        "0"
    );
}
