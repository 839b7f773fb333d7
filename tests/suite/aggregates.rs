//! Each rule fires where it should, and SQL's semantics hold at the edges.

use std::sync::Arc;

use latticeql::datafusion::arrow::array::{ArrayRef, AsArray};
use latticeql::datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type};
use latticeql::datafusion::common::{Result, ScalarValue};
use latticeql::datafusion::logical_expr::{Accumulator, Volatility, create_udaf};

use crate::aggregate_properties::assert_same;
use crate::ensemble::{SMALL, Shape};
use crate::scan::lab;
use crate::support::{Lab, assert_has};

#[tokio::test]
async fn aggregates_are_reduced_on_the_grid() {
    let lab = lab().await;
    lab.rows("CREATE VIEW doubled AS SELECT mc_time AS bin, time - 1 AS t, 2 * correlation AS c FROM corr WHERE blocking1 = 1").await;
    for (query, bytes) in [
        ("SELECT sum(correlation), min(correlation), var_pop(correlation) FROM corr", "160.0 K"),
        (
            "SELECT internal1, internal2, time, avg(correlation), stddev(correlation) FROM corr GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
            "160.0 K",
        ),
        (
            "SELECT (bin - 1) / 5, t, avg(c * c), sum(abs(c * c)) FROM doubled GROUP BY 1, 2",
            "80.00 K",
        ),
        (
            "SELECT time, count(*) FILTER (WHERE correlation > 5) FROM corr WHERE correlation < 9000 GROUP BY time",
            "160.0 K",
        ),
        (
            "SELECT max(mean) FROM (SELECT time, avg(correlation) AS mean FROM corr GROUP BY time) WHERE time = 2",
            "32.00 K",
        ),
        (
            "SELECT internal1, avg(correlation) FROM corr WHERE internal1 = internal2 GROUP BY 1",
            "8.00 K",
        ),
        // The axes alone answer these.
        ("SELECT DISTINCT blocking1, time FROM corr", "0"),
        (
            "SELECT time % 2, count(*), min(operator2), max(mc_time), count(DISTINCT blocking1), count(DISTINCT time) FROM corr GROUP BY 1",
            "0",
        ),
    ] {
        let plan = lab.text(&format!("EXPLAIN ANALYZE {query}")).await;
        assert!(!plan.contains("AggregateExec") && !plan.contains("SortExec"), "{plan}");
        assert_has(
            &crate::support::on_one_line(&plan),
            &["source= groups of", &format!("bytes_read={bytes},")],
        );
    }
    lab.rows("SET latticeql.pushdown = false").await;
    assert_has(
        &lab.text("EXPLAIN SELECT DISTINCT time FROM corr WHERE time > 1").await,
        &["AggregateExec", "FilterExec"],
    );
}

#[tokio::test]
async fn a_search_for_duplicate_keys_selects_nothing() {
    let lab = lab().await;
    let search = |keys| format!("SELECT {keys} FROM corr GROUP BY {keys} HAVING count(*) > 1");
    let plan = lab
        .text(&format!("EXPLAIN {}", search("time, mc_time, blocking1, operator1, internal2")))
        .await;
    assert_has(&plan, &["cells=0"]);
    assert_eq!(lab.rows(&search("time, mc_time, operator1, internal2")).await.len(), 10_000);
}

#[tokio::test]
async fn variance_survives_a_mean_that_dwarfs_the_spread() {
    let lab = Lab::with(4, 100);
    // Each cell takes the values 1e8 - 1 and 1e8 + 1 equally often.
    lab.write(
        "corr.dat",
        Shape { lt: 8, nop: 20, nbl: 1 }
            .correlators(1..101, |[bin, ..]| 1e8 + (2 * (bin % 2)) as f64 - 1.0),
    );
    for keys in ["", "GROUP BY time", "GROUP BY internal1", "GROUP BY internal1, internal2, time"] {
        let sql = format!(
            "SELECT DISTINCT var_pop(correlation) FROM read_correlators('$DIR/corr.dat') {keys}"
        );
        assert_eq!(lab.text(&sql).await, "1.0");
    }
}

#[tokio::test]
async fn nan_and_infinity_behave_in_groups_as_they_do_without() {
    let lab = Lab::new();
    let odd = [f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
    lab.write(
        "corr.dat",
        SMALL.correlators(1..4, |[bin, i, j, _]| if bin == j { odd[i - 1] } else { 1.0 }),
    );
    lab.rows("CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION '$DIR/corr.dat'").await;
    lab.rows("CREATE TABLE plain AS SELECT * FROM corr").await;
    let calls = ["min", "max", "sum", "avg", "stddev", "count"]
        .map(|name| format!("{name}(correlation)"))
        .join(", ");
    let mut expected = Vec::new();
    for (i, j) in (1..=4).flat_map(|i| (1..=4).map(move |j| (i, j))) {
        expected.extend(
            lab.rows(&format!(
                "SELECT {calls} FROM plain WHERE internal1 = {i} AND internal2 = {j}"
            ))
            .await,
        );
    }
    assert_eq!(
        lab.rows(&format!(
            "SELECT {calls} FROM corr GROUP BY internal1, internal2 ORDER BY internal1, internal2"
        ))
        .await,
        expected
    );
}

/// Counts even numbers.
#[derive(Debug, Default)]
struct Evens(i64);

impl Accumulator for Evens {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let values = values[0].as_primitive::<Float64Type>();
        self.0 += values.iter().flatten().filter(|value| value % 2.0 == 0.0).count() as i64;
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0 += states[0].as_primitive::<Int64Type>().iter().flatten().sum::<i64>();
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.0.into()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.0.into())
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

#[tokio::test]
async fn aggregates_without_a_kernel_get_their_groups_from_the_grid() {
    let lab = lab().await;
    lab.ctx.register_udaf(create_udaf(
        "evens",
        vec![DataType::Float64],
        Arc::new(DataType::Int64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Evens::default()))),
        Arc::new(vec![DataType::Int64]),
    ));
    for query in [
        "SELECT time, evens(correlation) FROM corr GROUP BY time",
        "SELECT evens(correlation) FILTER (WHERE time > 1) FROM corr",
        "SELECT internal1, time, gamma_error(sin(correlation), mc_time) FROM corr WHERE internal2 = 1 GROUP BY 1, 2",
    ] {
        let plan = assert_same(&lab, None, query).await;
        assert!(plan.contains("source= groups of") && !plan.contains("AggregateExec"), "{plan}");
    }
}
