//! Codecs that put four bytes of checksum before or after the data.

use bytes::Bytes;
use serde_json::Value;

#[derive(Debug)]
pub(crate) struct Checksum {
    sum: fn(&[u8]) -> u32,
    is_first: bool,
}

impl Checksum {
    /// `None` if the codec is no checksum.
    pub fn new(name: &str, configuration: &Value) -> Option<Self> {
        let (sum, default_location): (fn(&[u8]) -> u32, _) = match name {
            "crc32c" => (crc32c::crc32c, "end"),
            "crc32" => (crc32fast::hash, "start"),
            "adler32" => (adler2::adler32_slice, "start"),
            "fletcher32" => (fletcher32, "end"),
            _ => return None,
        };
        Some(Self {
            sum,
            is_first: configuration["location"].as_str().unwrap_or(default_location) == "start",
        })
    }

    pub fn encode(&self, data: &[u8]) -> Bytes {
        let sum = (self.sum)(data).to_le_bytes();
        if self.is_first { [&sum, data].concat() } else { [data, &sum].concat() }.into()
    }

    pub fn decode(&self, mut data: Bytes) -> Result<Bytes, String> {
        let len = data.len().checked_sub(4).ok_or("it is shorter than its checksum")?;
        let stored = if self.is_first { data.split_to(4) } else { data.split_off(len) };
        match stored[..] == (self.sum)(&data).to_le_bytes() {
            true => Ok(data),
            false => Err("the checksum is invalid".to_owned()),
        }
    }
}

/// HDF5's variant: big-endian words, an odd last byte padded, and sums from 1 to 65535.
fn fletcher32(data: &[u8]) -> u32 {
    let fold = |sum: u64| if sum == 0 { 0 } else { (sum - 1) % 65_535 + 1 };
    let (mut low, mut high) = (0, 0);
    for block in data.chunks(1 << 20) {
        for word in block.chunks(2) {
            low += u64::from(u16::from_be_bytes([word[0], word.get(1).copied().unwrap_or(0)]));
            high += low;
        }
        (low, high) = (fold(low), fold(high));
    }
    (high << 16 | low) as u32
}
