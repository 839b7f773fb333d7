//! Reads an object's attributes, and converts those that are numbers or text to JSON.

use rust_hdf5::DatatypeMessage as Datatype;
use rust_hdf5::format::messages::attr_info::AttributeInfoMessage;
use rust_hdf5::format::messages::attribute::{ATTR_FLAG_SPACE_SHARED, ATTR_FLAG_TYPE_SHARED};
use rust_hdf5::format::messages::dataspace::DataspaceMessage;
use rust_hdf5::format::messages::{
    MSG_ATTR_INFO, MSG_ATTRIBUTE, MSG_DATASPACE, MSG_DATATYPE, MSG_FLAG_SHARED,
};
use rust_hdf5::format::{FormatError, FormatResult};
use serde_json::Value;

use super::element_form::unpadded;
use super::file::{Hdf5File, little_endian};
use super::heaps::FractalHeap;
use super::invalid;
use super::numbers::number;
use super::object::{Object, in_shared_heap, shared_message};
use super::types::{SPACE_PADDED, decode_type};
use crate::formats::json;

/// The attributes that the HDF5 and NetCDF libraries use for their bookkeeping.
const HIDDEN: [&str; 7] = [
    "DIMENSION_LIST",
    "DIMENSION_LABELS",
    "REFERENCE_LIST",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
    "_NCProperties",
    "_nc3_strict",
];

/// In the tree of an object's attributes, a record has so many bytes of a place in a heap, then one of flags,
/// and then four of order.
const ID_BYTES: usize = 8;

#[derive(Default)]
pub(super) struct Attributes {
    values: json::Object,
    /// For each axis, a reference to the list of its scales.
    pub dimension_lists: Vec<Vec<u8>>,
}

impl Attributes {
    /// Reads the attributes in the order of their creation. Those of other types than numbers and text are
    /// left out.
    pub fn of(file: &Hdf5File, object: &Object) -> FormatResult<Self> {
        let in_header = object.messages(MSG_ATTRIBUTE);
        let mut stored = Vec::from_iter(
            in_header.map(|message| (message.creation_index.into(), message.data.clone())),
        );
        stored.extend(in_heaps(file, object)?);
        stored.sort_by_key(|(order, _)| *order);
        let mut attributes = Self::default();
        for (_, bytes) in &stored {
            match Attribute::decode(file, bytes) {
                Ok(list)
                    if list.name == "DIMENSION_LIST"
                        && matches!(list.datatype, Datatype::VarLenSequence { .. }) =>
                {
                    attributes.dimension_lists =
                        list.elements.iter().map(|list| list.to_vec()).collect()
                }
                Ok(attribute) => attributes
                    .values
                    .extend(attribute.value(file)?.map(|value| (attribute.name, value))),
                Err(FormatError::UnsupportedFeature(_)) => {}
                Err(damage) => return Err(damage),
            }
        }
        Ok(attributes)
    }

    /// The attributes that are meant for people.
    pub fn shown(&self) -> json::Object {
        let mut shown = self.values.clone();
        let is_of_scale = |name: &str| self.is_scale() && ["CLASS", "NAME"].contains(&name);
        shown.retain(|name, _| !HIDDEN.contains(&name.as_str()) && !is_of_scale(name));
        shown
    }

    pub fn is_scale(&self) -> bool {
        self.text("CLASS") == Some("DIMENSION_SCALE")
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.values.get(name)?.as_str()
    }

    pub fn list(&self, name: &str) -> &[Value] {
        match self.values.get(name) {
            Some(Value::Array(values)) => values,
            value => value.map(std::slice::from_ref).unwrap_or_default(),
        }
    }
}

/// The attributes that are not in the header, each with its place in the order of creation.
fn in_heaps(file: &Hdf5File, object: &Object) -> FormatResult<Vec<(u64, Vec<u8>)>> {
    let info =
        object.message(MSG_ATTR_INFO).map(|info| AttributeInfoMessage::decode(info, &file.widths));
    let Some((info, _)) = info.transpose()?.filter(|(info, _)| info.is_dense()) else {
        return Ok(Vec::new());
    };
    let (tree, records) = file.records_of_tree(info.name_btree_address)?;
    if usize::from(tree.record_size) < ID_BYTES + 5 {
        return Err(invalid("the records of attributes are too short"));
    }
    let is_shared = |record: &&[u8]| record[ID_BYTES] & MSG_FLAG_SHARED != 0;
    let (shared, private): (Vec<_>, Vec<_>) =
        records.chunks_exact(tree.record_size.into()).partition(is_shared);
    let heap = FractalHeap::open(file, info.fractal_heap_address)?;
    let mut messages = heap.objects(private.iter().map(|record| &record[..ID_BYTES]))?;
    for record in &shared {
        messages.push(in_shared_heap(file, MSG_ATTRIBUTE, &record[..ID_BYTES])?);
    }
    let orders =
        private.iter().chain(&shared).map(|record| little_endian(&record[ID_BYTES + 1..][..4]));
    Ok(orders.zip(messages).collect())
}

struct Attribute<'a> {
    name: String,
    datatype: Datatype,
    elements: Vec<&'a [u8]>,
}

impl<'a> Attribute<'a> {
    /// A message has a version, flags and three lengths; then a name, a type and a shape of those lengths; and
    /// then the values. Version 1 pads each part to eight bytes, and version 3 has a further byte before them.
    fn decode(file: &Hdf5File, message: &'a [u8]) -> FormatResult<Self> {
        let cut_off = || invalid("an attribute is cut off");
        let (version, flags) = match message {
            [1, ..] => (1, 0),
            [version @ (2 | 3), flags, ..] => (*version, *flags),
            _ => return Err(invalid("an attribute has an unknown version")),
        };
        let mut rest = message.get(if version == 3 { 9 } else { 8 }..).ok_or_else(cut_off)?;
        let mut part = |number: usize| {
            let len = little_endian(&message[2 + 2 * number..][..2]) as usize;
            let (part, next) =
                rest.split_at_checked(len.next_multiple_of(if version == 1 { 8 } else { 1 }))?;
            rest = next;
            Some(&part[..len])
        };
        let [Some(name), Some(datatype), Some(shape)] = [part(0), part(1), part(2)] else {
            return Err(cut_off());
        };
        let whole = |flag: u8, kind: u16, stored: &[u8]| match flags & flag {
            0 => Ok(stored.to_vec()),
            _ => shared_message(file, kind, stored),
        };
        let datatype = decode_type(file, &whole(ATTR_FLAG_TYPE_SHARED, MSG_DATATYPE, datatype)?)?;
        let (shape, _) = DataspaceMessage::decode(
            &whole(ATTR_FLAG_SPACE_SHARED, MSG_DATASPACE, shape)?,
            &file.widths,
        )?;
        let count =
            if shape.is_null() { 0 } else { shape.element_count().ok_or_else(cut_off)? as usize };
        let width = (datatype.element_size_ctx(&file.widths) as usize).max(1);
        let elements =
            rest.get(..count.saturating_mul(width)).ok_or_else(cut_off)?.chunks(width).collect();
        Ok(Self {
            name: String::from_utf8_lossy(unpadded(name, false)).into_owned(),
            datatype,
            elements,
        })
    }

    /// `None` unless the values are numbers or text.
    fn value(&self, file: &Hdf5File) -> FormatResult<Option<Value>> {
        let text = |bytes: &[u8]| Some(Value::from(String::from_utf8_lossy(bytes)));
        let value = |element: &&[u8]| match self.datatype {
            Datatype::FixedString { padding, .. } => {
                Ok(text(unpadded(unpadded(element, false), padding == SPACE_PADDED)))
            }
            Datatype::VarLenString { .. } => Ok(text(unpadded(&file.follow(element, 1)?, false))),
            _ => Ok(number(element, &self.datatype)),
        };
        match self.datatype {
            Datatype::FixedString { .. } if self.elements.is_empty() => Ok(text(b"")),
            _ => Ok(self
                .elements
                .iter()
                .map(value)
                .collect::<FormatResult<Option<_>>>()?
                .map(json::one_or_list)),
        }
    }
}
