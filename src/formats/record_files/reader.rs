//! Reads fields of records for a tile: from a memory map without a copy where it can.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::{Result, exec_datafusion_err};
use futures::{StreamExt, TryStreamExt, stream};

use super::ranges::{FieldRun, LOCAL_GAP, REMOTE_GAP, plan_reads};
use super::{RecordField, RecordFile, RecordFiles};
use crate::formats::probe::Probe;
use crate::formats::zarr::element::{Element, Elements};
use crate::grid::{CopyRun, Counter, Placement, ReadRequest, Reader, Selection};
use crate::storage::{self, Access, ReusedBuffer};

/// Reads one array for each of its fields.
pub(crate) struct RecordReader {
    files: Arc<RecordFiles>,
    fields: Vec<RecordField>,
    request: ReadRequest,
    access: Access,
    /// Which files this reader has checked. A plan may run long after it was made, so each file is looked
    /// at again on first use.
    verified: Vec<AtomicBool>,
}

/// One field's bytes for a tile, little-endian.
enum TileBytes {
    Unread,
    Borrowed(Bytes),
    Copied(ReusedBuffer),
}

impl TileBytes {
    fn target(&mut self, len: usize) -> &mut [u8] {
        if !matches!(self, Self::Copied(_)) {
            *self = Self::Copied(ReusedBuffer::new(len));
        }
        if let Self::Copied(buffer) = self { buffer } else { &mut [] }
    }

    fn into_array(self, element: Element) -> Result<ArrayRef> {
        let bytes = match self {
            Self::Unread => Bytes::new(),
            Self::Borrowed(bytes) => bytes,
            Self::Copied(buffer) => buffer.into(),
        };
        element.to_array(Elements::Packed(bytes)).map_err(|cause| exec_datafusion_err!("{cause}"))
    }
}

impl RecordField {
    fn width(&self) -> usize {
        self.element.memory_size()
    }

    fn is_swapped(&self, file: &RecordFile) -> bool {
        self.is_big_endian.unwrap_or(file.is_big_endian) && self.element.word_size() > 1
    }

    /// Copies cells from a file's `bytes`, which the run's source counts, into the tile's.
    fn copy(&self, run: CopyRun, file: &RecordFile, bytes: &[u8], tile: &mut [u8]) {
        let width = self.width();
        match width {
            _ if (run.source_step, run.target_step) == (width, 1) => tile[run.target * width..]
                [..run.len * width]
                .copy_from_slice(&bytes[run.source..][..run.len * width]),
            4 => copy_cells(4, run, bytes, tile),
            8 => copy_cells(8, run, bytes, tile),
            _ => copy_cells(width, run, bytes, tile),
        }
        match self.element.word_size() {
            _ if !self.is_swapped(file) => {}
            4 if width == 4 => swap_cells((4, 4), run, tile),
            8 if width == 8 => swap_cells((8, 8), run, tile),
            word => swap_cells((width, word), run, tile),
        }
    }
}

/// These two are inlined, so that a constant width makes them plain moves.
#[inline(always)]
fn copy_cells(width: usize, run: CopyRun, bytes: &[u8], tile: &mut [u8]) {
    for (from, to) in run.cells() {
        tile[to * width..][..width].copy_from_slice(&bytes[from..][..width]);
    }
}

#[inline(always)]
fn swap_cells((width, word): (usize, usize), run: CopyRun, tile: &mut [u8]) {
    for (_, cell) in run.cells() {
        tile[cell * width..][..width].chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
}

#[async_trait]
impl Reader for RecordReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values = self.values(tile, false).await?;
        self.confirm(tile).await.map(|()| values)
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.values(tile, true).await
    }

    /// Checks that the mapped files are unchanged. What is read without a map has been checked already.
    async fn confirm(&self, cells: &Selection) -> Result<()> {
        for (number, file) in self.files.files_of(cells) {
            if self.verified[number].load(Ordering::Relaxed) && self.files.access.may_map {
                self.files.verify(file).await?;
            }
        }
        Ok(())
    }
}

impl RecordReader {
    pub(in crate::formats) fn new(
        files: Arc<RecordFiles>,
        fields: Vec<RecordField>,
        request: ReadRequest,
    ) -> Self {
        let verified = files.files.iter().map(|_| AtomicBool::new(false)).collect();
        let access = access(&request.selection, &fields, files.record_bytes);
        Self { files, fields, request, access, verified }
    }

    /// Reads a tile's values. With `may_borrow`, they may be slices of a map.
    async fn values(&self, tile: &Selection, may_borrow: bool) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::from_iter(self.fields.iter().map(|_| TileBytes::Unread));
        for (number, file) in self.files.files_of(tile) {
            let path = file.probe.place.local_path();
            if path.is_some() && !self.verified[number].load(Ordering::Relaxed) {
                self.files.verify(file).await?;
                self.verified[number].store(true, Ordering::Relaxed);
            }
            let Some(path) = path.filter(|_| self.files.access.may_map) else {
                self.read_unmapped(file, tile, &mut columns).await?;
                continue;
            };
            let map = self.files.map(number, path, self.access)?;
            for (field, column) in self.fields.iter().zip(&mut columns) {
                let (bytes, placement) = (map.slice(field.offset..), self.place(field, file, tile));
                let (width, len) = (field.width(), field.width() * tile.cells());
                self.request.meter.add(Counter::BytesRead, width * placement.cells());
                let is_as_stored =
                    field.element.data_type().is_numeric() && !field.is_swapped(file);
                match placement.contiguous_bytes(width).filter(|range| range.len() == len) {
                    Some(range) if may_borrow && is_as_stored => {
                        *column = TileBytes::Borrowed(bytes.slice(range));
                    }
                    _ => {
                        let target = column.target(len);
                        placement.for_each(|run| field.copy(run, file, &bytes, target));
                    }
                }
            }
        }
        let columns = columns.into_iter().zip(&self.fields);
        columns.map(|(bytes, field)| bytes.into_array(field.element)).collect()
    }

    /// Places a file's part of a field in a tile, with the source in bytes from the field's first value.
    fn place(&self, field: &RecordField, file: &RecordFile, tile: &Selection) -> Placement {
        Placement::new(tile, |axis| match axis {
            0 => (file.records.clone(), self.files.record_bytes),
            _ => (0..usize::MAX, field.strides[axis - 1]),
        })
    }

    async fn read_unmapped(
        &self,
        file: &RecordFile,
        tile: &Selection,
        columns: &mut [TileBytes],
    ) -> Result<()> {
        let path = file.probe.place.local_path();
        let handle = path.map(|path| self.files.open_file(file, path)).transpose()?;
        let (handle, mut runs) = (handle.as_ref(), Vec::new());
        for (number, field) in self.fields.iter().enumerate() {
            self.place(field, file, tile).for_each(|run| {
                let source = file.header_bytes + field.offset + run.source;
                let run = CopyRun { source, ..run };
                runs.push(FieldRun { field: number, width: field.width(), run });
            });
        }
        let reads = plan_reads(runs, if handle.is_some() { LOCAL_GAP } else { REMOTE_GAP });
        let longest = reads.iter().map(|(range, _)| range.len()).max().unwrap_or(0);
        let in_flight = self.request.allowance.chunks(reads.len(), longest, 1, handle.is_none());
        let mut replies = stream::iter(reads)
            .map(|(range, runs)| async move {
                Result::<_>::Ok((range.start, runs, read_range(&file.probe, handle, range).await?))
            })
            .buffer_unordered(in_flight);
        while let Some((start, runs, bytes)) = replies.try_next().await? {
            self.request.meter.add(Counter::BytesRead, bytes.len());
            for FieldRun { field, width, run } in runs {
                let run = CopyRun { source: run.source - start, ..run };
                self.fields[field].copy(
                    run,
                    file,
                    &bytes,
                    columns[field].target(width * tile.cells()),
                );
            }
        }
        // A file that was rewritten under the read may have given a mix of old and new values.
        handle.map_or(Ok(()), |handle| self.files.check_handle(file, handle))
    }
}

async fn read_range(file: &Probe, handle: Option<&File>, range: Range<usize>) -> Result<Bytes> {
    let Probe { place, version, .. } = file;
    let Some(handle) = handle else {
        return place.read_unchanged(range.start as u64..range.end as u64, version).await;
    };
    let mut bytes = ReusedBuffer::new(range.len());
    match storage::read_exact_at(handle, &mut bytes, range.start as u64) {
        Ok(()) => Ok(bytes.into()),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(place.changed_error()),
        Err(error) => Err(place.problem(error)),
    }
}

/// Chooses how a map is accessed. Reading ahead pays unless the selection takes a short stretch from each of
/// long records.
fn access(selection: &Selection, fields: &[RecordField], record_bytes: usize) -> Access {
    let stretch = |(axis, stride): (usize, &usize)| {
        selection.positions(axis).span().len().saturating_sub(1) * stride
    };
    let within_record: usize =
        fields.iter().flat_map(|field| (1..).zip(&field.strides).map(stretch)).sum();
    if within_record < 64 << 10 && within_record * 16 < record_bytes && record_bytes > 32 << 10 {
        Access::Sparse
    } else {
        Access::Dense
    }
}
