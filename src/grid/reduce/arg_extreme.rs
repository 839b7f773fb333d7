//! Arg max and arg min: an ordered `first_value` or `last_value`, as a running maximum of its first key.
//!
//! Only the few rows that hold their group's maximum reach DataFusion's accumulator, which breaks ties.

use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use multiversion::multiversion;

use super::accumulator::{AccumulatorCall, GroupedRows, GroupsReducer};
use super::kernels::{GroupMap, LANES, Totals, accumulate};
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
    fn scores(self, key: &ArrayRef) -> Result<Vec<i64>> {
        let (class, flip) = (
            NumberKind::of(key.data_type()).unwrap_or(NumberKind::Signed),
            i64::from(self.is_greatest) - 1,
        );
        let mut scores: Vec<_> = match key.data_type() {
            DataType::Float32 => {
                scores_of(f32::values(key), |value| i64::from((value + 0.0).key()) ^ flip)
            }
            DataType::Float64 => scores_of(f64::values(key), |value| (value + 0.0).key() ^ flip),
            _ => scores_of(&class.bits(key)?, |bits| class.key()(bits) ^ flip),
        };
        if let Some(nulls) = key.nulls() {
            let score = if self.nulls_first { i64::MAX } else { i64::MIN };
            (!nulls.inner()).set_indices().for_each(|cell| scores[cell] = score);
        }
        Ok(scores)
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn scores_of<T: Copy, F: Fn(T) -> i64>(values: &[T], score: F) -> Vec<i64> {
    let mut scores = vec![0; values.len()];
    for (slot, value) in scores.iter_mut().zip(values) {
        *slot = score(*value);
    }
    scores
}

/// The cells whose score is their group's best, each with that group.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn best_cells(map: &GroupMap, scores: &[i64], best: &[i64]) -> Vec<(u32, usize)> {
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

pub(super) struct ArgExtremeReducer {
    leader: ExtremeOrder,
    best: Vec<i64>,
    /// Rows with their scores. Most of them will have been beaten by the time they are passed on.
    waiting: Vec<(GroupedRows, Vec<i64>)>,
    waiting_rows: usize,
    waiting_bytes: usize,
    rest: GroupsReducer,
}

impl ArgExtremeReducer {
    pub fn new(leader: ExtremeOrder, function: &AccumulatorCall, groups: usize) -> Result<Self> {
        let (best, rest) = (vec![i64::MIN; groups], GroupsReducer::new(function, groups)?);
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

impl Reducer for ArgExtremeReducer {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let scores = self.leader.scores(&arguments[1])?;
        let mut best = Totals {
            totals: &mut self.best,
            identity: i64::MIN,
            lift: |score| score,
            combine: i64::max,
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
