//! Converts between positions and ranks. A position's *rank* is how many of the set come before it.

use std::ops::Range;

use super::Positions;

#[derive(Debug)]
pub(crate) struct RankedPositions {
    pub positions: Positions,
    /// The rank of each run's first position.
    ranks: Vec<usize>,
}

impl RankedPositions {
    pub fn new(positions: &Positions) -> Self {
        let ranks = positions
            .runs()
            .iter()
            .scan(0, |next, run| Some(std::mem::replace(next, *next + run.len())));
        Self { ranks: ranks.collect(), positions: positions.clone() }
    }

    /// The rank of a position, or `None` if it is not in the set.
    pub fn rank(&self, position: usize) -> Option<usize> {
        let run = self.positions.runs().partition_point(|run| run.end <= position);
        Some(self.ranks.get(run)? + position.checked_sub(self.positions.runs()[run].start)?)
    }

    pub fn at(&self, ranks: Range<usize>) -> Positions {
        let run = self.ranks.partition_point(|&rank| rank <= ranks.start) - 1;
        self.positions.first_from(
            self.positions.runs()[run].start + ranks.start - self.ranks[run],
            ranks.len(),
        )
    }

    /// The positions that have some ranks.
    pub fn select(&self, ranks: &Positions) -> Positions {
        ranks.runs().iter().flat_map(|run| self.at(run.clone()).runs().to_vec()).collect()
    }
}
