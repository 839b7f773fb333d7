//! Count, sum, mean, extremes and variance of one input over many groups, with SQL's rules for NULL and
//! NaN.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float64Array, Int64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::kernels::{GroupMap, Kernel, Moments, Totals, accumulate};
use super::method::{PassOutcome, Reducer, downcast};
use super::numbers::{Float, NumberKind, left_out, valid_where};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    /// The number of values that are not NULL.
    Count,
    Sum,
    Mean,
    Min,
    Max,
    Variance {
        of_sample: bool,
    },
    Deviation {
        of_sample: bool,
    },
}

impl Statistic {
    /// Whether a kernel computes this statistic for values of a type.
    pub fn accepts(self, input: &DataType) -> bool {
        match self {
            Self::Count => true,
            Self::Min | Self::Max => NumberKind::of(input).is_some(),
            Self::Sum => input.is_integer() || NumberKind::of(input) == Some(NumberKind::Float),
            _ => NumberKind::of(input) == Some(NumberKind::Float),
        }
    }

    /// The fewest values for which the statistic is not NULL.
    pub fn least_count(self) -> usize {
        match self {
            Self::Count => 0,
            Self::Variance { of_sample: true } | Self::Deviation { of_sample: true } => 2,
            _ => 1,
        }
    }

    /// A variance or a deviation, from the squared distances of some values from their mean.
    pub fn of_squares(self, squares: f64, count: usize) -> f64 {
        let variance =
            if count < 2 { 0.0 } else { squares / (count + 1 - self.least_count()) as f64 };
        if let Self::Deviation { .. } = self { variance.sqrt() } else { variance }
    }

    pub fn state_bytes(self) -> usize {
        if matches!(self, Self::Variance { .. } | Self::Deviation { .. }) { 32 } else { 8 }
    }
}

pub(super) struct Statistics {
    wanted: Vec<Statistic>,
    class: NumberKind,
    groups: usize,
    /// The NULLs in each group, which are counted only once there is one.
    nulls: Option<Vec<usize>>,
    float_sums: Option<Vec<f64>>,
    /// The sums of integers, which wrap as DataFusion's do.
    integer_sums: Option<Vec<i64>>,
    /// Each group's minimum and maximum, as keys.
    least: Option<Vec<i64>>,
    greatest: Option<Vec<i64>>,
    moments: Option<Moments>,
}

impl Statistics {
    pub fn new(input: &DataType, wanted: &[Statistic], groups: usize) -> Self {
        let class = NumberKind::of(input).unwrap_or(NumberKind::Signed);
        let sums = wanted.contains(&Statistic::Sum) || wanted.contains(&Statistic::Mean);
        Self {
            wanted: wanted.to_vec(),
            class,
            groups,
            nulls: None,
            float_sums: (sums && class == NumberKind::Float).then(|| vec![0.0; groups]),
            integer_sums: (sums && class != NumberKind::Float).then(|| vec![0; groups]),
            least: wanted.contains(&Statistic::Min).then(|| vec![i64::MAX; groups]),
            greatest: wanted.contains(&Statistic::Max).then(|| vec![i64::MIN; groups]),
            moments: wanted
                .iter()
                .any(|statistic| statistic.state_bytes() > 8)
                .then(|| Moments::new(groups)),
        }
    }

    /// Adds floats. An `f32` is widened as it is added, and not in a copy.
    fn add_floats<T: Float>(&mut self, map: &GroupMap, values: &[T], nulls: Option<&NullBuffer>) {
        if let Some(totals) = &mut self.float_sums {
            let mut sums = Totals { totals, identity: 0.0, lift: T::into, combine: |a, b| a + b };
            accumulate(&mut sums, map, values, nulls);
        }
        if let Some(moments) = &mut self.moments {
            accumulate(moments, map, values, nulls);
        }
        self.add_extremes(map, values, nulls, |value: T| f64::key(value.into()));
    }

    fn add_integers(&mut self, map: &GroupMap, bits: &[i64], nulls: Option<&NullBuffer>) {
        if let Some(totals) = &mut self.integer_sums {
            let mut sums = Totals { totals, identity: 0, lift: |n| n, combine: i64::wrapping_add };
            accumulate(&mut sums, map, bits, nulls);
        }
        self.add_extremes(map, bits, nulls, self.class.key());
    }

    fn add_extremes<T: Copy>(
        &mut self,
        map: &GroupMap,
        values: &[T],
        nulls: Option<&NullBuffer>,
        lift: impl Fn(T) -> i64 + Copy,
    ) {
        if let Some(totals) = &mut self.least {
            let mut least = Totals { totals, identity: i64::MAX, lift, combine: i64::min };
            accumulate(&mut least, map, values, nulls);
        }
        if let Some(totals) = &mut self.greatest {
            let mut greatest = Totals { totals, identity: i64::MIN, lift, combine: i64::max };
            accumulate(&mut greatest, map, values, nulls);
        }
    }

    fn column(&self, statistic: Statistic, sizes: &[usize]) -> ArrayRef {
        let count =
            |group: usize| sizes[group] - self.nulls.as_ref().map_or(0, |nulls| nulls[group]);
        let valid = |least: usize| valid_where(self.groups, |group| count(group) >= least);
        let extreme = |keys: &Option<Vec<i64>>| {
            let keys = keys.as_deref().unwrap_or_default().iter().copied();
            self.class.array(keys.map(self.class.key()).collect(), valid(1))
        };
        let sums = self.float_sums.as_deref().unwrap_or_default();
        match statistic {
            Statistic::Count => Arc::new(Int64Array::from_iter_values(
                (0..self.groups).map(|group| count(group) as i64),
            )),
            Statistic::Sum => {
                let bits = self.integer_sums.as_deref().unwrap_or(bytemuck::cast_slice(sums));
                self.class.array(bits.to_vec().into(), valid(1))
            }
            Statistic::Mean => {
                let means = sums.iter().enumerate().map(|(group, sum)| sum / count(group) as f64);
                Arc::new(Float64Array::new(means.collect(), valid(1)))
            }
            Statistic::Min => extreme(&self.least),
            Statistic::Max => extreme(&self.greatest),
            Statistic::Variance { .. } | Statistic::Deviation { .. } => {
                let squares =
                    |group| self.moments.as_ref().map_or(0.0, |moments| moments.deviations(group));
                let values = (0..self.groups)
                    .map(|group| statistic.of_squares(squares(group), count(group)));
                Arc::new(Float64Array::new(values.collect(), valid(statistic.least_count())))
            }
        }
    }
}

impl Reducer for Statistics {
    fn update(
        &mut self,
        map: &GroupMap,
        arguments: &[ArrayRef],
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let (values, nulls) = (&arguments[0], left_out(arguments, mask));
        if let Some(nulls) = &nulls {
            let mut counter = NullCounter(self.nulls.get_or_insert_with(|| vec![0; self.groups]));
            accumulate(
                &mut counter,
                map,
                &vec![(); nulls.len()],
                Some(&NullBuffer::new(!nulls.inner())),
            );
        }
        match values.data_type() {
            _ if self.wanted.iter().all(|statistic| *statistic == Statistic::Count) => {}
            DataType::Float32 => self.add_floats(map, f32::values(values), nulls.as_ref()),
            DataType::Float64 => self.add_floats(map, f64::values(values), nulls.as_ref()),
            _ => self.add_integers(map, &self.class.bits(values)?, nulls.as_ref()),
        }
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let other = downcast::<Self>(other)?;
        merge(&mut self.nulls, other.nulls, |a, b| a + b);
        merge(&mut self.float_sums, other.float_sums, |a, b| a + b);
        merge(&mut self.integer_sums, other.integer_sums, i64::wrapping_add);
        merge(&mut self.least, other.least, i64::min);
        merge(&mut self.greatest, other.greatest, i64::max);
        self.moments
            .iter_mut()
            .zip(&other.moments)
            .for_each(|(moments, other)| moments.merge(other));
        Ok(())
    }

    fn finish(self: Box<Self>, sizes: &[usize]) -> Result<PassOutcome> {
        Ok(PassOutcome::Done(
            self.wanted.iter().map(|statistic| self.column(*statistic, sizes)).collect(),
        ))
    }
}

fn merge<T: Copy>(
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

/// Counts the cells that it is shown.
struct NullCounter<'a>(&'a mut [usize]);

impl Kernel<()> for NullCounter<'_> {
    #[inline(always)]
    fn fold(&mut self, group: usize, cells: &[()]) {
        self.0[group] += cells.len();
    }

    #[inline(always)]
    fn spread(&mut self, first_group: usize, cells: &[()]) {
        self.0[first_group..][..cells.len()].iter_mut().for_each(|count| *count += 1);
    }
}
