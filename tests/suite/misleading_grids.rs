//! Everyday work on grids that would give a believable wrong number: it is warned of, or refused.

use serde_json::{Value, json};

use crate::stores::{Array, coordinate, write_series};
use crate::support::{Lab, assert_has, check_warnings};

fn series(lab: &Lab, store: &str, dim: &'static str, units: &str, labels: &[f64]) {
    coordinate(lab, store, dim, "<f4", json!({}), labels);
    let values = Array::new(&[dim], &[labels.len()], &[2], "<f8");
    values.with(Value::Null, json!({"units": units})).write(lab, &format!("{store}/v"), |_| 1.0);
}

fn days(lab: &Lab, store: &str, days: &[f64]) {
    coordinate(lab, store, "time", "<i8", json!({"units": "days since 2024-01-01"}), days);
    Array::new(&["time"], &[days.len()], &[2], "<f8")
        .write(lab, &format!("{store}/v"), |at| days[at[0]]);
}

#[test]
fn integers_that_are_no_numbers_to_divide_or_raise() {
    let lab = Lab::new();
    write_series(&lab);
    check_warnings(
        &lab,
        &[
            ("SELECT (a - b) / (a + b) FROM 'bands.zarr'", &["'a'", "cut to a whole number"]),
            ("SELECT sum(a) / sum(b) FROM 'bands.zarr'", &["cut to a whole number"]),
            ("SELECT a / 10, x / 2, a::DOUBLE / b, a / z FROM 'bands.zarr'", &[]),
            ("SELECT a ^ 2 FROM 'bands.zarr'", &["'a'", "XOR"]),
            ("SELECT z ^ 2, x ^ 2, a ^ 0.5, a XOR 2 FROM 'bands.zarr'", &[]),
            ("SELECT a >> 3 & 1 FROM 'bands.zarr'", &["a >> (3 & 1)"]),
            ("SELECT (a >> 3) & 1, a & (1 << 3) FROM 'bands.zarr'", &[]),
        ],
    );
}

#[test]
fn rows_that_are_copies_along_an_unrelated_axis() {
    let lab = Lab::new();
    Array::new(&["time"], &[3], &[3], "<f8").write(&lab, "s.zarr/hot", |at| at[0] as f64);
    Array::new(&["time", "ts"], &[3, 4], &[3, 4], "<f8").write(&lab, "s.zarr/other", |_| 0.0);
    let advice = ["'hot' does not depend on ts", "4 times"];
    check_warnings(
        &lab,
        &[
            ("SELECT count(*) FROM 's.zarr' WHERE hot > 0", &advice),
            ("SELECT count(*) FILTER (WHERE hot > 0) FROM 's.zarr'", &advice),
            ("SELECT hot - lag(hot) OVER (ORDER BY time) FROM 's.zarr'", &advice),
            ("SELECT avg(hot) OVER (ORDER BY time ROWS 1 PRECEDING) FROM 's.zarr'", &advice),
            ("SELECT count(*) FROM 's.zarr' WHERE hot > 0 AND ts = 0", &[]),
            ("SELECT count(*), max(other) FROM 's.zarr' WHERE hot > 0", &[]),
            ("SELECT lag(hot) OVER (PARTITION BY ts ORDER BY time) FROM 's.zarr'", &[]),
            ("SELECT count(*) FROM (SELECT DISTINCT time FROM 's.zarr' WHERE hot > 0)", &[]),
            ("SELECT count(*), max(time) FROM 's.zarr'", &[]),
        ],
    );
}

#[test]
fn joins_that_lose_labels_or_mix_units() {
    let lab = Lab::new();
    series(&lab, "a.zarr", "lat", "K", &[-60.1, 0.0, 60.1]);
    series(&lab, "rounded.zarr", "lat", "kelvin", &[-60.100_01, 0.0, 60.1]);
    series(&lab, "finer.zarr", "lat", "degC", &[-60.1, -30.0, 0.0, 30.0]);
    for (store, calendar) in [("noleap.zarr", "noleap"), ("360.zarr", "360_day")] {
        let attributes = json!({"units": "days since 2001-02-27", "calendar": calendar});
        coordinate(&lab, store, "time", "<i8", attributes, &[0.0, 1.0, 2.0, 3.0, 4.0]);
    }
    let calendars = "FROM 'noleap.zarr' a JOIN '360.zarr' b";
    check_warnings(
        &lab,
        &[
            (
                "SELECT a.v - b.v FROM 'a.zarr' a JOIN 'rounded.zarr' b USING (lat)",
                &["loses 1 of the 3"],
            ),
            (
                "SELECT a.v - b.v FROM 'a.zarr' a JOIN 'rounded.zarr' b ON round(a.lat, 3) = round(b.lat, 3)",
                &[],
            ),
            (
                "SELECT a.v - b.v FROM 'a.zarr' a JOIN 'finer.zarr' b USING (lat)",
                &["'K'", "'degC'"],
            ),
            ("SELECT avg(a.v) > max(b.v) FROM 'a.zarr' a, 'finer.zarr' b", &["'K'", "'degC'"]),
            ("SELECT v FROM 'a.zarr' UNION ALL SELECT v FROM 'finer.zarr'", &["'K'", "'degC'"]),
            ("SELECT a.v - (b.v + 273.15) FROM 'a.zarr' a JOIN 'finer.zarr' b USING (lat)", &[]),
            (
                &format!("SELECT count(*) {calendars} USING (time)"),
                &["calendars noleap and 360_day"],
            ),
            (
                &format!(
                    "SELECT 1 {calendars} ON date_trunc('month', a.time) = date_trunc('month', b.time)"
                ),
                &[],
            ),
        ],
    );
}

#[tokio::test]
async fn an_append_catches_up_and_keeps_time_in_order() {
    let lab = Lab::in_session(2, 8192);
    days(&lab, "s.zarr", &[0.0, 2.0]);
    days(&lab, "late.zarr", &[1.0]);
    days(&lab, "new.zarr", &[4.0, 3.0, 2.0]);
    days(&lab, "falling.zarr", &[6.0, 5.0]);
    lab.rows("CREATE EXTERNAL TABLE s STORED AS ZARR LOCATION '$DIR/s.zarr'").await;
    let error = lab.error("INSERT INTO s SELECT * FROM '$DIR/late.zarr'").await;
    assert_has(&error, &["s.zarr", "2024-01-02", "out of order"]);
    let catch_up =
        "INSERT INTO s SELECT * FROM '$DIR/new.zarr' WHERE time > (SELECT max(time) FROM s)";
    assert_eq!([lab.text(catch_up).await, lab.text(catch_up).await], ["2", "0"]);
    lab.rows("INSERT INTO s SELECT * FROM '$DIR/falling.zarr'").await;
    let stored = lab
        .rows("SELECT v FROM read_zarr('$DIR/s.zarr', indices => true) ORDER BY time_index")
        .await;
    assert_eq!(stored, ["0.0", "2.0", "3.0", "4.0", "5.0", "6.0"]);
}

#[test]
fn a_folder_is_no_table_and_is_not_filled_twice() {
    let lab = Lab::new();
    let run = |sql: &str| lab.run(&["-q", "--format", "csv", "-c", sql]);
    let copy = |options: &str| run(&format!("COPY (SELECT 1 AS n) TO 'totals/' {options}"));
    let total = || run("SELECT sum(n) AS n FROM 'totals'").out;
    assert_eq!(copy("").status, Some(0));
    assert_has(&copy("").err, &["totals", "overwrite true", "append true"]);
    assert_eq!(total(), "n\n1\n");
    copy("OPTIONS (append true)");
    assert_eq!(total(), "n\n2\n");
    copy("OPTIONS (overwrite true)");
    assert_eq!(total(), "n\n1\n");
    lab.write("totals/notes.txt", "kept");
    assert_has(&copy("OPTIONS (overwrite true)").err, &["notes.txt", "not replaced"]);
    assert_has(&run("SELECT * FROM totals").err, &["not found"]);
    let script = "CREATE SCHEMA trial; DROP SCHEMA trial; CREATE TABLE IF NOT EXISTS totals AS SELECT 7 AS n; FROM totals";
    assert_eq!(run(script).out, "n\n7\n");
}

/// Each window would double the plan's work.
#[tokio::test]
async fn many_windows_stay_on_the_grid() {
    let lab = Lab::in_session(2, 8192);
    series(&lab, "s.zarr", "x", "1", &[1.0, 2.0, 3.0]);
    let call = |shift: usize| {
        format!("sum(v) OVER (ORDER BY x + {} ROWS {} PRECEDING)", shift / 3, shift % 3)
    };
    let calls = Vec::from_iter((0..42).map(call)).join(" + ");
    let sql = format!("SELECT {calls} FROM '$DIR/s.zarr' ORDER BY x");
    assert_eq!(lab.rows(&sql).await, ["42.0", "70.0", "84.0"]);
}
