//! Random files and queries give the rows that plain DataFusion gives on an in-memory table.

use latticeql::datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::ensemble::{Cell, Shape, big_endian, spelled};
use crate::support::{Lab, block_on, cells, seeded};

pub const INDEX_COLUMNS: [&str; 8] = [
    "mc_time",
    "internal1",
    "internal2",
    "time",
    "blocking1",
    "operator1",
    "blocking2",
    "operator2",
];

/// An ensemble, how it is split into files, and how it is read.
#[derive(Clone, Debug)]
pub struct Setup {
    shape: Shape,
    /// The bins of each file, and whether it is big-endian.
    files: Vec<(usize, bool)>,
    mmap: bool,
    partitions: usize,
    batch_size: usize,
}

pub fn setup() -> impl Strategy<Value = Setup> {
    let shape =
        (1..8_usize, 1..4_usize, 1..4_usize).prop_map(|(lt, nop, nbl)| Shape { lt, nop, nbl });
    let files = prop::collection::vec((0..4_usize, prop::bool::weighted(0.2)), 1..4);
    (shape, files, prop::bool::weighted(0.7), 1..6_usize, select(&[3, 7, 50, 8192][..])).prop_map(
        |(shape, files, mmap, partitions, batch_size)| Setup {
            shape,
            files,
            mmap,
            partitions,
            batch_size,
        },
    )
}

impl Setup {
    /// Our table `corr`, and a plain session with the same rows under that name.
    pub async fn open(&self, value: impl Fn(Cell) -> f64) -> (Lab, SessionContext) {
        let lab = Lab::with(self.partitions, self.batch_size);
        let mut next = 1;
        for (number, &(bins, swapped)) in self.files.iter().enumerate() {
            let file = self.shape.correlators(next..next + bins, &value);
            lab.write(
                &format!("corr.{}", number + 9),
                if swapped { big_endian(file) } else { file },
            );
            next += bins;
        }
        let create = "CREATE EXTERNAL TABLE corr STORED AS CORRELATORS LOCATION '$DIR/corr.*'";
        lab.rows(&format!("{create} OPTIONS (mmap {})", self.mmap)).await;
        let plain = SessionContext::new();
        plain.register_batch("corr", self.shape.table(1..next, value)).unwrap();
        (lab, plain)
    }
}

pub fn filter() -> impl Strategy<Value = String> {
    filter_on(
        &INDEX_COLUMNS,
        &["internal1 = internal2", "mc_time = time", "time = internal2", "correlation % 3 < 2"],
    )
}

/// A `WHERE` clause, or nothing, from comparisons of some columns and from other terms.
pub fn filter_on(
    columns: &'static [&'static str],
    others: &'static [&'static str],
) -> impl Strategy<Value = String> {
    let column = || select(columns);
    let comparison = || select(&["=", "<>", "<", "<=", ">", ">="][..]);
    let simple = prop_oneof![
        4 => (column(), comparison(), 0..5).prop_map(|(c, op, n)| format!("{c} {op} {n}")),
        1 => (column(), comparison(), 0..5).prop_map(|(c, op, n)| format!("{n}.5 {op} {c}")),
        1 => (column(), 0..3, 1..6).prop_map(|(c, low, high)| format!("{c} BETWEEN {low} AND {high}")),
        1 => (column(), 1..9, 1..9).prop_map(|(c, a, b)| format!("{c} IN (1, {a}, NULL, {b}, 12)")),
        1 => (column(), 2..4, 0..2).prop_map(|(c, m, r)| format!("{c} % {m} = {r}")),
        1 => (column(), comparison(), column()).prop_map(|(a, op, b)| format!("{a} {op} {b}")),
        2 => select(others)
            .prop_map(str::to_owned),
    ];
    let term = prop_oneof![
        4 => simple.clone(),
        1 => simple.clone().prop_map(|a| format!("NOT ({a})")),
        1 => (simple.clone(), simple).prop_map(|(a, b)| format!("({a} OR {b})")),
    ];
    prop::collection::vec(term, 0..4).prop_map(|terms| match terms.is_empty() {
        true => String::new(),
        false => format!("WHERE {}", terms.join(" AND ")),
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn scans_match_an_in_memory_table(
        setup in setup(),
        columns in subsequence(&INDEX_COLUMNS[..], 0..=8).prop_shuffle(),
        order in prop_oneof![subsequence(&INDEX_COLUMNS[..], 1..=4), Just(INDEX_COLUMNS[..4].to_vec())],
        filter in filter(),
        limit in 0..60_usize,
    ) {
        block_on(async {
            let (lab, plain) = setup.open(spelled).await;
            let expected = async |sql: &str| {
                let rows = cells(&plain.sql(sql).await.unwrap().collect().await.unwrap());
                rows.iter().map(|row| row.join(" ")).collect::<Vec<_>>()
            };
            let sql = format!("SELECT {} FROM corr {filter}", [&columns[..], &["correlation"]].concat().join(", "));
            let (mut ours, mut all) = (lab.rows(&sql).await, expected(&sql).await);
            ours.sort();
            all.sort();
            assert_eq!(ours, all, "{sql}");

            let mut some = lab.rows(&format!("{sql} LIMIT {limit} OFFSET 1")).await;
            assert_eq!(some.len(), limit.min(all.len().saturating_sub(1)), "{sql}");
            assert!(some.iter().all(|row| all.contains(row)), "{sql}");
            some.sort();
            assert!(some.windows(2).all(|pair| pair[0] != pair[1]), "{sql}");

            // These two lean on the declared order and on the statistics.
            let order = order.join(", ");
            for sql in [
                format!("SELECT {order} FROM corr {filter} ORDER BY {order}"),
                format!("SELECT count(*), min(operator1), max(mc_time), count(DISTINCT time) FROM corr {filter}"),
            ] {
                assert_eq!(lab.rows(&sql).await, expected(&sql).await, "{sql}");
            }
        });
    }
}
