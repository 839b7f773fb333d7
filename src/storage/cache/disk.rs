//! An LRU cache, in a local folder, of bytes from remote stores.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use lru::LruCache;
use md5::{Digest, Md5};
use parking_lot::Mutex;

use crate::storage::Version;

/// Only files with this ending are ever removed.
const EXTENSION: &str = ".lqcache";

/// Each file starts with a digest of its object's version, and a checksum of its bytes.
const HEADER_BYTES: usize = 20;

/// The cache is off until it is given a folder. A failure to read or write it only costs a request.
#[derive(Debug, Default)]
pub(crate) struct DiskCache(Mutex<Option<Folder>>);

#[derive(Debug)]
struct Folder {
    path: PathBuf,
    capacity: u64,
    used: u64,
    sizes: LruCache<String, u64>,
}

/// Bytes that are valid if the object still has the version that they came from.
pub(crate) struct CachedBytes(Bytes);

impl CachedBytes {
    pub fn if_version_is(self, version: &Version) -> Option<Bytes> {
        let (header, bytes) = (self.0.get(..HEADER_BYTES)?, self.0.slice(HEADER_BYTES..));
        (header == header_of(version, &bytes)).then_some(bytes)
    }
}

fn header_of(version: &Version, bytes: &[u8]) -> Vec<u8> {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    [&Md5::digest(version.fingerprint())[..], &crc.sum().to_le_bytes()].concat()
}

fn file_name(key: &str) -> String {
    format!("{:x}{EXTENSION}", Md5::digest(key))
}

impl Folder {
    fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        let mut files = Vec::new();
        for entry in path.read_dir()?.flatten() {
            if let (Ok(name), Ok(metadata)) = (entry.file_name().into_string(), entry.metadata()) {
                files.extend(
                    name.ends_with(EXTENSION)
                        .then(|| (metadata.modified().ok(), name, metadata.len())),
                );
            }
        }
        files.sort();
        let mut folder =
            Self { path: path.to_owned(), capacity: 0, used: 0, sizes: LruCache::unbounded() };
        files.into_iter().for_each(|(_, name, size)| folder.record(name, size));
        Ok(folder)
    }

    fn record(&mut self, name: String, size: u64) {
        self.used = self.used + size - self.sizes.put(name, size).unwrap_or(0);
    }

    fn trim(&mut self) {
        while self.used > self.capacity
            && let Some((name, size)) = self.sizes.pop_lru()
        {
            self.used -= size;
            let _ = fs::remove_file(self.path.join(name));
        }
    }
}

impl DiskCache {
    pub fn configure(&self, path: Option<&Path>, capacity: u64) -> io::Result<()> {
        let mut folder = self.0.lock();
        if folder.as_ref().map(|folder| folder.path.as_path()) != path {
            *folder = path.map(Folder::open).transpose()?;
        }
        if let Some(folder) = folder.as_mut() {
            folder.capacity = capacity;
            folder.trim();
        }
        Ok(())
    }

    pub(crate) fn get(&self, key: impl FnOnce() -> String) -> Option<CachedBytes> {
        let path = self.0.lock().as_mut().map(|folder| {
            let name = file_name(&key());
            folder.sizes.promote(&name);
            folder.path.join(name)
        });
        fs::read(path?).ok().map(|bytes| CachedBytes(bytes.into()))
    }

    pub(crate) fn put(&self, key: impl FnOnce() -> String, version: &Version, bytes: &[u8]) {
        let size = (HEADER_BYTES + bytes.len()) as u64;
        let path = self
            .0
            .lock()
            .as_ref()
            .filter(|folder| size <= folder.capacity)
            .map(|folder| folder.path.clone());
        let Some(path) = path.filter(|_| version.is_settled()) else { return };
        let name = file_name(&key());
        let write = || -> io::Result<()> {
            let mut file = tempfile::Builder::new().suffix(EXTENSION).tempfile_in(&path)?;
            file.write_all(&header_of(version, bytes))?;
            file.write_all(bytes)?;
            file.persist(path.join(&name))?;
            Ok(())
        };
        if write().is_ok()
            && let Some(folder) = self.0.lock().as_mut().filter(|folder| folder.path == path)
        {
            folder.record(name, size);
            folder.trim();
        }
    }
}
