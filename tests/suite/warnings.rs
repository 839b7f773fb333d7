//! Statements that succeed and may mislead get a warning, and their sound twins get none.

use serde_json::{Value, json};

use crate::ensemble::Shape;
use crate::stores::{Array, coordinate, write_weather};
use crate::support::{Lab, assert_has, check_warnings};

#[test]
fn a_total_of_a_repeated_variable() {
    let lab = Lab::new();
    write_weather(&lab);
    let advice = ["'weight' does not depend on time", "variables => ['weight']"];
    check_warnings(
        &lab,
        &[
            ("SELECT sum(weight) FROM 'w_1.zarr'", &advice),
            ("SELECT lat, count(2 * weight) FROM 'w_1.zarr' GROUP BY lat", &advice),
            ("SELECT sum(weight) OVER (PARTITION BY lat) FROM 'w_1.zarr'", &advice),
            (
                "SELECT sum(x) FROM (SELECT weight AS x FROM 'w_1.zarr' WHERE time > '2000-06-29')",
                &advice,
            ),
            ("SELECT avg(weight), count(DISTINCT weight) FROM 'w_1.zarr'", &[]),
            ("SELECT count(*) FROM 'w_1.zarr' WHERE weight > 0", &advice),
            ("SELECT time, sum(weight) FROM 'w_1.zarr' GROUP BY time", &[]),
            ("SELECT sum(weight) FROM 'w_1.zarr' WHERE time = '2000-06-29'", &[]),
            (r#"SELECT sum("T2M" * weight) / sum(weight) FROM 'w_1.zarr'"#, &[]),
            ("SELECT sum(weight) FROM read_zarr('w_1.zarr', variables => ['weight'])", &[]),
        ],
    );
}

#[test]
fn names_that_are_not_what_they_seem() {
    let lab = Lab::new();
    write_weather(&lab);
    Array::new(&["x"], &[1], &[1], "<f8").write(&lab, "n.zarr/2m_temperature", |_| 280.0);
    check_warnings(
        &lab,
        &[
            ("SELECT 2m_temperature FROM 'n.zarr'", &[r#"write "2m_temperature""#]),
            (r#"SELECT "2m_temperature", 2 AS m FROM 'n.zarr'"#, &[]),
            ("SELECT x + 0 AS x FROM 'n.zarr'", &[]),
        ],
    );
    for (sql, advice) in [
        ("SELECT avg(2m_temperature) FROM 'n.zarr'", r#""2m_temperature""#),
        ("SELECT time_bnds FROM 'w_1.zarr'", "variables => ['time_bnds']"),
    ] {
        assert_has(&lab.run(&["-c", sql]).err, &["Error: ", advice]);
    }
}

#[test]
fn units_that_are_not_understood_or_not_shared() {
    let lab = Lab::new();
    for (store, time, unit) in [
        ("a.zarr", "days since 2000-01-01", "K"),
        ("b.zarr", "hours since 2001-01-01", "K"),
        ("c.zarr", "days since 2002-01-01", "degC"),
        ("d.zarr", "months since 2000-01-01", "K"),
    ] {
        coordinate(&lab, store, "time", "<i8", json!({"units": time}), &[0.0]);
        let array =
            Array::new(&["time"], &[1], &[1], "<f8").with(Value::Null, json!({"units": unit}));
        array.write(&lab, &format!("{store}/v"), |_| 1.0);
    }
    check_warnings(
        &lab,
        &[
            ("SELECT * FROM read_zarr('[ab].zarr')", &[]),
            ("SELECT * FROM read_zarr('[ac].zarr')", &["c.zarr/v has the units 'degC'", "'K'"]),
            (
                "SELECT * FROM 'd.zarr'",
                &["d.zarr/time", "'months since 2000-01-01'", "cannot be decoded"],
            ),
            ("SELECT * FROM read_zarr('d.zarr', decode => false)", &[]),
        ],
    );
}

/// A number from -1 to 1 that looks random.
fn noise(seed: usize) -> f64 {
    ((seed as f64 * 12.9898).sin() * 43758.5453).fract()
}

/// One operator's correlator with `lt = 32`, with one per cent of noise.
fn write_correlator(lab: &Lab, name: &str, bins: usize, shape: impl Fn(f64) -> f64) {
    let value = |[bin, _, _, time]: [usize; 4]| {
        shape(time as f64 - 1.0) * (1.0 + 0.01 * noise(100 * bin + time))
    };
    lab.write(name, Shape { lt: 32, nop: 1, nbl: 1 }.correlators(1..bins + 1, value));
}

fn cosh(t: f64) -> f64 {
    (-0.4 * t).exp() + (-0.4 * (32.0 - t)).exp()
}

#[test]
fn fits_that_should_not_be_believed() {
    let lab = Lab::new();
    write_correlator(&lab, "good", 60, cosh);
    write_correlator(&lab, "short", 14, cosh);
    write_correlator(&lab, "bump", 60, |t| if t == 0.0 { 0.5 } else { cosh(t) });
    write_correlator(&lab, "vacuum", 60, |t| 4.0 + cosh(t));
    write_correlator(&lab, "sinh", 60, |t| (0.2 * (16.1 - t)).sinh());
    let text = "COPY (SELECT mc_time, time, internal1, internal2, correlation FROM read_correlators('good')) TO 'text.csv'";
    check_warnings(
        &lab,
        &[
            ("FROM fit_mass('good', tmin => 2, tmax => 12, correlated => true)", &[]),
            (
                "FROM fit_mass('short', tmin => 2, tmax => 12, correlated => true)",
                &["11 points", "with 14"],
            ),
            ("FROM fit_mass('bump', tmin => 4, tmax => 12)", &[]),
            ("FROM fit_mass('vacuum', tmin => 10, tmax => 16)", &["does not decay", "vev table"]),
            ("FROM fit_mass('sinh', tmin => 5, tmax => 15)", &["chi2 is", "9 degrees"]),
            (text, &[]),
            ("FROM fit_mass('text.csv', lt => 32, tmin => 3, tmax => 7)", &[]),
            ("FROM fit_mass('text.csv', lt => 16, tmin => 3, tmax => 7)", &["whole period"]),
            ("FROM effective_mass('text.csv', lt => 16, variant => 'cosh')", &["whole period"]),
        ],
    );
}

#[tokio::test]
async fn a_negative_correlator_has_the_mass_of_its_opposite() {
    let lab = Lab::new();
    write_correlator(&lab, "plus", 20, cosh);
    write_correlator(&lab, "minus", 20, |t| -cosh(t));
    for call in
        ["fit_mass('FILE', tmin => 2, tmax => 9)", "effective_mass('FILE', variant => 'cosh')"]
    {
        let of = |name| format!("SELECT value, error FROM {}", call.replace("FILE", name));
        let (plus, minus) = (lab.text(&of("$DIR/plus")).await, lab.text(&of("$DIR/minus")).await);
        assert_eq!(plus, minus);
        let mass: f64 = minus.split(' ').next().unwrap().parse().unwrap();
        assert!((mass - 0.4).abs() < 0.01, "{call}: {mass}");
    }
}

#[test]
fn bins_that_do_not_belong_together() {
    let lab = Lab::new();
    assert_eq!(lab.run(&["demo", "run"]).status, Some(0));
    let relabelled = |function: &str, files: &str| {
        format!("(SELECT * REPLACE (61 - mc_time AS mc_time) FROM {function}('{files}'))")
    };
    let (corr, vev) =
        (relabelled("read_correlators", "run/corr0*"), relabelled("read_vevs", "run/avac*"));
    let fit = |corr: &str, vev: &str, more: &str| {
        format!("fit_mass({corr}, {vev}, tmin => 1, tmax => 4{more})")
    };
    let samples =
        |corr: &str, more: &str| fit(corr, "'run/avac*'", &format!(", samples => true{more}"));
    let joined = |other: String| {
        let first = samples("'run/corr0*'", "");
        format!("SELECT a.value / b.value FROM {first} a JOIN {other} b USING (sample)")
    };
    let later = "(SELECT * FROM read_correlators('run/corr0*') WHERE mc_time > 5)";
    let gamma = |labels: &str| {
        format!(
            "SELECT gamma_error(vac_exp, {labels}) FROM read_vevs('run/avac*') WHERE internal = 1"
        )
    };
    check_warnings(
        &lab,
        &[
            (&format!("FROM {}", fit(&corr, "'run/avac*'", "")), &["wrong VEVs"]),
            (&format!("FROM {}", fit(&corr, &vev, "")), &[]),
            (&joined(samples("'run/corr0*'", "")), &[]),
            (&joined(samples("'run/corr0*'", ", rebin => 5")), &["rebin => 1", "rebin => 5"]),
            (&joined(samples(later, "")), &["samples of different bins"]),
            (&gamma("10 * mc_time"), &[]),
            (&gamma("CASE mc_time WHEN 60 THEN 301 ELSE 10 * mc_time END"), &["from 300 to 301"]),
        ],
    );
}
