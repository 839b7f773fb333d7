//! Statistics of a frame that slides along an axis, for many *lanes* at once.
//!
//! Nothing is ever subtracted: the frame is a queue made of two stacks, each of which only adds. So a sum
//! is as accurate at the millionth step as at the first, and forgets a NaN that has left the frame.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::Statistic;
use super::numbers::left_out;
use super::queue::Queue;
use super::summary::{self, Counts, Setup, Start, Summary};
use crate::grid::exec::kernels::numbers::find;

/// A box of cells in C order: `outer` times `steps` along the axis times `inner`.
#[derive(Clone, Copy)]
pub(crate) struct BoxShape {
    pub outer: usize,
    pub steps: usize,
    pub inner: usize,
}

impl BoxShape {
    /// Reorders the cells so that `outer` and `steps` are exchanged.
    fn transpose<T: Copy>(self, cells: Vec<T>) -> Vec<T> {
        if self.outer == 1 || self.steps == 1 {
            return cells;
        }
        let mut turned = Vec::with_capacity(cells.len());
        for step in 0..self.steps {
            let rows = cells[step * self.inner..].chunks(self.steps * self.inner);
            match self.inner {
                1 => turned.extend(rows.map(|row| row[0])),
                inner => rows.for_each(|row| turned.extend_from_slice(&row[..inner])),
            }
        }
        turned
    }
}

/// A frame and its totals, for a box of lanes.
pub(crate) trait Slider: Send {
    /// Takes the values from which steps will enter. Those that `mask` leaves out count as NULL.
    fn load(
        &mut self,
        values: &ArrayRef,
        mask: Option<&BooleanBuffer>,
        shape: BoxShape,
    ) -> Result<()>;
    fn unload(&mut self);
    /// Adds one of the loaded steps to the frame.
    fn enter(&mut self, step: usize);
    /// Removes the oldest step from the frame.
    fn leave(&mut self);
    fn clear(&mut self);
    /// Makes room to record the totals of `steps` frames.
    fn reserve(&mut self, steps: usize);
    /// Records the frame's totals, or those of no values.
    fn record(&mut self, is_empty: bool);
    /// The statistic of each frame that has been recorded.
    fn results(&mut self, shape: BoxShape) -> ArrayRef;
}

/// Starts a slider. With `forgets` unset, no step can leave, and none is kept.
pub(crate) fn slider(
    statistic: Statistic,
    input: &DataType,
    lanes: usize,
    forgets: bool,
) -> Box<dyn Slider> {
    summary::start(statistic, input, SliderShape { lanes, forgets })
}

/// The bytes that a slider holds for each lane, if `steps` steps are kept.
pub(crate) fn bytes_per_lane(statistic: Statistic, steps: usize) -> usize {
    (2 * steps + 1) * (statistic.state_bytes() + 4)
}

struct SliderShape {
    lanes: usize,
    forgets: bool,
}

impl Start for SliderShape {
    type Started = Box<dyn Slider>;

    fn start<T: Summary>(self, setup: Setup) -> Box<dyn Slider> {
        Box::new(Sliding::<T> {
            setup,
            lanes: self.lanes,
            totals: Queue::new(self.lanes, self.forgets),
            counts: None,
            loaded: (Vec::new(), None),
            recorded: (Vec::new(), Vec::new()),
        })
    }
}

/// A slider with totals of type `T`. Its vectors have all lanes of one step, and then those of the next.
struct Sliding<T> {
    setup: Setup,
    lanes: usize,
    totals: Queue<T>,
    /// The counts of values that are not NULL. Until a NULL comes, each is the frame's length.
    counts: Option<Queue<u32>>,
    /// The totals and the counts of the loaded steps.
    loaded: (Vec<T>, Option<Vec<u32>>),
    /// The totals of the recorded frames, and which of them are NULL, up to the last that is.
    recorded: (Vec<T>, Vec<bool>),
}

impl<T: Summary> Slider for Sliding<T> {
    fn load(
        &mut self,
        values: &ArrayRef,
        mask: Option<&BooleanBuffer>,
        shape: BoxShape,
    ) -> Result<()> {
        let mut totals = T::of(values, self.setup)?;
        let mut counts = self.counts.as_ref().map(|_| vec![1; totals.len()]);
        if let Some(nulls) = left_out(std::slice::from_ref(values), mask) {
            self.counts.get_or_insert_with(|| self.totals.counting());
            let counts = counts.get_or_insert_with(|| vec![1; totals.len()]);
            for (start, end) in (!nulls.inner()).set_slices() {
                totals[start..end].fill(T::NONE);
                counts[start..end].fill(0);
            }
        }
        self.loaded = (shape.transpose(totals), counts.map(|counts| shape.transpose(counts)));
        Ok(())
    }

    fn unload(&mut self) {
        self.loaded = (Vec::new(), None);
    }

    fn enter(&mut self, step: usize) {
        let cells = step * self.lanes..(step + 1) * self.lanes;
        self.totals.push(&self.loaded.0[cells.clone()]);
        self.counts
            .iter_mut()
            .zip(&self.loaded.1)
            .for_each(|(queue, counts)| queue.push(&counts[cells.clone()]));
    }

    fn leave(&mut self) {
        self.totals.pop();
        self.counts.iter_mut().for_each(Queue::pop);
    }

    fn clear(&mut self) {
        self.totals.clear();
        self.counts.iter_mut().for_each(Queue::clear);
    }

    fn reserve(&mut self, steps: usize) {
        self.recorded.0.reserve_exact(steps * self.lanes);
    }

    fn record(&mut self, is_empty: bool) {
        let (totals, are_null) = &mut self.recorded;
        let (start, end, mut each) = (totals.len(), totals.len() + self.lanes, Vec::new());
        if !is_empty {
            self.totals.append_totals(totals);
        }
        totals.resize(end, T::NONE);
        let counts = match &self.counts {
            _ if is_empty => Counts::Same(0),
            None => Counts::Same(self.totals.len() as u32),
            Some(queue) => {
                queue.append_totals(&mut each);
                Counts::Each(&each)
            }
        };
        if self.setup.statistic == Statistic::Mean {
            T::divide(&mut totals[start..], counts);
        }
        let least = self.setup.statistic.least_count() as u32;
        match counts {
            Counts::Same(count) if count >= least => {}
            Counts::Same(_) => {
                are_null.resize(start, false);
                are_null.resize(end, true);
            }
            Counts::Each(counts) => {
                are_null.resize(start, false);
                are_null.extend(counts.iter().map(|count| *count < least));
            }
        }
    }

    fn results(&mut self, shape: BoxShape) -> ArrayRef {
        let back = BoxShape { outer: shape.steps, steps: shape.outer, ..shape };
        let (totals, mut are_null) = std::mem::take(&mut self.recorded);
        let mut nulls = None;
        if !are_null.is_empty() {
            are_null.resize(totals.len(), false);
            nulls = find(&back.transpose(are_null), |is_null| is_null);
        }
        T::to_array(back.transpose(totals), nulls.map(|nulls| NullBuffer::new(!&nulls)), self.setup)
    }
}
