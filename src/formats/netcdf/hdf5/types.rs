//! Maps HDF5's data types to numpy's.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rust_hdf5::format::FormatResult;
use rust_hdf5::format::messages::datatype::{CompoundMember, EnumMember};
use rust_hdf5::{ByteOrder, DatatypeMessage as Datatype};
use serde_json::{Value, json};

use super::element_form::{ElementForm, Oddity};
use super::file::Hdf5File;
use super::numbers::{IntegerBits, bits, number};
use super::{describe_flaw, invalid};
use crate::formats::json::Object;
use crate::formats::zarr::records::TEXT_FIELD_BYTES;

/// How a string of fixed length is filled up.
const ZERO_PADDED: u8 = 1;
pub(super) const SPACE_PADDED: u8 = 2;

/// The widest element that is accepted, so that a damaged width allocates nothing large.
const MAX_ELEMENT_BYTES: usize = 64 << 20;

/// The most strings and narrow integers that a record may have.
const MAX_ODDITIES: usize = 1 << 16;

/// Decodes a type. HDF5 2's complex number, which the library lacks, becomes the usual compound. Its class is in
/// the low bits of the first byte, and the type of its parts follows the eight bytes of its own.
pub(super) fn decode_type(file: &Hdf5File, message: &[u8]) -> FormatResult<Datatype> {
    const COMPLEX: u8 = 11;
    const IS_HOMOGENEOUS: u8 = 1;
    match message {
        [class, IS_HOMOGENEOUS, _, _, _, _, _, _, part @ ..] if class & 15 == COMPLEX => {
            let (part, _) = Datatype::decode(part, &file.widths)?;
            let width = part.element_size();
            let member = |name: &str, offset| CompoundMember {
                name: name.to_owned(),
                offset,
                datatype: part.clone(),
            };
            Ok(Datatype::compound(
                width.saturating_mul(2),
                vec![member("r", 0), member("i", width)],
            ))
        }
        _ => Ok(Datatype::decode(message, &file.widths)?.0),
    }
}

pub(super) struct ElementType {
    /// The data type as Zarr's version 2 spells it: a text, or for a record a list of fields.
    pub dtype: Value,
    pub form: ElementForm,
}

impl ElementType {
    pub fn of(file: &Hdf5File, datatype: &Datatype) -> Result<Self, String> {
        let width = datatype.element_size_ctx(&file.widths) as usize;
        if !(1..=MAX_ELEMENT_BYTES).contains(&width) {
            return Err(format!(
                "its elements have {width} bytes; the limit is {MAX_ELEMENT_BYTES}"
            ));
        }
        let mut speller = Speller { file, oddities: Vec::new() };
        let dtype = speller.spell(datatype, 0)?;
        Ok(Self {
            form: ElementForm { width, is_record: dtype.is_array(), oddities: speller.oddities },
            dtype,
        })
    }

    /// A stored element as Zarr's `fill_value`.
    pub fn fill_value(&self, file: &Hdf5File, stored: &[u8]) -> Result<Value, String> {
        let mut bytes = stored.to_vec();
        self.form.normalise(&mut bytes);
        let bytes = self.form.with_strings(file, &bytes)?;
        let spelling = self.dtype.as_str().unwrap_or("|V").as_bytes();
        let order =
            if spelling[0] == b'>' { ByteOrder::BigEndian } else { ByteOrder::LittleEndian };
        let hex = |bytes: &[u8]| Value::from(format!("{:#x}", bits(bytes, order)));
        Ok(match spelling[1] {
            b'O' => String::from_utf8_lossy(&bytes).into(),
            b'S' | b'V' => BASE64_STANDARD.encode(bytes).into(),
            b'c' => bytes.chunks(self.form.width / 2).map(hex).collect(),
            _ => hex(&bytes),
        })
    }
}

/// Spells a type, and gathers its odd parts on the way.
struct Speller<'a> {
    file: &'a Hdf5File,
    oddities: Vec<(std::ops::Range<usize>, Oddity)>,
}

impl Speller<'_> {
    fn width(&self, datatype: &Datatype) -> usize {
        datatype.element_size_ctx(&self.file.widths) as usize
    }

    /// Spells a type that lies `at` some bytes into an element.
    fn spell(&mut self, datatype: &Datatype, at: usize) -> Result<Value, String> {
        let width = self.width(datatype);
        let number = |letter: char, order: ByteOrder| {
            format!("{}{letter}{width}", if order == ByteOrder::BigEndian { '>' } else { '<' })
        };
        let unsupported = |what: &str| Err(format!("its data type, {what}, is not supported"));
        let is_word = [1, 2, 4, 8].contains(&width);
        let (spelling, oddity) = match *datatype {
            _ if is_boolean(datatype) && width == 1 => ("|b1".to_owned(), None),
            _ if let Some(integer) = IntegerBits::of(datatype).filter(|_| is_word) => (
                number(integer.letter(), integer.order),
                (!integer.fills(width)).then_some(Oddity::Narrow(integer)),
            ),
            Datatype::BitField { byte_order, .. } if is_word => (number('u', byte_order), None),
            Datatype::FloatingPoint { byte_order, .. } if datatype.ieee_format().is_some() => {
                (number('f', byte_order), None)
            }
            Datatype::Compound { ref members, .. } => match complex_order(members, width) {
                Some(order) => (number('c', order), None),
                None => return self.fields(members, at..at + width),
            },
            Datatype::FixedString { padding, .. } => {
                let padded = Oddity::Padded { with_spaces: padding == SPACE_PADDED };
                (format!("|S{width}"), Some(padded).filter(|_| width > 1 && padding != ZERO_PADDED))
            }
            Datatype::VarLenString { .. } => ("|O".to_owned(), Some(Oddity::InHeap)),
            Datatype::Opaque { .. } => (format!("|V{width}"), None),
            Datatype::Array { .. } => return unsupported("an array in each element"),
            Datatype::VarLenSequence { .. } => return unsupported("lists of varying length"),
            Datatype::Reference { .. } => return unsupported("references"),
            _ => return unsupported(&format!("numbers of {width} bytes in an unusual format")),
        };
        self.oddities.extend(oddity.map(|oddity| (at..at + width, oddity)));
        match self.oddities.len() <= MAX_ODDITIES {
            true => Ok(spelling.into()),
            false => unsupported(&format!("a record of more than {MAX_ODDITIES} strings")),
        }
    }

    /// A record's fields in the order of their places. The gaps between them are fields without a name.
    fn fields(
        &mut self,
        members: &[CompoundMember],
        place: std::ops::Range<usize>,
    ) -> Result<Value, String> {
        let mut members = Vec::from_iter(members);
        members.sort_by_key(|member| member.offset);
        let (mut fields, mut end) = (Vec::new(), place.start);
        let gap = |len: usize| (len > 0).then(|| json!(["", format!("|V{len}")]));
        for CompoundMember { name, offset, datatype } in members {
            let at = place.start + *offset as usize;
            if at < end || at + self.width(datatype) > place.end {
                return Err(describe_flaw(invalid("the fields of a record overlap")));
            }
            fields.extend(gap(at - end));
            let (field, width) = self
                .field(name, datatype, at)
                .map_err(|cause| format!("field '{name}': {cause}"))?;
            fields.push(field);
            end = at + width;
        }
        Ok(fields.into_iter().chain(gap(place.end - end)).collect())
    }

    /// A field, and the bytes that its spelling covers.
    fn field(
        &mut self,
        name: &str,
        datatype: &Datatype,
        at: usize,
    ) -> Result<(Value, usize), String> {
        let width = self.width(datatype);
        match datatype {
            Datatype::VarLenString { .. } => {
                Ok((json!([name, self.spell(datatype, at)?]), TEXT_FIELD_BYTES))
            }
            Datatype::Array { dims, base } if !matches!(**base, Datatype::VarLenString { .. }) => {
                let (step, before) = (self.width(base).max(1), self.oddities.len());
                let item = self.spell(base, at)?;
                let is_odd = self.oddities.len() > before;
                for later in (at..at + width).step_by(step).skip(1).take_while(|_| is_odd) {
                    self.spell(base, later)?;
                }
                Ok((json!([name, item, dims]), width))
            }
            _ => Ok((json!([name, self.spell(datatype, at)?]), width)),
        }
    }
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
    let values = members.iter().map(|member| number(&member.value, base));
    let names: Vec<_> = members.iter().map(|member| member.name.replace(' ', "_")).collect();
    let attributes = [("flag_values", values.collect()), ("flag_meanings", names.join(" ").into())];
    attributes
        .into_iter()
        .filter(|_| !is_boolean(datatype))
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

/// The byte order of a complex number, or `None` unless the fields are a real and an imaginary part with
/// nothing between or after them.
fn complex_order(members: &[CompoundMember], width: usize) -> Option<ByteOrder> {
    let [re, im] = members else { return None };
    let Datatype::FloatingPoint { size: size @ (4 | 8), byte_order, .. } = re.datatype else {
        return None;
    };
    let names = [re, im].map(|member| member.name.to_lowercase());
    let is_complex = matches!(&*names[0], "r" | "re" | "real")
        && matches!(&*names[1], "i" | "im" | "imag" | "imaginary")
        && im.datatype == re.datatype
        && re.datatype.ieee_format().is_some()
        && (re.offset, im.offset, width) == (0, size, 2 * size as usize);
    is_complex.then_some(byte_order)
}
