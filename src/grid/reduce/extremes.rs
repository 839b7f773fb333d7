//! The least and the greatest value of many groups, held as keys: integers in the order of the values.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{
    ArrowNativeTypeOp, ArrowPrimitiveType, DataType, Int8Type, Int16Type, Int32Type, UInt8Type,
    UInt16Type,
};

use super::kernels::{GroupMap, LaneTotal, Totals, accumulate, are_worth_filling, merge};
use super::numbers::Float;
use super::statistics::Statistic;
use crate::grid::exec::kernels::numbers::filled;

pub(super) struct Extremes<K> {
    least: Option<Vec<K>>,
    greatest: Option<Vec<K>>,
}

impl<K: ArrowNativeTypeOp + LaneTotal + Ord> Extremes<K> {
    /// Starts those of the two that are among the `wanted` statistics.
    pub fn new(wanted: &[Statistic], groups: usize) -> Self {
        let start = |statistic, key| wanted.contains(&statistic).then(|| vec![key; groups]);
        Self {
            least: start(Statistic::Min, K::MAX_TOTAL_ORDER),
            greatest: start(Statistic::Max, K::MIN_TOTAL_ORDER),
        }
    }

    pub fn add<T: Copy>(
        &mut self,
        map: &GroupMap,
        values: &[T],
        nulls: Option<&NullBuffer>,
        lift: impl Fn(T) -> K + Copy,
    ) {
        if let Some(totals) = &mut self.least {
            add_to(
                Totals { totals, identity: K::MAX_TOTAL_ORDER, lift, combine: K::min },
                map,
                values,
                nulls,
            );
        }
        if let Some(totals) = &mut self.greatest {
            add_to(
                Totals { totals, identity: K::MIN_TOTAL_ORDER, lift, combine: K::max },
                map,
                values,
                nulls,
            );
        }
    }

    pub fn merge(&mut self, other: Self) {
        merge(&mut self.least, other.least, K::min);
        merge(&mut self.greatest, other.greatest, K::max);
    }

    /// Each group's key for `Min` or for `Max`.
    pub fn keys(&self, statistic: Statistic) -> impl Iterator<Item = K> {
        let keys = if statistic == Statistic::Min { &self.least } else { &self.greatest };
        keys.as_deref().unwrap_or_default().iter().copied()
    }
}

fn add_to<T: Copy, K: LaneTotal>(
    mut extremes: Totals<K, impl Fn(T) -> K, impl Fn(K, K) -> K>,
    map: &GroupMap,
    values: &[T],
    nulls: Option<&NullBuffer>,
) {
    let Some(nulls) = nulls.filter(are_worth_filling) else {
        return accumulate(&mut extremes, map, values, nulls);
    };
    let Totals { totals, identity, lift, combine } = extremes;
    let keys = filled(values, nulls.inner(), lift, identity);
    accumulate(
        &mut Totals { totals, identity, lift: std::convert::identity, combine },
        map,
        &keys,
        None,
    );
}

impl Extremes<i32> {
    /// Whether the keys of a type fit 32 bits.
    pub fn is_narrow(input: &DataType) -> bool {
        use DataType::{Float32, Int8, Int16, Int32, UInt8, UInt16};
        matches!(input, Float32 | Int8 | Int16 | Int32 | UInt8 | UInt16)
    }

    pub fn add_narrow(&mut self, map: &GroupMap, values: &ArrayRef, nulls: Option<&NullBuffer>) {
        match values.data_type() {
            DataType::Int8 => self.add_integers::<Int8Type>(map, values, nulls),
            DataType::Int16 => self.add_integers::<Int16Type>(map, values, nulls),
            DataType::Int32 => self.add_integers::<Int32Type>(map, values, nulls),
            DataType::UInt8 => self.add_integers::<UInt8Type>(map, values, nulls),
            DataType::UInt16 => self.add_integers::<UInt16Type>(map, values, nulls),
            _ => self.add(map, f32::values(values), nulls, f32::key),
        }
    }

    fn add_integers<T: ArrowPrimitiveType<Native: Into<i32>>>(
        &mut self,
        map: &GroupMap,
        values: &ArrayRef,
        nulls: Option<&NullBuffer>,
    ) {
        self.add(map, &values.as_primitive::<T>().values()[..], nulls, Into::into);
    }
}
