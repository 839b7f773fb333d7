//! Remembers what was found in a piece's column, by its encoded bytes. Writers encode equal stretches alike, within a
//! file and in the other files of a study, so most pieces of an index column need not be decoded.

use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::PiecewiseTable;

const MAX_ANSWERS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// What one statement has found in the pieces of all its tables.
#[derive(Default)]
pub(crate) struct Findings {
    /// A piece's first value, and the number of rows before it changes, if it does.
    pub(super) first_runs: Answers<(), (ArrayRef, Option<usize>)>,
    /// The labels that a piece shows, for an axis's stride and length and the rows by which it begins within a run.
    pub(super) labels: Answers<[usize; 3], Option<ArrayRef>>,
}

type Key<Question> = (Question, DataType, Bytes);

pub(super) struct Answers<Question, Answer>(Mutex<LruCache<Key<Question>, Arc<OnceCell<Answer>>>>);

impl<Question: Eq + Hash, Answer> Default for Answers<Question, Answer> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_ANSWERS)))
    }
}

impl<Question: Eq + Hash, Answer: Clone> Answers<Question, Answer> {
    /// Answers a question from the values of a piece's column, unless that has been done for the same encoded bytes.
    pub async fn ask(
        &self,
        rows: &PiecewiseTable,
        (piece, column): (usize, usize),
        question: Question,
        answer: impl FnOnce(&ArrayRef) -> Result<Answer>,
    ) -> Result<Answer> {
        let work_out = || async move { answer(&rows.read(piece, column).await?) };
        let Some(bytes) = rows.pieces.encoded(piece, column).await? else {
            return work_out().await;
        };
        let key = (question, rows.schema.field(column).data_type().clone(), bytes);
        let slot = self.0.lock().get_or_insert(key, Arc::default).clone();
        slot.get_or_try_init(work_out).await.cloned()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use async_trait::async_trait;
    use datafusion::arrow::array::{AsArray, Int32Array, RecordBatch};
    use datafusion::arrow::datatypes::Int32Type;
    use rand::prelude::*;

    use super::*;
    use crate::grid::from_rows::{AxisCandidates, Pieces, nesting};
    use crate::grid::{Meter, Unmetered};

    #[derive(Debug)]
    struct CountedPieces {
        batches: Vec<RecordBatch>,
        shows_encoding: bool,
        reads: Arc<AtomicUsize>,
    }

    #[async_trait]
    impl Pieces for CountedPieces {
        fn lengths(&self) -> Vec<usize> {
            self.batches.lengths()
        }

        async fn read(&self, piece: usize, column: usize, meter: &dyn Meter) -> Result<ArrayRef> {
            self.reads.fetch_add(1, Ordering::Relaxed);
            self.batches.read(piece, column, meter).await
        }

        async fn encoded(&self, piece: usize, column: usize) -> Result<Option<Bytes>> {
            let values = self.batches[piece].column(column).as_primitive::<Int32Type>().values();
            Ok(self.shows_encoding.then(|| Bytes::copy_from_slice(values.inner())))
        }
    }

    /// A small grid in pieces, of which one label is at times wrong.
    fn random_rows(rng: &mut StdRng) -> Vec<RecordBatch> {
        let [outer, inner, piece] = [(); 3].map(|()| rng.random_range(2..5));
        let mut columns = [|row, inner| row / inner, |row, inner| row % inner].map(
            |label: fn(i32, i32) -> i32| {
                Vec::from_iter((0..outer * inner).map(|row| label(row, inner)))
            },
        );
        if rng.random_bool(0.3) {
            *columns.choose_mut(rng).unwrap().choose_mut(rng).unwrap() += 1;
        }
        let arrays = columns.map(|labels| Arc::new(Int32Array::from(labels)) as ArrayRef);
        let all = RecordBatch::try_from_iter(["a", "b"].into_iter().zip(arrays)).unwrap();
        let (rows, piece) = (all.num_rows(), piece as usize);
        (0..rows).step_by(piece).map(|start| all.slice(start, piece.min(rows - start))).collect()
    }

    #[tokio::test]
    async fn tables_that_share_findings_are_the_same_grids_with_fewer_reads() {
        let (rng, findings) = (&mut StdRng::seed_from_u64(0), Arc::<Findings>::default());
        let (reads, mut grids) = ([(); 2].map(|()| Arc::new(AtomicUsize::new(0))), 0);
        let candidates = AxisCandidates { axes: vec![0, 1], are_known: true, labels: Vec::new() };
        for _ in 0..300 {
            let (batches, mut found) = (random_rows(rng), Vec::new());
            for (shows_encoding, reads) in [false, true].into_iter().zip(reads.clone()) {
                let rows = PiecewiseTable {
                    name: String::new(),
                    schema: batches[0].schema(),
                    pieces: Arc::new(CountedPieces {
                        batches: batches.clone(),
                        shows_encoding,
                        reads,
                    }),
                    meter: Arc::new(Unmetered),
                    cores: 2,
                    findings: findings.clone(),
                };
                let inferred = nesting::infer(&rows, &candidates).await.unwrap();
                found.push(inferred.map(|grid| (grid.axes, grid.labels)));
            }
            assert_eq!(found[0], found[1]);
            grids += usize::from(found[0].is_some());
        }
        let [plain, shared] = reads.map(|reads| reads.load(Ordering::Relaxed));
        assert!((150..300).contains(&grids) && shared < plain / 4, "{grids} {shared} {plain}");
    }
}
