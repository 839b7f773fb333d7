//! The window functions that number the rows of a series, or take the value of another row.

use std::ops::Range;

use datafusion::arrow::buffer::NullBuffer;

use super::SortedSeries;
use crate::grid::ops::NO_RANK;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Numbering {
    RowNumber,
    Rank,
    DenseRank,
}

impl Numbering {
    /// Writes the number of each of a series' cells.
    pub fn write(self, series: &SortedSeries, numbers: &mut [u64]) {
        for rows in series.partitions() {
            if self == Self::RowNumber {
                let cells = series.cells[rows].iter().zip(1..);
                cells.for_each(|(cell, number)| numbers[*cell as usize] = number);
                continue;
            }
            for (peers, dense) in series.peers(rows.clone()).zip(1..) {
                let rank = if self == Self::Rank { peers.start - rows.start + 1 } else { dense };
                series.cells[peers].iter().for_each(|cell| numbers[*cell as usize] = rank as u64);
            }
        }
    }
}

/// Which row a function takes its value from.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    /// So many rows after the current one, or before it.
    Shift(i64),
    /// The frame's first row, after skipping some.
    FromStart(usize),
    FromEnd(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Pick {
    pub step: Step,
    pub ignores_nulls: bool,
}

impl Pick {
    pub fn uses_frames(self) -> bool {
        !matches!(self.step, Step::Shift(_))
    }

    /// Writes for each of a series' cells the cell whose value it takes, or [`NO_RANK`].
    pub fn write(
        self,
        series: &SortedSeries,
        frames: &[Range<u32>],
        nulls: Option<&NullBuffer>,
        sources: &mut [u32],
    ) {
        let Some(nulls) = nulls.filter(|_| self.ignores_nulls) else {
            return self.choose(series, frames, (&series.cells, |row| row), sources);
        };
        let len = series.cells.len();
        let (mut counted, mut before, mut count) = (vec![0; len], vec![0; len + 1], 0);
        for (cell, before_next) in series.cells.iter().zip(&mut before[1..]) {
            counted[count] = *cell;
            count += usize::from(nulls.is_valid(*cell as usize));
            *before_next = count;
        }
        self.choose(series, frames, (&counted, |row| before[row]), sources);
    }

    /// Chooses among the cells of the rows that count. `before` says how many of them come before a row.
    fn choose(
        self,
        series: &SortedSeries,
        frames: &[Range<u32>],
        (counted, before): (&[u32], impl Fn(usize) -> usize),
        sources: &mut [u32],
    ) {
        let among = |rows: Range<usize>| before(rows.start)..before(rows.end);
        let mut set = |cell: u32, chosen: Option<usize>| {
            sources[cell as usize] = chosen.map_or(NO_RANK, |chosen| counted[chosen]);
        };
        let frames = frames.iter().map(|frame| among(frame.start as usize..frame.end as usize));
        let framed = series.cells.iter().zip(frames);
        match self.step {
            Step::FromStart(skipped) => {
                framed.for_each(|(cell, mut frame)| set(*cell, frame.nth(skipped)))
            }
            Step::FromEnd(skipped) => {
                framed.for_each(|(cell, mut frame)| set(*cell, frame.nth_back(skipped)))
            }
            Step::Shift(by) => {
                let skipped = (by.unsigned_abs() as usize).saturating_sub(1);
                for rows in series.partitions() {
                    for row in rows.clone() {
                        let chosen = match by {
                            ..0 => among(rows.start..row).nth_back(skipped),
                            0 => among(row..row + 1).next(),
                            1.. => among(row + 1..rows.end).nth(skipped),
                        };
                        set(series.cells[row], chosen);
                    }
                }
            }
        }
    }
}
