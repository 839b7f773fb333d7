//! Reads single numbers from their stored bytes.

use half::f16;
use rust_hdf5::format::messages::datatype::IeeeFormat;
use rust_hdf5::{ByteOrder, DatatypeMessage as Datatype};
use serde_json::{Number, Value};

use super::file::little_endian;
use crate::formats::json;

pub(super) fn bits(bytes: &[u8], order: ByteOrder) -> u64 {
    match order {
        ByteOrder::BigEndian => bytes.iter().fold(0, |bits, byte| bits << 8 | u64::from(*byte)),
        _ => little_endian(bytes),
    }
}

/// Which bits of an element hold an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct IntegerBits {
    pub order: ByteOrder,
    is_signed: bool,
    offset: u32,
    count: u32,
}

impl IntegerBits {
    /// `None` unless the type is an integer of up to 64 bits, or an enum of one.
    pub fn of(datatype: &Datatype) -> Option<Self> {
        match *datatype {
            Datatype::Enum { ref base, .. } => Self::of(base),
            Datatype::FixedPoint {
                size: size @ 1..=8,
                byte_order,
                signed,
                bit_offset,
                bit_precision: count @ 1..,
                ..
            } => {
                let (offset, count) = (u32::from(bit_offset), u32::from(count));
                (offset + count <= 8 * size).then_some(Self {
                    order: byte_order,
                    is_signed: signed,
                    offset,
                    count,
                })
            }
            _ => None,
        }
    }

    pub fn letter(self) -> char {
        if self.is_signed { 'i' } else { 'u' }
    }

    pub fn fills(self, width: usize) -> bool {
        self.count as usize == 8 * width
    }

    pub fn read(self, bytes: &[u8]) -> i128 {
        let unused = 64 - self.count;
        let high = bits(bytes, self.order) >> self.offset << unused;
        if self.is_signed { (high as i64 >> unused).into() } else { (high >> unused).into() }
    }
}

/// `None` if the type is no ordinary number.
pub(super) fn number(bytes: &[u8], datatype: &Datatype) -> Option<Value> {
    if let Some(integer) = IntegerBits::of(datatype) {
        return Number::from_i128(integer.read(bytes)).map(Value::Number);
    }
    let (format, bits) = (datatype.ieee_format()?, bits(bytes, datatype.scalar_byte_order()?));
    Some(json::number(match format {
        IeeeFormat::Binary16 => f16::from_bits(bits as u16).into(),
        IeeeFormat::Binary32 => f32::from_bits(bits as u32).into(),
        IeeeFormat::Binary64 => f64::from_bits(bits),
    }))
}
