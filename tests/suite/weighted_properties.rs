//! Weighted statistics and a host's functions of series give on a grid what they give on rows, and what plain SQL does.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use latticeql::arrays::SeriesFunction;
use latticeql::datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use latticeql::datafusion::arrow::datatypes::{DataType, Int64Type};
use latticeql::datafusion::common::{Result, ScalarValue};
use latticeql::datafusion::logical_expr::ColumnarValue;
use proptest::sample::select;

use crate::aggregate_properties::assert_same;
use crate::series_properties::{FILTERS, FRAMES, WINDOWS};
use crate::support::{Lab, assert_same_rows, for_cases};
use crate::zarr_properties::setup;

const WEIGHTS: [&str; 4] = ["c + 3", "b % 3", "nullif(y, 1) + 0.5", "CAST(a AS REAL)"];
const KEYS: [&str; 6] = ["y", "t, x", "x_index / 2, y", "t % 2", "b % 3", "y, a > 40"];
const CALLS: [&str; 3] =
    ["weighted_avg(a, #)", "weighted_stddev(a, #)", "weighted_corr(a, b % 7, #)"];

#[test]
fn means_and_deviations_are_those_of_plain_sums() {
    let cases = (setup(), select(&WEIGHTS[..]), select(&KEYS[..]), select(&FILTERS[..]));
    for_cases(60, 0.6, cases, async |(setup, w, keys, filter)| {
        let ((lab, plain), rest) =
            (setup.open().await, format!("FROM z {filter} GROUP BY {keys} ORDER BY {keys}"));
        let mean = |x| {
            format!("sum({x} * CAST({w} AS DOUBLE)) / nullif(sum(CAST({w} AS DOUBLE) + 0 * a), 0)")
        };
        let (first, second) = (mean("a"), mean("a * a"));
        let sql =
            format!("SELECT weighted_avg(a, {w}), 1000 + power(weighted_stddev(a, {w}), 2) {rest}");
        let sums =
            plain.sql(&format!("SELECT {first}, 1000 + {second} - power({first}, 2) {rest}")).await;
        assert_same_rows(
            &sql,
            &lab.batches(&sql).await.unwrap(),
            &sums.unwrap().collect().await.unwrap(),
        );
        let plan = assert_same(&lab, None, &sql).await;
        plan.contains("groups ") && !plan.contains("on_rows_because")
    });
}

#[test]
fn the_branches_of_a_union_are_reduced_apart() {
    let cases = (setup(), select(&CALLS[..]), select(&WEIGHTS[..]), select(&KEYS[..4]));
    for_cases(40, 0.6, cases, async |(setup, call, weight, keys)| {
        let both = "SELECT * FROM z UNION ALL SELECT * FROM z WHERE y > 0 AND t_index <> 1";
        let call = call.replace('#', weight);
        let sql = format!("SELECT 1 + {call} FROM ({both}) GROUP BY {keys} ORDER BY {keys}");
        assert_same(&setup.open().await.0, None, &sql).await.contains("latticeql_merge_weighted")
    });
}

#[test]
fn weighted_windows() {
    let window = (select(&WINDOWS[..]), select(&FRAMES[..]), select(&FILTERS[..]));
    let cases = (setup(), select(&CALLS[..]), select(&WEIGHTS[..]), window);
    for_cases(80, 0.5, cases, async |(setup, call, weight, (window, frame, filter))| {
        let (call, window) = (call.replace('#', weight), window.replace('~', ", b"));
        let sql =
            format!("SELECT b, 2 + {call} OVER ({window} {frame}) FROM z {filter} ORDER BY b");
        assert_same(&setup.open().await.0, None, &sql).await.contains("window on series")
    });
}

/// For each value, a checksum of its series up to there, which depends on their order and on the second argument.
fn checksums(arguments: &[ColumnarValue], length: usize) -> Vec<i64> {
    let [ColumnarValue::Array(values), ColumnarValue::Scalar(ScalarValue::Int64(Some(base)))] =
        arguments
    else {
        panic!("{arguments:?}");
    };
    let add = |sum: &mut i64, value: &i64| {
        *sum = (*sum * base + value) % 1009;
        Some(*sum)
    };
    let series = values.as_primitive::<Int64Type>().values().chunks(length);
    series.flat_map(|series| series.iter().scan(0, add)).collect()
}

/// Registers `checksum` and `running_checksum`, and gives the most series that one call has had.
fn register_checksums(lab: &Lab) -> Arc<AtomicUsize> {
    let most = Arc::new(AtomicUsize::new(0));
    let function = |name: &str, is_running: bool| {
        let most = most.clone();
        let call =
            move |arguments: &[ColumnarValue], [series, length]: [usize; 2]| -> Result<ArrayRef> {
                most.fetch_max(series, Ordering::Relaxed);
                let step = if is_running { 1 } else { length };
                let sums = checksums(arguments, length).into_iter().skip(step - 1).step_by(step);
                Ok(Arc::new(Int64Array::from_iter_values(sums)))
            };
        SeriesFunction::new(name, DataType::Int64, call)
    };
    lab.ctx.register_udaf(function("checksum", false).into_aggregate());
    lab.ctx.register_udwf(function("running_checksum", true).into_window());
    most
}

#[test]
fn a_hosts_aggregate_gets_many_groups_in_their_order() {
    let orders = [
        ("x_index, y", "t_index"),
        ("x_index, y", "t DESC, b"),
        ("y", "t_index, b"),
        ("y, b % 3", "a, b"),
        ("t_index, y", "x_index"),
    ];
    let cases = (
        setup(),
        select(orders.to_vec()),
        select(&FILTERS[..]),
        select(&["", "FILTER (WHERE c < 0)"][..]),
    );
    for_cases(80, 0.4, cases, async |(setup, (keys, order), filter, option)| {
        let (lab, _) = setup.open().await;
        let most = register_checksums(&lab);
        let call = format!("checksum(b, 7 ORDER BY {order}) {option}");
        assert_same(
            &lab,
            None,
            &format!("SELECT {call}, avg(a) FROM z {filter} GROUP BY {keys} ORDER BY {keys}"),
        )
        .await;
        most.load(Ordering::Relaxed) > 1
    });
}

#[test]
fn a_hosts_window_gets_many_partitions() {
    for_cases(
        60,
        0.4,
        (setup(), select(&WINDOWS[..]), select(&FILTERS[..])),
        async |(setup, window, filter)| {
            let (lab, _) = setup.open().await;
            let (most, window) = (register_checksums(&lab), window.replace('~', ", b"));
            assert_same(
                &lab,
                None,
                &format!(
                    "SELECT b, running_checksum(b, 7) OVER ({window}) FROM z {filter} ORDER BY b"
                ),
            )
            .await;
            most.load(Ordering::Relaxed) > 1
        },
    );
}
