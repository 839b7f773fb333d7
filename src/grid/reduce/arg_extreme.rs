//! Arg max and arg min: an ordered `first_value` or `last_value`, as a running maximum of its first key.
//!
//! Only the few rows that hold their group's maximum reach DataFusion's accumulator, which breaks ties.

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::{ArrowNativeTypeOp, DataType};
use datafusion::common::Result;
use multiversion::multiversion;

use super::accumulator::{AccumulatorCall, GroupedRows, GroupsReducer};
use super::kernels::{GroupMap, LANES, LaneTotal, Totals, accumulate};
use super::method::{PassOutcome, Reducer, downcast};
use super::numbers::{Float, NumberKind, left_out};

/// Which values of the sort key, the second argument, come first: the greatest or the least, and NULLs or
/// not.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ExtremeOrder {
    pub is_greatest: bool,
    pub nulls_first: bool,
}

impl ExtremeOrder {
    pub fn accepts(key: &DataType) -> bool {
        NumberKind::of(key).is_some()
    }

    /// Scores each row, so that one that comes earlier has no lower a score. NULL may tie with a value, and
    /// -0 ties with 0.
    fn scores<S: Score>(self, key: &ArrayRef) -> Result<Vec<S>> {
        let mut scores = S::of(key, i32::from(self.is_greatest) - 1)?;
        if let Some(nulls) = key.nulls() {
            let score = if self.nulls_first { S::MAX_TOTAL_ORDER } else { S::MIN_TOTAL_ORDER };
            (!nulls.inner()).set_indices().for_each(|cell| scores[cell] = score);
        }
        Ok(scores)
    }
}

/// `i32` for a key of `f32`, and `i64` for any other.
pub(super) trait Score: ArrowNativeTypeOp + LaneTotal + Ord {
    /// Integers in the order of some keys, with the bits of `flip` inverted.
    fn of(key: &ArrayRef, flip: i32) -> Result<Vec<Self>>;
}

impl Score for i32 {
    fn of(key: &ArrayRef, flip: i32) -> Result<Vec<Self>> {
        Ok(scores_of(f32::values(key), |value| (value + 0.0).key() ^ flip))
    }
}

impl Score for i64 {
    fn of(key: &ArrayRef, flip: i32) -> Result<Vec<Self>> {
        let (class, flip) =
            (NumberKind::of(key.data_type()).unwrap_or(NumberKind::Signed), Self::from(flip));
        Ok(match key.data_type() {
            DataType::Float64 => scores_of(f64::values(key), |value| (value + 0.0).key() ^ flip),
            _ => scores_of(&class.bits(key)?, |bits| class.key()(bits) ^ flip),
        })
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn scores_of<T: Copy, S: Score, F: Fn(T) -> S>(values: &[T], score: F) -> Vec<S> {
    let mut scores = vec![S::ZERO; values.len()];
    for (slot, value) in scores.iter_mut().zip(values) {
        *slot = score(*value);
    }
    scores
}

/// The cells whose score is their group's best, each with that group.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn best_cells<S: Score>(map: &GroupMap, scores: &[S], best: &[S]) -> Vec<(u32, usize)> {
    let mut cells = Vec::new();
    for (row, (&group, scores)) in
        map.groups.iter().zip(scores.chunks_exact(map.row_len)).enumerate()
    {
        let (same, step) = ([best[group]; LANES], usize::from(map.spread));
        for (start, scores) in (0..).step_by(LANES).zip(scores.chunks(LANES)) {
            let best = if map.spread { &best[group + start..] } else { &same[..] };
            let is_any = match (scores.first_chunk::<LANES>(), best.first_chunk::<LANES>()) {
                (Some(scores), Some(best)) => {
                    (0..LANES).fold(false, |any, at| any | (scores[at] == best[at]))
                }
                _ => true,
            };
            if is_any {
                let found = (start..)
                    .zip(scores.iter().zip(best))
                    .filter(|(_, (score, best))| score == best);
                cells.extend(
                    found.map(|(at, _)| ((row * map.row_len + at) as u32, group + at * step)),
                );
            }
        }
    }
    cells
}

pub(super) struct ArgExtremeReducer<S> {
    leader: ExtremeOrder,
    best: Vec<S>,
    /// Rows with their scores. Most of them will have been beaten by the time they are passed on.
    waiting: Vec<(GroupedRows, Vec<S>)>,
    waiting_rows: usize,
    waiting_bytes: usize,
    rest: GroupsReducer,
}

impl<S: Score> ArgExtremeReducer<S> {
    pub fn new(leader: ExtremeOrder, function: &AccumulatorCall, groups: usize) -> Result<Self> {
        let (best, rest) =
            (vec![S::MIN_TOTAL_ORDER; groups], GroupsReducer::new(function, groups)?);
        Ok(Self { leader, best, waiting: Vec::new(), waiting_rows: 0, waiting_bytes: 0, rest })
    }

    fn pass_on(&mut self) -> Result<()> {
        (self.waiting_rows, self.waiting_bytes) = (0, 0);
        for (rows, scores) in self.waiting.drain(..) {
            let unbeaten =
                (0..scores.len()).filter(|&row| scores[row] == self.best[rows.groups[row]]);
            let unbeaten = UInt32Array::from_iter_values(unbeaten.map(|row| row as u32));
            if !unbeaten.is_empty() {
                self.rest.add(rows.take(&unbeaten)?)?;
            }
        }
        Ok(())
    }
}

impl<S: Score> Reducer for ArgExtremeReducer<S> {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let scores = self.leader.scores::<S>(&arguments[1])?;
        let mut best = Totals {
            totals: &mut self.best,
            identity: S::MIN_TOTAL_ORDER,
            lift: |score| score,
            combine: S::max,
        };
        accumulate(&mut best, map, &scores, left_out(&[], mask).as_ref());

        let passes = |(cell, _): &(u32, usize)| mask.is_none_or(|mask| mask.value(*cell as usize));
        let (cells, groups): (Vec<_>, Vec<_>) =
            best_cells(map, &scores, &self.best).into_iter().filter(passes).unzip();
        if cells.is_empty() {
            return Ok(());
        }
        let scores = groups.iter().map(|group| self.best[*group]).collect();
        let rows = GroupedRows {
            groups,
            columns: take_arrays(arguments, &UInt32Array::from(cells), None)?,
        };
        // A batch counts as 16 more rows, for the memory that it takes by itself.
        self.waiting_rows += rows.groups.len() + 16;
        self.waiting_bytes += rows.bytes() + 8 * rows.groups.len();
        self.waiting.push((rows, scores));
        if self.waiting_rows > (8 * self.best.len()).clamp(1 << 13, 1 << 19) {
            self.pass_on()
        } else {
            Ok(())
        }
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let other = downcast::<Self>(other)?;
        self.best.iter_mut().zip(other.best).for_each(|(best, other)| *best = other.max(*best));
        self.pass_on()?;
        self.waiting = other.waiting;
        self.rest.absorb(other.rest)
    }

    fn growth(&self) -> usize {
        self.rest.growth() + self.waiting_bytes
    }

    fn finish(mut self: Box<Self>, _: &[usize]) -> Result<PassOutcome> {
        self.pass_on()?;
        Ok(PassOutcome::Done(vec![self.rest.column()?]))
    }
}
