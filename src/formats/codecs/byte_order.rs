//! Codecs that only put bytes or bits in another order: the byte swap and the shuffles.

use bytes::Bytes;
use multiversion::multiversion;

use crate::storage::ReusedBuffer;

/// Reverses the bytes of each word.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn swap_bytes(bytes: Bytes, word: usize) -> Bytes {
    #[inline(always)]
    fn each<const N: usize>(bytes: &mut [u8], reversed: impl Fn([u8; N]) -> [u8; N]) {
        for word in bytes.as_chunks_mut().0 {
            *word = reversed(*word);
        }
    }
    let mut swapped = ReusedBuffer::new(bytes.len());
    swapped.copy_from_slice(&bytes);
    match word {
        2 => each(&mut swapped, |word| u16::from_be_bytes(word).to_le_bytes()),
        4 => each(&mut swapped, |word| u32::from_be_bytes(word).to_le_bytes()),
        8 => each(&mut swapped, |word| u64::from_be_bytes(word).to_le_bytes()),
        _ => swapped.chunks_exact_mut(word).for_each(<[u8]>::reverse),
    }
    swapped.into()
}

/// Puts all first bytes of the elements first, then all second ones. Bytes left over stay at the end.
pub(crate) fn shuffle(bytes: &[u8], width: usize) -> Vec<u8> {
    let (elements, rest) = bytes.split_at(bytes.len() / width * width);
    let planes = (0..width).flat_map(|plane| elements.iter().skip(plane).step_by(width));
    planes.chain(rest).copied().collect()
}

/// The inverse of [`shuffle`].
pub(crate) fn unshuffle(bytes: &[u8], width: usize) -> Bytes {
    let mut unshuffled = ReusedBuffer::new(bytes.len());
    unshuffle_into(bytes, width, &mut unshuffled);
    unshuffled.into()
}

pub(super) fn unshuffle_into(bytes: &[u8], width: usize, unshuffled: &mut [u8]) {
    let count = bytes.len() / width;
    let (elements, rest) = unshuffled.split_at_mut(count * width);
    rest.copy_from_slice(&bytes[count * width..]);
    if count > 0 {
        interleave(&Vec::from_iter(bytes.chunks_exact(count).take(width)), elements);
    }
}

/// Undoes blosc's bit shuffle, which stores each bit of all elements as a row. It spoils `shuffled`.
pub(super) fn unshuffle_bits(shuffled: &mut [u8], width: usize, unshuffled: &mut [u8]) {
    let count = shuffled.len() / width;
    // Unless the rows are whole bytes, blosc leaves the block as it is.
    if count == 0 || !count.is_multiple_of(8) {
        return unshuffled.copy_from_slice(shuffled);
    }
    for plane in shuffled.chunks_exact_mut(count).take(width) {
        let words = &mut unshuffled[..count];
        interleave(&Vec::from_iter(plane.chunks_exact(count / 8)), words);
        transpose_bits(words, plane);
    }
    unshuffle_into(shuffled, width, unshuffled);
}

/// Transposes each eight bytes as a matrix of bits, by swapping the corners of ever larger squares.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
fn transpose_bits(matrices: &[u8], transposed: &mut [u8]) {
    const CORNERS: [(u32, u64); 3] =
        [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0x0000_0000_f0f0_f0f0)];
    for (result, matrix) in transposed.as_chunks_mut().0.iter_mut().zip(matrices.as_chunks().0) {
        let mut bits = u64::from_le_bytes(*matrix);
        for (distance, corner) in CORNERS {
            let differing = (bits ^ (bits >> distance)) & corner;
            bits ^= differing ^ (differing << distance);
        }
        *result = bits.to_le_bytes();
    }
}

/// Makes each element of one byte from each plane.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn interleave(planes: &[&[u8]], elements: &mut [u8]) {
    /// With the width known, this runs on vector instructions.
    #[inline(always)]
    fn of_width<const N: usize>(planes: &[&[u8]], elements: &mut [u8]) {
        let elements = elements.as_chunks_mut::<N>().0;
        let planes: [&[u8]; N] = std::array::from_fn(|plane| &planes[plane][..elements.len()]);
        for at in 0..elements.len() {
            for plane in 0..N {
                elements[at][plane] = planes[plane][at];
            }
        }
    }
    match planes.len() {
        2 => of_width::<2>(planes, elements),
        4 => of_width::<4>(planes, elements),
        8 => of_width::<8>(planes, elements),
        width => {
            for (at, element) in elements.chunks_exact_mut(width).enumerate() {
                element.iter_mut().zip(planes).for_each(|(byte, plane)| *byte = plane[at]);
            }
        }
    }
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
