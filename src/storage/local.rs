//! Reads and lists files on this machine.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use bytes::Bytes;

use super::location::FolderEntry;
use super::{FileRange, ReusedBuffer, Version};

/// Turns "no such file" into `None`. A dangling link is no absent file: it is data that went missing.
fn found<T>(path: &Path, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.kind() == ErrorKind::NotFound && path.is_symlink() => {
            Err(io::Error::other("is a link to a file that does not exist"))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) fn version(path: &Path) -> io::Result<Option<Version>> {
    match found(path, fs::metadata(path))? {
        Some(metadata) if metadata.is_dir() => Err(io::Error::other("is a folder, not a file")),
        // Opening a pipe would wait for a writer.
        Some(metadata) if !metadata.is_file() => Err(io::Error::other("is not a regular file")),
        metadata => Ok(metadata.as_ref().map(Version::of_file)),
    }
}

/// Reads part of a file. If the page cache lacks it, this asks the disk and yields, so that the task's
/// other reads can ask too before this one waits. No file stays open meanwhile.
pub(super) async fn read(path: &Path, part: &FileRange) -> io::Result<Option<(Bytes, Version)>> {
    match read_with(path, part, read_cached_at) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => tokio::task::yield_now().await,
        done => return done,
    }
    read_with(path, part, read_exact_at)
}

fn read_with(
    path: &Path,
    part: &FileRange,
    fill: fn(&File, &mut [u8], u64) -> io::Result<()>,
) -> io::Result<Option<(Bytes, Version)>> {
    let Some(file) = found(path, File::open(path))? else { return Ok(None) };
    let range = part.within(file.metadata()?.len()).map_err(io::Error::other)?;
    let mut bytes = ReusedBuffer::new((range.end - range.start) as usize);
    fill(&file, &mut bytes, range.start)?;
    // The version is taken afterwards, so that a write during the read shows in it.
    Ok(Some((bytes.into(), Version::of_file(&file.metadata()?))))
}

/// Fills `bytes` if that takes no waiting. Otherwise it sets the disk going, and fails with `WouldBlock`.
#[cfg(target_os = "linux")]
fn read_cached_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    use rustix::fs::{Advice, fadvise};
    use rustix::io::{Errno, ReadWriteFlags, preadv2};

    match preadv2(file, &mut [io::IoSliceMut::new(bytes)], offset, ReadWriteFlags::NOWAIT) {
        Ok(len) if len == bytes.len() => Ok(()),
        Ok(_) | Err(Errno::AGAIN) => {
            // Only a hint.
            let _ = fadvise(file, offset, (bytes.len() as u64).try_into().ok(), Advice::WillNeed);
            Err(ErrorKind::WouldBlock.into())
        }
        // Not every file system can tell.
        Err(_) => read_exact_at(file, bytes, offset),
    }
}

#[cfg(not(target_os = "linux"))]
use read_exact_at as read_cached_at;

pub(super) fn entries(path: &Path) -> io::Result<Vec<FolderEntry>> {
    let Some(listing) = found(path, fs::read_dir(path))? else { return Ok(Vec::new()) };
    listing
        .map(|entry| {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            let kind = entry.file_type()?;
            Ok(FolderEntry {
                name,
                is_folder: kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()),
            })
        })
        .collect()
}

/// Fills `bytes` from an offset. On Unix this leaves the file's cursor alone.
pub(crate) fn read_exact_at(file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset);
    #[cfg(not(unix))]
    {
        use std::io::{Read, Seek, SeekFrom};
        let mut file = file;
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(bytes)
    }
}

/// The name of this machine.
pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
