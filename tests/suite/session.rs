//! `Session` as a host uses it. These tests run on a current-thread runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use latticeql::datafusion::arrow::array::{AsArray, RecordBatch};
use latticeql::datafusion::arrow::datatypes::{DataType, Float64Type};
use latticeql::datafusion::common::ScalarValue;
use latticeql::datafusion::execution::SessionStateBuilder;
use latticeql::datafusion::execution::memory_pool::GreedyMemoryPool;
use latticeql::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use latticeql::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use latticeql::{Effect, QueryResult, Session};

use crate::sql_files::write_fixtures;
use crate::support::{Lab, assert_has, cells};

fn lab() -> (Lab, Session) {
    let lab = Lab::in_session(2, 8192);
    write_fixtures(&lab);
    let session = lab.session.clone().unwrap();
    (lab, session)
}

async fn text(result: latticeql::Result<QueryResult>) -> String {
    cells(&result.unwrap().collect().await.unwrap()).concat().join(" ")
}

#[tokio::test]
async fn a_query_waits_and_any_other_statement_runs_at_once() {
    let (lab, session) = lab();
    let created = session.sql("CREATE TABLE t AS VALUES (1), (2)").await.unwrap();
    assert_eq!((created.effect(), created.defined_table()), (Effect::Altered, Some("t")));
    assert!(created.collect().await.unwrap().iter().all(|batch| batch.num_rows() == 0));
    let sum = session.sql("SELECT sum(column1) FROM t").await;
    assert_eq!(session.sql("INSERT INTO t VALUES (4)").await.unwrap().effect(), Effect::Written);
    assert_eq!(text(sum).await, "7");
    let copied = session.sql(&lab.expand("COPY t TO '$DIR/t.csv'")).await;
    assert!(lab.path("t.csv").exists());
    assert_eq!(text(copied).await, "3");
    let endless = session.sql("SELECT * FROM range(1000000000000)").await.unwrap();
    assert_eq!(cells(&endless.head(3).await.unwrap()).concat(), ["0", "1", "2"]);
}

#[tokio::test]
async fn parameters_are_values_and_never_sql() {
    let (lab, session) = lab();
    let named =
        vec![("files", ScalarValue::from(lab.expand("$DIR/run/avac0.dat*"))), ("bin", 2.into())];
    let sql = "SELECT max(vac_exp) FROM read_vevs($files) WHERE mc_time = $bin";
    assert_eq!(text(session.sql_with(sql, named).await).await, "24.0");
    let quotes = vec![ScalarValue::from("'; DROP TABLE t; --")];
    assert_eq!(text(session.sql_with("SELECT $1", quotes).await).await, "'; DROP TABLE t; --");
    let unused = session.sql_with("SELECT 1", vec![ScalarValue::from(1)]).await.unwrap_err();
    assert_has(&unused.to_string(), &["$1, which the statement lacks"]);
    let table = lab.expand("COPY (SELECT $1 + 1 AS n) TO '$DIR/n.tex'");
    session.sql_with(&table, vec![ScalarValue::from(41)]).await.unwrap();
    assert_has(&std::fs::read_to_string(lab.path("n.tex")).unwrap(), &["tabular", "42"]);
}

#[tokio::test]
async fn a_prepared_statement_gives_what_sql_would() {
    let (lab, session) = lab();
    lab.rows("CREATE EXTERNAL TABLE vev STORED AS VEVS LOCATION '$DIR/run/avac0.dat*'").await;
    for (select, is_window, expected) in
        [("vac_exp", true, "31.0 32.0 33.0 34.0"), ("sum(vac_exp)", false, "130.0")]
    {
        let prepared =
            session.prepare(&format!("SELECT {select} FROM vev WHERE mc_time = $1")).await.unwrap();
        assert_eq!(prepared.is_window(), is_window);
        assert_eq!(text(session.execute(&prepared, &[3.into()]).await).await, expected);
        assert_has(
            &session.execute(&prepared, &[2.7.into()]).await.unwrap_err().to_string(),
            &["2.7"],
        );
    }
}

#[tokio::test]
async fn each_statement_has_its_own_warnings() {
    let (lab, session) = lab();
    let warnings = async |sql: &str| {
        let result = session.sql(&lab.expand(sql)).await.unwrap();
        for _ in 0..2 {
            result.stream().await.unwrap().try_collect::<Vec<RecordBatch>>().await.unwrap();
        }
        result.warnings()
    };
    let (in_planning, none, in_execution) = tokio::join!(
        warnings("SELECT sum(weight) FROM '$DIR/w_1.zarr'"),
        warnings("SELECT avg(weight) FROM '$DIR/w_1.zarr'"),
        warnings(
            "SELECT gamma_error(sin(value), greatest(9, 10 * value)) FROM range(40) GROUP BY value / 40"
        ),
    );
    assert_eq!((in_planning.len(), none.len()), (1, 0));
    assert_has(&in_planning[0], &["'weight' does not depend on time"]);
    assert!(
        matches!(&in_execution[..], [only] if only.contains("steps by 10")),
        "{in_execution:?}"
    );
}

#[tokio::test]
async fn a_statement_that_blocks_can_be_given_up_and_leaves_nothing() {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    static MAY_END: AtomicBool = AtomicBool::new(false);
    let (lab, session) = lab();
    let block = |arguments: &[ColumnarValue]| {
        HAS_BEGUN.store(true, Ordering::SeqCst);
        while !MAY_END.load(Ordering::SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(arguments[0].clone())
    };
    let int = DataType::Int64;
    session.context().register_udf(create_udf(
        "block",
        vec![int.clone()],
        int,
        Volatility::Volatile,
        Arc::new(block),
    ));
    std::fs::create_dir(lab.path("out")).unwrap();
    let copy =
        lab.expand("COPY (SELECT block(value) FROM range(1000000000000)) TO '$DIR/out/a.parquet'");
    let begun = async {
        while !HAS_BEGUN.load(Ordering::SeqCst) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! { ended = session.sql(&copy) => panic!("{ended:?}"), () = begun => {} }
    assert_eq!(text(session.sql("SELECT 1").await).await, "1");
    MAY_END.store(true, Ordering::SeqCst);
    session.wait_for_cleanup();
    assert_eq!(lab.path("out").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn an_error_points_into_the_statement_and_holds_no_secret() {
    let (_lab, session) = lab();
    let error = session.sql("SELECT valeu FROM range(3)").await.unwrap_err();
    assert_has(&format!("{error:?}"), &["Did you mean value?", "^^^^^"]);
    for secret in ["'hunter2'", "$$hunter2$$", "E'hunter2'"] {
        let sql = format!(
            "CREATE EXTERNAL TABLE t STORED AS CSV OPTIONS (password {secret} x) LOCATION 'a'"
        );
        assert!(!format!("{:?}", session.sql(&sql).await.unwrap_err()).contains("hunter2"));
    }
}

#[tokio::test]
async fn a_hosts_state_and_the_limits_count() {
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(1000)));
    let state = SessionStateBuilder::new_with_default_features()
        .with_runtime_env(runtime.build_arc().unwrap());
    let session = Session::builder().state(state).result_limit(1 << 20).build().unwrap();
    let error =
        async |sql| session.sql(sql).await.unwrap().collect().await.unwrap_err().to_string();
    assert_has(
        &error("SELECT count(*) FROM range(9999) a JOIN range(9999) b USING (value)").await,
        &["memory_limit"],
    );
    assert_has(&error("SELECT * FROM range(1000000)").await, &["more than the 1 MB"]);

    let again = Session::builder().state(session.context().state().into()).build();
    assert_has(&again.unwrap_err().to_string(), &["already has latticeql"]);
    assert_has(
        &Session::builder().memory_limit("much").build().unwrap_err().to_string(),
        &["memory_limit"],
    );
}

#[tokio::test]
async fn a_result_can_be_had_as_arrays() {
    let (lab, session) = lab();
    let sql = "SELECT mc_time, internal, vac_exp FROM read_vevs('$DIR/run/avac0.dat*') WHERE mc_time > 3 AND internal < 4";
    let result = session.sql(&lab.expand(sql)).await.unwrap();
    let transposed = result.arrays(Some(&["internal", "mc_time"])).await.unwrap();
    assert_eq!(transposed.dims, [("internal".to_owned(), 3), ("mc_time".to_owned(), 2)]);
    assert!(transposed.array("mc_time").unwrap().is_coordinate);
    let (shape, values) = result.array(2).await.unwrap();
    assert_eq!(
        (shape, values.as_primitive::<Float64Type>().values().to_vec()),
        (vec![2, 3], vec![41.0, 42.0, 43.0, 51.0, 52.0, 53.0])
    );
    assert_has(&result.array(3).await.unwrap_err().to_string(), &["no number 3"]);
    let windows = result.windows().await.unwrap();
    assert_eq!(
        windows.read(2, &[1..2, 1..3]).await.unwrap().as_primitive::<Float64Type>().values(),
        &[52.0, 53.0]
    );
    assert_has(&windows.read(3, &[1..2, 1..3]).await.unwrap_err().to_string(), &["no column 3"]);
}
