//! Creates the metadata of a new store, as xarray would write it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion::common::Result;
use serde_json::{Value, json};

use super::{ArrayWriter, attributes};
use crate::formats::dataset::cf::{Decoding, NAN_IS_VALUE};
use crate::formats::dataset::open::COLUMNS_KEY;
use crate::formats::dataset::{CALENDAR_KEY, FILL_KEY};
use crate::formats::json::{self, Object};
use crate::formats::time::Calendar;
use crate::formats::zarr::chunks::StoredArray;
use crate::formats::zarr::element::Element;
use crate::formats::zarr::metadata::ArrayInfo;
use crate::formats::{EXPORT_VERSION, EXPORT_VERSION_KEY};
use crate::storage::Location;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Compressor {
    None,
    Zstd(i32),
    Gzip(i32),
    /// Blosc with byte shuffling, around this inner compressor.
    Blosc(&'static str, i32),
}

impl Compressor {
    /// Parses a name with an optional level: `zstd`, `gzip(9)`, ...
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_lowercase();
        let (name, level) =
            text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((&text, ""));
        let level = |usual, most| {
            if level.is_empty() {
                Some(usual)
            } else {
                level.parse().ok().filter(|level| (0..=most).contains(level))
            }
        };
        Some(match name {
            "none" | "uncompressed" => Self::None,
            "zstd" => Self::Zstd(level(1, 22)?),
            "gzip" => Self::Gzip(level(5, 9)?),
            "blosc" => Self::Blosc("zstd", level(3, 9)?),
            "lz4" => Self::Blosc("lz4", level(5, 9)?),
            _ => return None,
        })
    }

    fn describe(self, is_version_2: bool, width: usize) -> Option<(&'static str, Value)> {
        Some(match self {
            Self::None => return None,
            Self::Zstd(level) if is_version_2 => ("zstd", json!({"level": level})),
            Self::Zstd(level) => ("zstd", json!({"level": level, "checksum": true})),
            Self::Gzip(level) => ("gzip", json!({"level": level})),
            Self::Blosc(name, level) if is_version_2 => {
                ("blosc", json!({"cname": name, "clevel": level, "shuffle": 1, "blocksize": 0}))
            }
            Self::Blosc(name, level) => (
                "blosc",
                json!({"cname": name, "clevel": level, "shuffle": "shuffle", "typesize": width, "blocksize": 0}),
            ),
        })
    }
}

pub(crate) struct ArraySpec<'a> {
    pub field: &'a Field,
    pub dims: Vec<&'a str>,
    pub shape: Vec<usize>,
    pub chunks: Vec<usize>,
    pub shards: Option<Vec<usize>>,
    /// What to store for NULL in integers and strings, which have no missing value of their own.
    pub fill_value: Option<&'a str>,
    pub nan_is_value: bool,
    /// The arrays that label its cells, beside its dimensions' own.
    pub coordinates: Vec<&'a str>,
}

/// A store that no reader takes for one until it is finished.
pub(crate) struct NewStore {
    root: Location,
    is_version_2: bool,
    compressor: Compressor,
    /// Arrays of the source that the store lacks.
    lost: Vec<String>,
    /// Each document by its key.
    documents: Object,
}

/// A column's type in version 3 and in version 2, and the attributes that say how to read it.
fn stored_type(field: &Field) -> Option<(String, String, Value)> {
    let unit = |unit: &TimeUnit| match unit {
        TimeUnit::Second => ("seconds", "s"),
        TimeUnit::Millisecond => ("milliseconds", "ms"),
        TimeUnit::Microsecond => ("microseconds", "us"),
        TimeUnit::Nanosecond => ("nanoseconds", "ns"),
    };
    let counts = |attributes| Some(("int64".to_owned(), "<i8".to_owned(), attributes));
    let since = |unit: &str, calendar: &str| {
        counts(json!({"units": format!("{unit} since 1970-01-01"), "calendar": calendar}))
    };
    let number = |name: &str, code: char, width: usize| {
        Some((
            format!("{name}{}", 8 * width),
            format!("{}{code}{width}", if width == 1 { '|' } else { '<' }),
            json!({}),
        ))
    };
    let data_type = if let DataType::Dictionary(_, values) = field.data_type() {
        values
    } else {
        field.data_type()
    };
    match data_type {
        DataType::Boolean => Some(("bool".to_owned(), "|b1".to_owned(), json!({}))),
        _ if data_type.is_signed_integer() => number("int", 'i', data_type.primitive_width()?),
        _ if data_type.is_unsigned_integer() => number("uint", 'u', data_type.primitive_width()?),
        _ if data_type.is_floating() => number("float", 'f', data_type.primitive_width()?),
        DataType::Struct(parts) => {
            let is_complex = parts.iter().map(|part| part.name()).eq(["re", "im"])
                && parts[0].data_type() == parts[1].data_type();
            let part = Some(parts.first()?.data_type()).filter(|part| {
                is_complex && matches!(part, DataType::Float32 | DataType::Float64)
            })?;
            number("complex", 'c', 2 * part.primitive_width()?)
        }
        DataType::Date32 | DataType::Date64 => since("days", "proleptic_gregorian"),
        DataType::Timestamp(time_unit, _) => since(unit(time_unit).0, "proleptic_gregorian"),
        DataType::Duration(time_unit) => counts(
            json!({"units": unit(time_unit).0, "dtype": format!("timedelta64[{}]", unit(time_unit).1)}),
        ),
        _ if let Some(calendar) = field.metadata().get(CALENDAR_KEY)
            && data_type.is_string()
            && Calendar::parse(calendar).is_some() =>
        {
            since("microseconds", calendar)
        }
        _ if data_type.is_string() => Some(("string".to_owned(), "|O".to_owned(), json!({}))),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => {
            Some(("variable_length_bytes".to_owned(), "|O".to_owned(), json!({})))
        }
        _ => None,
    }
}

impl NewStore {
    pub fn new(
        root: Location,
        is_version_2: bool,
        compressor: Compressor,
        lost: Vec<String>,
    ) -> Self {
        Self { root, is_version_2, compressor, lost, documents: Object::new() }
    }

    pub fn add(&mut self, spec: &ArraySpec) -> Result<ArrayWriter> {
        let name = spec.field.name();
        let of_column = |cause: String| self.root.problem(format!("column '{name}': {cause}"));
        if name.is_empty()
            || name.contains(['/', '\\'])
            || name.starts_with(['.'])
            || name.starts_with("__")
            || name == "zarr.json"
        {
            return Err(of_column(
                "this cannot be the name of an array. Rename it with AS".to_owned(),
            ));
        }
        let info = self.describe(spec).map_err(of_column)?;
        let chunking = info.chunking().map_err(of_column)?;
        let decoding = Decoding::new(
            chunking.element,
            &mut info.attributes.clone(),
            info.masking_fill().as_ref(),
        )
        .map_err(of_column)?;
        // Columns that were read with `decode => false` bring their attributes, and are stored as they are.
        let is_raw = spec.field.data_type().is_numeric()
            && attributes::of(spec.field.metadata())
                .keys()
                .any(|key| RAW_ATTRIBUTES.contains(&key.as_str()));
        let is_raw = is_raw || (spec.field.data_type().is_numeric() && decoding.time.is_some());
        let decoding = if is_raw { Decoding::none(chunking.element) } else { decoding };
        let array = StoredArray::new(self.root.child(name), &info, Arc::new(chunking), decoding)
            .map_err(of_column)?;
        let document = info.document.map_err(of_column)?;
        if self.is_version_2 {
            self.documents.extend([
                (format!("{name}/.zarray"), document),
                (format!("{name}/.zattrs"), info.attributes.into()),
            ]);
        } else {
            self.documents.insert(format!("{name}/zarr.json"), document);
        }
        Ok(ArrayWriter::new(array, (0..spec.dims.len()).collect(), None))
    }

    fn describe(&self, spec: &ArraySpec) -> Result<ArrayInfo, String> {
        let data_type = spec.field.data_type();
        let (name, numpy, type_attributes) = stored_type(spec.field)
            .ok_or_else(|| format!("Zarr has no type for {data_type}. CAST it"))?;
        let element = Element::from_name(&name, &Value::Null).ok_or("its type cannot be stored")?;
        let mut attributes = attributes::of(spec.field.metadata());
        attributes::drop_references(&mut attributes, &self.lost);
        let is_time = type_attributes.get("units").is_some();
        attributes.extend(type_attributes.as_object().cloned().unwrap_or_default());
        attributes.shift_remove("coordinates");
        attributes.extend(
            (!spec.coordinates.is_empty())
                .then(|| ("coordinates".to_owned(), spec.coordinates.join(" ").into())),
        );
        attributes.extend(spec.nan_is_value.then(|| (NAN_IS_VALUE.to_owned(), true.into())));

        let brought =
            attributes.shift_remove("_FillValue").and_then(|mark| element.plain_json(&mark));
        let mark = match (element, spec.fill_value) {
            _ if brought.is_some() => brought,
            (Element::Int(_) | Element::UInt(_), Some(text)) if !is_time => {
                let number = serde_json::from_str(text).ok().filter(|number: &Value| {
                    number.is_number() && element.scalar(number).is_some()
                });
                Some(number.ok_or_else(|| {
                    format!("the fill_value {text} does not fit its type, {data_type}")
                })?)
            }
            (Element::Text, Some(text)) => Some(text.into()),
            (Element::Int(_) | Element::UInt(_) | Element::Text, None) if !is_time => {
                let source_fill = spec
                    .field
                    .metadata()
                    .get(FILL_KEY)
                    .and_then(|text| serde_json::from_str(text).ok());
                source_fill.filter(|fill: &Value| {
                    fill.is_string() == (element == Element::Text) && element.scalar(fill).is_some()
                })
            }
            _ => None,
        };
        let fill = mark.clone().unwrap_or(match element {
            Element::Float(_) => json!("NaN"),
            Element::Complex(_) => json!(["NaN", "NaN"]),
            _ if is_time => json!(i64::MIN),
            _ if self.is_version_2 => Value::Null,
            Element::Bool => json!(false),
            Element::Text | Element::Bytes => json!(""),
            _ => json!(0),
        });
        let items = element.width().is_none().then_some(if element == Element::Text {
            "vlen-utf8"
        } else {
            "vlen-bytes"
        });
        let compressor = self.compressor.describe(self.is_version_2, element.width().unwrap_or(1));
        let document = if self.is_version_2 {
            attributes.insert("_ARRAY_DIMENSIONS".to_owned(), json!(spec.dims));
            let compressor = compressor.map(|(id, mut settings)| {
                settings["id"] = id.into();
                settings
            });
            json!({
                "zarr_format": 2, "shape": spec.shape, "chunks": spec.chunks, "dtype": numpy, "fill_value": fill, "order": "C",
                "filters": items.map(|id| [json!({"id": id})]), "compressor": compressor, "dimension_separator": ".",
            })
        } else {
            // xarray fails on a `_FillValue` of strings.
            let key = if element == Element::Text { "missing_value" } else { "_FillValue" };
            attributes.extend(mark.map(|mark| (key.to_owned(), element.xarray_fill(mark))));
            let named = |(name, configuration): (&str, Value)| json!({"name": name, "configuration": configuration});
            let bytes = named(("bytes", json!({"endian": "little"})));
            let mut codecs: Vec<_> = [items.map_or(bytes.clone(), |name| named((name, json!({}))))]
                .into_iter()
                .chain(compressor.map(named))
                .collect();
            if spec.shards.is_some() {
                let index = json!([bytes, {"name": "crc32c"}]);
                codecs = vec![named((
                    "sharding_indexed",
                    json!({"chunk_shape": spec.chunks, "codecs": codecs, "index_codecs": index, "index_location": "end"}),
                ))];
            }
            json!({
                "zarr_format": 3, "node_type": "array", "shape": spec.shape, "data_type": name, "fill_value": fill,
                "chunk_grid": named(("regular", json!({"chunk_shape": spec.shards.as_ref().unwrap_or(&spec.chunks)}))),
                "chunk_key_encoding": named(("default", json!({"separator": "/"}))),
                "codecs": codecs, "attributes": attributes, "dimension_names": spec.dims,
            })
        };
        Ok(ArrayInfo {
            path: spec.field.name().clone(),
            document: Ok(document),
            attributes,
            is_folded: false,
        })
    }

    /// Writes the metadata, consolidated too. The root's comes last. `coordinates` are those that no
    /// array names.
    pub async fn finish(mut self, schema: &Schema, coordinates: &[&str]) -> Result<()> {
        let mut attributes = attributes::of(schema.metadata());
        attributes.insert(
            COLUMNS_KEY.to_owned(),
            schema.fields().iter().map(|field| field.name().as_str()).collect(),
        );
        attributes.shift_remove("coordinates");
        attributes.extend(
            (!coordinates.is_empty())
                .then(|| ("coordinates".to_owned(), coordinates.join(" ").into())),
        );
        attributes.insert(EXPORT_VERSION_KEY.to_owned(), EXPORT_VERSION.into());
        if self.is_version_2 {
            self.documents.extend([
                (".zattrs".to_owned(), attributes.into()),
                (".zgroup".to_owned(), json!({"zarr_format": 2})),
            ]);
            let consolidated = json!({"zarr_consolidated_format": 1, "metadata": self.documents});
            self.documents.insert(".zmetadata".to_owned(), consolidated);
        } else {
            let nodes: Object = self
                .documents
                .iter()
                .map(|(key, document)| {
                    (key.trim_end_matches("/zarr.json").to_owned(), document.clone())
                })
                .collect();
            let consolidated =
                json!({"kind": "inline", "must_understand": false, "metadata": nodes});
            let root = json!({"zarr_format": 3, "node_type": "group", "attributes": attributes, "consolidated_metadata": consolidated});
            self.documents.insert("zarr.json".to_owned(), root);
        }
        for (key, document) in &self.documents {
            json::write(&self.root.child(key), document).await?;
        }
        Ok(())
    }
}

/// Attributes that decoding would have used up.
const RAW_ATTRIBUTES: [&str; 5] =
    ["scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned"];
