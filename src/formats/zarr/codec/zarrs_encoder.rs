//! Encodes pcodec, or a shard within other codecs, with zarrs. Its decoders are not used, since they would
//! trust the sizes that a chunk claims.

use std::num::NonZeroU64;

use bytes::Bytes;
use serde_json::Value;
use zarrs::array::{ArrayToBytesCodecTraits, CodecChain, CodecOptions, DataType, FillValue};
use zarrs::metadata::v3::MetadataV3;

use crate::formats::zarr::element::Element;

#[derive(Debug)]
pub(super) struct ZarrsEncoder {
    chain: CodecChain,
    shape: Vec<NonZeroU64>,
    data_type: DataType,
    fill: FillValue,
}

fn one_thread() -> CodecOptions {
    CodecOptions::default().with_concurrent_target(1)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl ZarrsEncoder {
    pub fn new(
        codec: MetadataV3,
        element: Element,
        shape: &[usize],
        fill: &Value,
    ) -> Result<Self, String> {
        let type_name = match element {
            Element::Bool => "bool".to_owned(),
            Element::Time(_) => "int64".to_owned(),
            Element::Int(width) => format!("int{}", 8 * width),
            Element::UInt(width) => format!("uint{}", 8 * width),
            Element::Float(width) => format!("float{}", 8 * width),
            Element::BFloat16 => "uint16".to_owned(),
            Element::Complex(width) => format!("complex{}", 8 * width),
            Element::Text => "string".to_owned(),
            Element::Bytes => "bytes".to_owned(),
            Element::Unicode(width) | Element::Chars(width) | Element::Raw(width) => {
                format!("r{}", 8 * width)
            }
        };
        Ok(Self {
            chain: CodecChain::from_metadata(&[codec]).map_err(text)?,
            shape: shape.iter().filter_map(|&len| NonZeroU64::new(len as u64)).collect(),
            data_type: DataType::from_metadata(&MetadataV3::new(type_name)).map_err(text)?,
            fill: FillValue::new(element.bytes(fill).ok_or("the fill value does not fit")?),
        })
    }

    pub fn encode(&self, bytes: &[u8]) -> Result<Bytes, String> {
        let Self { chain, shape, data_type, fill } = self;
        let encoded = chain.encode(bytes.into(), shape, data_type, fill, &one_thread());
        Ok(encoded.map_err(text)?.into_owned().into())
    }
}
