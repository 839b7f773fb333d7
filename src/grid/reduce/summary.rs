//! The totals that a window's frames add up, for each statistic and type.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float32Array, Float64Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::{ArrowNativeTypeOp, DataType};
use datafusion::common::Result;
use multiversion::multiversion;

use super::Statistic;
use super::numbers::{Float, NumberKind, map_floats, single_of_key};
use super::queue::{Spread, Total};

/// A statistic, and how its values are held.
#[derive(Clone, Copy)]
pub(crate) struct Setup {
    pub statistic: Statistic,
    class: NumberKind,
}

/// Something that can be made for any type of total.
pub(crate) trait Start {
    type Started;

    fn start<T: Summary>(self, setup: Setup) -> Self::Started;
}

/// Starts with the type of total that suits a statistic of some values.
pub(crate) fn start<S: Start>(statistic: Statistic, input: &DataType, maker: S) -> S::Started {
    let class = NumberKind::of(input).unwrap_or(NumberKind::Signed);
    let setup = Setup { statistic, class };
    match statistic {
        Statistic::Count => maker.start::<i64>(Setup { class: NumberKind::Signed, ..setup }),
        Statistic::Sum if class != NumberKind::Float => maker.start::<i64>(setup),
        Statistic::Sum | Statistic::Mean => maker.start::<f64>(setup),
        Statistic::Min | Statistic::Max if *input == DataType::Float32 => {
            maker.start::<Greatest<i32>>(setup)
        }
        Statistic::Min | Statistic::Max => maker.start::<Greatest<i64>>(setup),
        Statistic::Variance { .. } | Statistic::Deviation { .. } => maker.start::<Spread>(setup),
    }
}

impl Setup {
    /// The bits to flip in each key: a minimum is the maximum of inverted keys.
    fn flip(self) -> i64 {
        -i64::from(self.statistic == Statistic::Min)
    }
}

/// A total that values are turned into, and that a statistic is made of.
pub(crate) trait Summary: Total {
    fn of(values: &ArrayRef, setup: Setup) -> Result<Vec<Self>>;
    fn to_array(totals: Vec<Self>, nulls: Option<NullBuffer>, setup: Setup) -> ArrayRef;

    /// Turns sums into means.
    fn divide(_sums: &mut [Self], _counts: Counts) {}
}

/// The number of values that are not NULL, in a frame of each lane.
#[derive(Clone, Copy)]
pub(crate) enum Counts<'a> {
    Same(u32),
    Each(&'a [u32]),
}

#[multiversion(targets("x86_64+avx2"))]
fn divide(sums: &mut [f64], counts: Counts<'_>) {
    match counts {
        Counts::Same(count) => {
            for sum in sums {
                *sum /= f64::from(count);
            }
        }
        Counts::Each(counts) => {
            for (sum, count) in sums.iter_mut().zip(counts) {
                *sum /= f64::from(count.cast_signed());
            }
        }
    }
}

impl Summary for i64 {
    fn of(values: &ArrayRef, setup: Setup) -> Result<Vec<Self>> {
        Ok(match setup.statistic {
            Statistic::Count => vec![1; values.len()],
            _ => setup.class.bits(values)?.to_vec(),
        })
    }

    fn to_array(sums: Vec<Self>, nulls: Option<NullBuffer>, setup: Setup) -> ArrayRef {
        setup.class.array(sums.into(), nulls)
    }
}

impl Summary for f64 {
    fn of(values: &ArrayRef, _: Setup) -> Result<Vec<Self>> {
        Ok(map_floats(values, |value| value))
    }

    fn to_array(sums: Vec<Self>, nulls: Option<NullBuffer>, _: Setup) -> ArrayRef {
        Arc::new(Float64Array::new(sums.into(), nulls))
    }

    fn divide(sums: &mut [Self], counts: Counts) {
        divide(sums, counts);
    }
}

/// The greatest of some keys. Those of `f32` take half the room.
#[derive(Clone, Copy)]
struct Greatest<K>(K);

impl<K: ArrowNativeTypeOp + Ord> Total for Greatest<K> {
    const NONE: Self = Self(K::MIN_TOTAL_ORDER);

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

impl Summary for Greatest<i64> {
    fn of(values: &ArrayRef, setup: Setup) -> Result<Vec<Self>> {
        let (key, flip) = (setup.class.key(), setup.flip());
        Ok(setup.class.bits(values)?.iter().map(|bits| Self(key(*bits) ^ flip)).collect())
    }

    fn to_array(keys: Vec<Self>, nulls: Option<NullBuffer>, setup: Setup) -> ArrayRef {
        let (bits, flip) = (setup.class.key(), setup.flip());
        setup
            .class
            .array(Vec::from_iter(keys.into_iter().map(|key| bits(key.0 ^ flip))).into(), nulls)
    }
}

impl Summary for Greatest<i32> {
    fn of(values: &ArrayRef, setup: Setup) -> Result<Vec<Self>> {
        let flip = setup.flip() as i32;
        Ok(f32::values(values).iter().map(|value| Self(value.key() ^ flip)).collect())
    }

    fn to_array(keys: Vec<Self>, nulls: Option<NullBuffer>, setup: Setup) -> ArrayRef {
        let flip = setup.flip() as i32;
        let values = Vec::from_iter(keys.into_iter().map(|key| single_of_key(key.0 ^ flip)));
        Arc::new(Float32Array::new(values.into(), nulls))
    }
}

impl Summary for Spread {
    fn of(values: &ArrayRef, _: Setup) -> Result<Vec<Self>> {
        Ok(map_floats(values, Self::of_one))
    }

    fn to_array(totals: Vec<Self>, nulls: Option<NullBuffer>, setup: Setup) -> ArrayRef {
        let values = totals
            .iter()
            .map(|total| setup.statistic.of_squares(total.squares, total.count as usize));
        Arc::new(Float64Array::new(values.collect(), nulls))
    }
}
