//! `register` in an application that has its own tables, rules, planner, stores and memory pool.
//! Like all tests here, these run on a current-thread runtime.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use latticeql::datafusion::arrow::datatypes::DataType;
use latticeql::datafusion::catalog::Session;
use latticeql::datafusion::common::tree_node::Transformed;
use latticeql::datafusion::error::Result;
use latticeql::datafusion::execution::SessionStateBuilder;
use latticeql::datafusion::execution::context::QueryPlanner;
use latticeql::datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
use latticeql::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use latticeql::datafusion::logical_expr::{ColumnarValue, LogicalPlan, Volatility, create_udf};
use latticeql::datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use latticeql::datafusion::physical_plan::ExecutionPlan;
use latticeql::datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use latticeql::datafusion::prelude::SessionContext;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

use crate::ensemble::{SMALL, Shape, spelled};
use crate::support::{Lab, assert_has, cells};

/// A rule and a planner that count their calls.
#[derive(Debug, Default)]
struct Counting(AtomicUsize);

impl OptimizerRule for Counting {
    fn name(&self) -> &str {
        "counting"
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        _: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(Transformed::no(plan))
    }
}

#[async_trait]
impl QueryPlanner for Counting {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await
    }
}

#[tokio::test]
async fn the_host_keeps_all_that_it_has() {
    let [rule, planner] = [(); 2].map(|()| Arc::new(Counting::default()));
    let state = SessionStateBuilder::new().with_default_features();
    let state = state.with_optimizer_rule(rule.clone()).with_query_planner(planner.clone());
    let lab = Lab { ctx: SessionContext::new_with_state(state.build()), ..Lab::new() };
    let (ctx, store) = (&lab.ctx, Arc::new(InMemory::new()));
    store.put(&"corr.dat".into(), SMALL.correlators(1..4, spelled).into()).await.unwrap();
    ctx.register_object_store(&"vault://box".parse().unwrap(), store);
    ctx.register_udtf("connected", ctx.table_function("range").unwrap().function().clone());
    lab.rows("CREATE TABLE own AS VALUES (2, 'two')").await;
    let host_query = "EXPLAIN COPY (SELECT column2, count(*) FROM own WHERE column1 = 2.0 GROUP BY 1) TO '$DIR/own.parquet'";
    let (id, host_plan) = (ctx.session_id(), lab.text(host_query).await);

    let sizes = || {
        (
            ctx.state().optimizers().len(),
            ctx.state().analyzer().rules.len(),
            ctx.state().relation_planners().len(),
        )
    };
    latticeql::register(ctx).unwrap();
    let once = sizes();
    lab.rows("SET latticeql.cache_bytes = 7").await;
    latticeql::register(ctx).unwrap();
    assert_eq!((sizes(), ctx.state().session_id()), (once, id.as_str()));
    assert!(
        ctx.state().config_options().entries().iter().any(|entry| entry.key
            == "latticeql.cache_bytes"
            && entry.value.as_deref() == Some("7"))
    );
    assert_eq!(lab.text(host_query).await, host_plan);
    assert_eq!(lab.text("SELECT sum(value) FROM connected(4)").await, "6");

    let calls = || [&rule, &planner].map(|counter| counter.0.swap(0, Ordering::Relaxed));
    calls();
    let joined = "SELECT column2, max(correlation) FROM read_correlators('vault://box/corr.dat') JOIN own ON mc_time = column1 GROUP BY 1";
    assert_eq!(lab.text(joined).await, "two 2443.0");
    assert!(calls().iter().all(|count| *count > 0));
    let other = SessionContext::new().sql("SELECT * FROM read_correlators('x')").await;
    assert_has(&other.unwrap_err().to_string(), &["'read_correlators' not found"]);
}

#[tokio::test]
async fn large_buffers_count_against_the_hosts_pool() {
    let with_pool = |bytes: usize| {
        let pool = Arc::new(GreedyMemoryPool::new(bytes));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool.clone()).build_arc().unwrap();
        let lab = Lab {
            ctx: SessionContext::new_with_config_rt(Default::default(), runtime),
            ..Lab::new()
        };
        latticeql::register(&lab.ctx).unwrap();
        lab.write(
            "corr.dat",
            Shape { lt: 8, nop: 200, nbl: 1 }.file(2, (0..400_000).map(f64::from)),
        );
        (lab, pool)
    };
    let (small, pool) = with_pool(1 << 20);
    for statement in [
        "SELECT * FROM gevp('$DIR/corr.dat')",
        "SELECT * FROM connected('$DIR/corr.dat')",
        "COPY (SELECT * FROM read_correlators('$DIR/corr.dat')) TO '$DIR/corr.parquet'",
    ] {
        assert_has(&small.error(statement).await, &["Resources exhausted", "latticeql"]);
        assert_eq!(pool.reserved(), 0);
    }
    let (large, pool) = with_pool(1 << 30);
    large
        .rows("COPY (SELECT * FROM read_correlators('$DIR/corr.dat')) TO 'memory://a/corr.zarr'")
        .await;
    large.rows("SELECT sum(correlation) FROM 'memory://a/corr.zarr'").await;
    assert!(pool.reserved() >= 8 * 400_000, "the cached chunks");
    drop(large);
    assert_eq!(pool.reserved(), 0);
}

#[tokio::test]
async fn statements_on_the_hosts_own_tables_keep_their_plans() {
    let (lab, plain) =
        (Lab::new(), SessionContext::new_with_config(Lab::new().ctx.copied_config()));
    let table = "CREATE TABLE t (k INT, f REAL, u SMALLINT UNSIGNED) AS VALUES (1, 0.1, 1000), (2, -0.0, 3000)";
    lab.rows("COPY (SELECT 1 AS k, 0.5 AS f) TO '$DIR/t.parquet'").await;
    for sql in [
        table,
        "CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '$DIR/t.parquet'",
        "EXPLAIN SELECT * FROM p a JOIN p b ON a.k = b.k WHERE a.f + b.f > 0",
        "EXPLAIN SELECT u - u, -k FROM t TABLESAMPLE (1 PERCENT) WHERE f = 0.1 OR f IN (0, 1, 2, 3)",
        "EXPLAIN SELECT k, min(f), count(DISTINCT f) FROM t GROUP BY ROLLUP (k) ORDER BY k",
        "EXPLAIN SELECT k / 2 AS k FROM (SELECT k / 2 AS k FROM t) WHERE TRY_CAST(k AS TINYINT) > 3",
        "EXPLAIN SELECT max(a.f) FROM t a, t b WHERE make_date(2000, 1, a.k) + INTERVAL '1 day' > '2000-01-02' AND INTERVAL '1 day' < INTERVAL '25 hours'",
    ] {
        let theirs = plain.sql(&lab.expand(sql)).await.unwrap().collect().await.unwrap();
        assert_eq!(cells(&lab.batches(sql).await.unwrap()), cells(&theirs), "{sql}");
    }
}

#[tokio::test]
async fn a_hosts_function_keeps_an_alias_that_it_has_taken() {
    // DataFusion's builder registers them in an order that differs from session to session.
    for _ in 0..20 {
        let (ctx, float) = (SessionContext::new(), DataType::Float64);
        let first = Arc::new(|arguments: &[ColumnarValue]| Ok(arguments[0].clone()));
        ctx.register_udf(create_udf(
            "pow",
            vec![float.clone(); 2],
            float,
            Volatility::Immutable,
            first,
        ));
        latticeql::register(&ctx).unwrap();
        let rows = ctx.sql("SELECT pow(2.0, 3.0), power(2.0, 3.0)").await.unwrap().collect().await;
        assert_eq!(cells(&rows.unwrap()), [["2.0", "8.0"]]);
    }
}
