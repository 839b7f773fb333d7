//! Undoes an HDF5 dataset's filters: compression, shuffling and checksums.

use bytes::Bytes;
use rust_hdf5::format::messages::filter::{self, FilterPipeline, reverse_filters_masked_bounded};
use serde_json::Value;

use super::describe_flaw;
use crate::errors::catch_panic;
use crate::formats::codecs::{Checksum, Compression, swap_bytes, unshuffle};

const SCALE_OFFSET: u16 = 6;

#[derive(Debug)]
enum Filter {
    Decompress(Compression),
    Shuffle(usize),
    Checksum(Checksum),
    /// A filter that only HDF5 has and `rust_hdf5` undoes.
    Library(FilterPipeline),
}

/// A dataset's filters in the order of writing, each with its name.
#[derive(Debug, Default)]
pub(super) struct Filters(Vec<(&'static str, Filter)>);

impl Filters {
    pub fn new(message: &[u8], width: usize) -> Result<Self, String> {
        let described = FilterPipeline::decode(message).map_err(describe_flaw)?.0.filters;
        let filter = |description: &filter::Filter| {
            let library = || Filter::Library(FilterPipeline { filters: vec![description.clone()] });
            let stated_width = description.cd_values.first().map_or(width, |size| *size as usize);
            // The HDF Group's register of filters gives these numbers.
            Some(match description.id {
                1 => ("zlib", Filter::Decompress(Compression::Zlib)),
                2 => ("shuffle", Filter::Shuffle(stated_width.max(1))),
                3 => ("fletcher32", Filter::Checksum(Checksum::new("fletcher32", &Value::Null)?)),
                4 => ("szip", library()),
                5 => ("nbit", library()),
                SCALE_OFFSET => ("scaleoffset", library()),
                307 => ("bz2", Filter::Decompress(Compression::Bz2)),
                32000 => ("lzf", Filter::Decompress(Compression::Lzf)),
                32001 => ("blosc", Filter::Decompress(Compression::Blosc)),
                32004 => ("lz4", library()),
                32008 => ("bitshuffle", library()),
                32015 => ("zstd", Filter::Decompress(Compression::Zstd)),
                _ => return None,
            })
        };
        let unknown = |description: &filter::Filter| {
            let name = description.name.as_deref().and_then(|name| name.split([';', ':']).next());
            let name = name.map(|name| format!(" ({name})")).unwrap_or_default();
            format!("its filter {}{name} is not supported", description.id)
        };
        let filters = described
            .iter()
            .map(|description| filter(description).ok_or_else(|| unknown(description)));
        filters.collect::<Result<_, _>>().map(Self)
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.0.iter().map(|(name, _)| *name).collect()
    }

    /// The largest size that a chunk may have between two filters.
    pub fn max_encoded_bytes(chunk_bytes: usize) -> usize {
        chunk_bytes.saturating_mul(2).saturating_add(1 << 16)
    }

    /// Decodes a chunk to `chunk_bytes` bytes. `skipped` has a bit for each filter that was not applied.
    pub fn undo(
        &self,
        mut bytes: Bytes,
        skipped: u32,
        chunk_bytes: usize,
    ) -> Result<Bytes, String> {
        let limit = Self::max_encoded_bytes(chunk_bytes);
        let is_applied = |number: usize| skipped.checked_shr(number as u32).unwrap_or(0) & 1 == 0;
        for (_, (_, filter)) in
            self.0.iter().enumerate().rev().filter(|numbered| is_applied(numbered.0))
        {
            bytes = match filter {
                Filter::Decompress(compression) => {
                    compression.decode(&bytes, chunk_bytes, limit)?
                }
                Filter::Shuffle(width) => unshuffle(&bytes, *width),
                Filter::Checksum(checksum) => checksum.decode(bytes)?,
                Filter::Library(filter) => catch_panic(|| {
                    let undone = reverse_filters_masked_bounded(filter, &bytes, 0, limit);
                    let undone = Bytes::from(undone.map_err(|error| error.to_string())?);
                    Ok(match width_left_unswapped(&filter.filters[0], &bytes) {
                        Some(width) => swap_bytes(undone, width),
                        None => undone,
                    })
                })?,
            };
        }
        match bytes.len() {
            len if len == chunk_bytes => Ok(bytes),
            len => Err(format!("it decodes to {len} bytes, but should have {chunk_bytes}")),
        }
    }
}

/// Where the scale-offset filter finds no bit to spare, it stores the values in little-endian order, and
/// `rust_hdf5` does not turn them back. Gives their width if that has happened to a big-endian chunk.
fn width_left_unswapped(filter: &filter::Filter, chunk: &[u8]) -> Option<usize> {
    let [_, asked_bits, _, class, width, _, order, ..] = filter.cd_values[..] else { return None };
    let (is_integer, is_big_endian, all_bits) = (class == 0, order == 1, width.checked_mul(8)?);
    let is_applied = filter.id == SCALE_OFFSET && !(is_integer && asked_bits == all_bits);
    let has_all_bits = u32::from_le_bytes(*chunk.first_chunk()?) == all_bits;
    (is_applied && is_big_endian && has_all_bits && width > 1).then_some(width as usize)
}
