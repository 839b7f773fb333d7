//! How the kernels see a column: as floats or as integers, and as keys that sort like its values.

use std::fmt::Debug;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, UInt64Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    ArrowNativeType, DataType, Float32Type, Float64Type, Int64Type, UInt64Type,
};
use datafusion::common::Result;
use multiversion::multiversion;

/// `f32` or `f64`. A value's *key* is an integer of the same order, in which NaN lies beyond infinity, as
/// it does in DataFusion's sorts.
pub(crate) trait Float: ArrowNativeType + Into<f64> {
    type Key: Copy + Debug + Ord + Into<i64> + Send + Sync;
    const KEY_BITS: u32;

    /// The values of an array of this type.
    fn values(array: &ArrayRef) -> &[Self];
    fn key(self) -> Self::Key;
    fn of_key(key: i64) -> f64;
}

impl Float for f32 {
    type Key = i32;
    const KEY_BITS: u32 = 32;

    fn values(array: &ArrayRef) -> &[Self] {
        array.as_primitive::<Float32Type>().values()
    }

    #[inline(always)]
    fn key(self) -> i32 {
        let bits = self.to_bits().cast_signed();
        bits ^ ((bits >> 31).cast_unsigned() >> 1).cast_signed()
    }

    fn of_key(key: i64) -> f64 {
        single_of_key(key as i32).into()
    }
}

#[inline(always)]
pub(crate) fn single_of_key(key: i32) -> f32 {
    f32::from_bits(f32::from_bits(key.cast_unsigned()).key().cast_unsigned())
}

impl Float for f64 {
    type Key = i64;
    const KEY_BITS: u32 = 64;

    fn values(array: &ArrayRef) -> &[Self] {
        array.as_primitive::<Float64Type>().values()
    }

    #[inline(always)]
    fn key(self) -> i64 {
        let bits = self.to_bits().cast_signed();
        bits ^ ((bits >> 63).cast_unsigned() >> 1).cast_signed()
    }

    fn of_key(key: i64) -> f64 {
        Self::from_bits(Self::from_bits(key.cast_unsigned()).key().cast_unsigned())
    }
}

/// Applies `lift` to each of some floats, widened to `f64`.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn map_floats<T>(values: &ArrayRef, lift: impl Fn(f64) -> T) -> Vec<T> {
    match values.data_type() {
        DataType::Float32 => {
            f32::values(values).iter().map(|value| lift((*value).into())).collect()
        }
        _ => f64::values(values).iter().map(|value| lift(*value)).collect(),
    }
}

/// How values are held while they are reduced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NumberKind {
    Float,
    Signed,
    Unsigned,
}

impl NumberKind {
    pub fn of(data_type: &DataType) -> Option<Self> {
        match data_type {
            DataType::Float32 | DataType::Float64 => Some(Self::Float),
            DataType::UInt64 => Some(Self::Unsigned),
            DataType::Timestamp(..) | DataType::Duration(_) => Some(Self::Signed),
            _ => data_type.is_integer().then_some(Self::Signed),
        }
    }

    /// The bits of each value, widened to the 64-bit type of this kind.
    pub fn bits(self, values: &ArrayRef) -> Result<ScalarBuffer<i64>> {
        let buffer = match self {
            Self::Float => cast(values, &DataType::Float64)?
                .as_primitive::<Float64Type>()
                .values()
                .inner()
                .clone(),
            Self::Signed => {
                cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().values().inner().clone()
            }
            Self::Unsigned => values.as_primitive::<UInt64Type>().values().inner().clone(),
        };
        Ok(buffer.into())
    }

    pub fn array(self, bits: ScalarBuffer<i64>, nulls: Option<NullBuffer>) -> ArrayRef {
        match self {
            Self::Float => Arc::new(Float64Array::new(bits.into_inner().into(), nulls)),
            Self::Signed => Arc::new(Int64Array::new(bits, nulls)),
            Self::Unsigned => Arc::new(UInt64Array::new(bits.into_inner().into(), nulls)),
        }
    }

    /// A function that converts between a value's bits and its key, in either direction.
    pub fn key(self) -> impl Fn(i64) -> i64 + Copy {
        let float_mask = if self == Self::Float { i64::MAX } else { 0 };
        let sign = if self == Self::Unsigned { i64::MIN } else { 0 };
        move |bits| bits ^ ((bits >> 63) & float_mask) ^ sign
    }
}

/// The cells that a mask leaves out, or at which any of some columns is NULL.
pub(crate) fn left_out(columns: &[ArrayRef], mask: Option<&BooleanBuffer>) -> Option<NullBuffer> {
    let union = |nulls: Option<NullBuffer>, column: &ArrayRef| {
        NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref())
    };
    columns
        .iter()
        .fold(mask.cloned().map(NullBuffer::new), union)
        .filter(|nulls| nulls.null_count() > 0)
}

/// Builds the validity of `len` values, or returns `None` if all are valid.
pub(crate) fn valid_where(len: usize, is_valid: impl FnMut(usize) -> bool) -> Option<NullBuffer> {
    Some(NullBuffer::new(BooleanBuffer::collect_bool(len, is_valid)))
        .filter(|nulls| nulls.null_count() > 0)
}
