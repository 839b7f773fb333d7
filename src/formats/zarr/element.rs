//! Zarr's data types, and their values as Arrow arrays.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayData, ArrayRef, BinaryArray, BooleanArray, Float32Array, StringArray, StructArray,
    make_array,
};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::arrow::util::display::array_value_to_string;
use half::{bf16, f16};
use serde_json::Value;

use super::{MAX_CHUNK_BYTES, json};
use crate::formats::time::NumpyTime;

/// The type of an array's elements. Each number is a width in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Element {
    Bool,
    Int(usize),
    UInt(usize),
    Float(usize),
    BFloat16,
    Complex(usize),
    Time(NumpyTime),
    /// UTF-32, padded with zeros.
    Unicode(usize),
    /// numpy's `S`, padded with zeros.
    Chars(usize),
    Raw(usize),
    Text,
    Bytes,
}

/// A chunk's elements in C order.
#[derive(Debug)]
pub(crate) enum Elements {
    /// Elements of one width, little-endian.
    Packed(Bytes),
    /// Elements that each have a length of their own.
    Items(Vec<Bytes>),
}

impl Element {
    /// Parses numpy's spelling of a type, such as `<f8`. Also returns whether it is big-endian.
    pub fn from_numpy(spelling: &str) -> Option<(Self, bool)> {
        let code = spelling.trim_start_matches(['<', '>', '|', '=']);
        let (kind, size) = code.split_at_checked(1)?;
        let element = match (
            kind,
            size.parse::<usize>().ok().filter(|size| (1..MAX_CHUNK_BYTES).contains(size)),
        ) {
            ("b", Some(1)) => Self::Bool,
            ("i", Some(size @ (1 | 2 | 4 | 8))) => Self::Int(size),
            ("u", Some(size @ (1 | 2 | 4 | 8))) => Self::UInt(size),
            ("f", Some(size @ (2 | 4 | 8))) => Self::Float(size),
            ("c", Some(size @ (8 | 16))) => Self::Complex(size),
            ("U", Some(size)) => Self::Unicode(4 * size),
            ("S", Some(size)) => Self::Chars(size),
            ("V", Some(size)) => Self::Raw(size),
            ("M" | "m", None) => {
                let unit = size.strip_prefix("8[")?.strip_suffix(']')?;
                let (scale, unit) = unit.split_at(unit.find(|c: char| !c.is_ascii_digit())?);
                Self::Time(NumpyTime::new(
                    kind == "M",
                    unit,
                    if scale.is_empty() { 1 } else { scale.parse().ok()? },
                )?)
            }
            _ => return Self::from_name(spelling, &Value::Null).map(|element| (element, false)),
        };
        Some((element, spelling.starts_with('>')))
    }

    /// Parses a version 3 data type.
    pub fn from_name(name: &str, configuration: &Value) -> Option<Self> {
        let length = || {
            usize::try_from(configuration["length_bytes"].as_u64()?)
                .ok()
                .filter(|len| (1..MAX_CHUNK_BYTES).contains(len))
        };
        let time = |is_date| {
            NumpyTime::new(
                is_date,
                configuration["unit"].as_str()?,
                configuration["scale_factor"].as_i64()?,
            )
        };
        let (family, bits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        Some(match (family, bits.parse::<usize>().ok()) {
            ("bool", None) => Self::Bool,
            ("int", Some(bits @ (8 | 16 | 32 | 64))) => Self::Int(bits / 8),
            ("uint", Some(bits @ (8 | 16 | 32 | 64))) => Self::UInt(bits / 8),
            ("float", Some(bits @ (16 | 32 | 64))) => Self::Float(bits / 8),
            ("bfloat", Some(16)) => Self::BFloat16,
            ("complex", Some(bits @ (64 | 128))) => Self::Complex(bits / 8),
            ("r", Some(bits @ 8..MAX_CHUNK_BYTES)) if bits % 8 == 0 => Self::Raw(bits / 8),
            ("numpy.datetime", Some(64)) => Self::Time(time(true)?),
            ("numpy.timedelta", Some(64)) => Self::Time(time(false)?),
            ("fixed_length_utf", Some(32)) => Self::Unicode(length().filter(|len| len % 4 == 0)?),
            ("null_terminated_bytes", None) => Self::Chars(length()?),
            ("raw_bytes", None) => Self::Raw(length()?),
            ("string", None) => Self::Text,
            ("bytes" | "variable_length_bytes", None) => Self::Bytes,
            _ => return None,
        })
    }

    /// The type's name in version 3, and as numpy spells it, for the types that exports have.
    pub fn names(self) -> (String, String) {
        let (family, code) = match self {
            Self::Bool => return ("bool".to_owned(), "|b1".to_owned()),
            Self::Text => return ("string".to_owned(), "|O".to_owned()),
            Self::Int(_) => ("int", 'i'),
            Self::UInt(_) => ("uint", 'u'),
            Self::Float(_) => ("float", 'f'),
            Self::Complex(_) => ("complex", 'c'),
            _ => return ("variable_length_bytes".to_owned(), "|O".to_owned()),
        };
        let width = self.memory_size();
        let order = if width == 1 { '|' } else { '<' };
        (format!("{family}{}", 8 * width), format!("{order}{code}{width}"))
    }

    /// The width in bytes; `None` if each element has a length of its own.
    pub fn width(self) -> Option<usize> {
        match self {
            Self::Bool => Some(1),
            Self::BFloat16 => Some(2),
            Self::Time(_) => Some(8),
            Self::Int(width) | Self::UInt(width) | Self::Float(width) | Self::Complex(width) => {
                Some(width)
            }
            Self::Unicode(width) | Self::Chars(width) | Self::Raw(width) => Some(width),
            Self::Text | Self::Bytes => None,
        }
    }

    /// The width of the units whose bytes the byte order applies to.
    pub fn word_size(self) -> usize {
        match self {
            Self::Complex(width) => width / 2,
            Self::Unicode(_) => 4,
            Self::Chars(_) | Self::Raw(_) => 1,
            other => other.width().unwrap_or(1),
        }
    }

    /// Bytes that one element takes in memory; a guess for strings.
    pub fn memory_size(self) -> usize {
        self.width().unwrap_or(32)
    }

    /// The Arrow type. Half-precision floats are widened, exactly, because few SQL functions take them.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int(1) => DataType::Int8,
            Self::Int(2) => DataType::Int16,
            Self::Int(4) => DataType::Int32,
            Self::Int(_) => DataType::Int64,
            Self::UInt(1) => DataType::UInt8,
            Self::UInt(2) => DataType::UInt16,
            Self::UInt(4) => DataType::UInt32,
            Self::UInt(_) => DataType::UInt64,
            Self::Float(8) => DataType::Float64,
            Self::Float(_) | Self::BFloat16 => DataType::Float32,
            Self::Complex(width) => DataType::Struct(complex_fields(width)),
            Self::Time(time) => time.data_type(),
            Self::Unicode(_) | Self::Chars(_) | Self::Text => DataType::Utf8,
            Self::Raw(_) | Self::Bytes => DataType::Binary,
        }
    }

    pub fn to_array(self, values: Elements) -> Result<ArrayRef, String> {
        let packed = match values {
            Elements::Packed(packed) => packed,
            Elements::Items(items) if self == Self::Bytes => {
                return Ok(Arc::new(BinaryArray::from_iter_values(items)));
            }
            Elements::Items(items) => {
                let texts = items.iter().map(|item| str::from_utf8(item).map(Some));
                return Ok(Arc::new(
                    texts
                        .collect::<Result<StringArray, _>>()
                        .map_err(|_| "a string is not UTF-8")?,
                ));
            }
        };
        let width = self.memory_size();
        let halves = |widen: fn([u8; 2]) -> f32| {
            Arc::new(Float32Array::from_iter_values(
                packed.as_chunks().0.iter().copied().map(widen),
            ))
        };
        let items = packed.chunks_exact(width);
        Ok(match self {
            Self::Bool => Arc::new(BooleanArray::from(
                packed.iter().map(|byte| *byte != 0).collect::<Vec<_>>(),
            )),
            Self::Float(2) => halves(|bytes| f16::from_le_bytes(bytes).to_f32()),
            Self::BFloat16 => halves(|bytes| bf16::from_le_bytes(bytes).to_f32()),
            Self::Complex(_) => {
                let part = |start: usize| {
                    let bytes: Vec<_> = items
                        .clone()
                        .flat_map(|item| &item[start..][..width / 2])
                        .copied()
                        .collect();
                    Self::Float(width / 2).to_array(Elements::Packed(bytes.into()))
                };
                Arc::new(StructArray::new(
                    complex_fields(width),
                    vec![part(0)?, part(width / 2)?],
                    None,
                ))
            }
            Self::Time(time) => {
                time.convert(packed.as_chunks().0.iter().copied().map(i64::from_le_bytes))?
            }
            Self::Unicode(_) => {
                let text = |item: &[u8]| {
                    let chars = item
                        .as_chunks()
                        .0
                        .iter()
                        .map(|code| char::from_u32(u32::from_le_bytes(*code)));
                    chars
                        .collect::<Option<String>>()
                        .map(|text| Some(text.trim_end_matches('\0').to_owned()))
                };
                Arc::new(
                    items
                        .map(text)
                        .collect::<Option<StringArray>>()
                        .ok_or("a string is not UTF-32")?,
                )
            }
            Self::Chars(_) => {
                let latin1 = |item: &[u8]| item.iter().copied().map(char::from).collect::<String>();
                let text =
                    |item: &[u8]| str::from_utf8(item).map_or_else(|_| latin1(item), str::to_owned);
                Arc::new(
                    items
                        .map(|item| Some(text(item).trim_end_matches('\0').to_owned()))
                        .collect::<StringArray>(),
                )
            }
            Self::Raw(_) => Arc::new(BinaryArray::from_iter_values(items)),
            _ => {
                let data = ArrayData::builder(self.data_type())
                    .len(packed.len() / width)
                    .align_buffers(true);
                make_array(
                    data.add_buffer(Buffer::from(packed))
                        .build()
                        .map_err(|error| error.to_string())?,
                )
            }
        })
    }

    /// One element from its JSON form, as in `fill_value`. `null` is the type's zero. `None` if the
    /// type has no such value.
    pub fn scalar(self, value: &Value) -> Option<ArrayRef> {
        let bytes = self.bytes(value)?.into();
        let has_width = self.width().is_some();
        self.to_array(if has_width {
            Elements::Packed(bytes)
        } else {
            Elements::Items(vec![bytes])
        })
        .ok()
    }

    /// The stored bytes of [`Self::scalar`].
    pub fn bytes(self, value: &Value) -> Option<Vec<u8>> {
        let base64 = |text: &str| BASE64_STANDARD.decode(text).ok();
        let mut bytes = match (self, value) {
            (_, Value::Null) => Vec::new(),
            (Self::Text, _) => json::text(value).into_bytes(),
            (
                Self::Chars(_) | Self::Unicode(_) | Self::Raw(_) | Self::Bytes | Self::Complex(_),
                _,
            ) if value.as_f64() == Some(0.0) => Vec::new(),
            (Self::Unicode(_), Value::String(text)) => {
                text.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect()
            }
            (Self::Chars(_) | Self::Raw(_) | Self::Bytes, Value::String(text)) => {
                base64(text).unwrap_or_else(|| text.clone().into_bytes())
            }
            (Self::Raw(_) | Self::Bytes, Value::Array(bytes)) => {
                bytes.iter().map(|byte| u8::try_from(byte.as_u64()?).ok()).collect::<Option<_>>()?
            }
            (Self::Complex(width), Value::Array(parts)) if parts.len() == 2 => [
                Self::Float(width / 2).number(&parts[0])?,
                Self::Float(width / 2).number(&parts[1])?,
            ]
            .concat(),
            (Self::Time(_), Value::String(text)) if text == "NaT" => {
                i64::MIN.to_le_bytes().to_vec()
            }
            (Self::Time(_), _) => Self::Int(8).number(value)?,
            _ => self.number(value)?,
        };
        let width = self.width().unwrap_or(bytes.len());
        (bytes.len() <= width).then(|| {
            bytes.resize(width, 0);
            bytes
        })
    }

    /// A `_FillValue` attribute as a plain `fill_value`.
    pub fn plain_json(self, mark: &Value) -> Option<Value> {
        if let (Self::Complex(width), Some(parts)) = (self, mark.as_array()) {
            return parts.iter().map(|part| Self::Float(width / 2).plain_json(part)).collect();
        }
        if let Self::Int(_) | Self::UInt(_) = self {
            return serde_json::from_str(&array_value_to_string(&self.scalar(mark)?, 0).ok()?).ok();
        }
        // Widened first: xarray compares with the double that the text spells.
        let text =
            array_value_to_string(&cast(&self.scalar(mark)?, &DataType::Float64).ok()?, 0).ok()?;
        Some(match self {
            Self::Float(_) => serde_json::from_str(&text)
                .unwrap_or_else(|_| text.replace("inf", "Infinity").into()),
            _ => mark.clone(),
        })
    }

    /// A `fill_value` as the `_FillValue` attribute that xarray expects in version 3.
    pub fn xarray_fill(self, mark: Value) -> Value {
        if let (Self::Complex(width), Some(parts)) = (self, mark.as_array()) {
            return parts
                .iter()
                .map(|part| Self::Float(width / 2).xarray_fill(part.clone()))
                .collect();
        }
        let float = json::float(&mark).filter(|_| matches!(self, Self::Float(_)));
        float.map_or(mark, |float| BASE64_STANDARD.encode(float.to_le_bytes()).into())
    }

    fn number(self, value: &Value) -> Option<Vec<u8>> {
        let width = self.width()?;
        if let Some(hex) = value.as_str().and_then(|text| text.strip_prefix("0x")) {
            return Some(u64::from_str_radix(hex, 16).ok()?.to_le_bytes().get(..width)?.to_vec());
        }
        // xarray writes a float `_FillValue` in version 3 as the base64 of a double.
        let encoded = || {
            Some(f64::from_le_bytes(BASE64_STANDARD.decode(value.as_str()?).ok()?.try_into().ok()?))
        };
        let float = json::float(value).or_else(encoded).or(value.as_bool().map(f64::from))?;
        let integer = value
            .as_number()
            .and_then(serde_json::Number::as_i128)
            .or((float.fract() == 0.0).then_some(float as i128));
        let within = |range: std::ops::Range<i128>| {
            Some(integer.filter(|n| range.contains(n))?.to_le_bytes()[..width].to_vec())
        };
        match self {
            Self::Bool => within(0..2),
            Self::Int(_) => within(-(1 << (8 * width - 1))..1 << (8 * width - 1)),
            Self::UInt(_) => within(0..1 << (8 * width)),
            Self::Float(2) => Some(f16::from_f64(float).to_le_bytes().to_vec()),
            Self::Float(4) => Some((float as f32).to_le_bytes().to_vec()),
            Self::Float(_) => Some(float.to_le_bytes().to_vec()),
            Self::BFloat16 => Some(bf16::from_f64(float).to_le_bytes().to_vec()),
            _ => None,
        }
    }
}

fn complex_fields(width: usize) -> Fields {
    ["re", "im"]
        .map(|name| Field::new(name, Element::Float(width / 2).data_type(), true))
        .into_iter()
        .collect()
}
