//! Encodes labels as integer *keys* of the same order, which are quick to sort and to find.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type};
use datafusion::common::Result;

/// Turns a float's bits into an integer that sorts as the float does, and back.
fn flip(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

/// Encodes labels as keys. Returns `None` if any is NULL, and for types that are no numbers.
pub(super) fn keys_of(labels: &ArrayRef) -> Option<Vec<i64>> {
    let cast_to = |data_type| cast(labels, data_type).ok().filter(|array| array.null_count() == 0);
    Some(match labels.data_type() {
        DataType::Int32 if labels.null_count() == 0 => labels
            .as_primitive::<Int32Type>()
            .values()
            .iter()
            .map(|label| i64::from(*label))
            .collect(),
        float if float.is_floating() => {
            let floats = cast_to(&DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>().values().iter();
            floats.map(|label| flip(label.to_bits() as i64)).collect()
        }
        DataType::Interval(_) => return None,
        count if count.is_integer() || count.is_temporal() => {
            cast_to(&DataType::Int64)?.as_primitive::<Int64Type>().values().to_vec()
        }
        _ => return None,
    })
}

pub(super) fn labels_of(keys: Vec<i64>, data_type: &DataType) -> Result<ArrayRef> {
    let wide: ArrayRef = match data_type.is_floating() {
        true => Arc::new(Float64Array::from_iter_values(
            keys.into_iter().map(|key| f64::from_bits(flip(key) as u64)),
        )),
        false => Arc::new(Int64Array::from(keys)),
    };
    Ok(cast(&wide, data_type)?)
}

/// The distinct keys, sorted. Most repeats are dropped before sorting, by remembering the last key of each
/// remainder.
pub(super) fn distinct(mut keys: Vec<i64>) -> Vec<i64> {
    let mut last = [None; 1024];
    keys.retain(|key| last[*key as usize % 1024].replace(*key) != Some(*key));
    keys.sort_unstable();
    keys.dedup();
    keys
}
