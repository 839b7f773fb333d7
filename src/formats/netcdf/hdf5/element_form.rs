//! Converts stored elements to their numpy types, where the two differ.

use bytes::Bytes;
use datafusion::common::Result;
use rust_hdf5::ByteOrder;

use super::describe_flaw;
use super::file::Hdf5File;
use super::numbers::IntegerBits;
use crate::storage::{Location, PagedFile, Version};

/// The size limit of the strings of one chunk.
const MAX_TEXT_BYTES: usize = 1 << 30;

/// How a part of a stored element differs from its numpy type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Oddity {
    /// Text that ends at its first zero, or before its last spaces.
    Padded { with_spaces: bool },
    /// An integer in only some of its bits.
    Narrow(IntegerBits),
    /// The address of a string.
    InHeap,
}

/// The odd parts of an element, each with its place in the element.
#[derive(Clone, Debug, Default)]
pub(in crate::formats::netcdf) struct ElementForm {
    pub(super) width: usize,
    pub(super) is_record: bool,
    pub(super) oddities: Vec<(std::ops::Range<usize>, Oddity)>,
}

impl ElementForm {
    /// The Zarr codec in whose format the elements are handed over, if they vary in length.
    pub fn codec(&self) -> Option<&'static str> {
        let has_strings = self.oddities.iter().any(|(_, oddity)| *oddity == Oddity::InHeap);
        has_strings.then_some(if self.is_record { "vlen-bytes" } else { "vlen-utf8" })
    }

    /// Converts a stored chunk.
    pub async fn elements(&self, file: (&Location, &Version), stored: Bytes) -> Result<Bytes> {
        if self.oddities.is_empty() {
            return Ok(stored);
        }
        let mut elements = Vec::from(stored);
        elements.chunks_exact_mut(self.width).for_each(|element| self.normalise(element));
        if self.codec().is_none() {
            return Ok(elements.into());
        }
        let form = self.clone();
        PagedFile::parse(file, move |pages| form.items(&Hdf5File::open(pages)?, &elements)).await
    }

    pub(super) fn normalise(&self, element: &mut [u8]) {
        for (place, oddity) in &self.oddities {
            let part = &mut element[place.clone()];
            match *oddity {
                Oddity::Padded { with_spaces } => {
                    let end = unpadded(part, with_spaces).len();
                    part[end..].fill(0);
                }
                Oddity::Narrow(integer) => {
                    let value = integer.read(part).to_le_bytes();
                    part.copy_from_slice(&value[..place.len()]);
                    if integer.order == ByteOrder::BigEndian {
                        part.reverse();
                    }
                }
                Oddity::InHeap => {}
            }
        }
    }

    /// An element with its strings. A record's strings follow it, and each one's field says where it starts and
    /// ends, in four bytes each.
    pub(super) fn with_strings(&self, file: &Hdf5File, element: &[u8]) -> Result<Vec<u8>, String> {
        let mut item = element.to_vec();
        for (place, _) in self.oddities.iter().filter(|(_, oddity)| *oddity == Oddity::InHeap) {
            let text = file.follow(&element[place.clone()], 1).map_err(describe_flaw)?;
            if !self.is_record {
                return Ok(text);
            }
            let bounds = [item.len(), within_limit(item.len() + text.len())?]
                .map(|at| (at as u32).to_le_bytes());
            item[place.start..][..8].copy_from_slice(bounds.as_flattened());
            item.extend(text);
        }
        Ok(item)
    }

    fn items(&self, file: &Hdf5File, elements: &[u8]) -> Result<Bytes, String> {
        let elements = elements.chunks_exact(self.width);
        let mut items = Vec::from((elements.len() as u32).to_le_bytes());
        for element in elements {
            let item = self.with_strings(file, element)?;
            within_limit(items.len() + item.len())?;
            items.extend((item.len() as u32).to_le_bytes());
            items.extend(item);
        }
        Ok(items.into())
    }
}

fn within_limit(len: usize) -> Result<usize, String> {
    match len <= MAX_TEXT_BYTES {
        true => Ok(len),
        false => Err(format!(
            "its strings are too long; the limit is {} MiB a chunk",
            MAX_TEXT_BYTES >> 20
        )),
    }
}

/// A text without its last spaces, or up to its first zero.
pub(super) fn unpadded(text: &[u8], with_spaces: bool) -> &[u8] {
    let end = match with_spaces {
        true => text.iter().rposition(|byte| *byte != b' ').map_or(0, |at| at + 1),
        false => text.iter().position(|byte| *byte == 0).unwrap_or(text.len()),
    };
    &text[..end]
}
