//! The inner loops of reductions.
//!
//! They are plain loops over a fixed number of lanes, compiled for several instruction sets and
//! chosen at run time. Every set adds in the same order, and so gives the same bits.

use std::ops::Range;

use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::util::bit_iterator::BitSliceIterator;
use multiversion::multiversion;

pub(crate) const LANES: usize = 16;

/// A shorter row fills too few vectors to be worked on by itself.
const LONG_ROW: usize = 64;

/// Which group each cell of a tile belongs to. The tile is a series of rows of equal length.
#[derive(Clone, Debug)]
pub(crate) struct GroupMap {
    /// The number of cells in a row.
    pub row_len: usize,
    /// Whether the cells of a row go to consecutive groups. Otherwise they all go to one.
    pub spread: bool,
    /// The group of each row's first cell.
    pub groups: Vec<usize>,
}

impl GroupMap {
    pub fn cells(&self) -> usize {
        self.row_len * self.groups.len()
    }

    /// Splits the map into those of consecutive stretches of the tile, each of at most `cells` cells.
    pub fn split(&self, cells: usize) -> Vec<(Range<usize>, Self)> {
        let (mut stretches, rows) = (Vec::new(), (cells / self.row_len).max(1));
        for (number, groups) in self.groups.chunks(rows).enumerate() {
            // A long row is cut, and short ones stay together.
            for skipped in (0..self.row_len).step_by(cells) {
                let (start, len) =
                    (number * rows * self.row_len + skipped, cells.min(self.row_len - skipped));
                let shift = if self.spread { skipped } else { 0 };
                let groups: Vec<_> = groups.iter().map(|group| group + shift).collect();
                stretches.push((
                    start..start + len * groups.len(),
                    Self { row_len: len, spread: self.spread, groups },
                ));
            }
        }
        stretches
    }
}

/// Accumulates values into groups.
pub(crate) trait Kernel<T> {
    /// Adds all values to one group.
    fn fold(&mut self, group: usize, values: &[T]);
    /// Adds each value to the next of consecutive groups.
    fn spread(&mut self, first_group: usize, values: &[T]);

    /// Spreads each of some short rows over the same groups.
    #[inline(always)]
    fn spread_rows(&mut self, first_group: usize, row_len: usize, rows: &[T]) {
        for row in rows.chunks_exact(row_len) {
            self.spread(first_group, row);
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(crate) fn accumulate<T, K: Kernel<T>>(
    kernel: &mut K,
    map: &GroupMap,
    values: &[T],
    nulls: Option<&NullBuffer>,
) {
    let each_row = map.groups.iter().zip(values.chunks_exact(map.row_len));
    match nulls {
        None if map.row_len == 1 => {
            for (&group, value) in map.groups.iter().zip(values) {
                kernel.spread(group, std::slice::from_ref(value));
            }
        }
        None if map.spread && map.row_len < LONG_ROW => {
            let mut start = 0;
            for same in map.groups.chunk_by(usize::eq) {
                let rows = &values[start..][..same.len() * map.row_len];
                kernel.spread_rows(same[0], map.row_len, rows);
                start += rows.len();
            }
        }
        None if map.spread => {
            for (&group, values) in each_row {
                kernel.spread(group, values);
            }
        }
        None => {
            for (&group, values) in each_row {
                kernel.fold(group, values);
            }
        }
        Some(nulls) if map.row_len == 1 => {
            for cell in nulls.valid_indices() {
                kernel.spread(map.groups[cell], &values[cell..=cell]);
            }
        }
        Some(nulls) => {
            for (row, (&group, values)) in each_row.enumerate() {
                for (start, end) in BitSliceIterator::new(
                    nulls.validity(),
                    nulls.offset() + row * map.row_len,
                    map.row_len,
                ) {
                    match map.spread {
                        true => kernel.spread(group + start, &values[start..end]),
                        false => kernel.fold(group, &values[start..end]),
                    }
                }
            }
        }
    }
}

/// Whether it is faster to add a neutral value for each NULL than to skip them. It is, unless few values are left.
pub(super) fn are_worth_filling(nulls: &&NullBuffer) -> bool {
    nulls.null_count() < nulls.len() / 16 * 15
}

/// Totals under an associative operation. `lift` turns a value into a total of its own.
pub(crate) struct Totals<'a, A, L, C> {
    pub totals: &'a mut [A],
    pub identity: A,
    pub lift: L,
    pub combine: C,
}

/// Combines the totals of two parts, either of which may have none.
pub(super) fn merge<T: Copy>(
    totals: &mut Option<Vec<T>>,
    others: Option<Vec<T>>,
    combine: impl Fn(T, T) -> T,
) {
    match (totals.as_mut(), others) {
        (Some(totals), Some(others)) => {
            totals.iter_mut().zip(others).for_each(|(a, b)| *a = combine(*a, b))
        }
        (None, others) => *totals = others,
        (_, None) => {}
    }
}

/// The type of a total.
pub(crate) trait LaneTotal: Copy {
    /// Whether to add in lanes. The compiler vectorises a plain loop over integers, and makes a mess of one
    /// with lanes.
    const NEEDS_LANES: bool;
}

impl LaneTotal for f64 {
    const NEEDS_LANES: bool = true;
}

impl LaneTotal for i32 {
    const NEEDS_LANES: bool = false;
}

impl LaneTotal for usize {
    const NEEDS_LANES: bool = false;
}

impl LaneTotal for i64 {
    const NEEDS_LANES: bool = false;
}

impl<T: Copy, A: LaneTotal, L: Fn(T) -> A, C: Fn(A, A) -> A> Kernel<T> for Totals<'_, A, L, C> {
    #[inline(always)]
    fn fold(&mut self, group: usize, values: &[T]) {
        let (blocks, rest) =
            if A::NEEDS_LANES { values.as_chunks::<LANES>() } else { (&[][..], values) };
        let mut lanes = [self.identity; LANES];
        for block in blocks {
            for lane in 0..LANES {
                lanes[lane] = (self.combine)(lanes[lane], (self.lift)(block[lane]));
            }
        }
        let mut total =
            if blocks.is_empty() { self.identity } else { combine_lanes(lanes, &self.combine) };
        for value in rest {
            total = (self.combine)(total, (self.lift)(*value));
        }
        self.totals[group] = (self.combine)(self.totals[group], total);
    }

    #[inline(always)]
    fn spread(&mut self, first_group: usize, values: &[T]) {
        for (total, value) in self.totals[first_group..][..values.len()].iter_mut().zip(values) {
            *total = (self.combine)(*total, (self.lift)(*value));
        }
    }

    /// Many rows are added as one long row, whose parts are combined at the end.
    #[inline(always)]
    fn spread_rows(&mut self, first_group: usize, row_len: usize, mut rows: &[T]) {
        if rows.len() >= 4 * LANES * row_len {
            let mut lanes = vec![self.identity; LANES * row_len];
            let blocks = rows.chunks_exact(lanes.len());
            rows = blocks.remainder();
            for block in blocks {
                for (lane, value) in lanes.iter_mut().zip(block) {
                    *lane = (self.combine)(*lane, (self.lift)(*value));
                }
            }
            for row in lanes.chunks_exact(row_len) {
                for (total, lane) in self.totals[first_group..].iter_mut().zip(row) {
                    *total = (self.combine)(*total, *lane);
                }
            }
        }
        for row in rows.chunks_exact(row_len) {
            self.spread(first_group, row);
        }
    }
}

/// Combines the lanes into one total. If this were inlined, its shape would make the compiler split the
/// caller's lanes into narrow vectors.
#[inline(never)]
pub(crate) fn combine_lanes<A: Copy>(mut lanes: [A; LANES], combine: impl Fn(A, A) -> A) -> A {
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] = combine(lanes[lane], lanes[lane + width]);
        }
    }
    lanes[0]
}

/// Sums of `x - shift` and its square, with a group's first value as its shift.
///
/// The variance is `(squares - sum^2 / count) / (count - 1)`. The shift lies within a few standard
/// deviations of the mean, so nothing cancels, however large the mean is.
#[derive(Clone, Debug)]
pub(crate) struct Moments {
    count: Vec<f64>,
    shift: Vec<f64>,
    sum: Vec<f64>,
    squares: Vec<f64>,
}

impl Moments {
    pub fn new(groups: usize) -> Self {
        let zeros = || vec![0.0; groups];
        Self { count: zeros(), shift: zeros(), sum: zeros(), squares: zeros() }
    }

    pub fn merge(&mut self, other: &Self) {
        for group in (0..self.count.len()).filter(|&group| other.count[group] > 0.0) {
            if self.count[group] == 0.0 {
                self.shift[group] = other.shift[group];
            }
            let (count, sum, step) =
                (other.count[group], other.sum[group], other.shift[group] - self.shift[group]);
            self.count[group] += count;
            self.sum[group] += sum + count * step;
            self.squares[group] += other.squares[group] + step * (2.0 * sum + count * step);
        }
    }

    /// The sum of squared deviations from the mean.
    pub fn deviations(&self, group: usize) -> f64 {
        let deviations =
            self.squares[group] - self.sum[group] * (self.sum[group] / self.count[group]);
        // Unlike `max`, this keeps a NaN.
        if deviations < 0.0 { 0.0 } else { deviations }
    }
}

impl<T: Copy + Into<f64>> Kernel<T> for Moments {
    #[inline(always)]
    fn fold(&mut self, group: usize, values: &[T]) {
        if self.count[group] == 0.0 {
            self.shift[group] = values[0].into();
        }
        let (shift, (blocks, rest)) = (self.shift[group], values.as_chunks::<LANES>());
        let (mut sums, mut squares) = ([0.0; LANES], [0.0; LANES]);
        for block in blocks {
            for lane in 0..LANES {
                let deviation = block[lane].into() - shift;
                sums[lane] += deviation;
                squares[lane] += deviation * deviation;
            }
        }
        let add = |a, b| a + b;
        let (mut sum, mut squares) = if blocks.is_empty() {
            (0.0, 0.0)
        } else {
            (combine_lanes(sums, add), combine_lanes(squares, add))
        };
        for deviation in rest.iter().map(|&value| value.into() - shift) {
            sum += deviation;
            squares += deviation * deviation;
        }
        self.count[group] += values.len() as f64;
        self.sum[group] += sum;
        self.squares[group] += squares;
    }

    #[inline(always)]
    fn spread(&mut self, first_group: usize, values: &[T]) {
        let groups = first_group..first_group + values.len();
        let (count, shift) = (&mut self.count[groups.clone()], &mut self.shift[groups.clone()]);
        let (sum, squares) = (&mut self.sum[groups.clone()], &mut self.squares[groups]);
        for (at, value) in values.iter().map(|&value| value.into()).enumerate() {
            shift[at] = if count[at] == 0.0 { value } else { shift[at] };
            let deviation = value - shift[at];
            count[at] += 1.0;
            sum[at] += deviation;
            squares[at] += deviation * deviation;
        }
    }
}
