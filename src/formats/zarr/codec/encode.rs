//! Encodes a chunk with an array's codecs: the steps of decoding, backwards.

use std::io::{self, Write};

use bytes::Bytes;
use serde_json::Value;
use zarrs::array::codec::bytes_to_bytes::blosc::{
    BloscCompressionLevel, BloscShuffleMode, blosc_compress_bytes,
};

use super::{CodecStep, Pipeline, layout};
use crate::formats::codecs::{Compression, shuffle};
use crate::formats::zarr::element::Elements;

impl Pipeline {
    pub fn check_writable(&self) -> Result<(), String> {
        let obstacle = self.steps.iter().find_map(|step| match step {
            CodecStep::Filter(_)
            | CodecStep::Decompress(Compression::Lzma | Compression::RawLzma(_), _) => {
                Some("a numeric filter or lzma")
            }
            CodecStep::JsonItems => Some("strings as JSON"),
            CodecStep::Shard(..) if self.width.is_none() => {
                Some("strings in a shard within other codecs")
            }
            _ => None,
        });
        obstacle.map_or(Ok(()), |feature| {
            Err(format!("it has {feature}, which can be read but not written"))
        })
    }

    pub fn encode(&self, mut values: Elements) -> Result<Bytes, String> {
        self.check_writable()?;
        for step in self.steps.iter().rev() {
            values = match (step, values) {
                (CodecStep::Transpose { shape, order }, values) => {
                    let inverse: Vec<_> = (0..order.len())
                        .filter_map(|axis| order.iter().position(|decoded| *decoded == axis))
                        .collect();
                    layout::transpose(
                        values,
                        &inverse.iter().map(|&stored| shape[stored]).collect::<Vec<_>>(),
                        &inverse,
                    )?
                }
                (_, Elements::Items(items)) => Elements::Packed(layout::join_items(&items)),
                (step, Elements::Packed(bytes)) => Elements::Packed(self.encode_step(step, bytes)?),
            };
        }
        if let Elements::Packed(bytes) = values {
            Ok(bytes)
        } else {
            Err("no codec says how its strings are stored".to_owned())
        }
    }

    fn encode_step(&self, step: &CodecStep, bytes: Bytes) -> Result<Bytes, String> {
        match step {
            CodecStep::Decompress(compression, settings) => {
                let mut packed = compress(compression, settings, &bytes, self.width.unwrap_or(1))
                    .map_err(|error| error.to_string())?;
                // The buffer has room for the worst case, which a store in memory would keep.
                packed.shrink_to_fit();
                Ok(packed.into())
            }
            CodecStep::Checksum(checksum) => Ok(checksum.encode(&bytes)),
            CodecStep::Shuffle(width) => Ok(shuffle(&bytes, *width).into()),
            CodecStep::Pcodec(_, encoder) | CodecStep::Shard(_, encoder) => encoder.encode(&bytes),
            // A swap is its own inverse.
            _ => self.decode_step(step, bytes),
        }
    }
}

fn compress(
    compression: &Compression,
    settings: &Value,
    bytes: &[u8],
    width: usize,
) -> io::Result<Vec<u8>> {
    let level = settings["level"].as_i64().or(settings["clevel"].as_i64()).unwrap_or(1);
    let deflate = flate2::Compression::new(level.clamp(0, 9) as u32);
    macro_rules! through {
        ($encoder:expr) => {{
            let mut encoder = $encoder;
            encoder.write_all(bytes)?;
            encoder.finish()
        }};
    }
    match compression {
        Compression::Zstd => {
            let mut zstd = zstd::bulk::Compressor::new(level.clamp(-100, 22) as i32)?;
            zstd.include_checksum(settings["checksum"] == true)?;
            zstd.compress(bytes)
        }
        Compression::Blosc => {
            let shuffle = match &settings["shuffle"] {
                mode if mode == 0 || mode == "noshuffle" => BloscShuffleMode::NoShuffle,
                mode if mode == 2 || mode == "bitshuffle" => BloscShuffleMode::BitShuffle,
                _ => BloscShuffleMode::Shuffle,
            };
            let level = BloscCompressionLevel::try_from(level.clamp(0, 9) as u8)
                .map_err(|_| io::ErrorKind::InvalidInput)?;
            let inner = serde_json::from_value(settings["cname"].clone())?;
            blosc_compress_bytes(bytes, level, shuffle, width.min(255), inner, 0, 1)
                .map_err(io::Error::other)
        }
        Compression::Gzip => through!(flate2::write::GzEncoder::new(Vec::new(), deflate)),
        Compression::Zlib => through!(flate2::write::ZlibEncoder::new(Vec::new(), deflate)),
        Compression::Bz2 => through!(bzip2::write::BzEncoder::new(
            Vec::new(),
            bzip2::Compression::new(level.clamp(1, 9) as u32)
        )),
        Compression::Lz4 => lz4::block::compress(bytes, None, true),
        Compression::Lzf | Compression::Lzma | Compression::RawLzma(_) => {
            Err(io::ErrorKind::Unsupported.into())
        }
    }
}
