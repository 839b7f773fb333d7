//! Random aggregates give what they give with the pushdown off, and on an in-memory table.

use latticeql::datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::ensemble::spelled;
use crate::stores::Array;
use crate::support::{Lab, assert_same_rows, for_cases};
use crate::{scan_properties, zarr_properties};

/// A query with `TABLE` and `FILTER_HERE` still to be filled in.
pub fn aggregate(
    keys: &'static [&'static str],
    arguments: &'static [&'static str],
) -> impl Strategy<Value = String> {
    let function = select(
        &["count(", "sum(", "avg(", "min(", "max(", "var(", "var_pop(", "stddev(", "stddev_pop("][..],
    );
    let call = prop_oneof![
        8 => (function.clone(), select(arguments)).prop_map(|(function, argument)| format!("{function}{argument})")),
        1 => (function, select(arguments), select(arguments)).prop_map(|(function, a, b)| format!("{function}{a}) FILTER (WHERE {b} > 2)")),
        2 => (select(&["min(", "max(", "count(DISTINCT "][..]), select(keys)).prop_map(|(function, key)| format!("{function}{key})")),
        2 => Just("count(*)".to_owned()),
    ];
    let outer = select(
        &[
            "",
            "",
            "WHERE k0 > 1",
            "WHERE v0 > 2",
            "WHERE k0 = k1",
            "GROUP BY k0",
            "ORDER BY k0, k1",
        ][..],
    );
    (subsequence(keys, 0..=4).prop_shuffle(), prop::collection::vec(call, 1..4), outer).prop_map(
        |(keys, calls, outer)| {
            let named = |prefix, exprs: Vec<String>| {
                exprs.into_iter().enumerate().map(move |(n, expr)| format!("{expr} AS {prefix}{n}"))
            };
            let columns: Vec<_> = named("k", keys.iter().map(|key| key.to_string()).collect())
                .chain(named("v", calls))
                .collect();
            let group = if keys.is_empty() {
                String::new()
            } else {
                format!("GROUP BY {}", keys.join(", "))
            };
            let inner = format!("SELECT {} FROM TABLE FILTER_HERE {group}", columns.join(", "));
            match outer {
                _ if keys.len() < 2 => inner,
                "GROUP BY k0" => {
                    format!("SELECT k0, count(*), sum(v0), max(k1) FROM ({inner}) {outer}")
                }
                "ORDER BY k0, k1" => format!("SELECT k0, k1 FROM ({inner}) {outer}"),
                _ => format!("SELECT * FROM ({inner}) {outer}"),
            }
        },
    )
}

/// Says whether the grid has made all groups.
async fn assert_same(lab: &Lab, plain: &SessionContext, sql: &str) -> bool {
    let ours = lab.batches(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
    let plan = lab.plan(sql).await;
    lab.rows("SET latticeql.pushdown = false").await;
    let others =
        [lab.batches(sql).await.unwrap(), plain.sql(sql).await.unwrap().collect().await.unwrap()];
    for other in others {
        assert_same_rows(sql, &ours, &other);
    }
    plan.contains("groups of") && !plan.contains("AggregateExec")
}

pub const CORRELATOR_ARGUMENTS: [&str; 4] =
    ["correlation", "correlation * time", "nullif(correlation % 4, 1)", "mc_time + internal2"];
pub const STORE_KEYS: [&str; 7] =
    ["t", "x", "y", "t_index", "t % 2", "x_index / 2", "nullif(y, 1)"];
pub const STORE_ARGUMENTS: [&str; 6] = ["a", "b", "c", "a - c", "power(a - 3, 2)", "b % 7"];
pub const CORRELATOR_KEYS: [&str; 9] = [
    "mc_time",
    "internal1",
    "internal2",
    "time",
    "blocking1",
    "operator1",
    "operator2",
    "(mc_time - 1) / 2",
    "time % 2",
];

#[test]
fn on_correlators() {
    let query = aggregate(&CORRELATOR_KEYS, &CORRELATOR_ARGUMENTS);
    let cases = (scan_properties::setup(), query, scan_properties::filter());
    for_cases(200, 0.3, cases, async |(setup, sql, filter)| {
        let (lab, plain) = setup.open(spelled).await;
        assert_same(&lab, &plain, &sql.replace("TABLE", "corr").replace("FILTER_HERE", &filter))
            .await
    });
}

#[test]
fn on_stores() {
    let query = aggregate(&STORE_KEYS, &STORE_ARGUMENTS);
    let cases = (zarr_properties::setup(), query, zarr_properties::filter());
    for_cases(200, 0.3, cases, async |(setup, sql, filter)| {
        let (lab, plain) = setup.open().await;
        assert_same(&lab, &plain, &sql.replace("TABLE", "z").replace("FILTER_HERE", &filter)).await
    });
}

/// The random grids above fit one tile of groups. These have many, and split their cells too.
#[tokio::test]
async fn with_many_groups() {
    let shape = crate::ensemble::Shape { lt: 8, nop: 12, nbl: 4 };
    let lab = Lab::with(3, 1000);
    lab.write("corr.dat", shape.correlators(1..18, spelled));
    lab.rows("CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION '$DIR/corr.dat'").await;
    let plain = SessionContext::new();
    plain.register_batch("corr", shape.table(1..18, spelled)).unwrap();
    for keys in
        ["internal1, internal2, time", "mc_time % 5, operator1, internal2, time / 2", "time"]
    {
        lab.rows("SET latticeql.pushdown = true").await;
        let calls = "var(correlation), min(nullif(correlation % 3, 0)), count(*)";
        assert_same(
            &lab,
            &plain,
            &format!("SELECT {keys}, {calls} FROM corr WHERE internal1 <> 7 GROUP BY {keys}"),
        )
        .await;
    }
}

/// One chunk of these is reduced in pieces: of several rows, or of a part of one.
#[tokio::test]
async fn with_large_chunks() {
    let lab = Lab::new();
    let array = Array::new(&["t", "x", "y"], &[7, 100, 101], &[7, 100, 101], "<f4");
    let value = |at: &[usize]| {
        if at[1] == at[2] { f64::NAN } else { ((at[0] + 3 * at[1]) * at[2] % 17) as f64 }
    };
    array.write(&lab, "s.zarr/v", value);
    for keys in ["t", "x", "y", "x, y", "t, y % 3"] {
        let sql = format!(
            "SELECT {keys}, sum(v * y), count(v) FROM read_zarr('$DIR/s.zarr') WHERE v <> 3 OR v IS NULL GROUP BY {keys}"
        );
        let mut results = Vec::new();
        for pushdown in [true, false] {
            lab.rows(&format!("SET latticeql.pushdown = {pushdown}")).await;
            results.push(lab.batches(&sql).await.unwrap());
        }
        assert_same_rows(&sql, &results[0], &results[1]);
    }
}
