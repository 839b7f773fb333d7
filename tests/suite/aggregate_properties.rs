//! Random aggregates give what they give with the pushdown off, and on an in-memory table.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use latticeql::datafusion::arrow::datatypes::DataType;
use latticeql::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use latticeql::datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::ensemble::spelled;
use crate::stores::Array;
use crate::support::{Lab, assert_same_rows, for_cases};
use crate::{scan_properties, zarr_properties};

const NOT_NUMBERS: [&str; 4] = ["c > 0", "a IS NULL", "concat(c, '!')", "zone > 1"];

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
    (
        subsequence(keys, 0..=keys.len().min(4)).prop_shuffle(),
        prop::collection::vec(call, 1..4),
        outer,
    )
        .prop_map(|(keys, calls, outer)| {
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
                "WHERE k0 > 1" | "WHERE v0 > 2" | "WHERE k0 = k1" | "GROUP BY k0"
                    if NOT_NUMBERS.iter().any(|key| inner.contains(key)) =>
                {
                    inner
                }
                "GROUP BY k0" => {
                    format!("SELECT k0, count(*), sum(v0), max(k1) FROM ({inner}) {outer}")
                }
                "ORDER BY k0, k1" => format!("SELECT k0, k1 FROM ({inner}) {outer}"),
                _ => format!("SELECT * FROM ({inner}) {outer}"),
            }
        })
}

/// Gives the plan.
pub async fn assert_same(lab: &Lab, plain: Option<&SessionContext>, sql: &str) -> String {
    let (ours, plan) = (lab.batches(sql).await, lab.plan(sql).await);
    let ours = ours.unwrap_or_else(|error| panic!("{sql}: {error}\n{plan}"));
    lab.rows("SET latticeql.pushdown = false").await;
    assert_same_rows(sql, &ours, &lab.batches(sql).await.unwrap());
    lab.rows("SET latticeql.pushdown = true").await;
    if let Some(plain) = plain {
        assert_same_rows(sql, &ours, &plain.sql(sql).await.unwrap().collect().await.unwrap());
    }
    plan
}

fn is_reduced(plan: &str) -> bool {
    plan.contains("groups of") && !plan.contains("AggregateExec")
}

pub const NOT_FINITE: &str =
    "CASE b % 23 WHEN 1 THEN 'NaN'::DOUBLE WHEN 2 THEN 'inf'::DOUBLE ELSE a END";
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
        let sql = sql.replace("TABLE", "corr").replace("FILTER_HERE", &filter);
        is_reduced(&assert_same(&lab, Some(&plain), &sql).await)
    });
}

#[test]
fn on_stores() {
    let query = aggregate(&STORE_KEYS, &STORE_ARGUMENTS);
    let cases = (zarr_properties::setup(), query, zarr_properties::filter());
    for_cases(200, 0.3, cases, async |(setup, sql, filter)| {
        let (lab, plain) = setup.open().await;
        let sql = sql.replace("TABLE", "z").replace("FILTER_HERE", &filter);
        is_reduced(&assert_same(&lab, Some(&plain), &sql).await)
    });
}

/// Those with kernels of their own, and some of DataFusion's. `#` and `@` stand for two arguments.
const OTHER_CALLS: [&str; 24] = [
    "corr(#, @)",
    "covar_samp(#, @)",
    "covar_pop(#, @)",
    "regr_slope(#, @)",
    "regr_intercept(#, @)",
    "regr_r2(#, @)",
    "regr_count(#, @)",
    "regr_avgx(#, @) + regr_avgy(#, @)",
    "regr_sxx(#, @) + regr_syy(#, @) + regr_sxy(#, @)",
    "median(#)",
    "median(#) FILTER (WHERE @ > 2)",
    "percentile_cont(#, 0.25)",
    "percentile_cont(0.875) WITHIN GROUP (ORDER BY # DESC)",
    "first_value(b ORDER BY # DESC, b)",
    "first_value(# ORDER BY @ NULLS FIRST, b)",
    "last_value(# ORDER BY @, b DESC) IGNORE NULLS",
    "arg_max(t, #)",
    "arg_min(#, @)",
    "count(DISTINCT #) + count(@)",
    "sum(DISTINCT #) + count(@)",
    "bit_xor(b)",
    "bool_and(# > 1)",
    "array_agg(# ORDER BY b DESC)",
    "nth_value(#, 2 ORDER BY b)",
];

pub fn other_aggregate() -> impl Strategy<Value = String> {
    let argument =
        || select(&["a", "a", "c", "b % 7", "nullif(b % 4, 1) / 2.0", "CAST(a AS REAL)"][..]);
    let call = (select(&OTHER_CALLS[..]), argument(), argument())
        .prop_map(|(call, first, second)| call.replace('#', first).replace('@', second));
    let parts = (subsequence(&STORE_KEYS[..], 0..=3), prop::collection::vec(call, 1..3));
    (parts, zarr_properties::filter()).prop_map(|((keys, calls), filter)| {
        let named = calls.iter().enumerate().map(|(n, call)| format!("{call} AS v{n}"));
        let columns: Vec<_> = keys.iter().map(|key| key.to_string()).chain(named).collect();
        let (columns, keys) = (columns.join(", "), keys.join(", "));
        let group = if keys.is_empty() { keys } else { format!("GROUP BY {keys} ORDER BY {keys}") };
        format!("SELECT {columns} FROM z {filter} {group}")
    })
}

#[test]
fn of_every_function() {
    for_cases(400, 0.4, (zarr_properties::setup(), other_aggregate()), async |(setup, sql)| {
        let (lab, plain) = setup.open().await;
        is_reduced(&assert_same(&lab, (!sql.contains("arg_")).then_some(&plain), &sql).await)
    });
}

#[test]
fn of_values_that_are_not_finite() {
    let calls =
        ["median(#)", "percentile_cont(#, 0.5)", "arg_max(b, #)", "arg_min(b, #)", "max(#)"];
    let cases = (zarr_properties::setup(), select(calls.to_vec()), select(&STORE_KEYS[..]));
    for_cases(60, 0.7, cases, async |(setup, call, key)| {
        let sql = format!("SELECT {key}, {} FROM z GROUP BY 1", call.replace('#', NOT_FINITE));
        is_reduced(&assert_same(&setup.open().await.0, None, &sql).await)
    });
}

pub const VALUE_KEYS: [&str; 9] =
    ["c", "c > 0", "b % 3", "floor(a / 40)", "a IS NULL", "t + y", "concat(c, '!')", "y", "t % 2"];

#[test]
fn grouped_by_values() {
    let query = aggregate(&VALUE_KEYS, &STORE_ARGUMENTS);
    let cases = (zarr_properties::setup(), query, zarr_properties::filter());
    for_cases(250, 0.08, cases, async |(setup, sql, filter)| {
        let (lab, plain) = setup.open().await;
        let sql = sql.replace("TABLE", "z").replace("FILTER_HERE", &filter);
        assert_same(&lab, Some(&plain), &sql).await.contains("tally of")
    });
}

#[test]
fn grouped_by_a_case() {
    let keys = &["CASE WHEN a < 30 THEN 'low' WHEN b % 2 = 0 THEN 'even' END"];
    for_cases(
        60,
        0.2,
        (zarr_properties::setup(), aggregate(keys, &STORE_ARGUMENTS)),
        async |(setup, sql)| {
            let (lab, plain) = setup.open().await;
            let sql = sql.replace("TABLE", "z").replace("FILTER_HERE", "");
            assert_same(&lab, Some(&plain), &sql).await.contains("tally by branches of")
        },
    );
}

pub fn grouping_sets() -> impl Strategy<Value = String> {
    let sets = select(
        &[
            "ROLLUP (k, y)",
            "CUBE (y, k)",
            "y, ROLLUP (k)",
            "GROUPING SETS ((k), (y))",
            "GROUPING SETS ((), (y), (y, k))",
        ][..],
    );
    let calls = select(
        &["avg(a), count(*)", "var(a), min(b), sum(c)", "median(a), count(DISTINCT c)", "1"][..],
    );
    let (key, filter) =
        (select(&["t", "nullif(x, 2)", "b % 3", "c"][..]), zarr_properties::filter());
    (sets, calls, key, filter).prop_map(|(sets, calls, key, filter)| {
        format!("SELECT grouping(k), grouping(y, k), k, y, {calls} FROM (SELECT {key} k, * FROM z {filter}) GROUP BY {sets} ORDER BY 1, 2, 3, 4")
    })
}

#[test]
fn with_grouping_sets() {
    for_cases(120, 0.4, (zarr_properties::setup(), grouping_sets()), async |(setup, sql)| {
        let plan = assert_same(&setup.open().await.0, None, &sql).await;
        plan.contains("groups ") && !plan.contains("on_rows_because")
    });
}

/// A key of some axes is a label of their points, for groups, partitions and joins.
#[test]
fn keys_of_several_axes_are_labels() {
    let key = select(&["zone", "nullif(zone, 2)", "zone + x", "x * y % 3", "(t + y) % 7"][..]);
    let query = select(
        &[
            "SELECT # k, median(v), count(DISTINCT v) FROM s GROUP BY 1",
            "SELECT t, # k, avg(v), max(x) FROM s WHERE y <> 1 AND v <> 4 GROUP BY 1, 2",
            "SELECT t, name, count(*), sum(v) FROM s JOIN (VALUES (0, 'a'), (1, 'b'), (1, 'c'), (3, 'b')) n(id, name) ON # = id GROUP BY 1, 2",
            "SELECT t, y, x, name FROM s LEFT JOIN (VALUES (0, 'a'), (2, 'b')) n(id, name) ON # = id",
        ][..],
    );
    for_cases(
        60,
        0.6,
        (key, query, prop::array::uniform3(2..9_usize)),
        async |(key, query, chunks)| {
            let lab = Lab::new();
            let value = |at: &[usize]| [f64::NAN, 1.0, 2.5, 4.0, 7.0][(at[0] * at[1] + at[2]) % 5];
            Array::new(&["t", "y", "x"], &[12, 5, 6], &chunks, "<f4")
                .write(&lab, "s.zarr/v", value);
            let zones = Array::new(&["y", "x"], &[5, 6], &[2, 3], "<i8");
            zones.write(&lab, "s.zarr/zone", |at| (at[0] * at[1] % 4) as f64);
            lab.rows("CREATE EXTERNAL TABLE s STORED AS ZARR LOCATION '$DIR/s.zarr'").await;
            let plan = assert_same(&lab, None, &query.replace('#', key)).await;
            plan.contains("view of reindexed s.zarr")
                && !plan.contains("AggregateExec")
                && !plan.contains("JoinExec")
        },
    );
}

/// A mask that is the same at all times is looked at once for each place.
#[test]
fn grouped_by_a_mask() {
    let keys = &["zone", "zone > 1", "zone + x", "nullif(zone, 2)", "t / 40", "y"];
    let cases =
        (aggregate(keys, &["v", "v * zone", "v * cos(y)"]), prop::array::uniform3(2..30_usize));
    for_cases(60, 0.2, cases, async |(sql, chunks)| {
        let lab = Lab::new();
        let value = |at: &[usize]| [f64::NAN, 1.0, 2.5, 4.0, 7.0][(at[0] * at[1] + at[2]) % 5];
        Array::new(&["t", "y", "x"], &[80, 3, 4], &chunks, "<f4").write(&lab, "s.zarr/v", value);
        let zones = Array::new(&["y", "x"], &[3, 4], &[2, 3], "<i8");
        zones.write(&lab, "s.zarr/zone", |at| (at[0] * at[1] % 4) as f64);
        let sql = sql.replace("TABLE", "read_zarr('$DIR/s.zarr')").replace("FILTER_HERE", "");
        assert_same(&lab, None, &sql).await.contains("latticeql_merge")
    });
}

#[tokio::test]
async fn a_key_without_dimensions_has_no_group_if_no_cell_passes() {
    let lab = Lab::new();
    Array::new(&["t"], &[80], &[8], "<f8").write(&lab, "s.zarr/v", |at| at[0] as f64);
    Array::new(&[], &[], &[], "<i8").write(&lab, "s.zarr/run", |_| 7.0);
    for (least, rows) in [(77, "7 2"), (99, "")] {
        let source = "read_zarr('$DIR/s.zarr')";
        let sql = format!("SELECT run, count(*) FROM {source} WHERE v > {least} GROUP BY run");
        assert_eq!(lab.text(&sql).await, rows);
    }
}

/// The function counts the values that it is asked for, which are few if each label is asked once.
#[test]
fn expressions_are_evaluated_on_their_own_axes() {
    let part = select(&["seen(t)", "seen(y + 1)", "seen(c)", "seen(c * y)", "seen(t * x)"][..]);
    let query = select(
        &["sum(# * b) FROM z", "count(*) FROM z WHERE # < b", "avg(a + #) FROM z GROUP BY t"][..],
    );
    for_cases(60, 0.5, (zarr_properties::setup(), part, query), async |(setup, part, query)| {
        let ((lab, _), seen) = (setup.open().await, Arc::new(AtomicUsize::new(0)));
        let counter = seen.clone();
        let count = Arc::new(move |values: &[ColumnarValue]| {
            counter.fetch_add(ColumnarValue::values_to_arrays(values)?[0].len(), Relaxed);
            Ok(values[0].clone())
        });
        let whole = DataType::Int64;
        lab.ctx.register_udf(create_udf(
            "seen",
            vec![whole.clone()],
            whole,
            Volatility::Immutable,
            count,
        ));
        let sql = format!("SELECT {}", query.replace('#', part));
        lab.rows(&sql).await;
        let asked = seen.load(Relaxed);
        assert_same(&lab, None, &sql).await;
        asked < lab.text("SELECT count(*) FROM z").await.parse().unwrap()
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
        let calls = "var(correlation), min(nullif(correlation % 3, 0)), count(*)";
        assert_same(
            &lab,
            Some(&plain),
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
