//! Buffers for chunks, which each thread uses again. One that has just been given back needs no zeroing, and is
//! still in the processor's cache.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Deref, DerefMut, RangeInclusive};

use bytes::Bytes;

/// The most bytes that a thread keeps, and the sizes that are worth keeping.
const KEPT_BYTES: usize = 4 << 20;
const REUSED_SIZES: RangeInclusive<usize> = 16 << 10..=KEPT_BYTES / 2;

thread_local! {
    /// The latest first.
    static SPARE: RefCell<VecDeque<Vec<u8>>> = const { RefCell::new(VecDeque::new()) };
}

/// A buffer with whatever its last use has left in it. Whoever takes one must write all of it.
pub(crate) struct ReusedBuffer {
    bytes: Vec<u8>,
    len: usize,
}

impl ReusedBuffer {
    pub fn new(len: usize) -> Self {
        if !REUSED_SIZES.contains(&len) {
            return Self { bytes: vec![0; len], len };
        }
        // Compressed chunks differ a little in size.
        let size = len.next_multiple_of(len.next_power_of_two() / 32);
        let spare = SPARE.with_borrow_mut(|spare| {
            spare.remove(spare.iter().position(|bytes| bytes.len() == size)?)
        });
        Self { bytes: spare.unwrap_or_else(|| vec![0; size]), len }
    }
}

impl Drop for ReusedBuffer {
    fn drop(&mut self) {
        if REUSED_SIZES.contains(&self.len) {
            // A thread that is ending keeps nothing.
            let _ = SPARE.try_with(|spare| {
                let (mut spare, mut kept) = (spare.borrow_mut(), 0);
                spare.push_front(std::mem::take(&mut self.bytes));
                spare.retain(|bytes| {
                    kept += bytes.len();
                    kept <= KEPT_BYTES
                });
            });
        }
    }
}

impl Deref for ReusedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for ReusedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl AsRef<[u8]> for ReusedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl From<ReusedBuffer> for Bytes {
    fn from(buffer: ReusedBuffer) -> Self {
        Self::from_owner(buffer)
    }
}
