//! Files that hold a header and then records of one size, which follow each other along a grid's first axis.
//!
//! Correlator files and the layouts of `read_binary` are both read through here.

mod ranges;
mod reader;

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use lru::LruCache;
use parking_lot::Mutex;

pub(super) use self::reader::RecordReader;
use super::probe::Probe;
use super::zarr::element::Element;
use crate::grid::{Layout, Selection};
use crate::storage::{self, Access, CONCURRENT_REQUESTS, KeepsMaps, Location, Storage, Version};

/// The number of a table's maps that are kept between statements, which saves faulting their pages in again.
const CACHED_MAPS: usize = 512;

/// A checked file.
#[derive(Debug)]
pub(super) struct RecordFile {
    pub probe: Probe,
    pub header_bytes: usize,
    /// The positions of its whole records in the table.
    pub records: Range<usize>,
    is_big_endian: bool,
    /// Whether a memory map of the file has lost its bytes.
    is_lost: Arc<AtomicBool>,
}

/// Where each record has the values of one variable.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct RecordField {
    pub element: Element,
    /// The byte order, unless it is that of the file.
    pub is_big_endian: Option<bool>,
    pub offset: usize,
    /// For each axis after the first, the bytes from one position to the next.
    pub strides: Vec<usize>,
}

/// How files may be read, as the options `partial` and `mmap` say.
#[derive(Clone, Copy, Debug)]
pub(super) struct FileAccess {
    pub may_grow: bool,
    pub may_map: bool,
}

#[derive(Debug)]
pub(super) struct RecordFiles {
    pub files: Vec<RecordFile>,
    pub record_bytes: usize,
    access: FileAccess,
    maps: Mutex<LruCache<(usize, Access), Bytes>>,
}

impl RecordFiles {
    pub fn new(record_bytes: usize, access: FileAccess) -> Self {
        let maps = Mutex::new(LruCache::unbounded());
        Self { files: Vec::new(), record_bytes, access, maps }
    }

    /// Adds a file with so many `records`, after the others.
    pub fn push(&mut self, probe: Probe, header_bytes: usize, records: usize, is_big_endian: bool) {
        let (records, is_lost) = (self.len()..self.len() + records, Arc::default());
        self.files.push(RecordFile { probe, header_bytes, records, is_big_endian, is_lost });
    }

    /// Shares the files, and lets a benchmark drop their maps.
    pub fn shared(self, storage: &Storage) -> Arc<Self> {
        let shared = Arc::new(self);
        storage.opened.add_source(&(shared.clone() as _));
        shared
    }

    /// The number of records in all files.
    pub fn len(&self) -> usize {
        self.files.last().map_or(0, |file| file.records.end)
    }

    #[cfg(feature = "cluster")]
    pub fn identities(&self) -> Vec<(Location, String)> {
        self.files.iter().map(|file| file.probe.identity()).collect()
    }

    pub fn layout(&self, rank: usize, cell_bytes: usize) -> Layout {
        let flat = Layout::flat(rank, cell_bytes);
        if !self.files.iter().map(|file| &file.probe.place).any(Location::is_remote) {
            return flat;
        }
        let min_tile_cells = ranges::MAX_READ_BYTES / cell_bytes.max(1);
        Layout { min_tile_cells, request_bytes: ranges::MAX_READ_BYTES, ..flat }
    }

    /// Fails unless each file is as it was opened or, if it may, has only grown.
    pub async fn verify_all(&self) -> Result<()> {
        let checks: Vec<_> = self.files.iter().map(|file| self.verify(file)).collect();
        stream::iter(checks).buffered(CONCURRENT_REQUESTS).try_collect().await
    }

    async fn verify(&self, file: &RecordFile) -> Result<()> {
        let Probe { place, version, first_bytes } = &file.probe;
        if file.is_lost.load(Ordering::SeqCst) {
            let cause = "was cut short, or its disk failed, while it was being read";
            return Err(place.problem(format!("{cause}. Create the table again")));
        }
        let now = place.version().await?.ok_or_else(|| place.changed_error())?;
        let is_same = now == *version
            || self.accepts(version, &now)
                && Probe::of_any_file(place.clone()).await?.first_bytes.starts_with(first_bytes);
        if is_same { Ok(()) } else { Err(place.changed_error()) }
    }

    /// The files that hold some cells, with their numbers.
    pub fn files_of(&self, cells: &Selection) -> Vec<(usize, &RecordFile)> {
        let records = cells.positions(0);
        let (span, numbered) = (records.span(), self.files.iter().enumerate());
        let first = self.files.partition_point(|file| file.records.end <= span.start);
        let near = numbered.skip(first).take_while(|(_, file)| file.records.start < span.end);
        near.filter(|(_, file)| {
            records.next_from(file.records.start).is_some_and(|at| at < file.records.end)
        })
        .collect()
    }

    fn accepts(&self, opened: &Version, now: &Version) -> bool {
        now.same_but_for_attributes(opened)
            || (self.access.may_grow && opened.may_have_grown_to(now))
    }

    /// Fails unless an open file is still the one that the table was made of.
    fn check_handle(&self, file: &RecordFile, handle: &File) -> Result<()> {
        let Probe { place, version, .. } = &file.probe;
        let now = Version::of_file(&handle.metadata().map_err(|error| place.problem(error))?);
        if self.accepts(version, &now) { Ok(()) } else { Err(place.changed_error()) }
    }

    fn open_file(&self, file: &RecordFile, path: &Path) -> Result<File> {
        let handle = File::open(path).map_err(|error| file.probe.place.problem(error))?;
        self.check_handle(file, &handle).map(|()| handle)
    }

    /// Maps a file's whole records into memory, or reuses an earlier map.
    fn map(&self, number: usize, path: &Path, access: Access) -> Result<Bytes> {
        let mut maps = self.maps.lock();
        let map = maps.try_get_or_insert((number, access), || {
            let file = &self.files[number];
            let len = file.header_bytes + file.records.len() * self.record_bytes;
            let map = storage::map(&self.open_file(file, path)?, len, access, file.is_lost.clone());
            map.map(|map| map.slice(file.header_bytes..))
                .map_err(|error| file.probe.place.problem(error))
        });
        let map = map.cloned();
        if maps.len() > CACHED_MAPS || storage::has_many_maps() {
            maps.pop_lru();
        }
        map
    }
}

impl KeepsMaps for RecordFiles {
    fn drop_maps(&self) {
        self.maps.lock().clear();
    }
}
