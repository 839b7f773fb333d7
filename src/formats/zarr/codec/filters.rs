//! Decodes the filters on numbers, such as `delta` and `fixedscaleoffset`, with numpy's arithmetic.

use half::f16;
use serde_json::Value;

use crate::formats::json;
use crate::formats::time::NumpyTime;
use crate::formats::zarr::element::Element;

const REAL_ONLY: &str = "it applies to real numbers only";

/// A type, and whether it is big-endian.
type Dtype = (Element, bool);

#[derive(Debug)]
pub(super) struct Filter {
    decoded: Dtype,
    encoded: Dtype,
    inverse: Inverse,
}

#[derive(Debug)]
enum Inverse {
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
    IntegerScaleOffset {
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
    Integer(i128),
    Float(f64),
}

impl Filter {
    /// Parses a codec; `None` if it is no such filter. `element` is the type that the codec is given.
    pub fn new(
        name: &str,
        configuration: &Value,
        element: Element,
    ) -> Result<Option<Self>, String> {
        let number =
            |key: &str| json::float(&configuration[key]).ok_or_else(|| format!("it has no {key}"));
        let (inverse, decoded_key, encoded_key) = match name {
            "astype" => (Inverse::astype(configuration), "decode_dtype", "encode_dtype"),
            "cast_value" => return Self::cast_value(configuration, element).map(Some),
            "scale_offset" => (Inverse::scale_offset(configuration, element)?, "", ""),
            "quantize" => (Inverse::Cast, "dtype", "astype"),
            "delta" => (Inverse::Delta, "dtype", "astype"),
            "fixedscaleoffset" => (
                Inverse::ScaleOffset { scale: number("scale")?, offset: number("offset")? },
                "dtype",
                "astype",
            ),
            // Version 3's own codec of this name has settings, and another layout.
            "packbits"
                if element == Element::Bool && configuration.get("padding_encoding").is_none() =>
            {
                (Inverse::PackBits, "", "")
            }
            _ => return Ok(None),
        };
        let dtype_of = |key: &str, default: Dtype| {
            let dtype = configuration[key].as_str().map_or(Some(default), Element::from_numpy);
            match dtype {
                Some((Element::Time(_), big_endian)) => Ok((Element::Int(8), big_endian)),
                Some(
                    dtype @ (
                        Element::Bool | Element::Int(_) | Element::UInt(_) | Element::Float(_),
                        _,
                    ),
                ) => Ok(dtype),
                _ => Err(REAL_ONLY.to_owned()),
            }
        };
        let decoded = dtype_of(decoded_key, (element, false))?;
        Ok(Some(Self { decoded, encoded: dtype_of(encoded_key, decoded)?, inverse }))
    }

    fn cast_value(configuration: &Value, decoded: Element) -> Result<Self, String> {
        let (name, settings) = json::name_and_configuration(&configuration["data_type"]);
        let is_real = |element: &Element| {
            matches!(element, Element::Int(_) | Element::UInt(_) | Element::Float(_))
        };
        let encoded = Element::from_name(name, settings)
            .filter(|encoded| is_real(encoded) && is_real(&decoded));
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
        let inverse = Inverse::Round(pairs.collect::<Result<_, String>>()?);
        Ok(Self { decoded: (decoded, false), encoded: (encoded, false), inverse })
    }

    pub fn types(&self) -> [Dtype; 2] {
        [self.decoded, self.encoded]
    }

    /// Undoes the filter. Input and output are little-endian.
    pub fn decode(&self, bytes: &[u8], limit: usize) -> Result<Vec<u8>, String> {
        let (from, to) = (self.encoded.0, self.decoded.0);
        let growth = if matches!(self.inverse, Inverse::PackBits) { 8 } else { to.memory_size() };
        if !bytes.len().is_multiple_of(from.memory_size())
            || bytes.len() / from.memory_size() * growth > limit
        {
            return Err(format!(
                "a filter is given {} bytes, which does not fit the chunk's shape",
                bytes.len()
            ));
        }
        let numbers = bytes.chunks_exact(from.memory_size()).map(|item| read(item, from));
        let mut decoded = Vec::with_capacity(numbers.len() * growth);
        let mut push = |number| write(convert(number, to), to, &mut decoded);
        match self.inverse {
            Inverse::Cast => numbers.for_each(push),
            Inverse::Recount { from, to } => {
                for number in numbers {
                    let count = from.recount(number.integer() as i64, to);
                    push(Number::Integer(count.ok_or("a time does not fit its unit")?.into()));
                }
            }
            Inverse::Round(ref pairs) => {
                let decode = |number: Number| match pairs.iter().find(|pair| pair.0.is(number)) {
                    Some((_, mapped)) => *mapped,
                    None if matches!(to, Element::Float(_)) => number,
                    None => number.rounded(),
                };
                numbers.map(decode).for_each(push);
            }
            Inverse::IntegerScaleOffset { scale, offset } => {
                numbers.map(|n| Number::Integer(n.integer() / scale + offset)).for_each(push)
            }
            Inverse::Delta => {
                let sums = numbers.scan(Number::Integer(0), |sum, number| {
                    *sum = convert(
                        match (*sum, convert(number, to)) {
                            (Number::Integer(a), Number::Integer(b)) => Number::Integer(a + b),
                            (a, b) => Number::Float(a.float() + b.float()),
                        },
                        to,
                    );
                    Some(*sum)
                });
                sums.for_each(push);
            }
            Inverse::ScaleOffset { scale, offset } => {
                // numpy divides floats in their own precision, and integers in double precision.
                let precision =
                    if matches!(from, Element::Float(_)) { from } else { Element::Float(8) };
                let round = |x: f64| convert(Number::Float(x), precision).float();
                numbers
                    .map(|n| Number::Float(round(round(n.float() / round(scale)) + round(offset))))
                    .for_each(push);
            }
            Inverse::PackBits => {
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

impl Inverse {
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
            Value::Null => Ok(Number::Integer(default)),
            value => stated(value, element),
        };
        let (scale, offset) = (setting("scale", 1)?, setting("offset", 0)?);
        match element {
            _ if scale.float() == 0.0 => Err("its scale is 0".to_owned()),
            Element::Float(_) => {
                Ok(Self::ScaleOffset { scale: scale.float(), offset: offset.float() })
            }
            _ => Ok(Self::IntegerScaleOffset { scale: scale.integer(), offset: offset.integer() }),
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
            integer => integer,
        }
    }

    fn integer(self) -> i128 {
        match self {
            Self::Integer(integer) => integer,
            Self::Float(float) => float as i128,
        }
    }

    fn float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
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
        _ => convert(Number::Integer(bits.into()), element),
    }
}

/// Rounds or wraps a number to what a type can hold.
fn convert(number: Number, element: Element) -> Number {
    let (integer, spare) = (number.integer(), 128 - 8 * element.memory_size());
    match element {
        Element::Float(2) => Number::Float(f16::from_f64(number.float()).to_f64()),
        Element::Float(4) => Number::Float((number.float() as f32).into()),
        Element::Float(_) => Number::Float(number.float()),
        Element::Bool => Number::Integer((number.float() != 0.0).into()),
        Element::Int(_) => Number::Integer(integer << spare >> spare),
        _ => Number::Integer(((integer as u128) << spare >> spare) as i128),
    }
}

fn write(number: Number, element: Element, bytes: &mut Vec<u8>) {
    match (number, element) {
        (Number::Float(float), Element::Float(2)) => {
            bytes.extend(f16::from_f64(float).to_le_bytes())
        }
        (Number::Float(float), Element::Float(4)) => bytes.extend((float as f32).to_le_bytes()),
        (Number::Float(float), _) => bytes.extend(float.to_le_bytes()),
        (Number::Integer(integer), _) => {
            bytes.extend(&integer.to_le_bytes()[..element.memory_size()])
        }
    }
}
