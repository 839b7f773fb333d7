//! Verifies in one pass that columns depend on nothing but a row's position along an axis.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{concat, take};
use datafusion::common::Result;
use futures::TryStreamExt;

use super::{PiecewiseTable, piece_of, starts_of};

/// A guess that a column shows label number `row / stride % len`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Guess {
    pub column: usize,
    pub axis: usize,
    pub stride: usize,
    pub len: usize,
}

/// Returns the labels of each guess that holds. If one of the first `needed` does not, returns its column
/// instead.
pub(super) async fn verify(
    rows: &PiecewiseTable,
    guesses: &[Guess],
    needed: usize,
) -> Result<Result<Vec<Option<ArrayRef>>, usize>> {
    let starts = starts_of(&*rows.pieces);
    let pass = Arc::new(Verification {
        rows: rows.clone(),
        guesses: guesses.iter().map(|guess| (*guess, AtomicBool::new(true))).collect(),
    });
    let (firsts, shared) = (starts[..starts.len() - 1].to_vec(), pass.clone());
    let jobs = firsts
        .into_iter()
        .enumerate()
        .map(move |(piece, start)| shared.clone().piece(piece, start));
    let (mut pieces, mut starts) = (rows.in_parallel(jobs), starts.into_iter());
    let mut found: Vec<_> = guesses.iter().map(|_| Some(KnownLabels::new())).collect();
    while let (Some(piece), Some(start)) = (pieces.try_next().await?, starts.next()) {
        for (number, (labels, (guess, is_open))) in piece.into_iter().zip(&pass.guesses).enumerate()
        {
            let both = found[number].as_mut().zip(labels);
            if !both.is_some_and(|(gathered, labels)| {
                gathered.add(start / guess.stride, labels, guess.len)
            }) {
                if number < needed {
                    return Ok(Err(guess.column));
                }
                found[number] = None;
                is_open.store(false, Ordering::Relaxed);
            }
        }
    }
    found
        .into_iter()
        .map(|gathered| gathered.map(KnownLabels::finish).transpose())
        .collect::<Result<_>>()
        .map(Ok)
}

struct Verification {
    rows: PiecewiseTable,
    /// Each guess, with whether it may still hold.
    guesses: Vec<(Guess, AtomicBool)>,
}

impl Verification {
    async fn piece(self: Arc<Self>, piece: usize, start: usize) -> Result<Vec<Option<ArrayRef>>> {
        let mut labels = Vec::new();
        for (guess, is_open) in &self.guesses {
            labels.push(match is_open.load(Ordering::Relaxed) {
                true => self.labels(piece, start % guess.stride, guess).await?,
                false => None,
            });
        }
        Ok(labels)
    }

    async fn labels(&self, piece: usize, phase: usize, guess: &Guess) -> Result<Option<ArrayRef>> {
        let (rows, question) = (&self.rows, [guess.stride, guess.len, phase]);
        let answer = |values: &ArrayRef| labels_in(values, phase, guess);
        rows.findings.labels.ask(rows, (piece, guess.column), question, answer).await
    }
}

/// For each value but the last, whether the next one differs in any bit.
pub(super) fn changes(values: &ArrayRef) -> Result<BooleanBuffer> {
    let pairs = values.len().saturating_sub(1);
    Ok(distinct(&values.slice(0, pairs), &values.slice(values.len() - pairs, pairs))?
        .into_parts()
        .0)
}

/// The label of each run of one period, if a piece that starts `phase` rows into a run fits the guess.
fn labels_in(values: &ArrayRef, phase: usize, guess: &Guess) -> Result<Option<ArrayRef>> {
    let Guess { stride, len, .. } = *guess;
    let period = values.slice(0, values.len().min(stride * len));
    let later = values.len() - period.len();
    let is_at_a_step = |last: usize| (phase + last + 1).is_multiple_of(stride);
    if *values.slice(period.len(), later) != *values.slice(0, later)
        || (stride > 1 && !changes(&period)?.set_indices().all(is_at_a_step))
    {
        return Ok(None);
    }
    let firsts = std::iter::once(0).chain((stride - phase..period.len()).step_by(stride));
    Ok(Some(take(values, &UInt32Array::from_iter_values(firsts.map(|row| row as u32)), None)?))
}

/// The labels of an axis's first positions, as far as they have been seen.
struct KnownLabels {
    parts: Vec<ArrayRef>,
    starts: Vec<usize>,
}

impl KnownLabels {
    fn new() -> Self {
        Self { parts: Vec::new(), starts: vec![0] }
    }

    /// Takes the labels of runs from number `run` on, and says whether they agree with the known ones.
    fn add(&mut self, mut run: usize, mut labels: ArrayRef, len: usize) -> bool {
        while !labels.is_empty() {
            let position = run % len;
            if position == self.starts[self.parts.len()] {
                let new = labels.len().min(len - position);
                self.parts.push(labels.slice(0, new));
                self.starts.push(position + new);
            }
            let part = piece_of(&self.starts, position);
            let count = labels.len().min(self.starts[part + 1] - position);
            if *self.parts[part].slice(position - self.starts[part], count)
                != *labels.slice(0, count)
            {
                return false;
            }
            (run, labels) = (run + count, labels.slice(count, labels.len() - count));
        }
        true
    }

    fn finish(self) -> Result<ArrayRef> {
        Ok(concat(&self.parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    }
}
