//! Reads the values of binary files: from a memory map without a copy where it can.

use std::fs::File;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::buffer::{Buffer, ScalarBuffer};
use datafusion::arrow::datatypes::Int32Type;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use lru::LruCache;
use parking_lot::Mutex;

use super::header::{HEADER_BYTES, NBIN};
use super::probe::{Probe, probe_all};
use super::{CorrelatorOptions, Header, HeaderRow, Kind, binary};
use crate::grid::{
    CopyRun, Counter, Grid, Layout, Placement, ReadRequest, Reader, Selection, Source,
};
use crate::storage;
use crate::storage::{Access, CONCURRENT_REQUESTS, KeepsMaps, Location, Version};

/// The number of maps kept between statements, which saves faulting their pages in again. Linux allows a
/// process 65,530 maps by default.
const CACHED_MAPS: NonZeroUsize = NonZeroUsize::new(512).unwrap();

/// Without a map, runs this many values apart are read with one call, up to [`MAX_READ_VALUES`].
const LOCAL_GAP: usize = 512;
const REMOTE_GAP: usize = 16 << 10;
const MAX_READ_VALUES: usize = 1 << 19;

/// A checked file and the positions of its bins in the table.
#[derive(Debug)]
pub(super) struct BinaryFile {
    pub probe: Probe,
    pub header: Header,
    pub bins: Range<usize>,
    /// Whether a memory map of the file has lost its bytes.
    pub is_lost: Arc<AtomicBool>,
}

/// The binary files of one table, as the source of a grid.
#[derive(Debug)]
pub(crate) struct BinaryFiles {
    pub kind: Kind,
    files: Vec<BinaryFile>,
    /// Every file that the patterns matched, including any that had no header yet.
    pub locations: Vec<Location>,
    pub options: CorrelatorOptions,
    /// For each axis, the number of values from one position to the next.
    strides: Vec<usize>,
    maps: Mutex<LruCache<(usize, Access), Bytes>>,
}

impl BinaryFiles {
    pub(super) fn new(
        kind: Kind,
        files: Vec<BinaryFile>,
        places: Vec<Location>,
        options: CorrelatorOptions,
    ) -> Self {
        let shape = files.first().map(|file| kind.bin_shape(&file.header)).unwrap_or_default();
        let strides = (0..=shape.len()).map(|axis| shape[axis..].iter().product()).collect();
        Self {
            kind,
            files,
            locations: places,
            options,
            strides,
            maps: Mutex::new(LruCache::new(CACHED_MAPS)),
        }
    }

    /// One row for each file, with the bins that the table has of it. `grid` is the table's.
    pub fn headers(&self, grid: &Grid) -> Result<Vec<HeaderRow>> {
        let labels = self.bin_labels(grid)?;
        let row = |file: &BinaryFile| {
            let mut fields = file.header.fields().map(Some);
            fields[NBIN] = u32::try_from(file.bins.len()).ok();
            let first_mc_time = labels.get(file.bins.clone()).and_then(<[i32]>::first).copied();
            HeaderRow {
                first_mc_time,
                ..HeaderRow::of_sound_file(&file.probe, self.kind, "binary", fields)
            }
        };
        Ok(self.files.iter().map(row).collect())
    }

    /// The file that holds the bin with this label.
    pub fn file_of_bin(&self, grid: &Grid, mc_time: i64) -> Result<Option<String>> {
        let position = self.bin_labels(grid)?.iter().position(|label| i64::from(*label) == mc_time);
        let file =
            self.files.iter().find(|file| position.is_some_and(|at| file.bins.contains(&at)));
        Ok(file.map(|file| file.probe.place.to_string()))
    }

    fn bin_labels(&self, grid: &Grid) -> Result<ScalarBuffer<i32>> {
        let whole = grid.select_all();
        let labels =
            grid.index(0).map(|(_, labels)| labels.take(whole.positions(0))).transpose()?;
        let labels = labels.as_ref().and_then(|labels| labels.as_primitive_opt::<Int32Type>());
        Ok(labels.map(|labels| labels.values().clone()).unwrap_or_default())
    }

    pub(super) fn files(&self) -> &[BinaryFile] {
        &self.files
    }

    #[cfg(feature = "cluster")]
    pub fn identities(&self) -> Vec<(Location, String)> {
        self.files.iter().map(|file| file.probe.identity()).collect()
    }

    pub fn describe(&self) -> String {
        Location::describe(&self.locations)
    }

    /// Fails unless a file is as it was opened or, with `partial`, has only grown.
    async fn verify(&self, file: &BinaryFile) -> Result<()> {
        let Probe { place, version, first_bytes: start } = &file.probe;
        if file.is_lost.load(Ordering::SeqCst) {
            let cause = "was cut short, or its disk failed, while it was being read";
            return Err(place.problem(format!("{cause}. Create the table again")));
        }
        let now = place.version().await?.ok_or_else(|| place.changed_error())?;
        let may_be_same = self.accepts(version, &now);
        match now == *version
            || (may_be_same && Probe::new(place.clone()).await?.first_bytes == start)
        {
            true => Ok(()),
            false => Err(place.changed_error()),
        }
    }

    /// The files that hold some cells, with their numbers.
    fn files_of(&self, cells: &Selection) -> Vec<(usize, &BinaryFile)> {
        let bins = cells.positions(0);
        let (span, numbered) = (bins.span(), self.files.iter().enumerate());
        let first = self.files.partition_point(|file| file.bins.end <= span.start);
        let near = numbered.skip(first).take_while(|(_, file)| file.bins.start < span.end);
        near.filter(|(_, file)| {
            bins.next_from(file.bins.start).is_some_and(|at| at < file.bins.end)
        })
        .collect()
    }

    fn accepts(&self, opened: &Version, now: &Version) -> bool {
        now.same_but_for_attributes(opened)
            || (self.options.partial && opened.may_have_grown_to(now))
    }

    fn open_file(&self, file: &BinaryFile, path: &std::path::Path) -> Result<File> {
        let place = &file.probe.place;
        let handle = File::open(path).map_err(|error| place.problem(error))?;
        let now = Version::of_file(&handle.metadata().map_err(|error| place.problem(error))?);
        if self.accepts(&file.probe.version, &now) {
            Ok(handle)
        } else {
            Err(place.changed_error())
        }
    }

    /// Maps the values of a file's whole bins into memory, or reuses an earlier map.
    fn map(&self, number: usize, path: &std::path::Path, access: Access) -> Result<Bytes> {
        let mut maps = self.maps.lock();
        let map = maps.try_get_or_insert((number, access), || {
            let file = &self.files[number];
            let len = HEADER_BYTES + 8 * file.bins.len() * self.strides[0];
            let map = storage::map(&self.open_file(file, path)?, len, access, file.is_lost.clone());
            map.map(|map| map.slice(HEADER_BYTES..))
                .map_err(|error| file.probe.place.problem(error))
        });
        map.cloned()
    }

    /// Chooses how a map is accessed. Reading ahead pays unless the selection takes a short stretch from
    /// each of few or long bins.
    fn access(&self, selection: &Selection) -> Access {
        let stretch = |axis: usize| {
            selection.positions(axis).span().len().saturating_sub(1) * self.strides[axis]
        };
        let within_bin: usize = (1..selection.rank()).map(stretch).sum();
        if within_bin < 8192 && within_bin * 16 < self.strides[0] && self.strides[0] > 4096 {
            Access::Sparse
        } else {
            Access::Dense
        }
    }
}

impl KeepsMaps for BinaryFiles {
    fn drop_maps(&self) {
        self.maps.lock().clear();
    }
}

#[async_trait]
impl Source for BinaryFiles {
    fn name(&self) -> String {
        self.describe()
    }

    fn layout(&self, _variables: &[usize]) -> Layout {
        let flat = Layout::flat(self.strides.len(), 8);
        match self.locations.iter().any(Location::is_remote) {
            true => Layout {
                min_tile_cells: MAX_READ_VALUES,
                request_bytes: 8 * MAX_READ_VALUES,
                ..flat
            },
            false => flat,
        }
    }

    async fn refresh(&self) -> Result<Option<Grid>> {
        let checks: Vec<_> = self.files.iter().map(|file| self.verify(file)).collect();
        stream::iter(checks).buffered(CONCURRENT_REQUESTS).try_collect::<()>().await?;
        let is_whole = |file: &BinaryFile| file.bins.len() == file.header.bins();
        if self.files.len() == self.locations.len() && self.files.iter().all(is_whole) {
            return Ok(None);
        }
        let probes = probe_all(self.locations.clone()).await.into_iter().collect::<Result<_>>()?;
        binary::open(self.kind, probes, &self.options).map(Some)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let verified = self.files.iter().map(|_| AtomicBool::new(false)).collect();
        let access = self.access(&request.selection);
        Ok(Arc::new(BinaryReader { source: self, request, access, verified }))
    }
}

struct BinaryReader {
    source: Arc<BinaryFiles>,
    request: ReadRequest,
    access: Access,
    /// Which files this reader has checked. A plan may run long after it was made, so each file is looked
    /// at again on first use.
    verified: Vec<AtomicBool>,
}

#[async_trait]
impl Reader for BinaryReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values = self.values(tile, false).await?;
        self.confirm(tile).await.map(|()| values)
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.values(tile, true).await
    }

    /// Checks that the mapped files are unchanged. What is read without a map has been checked already.
    async fn confirm(&self, cells: &Selection) -> Result<()> {
        for (number, file) in self.source.files_of(cells) {
            if self.verified[number].load(Ordering::Relaxed) && !self.source.options.no_mmap {
                self.source.verify(file).await?;
            }
        }
        Ok(())
    }
}

impl BinaryReader {
    /// Reads a tile's values. With `may_borrow`, they may be a slice of a map.
    async fn values(&self, tile: &Selection, may_borrow: bool) -> Result<Vec<ArrayRef>> {
        let source = &*self.source;
        let mut values = Vec::new();
        for (number, file) in source.files_of(tile) {
            let covered = |axis| if axis == 0 { file.bins.clone() } else { 0..usize::MAX };
            let placement = Placement::new(tile, |axis| (covered(axis), source.strides[axis]));
            if placement.cells() == 0 {
                continue;
            }
            let path = file.probe.place.local_path();
            if path.is_some() && !self.verified[number].load(Ordering::Relaxed) {
                source.verify(file).await?;
                self.verified[number].store(true, Ordering::Relaxed);
            }
            let swap = file.header.is_big_endian() != cfg!(target_endian = "big");
            if let Some(path) = path.filter(|_| !source.options.no_mmap) {
                let map = source.map(number, path, self.access)?;
                self.request.meter.add(Counter::BytesRead, 8 * placement.cells());
                if let Some(cells) =
                    placement.contiguous().filter(|cells| cells.len() == tile.cells() && !swap)
                {
                    let bytes = map.slice(8 * cells.start..8 * cells.end);
                    let buffer = if may_borrow { bytes.into() } else { Buffer::from(&bytes[..]) };
                    return Ok(vec![Arc::new(Float64Array::new(ScalarBuffer::from(buffer), None))]);
                }
                values.resize(tile.cells(), 0.0);
                placement.for_each(|run| copy_run(run, &map, swap, &mut values));
            } else {
                values.resize(tile.cells(), 0.0);
                self.read_unmapped(file, &placement, swap, &mut values).await?;
            }
        }
        Ok(vec![Arc::new(Float64Array::from(values))])
    }

    async fn read_unmapped(
        &self,
        file: &BinaryFile,
        placement: &Placement,
        swap: bool,
        values: &mut [f64],
    ) -> Result<()> {
        let Probe { place, version, .. } = &file.probe;
        let handle =
            place.local_path().map(|path| self.source.open_file(file, path)).transpose()?;
        let handle = handle.as_ref();
        let reads = plan_reads(placement, if handle.is_some() { LOCAL_GAP } else { REMOTE_GAP });
        let longest = reads.iter().map(|(cells, _)| 8 * cells.len()).max().unwrap_or(0);
        let in_flight = self.request.allowance.chunks(reads.len(), longest, 1, handle.is_none());
        let mut replies = stream::iter(reads)
            .map(|(cells, runs)| async move {
                let offset = (HEADER_BYTES + 8 * cells.start) as u64;
                let bytes = match handle {
                    Some(handle) => {
                        let mut bytes = vec![0; 8 * cells.len()];
                        storage::read_exact_at(handle, &mut bytes, offset).map_err(|error| {
                            match error.kind() {
                                std::io::ErrorKind::UnexpectedEof => place.changed_error(),
                                _ => place.problem(error),
                            }
                        })?;
                        bytes.into()
                    }
                    None => {
                        place
                            .read_unchanged(offset..offset + 8 * cells.len() as u64, version)
                            .await?
                    }
                };
                Result::<_>::Ok((cells.start, runs, bytes))
            })
            .buffer_unordered(in_flight);
        while let Some((start, runs, bytes)) = replies.try_next().await? {
            self.request.meter.add(Counter::BytesRead, bytes.len());
            for run in runs {
                copy_run(CopyRun { source: run.source - start, ..run }, &bytes, swap, values);
            }
        }
        // A file that was rewritten under the read may have given a mix of old and new values.
        match handle.map(File::metadata).transpose().map_err(|error| place.problem(error))? {
            Some(now) if !self.source.accepts(version, &Version::of_file(&now)) => {
                Err(place.changed_error())
            }
            _ => Ok(()),
        }
    }
}

/// Ranges of stored values to read, each with the runs that it holds.
fn plan_reads(placement: &Placement, gap: usize) -> Vec<(Range<usize>, Vec<CopyRun>)> {
    let mut reads: Vec<(Range<usize>, Vec<CopyRun>)> = Vec::new();
    let mut add = |run: CopyRun| {
        let end = run.source + (run.len - 1) * run.source_step + 1;
        match reads.last_mut() {
            Some((cells, runs))
                if (cells.start..=cells.end + gap).contains(&run.source)
                    && end - cells.start <= MAX_READ_VALUES =>
            {
                cells.end = cells.end.max(end);
                runs.push(run);
            }
            _ => reads.push((run.source..end, vec![run])),
        }
    };
    placement.for_each(|run| {
        let max_len =
            if run.source_step > gap { 1 } else { MAX_READ_VALUES / run.source_step.max(1) };
        for skipped in (0..run.len).step_by(max_len) {
            let (source, target) =
                (run.source + skipped * run.source_step, run.target + skipped * run.target_step);
            add(CopyRun { source, target, len: max_len.min(run.len - skipped), ..run });
        }
    });
    reads
}

fn copy_run(run: CopyRun, bytes: &[u8], swap: bool, values: &mut [f64]) {
    let target: &mut [[u8; 8]] = bytemuck::cast_slice_mut(values);
    run.copy(bytes.as_chunks().0, target);
    if swap {
        run.cells().for_each(|(_, cell)| target[cell].reverse());
    }
}
