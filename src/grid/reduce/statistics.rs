//! Count, sum, mean, extremes and variance of one input over many groups, with SQL's rules for NULL and
//! NaN.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, Float32Array, Float64Array, Int32Array, Int64Array,
};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

use super::extremes::Extremes;
use super::kernels::{GroupMap, Moments, Totals, accumulate, are_worth_filling, merge};
use super::method::{PassOutcome, Reducer, downcast};
use super::numbers::{Float, NumberKind, left_out, single_of_key, valid_where};
use crate::grid::exec::kernels::numbers::filled;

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
    /// Those of narrow values have narrow keys, so that twice as many fit a vector.
    narrow_extremes: Option<Extremes<i32>>,
    extremes: Extremes<i64>,
    moments: Option<Moments>,
}

impl Statistics {
    pub fn new(input: &DataType, wanted: &[Statistic], groups: usize) -> Self {
        let class = NumberKind::of(input).unwrap_or(NumberKind::Signed);
        let sums = wanted.contains(&Statistic::Sum) || wanted.contains(&Statistic::Mean);
        let is_narrow = Extremes::is_narrow(input);
        Self {
            wanted: wanted.to_vec(),
            class,
            groups,
            nulls: None,
            float_sums: (sums && class == NumberKind::Float).then(|| vec![0.0; groups]),
            integer_sums: (sums && class != NumberKind::Float).then(|| vec![0; groups]),
            narrow_extremes: is_narrow.then(|| Extremes::new(wanted, groups)),
            extremes: Extremes::new(if is_narrow { &[] } else { wanted }, groups),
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
            match nulls.filter(are_worth_filling) {
                Some(nulls) => {
                    let values = filled(values, nulls.inner(), |value| value, T::default());
                    accumulate(&mut sums, map, &values, None);
                }
                None => accumulate(&mut sums, map, values, nulls),
            }
        }
        if let Some(moments) = &mut self.moments {
            accumulate(moments, map, values, nulls);
        }
    }

    fn add_integers(&mut self, map: &GroupMap, bits: &[i64], nulls: Option<&NullBuffer>) {
        if let Some(totals) = &mut self.integer_sums {
            let mut sums = Totals { totals, identity: 0, lift: |n| n, combine: i64::wrapping_add };
            accumulate(&mut sums, map, bits, nulls);
        }
        self.extremes.add(map, bits, nulls, self.class.key());
    }

    fn column(&self, statistic: Statistic, sizes: &[usize]) -> ArrayRef {
        let count =
            |group: usize| sizes[group] - self.nulls.as_ref().map_or(0, |nulls| nulls[group]);
        let valid = |least: usize| match self.nulls {
            None if least == 1 && !sizes.contains(&0) => None,
            _ => valid_where(self.groups, |group| count(group) >= least),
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
            Statistic::Min | Statistic::Max => match &self.narrow_extremes {
                Some(extremes) if self.class != NumberKind::Float => {
                    Arc::new(Int32Array::new(extremes.keys(statistic).collect(), valid(1)))
                }
                Some(extremes) => {
                    let values = extremes.keys(statistic).map(single_of_key);
                    Arc::new(Float32Array::new(values.collect(), valid(1)))
                }
                None => {
                    let bits = self.extremes.keys(statistic).map(self.class.key());
                    self.class.array(bits.collect(), valid(1))
                }
            },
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
            count_nulls(self.nulls.get_or_insert_with(|| vec![0; self.groups]), map, nulls);
        }
        if let Some(extremes) = &mut self.narrow_extremes {
            extremes.add_narrow(map, values, nulls.as_ref());
        }
        match values.data_type() {
            _ if self.wanted.iter().all(|statistic| *statistic == Statistic::Count) => {}
            DataType::Float32 => self.add_floats(map, f32::values(values), nulls.as_ref()),
            DataType::Float64 => {
                self.add_floats(map, f64::values(values), nulls.as_ref());
                self.extremes.add(map, f64::values(values), nulls.as_ref(), f64::key);
            }
            _ if self.narrow_extremes.is_some() && self.integer_sums.is_none() => {}
            _ => self.add_integers(map, &self.class.bits(values)?, nulls.as_ref()),
        }
        Ok(())
    }

    fn merge(&mut self, other: Box<dyn Reducer>) -> Result<()> {
        let other = downcast::<Self>(other)?;
        merge(&mut self.nulls, other.nulls, |a, b| a + b);
        merge(&mut self.float_sums, other.float_sums, |a, b| a + b);
        merge(&mut self.integer_sums, other.integer_sums, i64::wrapping_add);
        self.extremes.merge(other.extremes);
        self.narrow_extremes
            .iter_mut()
            .zip(other.narrow_extremes)
            .for_each(|(extremes, other)| extremes.merge(other));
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

fn count_nulls(counts: &mut [usize], map: &GroupMap, nulls: &NullBuffer) {
    if map.spread || map.row_len < 64 {
        let are_null = filled(&vec![(); nulls.len()], nulls.inner(), |()| 0, 1_u8);
        let mut sums =
            Totals { totals: counts, identity: 0, lift: usize::from, combine: |a, b| a + b };
        return accumulate(&mut sums, map, &are_null, None);
    }
    for (row, group) in map.groups.iter().enumerate() {
        counts[*group] += nulls.slice(row * map.row_len, map.row_len).null_count();
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::compute::cast;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn narrow_keys_give_the_extremes_of_wide_ones() {
        let odd = [f32::NAN, -f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0];
        for seed in 0..100 {
            let random = &mut StdRng::seed_from_u64(seed);
            let value = |_| match random.random_range(0..400) {
                kind @ ..6 => Some(odd[kind]),
                kind => (kind > 80).then(|| random.random_range(-9.0..9.0)),
            };
            let narrow: ArrayRef = Arc::new(Float32Array::from_iter((0..240).map(value)));
            let map = GroupMap { row_len: 80, spread: seed % 2 == 0, groups: vec![0, 0, 1] };
            let mut sizes = vec![0; 81];
            for (group, cell) in
                map.groups.iter().flat_map(|group| (0..80).map(move |cell| (group, cell)))
            {
                sizes[group + cell * usize::from(map.spread)] += 1;
            }
            let [narrow, wide] =
                [narrow.clone(), cast(&narrow, &DataType::Float64).unwrap()].map(|values| {
                    let wanted = [Statistic::Min, Statistic::Max];
                    let mut statistics = Statistics::new(values.data_type(), &wanted, sizes.len());
                    assert_eq!(
                        statistics.narrow_extremes.is_some(),
                        *values.data_type() == DataType::Float32
                    );
                    statistics.update(&map, &[values], None).unwrap();
                    wanted.map(|statistic| {
                        cast(&statistics.column(statistic, &sizes), &DataType::Float64).unwrap()
                    })
                });
            assert_eq!(narrow, wide, "seed {seed}");
        }
    }
}
