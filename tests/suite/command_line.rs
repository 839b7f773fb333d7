//! The binary, as scripts and batch jobs use it.

use std::io::{Read, Write};
use std::process::{Command, Stdio};

use latticeql::datafusion::arrow::ipc::reader::StreamReader;

use crate::ensemble::{SMALL, Shape, spelled};
use crate::support::{BINARY, Lab, Ran, assert_has, cells};

#[test]
fn each_format_prints_the_same_result() {
    let lab = Lab::new();
    let sql = "SELECT 0.1 + 0.2 AS x, 'a,\"b' AS s, NULL AS n, 'NaN'::DOUBLE AS y";
    let object = r#"{"x":0.30000000000000004,"s":"a,\"b","n":null,"y":"NaN"}"#;
    for (format, expected) in [
        ("csv", "x,s,n,y\n0.30000000000000004,\"a,\"\"b\",,NaN\n".to_owned()),
        ("tsv", "x\ts\tn\ty\n0.30000000000000004\t\"a,\"\"b\"\t\tNaN\n".to_owned()),
        ("json", format!("[{object}]\n")),
        ("ndjson", format!("{object}\n")),
    ] {
        let ran = lab.run(&["-q", "--format", format, "-c", sql]);
        assert_eq!((ran.status, ran.out, ran.err), (Some(0), expected, String::new()));
    }
    assert_has(&lab.run(&["-c", sql]).out, &["| a,\"b | NULL | NaN |"]);
    let stream = lab.command(&["--format", "arrow", "-c", sql]).output().unwrap().stdout;
    let batches: Vec<_> =
        StreamReader::try_new(&stream[..], None).unwrap().map(Result::unwrap).collect();
    assert_eq!(cells(&batches), [["0.30000000000000004", "a,\"b", "NULL", "NaN"]]);
    assert_eq!(lab.run(&["--format", "csv", "-c", "SELECT 1 AS a WHERE false"]).out, "a\n");
}

#[test]
fn a_script_stops_at_its_first_failure() {
    let lab = Lab::new();
    let script = "\u{feff}CREATE VIEW v AS SELECT 1 AS a;\r\nCOPY (FROM v) TO 'v.csv'; FROM 'v.csv'; SELECT nope; SELECT 2";
    lab.write("job.sql", script);
    let mut child = lab.command(&["--format", "csv"]);
    let mut child =
        child.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let piped = child.wait_with_output().unwrap().into();
    for ran in [
        piped,
        lab.run(&["--format", "csv", "-f", "job.sql"]),
        lab.run(&["--format", "csv", "-c", script]),
    ] {
        assert_eq!((ran.status, ran.out.as_str()), (Some(1), "a\n1\n"));
        assert_has(&ran.err, &["1 row written in", "Error: ", "nope"]);
    }
    assert_eq!(lab.run(&["--format", "xml"]).status, Some(2));
    assert_eq!(lab.run(&["--memory-limit", "lots"]).status, Some(2));
}

#[test]
fn rows_come_in_storage_order_and_a_closed_pipe_ends_quietly() {
    let lab = Lab::new();
    let shape = Shape { lt: 8, nop: 20, nbl: 1 };
    lab.write("corr.dat", shape.file(50, (0..100_000).map(f64::from)));
    let arguments =
        ["-q", "--format", "csv", "-c", "SELECT correlation FROM read_correlators('corr.dat')"];
    assert!(lab.run(&arguments).out.lines().skip(1).eq((0..100_000).map(|n| format!("{n}.0"))));

    for (filter, first) in [("", 70_000), ("WHERE correlation >= 10", 70_010)] {
        let page = format!("{} {filter} LIMIT 2 OFFSET 70000", arguments[4]);
        let many = "SET datafusion.execution.target_partitions = 8";
        let ran = lab.run(&["--format", "csv", "-c", many, "-c", &page]);
        assert_eq!(ran.out, format!("correlation\n{first}.0\n{}.0\n", first + 1));
    }

    let mut child =
        lab.command(&arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!((ran.status, ran.err.as_str()), (Some(0), ""));
}

#[test]
fn five_thousand_files_need_few_descriptors() {
    let lab = Lab::new();
    (1..=5000).for_each(|n| lab.write(&format!("corr.{n}"), SMALL.correlators(n..n + 1, spelled)));
    for mmap in [true, false] {
        let sql = format!(
            "SELECT count(*) AS n FROM read_correlators('corr.*', mmap => {mmap}) WHERE floor(correlation / 1000) = mc_time"
        );
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"ulimit -n 256 && exec "$0" -q --format csv -c "$1""#, BINARY, &sql]);
        let ran = Ran::from(shell.current_dir(lab.dir.path()).output().unwrap());
        assert_eq!(ran.out, "n\n240000\n", "{}", ran.err);
    }
}

#[test]
fn the_demo_runs_and_spares_other_files() {
    let lab = Lab::new();
    for _ in 0..2 {
        let ran = lab.run(&["demo", "it's here"]);
        assert_eq!(ran.status, Some(0), "{}", ran.err);
        assert_has(&ran.out, &["COPY corr TO 'corr.parquet';", " 34560 |"]);
    }
    lab.write("mine/corr0RPpR.dat.1", "precious");
    assert_eq!(lab.run(&["demo", "mine"]).status, Some(1));
    assert_eq!(std::fs::read(lab.path("mine/corr0RPpR.dat.1")).unwrap(), b"precious");
}

#[test]
fn execute_and_params_use_prepared_statements() {
    let lab = Lab::new();
    lab.write("corr.dat", SMALL.correlators(1..4, spelled));
    let query = "SELECT correlation FROM read_correlators('corr.dat') \
                 WHERE mc_time = $1 AND internal1 = 1 AND internal2 = 2 AND time BETWEEN $2 AND $2 + 1";
    let ran = lab.run(&[
        "-q",
        "--format",
        "csv",
        "-c",
        &format!("PREPARE p AS {query}; EXECUTE p(1 + 1, 3); EXECUTE p(2.7, 1)"),
    ]);
    assert_eq!((ran.status, ran.out.as_str()), (Some(1), "correlation\n2123.0\n"));
    assert_has(&ran.err, &["parameter $1 is 2.7", "Int32"]);

    lab.write("calls.csv", "\u{feff}3, 1\r\n\r\n9,1\r\n1,3\r\n");
    let ran = lab.run(&["--format", "csv", "--params", "calls.csv", "-c", query]);
    assert_eq!(ran.out, "call,correlation\n0,3121.0\n0,3122.0\n2,1123.0\n", "{}", ran.err);
    lab.write("calls.csv", "1,1\n2\n");
    assert_has(
        &lab.run(&["--params", "calls.csv", "-c", query]).err,
        &["calls.csv, line 2", "2 parameters, but 1"],
    );
}

/// Lines from a file are read ahead, and those from stdin one by one.
#[test]
fn calls_that_are_read_ahead_answer_in_order_up_to_the_first_failure() {
    let lab = Lab::new();
    lab.write("corr.dat", SMALL.correlators(1..4, spelled));
    let line = |call: usize| {
        if call == 150 { "2.7\n".to_owned() } else { format!("{}\n", call * call % 5) }
    };
    lab.write("calls.csv", (0..200).map(line).collect::<String>());
    let query =
        "SELECT correlation FROM read_correlators('corr.dat') WHERE mc_time = $1 AND time = 2";
    let [ahead, in_turn] = ["calls.csv", "-"].map(|calls| {
        let mut command = lab.command(&["--format", "csv", "--params", calls, "-c", query]);
        Ran::from(
            command.stdin(std::fs::File::open(lab.path("calls.csv")).unwrap()).output().unwrap(),
        )
    });
    assert_eq!((ahead.out.lines().count(), &ahead.out), (1 + 60 * 16, &in_turn.out));
    assert_has(&ahead.err, &["calls.csv, line 151"]);
}

#[test]
fn bench_reports_finite_figures() {
    let lab = Lab::new();
    lab.write("corr.dat", SMALL.correlators(1..4, spelled));
    lab.write("calls.csv", "1\n2\n");
    let setup = "CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION 'corr.dat'";
    for (more, runs, rows) in [
        (
            &["-c", "SELECT sum(correlation) FROM corr", "--runs", "2", "--flush-cache"][..],
            2,
            144.0,
        ),
        (
            &[
                "-c",
                "SELECT * FROM corr WHERE mc_time = $1",
                "--params",
                "calls.csv",
                "--time-limit",
                "0",
            ],
            1,
            96.0,
        ),
    ] {
        let ran = lab.run(
            &[&["bench", "--format", "ndjson", "--cost-per-hour", "2", "--setup", setup], more]
                .concat(),
        );
        let figures: serde_json::Value =
            serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
        assert!(
            figures.as_object().unwrap().values().all(serde_json::Value::is_number),
            "{figures}"
        );
        assert_eq!(figures["runs"], runs);
        let per_run = |name: &str| {
            (figures[name].as_f64().unwrap() * figures["mean_ms"].as_f64().unwrap() / 1e3).round()
        };
        assert_eq!([per_run("rows_per_s"), per_run("bytes_per_s")], [rows, 8.0 * rows]);
    }
    assert_eq!(lab.run(&["bench", "-c", "SELECT nope"]).status, Some(1));
    assert_eq!(lab.run(&["bench", "-c", "SELECT 1", "--runs", "0"]).status, Some(2));
}

#[test]
fn a_line_of_parameters_may_be_one_null() {
    let lab = Lab::new();
    lab.write("values.csv", "4\n\"\"\n\n6\n");
    let ran = lab.run(&["--format", "csv", "--params", "values.csv", "-c", "SELECT $1::INT AS n"]);
    assert_eq!(ran.out, "call,n\n0,4\n1,\n2,6\n", "{}", ran.err);
}
