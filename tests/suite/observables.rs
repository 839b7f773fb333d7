//! Observables on grids, in the command's output, and in a host's session.

use latticeql::datafusion::prelude::SessionContext;
use proptest::sample::select;

use crate::aggregate_properties::assert_same;
use crate::analysis::demo;
use crate::ensemble::SMALL;
use crate::stores::Array;
use crate::support::{Lab, assert_has, cells, check_warnings, for_cases, repository};

#[test]
fn means_on_a_grid_are_those_of_its_rows() {
    let keys = select(&["x, y", "y", "x / 2, y", "y, t % 2"][..]);
    let call = select(
        &[
            "obs_mean(v, 'e', t)",
            "obs_mean(v * v, 'e', t, 'r1')",
            "obs_mean(v, 'e', t) FILTER (WHERE v < 90)",
        ][..],
    );
    let filter = select(&["true", "t > 3", "t % 3 > 0", "v > 5"][..]);
    let cases = (keys, call, filter, proptest::array::uniform3(1..20_usize), 1..4_usize);
    for_cases(40, 0.9, cases, async |(keys, call, filter, chunks, partitions)| {
        // Chains without gaps are collected in bulk.
        let (lab, gaps) = (Lab::with(partitions, 50), 4 * (chunks[0] % 2));
        let value = |at: &[usize]| match (at[0] * at[0] + 13 * at[1] + at[2] * at[0]) % 101 {
            noise if noise < gaps => f64::NAN,
            noise => noise as f64,
        };
        Array::new(&["t", "x", "y"], &[60, 4, 3], &chunks, "<f4").write(&lab, "s.zarr/v", value);
        let one_x = if keys == "x, y" {
            "true"
        } else if keys.contains('x') {
            "x % 2 = 0"
        } else {
            "x = 1"
        };
        let sql = format!(
            "SELECT {keys}, obs_value({call}), obs_error({call}), obs_tau({call}) FROM '$DIR/s.zarr' WHERE {filter} AND {one_x} GROUP BY {keys}"
        );
        assert_same(&lab, None, &sql).await.contains("groups of")
    });
}

/// A model that is linear in its parameters is not fitted again in each sample. A power of 1 hides that it is.
#[tokio::test]
async fn a_linear_fit_has_the_errors_of_a_fit_in_each_sample() {
    let lab = demo().await;
    let points =
        "(SELECT t, sample, value FROM gevp(corr, vev, ts => 1, samples => true) WHERE t < 5)";
    for more in [
        "",
        ", correlated => true",
        ", at => [0.5, 9]",
        ", priors => {b: '0(1)e-3'}, svdcut => 0.5",
    ] {
        let fit = async |b: &str| {
            let sql = format!(
                "SELECT value, error FROM fit_curve({points}, model => 'a + {b} * t'{more})"
            );
            lab.batches(&sql).await.unwrap()
        };
        crate::support::assert_same_rows(more, &fit("b").await, &fit("power(b, 1)").await);
    }
}

#[test]
fn the_command_prints_and_plots_them() {
    let lab = Lab::new();
    let rows = "SELECT t, -obs(t * 0.4162, 0.00012, t) ^ 1 AS value FROM range(1, 3) r(t)";
    assert_has(&lab.run(&["-c", rows]).out, &["-0.41620(12)"]);
    assert_eq!(
        lab.run(&["--format", "csv", "-c", rows]).out,
        "t,value\n1,-0.41620(12)\n2,-0.83240(12)\n"
    );
    assert_has(
        &lab.run(&["--format", "latex", "-c", rows]).out,
        &["t & value \\\\", "1 & $-0.41620(12)$"],
    );
    let plain = "SELECT t, -t * 0.4162 AS value, 0.00012 AS error FROM range(1, 3) r(t)";
    for (query, name) in [(rows, "a.svg"), (plain, "b.svg")] {
        assert_eq!(lab.run(&["-c", &format!("COPY ({query}) TO '{name}'")]).status, Some(0));
    }
    assert_eq!(
        std::fs::read(lab.path("a.svg")).unwrap(),
        std::fs::read(lab.path("b.svg")).unwrap()
    );
    for call in ["round(value)", "stddev(value)", "value || 'x'"] {
        let error = lab.run(&["-c", &format!("SELECT {call} FROM ({rows})")]).err;
        assert_has(&error, &["observable", "obs_value(x)"]);
        assert!(!error.contains("deltas"), "{error}");
    }
}

#[test]
fn doubtful_pairs_and_spellings_get_a_warning() {
    let lab = Lab::new();
    for (name, bins) in [("short", 8), ("long", 9)] {
        lab.write(name, SMALL.vevs(0..bins, |bin, i| (bin * bin % 7 + i) as f64));
    }
    let mean = |table: &str, filter: &str| {
        format!(
            "(SELECT obs_mean(vac_exp, 'e', mc_time) FROM read_vevs({table}) WHERE internal = 1 {filter})"
        )
    };
    let [short, long, cut, labelled] = [
        ("'short'", ""),
        ("'long'", ""),
        ("'long'", "AND mc_time > 2"),
        ("'short', mc_start => 2", ""),
    ]
    .map(|(table, filter)| format!("SELECT {} / {}", mean("'long'", ""), mean(table, filter)));
    let no_priors = "FROM fit_curve((SELECT obs('4(1)', 'm') AS value), model => 'c',
        priors => (SELECT 'c' AS parameter, '1(1)' AS prior WHERE false))";
    let named = "SELECT obs_mean(v, 'e', v) + obs_mean(v, 'e', v, 'r1') FROM range(9) r(v)";
    check_warnings(
        &lab,
        &[
            (&short, &["files of different lengths, 8 and 9 bins", "mc_start"]),
            (&long, &[]),
            (&cut, &[]),
            (&labelled, &[]),
            ("SELECT obs('4(1)', 'm') ^ (3 / 2)", &["3 / 2 is cut to a whole number"]),
            (no_priors, &["the table of priors has no row"]),
            (named, &["name their replica and others do not"]),
        ],
    );
}

#[tokio::test]
async fn the_analysis_needs_a_name_and_every_bin() {
    let lab = demo().await;
    for (more, cause) in [
        ("obs => true", "needs the name of the ensemble"),
        ("obs => true, ensemble => 'e', rebin => 2", "takes no rebin and no bootstrap"),
        ("obs => true, ensemble => 'e', bootstrap => 9", "takes no rebin and no bootstrap"),
        ("obs => true, ensemble => 'e', samples => true", "either obs or samples"),
        ("ensemble => 'e'", "ensemble goes with obs => true"),
    ] {
        assert_has(&lab.error(&format!("FROM gevp(corr, vev, {more})")).await, &[cause]);
    }
    let two = "(SELECT mc_time % 2 AS ensemble, * FROM corr)";
    assert_has(
        &lab.error(&format!("FROM connected({two}, obs => true)")).await,
        &["by => ['ensemble']"],
    );
}

#[tokio::test]
async fn a_hosts_own_calls_are_planned_as_before() {
    let (ours, plain) = (SessionContext::new(), SessionContext::new());
    latticeql::register(&ours).unwrap();
    let sql = "SELECT sqrt(v), sum(v), avg(v) OVER (), coalesce(v, 1.5), pow(v, 2) FROM range(5) r(v) GROUP BY v";
    let mut plans = Vec::new();
    for ctx in [&ours, &plain] {
        let frame = ctx.sql(sql).await.unwrap();
        plans.push((frame.schema().clone(), frame.into_optimized_plan().unwrap().to_string()));
    }
    assert_eq!(plans[0], plans[1]);
    let root =
        ours.sql("SELECT sqrt(sum(obs('4.0(3)', 'a')))").await.unwrap().collect().await.unwrap();
    assert_eq!(cells(&root), [["2.000(75)"]]);
}

/// The file has a chain on two replicas, one of them with a gap; a jackknife; and an input.
#[tokio::test]
async fn stored_observables_stay_readable() {
    let stored = repository("tests/fixtures/observables-1.parquet");
    let lab = Lab::new();
    lab.rows(&format!("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{}'", stored.display()))
        .await;
    let rows = lab.rows("SELECT name, value FROM t ORDER BY name").await;
    assert_eq!(rows, ["chain 3.90(48)", "input 1672.43(32)", "jackknife 2.1(1.2)"]);
}
