//! Turns Arrow values into stored ones: the inverse of [`Decoding`] and of [`Element::to_array`].

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, Scalar,
};
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::arrow::compute::kernels::cmp::eq;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{CastOptions, cast_with_options, nullif};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type};
use datafusion::arrow::util::display::array_value_to_string;
use serde_json::json;

use crate::formats::dataset::cf::{Decoding, first_float, nan_positions};
use crate::formats::zarr::element::{Element, Elements};

fn cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, String> {
    cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() })
        .map_err(|error| format!("a value does not fit ({error})"))
}

/// Encodes values. None may be stored as the `reserved` one, or as a mark of missing values.
pub(super) fn encode(
    decoding: &Decoding,
    reserved: Option<&ArrayRef>,
    values: &ArrayRef,
) -> Result<Elements, String> {
    let stored_type = decoding.element.data_type();
    let mut values = values.clone();
    if let Some(time) = decoding.time {
        let (offsets, unit) = time.offsets(&values)?;
        values = if stored_type.is_floating() || decoding.packing.is_some() {
            Arc::new(
                offsets
                    .iter()
                    .map(|offset| {
                        offset.map(|n| (n / unit) as f64 + (n % unit) as f64 / unit as f64)
                    })
                    .collect::<Float64Array>(),
            )
        } else {
            let count = |n: i128| {
                i64::try_from(n / unit)
                    .ok()
                    .filter(|_| n % unit == 0)
                    .ok_or("a time is no whole number of the array's units")
            };
            Arc::new(
                offsets
                    .iter()
                    .map(|offset| offset.map(count).transpose())
                    .collect::<Result<Int64Array, _>>()?,
            )
        };
    }
    if let Some(packing) = decoding.packing {
        values = packed(&values, packing, decoding)?;
    }
    if !values.data_type().is_nested() {
        values = cast(&values, &stored_type)?;
    }
    for mark in decoding.missing.iter().chain(reserved).filter(|_| !stored_type.is_nested()) {
        if eq(&values, &Scalar::new(mark)).map_err(|error| error.to_string())?.true_count() > 0 {
            let mark = array_value_to_string(mark, 0).unwrap_or_default();
            return Err(format!(
                "a value is stored as {mark}, which is the fill value and would read as missing. A new array takes another from the option fill_value"
            ));
        }
    }
    to_stored(decoding.element, &fill_nulls(decoding, values)?)
}

/// Undoes `scale_factor` and `add_offset`. Fails for a value that the stored integers cannot hold.
fn packed(
    values: &ArrayRef,
    (scale, offset): (f64, f64),
    decoding: &Decoding,
) -> Result<ArrayRef, String> {
    let doubles = cast(values, &DataType::Float64)?;
    let steps = |x: f64| (x - offset) / scale;
    let span = 256_f64.powi(decoding.element.memory_size() as i32);
    let least = match decoding.element {
        Element::Int(_) => -span / 2.0,
        Element::UInt(_) => 0.0,
        _ => {
            return Ok(Arc::new(
                doubles.as_primitive::<Float64Type>().unary::<_, Float64Type>(steps),
            ));
        }
    };
    let doubles = match nan_positions(&doubles) {
        Some(nans) => {
            nullif(&doubles, &BooleanArray::new(nans, None)).map_err(|e| e.to_string())?
        }
        None => doubles,
    };
    let is_mark = |count: f64| decoding.missing.first().and_then(first_float) == Some(count);
    let ends = [least, least + span - 1.0];
    let usable = [ends[0] + f64::from(is_mark(ends[0])), ends[1] - f64::from(is_mark(ends[1]))];
    let pack = |x: f64| match steps(x).round_ties_even() {
        count if (usable[0]..=usable[1]).contains(&count) => Ok(count),
        _ => Err(x),
    };
    let counts = doubles.as_primitive::<Float64Type>().try_unary::<_, Float64Type, _>(pack);
    counts.map(|counts| Arc::new(counts) as ArrayRef).map_err(|value| {
        let [first, last] = usable.map(|count| (count * scale + offset) as f32);
        let name = decoding.element.names().0;
        format!(
            "the value {value} does not fit: packed as {name}, values reach from {first} to {last}"
        )
    })
}

/// The step to which packing would round some of these values, if it would.
pub(super) fn rounding_step(decoding: &Decoding, values: &ArrayRef) -> Option<f64> {
    /// A smaller part of a step is no more than the noise of single precision.
    const NOISE: f64 = 0.02;
    let (scale, offset) = decoding.packing.filter(|_| decoding.element.data_type().is_integer())?;
    let doubles = cast(values, &DataType::Float64).ok().filter(|_| decoding.time.is_none())?;
    let mut steps =
        doubles.as_primitive::<Float64Type>().iter().flatten().map(|x| (x - offset) / scale);
    steps.any(|count| (count - count.round()).abs() > NOISE).then_some(scale.abs())
}

fn fill_nulls(decoding: &Decoding, values: ArrayRef) -> Result<ArrayRef, String> {
    let Some(nulls) = values.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Ok(values);
    };
    let type_mark = match decoding.element {
        Element::Float(_) | Element::BFloat16 => decoding.element.scalar(&json!("NaN")),
        Element::Complex(_) => decoding.element.scalar(&json!(["NaN", "NaN"])),
        Element::Int(8) if decoding.time.is_some() => decoding.element.scalar(&json!(i64::MIN)),
        Element::Time(_) => return Ok(values),
        _ => None,
    };
    let mark = decoding.missing.first().cloned().or(type_mark);
    let mark = mark.ok_or("a cell is NULL or has no row, and this type has no missing value of its own. Give a fill_value when the store or file is created")?;
    let mark = datafusion::arrow::compute::cast(&mark, values.data_type())
        .map_err(|error| error.to_string())?;
    zip(&BooleanArray::new(nulls.inner().clone(), None), &values, &Scalar::new(mark))
        .map_err(|error| error.to_string())
}

/// Turns values of the element's own Arrow type into stored elements.
pub(super) fn to_stored(element: Element, values: &ArrayRef) -> Result<Elements, String> {
    let padded = |items: &mut dyn Iterator<Item = Vec<u8>>| {
        let mut packed = Vec::new();
        for item in items {
            let spare = element
                .memory_size()
                .checked_sub(item.len())
                .ok_or("a string is longer than the array's type allows")?;
            packed.extend(item.into_iter().chain(std::iter::repeat_n(0, spare)));
        }
        Ok::<Bytes, String>(packed.into())
    };
    let texts = || values.as_string::<i32>().iter().map(Option::unwrap_or_default);
    let blobs = || values.as_binary::<i32>().iter().map(Option::unwrap_or_default);
    let singles = || values.as_primitive::<Float32Type>().values().iter().copied();
    Ok(Elements::Packed(match element {
        Element::Text => {
            return Ok(Elements::Items(
                texts().map(|text| Bytes::copy_from_slice(text.as_bytes())).collect(),
            ));
        }
        Element::Bytes => {
            return Ok(Elements::Items(blobs().map(Bytes::copy_from_slice).collect()));
        }
        Element::Unicode(_) => padded(
            &mut texts()
                .map(|text| text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect()),
        )?,
        Element::Chars(_) => padded(&mut texts().map(Vec::from))?,
        Element::Raw(_) => padded(&mut blobs().map(Vec::from))?,
        Element::Bool => values.as_boolean().values().iter().map(u8::from).collect(),
        Element::Float(2) => singles().flat_map(|x| half::f16::from_f32(x).to_le_bytes()).collect(),
        Element::BFloat16 => {
            singles().flat_map(|x| half::bf16::from_f32(x).to_le_bytes()).collect()
        }
        Element::Time(time) => {
            time.counts(values)?.into_iter().flat_map(i64::to_le_bytes).collect()
        }
        Element::Complex(width) => {
            let [re, im] = [0, 1].map(|part| bytes_of(values.as_struct().column(part), width / 2));
            re.chunks(width / 2)
                .zip(im.chunks(width / 2))
                .flat_map(|(re, im)| re.iter().chain(im))
                .copied()
                .collect()
        }
        _ => bytes_of(values, element.memory_size()),
    }))
}

/// The bytes of a primitive array, without a copy.
fn bytes_of(values: &ArrayRef, width: usize) -> Bytes {
    let data = values.to_data();
    Bytes::from_owner(ScalarBuffer::<u8>::new(
        data.buffers()[0].clone(),
        data.offset() * width,
        data.len() * width,
    ))
}
