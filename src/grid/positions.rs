//! A set of positions along one axis.

use std::ops::Range;

use datafusion::arrow::buffer::BooleanBuffer;

/// Positions as sorted runs that neither touch nor overlap, so that a range of any length is cheap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Positions {
    runs: Vec<Range<usize>>,
    len: usize,
}

impl Positions {
    /// Adds a run that starts no earlier than the last one did.
    pub fn push(&mut self, run: Range<usize>) {
        if run.is_empty() {
            return;
        }
        match self.runs.last_mut() {
            Some(last) if run.start <= last.end => {
                self.len += run.end.saturating_sub(last.end);
                last.end = last.end.max(run.end);
            }
            _ => {
                self.len += run.len();
                self.runs.push(run);
            }
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn runs(&self) -> &[Range<usize>] {
        &self.runs
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.runs.iter().cloned().flatten()
    }

    /// The smallest range that holds every position.
    pub fn span(&self) -> Range<usize> {
        match (self.runs.first(), self.runs.last()) {
            (Some(first), Some(last)) => first.start..last.end,
            _ => 0..0,
        }
    }

    /// The runs from `start` on, the first one clipped to it.
    fn runs_from(&self, start: usize) -> impl Iterator<Item = Range<usize>> + '_ {
        let skipped = self.runs.partition_point(|run| run.end <= start);
        self.runs[skipped..].iter().map(move |run| run.start.max(start)..run.end)
    }

    fn runs_within(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> + '_ {
        self.runs_from(range.start)
            .take_while(move |run| run.start < range.end)
            .map(move |run| run.start..run.end.min(range.end))
    }

    pub fn within(&self, range: Range<usize>) -> Self {
        self.runs_within(range).collect()
    }

    pub fn count_within(&self, range: Range<usize>) -> usize {
        self.runs_within(range).map(|run| run.len()).sum()
    }

    /// The first position at or after `start`.
    pub fn next_from(&self, start: usize) -> Option<usize> {
        self.runs_from(start).next().map(|run| run.start)
    }

    /// The first `count` positions at or after `start`.
    pub fn first_from(&self, start: usize, count: usize) -> Self {
        let mut taken = Self::default();
        for run in self.runs_from(start) {
            if taken.len == count {
                break;
            }
            taken.push(run.start..run.start + run.len().min(count - taken.len));
        }
        taken
    }

    /// Splits the positions into consecutive subsets of at most `count` each.
    pub fn split(&self, count: usize) -> impl Iterator<Item = Self> + '_ {
        let next = move |start| Some(self.first_from(start, count)).filter(|next| !next.is_empty());
        std::iter::successors(next(0), move |subset| next(subset.span().end))
    }

    /// The positions whose bit, counted by rank, is set.
    pub fn filter(&self, mask: &BooleanBuffer) -> Self {
        self.iter().zip(mask).filter(|(_, passes)| *passes).map(|(position, _)| position).collect()
    }

    pub fn intersect(&self, other: &Self) -> Self {
        other.runs.iter().flat_map(|run| self.runs_within(run.clone())).collect()
    }

    /// The positions of runs that come in any order and may overlap.
    pub fn union(mut runs: Vec<Range<usize>>) -> Self {
        runs.sort_unstable_by_key(|run| run.start);
        runs.into_iter().collect()
    }
}

impl From<Range<usize>> for Positions {
    fn from(run: Range<usize>) -> Self {
        std::iter::once(run).collect()
    }
}

impl FromIterator<Range<usize>> for Positions {
    fn from_iter<I: IntoIterator<Item = Range<usize>>>(runs: I) -> Self {
        let mut positions = Self::default();
        runs.into_iter().for_each(|run| positions.push(run));
        positions
    }
}

impl FromIterator<usize> for Positions {
    fn from_iter<I: IntoIterator<Item = usize>>(positions: I) -> Self {
        positions.into_iter().map(|position| position..position + 1).collect()
    }
}
