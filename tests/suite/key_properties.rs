//! Keys in paths: the rows are those of plain DataFusion, and a filter opens only the files that it needs.

use std::sync::Arc;

use latticeql::CorrelatorTable;
use latticeql::datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use latticeql::datafusion::catalog::MemTable;
use latticeql::datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::select;

use crate::ensemble::{SMALL, Shape, spelled};
use crate::support::{Lab, assert_has, assert_same_rows, cells, for_cases};

const KEYED: &str = "read_correlators('$DIR/{e}/{e}_n{n}.dat*')";
const KEYS: [(&str, usize); 5] = [("A", 1), ("A", 2), ("B_n", 1), ("B_n", 10), ("C", 2)];

/// Writes a table with another shape for each key, and gives its rows.
fn write_members(lab: &Lab) -> Vec<RecordBatch> {
    let member = |(at, (e, n)): (usize, (&str, usize))| {
        let (shape, bins) = (Shape { lt: 2 + 2 * (at % 2), nop: 1 + at % 3, nbl: 1 }, 2 + at);
        lab.write(&format!("{e}/{e}_n{n}.dat"), shape.correlators(1..2, spelled));
        lab.write(&format!("{e}/{e}_n{n}.dat.2"), shape.correlators(2..bins + 1, spelled));
        let rows = shape.table(1..bins + 1, spelled);
        let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
        let keys: [(_, ArrayRef); 2] = [
            ("e", Arc::new(StringArray::from(vec![e; rows.num_rows()]))),
            ("n", Arc::new(Int64Array::from(vec![n as i64; rows.num_rows()]))),
        ];
        RecordBatch::try_from_iter(names.zip(rows.columns().iter().cloned()).chain(keys)).unwrap()
    };
    KEYS.into_iter().enumerate().map(member).collect()
}

fn condition() -> impl Strategy<Value = String> {
    let atoms = [
        "e = 'A'",
        "e <> 'C'",
        "n > 1",
        "n + 1 IN (2, 11)",
        "lower(e) LIKE 'b%'",
        "e IS NULL",
        "time = 2",
        "n = time",
    ];
    select(atoms.to_vec()).prop_map(str::to_owned).prop_recursive(2, 4, 2, |inner| {
        (inner.clone(), select(vec!["AND", "AND", "OR", "AND NOT"]), inner)
            .prop_map(|(left, operator, right)| format!("({left} {operator} {right})"))
    })
}

/// Queries with the columns `e`, `n`, `time` and `x`, through which a filter may or may not pass.
fn step() -> impl Strategy<Value = &'static str> {
    select(vec![
        "SELECT e, n, time, correlation AS x FROM c",
        "SELECT e, n + 1 AS n, time, sum(correlation) AS x FROM c GROUP BY 1, 2, 3",
        "SELECT e, max(n) AS n, time, count(*) AS x FROM c GROUP BY e, time",
        "SELECT e, n, time, count(*) AS x FROM c GROUP BY time, ROLLUP (e, n)",
        "SELECT e, n, time, sum(correlation) OVER (PARTITION BY e, time) AS x FROM c",
        "SELECT e, n, time, correlation AS x FROM c ORDER BY correlation DESC, e, n LIMIT 30",
        "SELECT DISTINCT e, n, time, mc_time AS x FROM c UNION ALL SELECT 'A', n, time, 0 FROM c",
        "SELECT a.e, b.n, a.time, a.mc_time AS x FROM first a JOIN first b ON a.e = b.e AND a.n <= b.n",
        "SELECT a.e, b.n, a.time, b.time AS x FROM first a LEFT JOIN first b ON a.e = b.e AND a.n = 2 AND b.n = 1",
        "SELECT b.e, a.n, a.time, b.time AS x FROM first a LEFT JOIN first b ON a.e = b.e AND b.n > a.n",
        "SELECT a.e, b.n, b.time, a.time AS x FROM first a RIGHT JOIN first b ON a.n = b.n AND a.e < b.e",
        "SELECT e, n, time, (SELECT count(*) FROM c WHERE n = 2) AS x FROM first",
    ])
}

#[test]
fn filters_on_keys_leave_the_rows_of_plain_datafusion() {
    for_cases(40, 0.3, (step(), condition()), async |(step, condition)| {
        let (lab, plain) = (Lab::new(), SessionContext::new());
        let rows = write_members(&lab);
        plain
            .register_table("c", Arc::new(MemTable::try_new(rows[0].schema(), vec![rows]).unwrap()))
            .unwrap();
        lab.rows(&format!("CREATE VIEW c AS SELECT * FROM {KEYED}")).await;
        let first = "first AS (SELECT * FROM c WHERE mc_time = 1 AND internal1 + internal2 = 2)";
        let sql = format!("WITH {first} SELECT * FROM ({step}) WHERE {condition}");
        // A member that is not needed is never seen to be damaged.
        lab.write("C/C_n2.dat.2", "damaged");
        let spared = lab.batches(&sql).await;
        lab.write("C/C_n2.dat.2", Shape { lt: 2, nop: 2, nbl: 1 }.correlators(2..7, spelled));
        let expected = plain.sql(&sql).await.unwrap().collect().await.unwrap();
        assert_same_rows(&sql, &lab.batches(&sql).await.unwrap(), &expected);
        spared.is_ok()
    });
}

#[tokio::test]
async fn a_damaged_member_fails_only_the_statements_that_need_it() {
    for lab in Lab::both_ways(2, 64) {
        write_members(&lab);
        ["A/A_n1.dat", "B_n/B_n_n10.dat.2"].into_iter().for_each(|file| lab.write(file, [0; 80]));
        assert_eq!(lab.text(&format!("SELECT max(mc_time) FROM {KEYED} WHERE n = 2")).await, "6");
        assert_has(
            &lab.error(&format!("SELECT * FROM {KEYED} WHERE n = 10")).await,
            &["B_n/B_n_n10.dat.2: header field"],
        );
        lab.rows(&format!("PREPARE bins AS SELECT max(mc_time) FROM {KEYED} WHERE e = $1")).await;
        assert_eq!(lab.text("EXECUTE bins('C')").await, "6");
        let onto_input = format!(
            "COPY (SELECT * FROM {KEYED} WHERE e = 'C') TO '$DIR/C/C_n2.dat' STORED AS PARQUET"
        );
        assert_has(&lab.error(&onto_input).await, &["may not write onto its own input"]);
    }
}

#[tokio::test]
async fn a_key_is_a_number_only_if_that_loses_nothing() {
    let lab = Lab::new();
    for (folder, values, expected) in [
        ("a", ["16", "8"], "Int64 8"),
        ("b", ["5.80", "6"], "Float64 5.8"),
        ("c", ["007", "8"], "Utf8 007"),
        ("d", ["1.1", "1.10"], "Utf8 1.1"),
        ("e", ["1e3", "2"], "Utf8 1e3"),
    ] {
        values.into_iter().for_each(|value| lab.write(&format!("{folder}/{value}.txt"), "1\n"));
        let sql = format!(
            "SELECT arrow_typeof(min(k)), min(k) FROM read_columns('$DIR/{folder}/{{k}}.txt')"
        );
        assert_eq!(lab.text(&sql).await, expected);
    }
}

#[tokio::test]
async fn paths_with_braces() {
    let lab = Lab::new();
    for (file, bins) in
        [("{run}/c.dat", 1..2), ("x/c.dat", 1..3), ("x/a_b_c.7", 1..2), ("x/a_b_c.03", 1..2)]
    {
        lab.write(file, SMALL.correlators(bins, spelled));
    }
    for (paths, bins) in [
        ("'$DIR/{run}/c.dat'", "1"),
        ("'$DIR/{run}/c.*'", "1"),
        ("'$DIR/x/a_b_c.{mc_time}'", "3 7"),
    ] {
        let sql = format!("SELECT DISTINCT mc_time FROM read_correlators({paths}) ORDER BY 1");
        assert_eq!(lab.rows(&sql).await.join(" "), bins);
    }
    for (arguments, words) in [
        (
            "'$DIR/x/{e}_{c}.7'",
            "x/a_b_c.7: the pattern matches it in two ways: with e = 'a', c = 'b_c', and with e = 'a_b', c = 'c'",
        ),
        ("'$DIR/x/c.{mc_time}'", "x/c.dat: {mc_time} matches 'dat'"),
        ("'$DIR/x/{e}.h5'", "no file matches"),
        ("['$DIR/{e}/c.dat', '$DIR/x/{f}.7']", "has other names in braces"),
        ("'$DIR/{time}/c.dat'", "has a column 'time' already"),
        ("'$DIR/x/a_b_c.{mc_time}', mc_step => 2", "give either {mc_time}"),
    ] {
        assert_has(
            &lab.error(&format!("SELECT * FROM read_correlators({arguments})")).await,
            &[words],
        );
    }
}

#[tokio::test]
async fn a_session_without_our_rules_reads_every_member() {
    let (lab, ctx) = (Lab::new(), SessionContext::new());
    let rows: usize = write_members(&lab).iter().map(RecordBatch::num_rows).sum();
    let table = CorrelatorTable::correlators([lab.expand("$DIR/{e}/{e}_n{n}.dat*")]);
    ctx.register_table("c", table.open(&ctx.state()).await.unwrap()).unwrap();
    for (sql, expected) in
        [("count(*)", rows.to_string()), ("max(e || n || time)", "C22".to_owned())]
    {
        let found =
            ctx.sql(&format!("SELECT {sql} FROM c")).await.unwrap().collect().await.unwrap();
        assert_eq!(cells(&found), [[expected]]);
    }
}
