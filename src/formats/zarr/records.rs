//! numpy's structured types, whose elements are records. They become structs.
//!
//! A type is a list of fields, each `[name, type]` or `[name, type, shape]`. A field without a name is a gap.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, FixedSizeListArray, StringArray, StructArray,
};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::arrow::error::ArrowError;
use serde_json::Value;

use super::element::{Element, Elements};
use super::{MAX_CHUNK_BYTES, json};
use crate::formats::dataset::nan_positions;

/// A field of the type `|O`, which only HDF5 files give, is a text that follows its record. The field says where
/// it starts and ends, in four bytes each.
pub(crate) const TEXT_FIELD_BYTES: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct RecordType {
    /// Each field's name, its offset in the record, and its type.
    fields: Vec<(String, usize, FieldType)>,
    pub width: usize,
}

#[derive(Clone, Debug)]
enum FieldType {
    Plain { element: Element, is_big_endian: bool },
    Text,
    Record(RecordType),
    List(usize, Box<FieldType>),
}

/// A record's bytes, and the offset of some field in them.
type Place<'a> = (&'a [u8], usize);

impl RecordType {
    pub fn parse(dtype: &Value) -> Option<Self> {
        let (mut fields, mut width) = (Vec::new(), 0_usize);
        for field in dtype.as_array()? {
            let (name, field_type) = (field[0].as_str()?, FieldType::parse(&field[1], &field[2])?);
            let offset = width;
            width =
                width.checked_add(field_type.width()).filter(|width| *width <= MAX_CHUNK_BYTES)?;
            fields.extend((!name.is_empty()).then(|| (name.to_owned(), offset, field_type)));
        }
        (!fields.is_empty()).then_some(Self { fields, width })
    }

    pub fn data_type(&self) -> DataType {
        DataType::Struct(self.arrow_fields())
    }

    fn arrow_fields(&self) -> Fields {
        self.fields
            .iter()
            .map(|(name, _, field_type)| Field::new(name, field_type.data_type(), true))
            .collect()
    }

    /// Makes structs of an array of records' bytes. With `nan_is_missing`, a field that is NaN becomes NULL.
    pub fn unpack(&self, records: &ArrayRef, nan_is_missing: bool) -> Result<ArrayRef, String> {
        let records = records.as_binary::<i32>();
        let places = Vec::from_iter((0..records.len()).map(|row| (records.value(row), 0)));
        if places.iter().any(|(record, _)| record.len() < self.width) {
            return Err("a record is shorter than its type".to_owned());
        }
        let columns = self.columns(&places, nan_is_missing)?;
        Ok(Arc::new(
            StructArray::try_new(self.arrow_fields(), columns, records.nulls().cloned())
                .map_err(describe)?,
        ))
    }

    fn columns(&self, places: &[Place], nan_is_missing: bool) -> Result<Vec<ArrayRef>, String> {
        let column = |(_, offset, field_type): &(String, usize, FieldType)| {
            field_type.values(
                &Vec::from_iter(places.iter().map(|(record, at)| (*record, at + offset))),
                nan_is_missing,
            )
        };
        self.fields.iter().map(column).collect()
    }
}

fn describe(error: ArrowError) -> String {
    error.to_string()
}

impl FieldType {
    fn parse(dtype: &Value, shape: &Value) -> Option<Self> {
        let mut parsed = match dtype.as_str() {
            None => Self::Record(RecordType::parse(dtype)?),
            Some("|O") => Self::Text,
            Some(spelling) => {
                let (element, is_big_endian) = Element::from_numpy(spelling)
                    .filter(|(element, _)| element.width().is_some())?;
                Self::Plain { element, is_big_endian }
            }
        };
        for len in
            if shape.is_null() { Vec::new() } else { json::lengths(shape)? }.into_iter().rev()
        {
            (1..=MAX_CHUNK_BYTES).contains(&parsed.width().saturating_mul(len)).then_some(())?;
            parsed = Self::List(len, Box::new(parsed));
        }
        Some(parsed)
    }

    fn width(&self) -> usize {
        match self {
            Self::Plain { element, .. } => element.memory_size(),
            Self::Text => TEXT_FIELD_BYTES,
            Self::Record(record) => record.width,
            Self::List(len, item) => len * item.width(),
        }
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Plain { element, .. } => element.data_type(),
            Self::Text => DataType::Utf8,
            Self::Record(record) => record.data_type(),
            Self::List(len, item) => {
                DataType::new_fixed_size_list(item.data_type(), *len as i32, true)
            }
        }
    }

    fn values(&self, places: &[Place], nan_is_missing: bool) -> Result<ArrayRef, String> {
        match self {
            Self::Plain { element, is_big_endian } => {
                let mut bytes = Vec::with_capacity(places.len() * self.width());
                places.iter().for_each(|(record, at)| {
                    bytes.extend_from_slice(&record[*at..][..self.width()])
                });
                if *is_big_endian {
                    bytes.chunks_exact_mut(element.word_size()).for_each(<[u8]>::reverse);
                }
                let values = element.to_array(Elements::Packed(bytes.into()))?;
                match nan_positions(&values).filter(|_| nan_is_missing) {
                    Some(is_nan) => {
                        nullif(&values, &BooleanArray::new(is_nan, None)).map_err(describe)
                    }
                    None => Ok(values),
                }
            }
            Self::Text => {
                let texts: Option<StringArray> =
                    places.iter().map(|place| text_at(*place).map(Some)).collect();
                Ok(Arc::new(texts.ok_or("a string in a record is not UTF-8")?))
            }
            Self::Record(record) => {
                let columns = record.columns(places, nan_is_missing)?;
                Ok(Arc::new(
                    StructArray::try_new(record.arrow_fields(), columns, None).map_err(describe)?,
                ))
            }
            Self::List(len, item) => {
                let items = places.iter().flat_map(|&(record, at)| {
                    (0..*len).map(move |number| (record, at + number * item.width()))
                });
                let (field, items) = (
                    Field::new_list_field(item.data_type(), true),
                    item.values(&Vec::from_iter(items), nan_is_missing)?,
                );
                Ok(Arc::new(
                    FixedSizeListArray::try_new(field.into(), *len as i32, items, None)
                        .map_err(describe)?,
                ))
            }
        }
    }
}

fn text_at((record, at): Place<'_>) -> Option<&str> {
    let [start, end] = record[at..][..TEXT_FIELD_BYTES].as_chunks().0 else { return None };
    str::from_utf8(
        record.get(u32::from_le_bytes(*start) as usize..u32::from_le_bytes(*end) as usize)?,
    )
    .ok()
}
