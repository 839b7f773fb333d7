//! The chunk grid of one axis: where the axis can be cut without reading anything twice.

use std::ops::Range;

use super::Positions;

/// Divides an axis into *chunks*, stored or not, that are read whole or not at all.
///
/// The axis is a series of segments, each with chunks of one length, so the cost of this type does not
/// depend on the number of chunks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ChunkGrid {
    /// The start and the chunk length of each segment. The first starts at 0.
    segments: Vec<(usize, usize)>,
}

impl ChunkGrid {
    /// Chunks of one position, for an axis that can be cut anywhere.
    pub fn anywhere() -> Self {
        Self::segments([(0, 1)])
    }

    /// Builds the grid from `(start, chunk length)` pairs in rising order, the first at 0.
    pub fn segments(segments: impl IntoIterator<Item = (usize, usize)>) -> Self {
        Self { segments: segments.into_iter().map(|(start, step)| (start, step.max(1))).collect() }
    }

    /// The chunk length, if it is the same everywhere.
    pub fn regular(&self) -> Option<usize> {
        match self.segments[..] {
            [(_, step)] => Some(step),
            _ => None,
        }
    }

    pub fn longest(&self) -> usize {
        self.segments.iter().map(|(_, step)| *step).max().unwrap_or(1)
    }

    /// The chunk grid of an axis that has only some of this one's positions.
    pub fn select(&self, positions: &Positions) -> Self {
        if self.regular() == Some(1) || positions.len() == positions.span().end {
            return self.clone();
        }
        let (mut segments, mut rank) = (Vec::<(usize, usize)>::new(), 0);
        for chunk in self.chunks(positions) {
            let len = positions.within(chunk).len();
            segments
                .extend(segments.last().is_none_or(|last| last.1 != len).then_some((rank, len)));
            rank += len;
        }
        Self { segments }
    }

    /// The chunk grid of an axis of `len` positions that begins at position `by` of this one.
    pub fn rolled(&self, by: usize, len: usize) -> Self {
        if self.chunk(0).end >= len {
            return self.clone();
        }
        let (mut rolled, late) = (self.select(&(by..len).into()), self.select(&(0..by).into()));
        let late = late.segments.into_iter().filter(|(start, _)| *start < by);
        rolled.segments.extend(late.map(|(start, step)| (start + len - by, step)));
        rolled
    }

    /// The chunks that hold any of some positions.
    pub fn chunks<'a>(
        &'a self,
        positions: &'a Positions,
    ) -> impl Iterator<Item = Range<usize>> + 'a {
        let from = |start| positions.next_from(start).map(|position| self.chunk(position));
        std::iter::successors(from(0), move |chunk| from(chunk.end))
    }

    /// The chunk that holds a position. The last one may reach past the end of the axis.
    pub fn chunk(&self, position: usize) -> Range<usize> {
        let next = self.segments.partition_point(|(start, _)| *start <= position);
        let (origin, step) = self.segments[next - 1];
        let start = position - (position - origin) % step;
        let limit = self.segments.get(next).map_or(usize::MAX, |(start, _)| *start);
        start..start.saturating_add(step).min(limit)
    }
}
