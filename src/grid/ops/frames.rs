//! The positions that a window function sees from each position of an axis.

use std::ops::Range;

use crate::grid::Positions;

/// Neither end of those that are not empty ever moves back.
#[derive(Debug)]
pub(crate) struct Frames {
    ranges: Vec<Range<u32>>,
    kept: usize,
}

impl Frames {
    /// `None` if an end does.
    pub fn new(ranges: Vec<Range<u32>>) -> Option<Self> {
        let full = || ranges.iter().filter(|own| !own.is_empty());
        let forgets = full()
            .zip(full().skip(1))
            .any(|(own, next)| own.start < next.start && next.start < own.end);
        let kept = if forgets { full().map(ExactSizeIterator::len).max().unwrap_or(0) } else { 0 };
        let rises = full().is_sorted_by(|own, next| own.start <= next.start && own.end <= next.end);
        rises.then_some(Self { ranges, kept })
    }

    /// The same along the reversed axis.
    pub fn mirrored(&self) -> Option<Self> {
        let len = self.ranges.len() as u32;
        Self::new(self.ranges.iter().rev().map(|own| len - own.end..len - own.start).collect())
    }

    /// The steps that must be kept, to be forgotten one by one. None if frames only grow and start anew.
    pub fn kept(&self) -> usize {
        self.kept
    }

    pub fn at(&self, position: usize) -> Range<usize> {
        self.ranges[position].start as usize..self.ranges[position].end as usize
    }

    /// All that some positions see.
    pub fn covering(&self, positions: &Positions) -> Positions {
        positions.iter().map(|position| self.at(position)).collect()
    }
}
