//! Sums of products over a join give as products of matrices what they give on rows.

use proptest::prelude::*;
use proptest::sample::select;

use crate::aggregate_properties::assert_same;
use crate::stores::Array;
use crate::support::{Lab, for_cases};

/// `s` has `v` with NULLs, `u` without, `p` with a few infinities, and `level`, which is constant where `v` is not NULL.
async fn lab(chunks: [usize; 3], partitions: usize) -> Lab {
    let lab = Lab::with(partitions, 100);
    let noise = |at: &[usize]| {
        ((at[0] * 31 + at[1] * 17 + at[2] * at[2] * 7 + at[0] * at[1]) % 23) as f64 / 4.0
    };
    let is_missing = |at: &[usize]| at[1] == 2 || (at[0] + 2 * at[1] + 3 * at[2]).is_multiple_of(7);
    let array = |dtype| Array::new(&["t", "y", "x"], &[9, 7, 8], &chunks, dtype);
    array("<f4").write(&lab, "s.zarr/v", |at| if is_missing(at) { f64::NAN } else { noise(at) });
    array("<f8").write(&lab, "s.zarr/u", |at| 300.0 + noise(at));
    array("<f8")
        .write(&lab, "s.zarr/p", |at| if at[1] + at[2] == 0 { f64::INFINITY } else { noise(at) });
    array("<f8").write(&lab, "s.zarr/level", |at| if is_missing(at) { 9.0 } else { 0.1 });
    lab.rows("CREATE EXTERNAL TABLE s STORED AS ZARR LOCATION '$DIR/s.zarr'").await;
    lab
}

fn setup() -> impl Strategy<Value = ([usize; 3], usize)> {
    (prop::array::uniform3(2..10_usize), 1..4_usize)
}

#[test]
fn dense() {
    let call = select(
        &[
            "sum(a.# * b.@)",
            "avg(a.# * b.@ * cos(a.y)), count(*)",
            "count(a.# * b.@), avg(a.#), avg(b.@)",
            "sum(2 * (a.# - 1) * b.@) FILTER (WHERE b.u > 301)",
            "covar_samp(a.#, b.@)",
            "corr(a.#, b.@), regr_slope(a.#, b.@), regr_count(a.#, b.@)",
        ][..],
    );
    let shape = select(
        &[
            ("a.t = b.t AND a.x = b.x", "a.y, b.y"),
            ("a.t = b.t AND a.x = b.x", "b.y, a.t % 2, a.y"),
            ("a.t + 1 = b.t AND a.x = b.x AND a.v > 1", "a.y, b.y, a.t"),
            ("a.y = b.y AND a.x = b.x AND b.t <> 3", "a.t, b.t"),
            ("a.t = b.t", "a.y, a.x, b.x"),
            ("a.t = b.t", "a.y, b.y, abs(a.x - b.x)"),
        ][..],
    );
    let variable = || select(&["v", "v", "u", "u", "p", "level"][..]);
    for_cases(
        150,
        0.7,
        (setup(), call, shape, variable(), variable()),
        async |((chunks, partitions), call, (on, keys), first, second)| {
            // DataFusion's own moments of an infinity depend on the order of the rows.
            let finite = |name| {
                if call.contains("co") && !call.contains("count(a.# *") && name == "p" {
                    "u"
                } else {
                    name
                }
            };
            let call = call.replace('#', finite(first)).replace('@', finite(second));
            let sql = format!(
                "SELECT {keys}, {call} FROM s a JOIN s b ON {on} GROUP BY {keys} ORDER BY {keys}"
            );
            assert_same(&lab(chunks, partitions).await, None, &sql)
                .await
                .contains("matrix products")
        },
    );
}

#[test]
fn sparse() {
    let weights = "(SELECT value % 7 y, value * 3 % 8 x, value % 5 region, value / 8.0 - 1 weight FROM range(40)) a";
    let shape = select(vec![
        (
            "s a JOIN s b ON a.t = b.t AND abs(a.y - b.y) <= 1 AND abs(a.x - b.x) <= 1".to_owned(),
            "a.t, a.y, a.x",
            "1.0",
        ),
        (
            "s a JOIN s b ON a.t = b.t AND abs(a.y - b.y) <= 2 AND abs(a.x - b.x) <= 1".to_owned(),
            "a.y, a.x",
            "exp(-(a.y - b.y) * (a.x - b.x) / 2.0)",
        ),
        (
            "s a JOIN s b ON b.t BETWEEN a.t - 2 AND a.t AND a.y = b.y AND a.x = b.x".to_owned(),
            "a.t, a.y / 2, a.x",
            "(1.0 + a.t - b.t) * a.x",
        ),
        (format!("{weights} JOIN s b USING (y, x)"), "t, region", "weight"),
        (format!("{weights} JOIN s b USING (y, x)"), "t / 4, region", "weight * cos(t)"),
    ]);
    let call =
        select(&["sum(b.# * @)", "avg(b.# * @), count(b.#)", "sum(b.# * @), sum(@), count(*)"][..]);
    let (variable, filter) =
        (select(&["v", "u", "p"][..]), select(&["", "", "WHERE b.u > 302", "WHERE b.t > 2"][..]));
    for_cases(
        120,
        0.7,
        (setup(), shape, call, variable, filter),
        async |((chunks, partitions), (from, keys, weight), call, variable, filter)| {
            let call = call.replace('#', variable).replace('@', weight);
            let sql = format!(
                "SELECT {keys}, {call} FROM {from} {filter} GROUP BY {keys} ORDER BY {keys}"
            );
            assert_same(&lab(chunks, partitions).await, None, &sql)
                .await
                .contains("sparse products")
        },
    );
}
