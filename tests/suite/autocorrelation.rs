//! Errors of autocorrelated bins, and samples that must not be combined.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use crate::ensemble::Shape;
use crate::support::{Lab, assert_has, check_warnings};

const MASS: f64 = 0.3;

/// Masses that scatter as an autoregressive chain, whose `tau_int` is `(1 + rho) / (2 (1 - rho))`.
fn chain(bins: usize, tau_int: f64, seed: u64) -> Vec<f64> {
    let (rho, mut random) =
        ((2.0 * tau_int - 1.0) / (2.0 * tau_int + 1.0), StdRng::seed_from_u64(seed));
    let mut state: f64 = random.sample(StandardNormal);
    let mut next = || {
        state = rho * state + (1.0 - rho * rho).sqrt() * random.sample::<f64, _>(StandardNormal);
        MASS + 0.01 * state
    };
    (0..bins).map(|_| next()).collect()
}

fn write_masses(lab: &Lab, name: &str, lt: usize, masses: &[f64]) {
    let value = |[bin, _, _, time]: [usize; 4]| {
        let (mass, t) = (masses[bin - 1], time as f64 - 1.0);
        let noise = ((100.0 * bin as f64 + t) * 12.9898).sin() * 43758.5453 % 1.0;
        ((-mass * t).exp() + (-mass * (lt as f64 - t)).exp()) * (1.0 + 0.001 * noise)
    };
    lab.write(name, Shape { lt, nop: 1, nbl: 1 }.correlators(1..masses.len() + 1, value));
}

async fn numbers(lab: &Lab, sql: &str) -> Vec<f64> {
    lab.text(sql).await.split(' ').map(|number| number.parse().unwrap()).collect()
}

const FIRST_MASS: &str =
    "SELECT value, error FROM effective_mass('$DIR/c', variant => 'cosh'#) WHERE t = 1";

#[tokio::test]
async fn the_default_error_covers_the_truth() {
    let (lab, mut covered) = (Lab::new(), 0);
    for seed in 0..200 {
        write_masses(&lab, "c", 8, &chain(1000, 1.0 + 9.0 * seed as f64 / 199.0, seed));
        let found = numbers(&lab, &FIRST_MASS.replace('#', "")).await;
        covered += usize::from((found[0] - MASS).abs() < found[1]);
    }
    assert!((120..=152).contains(&covered), "{covered} of 200");
}

#[tokio::test]
async fn independent_bins_keep_the_jackknife() {
    let (lab, mut kept) = (Lab::new(), 0);
    for seed in 0..200 {
        write_masses(&lab, "c", 8, &chain(1000, 0.5, seed));
        let default = numbers(&lab, &FIRST_MASS.replace('#', "")).await;
        kept +=
            usize::from(default == numbers(&lab, &FIRST_MASS.replace('#', ", rebin => 1")).await);
    }
    assert!(kept >= 194, "{kept} of 200");
}

#[tokio::test]
async fn every_function_follows_the_autocorrelation() {
    let lab = Lab::new();
    write_masses(&lab, "c", 16, &chain(1000, 4.5, 1));
    for call in [
        "connected('$DIR/c'#) WHERE t = 3",
        "fit_mass('$DIR/c', tmin => 2, tmax => 6#)",
        "fit_states('$DIR/c', tmin => 2, tmax => 5, priors => {gap: '0.3(3)'}#)",
    ] {
        let of = async |more| {
            numbers(&lab, &format!("SELECT error FROM {}", call.replace('#', more))).await[0]
        };
        let ratio = of("").await / of(", rebin => 1").await;
        assert!((2.4..4.0).contains(&ratio), "{call}: {ratio} for 3");
    }
}

fn samples(bins: &str, more: &str) -> String {
    let rows = format!("SELECT * FROM read_correlators('c') WHERE {bins}");
    format!("fit_mass(({rows}), tmin => 2, tmax => 6, samples => true{more})")
}

#[test]
fn autocorrelation_is_pointed_out() {
    let lab = Lab::new();
    write_masses(&lab, "c", 16, &chain(1200, 4.0, 2));
    let error =
        |more| format!("SELECT jackknife_error(value, sample) FROM {}", samples("true", more));
    let curve = format!("FROM fit_curve((SELECT * FROM {}), model => 'm')", samples("true", ""));
    let short = "FROM fit_mass((SELECT * FROM read_correlators('c') WHERE mc_time <= 100), tmin => 2, tmax => 6)";
    check_warnings(
        &lab,
        &[
            ("FROM fit_mass('c', tmin => 2, tmax => 6)", &["tau up to", "Gamma method"]),
            (short, &["still too small"]),
            ("FROM fit_mass('c', tmin => 2, tmax => 6, bootstrap => 20)", &[]),
            (&error(""), &["tau = ", "rebin => "]),
            (&error(", rebin => 40"), &[]),
            (&curve, &["fit_curve", "tau = ", "rebin => "]),
        ],
    );
}

#[test]
fn samples_are_checked_however_they_have_travelled() {
    let lab = Lab::new();
    write_masses(&lab, "c", 16, &chain(40, 0.5, 3));
    let (all, first, last) =
        (samples("true", ""), samples("mc_time < 40", ""), samples("mc_time > 1", ""));
    let stored = format!(
        "CREATE TABLE x AS FROM {first}; COPY (FROM {last}) TO 'y.parquet'; COPY (FROM {all}) TO 'z.csv';"
    );
    let with_stored = |sql: &str| format!("{stored} {sql}");
    let ratio = |other| {
        format!(
            "SELECT jackknife_error(a.value / b.value, sample) FROM x a JOIN {other} b USING (sample)"
        )
    };
    let spread =
        "SELECT sample, stddev(value) FROM (FROM x UNION ALL FROM 'y.parquet') GROUP BY sample";
    let groups = "FROM resample((SELECT mc_time, time, correlation FROM read_correlators('c') WHERE mc_time <> time), by => ['time'])";
    let plateau = "FROM fit_curve((SELECT * FROM effective_mass('c', variant => 'cosh') WHERE t BETWEEN 2 AND 5), model => 'm')";
    check_warnings(
        &lab,
        &[
            (&with_stored(&ratio("x")), &[]),
            (&with_stored(&ratio("'y.parquet'")), &["samples of different bins"]),
            (&with_stored(spread), &["samples of different bins"]),
            (
                "SELECT jackknife_error(value, sample) FROM 'z.csv'",
                &["do not say how they were made"],
            ),
            ("FROM fit_curve('z.csv', model => 'm')", &["Give resampling"]),
            ("FROM fit_curve('z.csv', model => 'm', resampling => 'jackknife')", &[]),
            (groups, &["different bins"]),
            (plateau, &["samples => true"]),
        ],
    );
    for (sql, words) in [
        (
            "SELECT jackknife_error(value, sample) FROM 'y.parquet' WHERE sample <= 20",
            "from 21 to 39 are missing",
        ),
        (
            "FROM fit_curve((SELECT * FROM 'y.parquet' WHERE sample <= 20), model => 'm')",
            "from 21 to 39 are missing",
        ),
        ("SELECT gamma_error(value, sample) FROM 'y.parquet'", "not measurements"),
        ("FROM fit_curve('y.parquet', model => 'M + m * state')", "M and m are one name"),
    ] {
        assert_has(&lab.run(&["-c", sql]).err, &["Error: ", words]);
    }
}

#[tokio::test]
async fn a_stored_union_gives_no_ensemble_the_period_of_another() {
    let lab = Lab::in_session(2, 8192);
    write_masses(&lab, "small", 16, &chain(20, 0.5, 4));
    write_masses(&lab, "large", 32, &chain(20, 0.5, 5));
    let both = "SELECT 'small' AS ensemble, * FROM read_correlators('$DIR/small')
        UNION ALL SELECT 'large', * FROM read_correlators('$DIR/large')";
    lab.rows(&format!("COPY ({both}) TO '$DIR/both.parquet'")).await;
    lab.rows(&format!("CREATE TABLE study AS {both}")).await;
    for table in ["'$DIR/both.parquet'", "study"] {
        let fit = format!(
            "SELECT round(value, 1) FROM fit_mass({table}, by => ['ensemble'], tmin => 1, tmax => 7#)"
        );
        assert_has(&lab.error(&fit.replace('#', "")).await, &["Give lt"]);
        assert_eq!(
            lab.rows(&fit.replace('#', ", lt => {small: 16, large: 32}")).await,
            ["0.3", "0.3"]
        );
    }
}

#[tokio::test]
async fn validation_finds_odd_bins_odd_files_and_autocorrelation() {
    let lab = Lab::new();
    let mut exceptional = chain(100, 0.5, 6);
    exceptional[77] = -0.3;
    write_masses(&lab, "exceptional", 16, &exceptional);
    write_masses(&lab, "slow", 16, &chain(400, 5.0, 7));
    for (name, shift, seed) in [
        ("run.1", 0.0, 8),
        ("run.2", 0.0, 9),
        ("runE", 0.0, 10),
        ("corr1R", 0.0, 11),
        ("corr2R", 0.2, 12),
    ] {
        write_masses(
            &lab,
            name,
            16,
            &Vec::from_iter(chain(40, 0.5, seed).iter().map(|mass| mass + shift)),
        );
    }
    for (files, check, is_found) in [
        ("exceptional", "exceptional_bins", true),
        ("slow", "autocorrelation", true),
        ("run*", "one_channel", true),
        ("corr*", "one_channel", true),
        ("run.*", "one_channel", false),
        ("run.*", "autocorrelation", false),
        ("run.*", "exceptional_bins", false),
    ] {
        let status = lab
            .text(&format!("SELECT status FROM validate('$DIR/{files}') WHERE name = '{check}'"))
            .await;
        assert_eq!(status, if is_found { "warning" } else { "ok" }, "{check} of {files}");
    }
}
