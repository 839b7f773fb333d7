//! Decodes blosc's usual frames without the copies that its library makes.
//!
//! A frame is a header, the offset of each block, and the blocks. A block is one stream, or one for each byte of
//! the elements. The noisy bytes of floats do not compress, and are unshuffled from where they lie.

use super::byte_order::{interleave, unshuffle_bits, unshuffle_into};
use super::compression::Compression;
use crate::storage::ReusedBuffer;

const HEADER_BYTES: usize = 16;

/// The header's flags. Its top three bits name the compressor.
const IS_SHUFFLED: u8 = 1;
const IS_COPIED: u8 = 2;
const IS_BIT_SHUFFLED: u8 = 4;
const IS_RESERVED: u8 = 8;
const IS_UNSPLIT: u8 = 16;

/// A block is split only if its elements have at most so many bytes, and there are at least so many of them.
const MAX_STREAMS: usize = 16;
const MIN_STREAM_BYTES: usize = 128;

pub(super) struct Frame<'a> {
    bytes: &'a [u8],
    flags: u8,
    width: usize,
    block_bytes: usize,
    compression: Compression,
}

fn number_at(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

impl<'a> Frame<'a> {
    /// `None` for a frame that is left to the library.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let [2, 1, flags, width @ 1..=255, ..] = *bytes else { return None };
        let compression = match flags >> 5 {
            _ if flags & (IS_COPIED | IS_RESERVED) != 0 => return None,
            _ if flags & IS_SHUFFLED != 0 && flags & IS_BIT_SHUFFLED != 0 => return None,
            1 => Compression::Lz4,
            3 => Compression::Zlib,
            4 => Compression::Zstd,
            _ => return None,
        };
        let block_bytes = number_at(bytes, 8)
            .filter(|len| (1..=number_at(bytes, 4).unwrap_or(0)).contains(len))?;
        Some(Self { bytes, flags, width: width.into(), block_bytes, compression })
    }

    /// Fills `decoded`, which has the length that the header states. `None` if the frame is damaged.
    pub fn decode(&self, decoded: &mut [u8]) -> Option<()> {
        let mut scratch = ReusedBuffer::new(self.block_bytes);
        for (number, block) in decoded.chunks_mut(self.block_bytes).enumerate() {
            let start = number_at(self.bytes, HEADER_BYTES + 4 * number)?;
            self.decode_block(self.bytes.get(start..)?, &mut scratch[..block.len()], block)?;
        }
        Some(())
    }

    fn decode_block(&self, mut stored: &[u8], scratch: &mut [u8], block: &mut [u8]) -> Option<()> {
        let is_split = self.flags & IS_UNSPLIT == 0
            && self.width <= MAX_STREAMS
            && block.len() / self.width >= MIN_STREAM_BYTES
            && block.len() == self.block_bytes;
        let count = if is_split { self.width } else { 1 };
        let len = block.len().is_multiple_of(count).then_some(block.len() / count)?;
        let is_bit_shuffled = self.flags & IS_BIT_SHUFFLED != 0;
        let mut streams = Vec::with_capacity(count);
        for room in scratch.chunks_exact_mut(len) {
            let (stream, rest) = stored.get(4..)?.split_at_checked(number_at(stored, 0)?)?;
            stored = rest;
            streams.push(match stream.len() == len {
                true if is_bit_shuffled => {
                    room.copy_from_slice(stream);
                    &*room
                }
                true => stream,
                false => self.compression.decode_block(stream, room).map(|()| &*room)?,
            });
        }
        match (self.flags & IS_SHUFFLED != 0, is_split) {
            _ if is_bit_shuffled => unshuffle_bits(scratch, self.width, block),
            (true, true) => interleave(&streams, block),
            (true, false) => unshuffle_into(streams[0], self.width, block),
            (false, _) => block
                .chunks_exact_mut(len)
                .zip(streams)
                .for_each(|(part, stream)| part.copy_from_slice(stream)),
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;
    use zarrs::array::codec::bytes_to_bytes::blosc::{
        BloscCompressor, BloscShuffleMode, blosc_compress_bytes, blosc_decompress_bytes,
    };

    use super::Frame;

    #[test]
    fn frames_decode_to_what_the_library_makes_of_them() {
        let (mut decoded_here, mut refused) = (0, 0);
        for seed in 0..600 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (width, len) = (
                *[1, 2, 3, 4, 8, 20].choose(random).unwrap(),
                random.random_range(1..1 << (6 + seed % 13)),
            );
            let bytes = Vec::from_iter(
                (0..len).map(|at| if at % width == 1 { random.random() } else { (at / 300) as u8 }),
            );
            let compressor = *[
                BloscCompressor::LZ4,
                BloscCompressor::LZ4HC,
                BloscCompressor::Zlib,
                BloscCompressor::Zstd,
            ]
            .choose(random)
            .unwrap();
            let shuffle = match seed % 5 {
                0 => BloscShuffleMode::NoShuffle,
                1 | 2 => BloscShuffleMode::BitShuffle,
                _ => BloscShuffleMode::Shuffle,
            };
            let (level, block) = (1_u8.try_into().unwrap(), *[0, 1000].choose(random).unwrap());
            let mut stored =
                blosc_compress_bytes(&bytes, level, shuffle, width, compressor, block, 1).unwrap();
            let decode = |stored: &[u8]| {
                let mut decoded = vec![0xaa; len];
                Frame::new(stored).map(|frame| frame.decode(&mut decoded).map(|()| decoded))
            };
            let Some(decoded) = decode(&stored) else { continue };
            assert!(decoded == Some(bytes), "seed {seed}");
            decoded_here += 1;

            let at = random.random_range(16..stored.len().min(80));
            stored[at] ^= 1 << random.random_range(0..8);
            if blosc_decompress_bytes(&stored, len, 1).is_err() {
                assert!(decode(&stored) == Some(None), "seed {seed}");
                refused += 1;
            }
        }
        assert!(decoded_here > 300 && refused > 50, "{decoded_here} and {refused}");
    }
}
