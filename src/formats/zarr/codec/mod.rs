//! Undoes an array's codecs: from a chunk's bytes to its elements.
//!
//! Version 2's compressor and filters and version 3's codecs become one list of steps. No step may
//! produce more than the chunk can need, so a forged chunk cannot exhaust memory.

mod compression;
mod encode;
mod filters;
mod layout;

use std::borrow::Cow;
use std::num::NonZeroU64;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use zarrs::array::{
    ArrayToBytesCodecTraits, BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecChain,
    CodecOptions, DataType, FillValue,
};
use zarrs::metadata::v3::MetadataV3;

use self::compression::Compression;
use self::filters::Filter;
use super::element::{Element, Values};
use super::{MAX_CHUNK_BYTES, json as lenient};

#[derive(Debug)]
enum Step {
    /// With the settings to write it with.
    Decompress(Compression, Value),
    /// A checksum or a shuffle, from zarrs.
    Bytes(Arc<dyn BytesToBytesCodecTraits>),
    /// From bytes to elements in one go, by zarrs: pcodec, or a shard within other codecs.
    Whole(Box<Whole>),
    /// Reverses the bytes of each word of this width.
    Swap(usize),
    Filter(Filter),
    /// Splits into items that each have a length.
    Items,
    /// The stored array has this shape, and its axes are these axes of the decoded one.
    Transpose {
        shape: Vec<usize>,
        order: Vec<usize>,
    },
}

#[derive(Debug)]
struct Whole {
    chain: CodecChain,
    shape: Vec<NonZeroU64>,
    data_type: DataType,
    fill: FillValue,
}

/// The steps in the order of decoding.
#[derive(Debug)]
pub(super) struct Pipeline {
    steps: Vec<Step>,
    width: Option<usize>,
    cells: usize,
}

/// Follows an array through its codecs in the order of encoding.
pub(super) struct Builder {
    steps: Vec<Step>,
    decoded: Element,
    /// The type and the shape at this point.
    element: Element,
    shape: Vec<usize>,
}

impl Builder {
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
            self.add(codec["id"].as_str().unwrap_or_default(), codec, &Value::Null)?;
        }
        Ok(self.finish())
    }

    pub fn version_3(mut self, codecs: &Value, fill: &Value) -> Result<Pipeline, String> {
        for codec in codecs.as_array().ok_or("its codecs are not a list")? {
            let (name, configuration) = lenient::named(codec);
            self.add(name.strip_prefix("numcodecs.").unwrap_or(name), configuration, fill)?;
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
        self.steps.extend((big_endian && element.word() > 1).then_some(Step::Swap(element.word())));
    }

    fn transpose(&mut self, order: Vec<usize>) -> Result<(), String> {
        if order.len() != self.shape.len() || (0..order.len()).any(|axis| !order.contains(&axis)) {
            return Err(format!(
                "the order {order:?} of its transpose codec is no permutation of its axes"
            ));
        }
        self.shape = order.iter().map(|&axis| self.shape[axis]).collect();
        self.steps.extend(
            (!order.is_sorted()).then(|| Step::Transpose { shape: self.shape.clone(), order }),
        );
        Ok(())
    }

    fn add(&mut self, name: &str, configuration: &Value, fill: &Value) -> Result<(), String> {
        let unsupported = |cause: String| format!("its codec '{name}' is not supported{cause}");
        let with_cause = |cause: String| unsupported(format!(" ({cause})"));
        if let Some(compression) = Compression::new(name, configuration).map_err(with_cause)? {
            self.steps.push(Step::Decompress(compression, configuration.clone()));
            return Ok(());
        }
        if let Some(filter) = Filter::new(name, configuration, self.element).map_err(with_cause)? {
            let [(decoded, decoded_big), (encoded, encoded_big)] = filter.types();
            self.swap(decoded_big, decoded);
            self.steps.push(Step::Filter(filter));
            self.swap(encoded_big, encoded);
            self.element = encoded;
            return Ok(());
        }
        match name {
            "bytes" | "endian" => self.swap(configuration["endian"] == "big", self.element),
            "vlen-utf8" | "vlen-bytes" if self.element.width().is_none() => {
                self.steps.push(Step::Items)
            }
            // It loses bits when it writes, and has nothing to undo.
            "bitround" => {}
            "transpose" => self.transpose(match &configuration["order"] {
                order if order == "C" => (0..self.shape.len()).collect(),
                order if order == "F" => (0..self.shape.len()).rev().collect(),
                order => lenient::lengths(order).unwrap_or_default(),
            })?,
            "crc32c" | "fletcher32" | "adler32" | "shuffle" => {
                let mut settings = configuration.as_object().cloned().unwrap_or_default();
                settings.retain(|key, value| key != "id" && !value.is_null());
                if name == "shuffle" {
                    let size =
                        settings.entry("elementsize").or_insert(self.element.weight().into());
                    if size.as_u64().is_some_and(|size| size <= 1) {
                        return Ok(());
                    }
                }
                let full_name =
                    if name == "crc32c" { name.to_owned() } else { format!("numcodecs.{name}") };
                match Codec::from_metadata(
                    &metadata(&full_name, &settings.into()).map_err(with_cause)?,
                ) {
                    Ok(Codec::BytesToBytes(codec)) => self.steps.push(Step::Bytes(codec)),
                    other => {
                        return Err(other.err().map_or_else(
                            || unsupported(String::new()),
                            |e| with_cause(e.to_string()),
                        ));
                    }
                }
            }
            // Its settings matter only for writing.
            "pcodec" => {
                self.whole("numcodecs.pcodec", &json!({}), &Value::Null).map_err(with_cause)?
            }
            "sharding_indexed" => self.whole(name, configuration, fill).map_err(with_cause)?,
            _ => return Err(unsupported(String::new())),
        }
        Ok(())
    }

    fn whole(&mut self, name: &str, configuration: &Value, fill: &Value) -> Result<(), String> {
        let type_name = match self.element {
            Element::Bool => "bool".to_owned(),
            Element::Time(_) => "int64".to_owned(),
            Element::Int(width) => format!("int{}", 8 * width),
            Element::UInt(width) => format!("uint{}", 8 * width),
            Element::Float(width) => format!("float{}", 8 * width),
            Element::Complex(width) => format!("complex{}", 8 * width),
            _ => return Err("not for this data type".to_owned()),
        };
        let data_type = DataType::from_metadata(&MetadataV3::new(type_name))
            .map_err(|error| error.to_string())?;
        let fill = match fill {
            Value::Null => FillValue::new(vec![0; self.element.weight()]),
            fill => {
                let fill =
                    serde_json::from_value(fill.clone()).map_err(|error| error.to_string())?;
                data_type.fill_value_v3(&fill).map_err(|error| error.to_string())?
            }
        };
        let chain = CodecChain::from_metadata(&[metadata(name, configuration)?])
            .map_err(|error| error.to_string())?;
        let shape = self.shape.iter().filter_map(|&len| NonZeroU64::new(len as u64)).collect();
        self.steps.push(Step::Whole(Box::new(Whole { chain, shape, data_type, fill })));
        Ok(())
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

    pub fn decode(&self, bytes: Bytes) -> Result<Values, String> {
        let mut values = Values::Packed(bytes);
        for step in &self.steps {
            values = match (step, values) {
                (Step::Transpose { shape, order }, values) => {
                    layout::transpose(values, shape, order)?
                }
                (Step::Items, Values::Packed(bytes)) => {
                    Values::Items(layout::items(bytes, self.cells)?)
                }
                (step, Values::Packed(bytes)) => Values::Packed(self.apply(step, bytes)?),
                (_, Values::Items(_)) => {
                    return Err("a codec for numbers is applied to strings".to_owned());
                }
            };
        }
        match (&values, self.width) {
            (Values::Packed(bytes), Some(width)) if bytes.len() != width * self.cells => {
                Err(format!(
                    "it decodes to {} bytes, but should have {}",
                    bytes.len(),
                    width * self.cells
                ))
            }
            (Values::Packed(_), None) => Err("no codec says how its strings are stored".to_owned()),
            _ => Ok(values),
        }
    }

    fn apply(&self, step: &Step, bytes: Bytes) -> Result<Bytes, String> {
        let options = || CodecOptions::default().with_concurrent_target(1);
        Ok(match step {
            Step::Decompress(compression, _) => compression
                .decode(&bytes, self.cells * self.width.unwrap_or(1), self.max_bytes())?
                .into(),
            Step::Bytes(codec) => {
                let decoded = codec.decode(
                    Cow::Borrowed(&bytes),
                    &BytesRepresentation::UnboundedSize,
                    &options(),
                );
                decoded.map_err(|error| error.to_string())?.into_owned().into()
            }
            Step::Whole(whole) => {
                let Whole { chain, shape, data_type, fill } = &**whole;
                let decoded =
                    chain.decode(Cow::Borrowed(&bytes), shape, data_type, fill, &options());
                decoded
                    .map_err(|error| error.to_string())?
                    .into_fixed()
                    .map_err(|error| error.to_string())?
                    .into_owned()
                    .into()
            }
            Step::Swap(word) => {
                let mut bytes = Vec::from(bytes);
                bytes.chunks_exact_mut(*word).for_each(<[u8]>::reverse);
                bytes.into()
            }
            Step::Filter(filter) => filter.decode(&bytes, self.max_bytes())?.into(),
            Step::Items | Step::Transpose { .. } => bytes,
        })
    }
}
