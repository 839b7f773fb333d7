//! Lost executors and schedulers, and files that are not as they were planned.

use std::io::Read;
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use latticeql::datafusion::physical_plan::collect;
use rustix::process::{Pid, Signal};

use super::Cluster;
use crate::ensemble::{SMALL, Shape, spelled};
use crate::support::{Lab, Ran, assert_has};

const VALUES: u32 = 2_000_000;

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(180);

fn wait_until(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < HANG, "it hangs");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn has_files(folder: &Path) -> bool {
    let mut entries = folder.read_dir().into_iter().flatten().flatten();
    entries.any(|entry| entry.path().is_file() || has_files(&entry.path()))
}

/// Runs a slow statement, and kills some servers once the first executor has begun its results.
fn with_killed(servers: &[usize], lab: &Lab, sql: &str) -> Ran {
    let mut cluster = Cluster::with(&["--executor-timeout", "5"]);
    lab.write("corr.dat", Shape { lt: 8, nop: 20, nbl: 1 }.file(1000, (0..VALUES).map(f64::from)));
    let mut client =
        lab.command(&["--cluster", &cluster.url, "-q", "--format", "csv", "corr.dat", "-c", sql]);
    let mut client: Child = client.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| has_files(cluster.work[0].path()));
    servers.iter().for_each(|&server| cluster.servers[server].kill().unwrap());
    assert!(client.try_wait().unwrap().is_none(), "the statement was too quick");
    wait_until(|| client.try_wait().unwrap().is_some());
    client.wait_with_output().unwrap().into()
}

const SLOW_SUM: &str =
    "SELECT sum(correlation) AS total FROM corr WHERE md5(correlation::TEXT) <> ''";

fn total() -> f64 {
    f64::from(VALUES) * f64::from(VALUES - 1) / 2.0
}

#[test]
fn a_query_outlives_an_executor() {
    let ran = with_killed(&[1], &Lab::new(), SLOW_SUM);
    assert_eq!(ran.out, format!("total\n{:?}\n", total()), "{}", ran.err);
}

#[test]
fn an_export_outlives_an_executor_and_has_each_row_once() {
    let lab = Lab::new();
    let ran = with_killed(
        &[1],
        &lab,
        "COPY (SELECT correlation, md5(correlation::TEXT) FROM corr) TO 'out/'",
    );
    assert_eq!(ran.status, Some(0), "{}", ran.err);
    let check =
        "SELECT count(*), count(DISTINCT correlation), sum(correlation) FROM 'out/*.parquet'";
    assert_has(
        &lab.run(&["--format", "csv", "-c", check]).out,
        &[&format!("{VALUES},{VALUES},{:?}", total())],
    );
    assert_eq!(lab.path("out").read_dir().unwrap().count(), 16);
}

#[test]
fn with_all_executors_lost_an_export_fails_and_leaves_nothing() {
    let lab = Lab::new();
    let ran =
        with_killed(&[1, 2], &lab, "COPY (SELECT md5(correlation::TEXT) FROM corr) TO 'out/'");
    assert_eq!(ran.status, Some(1));
    assert_has(&ran.err, &["executors"]);
    assert_eq!(lab.dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_lost_scheduler_is_an_error() {
    let ran = with_killed(&[0], &Lab::new(), SLOW_SUM);
    assert_eq!((ran.status, ran.out.as_str()), (Some(1), ""));
    assert_has(&ran.err, &["the scheduler at df://127.0.0.1:"]);
}

#[test]
fn an_absent_or_silent_scheduler_is_an_error() {
    let [silent, closed] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = [&silent, &closed].map(|listener| listener.local_addr().unwrap().to_string());
    drop(closed);
    for address in &addresses {
        for arguments in
            [&["--cluster", address, "-c", "SELECT 1"][..], &["executor", "--scheduler", address]]
        {
            let ran = Lab::new().run(arguments);
            assert_eq!(ran.status, Some(1));
            assert_has(&ran.err, &[&format!("cannot reach the scheduler at df://{address}")]);
        }
    }
}

#[tokio::test]
async fn an_executor_refuses_other_files_than_were_planned() {
    let (cluster, lab) = (Cluster::start(), Lab::new());
    cluster.connect(&lab).await;
    lab.write("corr.dat", SMALL.correlators(1..9, spelled));
    lab.write("text", "Bin_index Time Op1_index Op2_index Correlation\n1 1 1 1 0.5\n");
    crate::stores::write_weather(&lab);
    for (table, file) in [
        ("read_correlators('$DIR/corr.dat')", "corr.dat"),
        ("read_correlators('$DIR/text')", "text"),
        ("read_zarr('$DIR/w_1.zarr')", "w_1.zarr/lat/0"),
    ] {
        let frame = lab.ctx.sql(&lab.expand(&format!("SELECT * FROM {table}"))).await.unwrap();
        let plan = frame.create_physical_plan().await.unwrap();
        // Another file with the same bytes: no size or header gives it away.
        std::fs::copy(lab.path(file), lab.path("new")).unwrap();
        std::fs::rename(lab.path("new"), lab.path(file)).unwrap();
        let error = collect(plan, lab.ctx.task_ctx()).await.unwrap_err().to_string();
        assert_has(&error, &[file.split('/').next().unwrap(), "an executor sees a different file"]);
    }
}

#[test]
fn an_executor_that_falls_silent_over_its_result_is_an_error() {
    let (cluster, lab) = (Cluster::start(), Lab::new());
    lab.write("corr.dat", Shape { lt: 8, nop: 20, nbl: 1 }.file(100, (0..200_000).map(f64::from)));
    let mut client =
        lab.command(&["--cluster", &cluster.url, "--format", "csv", "corr.dat", "-c", "FROM corr"]);
    let mut client = client.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    client.stdout.as_mut().unwrap().read_exact(&mut [0; 10]).unwrap();
    for executor in &cluster.servers[1..] {
        rustix::process::kill_process(Pid::from_child(executor), Signal::STOP).unwrap();
    }
    let ran = Ran::from(client.wait_with_output().unwrap());
    assert_eq!(ran.status, Some(1));
    assert_has(&ran.err, &["cannot fetch the result from the executor at 127.0.0.1:"]);
}
