//! Filters on numbers, with numpy's arithmetic.

use half::f16;
use serde_json::Value;

use crate::formats::time::NumpyTime;
use crate::formats::zarr::element::Element;
use crate::formats::zarr::json;

const REAL_ONLY: &str = "it applies to real numbers only";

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
    /// `astype` from one time unit to another.
    Recount {
        from: NumpyTime,
        to: NumpyTime,
    },
    /// `cast_value`, with the stored values that it maps to others.
    Round(Vec<(Number, Number)>),
    Delta,
    /// `scale_offset` on integers.
    WholeScaleOffset {
        scale: i128,
        offset: i128,
    },
    ScaleOffset {
        scale: f64,
        offset: f64,
    },
    /// Eight booleans in a byte, after a byte that counts the padding.
    PackBits,
}

#[derive(Clone, Copy, Debug, PartialEq)]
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
            "astype" => (Undo::astype(configuration), "decode_dtype", "encode_dtype"),
            "cast_value" => return Self::cast_value(configuration, element).map(Some),
            "scale_offset" => (Undo::scale_offset(configuration, element)?, "", ""),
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
                _ => Err(REAL_ONLY.to_owned()),
            }
        };
        let decoded = spelled(decoded_key, (element, false))?;
        Ok(Some(Self { decoded, encoded: spelled(encoded_key, decoded)?, undo }))
    }

    fn cast_value(configuration: &Value, decoded: Element) -> Result<Self, String> {
        let (name, settings) = json::named(&configuration["data_type"]);
        let is_real = |element: &Element| {
            matches!(element, Element::Int(_) | Element::UInt(_) | Element::Float(_))
        };
        let encoded =
            Element::from_name(name, settings).filter(|own| is_real(own) && is_real(&decoded));
        let encoded = encoded.ok_or(REAL_ONLY)?;
        let rounding = &configuration["rounding"];
        if !matches!(decoded, Element::Float(_))
            && matches!(encoded, Element::Float(_))
            && !(rounding.is_null() || rounding == "nearest-even")
        {
            return Err(format!("the rounding {rounding}"));
        }
        let pairs = configuration["scalar_map"]["decode"].as_array().into_iter().flatten();
        let pairs = pairs.map(|pair| Ok((stated(&pair[0], encoded)?, stated(&pair[1], decoded)?)));
        let undo = Undo::Round(pairs.collect::<Result<_, String>>()?);
        Ok(Self { decoded: (decoded, false), encoded: (encoded, false), undo })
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
        let mut push = |number| write(convert(number, to), to, &mut decoded);
        match self.undo {
            Undo::Cast => numbers.for_each(push),
            Undo::Recount { from, to } => {
                for number in numbers {
                    let count = from.recount(number.whole() as i64, to);
                    push(Number::Whole(count.ok_or("a time does not fit its unit")?.into()));
                }
            }
            Undo::Round(ref pairs) => {
                let decode = |number: Number| match pairs.iter().find(|pair| pair.0.is(number)) {
                    Some((_, mapped)) => *mapped,
                    None if matches!(to, Element::Float(_)) => number,
                    None => number.rounded(),
                };
                numbers.map(decode).for_each(push);
            }
            Undo::WholeScaleOffset { scale, offset } => {
                numbers.map(|n| Number::Whole(n.whole() / scale + offset)).for_each(push)
            }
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

impl Undo {
    fn astype(configuration: &Value) -> Self {
        let time = |key: &str| match Element::from_numpy(configuration[key].as_str()?)? {
            (Element::Time(time), _) => Some(time),
            _ => None,
        };
        match (time("encode_dtype"), time("decode_dtype")) {
            (Some(from), Some(to)) if from != to => Self::Recount { from, to },
            _ => Self::Cast,
        }
    }

    fn scale_offset(configuration: &Value, element: Element) -> Result<Self, String> {
        let setting = |key: &str, default| match &configuration[key] {
            Value::Null => Ok(Number::Whole(default)),
            value => stated(value, element),
        };
        let (scale, offset) = (setting("scale", 1)?, setting("offset", 0)?);
        match element {
            _ if scale.float() == 0.0 => Err("its scale is 0".to_owned()),
            Element::Float(_) => {
                Ok(Self::ScaleOffset { scale: scale.float(), offset: offset.float() })
            }
            _ => Ok(Self::WholeScaleOffset { scale: scale.whole(), offset: offset.whole() }),
        }
    }
}

/// A number in a codec's settings, which is spelt like a fill value.
fn stated(value: &Value, element: Element) -> Result<Number, String> {
    let bytes = element.bytes(value).filter(|bytes| bytes.len() <= 8);
    Ok(read(&bytes.ok_or_else(|| format!("{value} does not fit its type"))?, element))
}

impl Number {
    fn is(self, other: Self) -> bool {
        self == other || (self.float().is_nan() && other.float().is_nan())
    }

    fn rounded(self) -> Self {
        match self {
            Self::Float(float) => Self::Float(float.round_ties_even()),
            whole => whole,
        }
    }

    fn whole(self) -> i128 {
        match self {
            Self::Whole(whole) => whole,
            Self::Float(float) => float as i128,
        }
    }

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
    let (whole, spare) = (number.whole(), 128 - 8 * element.weight());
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
