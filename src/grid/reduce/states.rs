//! Statistics of one input over many groups, with SQL's rules for NULL and NaN.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use datafusion::common::Result;

use super::kernels::{GroupMap, Kernel, Moments, Totals, accumulate};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    /// Of the values that are not NULL.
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

/// How values are held while they are reduced.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Float,
    Signed,
    Unsigned,
}

impl Class {
    fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Float32 | DataType::Float64 => Some(Self::Float),
            DataType::UInt64 => Some(Self::Unsigned),
            DataType::Timestamp(..) | DataType::Duration(_) => Some(Self::Signed),
            _ => data_type.is_integer().then_some(Self::Signed),
        }
    }

    fn data_type(self) -> DataType {
        match self {
            Self::Float => DataType::Float64,
            Self::Signed => DataType::Int64,
            Self::Unsigned => DataType::UInt64,
        }
    }
}

impl Statistic {
    /// Whether it can be computed here for values of a type.
    pub fn accepts(self, input: &DataType) -> bool {
        match self {
            Self::Count => true,
            Self::Min | Self::Max => Class::of(input).is_some(),
            Self::Sum => input.is_integer() || Class::of(input) == Some(Class::Float),
            _ => Class::of(input) == Some(Class::Float),
        }
    }

    pub fn state_bytes(self) -> usize {
        if matches!(self, Self::Variance { .. } | Self::Deviation { .. }) { 32 } else { 8 }
    }
}

/// Maps a float's bits to an integer of the same order, in which NaN is the largest value, as it is
/// in DataFusion's ungrouped `min` and `max`. The map is its own inverse.
#[inline(always)]
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
}

/// The running state of some statistics of one input.
pub(crate) struct Reducer {
    class: Class,
    groups: usize,
    /// Counted only once there is one.
    nulls: Option<Vec<usize>>,
    float_sums: Option<Vec<f64>>,
    /// These wrap, as DataFusion's do.
    integer_sums: Option<Vec<i64>>,
    least: Option<Vec<i64>>,
    greatest: Option<Vec<i64>>,
    moments: Option<Moments>,
}

impl Reducer {
    pub fn new(input: &DataType, statistics: &[Statistic], groups: usize) -> Self {
        let class = Class::of(input).unwrap_or(Class::Signed);
        let sums = statistics.contains(&Statistic::Sum) || statistics.contains(&Statistic::Mean);
        Self {
            class,
            groups,
            nulls: None,
            float_sums: (sums && class == Class::Float).then(|| vec![0.0; groups]),
            integer_sums: (sums && class != Class::Float).then(|| vec![0; groups]),
            least: statistics.contains(&Statistic::Min).then(|| vec![i64::MAX; groups]),
            greatest: statistics.contains(&Statistic::Max).then(|| vec![i64::MIN; groups]),
            moments: statistics
                .iter()
                .any(|statistic| statistic.state_bytes() > 8)
                .then(|| Moments::new(groups)),
        }
    }

    /// Adds a tile's values. Cells that `mask` leaves out count as NULL.
    pub fn update(
        &mut self,
        rows: &GroupMap,
        values: &ArrayRef,
        mask: Option<&BooleanBuffer>,
    ) -> Result<()> {
        let mask = mask.cloned().map(NullBuffer::new);
        let nulls = NullBuffer::union(values.logical_nulls().as_ref(), mask.as_ref())
            .filter(|nulls| nulls.null_count() > 0);
        if let Some(nulls) = &nulls {
            let mut counter = NullCounter(self.nulls.get_or_insert_with(|| vec![0; self.groups]));
            accumulate(
                &mut counter,
                rows,
                &vec![(); nulls.len()],
                Some(&NullBuffer::new(!nulls.inner())),
            );
        }
        let Self {
            float_sums: None,
            integer_sums: None,
            least: None,
            greatest: None,
            moments: None,
            ..
        } = self
        else {
            return self.reduce(rows, &cast(values, &self.class.data_type())?, nulls.as_ref());
        };
        Ok(())
    }

    fn reduce(
        &mut self,
        rows: &GroupMap,
        values: &ArrayRef,
        nulls: Option<&NullBuffer>,
    ) -> Result<()> {
        let bits: &[i64] = match self.class {
            Class::Float => bytemuck::cast_slice(values.as_primitive::<Float64Type>().values()),
            Class::Signed => values.as_primitive::<Int64Type>().values(),
            Class::Unsigned => bytemuck::cast_slice(values.as_primitive::<UInt64Type>().values()),
        };
        let floats: &[f64] = bytemuck::cast_slice(bits);
        if let Some(totals) = &mut self.float_sums {
            accumulate(
                &mut Totals { totals, identity: 0.0, lift: |x| x, combine: |a, b| a + b },
                rows,
                floats,
                nulls,
            );
        }
        if let Some(totals) = &mut self.integer_sums {
            accumulate(
                &mut Totals { totals, identity: 0, lift: |n| n, combine: i64::wrapping_add },
                rows,
                bits,
                nulls,
            );
        }
        let lift = self.key();
        if let Some(totals) = &mut self.least {
            accumulate(
                &mut Totals { totals, identity: i64::MAX, lift, combine: i64::min },
                rows,
                bits,
                nulls,
            );
        }
        if let Some(totals) = &mut self.greatest {
            accumulate(
                &mut Totals { totals, identity: i64::MIN, lift, combine: i64::max },
                rows,
                bits,
                nulls,
            );
        }
        if let Some(moments) = &mut self.moments {
            accumulate(moments, rows, floats, nulls);
        }
        Ok(())
    }

    /// Between a value's bits and a signed integer of the same order, in either direction.
    fn key(&self) -> impl Fn(i64) -> i64 + Copy + use<> {
        let float_mask = if self.class == Class::Float { -1 } else { 0 };
        let sign = if self.class == Class::Unsigned { i64::MIN } else { 0 };
        move |bits| bits ^ ((ordered(bits) ^ bits) & float_mask) ^ sign
    }

    pub fn merge(&mut self, other: Self) {
        fn merge<T: Copy>(
            ours: &mut Option<Vec<T>>,
            theirs: Option<Vec<T>>,
            combine: impl Fn(T, T) -> T,
        ) {
            match (ours.as_mut(), theirs) {
                (Some(ours), Some(theirs)) => {
                    ours.iter_mut().zip(theirs).for_each(|(a, b)| *a = combine(*a, b))
                }
                (None, theirs) => *ours = theirs,
                (_, None) => {}
            }
        }
        merge(&mut self.nulls, other.nulls, |a, b| a + b);
        merge(&mut self.float_sums, other.float_sums, |a, b| a + b);
        merge(&mut self.integer_sums, other.integer_sums, i64::wrapping_add);
        merge(&mut self.least, other.least, i64::min);
        merge(&mut self.greatest, other.greatest, i64::max);
        self.moments.iter_mut().zip(&other.moments).for_each(|(ours, theirs)| ours.merge(theirs));
    }

    /// One value for each group, given the number of cells in each.
    pub fn finish(
        &self,
        statistic: Statistic,
        sizes: &[usize],
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let count =
            |group: usize| sizes[group] - self.nulls.as_ref().map_or(0, |nulls| nulls[group]);
        let valid = |least: usize| {
            let valid = NullBuffer::new(BooleanBuffer::collect_bool(self.groups, |group| {
                count(group) >= least
            }));
            Some(valid).filter(|valid| valid.null_count() > 0)
        };
        let of_bits = |bits: ScalarBuffer<i64>| -> ArrayRef {
            match self.class {
                Class::Float => Arc::new(Float64Array::new(bits.into_inner().into(), valid(1))),
                Class::Signed => Arc::new(Int64Array::new(bits, valid(1))),
                Class::Unsigned => Arc::new(UInt64Array::new(bits.into_inner().into(), valid(1))),
            }
        };
        let extreme = |keys: &Option<Vec<i64>>| {
            of_bits(keys.iter().flat_map(|keys| keys.iter().copied().map(self.key())).collect())
        };
        let sums = self.float_sums.as_deref().unwrap_or_default();
        let values: ArrayRef = match statistic {
            Statistic::Count => Arc::new(Int64Array::from_iter_values(
                (0..self.groups).map(|group| count(group) as i64),
            )),
            Statistic::Sum => of_bits(
                self.integer_sums
                    .clone()
                    .unwrap_or_else(|| bytemuck::cast_slice(sums).to_vec())
                    .into(),
            ),
            Statistic::Mean => {
                let means = sums.iter().enumerate().map(|(group, sum)| sum / count(group) as f64);
                Arc::new(Float64Array::new(means.collect(), valid(1)))
            }
            Statistic::Min => extreme(&self.least),
            Statistic::Max => extreme(&self.greatest),
            Statistic::Variance { of_sample } | Statistic::Deviation { of_sample } => {
                let lost = usize::from(of_sample);
                let of_group = |group| match (&self.moments, count(group)) {
                    (Some(moments), count @ 2..) => {
                        moments.deviations(group) / (count - lost) as f64
                    }
                    _ => 0.0,
                };
                let is_deviation = matches!(statistic, Statistic::Deviation { .. });
                let values = (0..self.groups)
                    .map(of_group)
                    .map(|variance| if is_deviation { variance.sqrt() } else { variance });
                Arc::new(Float64Array::new(values.collect(), valid(1 + lost)))
            }
        };
        Ok(cast(&values, data_type)?)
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
