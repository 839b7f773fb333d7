//! Makes columns of values that repeat, such as the labels of an axis.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, UInt64Array,
    make_array,
};
use datafusion::arrow::buffer::{BooleanBuffer, Buffer};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::ArrowNativeType;
use datafusion::common::Result;
use multiversion::multiversion;

/// Builds some rows of the endless column that shows each label `repeat` times and then starts over.
pub(super) fn expand(labels: &ArrayRef, repeat: usize, rows: Range<usize>) -> Result<ArrayRef> {
    let len = rows.len();
    let data = labels.to_data();
    let values = match labels.data_type().primitive_width() {
        Some(4) if data.null_count() == 0 => {
            Buffer::from_vec(cycle::<u32>(&data.buffer(0)[..data.len()], repeat, rows))
        }
        Some(8) if data.null_count() == 0 => {
            Buffer::from_vec(cycle::<u64>(&data.buffer(0)[..data.len()], repeat, rows))
        }
        _ => {
            let ranks: Vec<_> = (0..labels.len() as u64).collect();
            return Ok(take(labels, &UInt64Array::from(cycle(&ranks, repeat, rows)), None)?);
        }
    };
    let data = ArrayData::builder(labels.data_type().clone()).len(len).add_buffer(values);
    Ok(make_array(data.build()?))
}

#[multiversion(targets("x86_64+avx2"))]
fn cycle<T: ArrowNativeType>(labels: &[T], repeat: usize, rows: Range<usize>) -> Vec<T> {
    let mut column = Vec::with_capacity(rows.len());
    let period = (labels.len() * repeat).min(rows.len());
    let mut rank = rows.start / repeat % labels.len().max(1);
    let mut count = repeat - rows.start % repeat;
    if repeat == 1 {
        let first = period.min(labels.len() - rank);
        column.extend_from_slice(&labels[rank..rank + first]);
        column.extend_from_slice(&labels[..period - first]);
    }
    while column.len() < period {
        column.resize((column.len() + count).min(period), labels[rank]);
        rank = if rank + 1 == labels.len() { 0 } else { rank + 1 };
        count = repeat;
    }
    while column.len() < rows.len() {
        column.extend_from_within(..column.len().min(rows.len() - column.len()));
    }
    column
}

/// Like [`expand`], but without a copy where possible, and quick for booleans.
pub(super) fn repeated(values: &ArrayRef, repeat: usize, rows: Range<usize>) -> Result<ArrayRef> {
    let (first, skipped) = (rows.start / repeat % values.len().max(1), rows.start % repeat);
    let rows = skipped..skipped + rows.len();
    let count = rows.end.div_ceil(repeat).min(values.len());
    let shown = match (first + count).saturating_sub(values.len()) {
        0 => values.slice(first, count),
        again => concat(&[&values.slice(first, count - again), &values.slice(0, again)])?,
    };
    match shown.as_boolean_opt() {
        _ if repeat == 1 && count == rows.len() => Ok(shown),
        Some(flags) if flags.null_count() == 0 => {
            Ok(Arc::new(BooleanArray::from(repeated_flags(flags.values(), repeat, rows))))
        }
        _ => expand(&shown, repeat, rows),
    }
}

fn repeated_flags(flags: &BooleanBuffer, repeat: usize, mut rows: Range<usize>) -> BooleanBuffer {
    let mut builder = BooleanBufferBuilder::new(rows.len());
    while !rows.is_empty() {
        let at = rows.start / repeat % flags.len();
        let count = rows.len().min(if repeat == 1 {
            flags.len() - at
        } else {
            repeat - rows.start % repeat
        });
        match repeat {
            1 => builder.append_buffer(&flags.slice(at, count)),
            _ => builder.append_n(count, flags.value(at)),
        }
        rows.start += count;
    }
    builder.finish()
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int32Array;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn any_rows_of_a_view_are_those_of_its_definition() {
        for seed in 0..500 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (len, repeat, start) = (
                random.random_range(1..40),
                random.random_range(1..4),
                random.random_range(0..200),
            );
            let rows = start..start + random.random_range(1..100);
            let values: ArrayRef = match seed % 3 {
                0 => Arc::new(Int32Array::from_iter_values(0..len)),
                1 => Arc::new(Int32Array::from_iter((0..len).map(|n| (n % 3 > 0).then_some(n)))),
                _ => Arc::new(BooleanArray::from(Vec::from_iter((0..len).map(|n| n % 3 > 0)))),
            };
            let shown = rows.clone().map(|row| (row / repeat % values.len()) as u64);
            let expected = take(&values, &UInt64Array::from_iter_values(shown), None).unwrap();
            assert_eq!(&repeated(&values, repeat, rows).unwrap(), &expected, "seed {seed}");
        }
    }
}
