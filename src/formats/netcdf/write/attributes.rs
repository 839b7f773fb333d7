//! Writes attributes to a NetCDF file. They come as JSON, which has lost the types of their numbers.

use rust_hdf5::{DatatypeMessage, H5Dataset, H5File, H5Type, VarLenUnicode};
use serde_json::Value;

use super::names::check_attribute_name;
use crate::errors::printable;
use crate::formats::json::{self, Object};
use crate::formats::zarr::element::Element;

/// The attributes that have their variable's type by the CF conventions.
const TYPED_LIKE_VALUES: [&str; 8] = [
    "_FillValue",
    "actual_range",
    "flag_masks",
    "flag_values",
    "missing_value",
    "valid_max",
    "valid_min",
    "valid_range",
];

#[derive(Clone, Copy)]
pub(super) enum Owner<'a> {
    File(&'a H5File),
    Variable(&'a H5Dataset, Element),
}

impl Owner<'_> {
    pub fn set_all(self, attributes: &Object) -> Result<(), String> {
        for (name, value) in attributes {
            check_attribute_name(name).map_err(|cause| {
                let name = printable(name);
                format!(
                    "attribute '{name}': {cause}. A null in the option attributes leaves it out"
                )
            })?;
            let written = self.set(name, value, attributes);
            written.map_err(|error| format!("attribute '{name}': {error}"))?;
        }
        Ok(())
    }

    /// Writes numbers and texts as such, and anything else as the text of its JSON.
    fn set(self, name: &str, value: &Value, all: &Object) -> rust_hdf5::Result<()> {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let stored_as = |element: Element| {
            let parts: Option<Vec<_>> = items.iter().map(|item| element.bytes(item)).collect();
            Some((element, parts?.concat()))
        };
        let mut numbers = self.types_for(name, items, all).into_iter().filter_map(stored_as);
        let texts: Option<Vec<_>> = items.iter().map(Value::as_str).collect();
        match (numbers.next(), texts) {
            (Some((element, bytes)), _) => self.set_numbers(name, element, &bytes),
            (None, Some(texts)) if value.is_array() && !texts.is_empty() => {
                self.set_texts(name, &texts)
            }
            _ => self.set_text(name, &json::text(value)),
        }
    }

    /// The types that an attribute's numbers may have, the best first.
    fn types_for(self, name: &str, items: &[Value], all: &Object) -> Vec<Element> {
        let are_all = |test: fn(&Value) -> bool| !items.is_empty() && items.iter().all(test);
        let own = match self {
            Self::Variable(_, element) if TYPED_LIKE_VALUES.contains(&name) => {
                Some(element).filter(|element| element.width().is_some())
            }
            _ => None,
        };
        if name == "_FillValue" {
            return Vec::from_iter(own);
        }
        // The two factors of packing have one type, which is that of the unpacked values.
        let factors = ["scale_factor", "add_offset"];
        let peers: Vec<_> = match factors.contains(&name) {
            true => factors.iter().filter_map(|key| json::float(all.get(*key)?)).collect(),
            false => items.iter().filter_map(json::float).collect(),
        };
        let float = Element::Float(if json::were_singles(&peers) { 4 } else { 8 });
        let has_floats = !are_all(|item| item.is_i64() || item.is_u64()) || factors.contains(&name);
        // Floats beside packed integers are meant for the unpacked values.
        let own = own.filter(|own| matches!(own, Element::Float(_)) || !has_floats);
        match () {
            () if are_all(Value::is_boolean) => vec![Element::Int(1)],
            () if !are_all(json::is_number) => Vec::new(),
            () if has_floats => own.into_iter().chain([float]).collect(),
            () => own
                .into_iter()
                .chain([Element::Int(4), Element::Int(8), Element::UInt(8)])
                .collect(),
        }
    }

    fn set_numbers(self, name: &str, element: Element, bytes: &[u8]) -> rust_hdf5::Result<()> {
        let set = match element {
            Element::Int(1) => Self::set_array::<i8>,
            Element::Int(2) => Self::set_array::<i16>,
            Element::Int(4) => Self::set_array::<i32>,
            Element::Int(_) => Self::set_array::<i64>,
            Element::UInt(1) => Self::set_array::<u8>,
            Element::UInt(2) => Self::set_array::<u16>,
            Element::UInt(4) => Self::set_array::<u32>,
            Element::UInt(_) => Self::set_array::<u64>,
            Element::Float(4) => Self::set_array::<f32>,
            _ => Self::set_array::<f64>,
        };
        set(self, name, bytes)
    }

    fn set_array<T: H5Type + bytemuck::Pod>(
        self,
        name: &str,
        bytes: &[u8],
    ) -> rust_hdf5::Result<()> {
        let values: Vec<T> = bytemuck::pod_collect_to_vec(bytes);
        match self {
            Self::File(file) => file.set_attr_array_numeric(name, &values),
            Self::Variable(dataset, _) => {
                let attribute = dataset.new_attr::<T>().shape([values.len() as u64]);
                attribute.create(name)?.write_array(&values)
            }
        }
    }

    fn set_texts(self, name: &str, texts: &[&str]) -> rust_hdf5::Result<()> {
        match self {
            Self::File(file) => file.set_attr_string_array(name, texts),
            Self::Variable(dataset, _) => {
                let attribute = dataset.new_attr::<VarLenUnicode>().shape([texts.len() as u64]);
                attribute.create(name)?.write_string_array(texts)
            }
        }
    }

    /// Writes a text as NetCDF's characters, which programs for the classic format understand too.
    pub fn set_text(self, name: &str, text: &str) -> rust_hdf5::Result<()> {
        let bytes = Vec::from(if text.is_empty() { "\0" } else { text });
        let datatype = DatatypeMessage::fixed_string(bytes.len() as u32);
        match self {
            Self::File(file) => file.set_attr_typed(name, datatype, bytes),
            Self::Variable(dataset, _) => dataset.set_attr_typed(name, datatype, bytes),
        }
    }
}
