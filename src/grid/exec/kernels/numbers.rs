//! What kernels need to know of the types of numbers, and of flags that are packed into words.

use std::hint::select_unpredictable;
use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use datafusion::arrow::buffer::{BooleanBuffer, Buffer};
use multiversion::multiversion;

pub(super) trait Number: Pod {
    type Key: Ord;

    /// An integer in the order of DataFusion's sorts: a NaN lies beyond the infinity of its sign, and -0.0
    /// before 0.0.
    fn key(self) -> Self::Key;
    /// The key for comparisons, in which both zeros are equal.
    fn compared(self) -> Self::Key;
    fn single(self) -> f32;
    fn double(self) -> f64;
}

pub(super) trait Float:
    Number
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Neg<Output = Self>
{
    fn of_double(value: f64) -> Self;
    fn abs(self) -> Self;
    fn floor(self) -> Self;
    fn ceil(self) -> Self;
    fn round(self) -> Self;
    fn root(self) -> Self;
}

impl Number for i64 {
    type Key = Self;

    #[inline(always)]
    fn key(self) -> Self {
        self
    }

    #[inline(always)]
    fn compared(self) -> Self {
        self
    }

    #[inline(always)]
    fn single(self) -> f32 {
        self as f32
    }

    #[inline(always)]
    fn double(self) -> f64 {
        self as f64
    }
}

macro_rules! float {
    ($float:ty, $key:ty) => {
        impl Number for $float {
            type Key = $key;

            #[inline(always)]
            fn key(self) -> $key {
                let bits = self.to_bits().cast_signed();
                if bits < 0 { bits ^ <$key>::MAX } else { bits }
            }

            #[inline(always)]
            fn compared(self) -> $key {
                let bits = self.to_bits().cast_signed();
                if bits < 0 { <$key>::MIN.wrapping_sub(bits) } else { bits }
            }

            #[inline(always)]
            fn single(self) -> f32 {
                self as f32
            }

            #[inline(always)]
            fn double(self) -> f64 {
                self.into()
            }
        }

        impl Float for $float {
            #[inline(always)]
            fn of_double(value: f64) -> Self {
                value as Self
            }

            #[inline(always)]
            fn abs(self) -> Self {
                self.abs()
            }

            #[inline(always)]
            fn floor(self) -> Self {
                self.floor()
            }

            #[inline(always)]
            fn ceil(self) -> Self {
                self.ceil()
            }

            #[inline(always)]
            fn round(self) -> Self {
                self.round()
            }

            /// The processor's NaN has a sign, which would sort it before every number.
            #[inline(always)]
            fn root(self) -> Self {
                if self < 0.0 { Self::NAN } else { self.sqrt() }
            }
        }
    };
}

float!(f32, i32);
float!(f64, i64);

/// Packs bytes that are 0 or 1 into the bits of a word. The multiplication moves eight of them into its top byte.
#[inline(always)]
pub(super) fn pack(flags: &[u8; 64]) -> u64 {
    let mut bytes = [0; 8];
    for (byte, eight) in bytes.iter_mut().zip(flags.as_chunks().0) {
        *byte = (u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
    }
    u64::from_le_bytes(bytes)
}

/// A byte for each bit of a word, which is zero unless the bit is set.
#[inline(always)]
pub(super) fn flags_of(word: u64) -> [u8; 64] {
    let mut flags = [0; 64];
    for (eight, byte) in flags.as_chunks_mut().0.iter_mut().zip(word.to_le_bytes()) {
        *eight = ((u64::from(byte) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201).to_le_bytes();
    }
    flags
}

/// The values for which a test holds, or `None` if there are none. That is the usual case, and the quickest.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(crate) fn find<T: Copy>(values: &[T], holds: impl Fn(T) -> bool) -> Option<BooleanBuffer> {
    const STRETCH: usize = 1 << 10;
    let mut words = Vec::new();
    for (number, stretch) in values.chunks(STRETCH).enumerate() {
        let mut has_any = false;
        for value in stretch {
            has_any |= holds(*value);
        }
        if !has_any {
            continue;
        }
        words.resize(values.len().div_ceil(64), 0);
        for (word, values) in words[number * STRETCH / 64..].iter_mut().zip(stretch.chunks(64)) {
            let mut flags = [0; 64];
            for (flag, value) in flags.iter_mut().zip(values) {
                *flag = u8::from(holds(*value));
            }
            *word = pack(&flags);
        }
    }
    (!words.is_empty()).then(|| BooleanBuffer::new(Buffer::from_vec(words), 0, values.len()))
}

/// Applies `lift` to some values, and puts `filler` where they are not valid.
#[multiversion(targets("x86_64+avx512f+avx512vl+avx512dq+avx512bw", "x86_64+avx2"))]
pub(crate) fn filled<T: Copy, R: Copy, F: Fn(T) -> R>(
    values: &[T],
    validity: &BooleanBuffer,
    lift: F,
    filler: R,
) -> Vec<R> {
    let mut filled = vec![filler; values.len()];
    let ((results, last_results), (values, last_values)) =
        (filled.as_chunks_mut::<64>(), values.as_chunks::<64>());
    let words = validity.bit_chunks();
    // Stretches of a fixed length become vector instructions for values of any width.
    for ((results, values), word) in results.iter_mut().zip(values).zip(words.iter()) {
        if word != 0 {
            let flags = flags_of(word);
            for at in 0..64 {
                results[at] = select_unpredictable(flags[at] != 0, lift(values[at]), filler);
            }
        }
    }
    let flags = flags_of(words.remainder_bits());
    for ((result, value), flag) in last_results.iter_mut().zip(last_values).zip(flags) {
        *result = select_unpredictable(flag != 0, lift(*value), filler);
    }
    filled
}
