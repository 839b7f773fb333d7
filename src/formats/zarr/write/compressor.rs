//! The compressors that an export can use.

use serde_json::{Value, json};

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
            "gzip" | "zlib" => Self::Gzip(level(5, 9)?),
            "blosc" => Self::Blosc("zstd", level(3, 9)?),
            "lz4" => Self::Blosc("lz4", level(5, 9)?),
            _ => return None,
        })
    }

    /// The name and the configuration of the codec in Zarr, for elements of `width` bytes.
    pub fn describe(self, is_version_2: bool, width: usize) -> Option<(&'static str, Value)> {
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
