//! The analysis of the demo's ensemble, whose lowest masses are 0.45 and 0.85.

use crate::ensemble::Shape;
use crate::support::{Lab, assert_has, repository};

/// A session with the demo's files as `corr` and `vev`.
pub async fn demo() -> Lab {
    let lab = Lab::with(3, 500);
    assert_eq!(lab.run(&["demo", "run"]).status, Some(0));
    lab.rows("CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION '$DIR/run/corr0RPpR.dat*'")
        .await;
    lab.rows("CREATE EXTERNAL TABLE vev STORED AS VEVS LOCATION '$DIR/run/avac0.dat*'").await;
    lab
}

pub async fn numbers(lab: &Lab, sql: &str) -> Vec<f64> {
    lab.text(sql).await.split_whitespace().map(|cell| cell.parse().unwrap_or(f64::NAN)).collect()
}

#[track_caller]
pub fn assert_close(ours: &[f64], expected: &[f64]) {
    let is_close = |(a, b): (&f64, &f64)| {
        (a - b).abs() <= 1e-7 * (1.0 + b.abs()) || (a.is_nan() && b.is_nan())
    };
    assert!(
        !ours.is_empty() && ours.len() == expected.len() && ours.iter().zip(expected).all(is_close),
        "{ours:?}\n{expected:?}"
    );
}

#[tokio::test]
async fn rows_in_any_order_give_what_the_grid_gives() {
    let lab = demo().await;
    lab.rows("CREATE TABLE shuffled AS SELECT * FROM corr ORDER BY correlation").await;
    for call in [
        "connected(TABLE, vev, rebin => 7)",
        "gevp(TABLE, vev, t0 => 1, states => 2, cutoff => 0.01)",
        "gevp_vectors(TABLE, vev, ts => 1)",
        "effective_mass(TABLE, vev, ts => 1, variant => 'arccosh', rebin => 20, samples => true)",
        "fit_mass(TABLE, vev, tmin => 1, tmax => 4, correlated => true)",
        "gevp(TABLE, vev, ts => [1, 2], vectors => 'per_sample', bootstrap => 5, rebin => 10)",
    ] {
        let on = |table| {
            let picked = format!(
                "(SELECT * FROM {table} WHERE mc_time <> 3 AND operator1 <> 2 AND operator2 <> 2 AND time < 8)"
            );
            format!("SELECT * FROM {}", call.replace("TABLE", &picked))
        };
        let expected = numbers(&lab, &on("corr")).await;
        for pushdown in [false, true] {
            lab.rows(&format!("SET latticeql.pushdown = {pushdown}")).await;
            assert_close(&numbers(&lab, &on("shuffled")).await, &expected);
        }
    }
}

#[tokio::test]
async fn bad_input_says_what_to_do() {
    let lab = demo().await;
    lab.write("text", "Bin_index Time Op1_index Op2_index Correlation\n1 1 1 1 2\n1 2 1 1 1\n2 1 1 1 2\n2 2 1 1 -1.5\n");
    lab.write("vevs", "Bin_index Op_index Vac_exp\n1 1 0\n2 1 0\n");
    for (call, expected) in [
        ("gevp(corr, vev, vev_norm => 16)", "not positive definite at t0 = 0. Try cutoff"),
        (
            "gevp((SELECT * FROM corr UNION ALL SELECT * FROM corr WHERE mc_time = 2))",
            "duplicate cell at mc_time=2",
        ),
        (
            "gevp((SELECT * FROM corr WHERE mc_time + time > 2))",
            "cells of the correlators are missing",
        ),
        ("gevp((SELECT * FROM corr WHERE internal1 > 1))", "different operators"),
        (
            "connected((SELECT * REPLACE (correlation / (time - 2) AS correlation) FROM corr))",
            "NaN, infinity or NULL",
        ),
        (
            "gevp(corr, (SELECT * FROM vev WHERE mc_time > 1))",
            "the VEV at mc_time=1, internal=1 is missing",
        ),
        ("gevp('$DIR/run/corr0RPpR.dat.1', vev)", "the VEVs have a bin mc_time="),
        ("gevp(corr, rebin => 31)", "at least 2 bins"),
        ("gevp(corr, ts => 9)", "ts = 9 lies outside the data, which has t = 0 to 8"),
        ("gevp(corr, states => 9)", "only 8 directions"),
        ("gevp(corr, lt => 32)", "lt is both 32 and 16"),
        ("gevp('$DIR/text', '$DIR/vevs', lt => 4)", "needs bin_size"),
        ("effective_mass('$DIR/text', variant => 'cosh')", "Give lt =>"),
        ("fit_mass(corr, vev, tmin => 5, tmax => 9)", "the window 5..9 reaches outside"),
        ("fit_mass(corr, vev, tmin => 1, tmax => 6, rebin => 12, correlated => true)", "singular"),
        (
            "fit_mass((SELECT * REPLACE (correlation + mc_time / 9.0 AS correlation) FROM read_correlators('$DIR/text')), tmin => 0, tmax => 1, lt => 40)",
            "does not converge",
        ),
    ] {
        assert_has(&lab.error(&format!("SELECT * FROM {call}")).await, &[expected]);
    }
    assert_eq!(
        lab.rows("SELECT t, value, error FROM effective_mass('$DIR/text', ts => 1)").await,
        ["0 NULL NULL", "1 NULL NULL"]
    );

    let warnings = |call: &str| {
        lab.run(&[
            "-q",
            "-c",
            &format!("SELECT * FROM {}", call.replace("FILES", "'run/corr0*', 'run/avac*'")),
        ])
        .err
    };
    assert_eq!(warnings("gevp(FILES)"), "");
    assert_has(&warnings("gevp(FILES, rebin => 7)"), &["Warning: ", "last 4 of 60 bins"]);
    for call in ["gevp('run/corr0*')", "gevp(FILES, vev_norm => 1e6)"] {
        assert_has(&warnings(call), &["does not decay", "vev table", "vev_norm"]);
    }
}

#[tokio::test]
async fn jackknife_error_is_strict_about_its_samples() {
    let lab = Lab::new();
    let of = |rows: &str| {
        format!("SELECT jackknife_error(value, sample) FROM (VALUES {rows}) t(value, sample)")
    };
    assert_eq!(lab.text(&of("(99.0, 0), (3.0, 2), (1.0, 1)")).await, "1.0");
    assert_eq!(lab.text(&of("(1.0, 1), (NULL, 2), (3.0, 3)")).await, "NULL");
    assert_has(&lab.error(&of("(1.0, 1), (2.0, 2), (3.0, 2)")).await, &["sample 2 is repeated"]);
    assert_has(&lab.error(&of("(1.0, 1), (3.0, 3)")).await, &["sample 2 is missing"]);
}

#[tokio::test]
async fn every_recipe_gives_what_it_should() {
    let lab = demo().await;
    // One operator with the time slices 1, 2, 3, 4.
    lab.write("PL.dat", Shape { lt: 4, nop: 1, nbl: 1 }.file(1, [1.0, 2.0, 3.0, 4.0]));
    lab.rows("CREATE EXTERNAL TABLE operators STORED AS OPERATORS LOCATION '$DIR/PL.dat'").await;
    let pi = std::f64::consts::PI;
    let vev = numbers(
        &lab,
        "SELECT avg(vac_exp), stddev(vac_exp) / sqrt(60) FROM vev WHERE internal = 1",
    )
    .await;
    for entry in repository("sql/recipes").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let recipe = std::fs::read_to_string(&path).unwrap();
        // Those of the study have tests of their own.
        if recipe.contains("'glue/") {
            continue;
        }
        let found = numbers(&lab, &recipe).await;
        let agrees_with = |truth: f64| {
            assert!(
                (found[0] - truth).abs() < 3.0 * found[1] && found[1] < 0.1 * truth,
                "{path:?}: {found:?}"
            )
        };
        match path.file_stem().unwrap().to_str().unwrap() {
            "plateau_average" => agrees_with(0.45),
            "mass_ratio" => agrees_with(0.85 / 0.45),
            "independent_ratio" => agrees_with(1.0),
            "string_tension" => {
                agrees_with((pi + (pi * pi + 9.0 * (0.45_f64 * 16.0).powi(2)).sqrt()) / 768.0)
            }
            "thermalisation" => assert_close(
                &found[177..][..1].iter().chain(&found[179..]).copied().collect::<Vec<_>>(),
                &[60.0, vev[0]],
            ),
            "error_against_bin_width" => {
                assert_close(&[found[1], found[2], found[10]], &[60.0, vev[1], 7.0])
            }
            "mean_correlator" => {
                let plain = numbers(&lab, "SELECT value, error FROM connected(corr) WHERE internal1 = 1 AND internal2 = 1 AND t = 0").await;
                assert_close(&found[1..2], &plain[..1]);
                assert!((0.9..1.5).contains(&(found[2] / plain[1])), "{found:?}");
            }
            "correlators_from_operators" => {
                assert_close(&[found[4], found[9], found[14]], &[30.0, 24.0, 22.0])
            }
            other => panic!("the recipe {other} has no test"),
        }
    }
}

#[tokio::test]
async fn two_fits_as_subqueries_of_one_statement_stay_apart() {
    let lab = demo().await;
    let [early, late] = [1, 2]
        .map(|tmin| format!("SELECT value FROM fit_mass(corr, vev, tmin => {tmin}, tmax => 5)"));
    let apart = [numbers(&lab, &early).await, numbers(&lab, &late).await].concat();
    assert!((apart[0] - apart[1]).abs() > 1e-3);
    assert_close(&numbers(&lab, &format!("SELECT ({early}) AS a, ({late}) AS b")).await, &apart);
}
