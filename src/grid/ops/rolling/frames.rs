//! Window frames: the positions that a window function sees from each position of an axis.

use std::ops::Range;

use crate::grid::Positions;

/// The frame of each position. Among the frames that are not empty, neither end ever moves back.
#[derive(Debug)]
pub(crate) struct Frames {
    ranges: Vec<Range<u32>>,
    kept_steps: usize,
}

impl Frames {
    /// Returns `None` if an end of the frames moves back.
    pub fn new(ranges: Vec<Range<u32>>) -> Option<Self> {
        let non_empty = || ranges.iter().filter(|frame| !frame.is_empty());
        let forgets = non_empty()
            .zip(non_empty().skip(1))
            .any(|(frame, next)| frame.start < next.start && next.start < frame.end);
        let kept =
            if forgets { non_empty().map(ExactSizeIterator::len).max().unwrap_or(0) } else { 0 };
        let rises = non_empty()
            .is_sorted_by(|frame, next| frame.start <= next.start && frame.end <= next.end);
        rises.then_some(Self { ranges, kept_steps: kept })
    }

    /// The same frames along the reversed axis.
    pub fn mirrored(&self) -> Option<Self> {
        let len = self.ranges.len() as u32;
        Self::new(
            self.ranges.iter().rev().map(|frame| len - frame.end..len - frame.start).collect(),
        )
    }

    /// How many steps must be kept, to be forgotten one by one. It is 0 if frames only grow and start anew.
    pub fn kept_steps(&self) -> usize {
        self.kept_steps
    }

    pub fn at(&self, position: usize) -> Range<usize> {
        self.ranges[position].start as usize..self.ranges[position].end as usize
    }

    /// The union of the frames of some positions.
    pub fn covering(&self, positions: &Positions) -> Positions {
        positions.iter().map(|position| self.at(position)).collect()
    }
}
