//! Maps HDF5's data types to numpy's, and converts their stored bytes to match.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use datafusion::common::Result;
use half::f16;
use hdf5_reader::{
    ByteOrder, CompoundField, Dataset, Datatype, EnumMember, Hdf5File, StringPadding, StringSize,
    VarLenKind,
};
use serde_json::Value;

use super::{damaged, open};
use crate::formats::json::Object;
use crate::storage::{Location, PagedFile, Version};

/// The size limit of the strings of one chunk.
const MAX_TEXT_BYTES: usize = 1 << 30;

/// How a stored element differs from its numpy type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::formats::netcdf) enum ElementForm {
    Plain,
    /// Text that ends at its first zero, or before its last spaces.
    Padded {
        width: usize,
        with_spaces: bool,
    },
    /// An integer in only some of its bits.
    Narrow {
        width: usize,
        order: ByteOrder,
        is_signed: bool,
        offset: u32,
        bits: u32,
    },
    /// The address of a string.
    InHeap,
}

pub(super) struct ElementType {
    /// The data type, as numpy spells it.
    pub dtype: String,
    pub form: ElementForm,
    /// The bytes of a stored element.
    pub width: usize,
}

impl ElementType {
    pub fn of(dataset: &Dataset) -> Result<Self, String> {
        let width = dataset.raw_element_size().map_err(damaged)?;
        let number = |letter: char, order: &ByteOrder| {
            format!("{}{letter}{width}", if *order == ByteOrder::BigEndian { '>' } else { '<' })
        };
        let unsupported = |what: &str| Err(format!("its data type, {what}, is not supported"));
        let raw = || dataset.raw_datatype().map_err(damaged);
        let (dtype, form) = match base_of(dataset.dtype()) {
            _ if is_boolean(dataset.dtype()) && width == 1 => {
                ("|b1".to_owned(), ElementForm::Plain)
            }
            Datatype::FixedPoint { size: 1 | 2 | 4 | 8, signed, byte_order } => {
                let form = ElementForm::of_integer(&raw()?, width, *byte_order, *signed)?;
                (number(if *signed { 'i' } else { 'u' }, byte_order), form)
            }
            Datatype::Bitfield { size: 1 | 2 | 4 | 8, byte_order } => {
                (number('u', byte_order), ElementForm::Plain)
            }
            Datatype::FloatingPoint { byte_order, .. } if is_ieee(&raw()?, width) => {
                (number('f', byte_order), ElementForm::Plain)
            }
            Datatype::Compound { fields, .. } if let Some(order) = complex_order(fields, width) => {
                (number('c', &order), ElementForm::Plain)
            }
            Datatype::String { size: StringSize::Fixed(_), padding, .. } => {
                let with_spaces = *padding == StringPadding::SpacePad;
                let is_plain = width == 1 || *padding == StringPadding::NullPad;
                (
                    format!("|S{width}"),
                    if is_plain {
                        ElementForm::Plain
                    } else {
                        ElementForm::Padded { width, with_spaces }
                    },
                )
            }
            Datatype::VarLen { kind: VarLenKind::String, .. } => {
                ("|O".to_owned(), ElementForm::InHeap)
            }
            Datatype::Opaque { .. } => (format!("|V{width}"), ElementForm::Plain),
            Datatype::Compound { fields, .. } => {
                let names: Vec<_> = fields.iter().map(|field| field.name.as_str()).collect();
                return unsupported(&format!("a compound of {}", names.join(", ")));
            }
            Datatype::Array { .. } => return unsupported("an array in each element"),
            Datatype::VarLen { .. } => return unsupported("lists of varying length"),
            Datatype::Reference { .. } => return unsupported("references"),
            _ => return unsupported(&format!("numbers of {width} bytes in an unusual format")),
        };
        Ok(Self { dtype, form, width })
    }

    /// A stored element as Zarr's `fill_value`.
    pub fn fill_value(&self, file: &Hdf5File, stored: &[u8]) -> Result<Value, String> {
        let mut bytes = stored.to_vec();
        self.form.normalise(&mut bytes);
        let order = if self.dtype.starts_with('>') {
            ByteOrder::BigEndian
        } else {
            ByteOrder::LittleEndian
        };
        let hex = |bytes: &[u8]| Value::from(format!("{:#x}", bits(bytes, order)));
        Ok(match self.dtype.as_bytes()[1] {
            b'O' => String::from_utf8_lossy(&heap_string(file, &bytes)?).into(),
            b'S' | b'V' => BASE64_STANDARD.encode(bytes).into(),
            b'c' => bytes.chunks(self.width / 2).map(hex).collect(),
            _ => hex(&bytes),
        })
    }

    /// What NetCDF reads beyond the end of a variable that has no fill value.
    pub fn default_fill(&self) -> Vec<u8> {
        const FLOAT: f64 = 9.969_209_968_386_869e36;
        let bits = match (self.dtype.as_bytes()[1], self.width) {
            (b'f', 4) => u64::from((FLOAT as f32).to_bits()),
            (b'f', 8) => FLOAT.to_bits(),
            (b'i', 8) => (i64::MIN + 2) as u64,
            (b'u', 8) => u64::MAX - 1,
            (b'i', width) => (1 << (8 * width - 1)) + 1,
            (b'u', _) => u64::MAX,
            _ => return vec![0; self.width],
        };
        match self.dtype.starts_with('>') {
            true => bits.to_be_bytes()[8 - self.width..].to_vec(),
            false => bits.to_le_bytes()[..self.width].to_vec(),
        }
    }
}

fn base_of(datatype: &Datatype) -> &Datatype {
    if let Datatype::Enum { base, .. } = datatype { base } else { datatype }
}

/// Whether this is the enum in which h5py stores a boolean.
fn is_boolean(datatype: &Datatype) -> bool {
    let is_truth = |member: &EnumMember| {
        matches!((&*member.name, &member.value[..]), ("FALSE", [0]) | ("TRUE", [1]))
    };
    matches!(datatype, Datatype::Enum { members, .. } if members.len() == 2 && members.iter().all(is_truth))
}

/// CF's attributes for the names of an enum's values. The values stay numbers, as in xarray.
pub(super) fn enum_attributes(datatype: &Datatype) -> Object {
    let Datatype::Enum { base, members } = datatype else { return Object::new() };
    let values = members
        .iter()
        .map(|member| integer(&member.value, base).and_then(serde_json::Number::from_i128));
    let names: Vec<_> = members.iter().map(|member| member.name.replace(' ', "_")).collect();
    let attributes = [("flag_values", values.collect()), ("flag_meanings", names.join(" ").into())];
    attributes
        .into_iter()
        .filter(|_| !is_boolean(datatype))
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// Whether a float is IEEE 754. The library drops where a float keeps its exponent and mantissa, so this
/// reads the raw bytes of the type.
fn is_ieee(raw: &[u8], width: usize) -> bool {
    const VAX_ORDER: u8 = 0x40;
    let (exponent, mantissa) = match width {
        2 => (5, 10),
        4 => (8, 23),
        8 => (11, 52),
        _ => return false,
    };
    let [low, high] = ((1_u16 << (exponent - 1)) - 1).to_le_bytes();
    let ieee_layout = [0, 0, 8 * width as u8, 0, mantissa, exponent, 0, mantissa, low, high, 0, 0];
    raw.get(8..20) == Some(&ieee_layout) && raw[1] & VAX_ORDER == 0
}

/// The byte order of a complex number, or `None` unless the fields are a real and an imaginary part with
/// nothing between or after them.
fn complex_order(fields: &[CompoundField], width: usize) -> Option<ByteOrder> {
    let [re, im] = fields else { return None };
    let Datatype::FloatingPoint { size: size @ (4 | 8), byte_order } = re.datatype else {
        return None;
    };
    let names = [re, im].map(|field| field.name.to_lowercase());
    let is_complex = matches!(&*names[0], "r" | "re" | "real")
        && matches!(&*names[1], "i" | "im" | "imag" | "imaginary")
        && im.datatype == re.datatype
        && (re.byte_offset, im.byte_offset, width) == (0, size.into(), 2 * usize::from(size));
    is_complex.then_some(byte_order)
}

fn bits(bytes: &[u8], order: ByteOrder) -> u64 {
    let append = |bits: u64, byte: &u8| bits << 8 | u64::from(*byte);
    match order {
        ByteOrder::BigEndian => bytes.iter().fold(0, append),
        ByteOrder::LittleEndian => bytes.iter().rev().fold(0, append),
    }
}

/// The low `count` of some bits as a number.
fn extended(bits: u64, count: u32, is_signed: bool) -> i128 {
    let high = bits << (64 - count);
    if is_signed { (high as i64 >> (64 - count)).into() } else { (high >> (64 - count)).into() }
}

pub(super) fn integer(bytes: &[u8], datatype: &Datatype) -> Option<i128> {
    let Datatype::FixedPoint { size: size @ 1..=8, signed, byte_order } = *datatype else {
        return None;
    };
    Some(extended(bits(bytes, byte_order), 8 * u32::from(size), signed))
}

pub(super) fn float(bytes: &[u8], order: ByteOrder) -> Option<f64> {
    match (bytes.len(), bits(bytes, order)) {
        (2, bits) => Some(f16::from_bits(bits as u16).into()),
        (4, bits) => Some(f32::from_bits(bits as u32).into()),
        (8, bits) => Some(f64::from_bits(bits)),
        _ => None,
    }
}

fn heap_string(file: &Hdf5File, address: &[u8]) -> Result<Vec<u8>, String> {
    let found = file.root_group().and_then(|root| root.resolve_vlen_reference_bytes(address, 1));
    found.map_err(|error| format!("a string in its heap is damaged ({error})"))
}

impl ElementForm {
    fn of_integer(
        raw: &[u8],
        width: usize,
        order: ByteOrder,
        is_signed: bool,
    ) -> Result<Self, String> {
        const ENUM: u8 = 8;
        // An enum's base type follows its own eight bytes.
        let start = if raw.first().is_some_and(|class| class & 15 == ENUM) { 16 } else { 8 };
        let field = |at: usize| {
            raw.get(at..at + 2).map_or(0, |bytes| bits(bytes, ByteOrder::LittleEndian) as u32)
        };
        match (field(start), field(start + 2), 8 * width as u32) {
            (0, bits, width_bits) if bits == width_bits => Ok(Self::Plain),
            (offset, bits @ 1.., width_bits) if offset + bits <= width_bits => {
                Ok(Self::Narrow { width, order, is_signed, offset, bits })
            }
            (offset, bits, _) => {
                Err(damaged(format!("an integer has {bits} bits from bit {offset}")))
            }
        }
    }

    fn normalise(self, elements: &mut [u8]) {
        match self {
            Self::Plain | Self::InHeap => {}
            Self::Padded { width, with_spaces } => {
                for text in elements.chunks_exact_mut(width) {
                    let end = match with_spaces {
                        true => text.iter().rposition(|byte| *byte != b' ').map_or(0, |at| at + 1),
                        false => text.iter().position(|byte| *byte == 0).unwrap_or(width),
                    };
                    text[end..].fill(0);
                }
            }
            Self::Narrow { width, order, is_signed, offset, bits: count } => {
                for element in elements.chunks_exact_mut(width) {
                    let value = extended(bits(element, order) >> offset, count, is_signed);
                    element.copy_from_slice(&value.to_le_bytes()[..width]);
                    if order == ByteOrder::BigEndian {
                        element.reverse();
                    }
                }
            }
        }
    }

    /// Converts a stored chunk to its numpy type, and strings to the format of the `vlen-utf8` codec.
    pub async fn elements(self, file: (&Location, &Version), stored: Bytes) -> Result<Bytes> {
        match self {
            Self::Plain => Ok(stored),
            Self::InHeap => {
                PagedFile::parse(file, move |pages| strings(&open(pages)?, &stored)).await
            }
            _ => {
                let mut elements = Vec::from(stored);
                self.normalise(&mut elements);
                Ok(elements.into())
            }
        }
    }
}

fn strings(file: &Hdf5File, addresses: &[u8]) -> Result<Bytes, String> {
    let addresses = addresses.chunks_exact(8 + usize::from(file.superblock().offset_size));
    let mut items = Vec::from((addresses.len() as u32).to_le_bytes());
    for address in addresses {
        let text = heap_string(file, address)?;
        if items.len() + text.len() > MAX_TEXT_BYTES {
            return Err(format!(
                "its strings are too long; the limit is {} MiB a chunk",
                MAX_TEXT_BYTES >> 20
            ));
        }
        items.extend((text.len() as u32).to_le_bytes());
        items.extend(text);
    }
    Ok(items.into())
}
