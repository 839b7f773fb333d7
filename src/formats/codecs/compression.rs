//! Decompressors, each with a limit on its output.

use std::cell::RefCell;
use std::io::Read;

use bytes::Bytes;
use liblzma::stream::{Filters, LzmaOptions, Stream};
use serde_json::Value;
use zarrs::array::codec::bytes_to_bytes::blosc::{blosc_decompress_bytes, blosc_validate};

use super::blosc::Frame;
use crate::storage::ReusedBuffer;

#[derive(Debug)]
pub(crate) enum Compression {
    Blosc,
    Zstd,
    Gzip,
    Zlib,
    Bz2,
    Lz4,
    Lzf,
    Lzma,
    /// Python's `FORMAT_RAW`, with its list of filters.
    RawLzma(Vec<Value>),
}

thread_local! {
    /// The context is reused, since setting one up takes longer than decoding a small chunk.
    static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
}

impl Compression {
    /// `None` if the codec is no compressor.
    pub fn new(name: &str, configuration: &Value) -> Result<Option<Self>, String> {
        Ok(Some(match name {
            "blosc" => Self::Blosc,
            "zstd" => Self::Zstd,
            "gzip" => Self::Gzip,
            "zlib" => Self::Zlib,
            "bz2" => Self::Bz2,
            "lz4" => Self::Lz4,
            "lzma" if configuration["format"] == 3 => {
                let filters = configuration["filters"].as_array().cloned().unwrap_or_default();
                raw_lzma(&filters)?;
                Self::RawLzma(filters)
            }
            "lzma" => Self::Lzma,
            _ => return Ok(None),
        }))
    }

    pub fn decode(&self, bytes: &[u8], size_hint: usize, limit: usize) -> Result<Bytes, String> {
        let too_large = || "it unpacks to more than its shape allows".to_owned();
        let within_limit = |len: usize| if len <= limit { Ok(len) } else { Err(too_large()) };
        let damaged = |cause: &dyn std::fmt::Display| {
            format!("its compressed data is damaged or cut off ({cause})")
        };
        let stream = |decoder: &mut dyn Read| {
            let mut decoded = Vec::with_capacity(size_hint.min(limit));
            decoder
                .take(limit as u64 + 1)
                .read_to_end(&mut decoded)
                .map_err(|error| damaged(&error))?;
            within_limit(decoded.len()).map(|_| Bytes::from(decoded))
        };
        let filled = |len: usize, name: &str, fill: &dyn Fn(&mut [u8]) -> Option<()>| {
            let mut decoded = ReusedBuffer::new(within_limit(len)?);
            fill(&mut decoded).map(|()| Bytes::from(decoded)).ok_or_else(|| damaged(&name))
        };
        match self {
            Self::Blosc => {
                let len = within_limit(blosc_validate(bytes).ok_or_else(|| damaged(&"blosc"))?)?;
                match Frame::new(bytes) {
                    Some(frame) => filled(len, "blosc", &|decoded| frame.decode(decoded)),
                    None => blosc_decompress_bytes(bytes, len, 1)
                        .map(Bytes::from)
                        .map_err(|_| damaged(&"blosc")),
                }
            }
            Self::Zstd => match zstd::zstd_safe::get_frame_content_size(bytes) {
                Ok(Some(len))
                    if zstd::zstd_safe::find_frame_compressed_size(bytes) == Ok(bytes.len()) =>
                {
                    let len = usize::try_from(len).map_err(|_| too_large())?;
                    filled(len, "zstd", &|decoded| self.decode_block(bytes, decoded))
                }
                _ => {
                    stream(&mut zstd::Decoder::with_buffer(bytes).map_err(|error| damaged(&error))?)
                }
            },
            Self::Gzip => stream(&mut flate2::bufread::MultiGzDecoder::new(bytes)),
            Self::Zlib => stream(&mut flate2::bufread::ZlibDecoder::new(bytes)),
            Self::Bz2 => stream(&mut bzip2::bufread::MultiBzDecoder::new(bytes)),
            Self::Lz4 => {
                let (len, block) = bytes.split_first_chunk().ok_or_else(|| damaged(&"lz4"))?;
                filled(u32::from_le_bytes(*len) as usize, "lz4", &|decoded| {
                    self.decode_block(block, decoded)
                })
            }
            Self::Lzf => {
                let decoded = super::lzf::decompress(bytes, size_hint.min(limit), limit);
                let decoded = decoded.ok_or_else(|| damaged(&"lzf"))?;
                within_limit(decoded.len()).map(|_| Bytes::from(decoded))
            }
            Self::Lzma => {
                let decoder = Stream::new_auto_decoder(MAX_LZMA_MEMORY.into(), 0)
                    .map_err(|error| damaged(&error))?;
                stream(&mut liblzma::bufread::XzDecoder::new_stream(bytes, decoder))
            }
            Self::RawLzma(filters) => {
                stream(&mut liblzma::bufread::XzDecoder::new_stream(bytes, raw_lzma(filters)?))
            }
        }
    }

    /// Decodes a bare block of LZ4, zlib or zstd, which must fill `decoded` exactly.
    pub(super) fn decode_block(&self, block: &[u8], decoded: &mut [u8]) -> Option<()> {
        let len = match self {
            Self::Lz4 => lz4::block::decompress_to_buffer(
                block,
                Some(decoded.len().try_into().ok()?),
                decoded,
            )
            .ok()?,
            Self::Zstd => {
                ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(block, decoded)).ok()?
            }
            Self::Zlib => {
                let mut zlib = flate2::Decompress::new(true);
                let status =
                    zlib.decompress(block, decoded, flate2::FlushDecompress::Finish).ok()?;
                (status == flate2::Status::StreamEnd).then(|| zlib.total_out() as usize)?
            }
            _ => return None,
        };
        (len == decoded.len()).then_some(())
    }
}

/// The memory limit of an LZMA decoder: four times what the strongest preset needs.
const MAX_LZMA_MEMORY: u32 = 256 << 20;

fn raw_lzma(specs: &[Value]) -> Result<Stream, String> {
    const DELTA: u64 = 3;
    const LZMA2: u64 = 0x21;
    let mut filters = Filters::new();
    for spec in specs {
        let number = |key: &str| spec[key].as_u64().and_then(|number| u32::try_from(number).ok());
        match spec["id"].as_u64() {
            Some(DELTA) => {
                let distance = number("dist").unwrap_or(1).wrapping_sub(1) as u8;
                filters.delta_properties(&[distance]).map_err(|error| error.to_string())?
            }
            Some(LZMA2) => {
                let mut options = LzmaOptions::new_preset(number("preset").unwrap_or(6))
                    .map_err(|error| error.to_string())?;
                number("dict_size").map(|size| options.dict_size(size.min(MAX_LZMA_MEMORY)));
                filters.lzma2(&options)
            }
            _ => return Err(format!("its filter {spec} is neither delta nor LZMA2")),
        };
    }
    Stream::new_raw_decoder(&filters).map_err(|error| error.to_string())
}
