//! Undoes a dataset's filters.

use bytes::Bytes;
use hdf5_reader::FilterRegistry;
use hdf5_reader::messages::filter_pipeline::FilterDescription;
use serde_json::Value;

use crate::errors::catch_panic;
use crate::formats::codecs::{Checksum, Compression, unshuffle};

#[derive(Debug)]
enum Filter {
    Decompress(Compression),
    Shuffle(usize),
    Checksum(Checksum),
    /// One that only HDF5 has, with the width of an element.
    Library(FilterDescription, usize),
}

/// In the order of writing, each with its name.
#[derive(Debug, Default)]
pub(super) struct Filters(Vec<(&'static str, Filter)>);

impl Filters {
    pub fn new(described: &[FilterDescription], width: usize) -> Result<Self, String> {
        let filter = |own: &FilterDescription| {
            let library = || Filter::Library(own.clone(), width);
            let stated = own.client_data.first().map_or(width, |size| *size as usize);
            // The HDF Group's register of filters gives these numbers.
            Some(match own.id {
                1 => ("zlib", Filter::Decompress(Compression::Zlib)),
                2 => ("shuffle", Filter::Shuffle(stated.max(1))),
                3 => ("fletcher32", Filter::Checksum(Checksum::new("fletcher32", &Value::Null)?)),
                4 => ("szip", library()),
                5 => ("nbit", library()),
                6 => ("scaleoffset", library()),
                307 => ("bz2", Filter::Decompress(Compression::Bz2)),
                32000 => ("lzf", Filter::Decompress(Compression::Lzf)),
                32001 => ("blosc", Filter::Decompress(Compression::Blosc)),
                32004 => ("lz4", library()),
                32015 => ("zstd", Filter::Decompress(Compression::Zstd)),
                _ => return None,
            })
        };
        let unknown = |own: &FilterDescription| {
            let name = own.name.as_deref().and_then(|name| name.split([';', ':']).next());
            let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
            format!("its filter {}{name} is not supported", own.id)
        };
        let all = described.iter().map(|own| filter(own).ok_or_else(|| unknown(own)));
        all.collect::<Result<_, _>>().map(Self)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    /// The most that a chunk of so many bytes has at any step.
    pub fn most_bytes(whole: usize) -> usize {
        whole.saturating_mul(2).saturating_add(1 << 16)
    }

    /// `skipped` has a bit for each filter that was not applied. The result has `whole` bytes.
    pub fn undo(&self, mut bytes: Bytes, skipped: u32, whole: usize) -> Result<Bytes, String> {
        let limit = Self::most_bytes(whole);
        let is_applied = |number: usize| skipped.checked_shr(number as u32).unwrap_or(0) & 1 == 0;
        for (_, (_, filter)) in self.0.iter().enumerate().rev().filter(|own| is_applied(own.0)) {
            bytes = match filter {
                Filter::Decompress(compression) => compression.decode(&bytes, whole, limit)?.into(),
                Filter::Shuffle(width) => unshuffle(&bytes, *width).into(),
                Filter::Checksum(checksum) => checksum.decode(bytes)?,
                Filter::Library(filter, width) => catch_panic(|| {
                    let undone =
                        FilterRegistry::new().apply_with_limit(filter, &bytes, *width, Some(limit));
                    undone.map(Bytes::from).map_err(|error| error.to_string())
                })?,
            };
        }
        match bytes.len() {
            len if len == whole => Ok(bytes),
            len => Err(format!("it decodes to {len} bytes, but should have {whole}")),
        }
    }
}
