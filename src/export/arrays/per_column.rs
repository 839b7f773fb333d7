//! The options `attributes` and `pack`. Each is a JSON object with an entry for each column that it concerns.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::Field;
use serde::Deserialize;
use serde_json::Value;

use crate::errors::suggestion;
use crate::formats::dataset::StoredForm;
use crate::formats::dataset::encoding::{DECODING_ATTRIBUTES, tick_and_calendar};
use crate::formats::json::{self, Object};
use crate::formats::zarr::element::Element;

/// The user's changes to attributes. A null removes one.
#[derive(Default)]
pub(super) struct AttributeChanges {
    pub of_file: Object,
    pub of_columns: BTreeMap<String, Object>,
}

impl AttributeChanges {
    pub fn parse(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str = r#"{"title": "Anomalies", "anomaly": {"units": "K"}}"#;
        let entries: Object = json::parse_as(text.as_bytes())
            .map_err(|cause| format!("it {cause}. Write it like '{EXAMPLE}'"))?;
        let mut changes = Self::default();
        for (name, value) in entries {
            match value {
                Value::Object(attributes) => changes.of_columns.extend([(name, attributes)]),
                value => changes.of_file.extend([(name, value)]),
            }
        }
        Ok(changes)
    }

    /// Fails for a column that is not among the arrays, and for a change by which readers would get other values.
    pub fn check(&self, arrays: &[&Field]) -> Result<(), String> {
        let is_ours = |name: &str| {
            name.starts_with("latticeql") || ["coordinates", "_ARRAY_DIMENSIONS"].contains(&name)
        };
        if let Some(name) = self.of_file.keys().find(|name| is_ours(name)) {
            return Err(format!("'{name}' is written by the export itself"));
        }
        for (column, changes) in &self.of_columns {
            let field = find(arrays, column)?;
            let is_time = field.data_type().is_temporal() || tick_and_calendar(field).is_some();
            let says_how_to_read = |name: &&String| {
                is_ours(name)
                    || DECODING_ATTRIBUTES.contains(&name.as_str())
                    || *name == "dtype"
                    || (is_time && ["units", "calendar"].contains(&name.as_str()))
            };
            if let Some(name) = changes.keys().find(says_how_to_read) {
                return Err(format!(
                    "'{name}' says how '{column}' is stored, and is written by the export itself."
                ));
            }
        }
        Ok(())
    }
}

/// The form in which the user wants each column. `None` is its own type, however its source was packed.
#[derive(Default)]
pub(super) struct Packings(pub BTreeMap<String, Option<StoredForm>>);

/// One column's packing, in the words of xarray's `encoding`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Packing {
    dtype: Option<String>,
    scale_factor: f64,
    #[serde(default)]
    add_offset: f64,
    #[serde(rename = "_FillValue")]
    fill_value: Option<i64>,
}

impl Packings {
    pub fn parse(text: &str) -> Result<Self, String> {
        const EXAMPLE: &str =
            r#"{"tas": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 273.15}}"#;
        let entries: BTreeMap<String, Option<Packing>> = serde_json::from_str(text)
            .map_err(|error| format!("{error}. Write it like '{EXAMPLE}'"))?;
        let form = |(column, packing): (String, Option<Packing>)| {
            let form = packing.map(Packing::form).transpose();
            Ok((column.clone(), form.map_err(|cause| format!("for '{column}', {cause}"))?))
        };
        entries.into_iter().map(form).collect::<Result<_, String>>().map(Self)
    }

    pub fn check(&self, arrays: &[&Field]) -> Result<(), String> {
        for (column, form) in &self.0 {
            let data_type = find(arrays, column)?.data_type();
            if form.is_some() && !data_type.is_numeric() {
                return Err(format!(
                    "'{column}' has the type {data_type}, and only numbers are packed"
                ));
            }
        }
        Ok(())
    }
}

impl Packing {
    fn form(self) -> Result<StoredForm, String> {
        let dtype = self.dtype.as_deref().unwrap_or("int16");
        let (element, farthest) = match Element::from_name(dtype, &Value::Null) {
            Some(element @ Element::Int(width @ ..=4)) => (element, -1_i64 << (8 * width - 1)),
            Some(element @ Element::UInt(width @ ..=4)) => (element, (1 << (8 * width)) - 1),
            _ => return Err(format!("the dtype '{dtype}' is no integer of 8, 16 or 32 bits")),
        };
        let fill = Value::from(self.fill_value.unwrap_or(farthest));
        if element.scalar(&fill).is_none() {
            return Err(format!("the _FillValue {fill} does not fit {dtype}"));
        }
        if !self.scale_factor.is_normal() {
            return Err("the scale_factor may not be 0".to_owned());
        }
        let attributes = [
            ("scale_factor".to_owned(), self.scale_factor.into()),
            ("add_offset".to_owned(), self.add_offset.into()),
            ("_FillValue".to_owned(), fill),
        ];
        Ok(StoredForm::new(element, Object::from_iter(attributes)))
    }
}

fn find<'a>(arrays: &[&'a Field], name: &str) -> Result<&'a Field, String> {
    arrays.iter().copied().find(|field| field.name() == name).ok_or_else(|| {
        let hint = suggestion(name, arrays.iter().map(|field| field.name().as_str()));
        format!("the export has no array '{name}'.{hint}")
    })
}
