//! Empties the CPU's caches and the page cache, for cold runs.

use std::io;
use std::path::Path;

/// How much memory is written: more than the last-level cache of a socket's share of cores.
const SWEPT_BYTES: usize = 256 << 20;

/// Writes to fresh memory on every core. The memory is mapped, not allocated, so that none of it
/// stays with the process.
pub(crate) fn evict_cpu_caches() -> io::Result<()> {
    let mut memory = memmap2::MmapMut::map_anon(SWEPT_BYTES)?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for share in memory.chunks_mut(SWEPT_BYTES.div_ceil(cores)) {
            scope.spawn(|| {
                std::hint::black_box(share).iter_mut().step_by(64).for_each(|byte| *byte += 1)
            });
        }
    });
    Ok(())
}

/// Drops a file's pages, or those of every file below a folder, from the kernel's cache.
pub(crate) fn evict_pages(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        let mut entries = path
            .read_dir()?
            .flatten()
            .filter(|entry| !(entry.path().is_symlink() && entry.path().is_dir()));
        return entries.try_for_each(|entry| evict_pages(&entry.path()));
    }
    #[cfg(target_os = "linux")]
    if path.is_file() {
        let file = std::fs::File::open(path)?;
        // Pages that have not been written out yet would stay. A read-only file system has none.
        let _ = file.sync_data();
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}
