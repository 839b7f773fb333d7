//! Each check finds and locates a planted fault, in every format that can hold it.

use std::fmt::Write;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use rand_distr::StandardNormal;

use crate::ensemble::{Cell, SMALL, Shape};
use crate::support::{Lab, assert_has};

const BINS: usize = 12;
const BINS_PER_FILE: usize = 4;

/// An ensemble as rows, which a test may damage before it is written.
#[derive(Clone)]
struct Rows {
    correlators: Vec<(Cell, f64)>,
    vevs: Vec<([usize; 2], f64)>,
    /// The suffixes of the correlator files and of the VEV files.
    suffixes: [[usize; 3]; 2],
    vev_lt: usize,
}

fn noise(seed: usize) -> f64 {
    StdRng::seed_from_u64(seed as u64).sample(StandardNormal)
}

fn clean() -> Rows {
    let value = |[bin, i, j, t]: Cell| {
        let signal = if i == j { 50.0 } else { 10.0 } / t as f64;
        signal + 0.1 * noise(1000 * bin + 100 * i.min(j) + 10 * i.max(j) + t)
    };
    let vevs =
        (1..=BINS).flat_map(|bin| (1..=4).map(move |i| ([bin, i], 20.0 + noise(10 * bin + i))));
    let correlators =
        SMALL.cells(1..BINS + 1).into_iter().map(|cell| (cell, value(cell))).collect();
    Rows { correlators, vevs: vevs.collect(), suffixes: [[1, 2, 3]; 2], vev_lt: SMALL.lt }
}

impl Rows {
    fn change(&mut self, change: impl Fn(Cell, f64) -> f64) {
        self.correlators.iter_mut().for_each(|(cell, value)| *value = change(*cell, *value));
    }

    /// Writes `corr.<n>` and `vev.<n>` into a folder named after the format, and validates them.
    async fn validate(&self, format: &str) -> Vec<String> {
        let lab = Lab::with(2, 100);
        for file in 0..3 {
            let is_here = |bin: usize| ((bin - 1) / BINS_PER_FILE).min(2) == file;
            let correlators: Vec<_> =
                self.correlators.iter().filter(|(cell, _)| is_here(cell[0])).collect();
            let vevs: Vec<_> = self.vevs.iter().filter(|(cell, _)| is_here(cell[0])).collect();
            let names = [("corr", 0), ("vev", 1)]
                .map(|(name, kind)| format!("{name}.{}", self.suffixes[kind][file]));
            if format == "binary" {
                let vev_shape = Shape { lt: self.vev_lt, ..SMALL };
                lab.write(
                    &format!("binary/{}", names[0]),
                    SMALL.file(correlators.len() / 48, correlators.iter().map(|row| row.1)),
                );
                lab.write(
                    &format!("binary/{}", names[1]),
                    vev_shape.file(vevs.len() / 4, vevs.iter().map(|row| row.1)),
                );
                continue;
            }
            let mut texts = [
                "Bin_index Time Op1_index Op2_index Correlation\n",
                "Bin_index Op_index Vac_exp\n",
            ]
            .map(String::from);
            correlators.iter().rev().for_each(|([bin, i, j, t], value)| {
                writeln!(texts[0], "{bin} {t} {i} {j} {value}").unwrap()
            });
            vevs.iter()
                .for_each(|([bin, i], value)| writeln!(texts[1], "{bin} {i} {value}").unwrap());
            for ((name, text), (kind, lt)) in
                names.iter().zip(texts).zip([("correlators", SMALL.lt), ("vevs", self.vev_lt)])
            {
                lab.write(&format!("text/{name}"), text);
                let source = format!("read_{kind}('$DIR/text/{name}', lt => {lt}, bin_size => 10)");
                if format == "parquet" {
                    lab.rows(&format!(
                        "COPY (SELECT * FROM {source}) TO '$DIR/parquet/{name}' STORED AS PARQUET"
                    ))
                    .await;
                }
            }
        }
        let table = |kind, name, lt| match format {
            "text" => {
                format!(
                    "(SELECT * FROM read_{kind}('$DIR/text/{name}.*', lt => {lt}, bin_size => 10))"
                )
            }
            _ => format!("'$DIR/{format}/{name}.*'"),
        };
        let tables =
            [table("correlators", "corr", SMALL.lt), table("vevs", "vev", self.vev_lt)].join(", ");
        let report = lab.rows(&format!("SELECT * FROM validate({tables})")).await;
        assert_eq!(report.len(), 17);
        report
            .iter()
            .filter(|row| !row.ends_with(" ok 0 NULL"))
            .filter(|row| {
                !row.starts_with("autocorrelation skip") && !row.starts_with("one_channel skip")
            })
            .map(|row| row.replace(&format!("{format}/"), ""))
            .collect()
    }
}

const ALL: &[&str] = &["binary", "text", "parquet"];
const ROWS_ONLY: &[&str] = &["text", "parquet"];

/// The report must hold a line that starts with the first expected part and has the others, and no
/// finding of a check that is not named in `also`.
async fn assert_finds(
    formats: &[&str],
    damage: impl Fn(&mut Rows),
    expected: &[&str],
    also: &[&str],
) {
    let mut rows = clean();
    damage(&mut rows);
    for format in formats {
        let findings = rows.validate(format).await;
        let (wanted, others): (Vec<_>, Vec<_>) =
            findings.iter().partition(|row| row.starts_with(expected[0]));
        assert_eq!(wanted.len(), 1, "{format}: {findings:?}");
        assert_has(wanted[0], expected);
        assert!(
            others.iter().all(|row| also.iter().any(|name| row.starts_with(name))),
            "{format}: {findings:?}"
        );
    }
}

#[tokio::test]
async fn a_clean_ensemble_passes_every_check() {
    for format in ALL {
        assert_eq!(clean().validate(format).await, [""; 0], "{format}");
    }
}

#[tokio::test]
async fn structural_faults_are_errors() {
    let expected =
        ["unique_index error 1", "mc_time=6, internal1=2, internal2=3, time=1, copies=2 in corr.2"];
    assert_finds(ROWS_ONLY, |rows| rows.correlators.push(([6, 2, 3, 1], 10.0)), &expected, &[])
        .await;

    let expected = ["unique_vev_index error 1", "mc_time=9, internal=2, copies=2 in vev.3"];
    assert_finds(ROWS_ONLY, |rows| rows.vevs.push(([9, 2], 20.0)), &expected, &[]).await;

    let expected = ["square_matrix error 1", "internal=4, missing_from=internal2"];
    assert_finds(
        ROWS_ONLY,
        |rows| rows.correlators.retain(|(cell, _)| cell[2] != 4),
        &expected,
        &[],
    )
    .await;

    let expected = ["vevs_match error 4", "mc_time=12, internal=1, problem=no VEV in corr.3"];
    assert_finds(ALL, |rows| rows.vevs.truncate(44), &expected, &["headers_match", "files_match"])
        .await;

    // The count of rows is right: a duplicate hides the missing cell.
    let swap = |rows: &mut Rows| {
        rows.correlators
            .iter_mut()
            .filter(|row| row.0 == [5, 2, 3, 2])
            .for_each(|row| row.0 = [5, 3, 2, 2])
    };
    let expected =
        ["complete_grid error 1", "mc_time=5, internal1=2, internal2=3, time=2", "in corr.2"];
    assert_finds(ROWS_ONLY, swap, &expected, &["unique_index"]).await;
    let expected = ["complete_grid error 192", "time=2"];
    assert_finds(
        &["text"],
        |rows| rows.correlators.retain(|(cell, _)| cell[3] != 2),
        &expected,
        &[],
    )
    .await;

    let expected =
        ["headers_match error 1", "field=lt, correlators=4, vevs=6, file=corr.1, vev_file=vev.1"];
    assert_finds(ALL, |rows| rows.vev_lt = 6, &expected, &[]).await;
}

#[tokio::test]
async fn values_that_are_not_finite_are_errors() {
    let spoil = |cell: Cell, value: f64| match cell {
        [7, 1, 2, 3] => -f64::NAN,
        [8, 1, 1, 1] => f64::NEG_INFINITY,
        _ => value,
    };
    let expected =
        ["finite error 2", "mc_time=7, internal1=1, internal2=2, time=3, value=NaN in corr.2"];
    assert_finds(ALL, |rows| rows.change(spoil), &expected, &["positive_diagonal"]).await;
    assert_finds(
        ALL,
        |rows| rows.vevs[1].1 = f64::INFINITY,
        &["finite error 1", "internal1=2", "in vev.1"],
        &["positive_diagonal"],
    )
    .await;
}

#[tokio::test]
async fn accidents_of_a_run_are_warnings() {
    let repeat = |rows: &mut Rows| {
        (0..192).for_each(|n| rows.correlators[384 + n].1 = rows.correlators[n].1)
    };
    assert_finds(ALL, repeat, &["repeated_bins warning 4", "mc_time=9, same_as=1 in corr.3"], &[])
        .await;

    let erase =
        |rows: &mut Rows| rows.change(|cell, value| if cell[0] >= 11 { 0.0 } else { value });
    assert_finds(ALL, erase, &["empty_bins warning 2", "mc_time=11 in corr.3"], &[]).await;

    let skip = |rows: &mut Rows| {
        rows.correlators.retain(|(cell, _)| cell[0] != 6);
        rows.vevs.retain(|(cell, _)| cell[0] != 6);
    };
    assert_finds(
        ROWS_ONLY,
        skip,
        &["mc_time_gaps warning 1", "mc_time=7, previous=5, usual_step=1 in corr.2"],
        &[],
    )
    .await;

    assert_finds(
        ALL,
        |rows| rows.suffixes = [[1, 2, 4]; 2],
        &["files_match warning 2", "corr.4", "4 follows 2"],
        &[],
    )
    .await;
    assert_finds(
        ALL,
        |rows| rows.suffixes[1] = [2, 3, 4],
        &["files_match warning 3", "corr.1", "vev.2"],
        &[],
    )
    .await;
}

#[tokio::test]
async fn implausible_physics_is_a_warning() {
    let skew = |rows: &mut Rows| {
        rows.change(|cell, value| if cell[1..] == [3, 1, 2] { value + 1.0 } else { value })
    };
    assert_finds(ALL, skew, &["symmetric warning 1", "internal1=1, internal2=3, time=2"], &[])
        .await;

    // 50 is positive, but 50 - 50^2 / (4 * 10) is not.
    let raise = |rows: &mut Rows| {
        rows.vevs.iter_mut().filter(|row| row.0[1] == 2).for_each(|row| row.1 += 30.0)
    };
    assert_finds(ALL, raise, &["positive_diagonal warning 1", "internal=2"], &[]).await;

    // Either would hide the other from a plain test.
    let throw = |rows: &mut Rows| [18, 22].into_iter().for_each(|row| rows.vevs[row].1 += 40.0);
    assert_finds(ALL, throw, &["outlier_bins warning 2", "mc_time=5, internal=3", "in vev.2"], &[])
        .await;
}

#[tokio::test]
async fn numbered_files_and_folders() {
    for (names, expected) in [
        (&["corr0RPpR.dat", "corr0RPpR.dat.2", "corr0RPpR.dat.3"][..], ""),
        (&["corr0RPpR.dat", "corr0RPpR.dat.1"], ""),
        (&["cfg100/corr0.dat", "cfg200/corr0.dat", "cfg300/corr0.dat"], ""),
        (&["a1/corr.1", "a1/corr.2", "a2/corr.1"], ""),
        (&["corr0RPpR.dat", "corr0RPpR.dat.3"], "corr0RPpR.dat.3 number 3 follows 1"),
        (
            &["run1/L16/corr0.dat", "run2/L16/corr0.dat", "run04/L16/corr0.dat"],
            "run04/L16/corr0.dat number 4 follows 2",
        ),
    ] {
        let lab = Lab::new();
        names.iter().for_each(|name| lab.write(name, SMALL.correlators(1..2, |_| 1.0)));
        let paths: Vec<_> = names.iter().map(|name| format!("'$DIR/{name}'")).collect();
        let sql =
            format!("SELECT file, problem FROM violations('files_match', [{}])", paths.join(", "));
        assert_eq!(lab.text(&sql).await, expected);
    }
}

#[test]
fn the_command_suits_a_batch_job() {
    let lab = Lab::new();
    let rows = clean();
    lab.write("corr.1", SMALL.file(BINS, rows.correlators.iter().map(|row| row.1)));
    lab.write("vev.1", SMALL.file(BINS, rows.vevs.iter().map(|row| row.1)));
    lab.write("nan.1", SMALL.correlators(1..3, |_| f64::NAN));
    lab.write("mine/small.sql", "-- severity: warning\r\nSELECT * FROM vevs WHERE vac_exp < 100;");
    lab.write("unsafe/copy.sql", "COPY vevs TO 'x.csv'");
    let validate = |more: &[&str]| {
        lab.run(&[&["validate", "corr.1", "--vevs", "vev.1", "--format", "csv"], more].concat())
    };

    assert_eq!(validate(&["--strict"]).status, Some(0));
    let warned = validate(&["--checks", "mine"]);
    assert_eq!(warned.status, Some(0));
    assert_has(
        &warned.out,
        &["name,status,violations,detail\n", "small,warning,48,\"mc_time=1, internal=1,"],
    );
    assert_eq!(validate(&["--checks", "mine", "--strict"]).status, Some(1));
    assert_has(&validate(&["--checks", "unsafe"]).err, &["copy.sql: a check must be a SELECT"]);
    assert_has(&validate(&["-o", "lt=6"]).err, &["option lt is 6"]);
    assert_eq!(lab.run(&["validate", "nan.1"]).status, Some(1));
    assert_eq!(lab.run(&["validate", "missing"]).status, Some(1));
    assert_eq!(lab.run(&["validate"]).status, Some(2));
}
