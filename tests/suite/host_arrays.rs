//! A host's own arrays, in memory and in chunks, against plain DataFusion on the same rows.

use std::ops::Range;
use std::sync::Arc;

use latticeql::arrays::{ArrayTable, ChunkSource, Variable};
use latticeql::datafusion::arrow::array::{
    ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray,
};
use latticeql::datafusion::arrow::datatypes::{DataType, Field};
use latticeql::datafusion::error::{DataFusionError, Result};
use latticeql::datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use proptest::sample::select;

use crate::support::{Lab, assert_has, assert_same_rows, for_cases};

const AXES: [&str; 3] = ["t", "y", "x"];

fn labels(len: usize) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(1..=len as i32))
}

/// Spells its positions, but for a NaN now and then.
fn value([t, y, x]: [usize; 3]) -> f64 {
    if (t + 2 * y + 3 * x) % 7 == 0 { f64::NAN } else { (100 * t + 10 * y + x) as f64 }
}

fn cells_of(ranges: &[Range<usize>]) -> Vec<[usize; 3]> {
    let plane = |t| ranges[1].clone().flat_map(move |y| ranges[2].clone().map(move |x| [t, y, x]));
    ranges[0].clone().flat_map(plane).collect()
}

type Damage = fn(ArrayRef) -> Result<ArrayRef>;

#[derive(Clone)]
struct Cube {
    shape: [usize; 3],
    chunk_shape: Vec<usize>,
    damage: Damage,
    reads: Arc<Mutex<Vec<Vec<Range<usize>>>>>,
}

impl Cube {
    fn new(shape: [usize; 3], chunk_shape: &[usize]) -> Self {
        Self { shape, chunk_shape: chunk_shape.to_vec(), damage: Ok, reads: Arc::default() }
    }

    fn rows(&self) -> RecordBatch {
        let cells = cells_of(&self.shape.map(|len| 0..len));
        let index = |axis: usize| {
            Arc::new(Int32Array::from_iter_values(cells.iter().map(|cell| cell[axis] as i32 + 1)))
                as ArrayRef
        };
        let values = Float64Array::from_iter(
            cells.iter().map(|cell| Some(value(*cell)).filter(|value| !value.is_nan())),
        );
        RecordBatch::try_from_iter([
            ("t", index(0)),
            ("y", index(1)),
            ("x", index(2)),
            ("v", Arc::new(values)),
        ])
        .unwrap()
    }

    /// The same values in memory, with `t` running fastest and `y` backwards.
    fn in_memory(&self) -> ArrayTable {
        let [nt, ny, nx] = self.shape;
        let stored =
            cells_of(&[0..nx, 0..ny, 0..nt]).into_iter().map(|[x, y, t]| value([t, ny - 1 - y, x]));
        let variable = Variable::new("v", AXES, Arc::new(Float64Array::from_iter_values(stored)));
        let table = AXES
            .into_iter()
            .zip(self.shape)
            .fold(ArrayTable::new("cube"), |table, (name, len)| table.axis(name, labels(len)));
        table.variable(variable.strides([1, -(nt as isize), (nt * ny) as isize]))
    }
}

impl ChunkSource for Cube {
    fn axes(&self) -> Vec<(Field, ArrayRef)> {
        AXES.into_iter()
            .zip(self.shape)
            .map(|(name, len)| (Field::new(name, DataType::Int32, false), labels(len)))
            .collect()
    }

    fn variables(&self) -> Vec<Field> {
        vec![Field::new("v", DataType::Float64, false)]
    }

    fn chunk_shape(&self) -> Vec<usize> {
        self.chunk_shape.clone()
    }

    async fn read_chunk(&self, _: usize, chunk: &[Range<usize>]) -> Result<ArrayRef> {
        self.reads.lock().push(chunk.to_vec());
        (self.damage)(Arc::new(Float64Array::from_iter_values(
            cells_of(chunk).into_iter().map(value),
        )))
    }
}

fn lab_with(cube: &Cube) -> Lab {
    let lab = Lab::with(3, 16);
    lab.ctx
        .register_table("cube", ArrayTable::open_source("the cube", cube.clone()).unwrap())
        .unwrap();
    lab
}

#[test]
fn both_kinds_give_the_rows_of_plain_datafusion_and_run_on_the_grid() {
    const QUERIES: [&str; 5] = [
        "SELECT t, y, x, v FROM cube WHERE #",
        "SELECT y, x, avg(v), count(v) FROM cube WHERE # GROUP BY y, x",
        "SELECT t, max(v) FROM cube WHERE # GROUP BY t",
        "SELECT t, y, x, sum(v) OVER (PARTITION BY y, x ORDER BY t ROWS 1 PRECEDING) FROM cube WHERE # ORDER BY t, y, x",
        "SELECT t, y, x, v - m FROM cube JOIN (SELECT x AS k, avg(v) AS m FROM cube GROUP BY x) ON x = k WHERE #",
    ];
    const FILTERS: [&str; 5] = ["true", "t > 1", "x IN (1, 3, 6)", "y = x", "t = x AND y < 4"];
    let cases = (
        [2..8_usize, 2..8, 2..8],
        [1..9_usize, 1..5, 1..5],
        select(&QUERIES[..]),
        select(&FILTERS[..]),
    );
    for_cases(48, 0.5, cases, async |(shape, chunk_shape, query, filter)| {
        let (cube, sql, plain) =
            (Cube::new(shape, &chunk_shape), query.replace('#', filter), SessionContext::new());
        plain.register_batch("cube", cube.rows()).unwrap();
        let expected = plain.sql(&sql).await.unwrap().collect().await.unwrap();
        let (chunked, in_memory) = (lab_with(&cube), Lab::with(3, 16));
        in_memory.ctx.register_table("cube", cube.in_memory().open().unwrap()).unwrap();
        let mut is_on_grid = true;
        for lab in [chunked, in_memory] {
            assert_same_rows(&sql, &lab.batches(&sql).await.unwrap(), &expected);
            let plan = lab.plan(&sql).await;
            is_on_grid &= !["AggregateExec", "JoinExec", "WindowAggExec"]
                .iter()
                .any(|step| plan.contains(step));
        }
        is_on_grid && query != QUERIES[0]
    });
}

#[tokio::test]
async fn a_query_reads_only_its_chunks_and_each_once() {
    let cube = Cube::new([10, 40, 50], &[4, 40, 30]);
    let lab = lab_with(&cube);
    assert_eq!(lab.rows("SELECT v FROM cube WHERE t > 8").await.len(), 4000);
    let mut reads = std::mem::take(&mut *cube.reads.lock());
    reads.sort_by_key(|chunk| chunk[2].start);
    assert_eq!(reads, [[8..10, 0..40, 0..30], [8..10, 0..40, 30..50]]);
    assert_eq!(lab.text("SELECT count(*), max(t) FROM cube").await, "20000 10");
    assert!(cube.reads.lock().is_empty());
}

#[tokio::test]
async fn a_wrong_chunk_is_an_error() {
    let damages: [(Damage, &str); 4] = [
        (|values| Ok(values.slice(0, 1)), "expected 8 values of Float64, found 1 of Float64"),
        (|_| Ok(Arc::new(Float64Array::from(vec![0.0; 9]))), "found 9 of Float64"),
        (|values| Ok(Arc::new(StringArray::from(vec!["a"; values.len()]))), "found 8 of Utf8"),
        (|_| Err(DataFusionError::Execution("the tape is torn".into())), "the tape is torn"),
    ];
    for (damage, cause) in damages {
        let lab = lab_with(&Cube { damage, ..Cube::new([2, 2, 2], &[2, 2, 2]) });
        for sql in
            ["SELECT * FROM cube", "SELECT sum(v) FROM cube", "COPY cube TO '$DIR/cube.zarr'"]
        {
            assert_has(
                &lab.error(sql).await,
                &["the cube: chunk [0..2, 0..2, 0..2] of 'v'", cause],
            );
        }
    }
}

#[test]
fn arrays_that_do_not_fit_are_refused() {
    let chunked = |shape, chunk_shape| ArrayTable::open_source("a", Cube::new(shape, chunk_shape));
    let variable = |len| Variable::new("v", ["x"], labels(len));
    let table = |variable| ArrayTable::new("a").dimension("x", 3).variable(variable);
    for (opened, cause) in [
        (chunked([2, 2, 2], &[2, 2]), "has 3 axes and the chunk shape [2, 2]"),
        (chunked([2, 2, 2], &[2, 0, 2]), "a positive length"),
        (chunked([2000; 3], &[usize::MAX; 3]), "more than 1024 MB"),
        (table(variable(2)).open(), "'v' has 2 values, and its shape [3] needs 3"),
        (table(variable(4)).open(), "has 4 values"),
        (table(variable(4).strides([2])).open(), "needs 5"),
        (table(variable(4).strides([isize::MIN])).open(), "has 4 values"),
        (table(variable(3).strides([1, 1])).open(), "2 strides"),
        (table(variable(3).imaginary(labels(2))).open(), "imaginary parts"),
        (table(variable(3).bytes_as_booleans(true)).open(), "not UInt8"),
        (table(variable(3).calendar("noleap")).open(), "no Utf8 dates"),
        (table(variable(3).attributes("[]")).open(), "no object"),
        (table(Variable::new("v", ["y"], labels(3))).open(), "the dimension 'y'"),
        (table(variable(3)).variable(variable(3)).open(), "two arrays are called 'v'"),
        (table(variable(3)).dimension("x", 3).open(), "two dimensions"),
    ] {
        assert_has(&opened.unwrap_err().to_string(), &["a: ", cause]);
    }
}
