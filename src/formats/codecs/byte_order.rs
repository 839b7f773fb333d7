//! Codecs that only put bytes in another order: the byte swap and the shuffle.

use bytes::Bytes;

/// Reverses the bytes of each word.
pub(crate) fn swap_bytes(bytes: Bytes, word: usize) -> Bytes {
    fn each<const N: usize>(bytes: &mut [u8], reversed: impl Fn([u8; N]) -> [u8; N]) {
        bytes.as_chunks_mut().0.iter_mut().for_each(|word| *word = reversed(*word));
    }
    let mut bytes = Vec::from(bytes);
    match word {
        2 => each(&mut bytes, |word| u16::from_be_bytes(word).to_le_bytes()),
        4 => each(&mut bytes, |word| u32::from_be_bytes(word).to_le_bytes()),
        8 => each(&mut bytes, |word| u64::from_be_bytes(word).to_le_bytes()),
        _ => bytes.chunks_exact_mut(word).for_each(<[u8]>::reverse),
    }
    bytes.into()
}

/// Puts all first bytes of the elements first, then all second ones. Bytes left over stay at the end.
pub(crate) fn shuffle(bytes: &[u8], width: usize) -> Vec<u8> {
    transposed(bytes, bytes.len() / width, width)
}

/// The inverse of [`shuffle`].
pub(crate) fn unshuffle(bytes: &[u8], width: usize) -> Vec<u8> {
    match width {
        2 => interleaved::<2>(bytes),
        4 => interleaved::<4>(bytes),
        8 => interleaved::<8>(bytes),
        _ => transposed(bytes, width, bytes.len() / width),
    }
}

fn transposed(bytes: &[u8], rows: usize, columns: usize) -> Vec<u8> {
    let (matrix, rest) = bytes.split_at(rows * columns);
    let cells = (0..columns).flat_map(|column| matrix.iter().skip(column).step_by(columns));
    cells.chain(rest).copied().collect()
}

/// Unshuffles elements of `N` bytes. With the width known, this runs on vector instructions.
fn interleaved<const N: usize>(bytes: &[u8]) -> Vec<u8> {
    let count = bytes.len() / N;
    let planes: [&[u8]; N] = std::array::from_fn(|plane| &bytes[plane * count..][..count]);
    let mut unshuffled = vec![0; bytes.len()];
    let (elements, rest) = unshuffled.as_chunks_mut::<N>();
    let elements = &mut elements[..count];
    for at in 0..count {
        for plane in 0..N {
            elements[at][plane] = planes[plane][at];
        }
    }
    rest.copy_from_slice(&bytes[count * N..]);
    unshuffled
}

#[cfg(test)]
mod tests {
    use super::{shuffle, unshuffle};

    #[test]
    fn a_shuffle_leaves_the_rest_and_is_undone() {
        assert_eq!(shuffle(&[1, 2, 3, 4, 5, 6, 7], 2), [1, 3, 5, 2, 4, 6, 7]);
        for (len, width) in (0..40).flat_map(|len| (1..10).map(move |width| (len, width))) {
            let bytes: Vec<u8> = (0..len).collect();
            assert_eq!(unshuffle(&shuffle(&bytes, width), width), bytes);
        }
    }
}
