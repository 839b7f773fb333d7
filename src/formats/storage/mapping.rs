//! Memory maps. The crate's only `unsafe` is here.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use bytes::Bytes;
use memmap2::MmapOptions;

/// Tells the kernel whether to read ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    Dense,
    Sparse,
}

/// Maps the first `len` bytes of a file. The map holds no file descriptor, and lives as long as any
/// slice of it.
pub(crate) fn map(file: &File, len: usize, access: Access) -> io::Result<Bytes> {
    if file.metadata()?.len() < len as u64 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // SAFETY: the map is read-only and lies within the file, as just checked. Its bytes are only
    // ever read as `f64`, for which every bit pattern is valid, and never as lengths or offsets.
    // What no check can exclude is another process truncating the file during a statement, which
    // raises SIGBUS. Readers therefore look at the file again before every statement, and the
    // manual says to use `mmap => false` where that can happen.
    let map = unsafe { MmapOptions::new().len(len).map(file)? };
    #[cfg(unix)]
    if access == Access::Sparse {
        // Only a hint.
        let _ = map.advise(memmap2::Advice::Random);
    }
    Ok(Bytes::from_owner(map))
}
