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

/// Whether chunks may be read twice, for the sake of smaller tiles of groups.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Overlap {
    None,
    /// Up to a quarter of them may.
    Slight,
}

impl ChunkGrid {
    /// Chunks of one position, for an axis that can be cut anywhere.
    pub fn anywhere() -> Self {
        Self::of_length(1)
    }

    /// Builds the grid from `(start, chunk length)` pairs in rising order, the first at 0.
    pub fn segments(segments: impl IntoIterator<Item = (usize, usize)>) -> Self {
        Self { segments: segments.into_iter().map(|(start, step)| (start, step.max(1))).collect() }
    }

    pub fn of_length(len: usize) -> Self {
        Self::segments([(0, len)])
    }

    /// Builds the grid from the lengths of consecutive chunks, of which there is at least one.
    pub fn of_lengths(lengths: impl IntoIterator<Item = usize>) -> Self {
        let (mut segments, mut start) = (Vec::<(usize, usize)>::new(), 0);
        for len in lengths {
            segments
                .extend(segments.last().is_none_or(|last| last.1 != len).then_some((start, len)));
            start += len;
        }
        Self::segments(segments)
    }

    /// The grid of an axis that is made of others, each at some of its positions.
    pub fn concat(parts: Vec<(Range<usize>, Self)>) -> Self {
        let mut segments = Vec::new();
        for (positions, part) in parts {
            let moved =
                part.segments.into_iter().map(|(start, step)| (positions.start + start, step));
            segments.extend(moved.filter(|(start, _)| *start < positions.end));
        }
        Self { segments }
    }

    /// Divides `count` groups so that few stored chunks serve both sides of a cut. Each of `reaches` is the range
    /// of groups that one chunk contributes to.
    pub fn of_groups(reaches: &[Range<usize>], count: usize, overlap: Overlap) -> Self {
        let (mut begun, mut ended) = (vec![0; count], vec![0; count + 1]);
        for reach in reaches {
            begun[reach.start] += 1;
            ended[reach.end] += 1;
        }
        let (mut lengths, mut open, mut since_cut) = (Vec::new(), 0, 0);
        for group in 0..count {
            open -= ended[group];
            if open == 0 || overlap == Overlap::Slight && 4 * open <= since_cut {
                lengths.push(0);
                since_cut = 0;
            }
            (open, since_cut) = (open + begun[group], since_cut + begun[group]);
            lengths.last_mut().into_iter().for_each(|len| *len += 1);
        }
        Self::of_lengths(lengths)
    }

    /// The grid that cuts an axis of `len` positions only where both grids do.
    pub fn common(&self, other: &Self, len: usize) -> Self {
        if other.regular() == Some(1) {
            return self.clone();
        }
        let (mut lengths, mut start, mut end) = (Vec::new(), 0, 0);
        while end < len {
            end = self.chunk(end).end.max(other.chunk(end).end).min(len);
            if end == len || [self, other].iter().all(|grid| grid.chunk(end).start == end) {
                lengths.push(end - std::mem::replace(&mut start, end));
            }
        }
        Self::of_lengths(lengths)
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
        Self::of_lengths(self.chunks(positions).map(|chunk| positions.count_within(chunk)))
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
