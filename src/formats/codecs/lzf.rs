//! Decompresses LZF, the format that h5py brings along.
//!
//! A control byte below 32 is followed by that many bytes and one more, as they are. Any other holds
//! the length of a repeat in its top three bits, and begins the distance back to its source.

/// Decompresses, or gives `None` if the bytes are damaged. It stops once it has more than `limit` bytes.
pub(super) fn decompress(mut bytes: &[u8], size_hint: usize, limit: usize) -> Option<Vec<u8>> {
    let next = |bytes: &mut &[u8]| bytes.split_off_first().map(|byte| usize::from(*byte));
    let mut decoded = Vec::with_capacity(size_hint);
    while let Some(control) = next(&mut bytes).filter(|_| decoded.len() <= limit) {
        let len = match control >> 5 {
            0 => {
                decoded.extend(bytes.split_off(..=control)?);
                continue;
            }
            7 => 9 + next(&mut bytes)?,
            short => 2 + short,
        };
        let start = decoded.len().checked_sub(((control & 31) << 8) + next(&mut bytes)? + 1)?;
        // A repeat may reach into its own output.
        (start..start + len).for_each(|at| decoded.push(decoded[at]));
    }
    Some(decoded)
}
