//! Atomic publication on a file system: write beside the destination, sync, then rename.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempDir};

use crate::storage::{PARTIAL_SUFFIX, partial_names, sync_folder};

/// A destination, with links resolved so that they keep pointing at it.
struct Destination {
    path: PathBuf,
    folder: PathBuf,
    /// How the names of its unfinished versions start.
    prefix: String,
}

impl Destination {
    fn new(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize().unwrap_or_else(|_| path.components().collect());
        let (folder, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or_else(|| io::Error::other("is no place for a file"))?;
        fs::create_dir_all(folder)?;
        // Without its dots, so that no pattern such as `*.parquet*` matches.
        let name: String = name.to_string_lossy().replace('.', "-").chars().take(48).collect();
        let destination = Self { folder: folder.to_owned(), prefix: format!(".{name}."), path };
        destination.remove_abandoned();
        Ok(destination)
    }

    /// Removes the unfinished versions that killed jobs have left. A live writer locks its version.
    fn remove_abandoned(&self) {
        for entry in self.folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            let random = name
                .to_str()
                .and_then(|name| name.strip_prefix(&self.prefix)?.strip_suffix(PARTIAL_SUFFIX));
            let is_ours = random.is_some_and(|random| {
                random.len() == 6 && random.chars().all(|c| c.is_ascii_alphanumeric())
            });
            if is_ours && File::open(entry.path()).is_ok_and(|held| held.try_lock().is_ok()) {
                // Renamed first: where locks are not shared between machines, a live writer then
                // fails instead of publishing what is left.
                if let Ok(bin) = partial_names(&self.prefix, true).tempdir_in(&self.folder) {
                    let _ = fs::rename(entry.path(), bin.path().join("old"));
                }
            }
        }
    }

    fn keep_permissions(&self, new: &Path) -> io::Result<()> {
        fs::metadata(&self.path).map_or(Ok(()), |old| fs::set_permissions(new, old.permissions()))
    }
}

/// Fails unless the path is free or is a regular file.
pub(super) fn check_is_file(path: &Path) -> io::Result<()> {
    match path.exists() && !path.is_file() {
        true => Err(io::Error::other("exists and is not a regular file")),
        false => Ok(()),
    }
}

/// A file that is removed unless it is published.
pub(super) struct StagedFile {
    destination: Destination,
    file: NamedTempFile,
    written: u64,
}

impl StagedFile {
    pub fn new(path: &Path) -> io::Result<Self> {
        check_is_file(path)?;
        let destination = Destination::new(path)?;
        let file = partial_names(&destination.prefix, false).tempfile_in(&destination.folder)?;
        let _ = file.as_file().try_lock();
        Ok(Self { destination, file, written: 0 })
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        io::Write::write_all(self.file.as_file_mut(), bytes)?;
        // This starts the disk on them now, so that the last sync has little left to wait for.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(
            self.file.as_file(),
            self.written,
            std::num::NonZeroU64::new(bytes.len() as u64),
            rustix::fs::Advice::DontNeed,
        );
        self.written += bytes.len() as u64;
        Ok(())
    }

    pub fn sync(&mut self) -> io::Result<()> {
        self.destination.keep_permissions(self.file.path())?;
        self.file.as_file().sync_all()
    }

    /// Renames the file to its destination. Call [`Self::sync`] first.
    pub fn publish(self) -> io::Result<()> {
        self.file.persist(&self.destination.path)?;
        sync_folder(&self.destination.folder)
    }
}

/// A folder that is removed unless it is published. Its files must have been synced.
pub(super) struct StagedFolder {
    destination: Destination,
    folder: TempDir,
    held: File,
}

impl StagedFolder {
    pub fn new(path: &Path) -> io::Result<Self> {
        let destination = Destination::new(path)?;
        let folder = partial_names(&destination.prefix, true).tempdir_in(&destination.folder)?;
        let held = File::open(folder.path())?;
        let _ = held.try_lock();
        Ok(Self { destination, folder, held })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Moves the folder to its destination, which must be absent or empty unless `replace` is set.
    pub fn publish(self, replace: bool) -> io::Result<()> {
        let (new, old) = (self.folder.path(), &self.destination.path);
        #[cfg(unix)]
        {
            use std::os::unix::fs::MetadataExt;
            if self.held.metadata()?.ino() != fs::metadata(new)?.ino() {
                return Err(io::Error::other(
                    "another job has removed this one's unfinished files",
                ));
            }
        }
        self.destination.keep_permissions(new)?;
        sync_folder(new)?;
        if replace { self.exchange() } else { fs::rename(new, old) }?;
        // Dropping the folder now removes the old content, if there was any.
        sync_folder(&self.destination.folder)
    }

    fn exchange(&self) -> io::Result<()> {
        let (new, old) = (self.folder.path(), &self.destination.path);
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        if rustix::fs::renameat_with(
            rustix::fs::CWD,
            new,
            rustix::fs::CWD,
            old,
            rustix::fs::RenameFlags::EXCHANGE,
        )
        .is_ok()
        {
            return Ok(());
        }
        // NFS and Lustre cannot exchange. Between these steps the old content has a name that no
        // clean-up takes for its own.
        let aside = new.with_extension("replaced");
        fs::rename(old, &aside)?;
        fs::rename(new, old).or_else(|error| fs::rename(&aside, old).and(Err(error)))?;
        fs::rename(&aside, new)
    }
}
