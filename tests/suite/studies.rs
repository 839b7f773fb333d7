//! The demo's study of four ensembles and two channels, through keys in paths, `by` and `per_group`.

use crate::analysis::{assert_close, demo, numbers};
use crate::support::{Lab, assert_has, check_warnings, repository};

const VIEWS: [&str; 3] = [
    "CREATE VIEW c AS SELECT * FROM read_correlators('$DIR/run/glue/{ensemble}/corr{channel}.dat*')",
    "CREATE VIEW v AS SELECT '0RPpR' AS channel, * FROM read_vevs('$DIR/run/glue/{ensemble}/avac0.dat*')",
    "CREATE TABLE w(ensemble TEXT, tmax INT, rebin INT) AS VALUES ('A', 3, NULL), ('B', 3, 2), ('C', 4, 1), ('D', 5, 4)",
];
const BY: &str = "by => ['ensemble', 'channel']";

async fn study() -> Lab {
    let lab = demo().await;
    for statement in VIEWS {
        lab.rows(statement).await;
    }
    lab
}

/// The value and the error of one group's mass, from a call that knows nothing of keys.
async fn alone(lab: &Lab, ensemble: &str, channel: &str, arguments: &str) -> Vec<f64> {
    let folder = format!("$DIR/run/glue/{ensemble}");
    let vevs = if channel == "0RPpR" { format!("'{folder}/avac0.dat*',") } else { String::new() };
    let call = format!("fit_mass('{folder}/corr{channel}.dat*', {vevs} tmin => 1, {arguments})");
    numbers(lab, &format!("SELECT value, error FROM {call}")).await
}

#[tokio::test]
async fn each_group_has_its_own_header_vacuum_and_arguments_also_in_an_export() {
    let lab = study().await;
    let mut expected = Vec::new();
    for (ensemble, tmax, rebin) in [("A", 3, 5), ("B", 3, 2), ("C", 4, 1), ("D", 5, 4)] {
        for channel in ["0RPpR", "2RPpR"] {
            expected.extend(
                alone(&lab, ensemble, channel, &format!("tmax => {tmax}, rebin => {rebin}")).await,
            );
        }
    }
    for (folder, keys) in [
        ("both", "ensemble, channel"),
        ("one", "ensemble"),
        ("more", "channel, internal1, ensemble"),
    ] {
        lab.rows(&format!("COPY c TO '$DIR/{folder}/' STORED AS PARQUET PARTITIONED BY ({keys})"))
            .await;
    }
    for table in ["c", "'$DIR/both/'", "'$DIR/one/'", "'$DIR/more/'"] {
        let call = format!("fit_mass({table}, v, {BY}, per_group => w, tmin => 1, rebin => 5)");
        let found =
            numbers(&lab, &format!("SELECT value, error FROM {call} ORDER BY ensemble, channel"))
                .await;
        assert_close(&found, &expected);
    }
    let sql = |table: &str| {
        format!(
            "SELECT * FROM {table} WHERE mc_time = 40 AND internal1 = 2 ORDER BY ensemble, channel, internal2, time"
        )
    };
    assert_eq!(lab.rows(&sql("read_correlators('$DIR/both/')")).await, lab.rows(&sql("c")).await);
    let headers = "SELECT DISTINCT lt, nbin FROM read_headers('$DIR/both/') ORDER BY lt";
    assert_eq!(lab.rows(headers).await, ["10 40", "12 40", "14 40", "16 40"]);
    let ran = lab.run(&[
        "-c",
        &format!(
            "SELECT count(value) FROM fit_mass((SELECT * FROM 'both/'), {BY}, tmin => 1, tmax => 3)"
        ),
    ]);
    assert_has(&ran.out, &[" 8 |"]);
}

#[tokio::test]
async fn per_group_must_fit_the_groups_and_a_view_follows_it() {
    let lab = study().await;
    let call = |table: &str| {
        format!("SELECT value, error FROM fit_mass(c, v, {BY}, tmin => 1, per_group => {table})")
    };
    for (table, words) in [
        (
            "(SELECT * FROM w WHERE ensemble < 'D')",
            "ensemble=D, channel=0RPpR: per_group has no row",
        ),
        (
            "(SELECT * FROM w UNION ALL SELECT 'E', 3, 1)",
            "ensemble=E: per_group has arguments for this group, but",
        ),
        (
            "(SELECT * FROM w UNION ALL SELECT 'B', 4, 1)",
            "ensemble=B, channel=0RPpR: per_group has several rows",
        ),
        ("(SELECT *, 1 AS tmim FROM w)", "unknown option 'tmim'. Did you mean 'tmin'?"),
        ("(SELECT *, ensemble = 'A' AS samples FROM w)", "results of different kinds"),
        ("(SELECT 3 AS tmax)", "per_group needs by"),
    ] {
        assert_has(&lab.error(&call(table)).await, &[words]);
    }
    lab.rows(&format!(
        "CREATE VIEW masses AS {} WHERE ensemble = 'D' AND channel = '2RPpR'",
        call("w")
    ))
    .await;
    lab.rows("UPDATE w SET tmax = 3 WHERE ensemble = 'D'").await;
    let expected = alone(&lab, "D", "2RPpR", "tmax => 3, rebin => 4").await;
    assert_close(&numbers(&lab, "SELECT * FROM masses").await, &expected);

    let samples = format!("fit_mass(c, v, {BY}, tmin => 1, per_group => w, samples => true)");
    let errors = format!(
        "SELECT jackknife_error(value, sample) FROM {samples} GROUP BY ensemble, channel ORDER BY ensemble DESC, channel DESC"
    );
    assert_close(&numbers(&lab, &errors).await[..1], &expected[1..]);
}

#[tokio::test]
async fn rebin_and_states_are_scanned() {
    let lab = demo().await;
    let scan = "fit_mass(corr, vev, tmin => 1, tmax => 4, rebin => [4, 1, 40], states => [1, 2])";
    for (rebin, states) in [(1, 2), (4, 1)] {
        let one = format!(
            "fit_mass(corr, vev, tmin => 1, tmax => 4, rebin => {rebin}, states => {states})"
        );
        assert_close(
            &numbers(
                &lab,
                &format!(
                    "SELECT value, error FROM {scan} WHERE rebin = {rebin} AND states = {states}"
                ),
            )
            .await,
            &numbers(&lab, &format!("SELECT value, error FROM {one}")).await,
        );
    }
    let failed =
        lab.rows(&format!("SELECT rebin, count(problem) FROM {scan} GROUP BY 1 ORDER BY 1")).await;
    assert_eq!(failed, ["1 0", "4 0", "40 3"]);
    let first =
        "(SELECT * FROM corr WHERE internal1 = 1 AND internal2 = 1), vev, tmin => 1, tmax => 6";
    let fits = format!("fit_states({first}, priors => {{gap: '0.5(5)', amplitude: '0(100)'}}");
    let counts = |scan: &str| format!("SELECT count(value), count(aic) FROM {fits}, {scan})");
    assert_eq!(lab.text(&counts("states => [1, 2]")).await, "3 3");
    assert_eq!(lab.text(&counts("rebin => [1, 2]")).await, "2 0");
}

#[tokio::test]
async fn groups_are_neither_pooled_nor_left_without_their_vacuum_in_silence() {
    let lab = study().await;
    let pooled =
        "SELECT * FROM fit_mass('$DIR/run/glue/{beta}/corr2RPpR.dat*', tmin => 1, tmax => 3)";
    assert_has(
        &lab.error(pooled).await,
        &["4 values of beta, such as 'A' and 'B'. Give by => ['beta']"],
    );
    let fits = |channel: &str, ensembles: &str| {
        format!(
            "SELECT * FROM gevp('run/glue/{{ensemble}}/corr{{channel}}.dat*', (SELECT '{channel}' AS channel, * FROM read_vevs('run/glue/{{ensemble}}/avac0.dat*') WHERE ensemble {ensembles}), {BY}, ts => 1, rebin => 1) LIMIT 1"
        )
    };
    check_warnings(
        &lab,
        &[
            (&fits("0RPpR", "< 'E'"), &[]),
            (&fits("0RPpR", "< 'D'"), &["ensemble=D, channel=0RPpR: this group has no VEVs"]),
            (&fits("0RPpr", "< 'E'"), &["none of the groups has any of the VEVs"]),
        ],
    );
}

#[tokio::test]
async fn each_group_is_validated_against_its_own_files() {
    let lab = study().await;
    let damaged = lab.path("run/glue/B/corr2RPpR.dat.2");
    let mut bytes = std::fs::read(&damaged).unwrap();
    bytes[72..80].copy_from_slice(&f64::NAN.to_le_bytes());
    std::fs::write(damaged, bytes).unwrap();
    let tables = "(SELECT * FROM c WHERE ensemble = 'B'), v";
    let report = format!(
        "SELECT * FROM validate({tables}, {BY}) WHERE name IN ('finite', 'headers_match') ORDER BY 2, 3"
    );
    let rows = lab.rows(&report).await;
    assert_eq!(rows[..2], ["B 0RPpR finite ok 0 NULL", "B 0RPpR headers_match ok 0 NULL"]);
    assert_has(
        &rows[2],
        &["B 2RPpR finite error 1", "mc_time=21", "in run/glue/B/corr2RPpR.dat.2"],
    );
    assert_has(&rows[3], &["B 2RPpR headers_match skipped"]);
    let found = lab
        .rows(&format!("SELECT ensemble, channel, mc_time FROM violations('finite', c, v, {BY})"))
        .await;
    assert_eq!(found, ["B 2RPpR 21"]);
    assert!(
        lab.rows(&format!("SELECT * FROM violations('vevs_match', {tables})")).await.is_empty()
    );
}

#[tokio::test]
async fn replicas_and_stored_trajectories_are_analysed_as_grids() {
    let lab = demo().await;
    let layout = "header => '_ f8[9]', record => 'c f8[i = 3, j = 3, t = 9]'";
    let laid_out = format!(
        "(SELECT record AS mc_time, i + 1 AS internal1, j + 1 AS internal2, t + 1 AS time, c AS correlation FROM read_binary('$DIR/run/glue/D/corr2RPpR.dat*', {layout}))"
    );
    let expected = alone(&lab, "D", "2RPpR", "tmax => 4, rebin => 2").await;
    for table in ["'$DIR/run/glue/D/corr2RPpR.dat.{replica}'", &laid_out] {
        let call = format!("fit_mass({table}, tmin => 1, tmax => 4, rebin => 2, lt => 16)");
        assert_close(&numbers(&lab, &format!("SELECT value, error FROM {call}")).await, &expected);
    }
}

#[tokio::test]
async fn the_recipes_find_the_scales_and_the_continuum_limit_that_were_simulated() {
    let lab = Lab::new();
    assert_eq!(lab.run(&["demo", "."]).status, Some(0));
    let check = |script: String, query: &str, truths: &[f64], precision: f64| {
        let ran = lab.run(&["-q", "--format", "csv", "-c", &script, "-c", query]);
        assert_eq!((ran.status, ran.err.as_str()), (Some(0), ""));
        let rows = Vec::from_iter(ran.out.lines().rev().take(truths.len()));
        for (row, truth) in rows.into_iter().rev().zip(truths) {
            let [value, error] =
                [0, 1].map(|at| row.split(',').nth(at).unwrap().parse::<f64>().unwrap());
            assert!(
                (value - truth).abs() < 3.0 * error && error < precision * truth,
                "{row}: {truth}"
            );
        }
    };
    let recipe = |name: &str| {
        std::fs::read_to_string(repository(&format!("sql/recipes/{name}.sql"))).unwrap()
    };
    let scales = "SELECT obs_value(t0), obs_error(t0) FROM scales ORDER BY ensemble";
    check(
        format!("CREATE VIEW scales AS {}", recipe("flow_scale")),
        scales,
        &[1.9, 2.7, 3.9, 5.5],
        0.02,
    );

    assert!(latticeql::statements(&recipe("continuum_limit")).len() <= 8);
    let limits = "SELECT obs_value(value), obs_error(value) FROM fit_curve(points, model => 'm + slope * a2', by => ['channel'], at => [0]) ORDER BY channel";
    check(recipe("continuum_limit"), limits, &[1.2, 1.7], 0.1);
    assert_has(&std::fs::read_to_string(lab.path("continuum.tex")).unwrap(), &["0RPpR & 1."]);
    assert_has(
        &std::fs::read_to_string(lab.path("continuum.svg")).unwrap(),
        &["2RPpR", "<polygon"],
    );
}
