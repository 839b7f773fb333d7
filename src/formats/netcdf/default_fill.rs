//! NetCDF's default fill values, which stand where a variable without a `_FillValue` was never written.

use serde_json::Value;

const FLOAT: f64 = 9.969_209_968_386_869e36;

/// Takes a type as numpy spells it, and gives the width and the bits of its default fill value.
fn width_and_bits(dtype: &Value) -> Option<(usize, u64)> {
    Some(match dtype.as_str()?.get(1..)? {
        "i1" => (1, 0x81),
        "u1" => (1, 0xff),
        "i2" => (2, 0x8001),
        "u2" => (2, 0xffff),
        "i4" => (4, 0x8000_0001),
        "u4" => (4, 0xffff_ffff),
        "i8" => (8, (i64::MIN + 2) as u64),
        "u8" => (8, u64::MAX - 1),
        "f4" => (4, (FLOAT as f32).to_bits().into()),
        "f8" => (8, FLOAT.to_bits()),
        _ => return None,
    })
}

/// The default fill value as a stored element.
pub(super) fn default_fill_bytes(dtype: &Value) -> Option<Vec<u8>> {
    let (width, bits) = width_and_bits(dtype)?;
    Some(match dtype.as_str()?.starts_with('>') {
        true => bits.to_be_bytes()[8 - width..].to_vec(),
        false => bits.to_le_bytes()[..width].to_vec(),
    })
}

/// The default fill value as Zarr spells it, if it stands for a missing one. A byte has no value to spare.
pub(super) fn default_missing_value(dtype: &Value) -> Option<Value> {
    width_and_bits(dtype)
        .filter(|(width, _)| *width > 1)
        .map(|(_, bits)| format!("{bits:#x}").into())
}
