//! Memory maps of local files, and surviving their truncation. The crate's only `unsafe` is here.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};
use parking_lot::Mutex;

/// Tells the kernel whether to read ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Dense,
    Sparse,
}

/// Each map's address, with its length and its `is_lost` flag. No map is read while this is locked.
static MAPS: Mutex<BTreeMap<usize, (usize, Arc<AtomicBool>)>> = Mutex::new(BTreeMap::new());

/// A map that is listed in `MAPS` until it is dropped.
struct RegisteredMap(Mmap);

impl AsRef<[u8]> for RegisteredMap {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for RegisteredMap {
    fn drop(&mut self) {
        MAPS.lock().remove(&self.0.as_ptr().addr());
    }
}

/// Whether tables should stop keeping further maps. Linux allows a process 65,530 by default.
pub(crate) fn has_many_maps() -> bool {
    MAPS.lock().len() > 16 << 10
}

/// Maps the first `len` bytes of a file. The map holds no file descriptor, and lives as long as any
/// slice of it. `is_lost` is set if its bytes have had to be replaced by zeros.
pub(crate) fn map(
    file: &File,
    len: usize,
    access: Access,
    is_lost: Arc<AtomicBool>,
) -> io::Result<Bytes> {
    if file.metadata()?.len() < len as u64 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the map is read-only and lies within the file, as just checked. Its bytes are only
    // ever copied or read as numbers, for which every bit pattern is valid, and never as lengths or offsets.
    // Readers look at the file again before they pass on anything made of them. What no check can
    // exclude is another process truncating the file meanwhile, which raises SIGBUS.
    let map = unsafe { MmapOptions::new().len(len).map(file)? };
    // Only hints. With huge pages a cold file is read in large pieces, in whatever order it is touched.
    #[cfg(target_os = "linux")]
    if access == Access::Dense {
        let _ = map.advise(memmap2::Advice::HugePage);
    }
    #[cfg(unix)]
    if access == Access::Sparse {
        let _ = map.advise(memmap2::Advice::Random);
    }
    MAPS.lock().insert(map.as_ptr().addr(), (len, is_lost));
    Ok(Bytes::from_owner(RegisteredMap(map)))
}

/// Makes a map whose file has been cut short read as zeros, so that its reader gets as far as the
/// error that names the file. This takes a signal handler, so a host must ask for it.
pub(crate) fn survive_truncation() {
    extern "C" fn on_bus_error(_: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: with SA_SIGINFO the kernel passes a valid `siginfo_t`.
        let address = unsafe { (*info).si_addr() }.addr();
        let maps = (0..1000).find_map(|_| {
            MAPS.try_lock().or_else(|| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                None
            })
        });
        let nearest_map = maps.as_ref().and_then(|maps| maps.range(..=address).next_back());
        let is_mended = nearest_map
            .filter(|(start, (len, _))| address - **start < *len)
            .is_some_and(|(&start, (len, is_lost))| {
                is_lost.store(true, std::sync::atomic::Ordering::SeqCst);
                let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                // SAFETY: this is exactly one of our maps, which the lock keeps from being unmapped.
                unsafe {
                    libc::mmap(start as _, *len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED
                }
            });
        if !is_mended {
            // SAFETY: both calls are allowed in a handler. The process ends as it would have.
            unsafe {
                libc::signal(libc::SIGBUS, libc::SIG_DFL);
                libc::raise(libc::SIGBUS);
            }
        }
    }

    // SAFETY: a zeroed `sigaction` is valid. The handler allocates nothing, and never waits for long.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as extern "C" fn(_, _, _) as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}
