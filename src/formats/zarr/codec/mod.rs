//! Decodes a chunk: undoes an array's codecs, from the chunk's bytes to its elements.
//!
//! Version 2's compressor and filters and version 3's codecs become one list of steps. No step may
//! produce more than the chunk can need, so a forged chunk cannot exhaust memory.

mod encode;
mod filters;
mod layout;
mod pcodec;
mod shard;
mod zarrs_encoder;

use bytes::Bytes;
use serde_json::{Value, json};
use zarrs::metadata::v3::MetadataV3;

use self::filters::Filter;
use self::shard::Shard;
use self::zarrs_encoder::ZarrsEncoder;
use super::element::{Element, Elements};
use super::{MAX_CHUNK_BYTES, json as lenient};
use crate::formats::codecs::{Checksum, Compression, swap_bytes, unshuffle};

#[derive(Debug)]
enum CodecStep {
    /// Decompresses. The settings are those to write with.
    Decompress(Compression, Value),
    Checksum(Checksum),
    /// Unshuffles the bytes of elements of this width.
    Shuffle(usize),
    /// Decodes pcodec. Like `Shard`, it holds its encoder.
    Pcodec(Element, Box<ZarrsEncoder>),
    Shard(Box<Shard>, Box<ZarrsEncoder>),
    /// Reverses the bytes of each word of this width.
    Swap(usize),
    Filter(Filter),
    /// Splits into items that each have a length.
    Items,
    /// Splits a JSON list of strings into items.
    JsonItems,
    /// The stored array has this shape, and its axes are these axes of the decoded one.
    Transpose {
        shape: Vec<usize>,
        order: Vec<usize>,
    },
}

/// The steps of an array's codecs, in the order of decoding.
#[derive(Debug)]
pub(crate) struct Pipeline {
    steps: Vec<CodecStep>,
    width: Option<usize>,
    cells: usize,
}

/// Builds a [`Pipeline`] by following an array through its codecs in the order of encoding.
pub(super) struct PipelineBuilder {
    steps: Vec<CodecStep>,
    decoded: Element,
    /// The type and the shape at this point.
    element: Element,
    shape: Vec<usize>,
}

impl PipelineBuilder {
    pub fn new(element: Element, shape: &[usize]) -> Self {
        Self { steps: Vec::new(), decoded: element, element, shape: shape.to_vec() }
    }

    pub fn version_2(
        mut self,
        big_endian: bool,
        fortran_order: bool,
        codecs: &[&Value],
    ) -> Result<Pipeline, String> {
        if fortran_order {
            self.transpose((0..self.shape.len()).rev().collect())?;
        }
        self.swap(big_endian, self.element);
        for codec in codecs {
            self.add(codec["id"].as_str().unwrap_or_default(), codec, Some(&Value::Null))?;
        }
        Ok(self.finish())
    }

    pub fn version_3(mut self, codecs: &Value, fill: &Value) -> Result<Pipeline, String> {
        // GDAL writes no list for an uncompressed array.
        let codecs = codecs.as_array().map(Vec::as_slice).or(codecs.is_null().then_some(&[]));
        let mut fill = Some(fill);
        for codec in codecs.ok_or("its codecs are not a list")? {
            let (name, configuration) = lenient::name_and_configuration(codec);
            self.add(name.strip_prefix("numcodecs.").unwrap_or(name), configuration, fill)?;
            // These two change the fill value that later codecs see.
            fill = fill.filter(|_| !["scale_offset", "cast_value"].contains(&name));
        }
        Ok(self.finish())
    }

    fn finish(mut self) -> Pipeline {
        self.steps.reverse();
        Pipeline {
            steps: self.steps,
            width: self.decoded.width(),
            cells: self.shape.iter().product(),
        }
    }

    fn swap(&mut self, big_endian: bool, element: Element) {
        self.steps.extend(
            (big_endian && element.word_size() > 1).then_some(CodecStep::Swap(element.word_size())),
        );
    }

    fn transpose(&mut self, order: Vec<usize>) -> Result<(), String> {
        if order.len() != self.shape.len() || (0..order.len()).any(|axis| !order.contains(&axis)) {
            return Err(format!(
                "the order {order:?} of its transpose codec is no permutation of its axes"
            ));
        }
        self.shape = order.iter().map(|&axis| self.shape[axis]).collect();
        self.steps.extend(
            (!order.is_sorted()).then(|| CodecStep::Transpose { shape: self.shape.clone(), order }),
        );
        Ok(())
    }

    fn add(
        &mut self,
        name: &str,
        configuration: &Value,
        fill: Option<&Value>,
    ) -> Result<(), String> {
        let unsupported = |cause: String| format!("its codec '{name}' is not supported{cause}");
        let with_cause = |cause: String| unsupported(format!(" ({cause})"));
        if let Some(compression) = Compression::new(name, configuration).map_err(with_cause)? {
            self.steps.push(CodecStep::Decompress(compression, configuration.clone()));
            return Ok(());
        }
        if let Some(filter) = Filter::new(name, configuration, self.element).map_err(with_cause)? {
            let [(decoded, decoded_big), (encoded, encoded_big)] = filter.types();
            self.swap(decoded_big, decoded);
            self.steps.push(CodecStep::Filter(filter));
            self.swap(encoded_big, encoded);
            self.element = encoded;
            return Ok(());
        }
        if let Some(checksum) = Checksum::new(name, configuration) {
            self.steps.push(CodecStep::Checksum(checksum));
            return Ok(());
        }
        match name {
            "bytes" | "endian" => self.swap(configuration["endian"] == "big", self.element),
            "vlen-utf8" | "vlen-bytes" if self.element.width().is_none() => {
                self.steps.push(CodecStep::Items)
            }
            "json2" if self.element == Element::Text => self.steps.push(CodecStep::JsonItems),
            // It loses bits when it writes, and has nothing to undo.
            "bitround" => {}
            "transpose" => self.transpose(match &configuration["order"] {
                order if order == "C" => (0..self.shape.len()).collect(),
                order if order == "F" => (0..self.shape.len()).rev().collect(),
                order => lenient::lengths(order).unwrap_or_default(),
            })?,
            "shuffle" => self.shuffle(configuration),
            // Its settings matter only for writing.
            "pcodec" => {
                let encoder = self.zarrs_encoder("numcodecs.pcodec", &json!({}), &Value::Null);
                self.steps.push(CodecStep::Pcodec(self.element, encoder.map_err(with_cause)?));
            }
            "sharding_indexed" => {
                let fill =
                    fill.ok_or_else(|| unsupported(" after a change of values".to_owned()))?;
                let shard = Shard::new(configuration, self.element, &self.shape, fill)
                    .map_err(with_cause)?;
                let encoder = self.zarrs_encoder(name, configuration, fill).map_err(with_cause)?;
                self.steps.push(CodecStep::Shard(Box::new(shard), encoder));
            }
            _ => return Err(unsupported(String::new())),
        }
        Ok(())
    }

    /// Adds a byte shuffle. netCDF-C shuffles by the width of the type, and records a width of 0.
    fn shuffle(&mut self, configuration: &Value) {
        let stated = lenient::float(&configuration["elementsize"]).filter(|size| *size != 0.0);
        let size = stated.map_or(self.element.width().unwrap_or(1), |size| size as usize);
        self.steps.extend((size > 1).then_some(CodecStep::Shuffle(size)));
    }

    fn zarrs_encoder(
        &self,
        name: &str,
        configuration: &Value,
        fill: &Value,
    ) -> Result<Box<ZarrsEncoder>, String> {
        ZarrsEncoder::new(metadata(name, configuration)?, self.element, &self.shape, fill)
            .map(Box::new)
    }
}

fn metadata(name: &str, configuration: &Value) -> Result<MetadataV3, String> {
    serde_json::from_value(json!({"name": name, "configuration": configuration}))
        .map_err(|error| error.to_string())
}

impl Pipeline {
    /// The most bytes that the chunk can have at any step.
    pub fn max_bytes(&self) -> usize {
        // Filters may widen elements to 8 bytes, and compressors and shards add a little.
        self.width
            .map_or(MAX_CHUNK_BYTES, |width| 2 * self.cells * width.max(8) + (1 << 16))
            .min(MAX_CHUNK_BYTES / 2 * 3)
    }

    pub fn decode(&self, bytes: Bytes) -> Result<Elements, String> {
        let mut values = Elements::Packed(bytes);
        for step in &self.steps {
            values = match (step, values) {
                (CodecStep::Transpose { shape, order }, values) => {
                    layout::transpose(values, shape, order)?
                }
                (CodecStep::Items, Elements::Packed(bytes)) => {
                    Elements::Items(layout::items(bytes, self.cells)?)
                }
                (CodecStep::JsonItems, Elements::Packed(bytes)) => {
                    Elements::Items(layout::json_items(&bytes, self.cells)?)
                }
                (CodecStep::Shard(shard, _), Elements::Packed(bytes)) => shard.decode(&bytes)?,
                (step, Elements::Packed(bytes)) => Elements::Packed(self.decode_step(step, bytes)?),
                (_, Elements::Items(_)) => {
                    return Err("a codec for numbers is applied to strings".to_owned());
                }
            };
        }
        match (&values, self.width) {
            (Elements::Packed(bytes), Some(width)) if bytes.len() != width * self.cells => {
                Err(format!(
                    "it decodes to {} bytes, but should have {}",
                    bytes.len(),
                    width * self.cells
                ))
            }
            (Elements::Packed(_), None) => {
                Err("no codec says how its strings are stored".to_owned())
            }
            _ => Ok(values),
        }
    }

    fn decode_step(&self, step: &CodecStep, bytes: Bytes) -> Result<Bytes, String> {
        Ok(match step {
            CodecStep::Decompress(compression, _) => compression.decode(
                &bytes,
                self.cells * self.width.unwrap_or(1),
                self.max_bytes(),
            )?,
            CodecStep::Checksum(checksum) => checksum.decode(bytes)?,
            CodecStep::Shuffle(width) => unshuffle(&bytes, *width),
            CodecStep::Swap(word) => swap_bytes(bytes, *word),
            CodecStep::Filter(filter) => filter.decode(&bytes, self.max_bytes())?.into(),
            CodecStep::Pcodec(element, _) => pcodec::decode(&bytes, *element, self.cells)?.into(),
            CodecStep::Items
            | CodecStep::JsonItems
            | CodecStep::Transpose { .. }
            | CodecStep::Shard(..) => bytes,
        })
    }
}
