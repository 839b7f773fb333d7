//! Random window functions give what they give with the pushdown off, and on an in-memory table.

use proptest::prelude::*;
use proptest::sample::select;

use crate::aggregate_properties::{NOT_FINITE, assert_same};
use crate::support::for_cases;
use crate::zarr_properties;

/// The label and the position of each axis.
const AXES: [(&str, &str); 3] = [("t", "t_index"), ("x", "x_index"), ("y", "y")];

const SOURCES: [&str; 8] = [
    "z",
    "(SELECT * FROM z WHERE c > 0)",
    "z",
    "z",
    "(SELECT * FROM z WHERE t_index <> 1 AND y < 4)",
    "(SELECT * FROM z WHERE b % 3 > 0)",
    "(SELECT * REPLACE (a - avg(a) OVER (PARTITION BY y, t_index, x_index / 2) / 2 AS a) FROM z)",
    "(SELECT t, x, y / 2 y, t_index, x_index, max(a) a, sum(b) b, min(c) c FROM z GROUP BY 1, 2, 3, 4, 5)",
];

const OUTER: [&str; 6] = [
    "SELECT * FROM (#) ORDER BY 1, 2, 3",
    "SELECT * FROM (#) ORDER BY 1, 2, 3",
    "SELECT * FROM (#) WHERE t_index IN (0, 3, 4, 9) AND y > 0 ORDER BY 1, 2, 3",
    "SELECT * FROM (#) WHERE x_index = y ORDER BY 1, 2, 3",
    "SELECT * FROM (#) WHERE w0 IS NOT NULL AND x_index <> 1 ORDER BY 1, 2, 3",
    "SELECT t_index % 2, y, count(w0), sum(w0) FROM (#) GROUP BY 1, 2 ORDER BY 1, 2",
];

fn frame() -> impl Strategy<Value = String> {
    let bounds = [
        "UNBOUNDED PRECEDING",
        "3 PRECEDING",
        "1 PRECEDING",
        "CURRENT ROW",
        "1 FOLLOWING",
        "2 FOLLOWING",
        "UNBOUNDED FOLLOWING",
    ];
    (select(&["ROWS", "ROWS", "RANGE", "GROUPS"][..]), 0..6_usize, 1..7_usize).prop_map(
        move |(units, start, end)| {
            format!("{units} BETWEEN {} AND {}", bounds[start], bounds[end.max(start)])
        },
    )
}

/// With `#` for the argument.
fn function() -> impl Strategy<Value = &'static str> {
    let aggregates = [
        "sum(#)",
        "avg(#)",
        "min(#)",
        "max(#)",
        "count(#)",
        "count(*)",
        "var(#)",
        "stddev_pop(#)",
        "sum(#) FILTER (WHERE b % 2 = 0)",
    ];
    let of_rows = [
        "lag(#)",
        "lead(#, 2)",
        "lag(#, -1, 7)",
        "lag(#, 0)",
        "first_value(#)",
        "last_value(#)",
        "nth_value(#, 2)",
        "row_number()",
        "rank()",
        "dense_rank()",
    ];
    prop_oneof![3 => select(aggregates.to_vec()), 2 => select(of_rows.to_vec())]
}

/// Peers are told apart by their position wherever their order would show.
fn call() -> impl Strategy<Value = String> {
    let argument = select(&["a", "a", "b", "c", "a * y", "t", "CAST(a AS REAL)", NOT_FINITE][..]);
    let direction = select(&["", "", "DESC"][..]);
    let shape = (select(&[0, 0, 0, 1, 2][..]), 0..8, direction, frame());
    (function(), argument, shape).prop_map(
        |(function, argument, (along, odd, direction, frame))| {
            let (label, position): (&str, &str) = AXES[along];
            let others = AXES.iter().filter(|(other, _)| *other != label);
            let mut keys: Vec<_> =
                others.map(|axis| if odd == 0 { axis.0 } else { axis.1 }.to_owned()).collect();
            keys.extend((odd == 1).then(|| format!("{position} % 2")));
            let takes_a_row =
                ["lag", "lead", "_value", "row_"].iter().any(|name| function.contains(name));
            let order = match takes_a_row || frame.starts_with("ROWS") {
                true => format!("{label} {direction}, t_index, x_index, y {}", as_rows(&frame)),
                false => format!("{label} {direction} {frame}"),
            };
            let order =
                if odd == 0 { order } else { order.replace("t_index, x_index, y", position) };
            let order =
                if odd == 2 && !takes_a_row { String::new() } else { format!("ORDER BY {order}") };
            format!(
                "{} OVER (PARTITION BY {} {order})",
                function.replace('#', argument),
                keys.join(", ")
            )
        },
    )
}

fn as_rows(frame: &str) -> String {
    frame.replace("RANGE", "ROWS").replace("GROUPS", "ROWS")
}

pub fn query() -> impl Strategy<Value = String> {
    let calls = prop::collection::vec(call(), 1..3);
    (calls, select(&SOURCES[..]), select(&OUTER[..])).prop_map(|(calls, source, outer)| {
        let calls: String =
            calls.iter().enumerate().map(|(n, call)| format!(", {call} w{n}")).collect();
        outer.replace('#', &format!("SELECT t_index, x_index, y{calls} FROM {source} s"))
    })
}

#[test]
fn on_stores() {
    for_cases(400, 0.5, (zarr_properties::setup(), query()), async |(setup, sql)| {
        let (lab, plain) = setup.open().await;
        // DataFusion's own frames keep a NaN, and their variance drifts.
        let is_sound = !["NaN", "var(", "stddev"].iter().any(|word| sql.contains(word));
        let plan = assert_same(&lab, is_sound.then_some(&plain), &sql).await;
        plan.contains("file_type=grid") && !plan.contains("WindowAggExec")
    });
}
