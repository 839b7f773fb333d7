//! A cluster gives what one machine gives, and does the work itself.

use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_executor::new_standalone_executor_from_state;
use ballista_scheduler::standalone::new_standalone_scheduler_from_state;
use latticeql::cluster::Codecs;
use latticeql::datafusion::arrow::array::RecordBatch;
use latticeql::datafusion::prelude::{SessionConfig, SessionContext};
use object_store::ObjectStoreExt;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use super::{Cluster, PARTITIONS};
use crate::aggregate_properties::{self as aggregates, aggregate};
use crate::ensemble::{SMALL, spelled};
use crate::support::{Lab, assert_has, assert_same_rows, block_on, for_cases, seeded};
use crate::{
    analysis, join_properties, joins, scan_properties, series_properties, sql_files,
    window_properties, zarr_properties,
};

#[tokio::test]
async fn the_sql_files_pass() {
    let cluster = Cluster::start();
    for file in sql_files::files() {
        let lab = Lab::with(3, 16);
        sql_files::write_fixtures(&lab);
        cluster.connect(&lab).await;
        let failures = sql_files::failures(lab, &file).await;
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

/// `tests/crosscheck/test_cluster.py` starts the server, and points the environment at it.
#[tokio::test]
#[ignore = "needs an S3 server"]
async fn the_sql_files_pass_on_s3() {
    let bucket = std::env::var("LATTICEQL_TEST_BUCKET").expect("a bucket on a test server");
    assert!(std::env::var("AWS_ENDPOINT_URL").unwrap().starts_with("http://127.0.0.1:"));
    let store = object_store::aws::AmazonS3Builder::from_env().with_bucket_name(&bucket);
    let (store, cluster) = (store.with_allow_http(true).build().unwrap(), Cluster::start());
    let local = ["export.slt", "netcdf_export.slt", "references.slt"];
    for file in
        sql_files::files().into_iter().filter(|file| !local.iter().any(|name| file.ends_with(name)))
    {
        let (mut lab, prefix) = (Lab::with(3, 16), file.file_stem().unwrap().to_str().unwrap());
        sql_files::write_fixtures(&lab);
        for path in
            glob::glob(&lab.expand("$DIR/**/*")).unwrap().flatten().filter(|at| at.is_file())
        {
            let key = format!("{prefix}/{}", lab.shorten(path.to_str().unwrap()));
            store.put(&key.into(), std::fs::read(path).unwrap().into()).await.unwrap();
        }
        lab.url = Some(format!("s3://{bucket}/{prefix}"));
        cluster.connect(&lab).await;
        assert!(is_one_job(&lab, "SELECT * FROM read_zarr('$DIR/w_1.zarr')").await);
        let failures = sql_files::failures(lab, &file).await;
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}

async fn is_one_job(lab: &Lab, sql: &str) -> bool {
    let plan = lab.ctx.sql(&lab.expand(sql)).await.unwrap().create_physical_plan().await.unwrap();
    let text =
        latticeql::datafusion::physical_plan::displayable(plan.as_ref()).one_line().to_string();
    text.contains("file_type=cluster")
}

/// One of the counts of a statement's job.
async fn count(lab: &Lab, sql: &str, name: &str) -> usize {
    let plan = lab.ctx.sql(&lab.expand(sql)).await.unwrap().create_physical_plan().await.unwrap();
    latticeql::datafusion::physical_plan::collect(plan.clone(), lab.ctx.task_ctx()).await.unwrap();
    plan.metrics().unwrap().sum_by_name(name).unwrap().as_usize()
}

#[test]
fn random_aggregates_give_what_plain_datafusion_gives() {
    let cluster = Cluster::start();
    let compare = async |(lab, plain): (Lab, SessionContext), sql: String| {
        cluster.connect(&lab).await;
        let ours = lab.batches(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_same_rows(&sql, &ours, &plain.sql(&sql).await.unwrap().collect().await.unwrap());
    };
    let query = aggregate(&aggregates::CORRELATOR_KEYS, &aggregates::CORRELATOR_ARGUMENTS);
    let cases = (scan_properties::setup(), query, scan_properties::filter());
    let on_correlators = TestRunner::new(seeded(40)).run(&cases, |(setup, sql, filter)| {
        let sql = sql.replace("TABLE", "corr").replace("FILTER_HERE", &filter);
        block_on(async { compare(setup.open(spelled).await, sql).await });
        Ok(())
    });
    on_correlators.unwrap();
    let query = aggregate(&aggregates::STORE_KEYS, &aggregates::STORE_ARGUMENTS);
    let cases = (zarr_properties::setup(), query, zarr_properties::filter());
    let on_stores = TestRunner::new(seeded(40)).run(&cases, |(setup, sql, filter)| {
        let sql = sql.replace("TABLE", "z").replace("FILTER_HERE", &filter);
        block_on(async { compare(setup.open().await, sql).await });
        Ok(())
    });
    on_stores.unwrap();
}

#[test]
fn random_steps_of_the_algebra_give_what_one_machine_gives() {
    let cluster = Cluster::start();
    let by_values = aggregate(&aggregates::VALUE_KEYS, &aggregates::STORE_ARGUMENTS)
        .prop_map(|sql| sql.replace("TABLE", "z").replace("FILTER_HERE", ""));
    let query = prop_oneof![
        2 => join_properties::join(&join_properties::STORE_SIDES),
        1 => window_properties::query(),
        1 => aggregates::other_aggregate(),
        1 => by_values,
        1 => series_properties::query(),
        1 => aggregates::grouping_sets(),
    ];
    for_cases(120, 0.6, (zarr_properties::setup(), query), async |(setup, sql)| {
        let (lab, _) = setup.open().await;
        let local = lab.batches(&sql).await.unwrap();
        cluster.connect(&lab).await;
        let ours = lab.batches(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_same_rows(&sql, &ours, &local);
        is_one_job(&lab, &sql).await
    });
}

#[tokio::test]
async fn a_joined_grid_is_one_job_without_a_join() {
    let (cluster, lab) = (Cluster::start(), joins::lab().await);
    cluster.connect(&lab).await;
    for (sql, rows, ..) in joins::WORK {
        assert_eq!(lab.rows(sql).await.join(", "), rows, "{sql}");
        let plan = lab.text(&format!("EXPLAIN ANALYZE {sql}")).await;
        assert!(is_one_job(&lab, sql).await && !plan.contains("JoinExec"), "{plan}");
    }
    let series = "SELECT id, w.time, v FROM events e JOIN w USING (lat, lon)";
    lab.rows(&format!("COPY ({series}) TO '$DIR/series/' STORED AS PARQUET")).await;
    lab.rows("CREATE EXTERNAL TABLE series STORED AS PARQUET LOCATION '$DIR/series/'").await;
    assert_eq!(lab.text("SELECT count(*), sum(v) FROM series").await, "36 20352.0");
}

#[tokio::test]
async fn joins_windows_and_analysis_give_the_local_rows() {
    let (cluster, lab) = (Cluster::start(), analysis::demo().await);
    let odd = |[bin, i, ..]: [usize; 4]| {
        [1e8 + bin as f64, f64::INFINITY, [1.0, f64::NAN][bin / 6], -0.5][i - 1]
    };
    lab.write("odd.dat", SMALL.correlators(1..9, odd));
    lab.rows("COPY corr TO '$DIR/corr.parquet'").await;
    lab.rows("COPY corr TO '$DIR/chunked.zarr' OPTIONS (chunk_bytes '16K')").await;
    lab.rows("SET datafusion.execution.time_zone = '+05:00'").await;
    let whole_jobs = [
        "SELECT internal1, min(correlation), max(correlation), avg(correlation), round(var(correlation), 6) FROM read_correlators('$DIR/odd.dat') GROUP BY 1",
        "SELECT sum(correlation * time), var(correlation * time), sum(nullif(correlation % 4, 1)) FROM corr",
        "SELECT mc_time FROM vev GROUP BY 1 HAVING sum(vac_exp) * 60 > (SELECT sum(vac_exp) FROM vev)",
        "SELECT count(*) FROM vev a WHERE NOT EXISTS (SELECT 1 FROM vev b WHERE a.mc_time = b.mc_time + 7)",
        "SELECT a.vac_exp, b.vac_exp FROM vev a JOIN vev b USING (mc_time, internal) WHERE a.mc_time = 2",
        "SELECT avg(vac_exp) FROM vev UNION SELECT avg(correlation) FROM corr",
        "SELECT mc_time, time FROM corr ORDER BY correlation DESC LIMIT 4 OFFSET 2",
        "SELECT count(*), sum(correlation * vac_exp) FROM corr JOIN vev ON corr.mc_time = vev.mc_time AND internal1 = internal",
        "SELECT mc_time, count(b.vac_exp) FROM vev a LEFT JOIN (SELECT * FROM vev WHERE vac_exp > 500) b USING (mc_time) GROUP BY 1",
        "SELECT count(*), count(a.internal), count(b.internal) FROM vev a FULL JOIN vev b ON a.mc_time = b.mc_time + 7 AND a.internal = b.internal",
        "SELECT mc_time, internal FROM vev WHERE vac_exp > (SELECT avg(vac_exp) + 2 * stddev(vac_exp) FROM vev)",
        "SELECT mc_time, internal, sum(vac_exp) OVER (PARTITION BY internal ORDER BY mc_time) FROM vev ORDER BY 1, 2",
        "SELECT time FROM corr WHERE mc_time = 1 AND internal1 = 1 UNION ALL SELECT internal FROM vev WHERE mc_time < 3",
        "SELECT internal, gamma_error(vac_exp, mc_time), median(vac_exp) FROM vev GROUP BY 1",
        "SELECT unnest([mc_time, internal]), count(*) FROM vev GROUP BY mc_time, internal HAVING mc_time < 3",
        "SELECT time, avg(correlation) FROM read_correlators('$DIR/corr.parquet') GROUP BY 1",
        "SELECT blocking, avg(vac_exp) FROM read_vevs('$DIR/run/vev.zarr') GROUP BY 1",
        "SELECT e, time, avg(correlation) FROM read_correlators('$DIR/run/glue/{e}/corr0RPpR.dat*') WHERE e > 'B' GROUP BY 1, 2",
        "SELECT i, avg(v) FROM read_binary('$DIR/run/avac0.dat*', header => '_ V72', record => 'v f8[i = 8]') GROUP BY 1",
    ];
    let others = [
        "SELECT e, value FROM fit_mass('$DIR/run/glue/{e}/corr2RPpR.dat.{replica}', by => ['e'], tmin => 1, tmax => 3) ORDER BY 1",
        "SELECT count(*), count(b.mc_time) FROM vev a LEFT JOIN vev b ON a.vac_exp > b.vac_exp + 300",
        "SELECT count(*) FROM vev WHERE mc_time NOT IN (SELECT nullif(mc_time, 99) FROM vev WHERE vac_exp > 700)",
        "SELECT value, count(*) FROM range(3) JOIN vev ON value = internal GROUP BY 1",
        "SELECT mc_time, lag(mc_time) OVER (ORDER BY mc_time), lag(mc_time) OVER (ORDER BY mc_time DESC) FROM vev WHERE internal = 1 ORDER BY 1",
        "SELECT DISTINCT count(*) FILTER (WHERE mc_time <= 10) OVER (PARTITION BY internal) FROM vev",
        "SELECT mc_time, lag(nullif(mc_time, 2)) IGNORE NULLS OVER (ORDER BY mc_time) FROM vev WHERE internal = 1 ORDER BY 1",
        "SELECT array_agg(time ORDER BY time DESC) FROM (SELECT DISTINCT time FROM corr ORDER BY 1 LIMIT 4)",
        "SELECT to_timestamp(mc_time)::TEXT FROM vev WHERE internal = 1",
        "SELECT * FROM validate('$DIR/chunked.zarr')",
        "SELECT * FROM validate(corr, vev)",
        "SELECT * FROM connected(corr, vev, rebin => 7)",
        "SELECT * FROM gevp((SELECT * FROM corr WHERE mc_time % 4 <> 1), vev, t0 => 1, states => 2, cutoff => 0.01)",
        "SELECT * FROM effective_mass('$DIR/corr.parquet', vev, ts => 1, rebin => 7, samples => true)",
        "SELECT state, round(value, 6), round(error, 6) FROM fit_mass(corr, vev, tmin => 1, tmax => 4)",
    ];
    let mut local = Vec::new();
    for sql in whole_jobs.iter().chain(&others) {
        local.push(lab.batches(sql).await.unwrap());
    }
    cluster.connect(&lab).await;
    for (sql, local) in whole_jobs.iter().chain(&others).zip(local) {
        let ours = lab.batches(sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"));
        assert_same_rows(sql, &ours, &local);
        let metadata =
            |rows: &[RecordBatch]| rows.first().map(|rows| rows.schema().metadata().clone());
        assert!(
            sql.contains("UNION") || sql.contains("JOIN") || metadata(&ours) == metadata(&local),
            "{sql}"
        );
        assert!(is_one_job(&lab, sql).await || others.contains(sql), "{sql}");
    }
    assert_has(&lab.error("SELECT (SELECT vac_exp FROM vev)").await, &["more than one row"]);
}

#[tokio::test]
async fn both_executors_work_and_only_results_travel() {
    let (cluster, lab) = (Cluster::start(), Lab::with(3, 16));
    cluster.connect(&lab).await;
    let mut sizes = Vec::new();
    for bins in [20, 200] {
        lab.write(&format!("corr.{bins}"), SMALL.correlators(1..bins + 1, spelled));
        let table = format!("read_correlators('$DIR/corr.{bins}')");
        let rows = lab.batches(&format!("SELECT correlation FROM {table}")).await.unwrap();
        let expected = SMALL.table(1..bins + 1, spelled).project(&[8]).unwrap();
        assert_same_rows("ORDER BY storage", &rows, &[expected]);
        let page = lab
            .text(&format!(
                "SELECT correlation FROM {table} WHERE correlation > 0 LIMIT 2 OFFSET 816"
            ))
            .await;
        assert_eq!(page, "18111.0\n18112.0");
        assert_eq!(count(&lab, &format!("SELECT * FROM {table}"), "executors").await, 2);
        let plan = lab.text(&format!("EXPLAIN ANALYZE SELECT time, avg(correlation) FROM {table} WHERE internal1 = 2 GROUP BY 1")).await;
        let figure = |name: &str| {
            plan.split(name).nth(1).unwrap().split([',', ']']).next().unwrap().to_owned()
        };
        sizes.push((figure("rows_shuffled="), figure("bytes_read=")));
    }
    // Three groups from each share, and then the three results.
    let rows = (3 * PARTITIONS + 3).to_string();
    assert_eq!(sizes, [(rows.clone(), "1.92 K".to_owned()), (rows, "19.20 K".to_owned())]);
}

#[test]
fn the_command_line_exports_validates_and_says_what_stays_local() {
    let (cluster, lab) = (Cluster::start(), Lab::new());
    assert_eq!(lab.run(&["demo", "run"]).status, Some(0));
    let run = |arguments: &[&str]| {
        lab.run(&[&["--cluster", &cluster.url, "-q", "--format", "csv"], arguments].concat())
    };
    let sql = |sql: &str| run(&["run/corr0RPpR.dat*", "-c", sql]);
    let same = |folder: &str, table: &str| {
        let compared = format!(
            "SELECT count(*) AS n, count(DISTINCT (mc_time, internal1, internal2, time)) AS d FROM read_correlators('{folder}/*') a JOIN {table} b USING (mc_time, internal1, internal2, time, correlation)"
        );
        lab.run(&["--format", "csv", "-c", &compared]).out
    };
    let ran = sql(
        "COPY corr0rppr TO 'parts/'; COPY (SELECT * FROM read_correlators('parts/*') WHERE time = 2) TO 'again/' STORED AS PARQUET",
    );
    assert_eq!((ran.status, ran.err.as_str()), (Some(0), ""));
    assert_eq!(lab.path("parts").read_dir().unwrap().count(), 16);
    assert_eq!(same("parts", "read_correlators('run/corr0RPpR.dat*')"), "n,d\n34560,34560\n");
    assert_eq!(same("again", "read_correlators('run/corr0RPpR.dat*')"), "n,d\n3840,3840\n");

    assert_eq!(run(&["validate", "run/corr0RPpR.dat*"]).err, "");
    let ran = run(&["validate", "run/corr0RPpR.dat*", "--vevs", "run/avac0.dat*", "--strict"]);
    assert_eq!((ran.status, ran.err.as_str()), (Some(0), ""));
    for (statement, reason) in [
        ("COPY corr0rppr TO 'one.parquet'", "executors write only a folder"),
        ("COPY (FROM corr0rppr LIMIT 5) TO 'five.csv'", "executors write only a folder"),
        (
            "COPY corr0rppr TO 'memory://a/c.zarr'; SELECT max(correlation) FROM 'memory://a/c.zarr'",
            "is in this process's memory",
        ),
    ] {
        let ran = sql(statement);
        assert_eq!(ran.status, Some(0), "{}", ran.err);
        assert_has(&ran.err, &["runs on this machine, not on the cluster", reason]);
    }
}

/// Starts a scheduler and an executor that have our codecs and no key, and gives the scheduler's URL.
async fn start_a_hosts_servers() -> String {
    let config = SessionConfig::new_with_ballista()
        .with_ballista_logical_extension_codec(Codecs::new().logical())
        .with_ballista_physical_extension_codec(Codecs::new().physical());
    let state = SessionContext::new_with_config(config).state();
    let url = format!("http://{}", new_standalone_scheduler_from_state(&state).await.unwrap());
    let scheduler = SchedulerGrpcClient::connect(url.clone()).await.unwrap();
    new_standalone_executor_from_state(scheduler, 2, &state).await.unwrap();
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hosts_own_servers_and_client_need_only_the_codecs() {
    let (url, lab) = (start_a_hosts_servers().await, analysis::demo().await);
    let config = SessionConfig::new_with_ballista()
        .with_ballista_logical_extension_codec(Codecs::new().logical());
    let state = SessionContext::new_with_config(config.with_target_partitions(PARTITIONS)).state();
    let ballistas =
        SessionContext::new_with_state(state.upgrade_for_ballista(url.clone()).unwrap());
    let ours = SessionContext::new();
    for ctx in [&ballistas, &ours] {
        latticeql::register(ctx).unwrap();
        ctx.register_table("vev", lab.ctx.table_provider("vev").await.unwrap()).unwrap();
    }
    latticeql::cluster::connect(&ours, &url.replace("http:", "df:")).await.unwrap();
    for sql in [
        "SELECT blocking, avg(vac_exp) FROM vev WHERE mc_time > 3 GROUP BY 1",
        "SELECT internal, tau_int(vac_exp, mc_time) FROM vev WHERE operator = 2 GROUP BY 1",
        "SELECT k, sum(vac_exp) FROM vev JOIN (VALUES (1, 7), (3, 8)) t(internal, k) USING (internal) GROUP BY 1",
    ] {
        for ctx in [&ballistas, &ours] {
            let rows = ctx.sql(sql).await.unwrap().collect().await.unwrap();
            assert_same_rows(sql, &rows, &lab.batches(sql).await.unwrap());
        }
    }
}
