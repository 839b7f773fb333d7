//! Random joins, subqueries, points and unions give what they give with the pushdown off.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::ensemble::spelled;
use crate::stores::Array;
use crate::support::{Lab, for_cases};
use crate::{scan_properties, zarr_properties};

/// Every side has the labels `t`, `x` and `y`, in some sense, and the value `v`.
pub const STORE_SIDES: [&str; 10] = [
    "SELECT t, x, y, a v FROM z",
    "SELECT t_index t, x_index x, y, b v FROM z",
    "SELECT t_index t, x_index x, y, a v FROM z WHERE t_index > 0 AND y <> 1",
    "SELECT t_index t, y x, x_index y, c v FROM z WHERE a > 3",
    "SELECT t_index t, nullif(x, 2) x, y, coalesce(a, 1) + b v FROM z",
    "SELECT t_index t, x_index x, y, b v FROM z WHERE x_index = y",
    "SELECT t_index % 2 t, x_index x, y, avg(a) v FROM z GROUP BY 1, 2, 3",
    "SELECT 1 t, x, count(*) y, sum(b) v FROM z WHERE b % 3 > 0 GROUP BY x",
    "SELECT 0 t, min(x) x, max(y) y, avg(b) v FROM z",
    "SELECT p.t_index t, p.x_index x, p.y, p.b - q.a v FROM z p
     JOIN z q ON q.t_index = p.t_index + 1 AND q.x_index = p.x_index AND q.y = p.y",
];

pub const CORRELATOR_SIDES: [&str; 4] = [
    "SELECT mc_time t, internal1 x, internal2 y, correlation v FROM corr WHERE time = 1",
    "SELECT time t, internal2 x, blocking1 y, correlation v FROM corr WHERE mc_time < 3 AND operator1 = 1",
    "SELECT mc_time t, internal1 x, time y, correlation v FROM corr WHERE internal1 = internal2",
    "SELECT time t, internal1 x, internal2 y, avg(correlation) v FROM corr GROUP BY 1, 2, 3",
];

const SAME: [&str; 3] = ["l.t = r.t", "l.x = r.x", "l.y = r.y"];

const OTHER_CONDITIONS: [&str; 18] = [
    "abs(l.t - r.t) <= 1",
    "l.x - r.y < 1",
    "r.t - l.y >= 0.5",
    "l.v = r.x",
    "l.t = r.t + 1",
    "l.x = r.y",
    "l.y = r.x",
    "l.t = r.x + r.y",
    "l.t + l.y = r.t",
    "l.t % 2 = r.t",
    "(l.x IS NOT DISTINCT FROM r.x)",
    "l.t BETWEEN r.t - 1 AND r.t",
    "l.y <= r.x",
    "(l.t = r.t OR l.y = r.y)",
    "l.v > r.v",
    "l.t > 1",
    "r.y < 2",
    "l.y = r.v",
];

const OUTER: [&str; 8] = [
    "SELECT * FROM (#)",
    "SELECT * FROM (#)",
    "SELECT * FROM (#) WHERE lx = ry",
    "SELECT lt, ry, rv FROM (#) WHERE ly < 2 AND lt <> 1",
    "SELECT lt, lx, ly FROM (#) ORDER BY lt, lx, ly",
    "SELECT lt, count(*), count(rv), sum(lv * rv), min(rx) FROM (#) GROUP BY lt",
    "SELECT rx, ly, count(*), max(lv - rv) FROM (#) GROUP BY rx, ly",
    "SELECT count(*), avg(rv), sum(lt + rt) FROM (#)",
];

/// With repeated, missing and NULL labels.
fn small_table() -> impl Strategy<Value = String> {
    let label = || prop_oneof![8 => (0..5).prop_map(|label: i32| label.to_string()), 1 => Just("NULL".to_owned())];
    prop::collection::vec([label(), label(), label(), label()], 0..6).prop_map(|rows| {
        let rows: String = rows.iter().map(|row| format!(", ({})", row.join(", "))).collect();
        format!("SELECT * FROM (VALUES (1, 1, 1, 2){rows}) small(t, x, y, v)")
    })
}

pub fn join(sides: &'static [&'static str]) -> impl Strategy<Value = String> {
    let grid = || select(sides).prop_map(str::to_owned);
    let pair = prop_oneof![4 => (grid(), grid()), 2 => (grid(), small_table()), 1 => (small_table(), grid())];
    let conditions = (subsequence(&SAME[..], 0..=3), subsequence(&OTHER_CONDITIONS[..], 0..=2));
    let kind = select(
        &[
            "JOIN",
            "JOIN",
            "JOIN",
            ",",
            "LEFT JOIN",
            "LEFT JOIN",
            "RIGHT JOIN",
            "FULL JOIN",
            "FULL JOIN",
            "EXISTS",
            "NOT EXISTS",
        ][..],
    );
    (pair, conditions, kind, select(&OUTER[..])).prop_map(
        |((l, r), (same, others), kind, outer)| {
            let on = [vec!["true"], same, others].concat().join(" AND ");
            let both = "SELECT l.t lt, l.x lx, l.y ly, l.v lv, r.t rt, r.x rx, r.y ry, r.v rv";
            let joined = match kind {
                "," => format!("{both} FROM ({l}) l, ({r}) r WHERE {on}"),
                "EXISTS" | "NOT EXISTS" => {
                    let left = both.replace("r.", "l.");
                    format!("{left} FROM ({l}) l WHERE {kind} (SELECT 1 FROM ({r}) r WHERE {on})")
                }
                _ => format!("{both} FROM ({l}) l {kind} ({r}) r ON {on}"),
            };
            outer.replace('#', &joined)
        },
    )
}

async fn assert_same(lab: &Lab, sql: &str) -> String {
    crate::aggregate_properties::assert_same(lab, None, sql).await
}

fn is_on_grid(plan: &str) -> bool {
    plan.contains("file_type=grid") && !plan.contains("JoinExec") && !plan.contains("Subquery")
}

#[test]
fn joins_of_stores() {
    for_cases(400, 0.55, (zarr_properties::setup(), join(&STORE_SIDES)), async |(setup, sql)| {
        is_on_grid(&assert_same(&setup.open().await.0, &sql).await)
    });
}

#[test]
fn joins_of_correlators() {
    for_cases(
        100,
        0.5,
        (scan_properties::setup(), join(&CORRELATOR_SIDES)),
        async |(setup, sql)| is_on_grid(&assert_same(&setup.open(spelled).await.0, &sql).await),
    );
}

#[test]
fn subqueries() {
    let test = select(
        &[
            "t = (SELECT max(t) FROM (#))",
            "v > (SELECT avg(v) FROM (#)) AND y < (SELECT count(*) FROM (#))",
            "t IN (SELECT x FROM (#))",
            "t IN (SELECT t FROM (#) WHERE v > 20)",
            "x + y IN (SELECT v FROM (#))",
            "t NOT IN (SELECT x FROM (#))",
        ][..],
    );
    let side =
        || prop_oneof![2 => select(&STORE_SIDES[..]).prop_map(str::to_owned), 1 => small_table()];
    let cases = (zarr_properties::setup(), side(), test, side());
    for_cases(150, 0.3, cases, async |(setup, side, test, inner)| {
        let sql = format!(
            "SELECT * FROM ({side}) l WHERE {}",
            test.replace("(#)", &format!("({inner}) r"))
        );
        is_on_grid(&assert_same(&setup.open().await.0, &sql).await)
    });
}

#[test]
fn points() {
    let columns = subsequence(&["t_index", "x_index", "y", "t", "x"][..], 2..=3).prop_shuffle();
    let points = prop::collection::vec([0..3, 0..3, 0..3], 2..5);
    let outer = select(&["SELECT * FROM z", "SELECT count(*), sum(b) FROM z"][..]);
    let cases = (zarr_properties::setup(), columns, points, any::<bool>(), outer);
    for_cases(150, 0.05, cases, async |(setup, columns, points, as_tuples, outer)| {
        let spell = |point: &[i32; 3]| {
            let parts = columns.iter().zip(point);
            let part = |(name, value): (_, &i32)| {
                if as_tuples { value.to_string() } else { format!("{name} = {value}") }
            };
            format!(
                "({})",
                parts.map(part).collect::<Vec<_>>().join(if as_tuples { ", " } else { " AND " })
            )
        };
        let points: Vec<_> = points.iter().map(spell).collect();
        let filter = match as_tuples {
            true => format!("({}) IN ({})", columns.join(", "), points.join(", ")),
            false => points.join(" OR "),
        };
        assert_same(&setup.open().await.0, &format!("{outer} WHERE {filter}"))
            .await
            .contains("reindexed")
    });
}

#[test]
fn unions() {
    let branch =
        prop_oneof![4 => select(&STORE_SIDES[..]).prop_map(str::to_owned), 1 => small_table()];
    let query =
        crate::aggregate_properties::aggregate(&["t", "x", "y", "part", "t % 2"], &["v", "v * y"]);
    let cases = (zarr_properties::setup(), prop::collection::vec(branch, 2..4), query);
    for_cases(80, 0.4, cases, async |(setup, branches, query)| {
        let branches = branches
            .iter()
            .enumerate()
            .map(|(n, branch)| format!("SELECT {n} part, * FROM ({branch})"));
        let union = format!("({})", branches.collect::<Vec<_>>().join(" UNION ALL "));
        let sql = query.replace("TABLE", &union).replace("FILTER_HERE", "WHERE y <> 2");
        assert_same(&setup.open().await.0, &sql).await.contains("partial ")
    });
}

#[test]
fn steps_above_unions() {
    let branch = select(
        &[
            "SELECT t, x, y, a v FROM z",
            "SELECT t, x, y, b v FROM z WHERE t_index > 0",
            "SELECT t + 9 t, x, y, a + c v FROM z WHERE t_index < 3 AND b % 3 > 0",
            "SELECT t, x + 1 x, y, c v FROM z",
            "SELECT t % 2 t, x_index x, y, avg(a) v FROM z GROUP BY 1, 2, 3",
        ][..],
    );
    let step = select(
        &[
            "SELECT part, y, median(v) FROM # GROUP BY 1, 2",
            "SELECT t, x, count(DISTINCT v), median(v) FROM # WHERE y <> 1 GROUP BY 1, 2",
            "SELECT part, t, x, y, v, sum(v) OVER (PARTITION BY x, y ORDER BY t) FROM # ORDER BY 1, 2, 3, 4, 5, 6",
            "SELECT part, t, x, y, v, rank() OVER (PARTITION BY t, y ORDER BY v) FROM # ORDER BY 1, 2, 3, 4, 5, 6",
            "SELECT part, u.t, count(*), sum(v * b) FROM # JOIN z USING (y) GROUP BY 1, 2",
        ][..],
    );
    let cases = (zarr_properties::setup(), prop::collection::vec(branch, 2..4), step);
    for_cases(100, 0.5, cases, async |(setup, branches, step)| {
        let branches = branches
            .iter()
            .enumerate()
            .map(|(n, branch)| format!("SELECT {n} part, * FROM ({branch})"));
        let sql =
            step.replace('#', &format!("({}) u", Vec::from_iter(branches).join(" UNION ALL ")));
        let plan = assert_same(&setup.open().await.0, &sql).await;
        plan.contains("union of") && !plan.contains("UnionExec")
    });
}

/// Trying all pairs of so many positions is refused, so only a search keeps these joins on the grid.
#[tokio::test]
async fn a_band_is_found_by_searching() {
    let (lab, steps) = (Lab::new(), 20_000);
    Array::new(&["t"], &[steps], &[5000], "<f8").write(&lab, "s.zarr/v", |at| at[0] as f64);
    for (band, pairs) in [
        ("a.t BETWEEN b.t - 2 AND b.t + 2", 5 * steps - 6),
        ("abs(a.t - b.t) < 2", 3 * steps - 2),
        ("a.t - b.t <= 1.5 AND 0 < a.t - b.t", steps - 1),
        ("b.t * 0.5 >= a.t * 0.5 AND b.t - a.t < 3", 3 * steps - 3),
    ] {
        let sql = format!("SELECT count(b.v) FROM '$DIR/s.zarr' a JOIN '$DIR/s.zarr' b ON {band}");
        assert!(is_on_grid(&lab.plan(&sql).await), "{band}");
        assert_eq!(lab.text(&sql).await, pairs.to_string(), "{band}");
    }
}

/// A join on a value stays DataFusion's, and its other key prunes.
#[test]
fn dynamic_filters() {
    let key = select(&["t", "x", "y", "t_index"][..]);
    for_cases(
        60,
        0.1,
        (zarr_properties::setup(), key, small_table()),
        async |(setup, key, small)| {
            let (lab, _) = setup.open().await;
            let sql = format!(
                "SELECT z.* FROM ({small}) r JOIN z ON z.{key} = r.t AND random() < 2 + z.b + r.x"
            );
            lab.rows("SET latticeql.cache_bytes = 0").await;
            let pruned = crate::joins::chunks_read(&lab, &sql).await;
            assert_same(&lab, &sql).await;
            lab.rows("SET latticeql.pushdown = false").await;
            pruned < crate::joins::chunks_read(&lab, &sql).await
        },
    );
}
