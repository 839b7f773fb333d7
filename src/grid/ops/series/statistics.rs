//! Statistics and quantiles of the frames of a series.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::common::Result;

use super::windows::EachSeries;
use crate::grid::exec::kernels::numbers::find;
use crate::grid::reduce::numbers::{Float, left_out, map_floats};
use crate::grid::reduce::queue::Total;
use crate::grid::reduce::summary::{self, Counts, Setup, Start, Summary};
use crate::grid::reduce::weighted::{
    WeightedMoments, WeightedRows, WeightedStatistic, WeightedSum, WeightedTotal,
};
use crate::grid::reduce::weighted_groups::WeightedCall;
use crate::grid::reduce::{Quantile, Statistic};

/// The values that frames are taken from, for all series of a box.
pub(super) struct Framed<'a> {
    values: &'a ArrayRef,
    /// The values that are NULL, or that a `FILTER` leaves out.
    nulls: Option<NullBuffer>,
    each_series: &'a EachSeries<'a>,
}

impl<'a> Framed<'a> {
    pub fn new(
        values: &'a ArrayRef,
        filter: Option<&BooleanBuffer>,
        each_series: &'a EachSeries<'a>,
    ) -> Self {
        Self { values, nulls: left_out(std::slice::from_ref(values), filter), each_series }
    }

    fn counts(&self, cell: u32) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(cell as usize))
    }

    pub fn statistic(self, statistic: Statistic) -> Result<ArrayRef> {
        summary::start(statistic, self.values.data_type(), self)
    }

    pub fn quantile(self, quantile: Quantile) -> Result<ArrayRef> {
        let keys = map_floats(self.values, f64::key);
        let (mut results, mut are_empty) = (vec![0.0; keys.len()], vec![false; keys.len()]);
        (self.each_series)(&mut |series, frames| {
            let key = |cell: &u32| self.counts(*cell).then(|| keys[*cell as usize]);
            let rows = Vec::from_iter(series.cells.iter().map(key));
            let mut sorted = SortedFrame::default();
            for (cell, frame) in series.cells.iter().zip(frames) {
                sorted.move_to(frame.start as usize..frame.end as usize, &rows);
                match sorted.quantile(quantile) {
                    Some(value) => results[*cell as usize] = value,
                    None => are_empty[*cell as usize] = true,
                }
            }
            Ok(())
        })?;
        let nulls = find(&are_empty, |is_empty| is_empty).map(|empty| NullBuffer::new(!&empty));
        Ok(Arc::new(Float64Array::new(results.into(), nulls)))
    }
}

/// A weighted statistic of each cell's frame.
pub(super) fn weighted(
    call: WeightedCall,
    rows: WeightedRows,
    each_series: &EachSeries,
) -> Result<ArrayRef> {
    match call.statistic {
        WeightedStatistic::Mean => call.column(&frame_totals::<WeightedSum>(rows, each_series)?),
        _ => call.column(&frame_totals::<WeightedMoments>(rows, each_series)?),
    }
}

fn frame_totals<T: WeightedTotal>(rows: WeightedRows, each_series: &EachSeries) -> Result<Vec<T>> {
    let mut totals = Vec::from_iter(rows.iter().map(T::of_row));
    each_series(&mut |series, frames| {
        let rows = Vec::from_iter(series.cells.iter().map(|cell| totals[*cell as usize]));
        let mut frame_total = FrameTotal::new();
        for (cell, frame) in series.cells.iter().zip(frames) {
            totals[*cell as usize] =
                frame_total.of(frame.start as usize..frame.end as usize, &rows);
        }
        Ok(())
    })?;
    Ok(totals)
}

impl Start for Framed<'_> {
    type Started = Result<ArrayRef>;

    fn start<T: Summary>(self, setup: Setup) -> Result<ArrayRef> {
        let (mut totals, mut counts) = (T::of(self.values, setup)?, vec![0; self.values.len()]);
        (self.each_series)(&mut |series, frames| {
            let entry = |cell: &u32| {
                if self.counts(*cell) { (totals[*cell as usize], 1) } else { (T::NONE, 0) }
            };
            let rows = Vec::from_iter(series.cells.iter().map(entry));
            let mut frame_total = FrameTotal::new();
            for (cell, frame) in series.cells.iter().zip(frames) {
                (totals[*cell as usize], counts[*cell as usize]) =
                    frame_total.of(frame.start as usize..frame.end as usize, &rows);
            }
            Ok(())
        })?;
        if setup.statistic == Statistic::Mean {
            T::divide(&mut totals, Counts::Each(&counts));
        }
        let least = setup.statistic.least_count() as u32;
        let nulls = find(&counts, |count| count < least).map(|few| NullBuffer::new(!&few));
        Ok(T::to_array(totals, nulls, setup))
    }
}

/// The total of a frame that moves, without ever subtracting. Rows are *older* if the frame had them when it last lost
/// all the older ones.
struct FrameTotal<T> {
    older: Range<usize>,
    /// The total of the last older row, of the last two, and so on.
    of_older: Vec<T>,
    /// The total of the rows from there to `end`.
    of_newer: T,
    end: usize,
}

impl<T: Total> FrameTotal<T> {
    fn new() -> Self {
        Self { older: 0..0, of_older: Vec::new(), of_newer: T::NONE, end: 0 }
    }

    #[inline(always)]
    fn of(&mut self, frame: Range<usize>, rows: &[T]) -> T {
        if frame.is_empty() {
            return T::NONE;
        }
        if !self.older.contains(&frame.start) || frame.end < self.end {
            let mut total = T::NONE;
            self.of_older.clear();
            self.of_older.extend(rows[frame.clone()].iter().rev().map(|row| {
                total = row.and(total);
                total
            }));
            (self.older, self.of_newer, self.end) = (frame.clone(), T::NONE, frame.end);
        }
        let entering = &rows[std::mem::replace(&mut self.end, frame.end)..frame.end];
        self.of_newer = entering.iter().fold(self.of_newer, |total, row| total.and(*row));
        self.of_older[self.older.end - 1 - frame.start].and(self.of_newer)
    }
}

/// The keys of a frame that moves, in their order.
#[derive(Default)]
struct SortedFrame {
    rows: Range<usize>,
    keys: Vec<i64>,
}

impl SortedFrame {
    fn move_to(&mut self, frame: Range<usize>, rows: &[Option<i64>]) {
        let old = std::mem::replace(&mut self.rows, frame.clone());
        if !old.contains(&frame.start) || frame.end < old.end {
            self.keys.clear();
            self.keys.extend(rows.get(frame).unwrap_or_default().iter().flatten());
            return self.keys.sort_unstable();
        }
        for key in rows[old.start..frame.start].iter().flatten() {
            self.keys.remove(self.keys.partition_point(|less| less < key));
        }
        for key in rows[old.end..frame.end].iter().flatten() {
            self.keys.insert(self.keys.partition_point(|less| less < key), *key);
        }
    }

    fn quantile(&self, quantile: Quantile) -> Option<f64> {
        let (rank, weight) = quantile.locate(Some(self.keys.len()).filter(|len| *len > 0)?);
        let high = self.keys.get(rank + 1).unwrap_or(&self.keys[rank]);
        Some(quantile.between(f64::of_key(self.keys[rank]), f64::of_key(*high), weight))
    }
}
