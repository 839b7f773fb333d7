//! The workarounds whose tests need more than SQL. The others are in `tests/sql/workarounds.slt`.

use std::time::Duration;

use futures::TryStreamExt;

use crate::ensemble::{SMALL, Shape};
use crate::support::{Lab, assert_has, repository};

#[test]
fn every_workaround_has_a_test_under_its_name() {
    let read = |path| std::fs::read_to_string(repository(path)).unwrap();
    let (sections, tests) = (read("tests/sql/workarounds.slt"), read("tests/suite/workarounds.rs"));
    for file in repository("src/query/rules/workarounds").read_dir().unwrap() {
        let path = file.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let is_tested =
            sections.contains(&format!("\n# {name}\n")) || tests.contains(&format!("fn {name}_"));
        assert!(is_tested || ["mod", "opaque", "physical", "templates"].contains(&name), "{name}");
    }
}

#[test]
fn negation_of_an_observable_leaves_that_of_others_alone() {
    let sql = "SELECT -x, -(-x) ^ 2, -v, -2 FROM (SELECT obs('3.0(1)', 'a') AS x, 0.0 AS v)";
    let ran = Lab::new().run(&["--format", "csv", "-c", sql]);
    assert_eq!(ran.out.lines().last(), Some("-3.00(10),-9.00(60),-0.0,-2"), "{}", ran.err);
}

#[tokio::test]
async fn changed_files_are_named_in_datafusions_own_scans() {
    for lab in Lab::both_ways(1, 2000) {
        let shape = Shape { lt: 8, nop: 20, nbl: 1 };
        lab.write("corr.dat", shape.file(100, std::iter::repeat_n(1.0, 200_000)));
        let export = async |factor| {
            let rows = format!(
                "SELECT {factor} * correlation AS c FROM read_correlators('$DIR/corr.dat')"
            );
            lab.rows(&format!(
                "COPY ({rows}) TO '$DIR/c.parquet' OPTIONS (max_row_group_size 20000)"
            ))
            .await
        };
        export(1).await;
        lab.rows("CREATE EXTERNAL TABLE exported STORED AS PARQUET LOCATION '$DIR/c.parquet'")
            .await;
        let mut rows = lab.stream("SELECT c FROM exported").await.unwrap();
        rows.try_next().await.unwrap();
        // A file's time moves in steps of a few milliseconds.
        tokio::time::sleep(Duration::from_millis(30)).await;
        export(2).await;
        let error = rows.try_collect::<Vec<_>>().await.map(drop).expect_err(lab.way_in());
        assert_has(&error.to_string(), &["c.parquet", "changed"]);
    }
}

#[tokio::test]
async fn depth_of_a_chain_of_operators_has_a_limit() {
    let lab = Lab::in_session(2, 8192);
    let chain = |terms: usize, joint: &str| format!("SELECT {} AS n", vec!["1"; terms].join(joint));
    assert_eq!(lab.text(&chain(300, " + ")).await, "300");
    for joint in [" + ", " = 1 OR ", " UNION SELECT "] {
        assert_has(&lab.error(&chain(30_000, joint)).await, &["5000 operators at most"]);
    }
}

/// With each level put into the next, these would have 2^40 terms.
#[test]
fn filter_expansion_is_linear_in_nested_projections() {
    let check = async || {
        for lab in Lab::both_ways(2, 8192) {
            lab.write("corr.dat", SMALL.correlators(1..2, |_| 0.25));
            lab.rows("SET datafusion.sql_parser.recursion_limit = 200").await;
            let (mut sql, mut x) =
                ("SELECT correlation x FROM read_correlators('$DIR/corr.dat')".to_owned(), 0.25);
            for _ in 0..40 {
                (sql, x) = (format!("SELECT x * (1 - x) x FROM ({sql})"), x * (1.0 - x));
            }
            for query in ["SELECT max(x) x FROM (#)", "SELECT x FROM (#) WHERE x > 0 LIMIT 1"] {
                assert_eq!(lab.text(&query.replace('#', &sql)).await, x.to_string());
            }
        }
    };
    // Through `register`, a statement is planned on the host's stack.
    let host = std::thread::Builder::new().stack_size(192 << 20);
    host.spawn(move || crate::support::block_on(check())).unwrap().join().unwrap();
}

#[tokio::test]
async fn signed_options_need_no_quotes() {
    let lab = Lab::in_session(2, 8192);
    let rows = "SELECT 2 -1 AS options, x, v FROM (VALUES (0, 5 -1), (1, NULL)) AS t(x, v)";
    lab.rows(&format!("COPY ({rows}) TO '$DIR/v.zarr' OPTIONS (dims 'x', fill_value -9)")).await;
    let stored = "SELECT options, v FROM read_zarr('$DIR/v.zarr', decode => false) ORDER BY x";
    assert_eq!(lab.rows(stored).await, ["1 4", "1 -9"]);
}
