//! Correlation, covariance and regression, from the moments of pairs of values.
//!
//! As for a variance, each value is shifted by its group's first, so that nothing cancels.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::bit_iterator::BitSliceIterator;
use datafusion::common::Result;
use multiversion::multiversion;

use super::kernels::{GroupMap, LANES, combine_lanes};
use super::method::{PassOutcome, Reducer, downcast};
use super::numbers::{Float, left_out};

/// A function of the arguments `(y, x)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum PairStatistic {
    Correlation,
    Covariance { of_sample: bool },
    Slope,
    Intercept,
    RSquared,
    Count,
    MeanX,
    MeanY,
    SquaresX,
    SquaresY,
    Products,
}

pub(crate) struct PairMoments {
    wanted: Vec<PairStatistic>,
    count: Vec<f64>,
    /// Each group's shifts of `x` and `y`.
    shifts: [Vec<f64>; 2],
    /// Each group's sums of `x`, `y`, `x^2`, `y^2` and `x y`.
    sums: [Vec<f64>; 5],
}

/// The moments of some of a group's pairs, as [`PairMoments`] keeps them.
pub(crate) struct PairTotals {
    pub count: f64,
    pub shifts: [f64; 2],
    pub sums: [f64; 5],
}

impl PairTotals {
    pub fn of(pairs: impl Iterator<Item = (f64, f64)>) -> Self {
        let mut totals = Self { count: 0.0, shifts: [0.0; 2], sums: [0.0; 5] };
        for (x, y) in pairs {
            if totals.count == 0.0 {
                totals.shifts = [x, y].map(shift_for);
            }
            let terms = terms(x - totals.shifts[0], y - totals.shifts[1]);
            totals.sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            totals.count += 1.0;
        }
        totals
    }
}

#[inline(always)]
fn terms(x: f64, y: f64) -> [f64; 5] {
    [x, y, x * x, y * y, x * y]
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn accumulate<X: Float, Y: Float>(
    pairs: &mut PairMoments,
    map: &GroupMap,
    x: &[X],
    y: &[Y],
    nulls: Option<&NullBuffer>,
) {
    for (row, &group) in map.groups.iter().enumerate() {
        let start = row * map.row_len;
        let Some(nulls) = nulls else {
            pairs.add(map, group, 0..map.row_len, &x[start..], &y[start..]);
            continue;
        };
        for (first, end) in
            BitSliceIterator::new(nulls.validity(), nulls.offset() + start, map.row_len)
        {
            pairs.add(map, group, first..end, &x[start..], &y[start..]);
        }
    }
}

impl PairMoments {
    pub fn new(wanted: &[PairStatistic], groups: usize) -> Self {
        let zeros = |_| vec![0.0; groups];
        Self {
            wanted: wanted.to_vec(),
            count: zeros(0),
            shifts: std::array::from_fn(zeros),
            sums: std::array::from_fn(zeros),
        }
    }

    /// Adds some cells of a row that begins in `group`.
    #[inline(always)]
    fn add<X: Float, Y: Float>(
        &mut self,
        map: &GroupMap,
        group: usize,
        cells: Range<usize>,
        x: &[X],
        y: &[Y],
    ) {
        let (x, y) = (&x[cells.clone()], &y[cells.clone()]);
        if map.spread { self.spread(group + cells.start, x, y) } else { self.fold(group, x, y) }
    }

    #[inline(always)]
    fn fold<X: Float, Y: Float>(&mut self, group: usize, x: &[X], y: &[Y]) {
        if self.count[group] == 0.0 {
            (self.shifts[0][group], self.shifts[1][group]) = (shift_for(x[0]), shift_for(y[0]));
        }
        let (x0, y0) = (self.shifts[0][group], self.shifts[1][group]);
        let ((xs, x_rest), (ys, y_rest)) = (x.as_chunks::<LANES>(), y.as_chunks::<LANES>());
        let mut totals = [0.0; 5];
        if !xs.is_empty() {
            let mut lanes = [[0.0; LANES]; 5];
            for (x, y) in xs.iter().zip(ys) {
                for lane in 0..LANES {
                    let terms = terms(x[lane].into() - x0, y[lane].into() - y0);
                    lanes.iter_mut().zip(terms).for_each(|(sums, term)| sums[lane] += term);
                }
            }
            totals = lanes.map(|sums| combine_lanes(sums, |a, b| a + b));
        }
        for (&x, &y) in x_rest.iter().zip(y_rest) {
            totals
                .iter_mut()
                .zip(terms(x.into() - x0, y.into() - y0))
                .for_each(|(total, term)| *total += term);
        }
        self.sums.iter_mut().zip(totals).for_each(|(sums, total)| sums[group] += total);
        self.count[group] += x.len() as f64;
    }

    /// Adds each pair to the next of consecutive groups. It takes two loops, since the compiler vectorises
    /// none that writes to all these slices.
    #[inline(always)]
    fn spread<X: Float, Y: Float>(&mut self, first: usize, x: &[X], y: &[Y]) {
        let (len, y) = (x.len(), &y[..x.len()]);
        let count = &mut self.count[first..][..len];
        let [x0, y0] = self.shifts.each_mut().map(|shifts| &mut shifts[first..][..len]);
        let [sx, sy, sxx, syy, sxy] = self.sums.each_mut().map(|sums| &mut sums[first..][..len]);
        shift_if_first(count, x0, y0, x, y);
        add_terms(sx, sy, sxx, syy, sxy, (x, x0), (y, y0));
    }

    pub fn add_totals(&mut self, group: usize, PairTotals { count: n, shifts, sums }: PairTotals) {
        if n == 0.0 {
            return;
        }
        if self.count[group] == 0.0 {
            (0..2).for_each(|at| self.shifts[at][group] = shifts[at]);
        }
        let [dx, dy] = [0, 1].map(|at| shifts[at] - self.shifts[at][group]);
        let [sx, sy, sxx, syy, sxy] = sums;
        let moved = [
            sx + n * dx,
            sy + n * dy,
            sxx + dx * (2.0 * sx + n * dx),
            syy + dy * (2.0 * sy + n * dy),
            sxy + dx * sy + dy * (sx + n * dx),
        ];
        self.sums.iter_mut().zip(moved).for_each(|(sums, sum)| sums[group] += sum);
        self.count[group] += n;
    }

    pub fn column(&self, function: PairStatistic) -> ArrayRef {
        Arc::new(Float64Array::from_iter(
            (0..self.count.len()).map(|group| self.value(function, group)),
        ))
    }

    fn value(&self, function: PairStatistic, group: usize) -> Option<f64> {
        let (n, [sx, sy, sxx, syy, sxy]) =
            (self.count[group], self.sums.each_ref().map(|sums| sums[group]));
        let (mean_x, mean_y) = (self.shifts[0][group] + sx / n, self.shifts[1][group] + sy / n);
        // Unlike `max`, this keeps a NaN.
        let positive = |squares: f64| if squares < 0.0 { 0.0 } else { squares };
        let (xx, yy, xy) =
            (positive(sxx - sx * (sx / n)), positive(syy - sy * (sy / n)), sxy - sx * (sy / n));
        let has_slope = n > 1.0 && xx != 0.0;
        match function {
            PairStatistic::Count => Some(n),
            _ if n == 0.0 => None,
            PairStatistic::Correlation if !(mean_x + mean_y).is_finite() => Some(f64::NAN),
            PairStatistic::Correlation => {
                (has_slope && yy != 0.0).then(|| xy / xx.sqrt() / yy.sqrt())
            }
            PairStatistic::Covariance { of_sample } => {
                Some(n - f64::from(of_sample)).filter(|n| *n > 0.0).map(|n| xy / n)
            }
            PairStatistic::Slope => has_slope.then(|| xy / xx),
            PairStatistic::Intercept => has_slope.then(|| mean_y - xy / xx * mean_x),
            PairStatistic::RSquared => (has_slope && yy != 0.0).then(|| xy / xx * (xy / yy)),
            PairStatistic::MeanX => Some(mean_x),
            PairStatistic::MeanY => Some(mean_y),
            PairStatistic::SquaresX => Some(xx),
            PairStatistic::SquaresY => Some(yy),
            PairStatistic::Products => Some(xy),
        }
    }
}

/// The shift for a group's first value. One that is not finite would spoil the mean.
#[inline(always)]
fn shift_for(value: impl Into<f64>) -> f64 {
    let value = value.into();
    if value.is_finite() { value } else { 0.0 }
}

#[inline(always)]
fn shift_if_first<X: Float, Y: Float>(
    count: &mut [f64],
    x0: &mut [f64],
    y0: &mut [f64],
    x: &[X],
    y: &[Y],
) {
    for at in 0..count.len() {
        x0[at] = if count[at] == 0.0 { shift_for(x[at]) } else { x0[at] };
        y0[at] = if count[at] == 0.0 { shift_for(y[at]) } else { y0[at] };
        count[at] += 1.0;
    }
}

/// Adds each pair's terms. The sums are separate arguments, so that the compiler knows that they do not
/// overlap.
#[inline(always)]
fn add_terms<X: Float, Y: Float>(
    sx: &mut [f64],
    sy: &mut [f64],
    sxx: &mut [f64],
    syy: &mut [f64],
    sxy: &mut [f64],
    (x, x0): (&[X], &[f64]),
    (y, y0): (&[Y], &[f64]),
) {
    for at in 0..sx.len() {
        let [a, b, aa, bb, ab] = terms(x[at].into() - x0[at], y[at].into() - y0[at]);
        sx[at] += a;
        sy[at] += b;
        sxx[at] += aa;
        syy[at] += bb;
        sxy[at] += ab;
    }
}

impl Reducer for PairMoments {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let (y, x, nulls) = (&arguments[0], &arguments[1], left_out(arguments, mask));
        let nulls = nulls.as_ref();
        match [x, y].map(|argument| *argument.data_type() == DataType::Float32) {
            [true, true] => accumulate(self, map, f32::values(x), f32::values(y), nulls),
            [true, false] => accumulate(self, map, f32::values(x), f64::values(y), nulls),
            [false, true] => accumulate(self, map, f64::values(x), f32::values(y), nulls),
            [false, false] => accumulate(self, map, f64::values(x), f64::values(y), nulls),
        }
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let other = downcast::<Self>(other)?;
        for (group, count) in other.count.iter().copied().enumerate() {
            let shifts = other.shifts.each_ref().map(|shifts| shifts[group]);
            let sums = other.sums.each_ref().map(|sums| sums[group]);
            self.add_totals(group, PairTotals { count, shifts, sums });
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &[usize]) -> Result<PassOutcome> {
        Ok(PassOutcome::Done(self.wanted.iter().map(|function| self.column(*function)).collect()))
    }
}
