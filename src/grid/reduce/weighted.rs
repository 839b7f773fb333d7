//! The totals behind weighted statistics, which are those of xarray's `weighted`.
//!
//! The mean is `sum(w x) / sum(w)`, the variance `sum(w (x - mean)^2) / sum(w)`, and the correlation
//! `sum(w dx dy) / sqrt(sum(w dx^2) sum(w dy^2))`. A row counts only if it has all values and a positive weight.

use std::f32::consts::FRAC_PI_2;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use datafusion::common::{Result, exec_err};
use multiversion::multiversion;

use super::kernels::{LANES, combine_lanes};
use super::queue::Total;

/// A negative weight counts as 0 if it is less than this part of the largest.
const NEGLIGIBLE: f64 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum WeightedStatistic {
    Mean,
    Deviation,
    Correlation,
}

impl WeightedStatistic {
    pub const ALL: [Self; 3] = [Self::Mean, Self::Deviation, Self::Correlation];

    pub fn name(self) -> &'static str {
        match self {
            Self::Mean => "weighted_avg",
            Self::Deviation => "weighted_stddev",
            Self::Correlation => "weighted_corr",
        }
    }
}

/// Some rows. Without a second value, `y` is `x`. A row that does not count has the weight 0.
#[derive(Clone, Copy)]
pub(crate) struct WeightedRows<'a> {
    pub x: &'a [f64],
    pub y: &'a [f64],
    pub weights: &'a [f64],
}

impl WeightedRows<'_> {
    pub fn at(self, rows: Range<usize>) -> Self {
        Self { x: &self.x[rows.clone()], y: &self.y[rows.clone()], weights: &self.weights[rows] }
    }

    /// Each row as `[x, y, weight]`.
    pub fn iter(self) -> impl Iterator<Item = [f64; 3]> {
        self.x.iter().zip(self.y).zip(self.weights).map(|((x, y), weight)| [*x, *y, *weight])
    }

    /// Adds up some terms of each row that counts. A weight of NaN counts, and spoils the sums.
    #[inline(always)]
    fn sums<const N: usize>(self, terms: impl Fn([f64; 3]) -> [f64; N]) -> [f64; N] {
        let counted = |row: [f64; 3]| terms(row).map(|term| if row[2] <= 0.0 { 0.0 } else { term });
        let [x, y, weights] = [self.x, self.y, self.weights].map(|all| all.as_chunks::<LANES>().0);
        let mut lanes = [[0.0; LANES]; N];
        for ((x, y), weights) in x.iter().zip(y).zip(weights) {
            for lane in 0..LANES {
                let terms = counted([x[lane], y[lane], weights[lane]]);
                lanes.iter_mut().zip(terms).for_each(|(sums, term)| sums[lane] += term);
            }
        }
        let mut sums = lanes.map(|sums| combine_lanes(sums, |a, b| a + b));
        for row in self.at(x.len() * LANES..self.x.len()).iter() {
            sums.iter_mut().zip(counted(row)).for_each(|(sum, term)| *sum += term);
        }
        sums
    }
}

/// What a weighted statistic needs to know of some rows.
pub(crate) trait WeightedTotal: Total + Pod + std::fmt::Debug {
    fn of_row(row: [f64; 3]) -> Self;

    /// The total of many rows, in vector instructions.
    fn of_rows(rows: WeightedRows) -> Self;

    fn result(self, statistic: WeightedStatistic) -> Result<Option<f64>>;
}

/// The sum and the extremes of some weights.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Weights {
    sum: f64,
    least: f64,
    greatest: f64,
}

impl Weights {
    const NONE: Self = Self { sum: 0.0, least: 0.0, greatest: 0.0 };

    #[inline(always)]
    fn of_one(weight: f64) -> Self {
        Self { sum: if weight <= 0.0 { 0.0 } else { weight }, least: weight, greatest: weight }
    }

    /// The extremes of many weights, whose sum is known.
    #[inline(always)]
    fn of_many(weights: &[f64], sum: f64) -> Self {
        // As integers, floats of one sign have the order of their sizes.
        let bits = weights.iter().map(|weight| weight.to_bits());
        let greatest = bits.clone().fold(0, |most, bits| bits.cast_signed().max(most));
        let least = bits.fold(0, u64::max);
        Self {
            sum,
            least: f64::from_bits(least).min(0.0),
            greatest: f64::from_bits(greatest.cast_unsigned()),
        }
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self {
            sum: self.sum + other.sum,
            least: if other.least < self.least { other.least } else { self.least },
            greatest: if other.greatest > self.greatest { other.greatest } else { self.greatest },
        }
    }

    /// The sum, or `None` if no row counts. The cosine of a `Float32` pole is let pass whatever the other weights
    /// are, since a group may lie at the pole.
    fn checked_sum(self, statistic: WeightedStatistic) -> Result<Option<f64>> {
        let is_pole = self.least as f32 == FRAC_PI_2.cos();
        if self.least < 0.0 && -self.least >= NEGLIGIBLE * self.greatest && !is_pole {
            let (function, weight) = (statistic.name(), self.least);
            return exec_err!(
                "{function}: the weight {weight} is negative. The cosine of a latitude in degrees is cos(radians(..))"
            );
        }
        Ok((self.sum != 0.0).then_some(self.sum))
    }
}

/// The total for a mean.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WeightedSum {
    weights: Weights,
    sum: f64,
}

impl Total for WeightedSum {
    const NONE: Self = Self { weights: Weights::NONE, sum: 0.0 };

    #[inline(always)]
    fn and(self, later: Self) -> Self {
        Self { weights: self.weights.and(later.weights), sum: self.sum + later.sum }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn weighted_sum(rows: WeightedRows<'_>) -> WeightedSum {
    let [weight, sum] = rows.sums(|[x, _, weight]| [weight, weight * x]);
    WeightedSum { weights: Weights::of_many(rows.weights, weight), sum }
}

impl WeightedTotal for WeightedSum {
    #[inline(always)]
    fn of_row([x, _, weight]: [f64; 3]) -> Self {
        Self { weights: Weights::of_one(weight), sum: if weight <= 0.0 { 0.0 } else { weight * x } }
    }

    fn of_rows(rows: WeightedRows) -> Self {
        weighted_sum(rows)
    }

    fn result(self, statistic: WeightedStatistic) -> Result<Option<f64>> {
        Ok(self.weights.checked_sum(statistic)?.map(|weight| self.sum / weight))
    }
}

/// The total for a deviation or a correlation. It keeps distances from the means, so that nothing cancels.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct WeightedMoments {
    weights: Weights,
    means: [f64; 2],
    /// The weighted sums of `dx^2`, `dy^2` and `dx dy`.
    products: [f64; 3],
}

#[inline(always)]
fn products(dx: f64, dy: f64, weight: f64) -> [f64; 3] {
    [weight * dx * dx, weight * dy * dy, weight * dx * dy]
}

impl Total for WeightedMoments {
    const NONE: Self = Self { weights: Weights::NONE, means: [0.0; 2], products: [0.0; 3] };

    /// Chan, Golub and LeVeque's pairwise update.
    #[inline(always)]
    fn and(self, later: Self) -> Self {
        let weights = self.weights.and(later.weights);
        if self.weights.sum == 0.0 || later.weights.sum == 0.0 {
            return Self { weights, ..if later.weights.sum == 0.0 { self } else { later } };
        }
        let share = later.weights.sum / weights.sum;
        let distances = [0, 1].map(|at| later.means[at] - self.means[at]);
        let between = products(distances[0], distances[1], self.weights.sum * share);
        Self {
            weights,
            means: [0, 1].map(|at| self.means[at] + distances[at] * share),
            products: [0, 1, 2].map(|at| self.products[at] + later.products[at] + between[at]),
        }
    }
}

/// The means are taken from a value that counts, so that those of equal values are exact.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn weighted_moments(rows: WeightedRows<'_>) -> WeightedMoments {
    let [x0, y0, _] = rows.iter().find(|row| row[2] > 0.0).unwrap_or_default();
    let [weight, dx, dy] =
        rows.sums(|[x, y, weight]| [weight, weight * (x - x0), weight * (y - y0)]);
    let means = [x0 + dx / weight, y0 + dy / weight];
    WeightedMoments {
        weights: Weights::of_many(rows.weights, weight),
        products: rows.sums(|[x, y, weight]| products(x - means[0], y - means[1], weight)),
        means,
    }
}

impl WeightedTotal for WeightedMoments {
    #[inline(always)]
    fn of_row([x, y, weight]: [f64; 3]) -> Self {
        let square = if x.is_finite() && y.is_finite() { 0.0 } else { f64::NAN };
        Self { weights: Weights::of_one(weight), means: [x, y], products: [square; 3] }
    }

    fn of_rows(rows: WeightedRows) -> Self {
        weighted_moments(rows)
    }

    fn result(self, statistic: WeightedStatistic) -> Result<Option<f64>> {
        let (weight, [xx, yy, xy]) = (self.weights.checked_sum(statistic)?, self.products);
        Ok(weight.and_then(|weight| match statistic {
            _ if weight.is_nan() => Some(f64::NAN),
            WeightedStatistic::Correlation => {
                (xx != 0.0 && yy != 0.0).then(|| xy / xx.sqrt() / yy.sqrt())
            }
            _ => Some((xx / weight).sqrt()),
        }))
    }
}
