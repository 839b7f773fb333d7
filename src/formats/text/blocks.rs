//! Cuts a file's text into blocks that can be parsed apart from each other.

use std::io::Write;
use std::ops::Range;

use bytes::Bytes;
use datafusion::common::Result;
use encoding_rs::{Decoder, Encoding, UTF_8};
use flate2::write::MultiGzDecoder;

use crate::formats::probe::Probe;
use crate::storage::FileRange;

/// The bytes of text in a block, without its margins.
pub(crate) const BLOCK_BYTES: usize = 1 << 20;

/// The bytes that a block also holds on either side, and so the length of the longest line.
pub(crate) const MARGIN_BYTES: usize = 16 << 10;

/// Bytes of gzip inflated at a time, which cannot make more than 16 MB.
const INFLATE_STEP: usize = 16 << 10;

/// A stretch of text with its margins. The lines that *start* in `body` are this block's.
#[derive(Debug)]
pub(crate) struct TextBlock {
    pub text: Bytes,
    pub body: Range<usize>,
    /// Where `text` starts in the file's text.
    pub offset: u64,
    /// Whether `text` reaches the end of the file.
    pub is_last: bool,
}

/// A file, and whether it may grow while it is read.
#[derive(Clone, Debug)]
pub(crate) struct TextInput {
    pub probe: Probe,
    pub partial: bool,
}

impl TextInput {
    /// Whether a block can be read without all that comes before it.
    pub fn is_seekable(&self) -> bool {
        !matches!(
            self.probe.first_bytes[..],
            [0x1f, 0x8b, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..]
        )
    }

    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let Probe { place, version, .. } = &self.probe;
        match place.read(&FileRange::Range(range)).await? {
            Some((bytes, now)) if now.same_but_for_attributes(version) => Ok(bytes),
            Some((bytes, now)) if self.partial && version.may_have_grown_to(&now) => Ok(bytes),
            _ => Err(place.changed_error()),
        }
    }

    pub async fn verify(&self) -> Result<()> {
        self.read(0..1).await.map(drop)
    }

    /// Reads the block with this number from a seekable file.
    pub async fn block(&self, number: u64) -> Result<TextBlock> {
        let size = self.probe.version.size;
        let body = number * BLOCK_BYTES as u64..size.min((number + 1) * BLOCK_BYTES as u64);
        let held = body.start.saturating_sub(MARGIN_BYTES as u64)
            ..size.min(body.end + MARGIN_BYTES as u64);
        Ok(TextBlock {
            body: (body.start - held.start) as usize..(body.end - held.start) as usize,
            offset: held.start,
            is_last: held.end == size,
            text: self.read(held).await?,
        })
    }

    /// Reads all blocks one after the other, which works for any file.
    pub fn blocks(&self) -> SequentialBlocks {
        let is_gzip = self.probe.first_bytes.starts_with(&[0x1f, 0x8b]);
        SequentialBlocks {
            input: self.clone(),
            fetched: 0,
            raw: Bytes::new(),
            gzip: is_gzip.then(|| MultiGzDecoder::new(Vec::new())),
            decoder: None,
            undecoded: Vec::new(),
            text: Vec::new(),
            offset: 0,
            body_start: 0,
            is_drained: false,
        }
    }

    /// The 1-based number of the line that starts at an offset in the text.
    pub async fn line_at(&self, offset: u64) -> Result<usize> {
        let (mut line, mut blocks) = (1, self.blocks());
        while let Some(block) = blocks.next().await? {
            let end = block.body.end.min(offset.saturating_sub(block.offset) as usize);
            let ends_line =
                |&at: &usize| block.text[at] == b'\n' || block.text.get(at + 1) != Some(&b'\n');
            let breaks = memchr::memchr2_iter(b'\n', b'\r', &block.text[..end]);
            line += breaks.filter(|at| *at >= block.body.start).filter(ends_line).count();
            if end < block.body.end {
                break;
            }
        }
        Ok(line)
    }
}

/// Whether a file's first bytes are text, gzip or UTF-16. A binary header is full of zero bytes.
pub(crate) fn is_text(start: &[u8]) -> bool {
    matches!(start, [0x1f, 0x8b, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..])
        || (!start.is_empty() && !start.contains(&0))
}

/// Reads a file from its start, through gzip and UTF-16 where it needs them.
pub(crate) struct SequentialBlocks {
    input: TextInput,
    fetched: u64,
    raw: Bytes,
    gzip: Option<MultiGzDecoder<Vec<u8>>>,
    /// `None` until the first bytes are known, and then the decoder if they are a mark of UTF-16.
    decoder: Option<Option<Decoder>>,
    undecoded: Vec<u8>,
    text: Vec<u8>,
    offset: u64,
    body_start: usize,
    is_drained: bool,
}

impl SequentialBlocks {
    pub async fn next(&mut self) -> Result<Option<TextBlock>> {
        let wanted = self.body_start + BLOCK_BYTES + MARGIN_BYTES;
        while self.text.len() < wanted && !self.is_drained {
            self.fill().await?;
        }
        let body = self.body_start..self.text.len().min(self.body_start + BLOCK_BYTES);
        if body.is_empty() {
            return Ok(None);
        }
        let held = self.text.len().min(wanted);
        let is_last = self.is_drained && held == self.text.len();
        let block = TextBlock {
            text: Bytes::copy_from_slice(&self.text[..held]),
            body,
            offset: self.offset,
            is_last,
        };
        let dropped = block.body.end.saturating_sub(MARGIN_BYTES);
        self.text.drain(..dropped);
        self.offset += dropped as u64;
        self.body_start = block.body.end - dropped;
        Ok(Some(block))
    }

    /// Bytes of the file that have been fetched.
    pub fn fetched(&self) -> u64 {
        self.fetched
    }

    async fn fill(&mut self) -> Result<()> {
        let Probe { place, version, .. } = &self.input.probe;
        if self.raw.is_empty() && self.fetched < version.size {
            self.raw = self
                .input
                .read(self.fetched..version.size.min(self.fetched + BLOCK_BYTES as u64))
                .await?;
            self.fetched += self.raw.len() as u64;
        }
        let step = self.raw.split_to(self.raw.len().min(INFLATE_STEP));
        self.is_drained = step.is_empty();
        match &mut self.gzip {
            Some(gzip) => {
                let written = match self.is_drained {
                    true if self.input.partial => gzip.flush(),
                    true => gzip.try_finish(),
                    false => gzip.write_all(&step),
                };
                written.map_err(|error| {
                    place.problem(format!("the gzip data is damaged or cut off ({error})"))
                })?;
                self.undecoded.append(gzip.get_mut());
            }
            None => self.undecoded.extend_from_slice(&step),
        }
        if self.decoder.is_some() || self.undecoded.len() >= 2 || self.is_drained {
            self.decode();
        }
        Ok(())
    }

    fn decode(&mut self) {
        let marked =
            || Encoding::for_bom(&self.undecoded).filter(|(encoding, _)| *encoding != UTF_8);
        let Some(decoder) = self
            .decoder
            .get_or_insert_with(|| marked().map(|(encoding, _)| encoding.new_decoder()))
        else {
            return self.text.append(&mut self.undecoded);
        };
        let mut text = String::with_capacity(
            decoder.max_utf8_buffer_length(self.undecoded.len()).unwrap_or(0),
        );
        let _ = decoder.decode_to_string(&self.undecoded, &mut text, self.is_drained);
        self.text.extend(text.into_bytes());
        self.undecoded.clear();
    }
}
