//! Prepared statements give what the same SQL gives with its values written out.

use latticeql::Prepared;
use latticeql::datafusion::common::ScalarValue;
use proptest::prelude::*;
use proptest::sample::select;

use crate::stores::write_weather;
use crate::support::{Lab, assert_has, block_on, cells, seeded};
use crate::zarr_properties::{INDEX_COLUMNS, setup};

async fn call(prepared: &Prepared, values: &[ScalarValue]) -> String {
    match prepared.execute(values).await {
        Ok(batches) => {
            cells(&batches).iter().map(|row| row.join(" ")).collect::<Vec<_>>().join("; ")
        }
        Err(error) => error.to_string(),
    }
}

async fn weather(sql: &str) -> (Lab, Prepared) {
    let lab = Lab::new();
    write_weather(&lab);
    lab.rows(
        "CREATE EXTERNAL TABLE w STORED AS ZARR LOCATION '$DIR/w_*.zarr' OPTIONS (indices true)",
    )
    .await;
    let prepared = Prepared::new(&lab.ctx, sql).await.unwrap();
    (lab, prepared)
}

#[tokio::test]
async fn a_window_by_coordinate_spans_stores_with_equal_labels() {
    let (lab, window) =
        weather(r#"SELECT time_index, "T2M" FROM w WHERE time = $1 AND lat = $2"#).await;
    assert!(window.is_window());
    for pushdown in [true, false] {
        lab.rows(&format!("SET latticeql.pushdown = {pushdown}")).await;
        assert_eq!(call(&window, &["2000-07-02".into(), 0.1.into()]).await, "3 116.0; 4 100.5");
        assert_eq!(call(&window, &[ScalarValue::Null, 0.1.into()]).await, "");
    }
    assert_has(
        &call(&window, &["soon".into(), 0.1.into()]).await,
        &["parameter $1 is soon", "Timestamp"],
    );
    assert_has(&call(&window, &[5.into(), 0.1.into()]).await, &["parameter $1 is 5"]);
    assert_has(&call(&window, &[0.1.into()]).await, &["2 parameters, but 1 values"]);
}

#[tokio::test]
async fn a_window_follows_a_rewritten_store() {
    let (lab, window) =
        weather(r#"SELECT "T2M" FROM w WHERE time_index = $1 AND lat_index = 0"#).await;
    assert_eq!(call(&window, &[1.into()]).await, "105.0");
    let array = crate::stores::Array::new(&["time", "lat"], &[4, 3], &[4, 1], "<f8");
    array.write(&lab, "w_1.zarr/T2M", |_| 7.0);
    assert_eq!(call(&window, &[1.into()]).await, "7.0");
}

#[tokio::test]
async fn other_statements_take_the_ordinary_path() {
    let (lab, other) =
        weather(r#"SELECT max("T2M") * $2, $3 FROM w WHERE time_index < $1 + 1"#).await;
    assert!(!other.is_window());
    assert_eq!(call(&other, &[0.5.into(), 2.into(), "x".into()]).await, "212.0 x");
    assert_has(&Prepared::new(&lab.ctx, "SELECT $2").await.unwrap_err().to_string(), &["no $1"]);
    let declared = Prepared::new(&lab.ctx, "PREPARE p(INT) AS SELECT $1").await.unwrap();
    assert_has(&call(&declared, &[2.7.into()]).await, &["parameter $1 is 2.7"]);
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn windows_match_plain_sql_in_storage_order(
        setup in setup(),
        terms in prop::collection::vec(
            (select(&INDEX_COLUMNS[..]), select(&["= #", "<> #", "< #", ">= # - 1", "BETWEEN # AND # + 2", "IN (#, 1)"][..])),
            1..4,
        ),
        fixed in select(&["true", "y % 2 = 0", "x_index = y"][..]),
        calls in prop::collection::vec(prop::array::uniform3(0..5_i64), 3),
    ) {
        block_on(async {
            let (lab, plain) = setup.open().await;
            let sql = |value: &dyn Fn(usize) -> String| {
                let terms = terms.iter().enumerate().map(|(n, (column, test))| format!("{column} {}", test.replace('#', &value(n))));
                format!("SELECT t, y, a, b, c FROM z WHERE {}", terms.collect::<Vec<_>>().join(" AND "))
            };
            let prepared = Prepared::new(&lab.ctx, &format!("{} AND {fixed}", sql(&|n| format!("${}", n + 1)))).await.unwrap();
            assert!(prepared.is_window() || fixed == "x_index = y");
            for values in calls {
                let sql = format!("{} AND {fixed} ORDER BY t_index, x_index, y", sql(&|n| values[n].to_string()));
                let ours = prepared.execute(&values.map(ScalarValue::from)[..terms.len()]).await.unwrap();
                assert_eq!(cells(&ours), cells(&plain.sql(&sql).await.unwrap().collect().await.unwrap()), "{sql}");
            }
        });
    }
}
