//! Rows in any order, whole or damaged, give the same answers as a proved grid and as rows.

use std::fmt::Write;
use std::sync::Arc;

use latticeql::datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, RecordBatch};
use latticeql::datafusion::catalog::MemTable;
use latticeql::datafusion::parquet::arrow::ArrowWriter;
use latticeql::datafusion::parquet::file::properties::WriterProperties;
use latticeql::datafusion::prelude::SessionContext;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::ensemble::Shape;
use crate::scan_properties::{INDEX_COLUMNS, filter_on};
use crate::support::{Lab, assert_same_rows, for_cases};

const AXES: &[&str] = INDEX_COLUMNS.split_at(4).0;
const ALL: &str = "mc_time, internal1, internal2, time, correlation";

pub type Row = ([i32; 4], f64);

#[derive(Clone, Debug)]
enum Damage {
    Shuffle(u64),
    Swap(Index, Index),
    /// A copy of a row with this added to its value, and where it goes.
    Double(Index, f64, Index),
    Lose(Index),
    Relabel(Index, usize, i32),
    Spoil(Index, f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Storage {
    Text,
    Parquet,
    /// Parquet in a folder for each bin.
    Folders,
    /// Parquet as DataFusion's own table.
    Listed,
    Memory,
}

#[derive(Clone, Debug)]
struct Table {
    shape: Shape,
    bins: usize,
    /// The axes from the outermost in, each with whether its labels fall.
    nesting: Vec<(usize, bool)>,
    damage: Vec<Damage>,
    storage: Storage,
    /// The rows of a text file, a row group or a batch.
    piece: usize,
    cache_bytes: usize,
    partitions: usize,
}

fn damage() -> impl Strategy<Value = Damage> {
    let row = any::<Index>;
    prop_oneof![
        any::<u64>().prop_map(Damage::Shuffle),
        (row(), row()).prop_map(|(a, b)| Damage::Swap(a, b)),
        (row(), select(&[0.0, 0.5][..]), row()).prop_map(|(a, by, b)| Damage::Double(a, by, b)),
        row().prop_map(Damage::Lose),
        (row(), 0..4_usize, select(&[1, 2, 7, 2_000_000_000][..]))
            .prop_map(|(at, axis, label)| Damage::Relabel(at, axis, label)),
        (row(), select(&[f64::NAN, f64::INFINITY][..])).prop_map(|(a, to)| Damage::Spoil(a, to)),
    ]
}

fn table(most_damage: usize) -> impl Strategy<Value = Table> {
    use Storage::*;
    let shape = (2..7_usize, 1..4_usize).prop_map(|(lt, nop)| Shape { lt, nop, nbl: 1 });
    let order = prop_oneof![Just(vec![0, 1, 2, 3]), Just(vec![0, 1, 2, 3]).prop_shuffle()];
    let nesting = (order, prop::collection::vec(prop::bool::weighted(0.15), 4))
        .prop_map(|(order, falls)| order.into_iter().zip(falls).collect());
    let stored = (select(vec![Text, Parquet, Folders, Listed, Memory]), select(vec![7, 12, 999]));
    let means = (select(vec![0, 1 << 20, 1 << 20, 1 << 20]), 1..4_usize);
    let damage = prop::collection::vec(damage(), 0..=most_damage);
    (shape, 3..6_usize, nesting, damage, stored, means).prop_map(
        |(shape, bins, nesting, damage, (storage, piece), (cache_bytes, partitions))| Table {
            shape,
            bins,
            nesting,
            damage,
            storage,
            piece,
            cache_bytes,
            partitions,
        },
    )
}

pub fn text(rows: &[Row]) -> String {
    let mut text = "Bin_index Time Op1_index Op2_index Correlation\n".to_owned();
    rows.iter()
        .for_each(|([b, i, j, t], value)| writeln!(text, "{b} {t} {i} {j} {value}").unwrap());
    text
}

pub fn batch(rows: &[Row]) -> RecordBatch {
    let index = |axis| Arc::new(Int32Array::from_iter_values(rows.iter().map(|row| row.0[axis])));
    let values: ArrayRef = Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.1)));
    let indices = (0..4).map(|axis| (AXES[axis], index(axis) as ArrayRef));
    RecordBatch::try_from_iter(indices.chain([("correlation", values)])).unwrap()
}

pub fn parquet(rows: &RecordBatch, group_rows: usize) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(group_rows));
    let mut writer =
        ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build())).unwrap();
    writer.write(rows).unwrap();
    writer.into_inner().unwrap()
}

impl Table {
    fn rows(&self) -> Vec<Row> {
        let mut noise = StdRng::seed_from_u64(0);
        let row = |cell @ [_, i, j, t]: [usize; 4]| {
            let signal = if i == j { (-0.3 * (i * t) as f64).exp() } else { 0.01 };
            (cell.map(|label| label as i32), signal + noise.random_range(0.0..0.001))
        };
        let mut rows: Vec<Row> = self.shape.cells(1..self.bins + 1).into_iter().map(row).collect();
        let key = |cell: [i32; 4], &(axis, falls): &(usize, bool)| match falls {
            true => -cell[axis],
            false => cell[axis],
        };
        rows.sort_by_key(|row| Vec::from_iter(self.nesting.iter().map(|level| key(row.0, level))));
        for damage in &self.damage {
            let len = rows.len();
            match damage {
                Damage::Shuffle(seed) => rows.shuffle(&mut StdRng::seed_from_u64(*seed)),
                Damage::Swap(a, b) => rows.swap(a.index(len), b.index(len)),
                Damage::Double(from, by, to) => {
                    let (cell, value) = *from.get(&rows);
                    rows.insert(to.index(len + 1), (cell, value + by));
                }
                Damage::Lose(at) => _ = rows.remove(at.index(len)),
                Damage::Relabel(at, axis, label) => at.get_mut(&mut rows).0[*axis] = *label,
                Damage::Spoil(at, value) => at.get_mut(&mut rows).1 = *value,
            }
        }
        rows
    }

    /// A session with the rows as `corr`.
    async fn open(&self) -> Lab {
        let (lab, rows) = (Lab::with(self.partitions, 50), self.rows());
        lab.rows(&format!("SET latticeql.cache_bytes = {}", self.cache_bytes)).await;
        match self.storage {
            Storage::Text => rows.chunks(4 * self.piece).enumerate().for_each(|(number, rows)| {
                lab.write(&format!("c/part.{number}"), text(rows));
            }),
            Storage::Parquet | Storage::Listed => {
                lab.write("c/all.parquet", parquet(&batch(&rows), self.piece))
            }
            Storage::Folders => {
                for bin in std::collections::BTreeSet::from_iter(rows.iter().map(|row| row.0[0])) {
                    let bin_rows =
                        Vec::from_iter(rows.iter().copied().filter(|row| row.0[0] == bin));
                    let bin_batch = batch(&bin_rows).project(&[1, 2, 3, 4]).unwrap();
                    lab.write(
                        &format!("c/mc_time={bin}/0.parquet"),
                        parquet(&bin_batch, self.piece),
                    );
                }
            }
            Storage::Memory => {
                let batches: Vec<_> = rows.chunks(self.piece).map(batch).collect();
                let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
                lab.ctx.register_table("corr", Arc::new(table)).unwrap();
                return lab;
            }
        }
        let source = match self.storage {
            Storage::Text => "CORRELATORS LOCATION '$DIR/c/part.*'",
            Storage::Listed => "PARQUET LOCATION '$DIR/c/'",
            _ => "CORRELATORS LOCATION '$DIR/c'",
        };
        lab.rows(&format!("CREATE EXTERNAL TABLE corr STORED AS {source}")).await;
        lab
    }
}

/// They give the same rows with the pushdown on and off, or fail both times.
async fn assert_same_both_ways(lab: &Lab, statements: &[String]) {
    for sql in statements {
        lab.rows("SET latticeql.pushdown = false").await;
        let plain = lab.batches(sql).await;
        lab.rows("SET latticeql.pushdown = true").await;
        match (lab.batches(sql).await, plain) {
            (Ok(ours), Ok(plain)) => assert_same_rows(sql, &ours, &plain),
            (Err(_), Err(_)) => {}
            (ours, plain) => panic!("{sql}\n{ours:?}\n{plain:?}"),
        }
    }
}

/// A host's own tables are left to DataFusion, outside validation and the analysis.
async fn is_a_grid(lab: &Lab) -> bool {
    lab.plan("SELECT avg(correlation) FROM corr GROUP BY time").await.contains("groups of")
}

#[test]
fn queries_give_the_rows_that_are_there() {
    let ours = |table: &Table| !matches!(table.storage, Storage::Listed | Storage::Memory);
    let filter = filter_on(AXES, &["internal1 = internal2", "correlation > 0.1"]);
    let cases = (table(3).prop_filter("ours", ours), filter, subsequence(AXES, 1..=4));
    for_cases(80, 0.7, cases, async |(table, filter, keys)| {
        let (lab, plain, keys) = (table.open().await, SessionContext::new(), keys.join(", "));
        plain.register_batch("corr", batch(&table.rows())).unwrap();
        for sql in [
            format!("SELECT {ALL} FROM corr {filter}"),
            format!("SELECT {keys}, count(*), avg(correlation) FROM corr {filter} GROUP BY {keys}"),
            format!("SELECT DISTINCT {keys} FROM corr {filter} ORDER BY {keys}"),
            format!("SELECT count(*), min(time), count(DISTINCT mc_time) FROM corr {filter}"),
            format!("SELECT {keys} FROM corr {filter} GROUP BY {keys} HAVING count(*) > 1"),
            format!(
                "SELECT {keys}, count(*) OVER (PARTITION BY mc_time, internal1, internal2 ORDER BY time) AS n
                 FROM corr {filter} ORDER BY {keys}, n"
            ),
            format!(
                "SELECT a.mc_time, a.internal1, a.internal2, a.time, b.correlation
                 FROM (SELECT * FROM corr {filter}) a LEFT JOIN corr b ON a.mc_time = b.mc_time
                 AND a.internal1 = b.internal2 AND a.internal2 = b.internal1 AND a.time = b.time"
            ),
        ] {
            let expected = plain.sql(&sql).await.unwrap().collect().await.unwrap();
            assert_same_rows(&sql, &lab.batches(&sql).await.unwrap(), &expected);
        }
        is_a_grid(&lab).await
    });
}

#[test]
fn checks_find_the_same_faults() {
    for_cases(16, 0.3, table(3), async |table| {
        let lab = table.open().await;
        let mut statements = vec!["SELECT name, status, violations FROM validate(corr)".to_owned()];
        let checks = ["unique_index", "complete_grid", "finite"];
        statements.extend(checks.map(|name| format!("SELECT * FROM violations('{name}', corr)")));
        assert_same_both_ways(&lab, &statements).await;
        is_a_grid(&lab).await
    });
}

#[test]
fn the_analysis_gives_the_same_numbers() {
    for_cases(60, 0.3, table(1), async |table| {
        let lab = table.open().await;
        let calls = ["connected(corr)", "gevp(corr, t0 => 0, ts => 1)"];
        assert_same_both_ways(&lab, &calls.map(|call| format!("SELECT * FROM {call}"))).await;
        let is_whole = |damage: &Damage| matches!(damage, Damage::Shuffle(_) | Damage::Swap(..));
        if table.damage.iter().all(is_whole) {
            assert!(!lab.rows("SELECT * FROM connected(corr, rebin => 1)").await.is_empty());
        }
        is_a_grid(&lab).await
    });
}
