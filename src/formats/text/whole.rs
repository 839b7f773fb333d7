//! Reads a text that is parsed in one piece.

use std::borrow::Cow;

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;

use super::blocks::TextInput;
use super::fields::decode;
use crate::formats::probe::Probe;
use crate::storage::Storage;

const MAX_BYTES: usize = 2 << 30;

/// How much of a text's start is read to recognise its format.
const START_BYTES: usize = 64 << 10;

/// The memory that each byte takes while it is parsed: itself, room to grow, and what it is parsed to.
const MEMORY_PER_BYTE: usize = 4;

/// A file's text in UTF-8, if it was that or UTF-16.
pub(crate) struct WholeText {
    pub bytes: Vec<u8>,
    _held: MemoryReservation,
}

impl WholeText {
    pub async fn read(probe: &Probe, storage: &Storage) -> Result<Self> {
        let too_long =
            || probe.place.problem(format!("its text is longer than {} GiB", MAX_BYTES >> 30));
        let size = Some(probe.version.size as usize)
            .filter(|size| *size <= MAX_BYTES)
            .ok_or_else(too_long)?;
        let held = storage.reserve(&probe.place, MEMORY_PER_BYTE * size)?;
        let (mut bytes, mut blocks) =
            (Vec::with_capacity(size), TextInput { probe: probe.clone(), partial: false }.blocks());
        while let Some(block) = blocks.next().await? {
            let len = Some(bytes.len() + block.body.len())
                .filter(|len| *len <= MAX_BYTES)
                .ok_or_else(too_long)?;
            held.try_resize(MEMORY_PER_BYTE * len.max(size))?;
            bytes.extend_from_slice(&block.text[block.body]);
        }
        Ok(Self { bytes, _held: held })
    }
}

pub(crate) async fn start_of_text(probe: &Probe) -> Result<Vec<u8>> {
    let first = TextInput { probe: probe.clone(), partial: true }.blocks().next().await?;
    Ok(first
        .map(|block| block.text[..block.text.len().min(START_BYTES)].to_vec())
        .unwrap_or_default())
}

/// A text's lines, with their numbers from 1. The last is empty if the text ends in a line end.
pub(crate) fn numbered_lines(text: &[u8]) -> impl Iterator<Item = (usize, Cow<'_, str>)> {
    let lines = text.split(|byte| *byte == b'\n');
    let lines = lines
        .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'));
    (1..).zip(lines.map(decode))
}
