//! Every window function and aggregate that DataFusion registers gives on series what it gives on rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use latticeql::datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use latticeql::datafusion::arrow::datatypes::{DataType, Int64Type};
use latticeql::datafusion::common::Result;
use latticeql::datafusion::logical_expr::{PartitionEvaluator, Volatility, create_udwf};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::aggregate_properties::{NOT_FINITE, assert_same};
use crate::support::{Lab, assert_same_rows, block_on, for_cases, seeded};
use crate::zarr_properties;

/// A function is called with those of these that it takes. `a` has NULLs, and `b` differs in every cell.
const ARGUMENTS: [&str; 11] = [
    "",
    "a",
    "nullif(b % 4, 1)",
    "a > 40",
    "a, 2",
    "a, 1, c",
    "3",
    "a, 0.25",
    "a, c + y",
    "a, 1, 0.5",
    "concat(c), '-'",
];

/// With `~` for more keys, which tell all rows apart.
pub const WINDOWS: [&str; 10] = [
    "PARTITION BY x_index, y ORDER BY a DESC~",
    "PARTITION BY x_index, y ORDER BY b % 3, a NULLS FIRST~",
    "PARTITION BY t_index ORDER BY x, y / 2~",
    "PARTITION BY x_index, y ORDER BY t~",
    "PARTITION BY y, t_index / 2 ORDER BY CAST(a AS REAL)~",
    "PARTITION BY y, b % 3 ORDER BY t DESC~",
    "PARTITION BY c ORDER BY concat(b % 7) DESC~",
    "PARTITION BY a IS NULL, x ORDER BY t + y~",
    "PARTITION BY t % 2, y ORDER BY nullif(x, 2) DESC NULLS LAST~",
    "ORDER BY b % 5~",
];

pub const FRAMES: [&str; 7] = [
    "",
    "ROWS 2 PRECEDING",
    "ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
    "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING",
    "GROUPS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
    "RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
];

pub const FILTERS: [&str; 4] = ["", "", "WHERE b % 5 > 0", "WHERE a > 3 AND y <> 1"];

const KEYS: [&str; 6] = [
    "y, b % 3",
    "x_index, y, a > 40",
    "t, floor(a / 9)",
    "t_index / 2, y, concat(b % 2)",
    "x, t + y",
    "y, a",
];

/// Whether a function's result depends on the order of rows that are peers.
fn tells_peers_apart(function: &str) -> bool {
    ["row_number", "ntile", "lag", "lead", "_value", "_agg", "approx_", "arg_"]
        .iter()
        .any(|word| function.contains(word))
}

fn names<F>(
    functions: &std::collections::HashMap<String, Arc<F>>,
    name: impl Fn(&F) -> &str,
) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(
        functions.values().map(|function| name(function).to_owned()),
    ))
}

/// Runs each function in a few random queries, with each list of arguments that it takes on rows. Each must have run
/// on series.
fn check_each<S: Strategy>(
    functions: Vec<String>,
    shapes: S,
    query: impl Fn(&str, &str, &S::Value) -> String,
) {
    let mut runner = TestRunner::new(seeded(3));
    let rounds = runner.config().cases;
    for function in functions {
        let (mut ran, mut round) = (0, 0);
        while round < rounds || ran == 0 && round < 20 {
            let setup = zarr_properties::setup().new_tree(&mut runner).unwrap().current();
            block_on(async {
                let (lab, _) = setup.open().await;
                for arguments in ARGUMENTS {
                    let sql = query(
                        &function,
                        arguments,
                        &shapes.new_tree(&mut runner).unwrap().current(),
                    );
                    lab.rows("SET latticeql.pushdown = false").await;
                    // Without rows, DataFusion does not find out that it cannot run a call.
                    let has_rows = |batches: &Vec<RecordBatch>| {
                        batches.iter().any(|batch| batch.num_rows() > 0)
                    };
                    let Some(on_rows) = lab.batches(&sql).await.ok().filter(has_rows) else {
                        continue;
                    };
                    lab.rows("SET latticeql.pushdown = true").await;
                    let ours =
                        lab.batches(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
                    assert_same_rows(&sql, &ours, &on_rows);
                    let plan = lab.plan(&sql).await;
                    ran += usize::from(
                        plan.contains("series along") && !plan.contains("on_rows_because"),
                    );
                }
            });
            round += 1;
        }
        assert!(ran > 0, "{function} never ran on series");
    }
}

fn window_query(function: &str, arguments: &str, shape: &(&str, &str, &str, &str)) -> String {
    let (window, frame, filter, option) = *shape;
    let is_total = tells_peers_apart(function) || frame.starts_with("ROWS");
    let window = window.replace('~', if is_total { ", b" } else { "" });
    format!(
        "SELECT b, {function}({arguments}) {option} OVER ({window} {frame}) FROM z {filter} ORDER BY b"
    )
}

#[test]
fn every_window_function() {
    let functions = names(Lab::new().ctx.state().window_functions(), |function| function.name());
    let shapes = (
        select(&WINDOWS[..]),
        select(&FRAMES[..]),
        select(&FILTERS[..]),
        select(&["", "IGNORE NULLS"][..]),
    );
    check_each([functions.clone(), functions].concat(), shapes, window_query);
}

/// Without `grouping`, which is no function of values, and our own, which no statement calls.
fn aggregates() -> Vec<String> {
    let mut functions = names(
        latticeql::datafusion::prelude::SessionContext::new().state().aggregate_functions(),
        |function| function.name(),
    );
    functions.retain(|function| function != "grouping");
    functions
}

#[test]
fn every_aggregate_as_a_window() {
    let options = select(&["", "", "FILTER (WHERE b % 2 = 0)"][..]);
    let mut functions = aggregates();
    // As windows, these names are those of window functions.
    functions.retain(|function| {
        !["first_value", "last_value", "nth_value"].contains(&function.as_str())
    });
    check_each(
        functions,
        (select(&WINDOWS[..]), select(&FRAMES[..]), select(&FILTERS[..]), options),
        window_query,
    );
}

#[test]
fn every_aggregate_by_axes_and_values() {
    let shapes = (select(&KEYS[..]), select(&FILTERS[..]), select(&["", "", "DISTINCT"][..]));
    check_each(aggregates(), shapes, |function, arguments, (keys, filter, distinct)| {
        let call = match tells_peers_apart(function) && !function.contains("approx_") {
            true => format!("{function}({arguments} ORDER BY b)"),
            false => format!("{function}({distinct} {arguments})"),
        };
        format!("SELECT {keys}, {call}, count(*) FROM z {filter} GROUP BY {keys} ORDER BY {keys}")
    });
}

/// Windows with kernels, among other steps.
pub fn query() -> impl Strategy<Value = String> {
    let calls = [
        "row_number()",
        "rank()",
        "dense_rank()",
        "lag(#, 2) IGNORE NULLS",
        "lead(#, 1, 7)",
        "last_value(#) IGNORE NULLS",
        "nth_value(#, 2)",
        "sum(#)",
        "avg(#) FILTER (WHERE c < 0)",
        "min(#)",
        "stddev(#)",
        "median(#)",
    ];
    let outer = [
        "SELECT b, w FROM (#) ORDER BY b",
        "SELECT b, w FROM (#) WHERE w <= 2 ORDER BY b",
        "SELECT b, w FROM (#) WHERE w = 1 AND t_index IN (0, 3, 4) ORDER BY b",
        "SELECT b, w FROM (#) WHERE x_index = y ORDER BY b",
        "SELECT y, count(w), max(w) FROM (#) GROUP BY 1 ORDER BY 1",
        "SELECT b, w, lag(w) OVER (PARTITION BY t_index, x_index ORDER BY y) FROM (#) ORDER BY b",
        "SELECT b, w, s FROM (#) l JOIN (SELECT y, sum(a) s FROM z GROUP BY y) r USING (y) ORDER BY b",
    ];
    let argument = select(&["a", "b", "CAST(a AS REAL)", NOT_FINITE][..]);
    let shape = (select(&WINDOWS[..]), select(&FRAMES[..]), select(&FILTERS[..]));
    (select(calls.to_vec()), argument, shape, select(outer.to_vec())).prop_map(|(call, argument, (window, frame, filter), outer)| {
        let is_total = tells_peers_apart(call) || frame.starts_with("ROWS");
        let (call, window) = (call.replace('#', argument), window.replace('~', if is_total { ", b" } else { "" }));
        outer.replace('#', &format!("SELECT t_index, x_index, y, b, {call} OVER ({window} {frame}) w FROM z {filter}"))
    })
}

#[test]
fn windows_among_other_steps() {
    for_cases(300, 0.5, (zarr_properties::setup(), query()), async |(setup, sql)| {
        assert_same(&setup.open().await.0, None, &sql).await.contains("series along")
    });
}

#[test]
fn frames_that_are_measured_in_values() {
    let call = select(&["sum(a)", "median(a)", "count(*)", "bit_or(b)"][..]);
    let key = select(&["a", "b % 7 DESC", "t", "x + y"][..]);
    let cases = (zarr_properties::setup(), call, key, select(&FILTERS[..]));
    for_cases(60, 0.6, cases, async |(setup, call, key, filter)| {
        let frame = if call == "bit_or(b)" { "UNBOUNDED PRECEDING" } else { "3 PRECEDING" };
        let window = format!("PARTITION BY y ORDER BY {key} RANGE BETWEEN {frame} AND 1 FOLLOWING");
        let sql = format!("SELECT b, {call} OVER ({window}) FROM z {filter} ORDER BY b");
        assert_same(&setup.open().await.0, None, &sql).await.contains("series along")
    });
}

#[test]
fn only_the_first_ranks_are_sorted() {
    let call = select(&["row_number() OVER (#, b)", "rank() OVER (#)"][..]);
    let test = select(&["n <= 2", "n < 4", "n = 1", "3 >= n", "n <= 0"][..]);
    let cases = (
        zarr_properties::setup(),
        call,
        select(&["a DESC", "b % 3", "b % 2, a"][..]),
        test,
        select(&FILTERS[..]),
    );
    for_cases(80, 0.7, cases, async |(setup, call, order, test, filter)| {
        let call = call.replace('#', &format!("PARTITION BY y ORDER BY {order}"));
        let sql = format!(
            "SELECT b, n FROM (SELECT b, {call} n FROM z {filter}) WHERE {test} ORDER BY b"
        );
        assert_same(&setup.open().await.0, None, &sql).await.contains("ranks in series")
    });
}

#[test]
fn distinct_calls_beside_others() {
    let call = select(
        &["count(DISTINCT #)", "sum(DISTINCT #)", "avg(DISTINCT #) FILTER (WHERE c < 0)"][..],
    );
    let argument =
        select(&["b % 4", "floor(a / 30)", "CASE WHEN b % 2 = 0 THEN 0.0 * (c + 0.5) END"][..]);
    let cases = (
        zarr_properties::setup(),
        call,
        argument,
        select(&["y", "t, x", "t_index / 2"][..]),
        select(&FILTERS[..]),
    );
    for_cases(80, 0.7, cases, async |(setup, call, argument, keys, filter)| {
        let call = call.replace('#', argument);
        let sql = format!(
            "SELECT {keys}, {call}, avg(a) FROM z {filter} GROUP BY {keys} ORDER BY {keys}"
        );
        assert_same(&setup.open().await.0, None, &sql).await.contains("groups in series")
    });
}

/// Gives each row the sum of its value and the last one of its partition.
#[derive(Debug)]
struct PlusLast;

impl PartitionEvaluator for PlusLast {
    fn evaluate_all(&mut self, arguments: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let values = arguments[0].as_primitive::<Int64Type>().values();
        Ok(Arc::new(Int64Array::from_iter_values(
            values.iter().map(|value| value + values[rows - 1]),
        )))
    }
}

#[test]
fn a_hosts_window_function() {
    let cases = (zarr_properties::setup(), select(&WINDOWS[..]), select(&FILTERS[..]));
    for_cases(30, 0.7, cases, async |(setup, window, filter)| {
        let (lab, _) = setup.open().await;
        let evaluator = Arc::new(|| Ok(Box::new(PlusLast) as Box<dyn PartitionEvaluator>));
        let (whole, immutable) = (DataType::Int64, Volatility::Immutable);
        lab.ctx.register_udwf(create_udwf(
            "plus_last",
            whole.clone(),
            Arc::new(whole),
            immutable,
            evaluator,
        ));
        let sql = format!(
            "SELECT b, plus_last(b) OVER ({}) FROM z {filter} ORDER BY b",
            window.replace('~', ", b")
        );
        assert_same(&lab, None, &sql).await.contains("window on series")
    });
}
