//! What an array's metadata says, in either version of the format.

use serde_json::Value;

use super::codec::{Pipeline, PipelineBuilder};
use super::element::Element;
use super::json::{self, Object};
use super::records::RecordType;
use super::{MAX_CHUNK_BYTES, MAX_RANK, MAX_SHARD_CHUNKS};
use crate::formats::dataset::cf::with_other_signedness;
use crate::formats::netcdf::{FILTERS_FIELD, MISSING_FIELD, PROBLEM_FIELD, UNLABELLED_FIELD};

/// An array as its store describes it. It may be one that cannot be read.
#[derive(Clone, Debug)]
pub(crate) struct ArrayInfo {
    /// The path from the root of the store; empty if the store is this array.
    pub path: String,
    /// `.zarray` or `zarr.json`, or why that cannot be read.
    pub document: Result<Value, String>,
    pub attributes: Object,
    /// Whether the last stored dimension is hidden from tables, because it holds the letters of a text, or
    /// a scalar.
    pub is_folded: bool,
}

/// How to find and decode an array's chunks.
#[derive(Debug)]
pub(crate) struct Chunking {
    pub element: Element,
    /// The shape of what is decoded at a time: a chunk, or a shard's inner chunk.
    pub chunk: Vec<usize>,
    pub pipeline: Pipeline,
    pub shard: Option<Sharding>,
    pub fill: Value,
    /// What is put before a chunk's indices in its key.
    prefix: Option<&'static str>,
    separator: String,
}

#[derive(Debug)]
pub(crate) struct Sharding {
    /// The inner chunks of a shard along each dimension.
    pub chunks: Vec<usize>,
    pub index: Pipeline,
    pub index_bytes: u64,
    pub index_first: bool,
}

impl ArrayInfo {
    pub fn new(path: &str, document: Result<Value, String>, attributes: Object) -> Self {
        let mut array = Self { path: path.to_owned(), document, attributes, is_folded: false };
        // This is how netCDF-C stores a scalar.
        array.is_folded = array.dims() == ["_scalar_"] && array.shape() == Ok(vec![1]);
        array
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    pub fn field(&self, key: &str) -> &Value {
        self.document.as_ref().map_or(&Value::Null, |document| &document[key])
    }

    /// Why a variable of a NetCDF or HDF5 file cannot be read.
    pub fn stated_problem(&self) -> Option<&str> {
        self.field(PROBLEM_FIELD).as_str()
    }

    pub fn is_version_2(&self) -> bool {
        self.field("zarr_format") != 3
    }

    pub fn shape(&self) -> Result<Vec<usize>, String> {
        let mut shape = self.stored_shape()?;
        shape.truncate(shape.len() - usize::from(self.is_folded));
        Ok(shape)
    }

    pub fn stored_shape(&self) -> Result<Vec<usize>, String> {
        let shape = json::lengths(&self.document.as_ref().map_err(String::clone)?["shape"]);
        match shape.ok_or(self.stated_problem().unwrap_or("its shape is not a list of lengths"))? {
            shape if shape.len() > MAX_RANK => {
                Err(format!("it has {} dimensions; the limit is {MAX_RANK}", shape.len()))
            }
            shape => Ok(shape),
        }
    }

    /// The dimensions' names as they are written, if the array has any. A name may repeat.
    pub fn written_dims(&self) -> Option<Vec<String>> {
        let rank = self.stored_shape().ok()?.len();
        let attribute = |name: &str| self.attributes.get(name).unwrap_or(&Value::Null);
        let nczarr = ["_NCZARR_ARRAY", "_nczarr_array"]
            .into_iter()
            .flat_map(|key| [self.field(key), attribute(key)])
            .flat_map(|array| [&array["dimrefs"], &array["dimension_references"]]);
        let list = [self.field("dimension_names"), attribute("_ARRAY_DIMENSIONS")]
            .into_iter()
            .chain(nczarr)
            .filter_map(Value::as_array)
            .find(|list| list.len() == rank && list.iter().any(Value::is_string))?;
        let name = |(axis, name): (usize, &Value)| {
            let name = name.as_str().and_then(|name| name.rsplit('/').next());
            name.filter(|name| !name.is_empty())
                .map_or_else(|| format!("dim_{axis}"), str::to_owned)
        };
        Some(list.iter().take(rank - usize::from(self.is_folded)).enumerate().map(name).collect())
    }

    /// The dimensions' names, if the array has any. A name that repeats gets a number.
    pub fn dimension_names(&self) -> Option<Vec<String>> {
        let mut names: Vec<String> = Vec::new();
        for (axis, name) in self.written_dims()?.into_iter().enumerate() {
            names.push(if names.contains(&name) { format!("{name}_{axis}") } else { name });
        }
        Some(names)
    }

    /// The dimensions' names, or `dim_0`, `dim_1`, ...
    pub fn dims(&self) -> Vec<String> {
        let unnamed = || {
            (0..self.shape().map_or(0, |shape| shape.len()))
                .map(|axis| format!("dim_{axis}"))
                .collect()
        };
        self.dimension_names().unwrap_or_else(unnamed)
    }

    /// The fill value. Some writers give an unsigned array that of the signed type with the same bits.
    fn fill(&self) -> Value {
        let fill = self.field("fill_value");
        match self.element() {
            Ok((Element::UInt(width), _)) if fill.as_i64().is_some_and(i64::is_negative) => {
                with_other_signedness(fill, Element::Int(width)).unwrap_or_else(|| fill.clone())
            }
            _ => fill.clone(),
        }
    }

    /// The fill value, if it stands for a missing one, as in version 2 when xarray writes it.
    ///
    /// Version 3 with `_ARRAY_DIMENSIONS` alone is such an array after conversion. There a zero
    /// says nothing, because version 3 must have a fill value and that is the default.
    pub fn masking_fill(&self) -> Option<Value> {
        let fill = self.fill();
        let is_converted = self.field("dimension_names").is_null()
            && fill.as_f64().is_some_and(|fill| fill != 0.0);
        let is_hdf5 =
            self.document.as_ref().is_ok_and(|document| document.get(MISSING_FIELD).is_some());
        let is_xarray = self.attributes.contains_key("_ARRAY_DIMENSIONS") && !is_hdf5;
        (is_xarray && (self.is_version_2() || is_converted)).then_some(fill)
    }

    /// NetCDF's default fill value, where it stands for a missing one.
    pub fn default_fill(&self) -> Option<&Value> {
        Some(self.field(MISSING_FIELD)).filter(|fill| !fill.is_null())
    }

    /// Whether a NetCDF file says that a dimension has no coordinate.
    pub fn is_unlabelled(&self, dim: &str) -> bool {
        self.field(UNLABELLED_FIELD)
            .as_array()
            .is_some_and(|dims| dims.iter().any(|name| name == dim))
    }

    /// The fields of an element, if it is a record.
    pub fn record_type(&self) -> Option<RecordType> {
        RecordType::parse(self.field("dtype"))
    }

    /// Version 2's filters and compressor, in the order of writing.
    fn version_2_codecs(&self) -> Vec<&Value> {
        let filters = self.field("filters").as_array().into_iter().flatten();
        filters.chain([self.field("compressor")]).filter(|codec| !codec.is_null()).collect()
    }

    /// The codecs' names in the order of writing, with those inside a shard after it.
    pub fn codec_names(&self) -> Vec<String> {
        let undone = self.field(FILTERS_FIELD).as_array().into_iter().flatten();
        self.declared_codec_names().into_iter().chain(undone.map(json::text)).collect()
    }

    fn declared_codec_names(&self) -> Vec<String> {
        fn names(codecs: &Value) -> Vec<String> {
            let of_codec = |(name, configuration): (&str, &Value)| {
                [vec![name.to_owned()], names(&configuration["codecs"])].concat()
            };
            codecs
                .as_array()
                .into_iter()
                .flatten()
                .map(json::name_and_configuration)
                .flat_map(of_codec)
                .collect()
        }
        match self.is_version_2() {
            true => self.version_2_codecs().iter().map(|codec| json::text(&codec["id"])).collect(),
            false => names(self.field("codecs")),
        }
    }

    pub fn type_name(&self) -> String {
        let data_type = self.field(if self.is_version_2() { "dtype" } else { "data_type" });
        json::text(data_type.get("name").unwrap_or(data_type))
    }

    /// The element type, and for version 2 whether it is big-endian.
    pub fn element(&self) -> Result<(Element, bool), String> {
        let element = if !self.is_version_2() {
            let (name, configuration) = json::name_and_configuration(self.field("data_type"));
            Element::from_name(name, configuration).map(|element| (element, false))
        } else {
            // zarr-python 3.0 wrote strings with this codec and a type of fixed width.
            match self.declared_codec_names().first().map(String::as_str) {
                Some("vlen-utf8" | "json2") => Some((Element::Text, false)),
                Some("vlen-bytes") => Some((Element::Bytes, false)),
                codec if self.field("dtype") == "|O" => {
                    let codec = codec.unwrap_or("for objects");
                    return Err(format!("its codec '{codec}' is not supported"));
                }
                _ if let Some(record) = self.record_type() => {
                    Some((Element::Raw(record.width), false))
                }
                _ => self.field("dtype").as_str().and_then(Element::from_numpy),
            }
        };
        element.ok_or_else(|| format!("its data type '{}' is not supported", self.type_name()))
    }

    /// The shape of a chunk or, if there are shards, of a shard.
    pub fn stored_chunk(&self) -> Result<Vec<usize>, String> {
        let (grid, configuration) = json::name_and_configuration(self.field("chunk_grid"));
        if !self.is_version_2() && grid != "regular" {
            return Err(format!("its chunk grid '{grid}' is not supported"));
        }
        chunk_shape(
            if self.is_version_2() { self.field("chunks") } else { &configuration["chunk_shape"] },
            &self.stored_shape()?,
        )
    }

    /// Checks everything that can be checked without reading a chunk.
    pub fn chunking(&self) -> Result<Chunking, String> {
        self.stated_problem().map_or(Ok(()), Err)?;
        let (mut chunk, (element, big_endian)) = (self.stored_chunk()?, self.element()?);
        let fill = self.fill();
        if self.is_version_2() {
            check_size(&chunk, element)?;
            let pipeline = PipelineBuilder::new(element, &chunk).version_2(
                big_endian,
                self.field("order") == "F",
                &self.version_2_codecs(),
            )?;
            let separator = self.field("dimension_separator").as_str().unwrap_or(".").to_owned();
            return Chunking {
                element,
                chunk,
                pipeline,
                shard: None,
                fill,
                prefix: None,
                separator,
            }
            .checked();
        }
        self.check_extensions()?;
        let (prefix, separator) =
            match json::name_and_configuration(self.field("chunk_key_encoding")) {
                ("default", configuration) => {
                    (Some("c"), configuration["separator"].as_str().unwrap_or("/").to_owned())
                }
                ("v2", configuration) => {
                    (None, configuration["separator"].as_str().unwrap_or(".").to_owned())
                }
                (other, _) => {
                    return Err(format!("its chunk key encoding '{other}' is not supported"));
                }
            };
        let (mut codecs, mut shard) = (self.field("codecs"), None);
        if let Some([only]) = codecs.as_array().map(Vec::as_slice)
            && let ("sharding_indexed", configuration) = json::name_and_configuration(only)
        {
            let inner = chunk_shape(&configuration["chunk_shape"], &chunk)?;
            shard = Some(Sharding::new(&chunk, &inner, configuration)?);
            (chunk, codecs) = (inner, &configuration["codecs"]);
        }
        check_size(&chunk, element)?;
        let pipeline = PipelineBuilder::new(element, &chunk).version_3(codecs, &fill)?;
        Chunking { element, chunk, pipeline, shard, fill, prefix, separator }.checked()
    }

    /// Fails for an extension that we do not know, since it may change what the bytes mean.
    fn check_extensions(&self) -> Result<(), String> {
        const KNOWN: [&str; 10] = [
            "zarr_format",
            "node_type",
            "shape",
            "data_type",
            "chunk_grid",
            "chunk_key_encoding",
            "fill_value",
            "codecs",
            "attributes",
            "dimension_names",
        ];
        let fields = self.document.iter().filter_map(Value::as_object).flatten();
        let is_harmless = |value: &Value| {
            value.is_null()
                || value["must_understand"] == false
                || value.as_array().is_some_and(Vec::is_empty)
        };
        match fields
            .into_iter()
            .find(|(key, value)| !KNOWN.contains(&key.as_str()) && !is_harmless(value))
        {
            Some((key, _)) => Err(format!("its metadata field '{key}' is not supported")),
            None => Ok(()),
        }
    }
}

/// Parses and checks a chunk shape. zarr-python gives a dimension of length 0 chunks of length 0, which
/// become 1.
pub(crate) fn chunk_shape(value: &Value, shape: &[usize]) -> Result<Vec<usize>, String> {
    let fits = |chunk: &Vec<usize>| {
        chunk.len() == shape.len()
            && chunk.iter().zip(shape).all(|(chunk, len)| *chunk > 0 || *len == 0)
    };
    let chunk = json::lengths(value)
        .filter(fits)
        .ok_or_else(|| format!("its chunk shape {value} does not fit the shape {shape:?}"))?;
    Ok(chunk.into_iter().map(|len| len.max(1)).collect())
}

fn check_size(chunk: &[usize], element: Element) -> Result<(), String> {
    match chunk.iter().try_fold(element.memory_size(), |bytes, len| bytes.checked_mul(*len)) {
        Some(bytes) if bytes <= MAX_CHUNK_BYTES => Ok(()),
        _ => Err(format!(
            "a chunk of shape {chunk:?} is too large; the limit is {} MiB",
            MAX_CHUNK_BYTES >> 20
        )),
    }
}

impl Sharding {
    pub fn new(shard: &[usize], inner: &[usize], configuration: &Value) -> Result<Self, String> {
        if shard.iter().zip(inner).any(|(shard, inner)| shard % inner != 0) {
            return Err(format!("its inner chunks {inner:?} do not divide its shards {shard:?}"));
        }
        let chunks: Vec<_> = shard.iter().zip(inner).map(|(shard, inner)| shard / inner).collect();
        let count = chunks
            .iter()
            .try_fold(1_usize, |count, len| count.checked_mul(*len))
            .filter(|count| *count <= MAX_SHARD_CHUNKS);
        let count = count.ok_or_else(|| {
            format!("a shard has too many inner chunks; the limit is {MAX_SHARD_CHUNKS}")
        })?;
        let codecs = &configuration["index_codecs"];
        let checksums = codecs
            .as_array()
            .into_iter()
            .flatten()
            .filter(|codec| json::name_and_configuration(codec).0.contains("32"))
            .count();
        Ok(Self {
            index: PipelineBuilder::new(Element::UInt(8), &[&chunks[..], &[2]].concat())
                .version_3(codecs, &Value::Null)?,
            index_bytes: (16 * count + 4 * checksums) as u64,
            index_first: configuration["index_location"] == "start",
            chunks,
        })
    }
}

impl Chunking {
    fn checked(self) -> Result<Self, String> {
        if self.separator != "." && self.separator != "/" {
            return Err(format!("its separator '{}' is neither '.' nor '/'", self.separator));
        }
        match self.element.scalar(&self.fill) {
            Some(_) => Ok(self),
            None => Err(format!("its fill value {} does not fit its data type", self.fill)),
        }
    }

    /// The extent of a chunk, or of a shard, along a dimension.
    pub fn file_len(&self, dim: usize) -> usize {
        self.chunk[dim] * self.shard.as_ref().map_or(1, |shard| shard.chunks[dim])
    }

    /// The key of the chunk or shard with these indices.
    pub fn key(&self, indices: impl Iterator<Item = usize>) -> String {
        use std::fmt::Write;
        let mut key = self.prefix.unwrap_or_default().to_owned();
        for index in indices {
            let separator = if key.is_empty() { "" } else { &self.separator };
            let _ = write!(key, "{separator}{index}");
        }
        if key.is_empty() { "0".to_owned() } else { key }
    }

    /// Looks for chunks in nested folders, where old version 2 stores could keep them without saying so.
    pub fn nest(&mut self) {
        "/".clone_into(&mut self.separator);
    }
}
