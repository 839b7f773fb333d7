//! The command's allocator, which can count its bytes where the system does not tell a process its memory.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};

use mimalloc::MiMalloc;

/// Counting is off unless it is needed, since all threads would contend for the counter.
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static GROWTH: AtomicIsize = AtomicIsize::new(0);

/// The global allocator for a program that calls [`run_command`](crate::run_command). With any other,
/// `--memory-limit` needs `/proc` to watch the memory that DataFusion does not report.
#[derive(Debug)]
pub struct CommandAllocator;

/// The bytes by which the allocations have grown since the first call.
pub(super) fn growth() -> usize {
    IS_COUNTING.store(true, Relaxed);
    GROWTH.load(Relaxed).max(0).unsigned_abs()
}

#[inline]
fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        GROWTH.fetch_add(bytes, Relaxed);
    }
}

/// Counts a change of size, unless the allocation has failed.
#[inline]
fn counted(block: *mut u8, old_size: usize, new_size: usize) -> *mut u8 {
    if !block.is_null() {
        count(new_size.cast_signed() - old_size.cast_signed());
    }
    block
}

// SAFETY: each method passes its arguments to mimalloc's, which has the same contract, and returns its result.
unsafe impl GlobalAlloc for CommandAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { MiMalloc.alloc(layout) }, 0, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        counted(unsafe { MiMalloc.alloc_zeroed(layout) }, 0, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        counted(unsafe { MiMalloc.realloc(block, layout, new_size) }, layout.size(), new_size)
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_what_is_held() {
        let (small, large) = (Layout::new::<[u8; 1000]>(), Layout::new::<[u8; 5000]>());
        assert_eq!(growth(), 0);
        // SAFETY: the block is passed on with the layout that it has.
        unsafe {
            let block =
                CommandAllocator.realloc(CommandAllocator.alloc(small), small, large.size());
            assert_eq!(growth(), 5000);
            CommandAllocator.dealloc(block, large);
        }
        assert_eq!(growth(), 0);
    }
}
