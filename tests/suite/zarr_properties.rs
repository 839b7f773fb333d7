//! Random stores give the rows that plain DataFusion gives on an in-memory table.

use std::sync::Arc;

use latticeql::datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use latticeql::datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::json;

use crate::stores::{Array, coordinate, indices};
use crate::support::{Lab, block_on, cells, seeded};

/// Stores that follow each other along `t`. `a` is over `(t, x, y)` and has NULLs, `b` is stored as
/// `(y, t, x)`, and `c` is over `x` alone. `y` has no coordinate.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The labels of each store, and the chunks of its `a` and `b`.
    stores: Vec<(Vec<i64>, [usize; 3], [usize; 3])>,
    x: Vec<i64>,
    y: usize,
    partitions: usize,
    batch_size: usize,
    cache_bytes: usize,
}

pub fn setup() -> impl Strategy<Value = Setup> {
    let labels = |least| {
        let rising = subsequence((0..8).collect::<Vec<i64>>(), least..6);
        let falling = rising.clone().prop_map(|labels| labels.into_iter().rev().collect());
        prop_oneof![rising, falling, prop::collection::vec(0..5_i64, least..6)]
    };
    let chunks = || prop::array::uniform3(1..5_usize);
    let stores = prop::collection::vec((labels(0), chunks(), chunks()), 1..4);
    (
        stores,
        labels(1),
        1..6_usize,
        1..5_usize,
        select(&[2, 9, 8192][..]),
        select(&[0, 1 << 20][..]),
    )
        .prop_map(|(stores, x, y, partitions, batch_size, cache_bytes)| Setup {
            stores,
            x,
            y,
            partitions,
            batch_size,
            cache_bytes,
        })
}

impl Setup {
    /// Our table `z`, and a plain session with the same rows under that name.
    pub async fn open(&self) -> (Lab, SessionContext) {
        let lab = Lab::with(self.partitions, self.batch_size);
        let floats = |labels: &[i64]| labels.iter().map(|label| *label as f64).collect::<Vec<_>>();
        let b = |t: usize, x: usize, y: usize| (100 * t + 10 * x + y) as f64;
        let a = |t, x, y| Some(b(t, x, y) / 4.0).filter(|_| (t + 2 * x + 3 * y) % 5 != 0);
        let (mut times, nx, ny) = (Vec::new(), self.x.len(), self.y);
        for (number, (labels, a_chunks, b_chunks)) in self.stores.iter().enumerate() {
            let (store, start, nt) = (format!("s{number}.zarr"), times.len(), labels.len());
            coordinate(&lab, &store, "t", "<i8", json!({}), &floats(labels));
            coordinate(&lab, &store, "x", "<i8", json!({}), &floats(&self.x));
            let array = Array::new(&["t", "x", "y"], &[nt, nx, ny], a_chunks, "<f8");
            array.write(&lab, &format!("{store}/a"), |at| {
                a(start + at[0], at[1], at[2]).unwrap_or(f64::NAN)
            });
            let array = Array::new(&["y", "t", "x"], &[ny, nt, nx], b_chunks, "<i8");
            array.write(&lab, &format!("{store}/b"), |at| b(start + at[1], at[2], at[0]));
            Array::new(&["x"], &[nx], &b_chunks[..1], "<i8").write(
                &lab,
                &format!("{store}/c"),
                |at| at[0] as f64 - 2.0,
            );
            times.extend(labels);
        }
        lab.rows(&format!("SET latticeql.cache_bytes = {}", self.cache_bytes)).await;
        lab.rows(
            "CREATE EXTERNAL TABLE z STORED AS ZARR LOCATION '$DIR/s*.zarr' OPTIONS (indices true)",
        )
        .await;

        let cells = indices(&[times.len(), nx, ny]);
        let whole = |of: &dyn Fn(&[usize]) -> i64| {
            Arc::new(cells.iter().map(|at| of(at)).collect::<Int64Array>()) as ArrayRef
        };
        let rows = RecordBatch::try_from_iter([
            ("t", whole(&|at| times[at[0]])),
            ("x", whole(&|at| self.x[at[1]])),
            ("y", whole(&|at| at[2] as i64)),
            (
                "a",
                Arc::new(cells.iter().map(|at| a(at[0], at[1], at[2])).collect::<Float64Array>()),
            ),
            ("b", whole(&|at| b(at[0], at[1], at[2]) as i64)),
            ("c", whole(&|at| at[1] as i64 - 2)),
            ("t_index", whole(&|at| at[0] as i64)),
            ("x_index", whole(&|at| at[1] as i64)),
            ("y_index", whole(&|at| at[2] as i64)),
        ]);
        let plain = SessionContext::new();
        plain.register_batch("z", rows.unwrap()).unwrap();
        (lab, plain)
    }
}

pub const INDEX_COLUMNS: [&str; 5] = ["t", "x", "y", "t_index", "x_index"];

pub fn filter() -> impl Strategy<Value = String> {
    crate::scan_properties::filter_on(
        &INDEX_COLUMNS,
        &["t_index = y", "x_index = y", "t = x", "a > 20", "a IS NULL"],
    )
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn scans_match_an_in_memory_table(
        setup in setup(),
        columns in subsequence(&["t", "x", "y", "a", "b", "c", "t_index"][..], 1..=7),
        order in prop_oneof![subsequence(&INDEX_COLUMNS[..], 1..=3), Just(vec!["t_index", "x_index", "y"])],
        descending in prop::array::uniform3(prop::bool::weighted(0.3)),
        filter in filter(),
    ) {
        block_on(async {
            let (lab, plain) = setup.open().await;
            let keys: Vec<_> = order.iter().zip(descending).map(|(key, down)| format!("{key}{}", if down { " DESC" } else { "" })).collect();
            for (sql, is_ordered) in [
                (format!("SELECT {} FROM z {filter}", columns.join(", ")), false),
                (format!("SELECT {} FROM z {filter} AND_B ORDER BY {}", order.join(", "), keys.join(", ")), true),
            ] {
                // With a filter that every row passes, the ordered scan has to read chunks.
                let sql = sql.replace("AND_B", if filter.is_empty() { "WHERE b >= 0" } else { "AND b >= 0" });
                let mut ours = cells(&lab.batches(&sql).await.unwrap());
                let mut expected = cells(&plain.sql(&sql).await.unwrap().collect().await.unwrap());
                if !is_ordered {
                    ours.sort();
                    expected.sort();
                }
                assert_eq!(ours, expected, "{sql}");
            }
        });
    }
}
