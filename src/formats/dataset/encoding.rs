//! How a column becomes a new array by the CF conventions, whichever format holds it.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::Result;
use serde_json::{Value, json};

use super::cf::{Decoding, NAN_IS_VALUE};
use super::valid_range::VALID_RANGE_ATTRIBUTES;
use super::{CALENDAR_KEY, FILL_KEY, StoredForm, attributes};
use crate::formats::json::Object;
use crate::formats::time::{Calendar, CfTime};
use crate::formats::zarr::element::Element;
use crate::formats::zarr::write::ArrayWriter;

/// The attributes that say how to turn stored numbers into values.
pub(crate) const DECODING_ATTRIBUTES: [&str; 5] =
    ["scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"];

/// A Zarr store or a NetCDF file that is being written.
pub(crate) trait NewDataset: Send {
    fn add(&mut self, spec: &ArraySpec) -> Result<ArrayWriter>;
}

/// An array that is to be written.
pub(crate) struct ArraySpec<'a> {
    pub field: &'a Field,
    pub dims: Vec<&'a str>,
    pub shape: Vec<usize>,
    pub chunks: Vec<usize>,
    pub shards: Option<Vec<usize>>,
    /// The attributes that describe its values.
    pub attributes: Object,
    /// The user's changes to all its attributes. A null removes one.
    pub changes: Object,
    /// How to store the values, if not in their own type.
    pub form: Option<StoredForm>,
    /// What to store for NULL in integers and strings, which have no missing value of their own.
    pub fill_value: Option<&'a str>,
    pub nan_is_value: bool,
    /// Whether it is a dimension's coordinate or describes one, so that CF allows no missing value in it.
    pub is_axis: bool,
}

pub(crate) struct Encoding {
    pub element: Element,
    /// All attributes but `_FillValue`, which each format spells in its own way.
    pub attributes: Object,
    /// The stored value that stands for a missing one.
    pub mark: Option<Value>,
    pub is_time: bool,
    /// What a reader does, and so what a writer undoes.
    pub decoding: Decoding,
}

impl Encoding {
    /// `format` is the format's name, for errors.
    pub fn new(spec: &ArraySpec, format: &str) -> Result<Self, String> {
        let (field, mut attributes) = (spec.field, spec.attributes.clone());
        // Columns that were read with `decode => false` bring their attributes, and are stored as they are.
        let is_raw = field.data_type().is_numeric()
            && DECODING_ATTRIBUTES.iter().any(|key| attributes.contains_key(*key));
        let form = match &spec.form {
            Some(_) if is_raw => {
                return Err("it was read without decoding, and is not packed again".into());
            }
            Some(form) => form.clone(),
            None => plain_form(field).ok_or_else(|| no_type(format, field.data_type()))?,
        };
        if form.is_packed() {
            let is_set =
                |key: &&&str| spec.changes.get(**key).is_some_and(|value| !value.is_null());
            if let Some(key) = VALID_RANGE_ATTRIBUTES.iter().find(is_set) {
                return Err(format!(
                    "it is packed, so its {key} would be taken for one of the stored integers"
                ));
            }
            attributes.retain(|key, _| !VALID_RANGE_ATTRIBUTES.contains(&key.as_str()));
        }
        let StoredForm { element, is_time, .. } = form;
        attributes.extend(form.attributes);
        attributes.extend(spec.nan_is_value.then(|| (NAN_IS_VALUE.to_owned(), true.into())));
        attributes::change(&mut attributes, &spec.changes);

        let mark = match attributes.shift_remove("_FillValue") {
            Some(stated) => element.plain_json(&stated),
            None if is_time || spec.form.is_some() => None,
            None => mark_for_nulls(spec, element)?,
        };
        let mut decoding = Decoding::new(element, &mut attributes.clone(), mark.as_ref())?;
        // A number stays one, whatever its units say.
        decoding.time.take_if(|_| !is_time);
        if is_raw {
            decoding = Decoding::none(element);
        }
        attributes.retain(|key, _| !form.inherited.contains(key));
        Ok(Self { element, attributes, mark, is_time, decoding })
    }

    /// The value of cells that are never written, if the type or an attribute has a missing one.
    pub fn fill(&self) -> Option<Value> {
        self.mark.clone().or(match self.element {
            Element::Float(_) => Some(json!("NaN")),
            Element::Complex(_) => Some(json!(["NaN", "NaN"])),
            Element::Int(8) if self.is_time => Some(json!(i64::MIN)),
            _ => None,
        })
    }
}

pub(crate) fn no_type(format: &str, data_type: &DataType) -> String {
    let advice = if data_type.is_nested() { "Select its parts" } else { "CAST it" };
    format!("{format} has no type for {data_type}. {advice}")
}

/// The mark of missing integers and strings: the user's, or else the one that their source had.
fn mark_for_nulls(spec: &ArraySpec, element: Element) -> Result<Option<Value>, String> {
    let fits = |mark: &Value| {
        mark.is_string() == (element == Element::Text)
            && !mark.is_null()
            && element.scalar(mark).is_some()
    };
    match (element, spec.fill_value) {
        (Element::Text, Some(text)) => Ok(Some(text.into())),
        (Element::Int(_) | Element::UInt(_), Some(text)) => {
            let number = serde_json::from_str(text).ok().filter(Value::is_number).filter(fits);
            number.map(Some).ok_or_else(|| {
                format!("the fill_value {text} does not fit its type, {}", spec.field.data_type())
            })
        }
        (Element::Int(_) | Element::UInt(_) | Element::Text, None) => {
            let stored = spec.field.metadata().get(FILL_KEY);
            Ok(stored.and_then(|text| serde_json::from_str(text).ok()).filter(fits))
        }
        _ => Ok(None),
    }
}

/// The form that holds any value of a column's type.
fn plain_form(field: &Field) -> Option<StoredForm> {
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    let element = match data_type {
        _ if let Some((unit, calendar)) = tick_and_calendar(field) => {
            return Some(counts_since_1970(unit, calendar));
        }
        DataType::Duration(unit) => {
            let (name, symbol) = names_of(*unit);
            return Some(counts([("units", name), ("dtype", &format!("timedelta64[{symbol}]"))]));
        }
        DataType::Boolean => Element::Bool,
        _ if data_type.is_signed_integer() => Element::Int(data_type.primitive_width()?),
        _ if data_type.is_unsigned_integer() => Element::UInt(data_type.primitive_width()?),
        _ if data_type.is_floating() => Element::Float(data_type.primitive_width()?),
        DataType::Struct(parts) => {
            let is_complex = parts.iter().map(|part| part.name()).eq(["re", "im"])
                && parts[0].data_type() == parts[1].data_type()
                && matches!(parts[0].data_type(), DataType::Float32 | DataType::Float64);
            Element::Complex(
                2 * parts.first().filter(|_| is_complex)?.data_type().primitive_width()?,
            )
        }
        _ if data_type.is_string() => Element::Text,
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => Element::Bytes,
        _ => return None,
    };
    Some(StoredForm::new(element, Object::new()))
}

/// For a column of dates, the finest unit that it can have, and its calendar.
pub(crate) fn tick_and_calendar(field: &Field) -> Option<(&'static str, &str)> {
    const GREGORIAN: &str = "proleptic_gregorian";
    let data_type = match field.data_type() {
        DataType::Dictionary(_, values) => values,
        other => other,
    };
    match data_type {
        DataType::Date32 | DataType::Date64 => Some(("days", GREGORIAN)),
        DataType::Timestamp(unit, _) => Some((names_of(*unit).0, GREGORIAN)),
        _ => {
            let calendar = field.metadata().get(CALENDAR_KEY).filter(|_| data_type.is_string())?;
            Calendar::parse(calendar).map(|_| ("microseconds", calendar.as_str()))
        }
    }
}

/// The form that counts these dates in the largest unit that holds them all. Most programs that read NetCDF know no
/// unit below a second.
pub(crate) fn coarsest_counts(field: &Field, dates: &[ArrayRef]) -> Option<StoredForm> {
    let (_, calendar) = tick_and_calendar(field)?;
    let holds_all = |unit: &&str| {
        let time = CfTime::instants(&format!("{unit} since 1970-01-01"), calendar);
        dates.iter().all(|dates| {
            let counted = time.and_then(|time| time.offsets(dates).ok());
            counted.is_some_and(|(offsets, unit)| offsets.iter().flatten().all(|n| n % unit == 0))
        })
    };
    let unit = ["days", "hours", "minutes", "seconds"].into_iter().find(holds_all)?;
    Some(counts_since_1970(unit, calendar))
}

fn counts_since_1970(unit: &str, calendar: &str) -> StoredForm {
    counts([("units", &format!("{unit} since 1970-01-01")), ("calendar", calendar)])
}

fn counts(attributes: [(&str, &str); 2]) -> StoredForm {
    let attributes = attributes.into_iter().map(|(key, text)| (key.to_owned(), text.into()));
    StoredForm { is_time: true, ..StoredForm::new(Element::Int(8), attributes.collect()) }
}

/// A unit's name in CF, and its symbol in numpy.
fn names_of(unit: TimeUnit) -> (&'static str, &'static str) {
    match unit {
        TimeUnit::Second => ("seconds", "s"),
        TimeUnit::Millisecond => ("milliseconds", "ms"),
        TimeUnit::Microsecond => ("microseconds", "us"),
        TimeUnit::Nanosecond => ("nanoseconds", "ns"),
    }
}
