//! Blocking, page-cached reads of a file that may be remote, for libraries that parse metadata bit by bit.

use std::io::{self, Read, Seek, SeekFrom};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{FileRange, Location, Version};
use crate::errors::catch_panic;

const LOCAL_PAGE_BYTES: u64 = 32 << 10;
const REMOTE_PAGE_BYTES: u64 = 256 << 10;
const CACHED_PAGES: NonZeroUsize = NonZeroUsize::new(32).unwrap();

pub(crate) struct PagedFile {
    file: Location,
    version: Version,
    runtime: Handle,
    /// The cached pages, by their offsets in the file.
    cache: Mutex<LruCache<u64, Bytes>>,
    /// The first failed read. A parser would take it for a flaw in one part of the file, and go on without
    /// that part.
    failure: Mutex<Option<DataFusionError>>,
}

impl PagedFile {
    /// Runs a parser on a thread that may block. Its error, or its panic, is a problem of the file.
    pub async fn parse<T: Send + 'static>(
        (file, version): (&Location, &Version),
        parser: impl FnOnce(Arc<Self>) -> Result<T, String> + Send + 'static,
    ) -> Result<T> {
        let pages = Arc::new(Self {
            file: file.clone(),
            version: version.clone(),
            runtime: Handle::current(),
            cache: Mutex::new(LruCache::sparse(CACHED_PAGES)),
            failure: Mutex::new(None),
        });
        let parser_pages = pages.clone();
        let parsed = tokio::task::spawn_blocking(|| catch_panic(|| parser(parser_pages))).await;
        pages.failure.lock().take().map_or(Ok(()), Err)?;
        parsed.map_err(|error| file.problem(error))?.map_err(|cause| file.problem(cause))
    }

    pub fn size(&self) -> u64 {
        self.version.size
    }

    pub fn read(&self, start: u64, len: usize) -> io::Result<Bytes> {
        let range = FileRange::Range(start..start.saturating_add(len as u64)).within(self.size());
        let range = range.map_err(|_| io::Error::other("an address lies beyond the file's end"))?;
        let page_bytes = self.page_bytes();
        if len == 0 || len as u64 > page_bytes {
            return self.fetch(range);
        }
        let (first, offset) = (start - start % page_bytes, (start % page_bytes) as usize);
        let page = self.page(first)?;
        Ok(match (offset + len).checked_sub(page.len()) {
            None | Some(0) => page.slice(offset..offset + len),
            Some(rest) => {
                [&page[offset..], &self.page(first + page_bytes)?[..rest]].concat().into()
            }
        })
    }

    fn page_bytes(&self) -> u64 {
        if self.file.is_remote() { REMOTE_PAGE_BYTES } else { LOCAL_PAGE_BYTES }
    }

    fn page(&self, start: u64) -> io::Result<Bytes> {
        let fetch = || self.fetch(start..self.size().min(start + self.page_bytes()));
        self.cache.lock().try_get_or_insert(start, fetch).cloned()
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut failure = self.failure.lock();
        if failure.is_none() {
            match self.runtime.block_on(self.file.read_unchanged(range, &self.version)) {
                Ok(bytes) => return Ok(bytes),
                Err(error) => *failure = Some(error),
            }
        }
        Err(io::Error::other("the file cannot be read"))
    }
}

/// Adapts [`PagedFile`] to `Read` and `Seek`.
pub(super) struct Cursor {
    pub pages: Arc<PagedFile>,
    pub position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.pages.size().saturating_sub(self.position);
        let len = left.min(buffer.len() as u64) as usize;
        if len > 0 {
            buffer[..len].copy_from_slice(&self.pages.read(self.position, len)?);
        }
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.pages.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
