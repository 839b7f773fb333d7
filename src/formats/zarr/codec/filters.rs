//! numcodecs' filters on numbers, with numpy's arithmetic.

use half::f16;
use serde_json::Value;

use crate::formats::zarr::element::Element;
use crate::formats::zarr::json;

/// A type, and whether it is big-endian.
type Spelled = (Element, bool);

#[derive(Debug)]
pub(super) struct Filter {
    decoded: Spelled,
    encoded: Spelled,
    undo: Undo,
}

#[derive(Debug)]
enum Undo {
    /// `astype` and `quantize`.
    Cast,
    Delta,
    ScaleOffset {
        scale: f64,
        offset: f64,
    },
    /// Eight booleans in a byte, after a byte that counts the padding.
    PackBits,
}

#[derive(Clone, Copy)]
enum Number {
    Whole(i128),
    Float(f64),
}

impl Filter {
    /// `None` if the codec is no such filter. `element` is the type that it is given.
    pub fn new(
        name: &str,
        configuration: &Value,
        element: Element,
    ) -> Result<Option<Self>, String> {
        let number =
            |key: &str| json::float(&configuration[key]).ok_or_else(|| format!("it has no {key}"));
        let (undo, decoded_key, encoded_key) = match name {
            "astype" => (Undo::Cast, "decode_dtype", "encode_dtype"),
            "quantize" => (Undo::Cast, "dtype", "astype"),
            "delta" => (Undo::Delta, "dtype", "astype"),
            "fixedscaleoffset" => (
                Undo::ScaleOffset { scale: number("scale")?, offset: number("offset")? },
                "dtype",
                "astype",
            ),
            // Version 3's own codec of this name has settings, and another layout.
            "packbits"
                if element == Element::Bool && configuration.get("padding_encoding").is_none() =>
            {
                (Undo::PackBits, "", "")
            }
            _ => return Ok(None),
        };
        let spelled = |key: &str, default: Spelled| {
            let spelled = configuration[key].as_str().map_or(Some(default), Element::from_numpy);
            match spelled {
                Some((Element::Time(_), big_endian)) => Ok((Element::Int(8), big_endian)),
                Some(
                    spelled @ (
                        Element::Bool | Element::Int(_) | Element::UInt(_) | Element::Float(_),
                        _,
                    ),
                ) => Ok(spelled),
                _ => Err("it applies to real numbers only".to_owned()),
            }
        };
        let decoded = spelled(decoded_key, (element, false))?;
        Ok(Some(Self { decoded, encoded: spelled(encoded_key, decoded)?, undo }))
    }

    pub fn types(&self) -> [Spelled; 2] {
        [self.decoded, self.encoded]
    }

    /// Both sides are little-endian.
    pub fn decode(&self, bytes: &[u8], limit: usize) -> Result<Vec<u8>, String> {
        let (from, to) = (self.encoded.0, self.decoded.0);
        let growth = if matches!(self.undo, Undo::PackBits) { 8 } else { to.weight() };
        if !bytes.len().is_multiple_of(from.weight())
            || bytes.len() / from.weight() * growth > limit
        {
            return Err(format!(
                "a filter is given {} bytes, which does not fit the chunk's shape",
                bytes.len()
            ));
        }
        let numbers = bytes.chunks_exact(from.weight()).map(|item| read(item, from));
        let mut decoded = Vec::with_capacity(numbers.len() * growth);
        let push = |number| write(convert(number, to), to, &mut decoded);
        match self.undo {
            Undo::Cast => numbers.for_each(push),
            Undo::Delta => {
                let sums = numbers.scan(Number::Whole(0), |sum, number| {
                    *sum = convert(
                        match (*sum, convert(number, to)) {
                            (Number::Whole(a), Number::Whole(b)) => Number::Whole(a + b),
                            (a, b) => Number::Float(a.float() + b.float()),
                        },
                        to,
                    );
                    Some(*sum)
                });
                sums.for_each(push);
            }
            Undo::ScaleOffset { scale, offset } => {
                // numpy divides floats in their own precision, and integers in double precision.
                let precision =
                    if matches!(from, Element::Float(_)) { from } else { Element::Float(8) };
                let round = |x: f64| convert(Number::Float(x), precision).float();
                numbers
                    .map(|n| Number::Float(round(round(n.float() / round(scale)) + round(offset))))
                    .for_each(push);
            }
            Undo::PackBits => {
                let (padding, bits) = bytes.split_first().ok_or("it is empty")?;
                decoded.extend(
                    bits.iter().flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1)),
                );
                decoded.truncate(decoded.len().saturating_sub((*padding).into()));
            }
        }
        Ok(decoded)
    }
}

impl Number {
    fn float(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Float(float) => float,
        }
    }
}

fn read(item: &[u8], element: Element) -> Number {
    let mut bytes = [0; 8];
    bytes[..item.len()].copy_from_slice(item);
    let bits = u64::from_le_bytes(bytes);
    match element {
        Element::Float(2) => Number::Float(f16::from_bits(bits as u16).to_f64()),
        Element::Float(4) => Number::Float(f32::from_bits(bits as u32).into()),
        Element::Float(_) => Number::Float(f64::from_bits(bits)),
        _ => convert(Number::Whole(bits.into()), element),
    }
}

/// Rounds or wraps a number to what a type can hold.
fn convert(number: Number, element: Element) -> Number {
    let whole = match number {
        Number::Whole(whole) => whole,
        Number::Float(float) => float as i128,
    };
    let spare = 128 - 8 * element.weight();
    match element {
        Element::Float(2) => Number::Float(f16::from_f64(number.float()).to_f64()),
        Element::Float(4) => Number::Float((number.float() as f32).into()),
        Element::Float(_) => Number::Float(number.float()),
        Element::Bool => Number::Whole((number.float() != 0.0).into()),
        Element::Int(_) => Number::Whole(whole << spare >> spare),
        _ => Number::Whole(((whole as u128) << spare >> spare) as i128),
    }
}

fn write(number: Number, element: Element, bytes: &mut Vec<u8>) {
    match (number, element) {
        (Number::Float(float), Element::Float(2)) => {
            bytes.extend(f16::from_f64(float).to_le_bytes())
        }
        (Number::Float(float), Element::Float(4)) => bytes.extend((float as f32).to_le_bytes()),
        (Number::Float(float), _) => bytes.extend(float.to_le_bytes()),
        (Number::Whole(whole), _) => bytes.extend(&whole.to_le_bytes()[..element.weight()]),
    }
}
