//! Backslash commands, files as arguments, and errors that point at the SQL.

use crate::ensemble::{SMALL, spelled};
use crate::support::{Lab, assert_has};

fn with_files() -> Lab {
    let lab = Lab::new();
    lab.write("corr.dat", SMALL.correlators(1..4, spelled));
    crate::stores::write_weather(&lab);
    lab
}

#[test]
fn files_become_tables_whose_names_need_no_quotes() {
    let lab = with_files();
    lab.write("it's; DROP/2 avac0.dat", SMALL.vevs(1..3, |_, _| 1.0));
    lab.write("b/corr.dat", SMALL.correlators(1..2, spelled));
    lab.write("order.csv", "a\n7\n");
    lab.write("a[1].TSV", "a\tb\n7\t8\n");
    assert_eq!(lab.run(&["a[1].TSV", "--format", "csv", "-c", "SELECT b FROM a_1"]).out, "b\n8\n");
    let counts = ["corr", "corr_2", "t_2_avac0", "t_order"]
        .map(|name| format!("SELECT count(*) AS n FROM {name};"));
    let files = ["corr.dat", "b/corr.dat", "it's; DROP/2 avac0.dat", "order.csv", "w_*.zarr"];
    let ran = lab.run(&[&files[..], &["--format", "csv", "-c", &counts.concat()]].concat());
    assert_eq!(ran.out, "n\n144\nn\n48\nn\n8\nn\n1\n", "{}", ran.err);
    assert_has(
        &ran.err,
        &["Opened corr.dat as corr (correlators, 144 rows)", "as t_2_avac0 (vevs", "as w (zarr"],
    );
    assert_has(&lab.run(&["absent.dat"]).err, &["absent.dat: no such file"]);
    let ran = lab.run(&["valdate", "corr.dat"]);
    assert_eq!(ran.status, Some(2));
    assert_has(&ran.err, &["Did you mean 'validate'?"]);
}

#[test]
fn tables_are_described_with_header_axes_and_chunks() {
    let lab = with_files();
    let describe =
        |command| lab.run(&["corr.dat", "w_1.zarr", "--format", "tsv", "-c", command]).out;
    assert_has(&describe("\\d"), &["corr\tcorrelators\t144\tcorr.dat\n", "w_1\tzarr\t"]);
    assert_has(
        &describe("\\d corr;"),
        &["blocking2\tInt32\tinternal2\n", "mc_time\t3\t1\t3\n", "lt\t4\nnc\t3\nnbin\t3\n"],
    );
    lab.run(&[
        "-c",
        "COPY (FROM read_correlators('corr.dat')) TO 'c.zarr' OPTIONS (chunks '2,4,1,3')",
    ]);
    assert_has(
        &describe("\\d 'c.zarr'"),
        &["correlation\tFloat64\tmc_time, internal1, internal2, time\t2 x 4 x 1 x 3"],
    );
}

#[test]
fn scripts_include_others_change_settings_and_quit() {
    let lab = Lab::new();
    lab.write("my job.sql", "\\pset format ndjson\r\nSELECT 1 AS a; \\timing off\r\nSELECT 2 AS a");
    let ran = lab.run(&[
        "-c",
        "\\i 'my job.sql'\n\\pset format csv\nSELECT '\n\\q' AS a;\n\\q\nSELECT nope",
    ]);
    assert_eq!((ran.status, ran.out.as_str()), (Some(0), "{\"a\":1}\n{\"a\":2}\na\n\"\n\\q\"\n"));
    assert_eq!(ran.err.matches(" row in ").count(), 1, "{}", ran.err);
    lab.write("loop.sql", "\\i loop.sql");
    for (command, cause) in
        [("\\i loop.sql", "nested"), ("\\pset format xml", "ndjson"), ("\\z", "\\? lists")]
    {
        let ran = lab.run(&["-c", command]);
        assert_eq!(ran.status, Some(1));
        assert_has(&ran.err, &[cause]);
    }
}

fn named_arguments(page: &str) -> Vec<&str> {
    let list = page.split("Named arguments:\n").nth(1).unwrap_or_default();
    let names = list.lines().take_while(|line| !line.is_empty()).flat_map(|line| {
        let words: Vec<_> = line.split_whitespace().collect();
        words[..=words.iter().take_while(|word| word.ends_with(',')).count()].to_vec()
    });
    names.map(|word| word.trim_end_matches(',')).collect()
}

#[tokio::test]
async fn each_function_has_help_with_its_true_options_and_a_working_example() {
    let lab = crate::analysis::demo().await;
    let (ours, plain) =
        (lab.ctx.state(), latticeql::datafusion::prelude::SessionContext::new().state());
    let tables =
        ours.table_functions().keys().filter(|name| !plain.table_functions().contains_key(*name));
    let aggregates = ours
        .aggregate_functions()
        .keys()
        .filter(|name| !plain.aggregate_functions().contains_key(*name));
    let [listed, of_stores] = ["\\h", "\\h read_zarr"].map(|help| lab.run(&["-c", help]).out);
    let scalars =
        ours.scalar_functions().keys().filter(|name| !plain.scalar_functions().contains_key(*name));
    for name in tables.chain(aggregates).chain(scalars) {
        assert_has(&listed, &[name]);
        let page = lab.run(&["-c", &format!("\\h {name}")]).out;
        let example = page.split("Example:\n").nth(1).expect(name).replace("'run/", "'$DIR/run/");
        lab.rows(&example).await;
        let mut documented = named_arguments(&page);
        if documented.is_empty() {
            continue;
        } else if page.contains("also takes read_zarr's") {
            documented.extend(named_arguments(&of_stores));
        }
        let end = example
            .find(&format!("{name}("))
            .and_then(|at| Some(at + example[at..].find(')')?))
            .unwrap();
        let error = lab.error(&format!("{}, zzz => 1{}", &example[..end], &example[end..])).await;
        let mut taken: Vec<_> =
            error.split("Its options are: ").nth(1).expect(&error).split(", ").collect();
        documented.sort_unstable();
        taken.sort_unstable();
        assert_eq!(documented, taken, "{name}");
    }
}

#[test]
fn errors_point_at_the_place_and_suggest_a_name() {
    let lab = with_files();
    for (sql, meant, place) in [
        ("SELECT 'é',\n\ttme FROM corr", "mean time?", "LINE 2:  tme FROM corr\n         ^^^\n"),
        ("SELECT t2m FROM w_1", "mean \"T2M\"?", "\n               ^^^\n"),
        ("SELECT * FROM cor", "mean corr?", "cor\n                      ^^^\n"),
        ("SELECT time FORM corr", "mean FROM?", "corr\n                    ^^^^\n"),
        ("FROM read_zar('x')", "mean read_zarr?", "\n             ^^^^^^^^\n"),
        ("FROM gevp(corr, stats => 2)", "mean 'states'?", "\n                        ^^^^^\n"),
        ("SELECT sqr(2)", "mean 'sqrt'?", "\n               ^^^\n"),
    ] {
        let ran = lab.run(&["-q", "corr.dat", "w_1.zarr", "-c", sql]);
        assert_eq!(ran.status, Some(1));
        assert_has(&ran.err, &[meant, place]);
    }
    for sql in [
        "SELECT * FROM 'http://me:hunter2@127.0.0.1:1/x.zarr?sig=hunter2' a b",
        "CREATE EXTERNAL TABLE t STORED AS ZARR OPTIONS ('aws.secret_access_key' 'hunter2' 'x'",
    ] {
        let error = lab.run(&["-c", sql]).err;
        assert!(error.contains('^') && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_table_shows_tiny_and_huge_floats_in_scientific_notation() {
    let sql = "SELECT 0.000012 AS a, -1234567890123.0 AS b, 0.25 AS c, 0.0 AS d, 3e-9::REAL AS e, 100.0 AS f";
    assert_has(
        &Lab::new().run(&["-c", sql]).out,
        &["| 1.2e-5 | -1.234567890123e12 | 0.25 | 0.0 | 3e-9 | 100.0 |"],
    );
}

#[cfg(not(feature = "cluster"))]
#[test]
fn without_the_feature_the_cluster_says_how_to_get_it() {
    for arguments in [
        &["scheduler"][..],
        &["executor", "--scheduler", "127.0.0.1:1"],
        &["--cluster", "df://127.0.0.1:1"],
    ] {
        let ran = Lab::new().run(arguments);
        assert_eq!(ran.status, Some(2));
        assert_has(&ran.err, &["--features cluster"]);
    }
}

#[test]
fn a_time_of_day_may_end_with_its_minute_or_its_hour() {
    let lab = Lab::new();
    let hours = "COPY (SELECT to_timestamp_seconds(1800 * value) AS time, value AS v FROM range(6)) TO 'h.zarr' OPTIONS (dims 'time')";
    assert_eq!(lab.run(&["-c", hours]).status, Some(0));
    for table in
        ["'h.zarr'", "(SELECT to_timestamp(1800 * value) AS time, value AS v FROM range(6))"]
    {
        for (filter, sum) in [
            ("= '1970-01-01 01:30'", 3),
            ("BETWEEN '1970-01-01T01' AND '1970-01-01T02:00'", 2 + 3 + 4),
            ("IN ('1970-01-01 00:30', TIMESTAMP '1970-01-01 02:30')", 1 + 5),
        ] {
            let sql = format!("SELECT sum(v) AS s FROM {table} WHERE time {filter}");
            let ran = lab.run(&["--format", "csv", "-c", &sql]);
            assert_eq!(ran.out, format!("s\n{sum}\n"), "{sql}: {}", ran.err);
        }
    }
}

#[test]
fn a_plan_in_boxes_keeps_the_order_of_a_grids_operations() {
    let sql = "EXPLAIN FORMAT TREE SELECT time, avg(correlation) FROM corr GROUP BY time";
    let plan = with_files().run(&["corr.dat", "-c", sql]).out;
    let places = ["source:", "groups of", "corr.dat"].map(|part| plan.find(part).expect(&plan));
    assert!(places.is_sorted(), "{plan}");
}
