//! Writes the chunks of one array.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::Result;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::RwLock;

use super::values::{encode, rounding_step, to_stored};
use crate::formats::dataset::cf::Decoding;
use crate::formats::zarr::chunks::{Chunk, ChunkFetcher, StoredArray};
use crate::formats::zarr::element::Elements;
use crate::formats::zarr::metadata::ArrayInfo;
use crate::grid::{CopyRun, Placement, Positions, Selection, Unmetered};
use crate::storage::{CONCURRENT_REQUESTS, Location};
use crate::warnings::warning;

/// Takes an array's chunks in place of a store's files, as a variable of a NetCDF file does.
#[async_trait]
pub(crate) trait ChunkSink: Send + Sync {
    /// Takes an encoded chunk, with its number in C order.
    async fn put_chunk(&self, number: u64, bytes: Bytes) -> Result<(), String>;

    /// Takes the texts of a region, in C order.
    async fn put_texts(&self, region: Vec<Range<usize>>, texts: Vec<Bytes>) -> Result<(), String>;
}

/// The writer of one array. It works in *axes*: the array's dimensions in the table's order, which may not
/// be the array's own.
#[derive(Clone)]
pub(crate) struct ArrayWriter {
    array: StoredArray,
    /// The array's dimension for each axis.
    dims: Vec<usize>,
    /// The dimension that grows, and how many of its positions are there already.
    existing: Option<(usize, usize)>,
    /// The files that an append has begun to write.
    touched: Arc<Mutex<Vec<usize>>>,
    /// Each of its writes holds a share until it has ended, even if the statement was cancelled.
    writing: Arc<RwLock<()>>,
    sink: Option<Arc<dyn ChunkSink>>,
    /// A stored value that some readers take for a missing one, and others do not. It may not occur.
    reserved: Option<ArrayRef>,
}

impl ArrayWriter {
    pub(super) fn new(
        array: StoredArray,
        dims: Vec<usize>,
        existing: Option<(usize, usize)>,
    ) -> Self {
        let (touched, writing) = Default::default();
        Self { array, dims, existing, touched, writing, sink: None, reserved: None }
    }

    /// The writer of an array that has no chunks yet, given its `.zarray` or `zarr.json`.
    pub fn of_new_array(
        location: Location,
        document: &Value,
        decoding: Decoding,
    ) -> Result<Self, String> {
        let info = ArrayInfo::new("", Ok(document.clone()), Default::default());
        let array = StoredArray::new(location, &info, Arc::new(info.chunking()?), decoding)?;
        let dims = (0..array.shape.len()).collect();
        Ok(Self::new(array, dims, None))
    }

    pub fn into_sink(self, sink: Arc<dyn ChunkSink>, reserved: Option<ArrayRef>) -> Self {
        Self { sink: Some(sink), reserved, ..self }
    }

    pub fn problem(&self, cause: impl std::fmt::Display) -> datafusion::error::DataFusionError {
        self.array.location.problem(cause)
    }

    /// The first new position along an axis.
    pub fn start(&self, axis: usize) -> usize {
        self.existing.filter(|(dim, _)| *dim == self.dims[axis]).map_or(0, |(_, len)| len)
    }

    /// Whether a file that is not written reads as missing values. After an interrupted append,
    /// there may be one left that must be written over.
    pub fn may_skip_empty(&self) -> bool {
        self.existing.is_none() && self.array.fills_with_missing()
    }

    /// The extent of a chunk, or of a shard, along an axis.
    pub fn file_len(&self, axis: usize) -> usize {
        self.array.chunking.file_len(self.dims[axis])
    }

    /// The memory that writing one file takes: its values, and their encoding.
    pub fn working_bytes(&self) -> usize {
        2 * self.file_bytes()
    }

    pub fn file_bytes(&self) -> usize {
        (0..self.dims.len()).map(|axis| self.file_len(axis)).product::<usize>()
            * self.array.chunking.element.memory_size()
    }

    /// The number of new positions along an axis.
    pub fn len(&self, axis: usize) -> usize {
        self.array.shape[self.dims[axis]] - self.start(axis)
    }

    /// The number of files that hold new positions along an axis.
    pub fn files(&self, axis: usize) -> usize {
        let (start, step) = (self.start(axis), self.file_len(axis));
        if self.len(axis) == 0 { 0 } else { (start + self.len(axis)).div_ceil(step) - start / step }
    }

    pub fn file_count(&self) -> usize {
        (0..self.dims.len()).map(|axis| self.files(axis)).product()
    }

    /// The new positions in a file, counted from the first new one. Files are numbered in C order.
    pub fn region(&self, mut file: usize) -> Vec<Range<usize>> {
        let mut region = vec![0..0; self.dims.len()];
        for axis in (0..self.dims.len()).rev() {
            let (step, lead) = (self.file_len(axis), self.start(axis) % self.file_len(axis));
            let start = file % self.files(axis) * step;
            region[axis] = start.saturating_sub(lead)..self.len(axis).min(start + step - lead);
            file /= self.files(axis);
        }
        region
    }

    /// The labels as a reader will see them. Fails if storing would move a time by more than a
    /// millisecond.
    pub fn as_stored(&self, labels: &ArrayRef) -> Result<ArrayRef> {
        let decoding = &self.array.decoding;
        let stored = encode(decoding, None, labels)
            .and_then(|values| decoding.apply(decoding.element.to_array(values)?));
        let stored = stored.map_err(|cause| self.problem(cause))?;
        let Some(time) = decoding.time else { return Ok(stored) };
        let [meant, kept] = [labels, &stored]
            .map(|times| time.offsets(times).map(|(offsets, _)| offsets).unwrap_or_default());
        let is_moved = |(a, b): (&Option<i128>, &Option<i128>)| {
            a.zip(*b).is_some_and(|(a, b)| (a - b).abs() > 1_000_000)
        };
        let Some(row) = meant.iter().zip(&kept).position(is_moved) else { return Ok(stored) };
        let [meant, kept] =
            [labels, &stored].map(|times| array_value_to_string(times, row).unwrap_or_default());
        Err(self.problem(format!(
            "its type {} is too coarse for {meant}, which would become {kept}. Nothing was appended; COPY the store first, which keeps times exactly",
            decoding.element.data_type()
        )))
    }

    /// Writes a file, given its region's values in C order.
    pub async fn write(&self, file: usize, values: &ArrayRef) -> Result<()> {
        if let Some(step) = self.existing.and_then(|_| rounding_step(&self.array.decoding, values))
        {
            warning!(
                "{} is packed, so the new values are rounded to steps of {}",
                self.array.location,
                step as f32
            );
        }
        let values = encode(&self.array.decoding, self.reserved.as_ref(), values);
        let values = values.map_err(|cause| self.problem(cause))?;
        if let Some(sink) = &self.sink {
            let put = match values {
                Elements::Items(texts) => sink.put_texts(self.region(file), texts),
                packed => sink.put_chunk(file as u64, self.encode_file(file, &packed).await?),
            };
            return put.await.map_err(|cause| self.problem(cause));
        }
        let (location, bytes) = (self.location_of(file), self.encode_file(file, &values).await?);
        if self.existing.is_none() {
            return location.put(bytes).await;
        }
        let share = self.writing.clone().read_owned().await;
        self.touched.lock().push(file);
        tokio::spawn(async move { location.put(bytes).await.inspect(|()| drop(share)) })
            .await
            .map_err(std::io::Error::other)?
    }

    /// Takes back what an append has written. Its values lie beyond the array's end, and another program that
    /// lengthens the array would show them.
    pub(super) async fn undo(&self) -> Result<()> {
        let _no_writes = self.writing.write().await;
        let touched = std::mem::take(&mut *self.touched.lock());
        let undo_file = async |file: usize| {
            let (region, location) = (self.placed(file), self.location_of(file));
            if (0..self.dims.len())
                .all(|axis| region.positions(axis).span().start % self.file_len(axis) == 0)
            {
                return location.remove().await;
            }
            location
                .put(self.encode_file(file, &repeated(self.fill_element()?, region.cells())).await?)
                .await
        };
        let undoing = Vec::from_iter(touched.into_iter().map(|file| undo_file(file).boxed()));
        stream::iter(undoing).buffer_unordered(CONCURRENT_REQUESTS).try_collect().await
    }

    /// The new cells of a file, by their positions in the array.
    fn placed(&self, file: usize) -> Selection {
        let placed = self.region(file).into_iter().enumerate().map(|(axis, range)| {
            Positions::from(self.start(axis) + range.start..self.start(axis) + range.end)
        });
        Selection::new(placed.collect())
    }

    /// A file's index along each of the array's dimensions.
    fn indices_of(&self, file: usize) -> Vec<usize> {
        let (region, mut indices) = (self.region(file), vec![0; self.dims.len()]);
        for (axis, dim) in self.dims.iter().enumerate() {
            indices[*dim] = (self.start(axis) + region[axis].start) / self.file_len(axis);
        }
        indices
    }

    fn location_of(&self, file: usize) -> Location {
        self.array.location.child(&self.array.chunking.key(self.indices_of(file).into_iter()))
    }

    async fn encode_file(&self, file: usize, values: &Elements) -> Result<Bytes> {
        let (chunking, region, indices) =
            (&self.array.chunking, self.placed(file), self.indices_of(file));
        Ok(match &chunking.shard {
            None => self.chunk(&indices, &region, values).await?.unwrap_or_default(),
            Some(shard) => {
                let (mut body, mut index) = (
                    vec![0; if shard.index_first { shard.index_bytes as usize } else { 0 }],
                    Vec::new(),
                );
                for mut inner in 0..shard.chunks.iter().product::<usize>() {
                    let mut at = indices.clone();
                    for (at, count) in at.iter_mut().zip(&shard.chunks).rev() {
                        (*at, inner) = (*at * count + inner % count, inner / count);
                    }
                    let chunk = self.chunk(&at, &region, values).await?;
                    let entry = chunk
                        .as_ref()
                        .map_or([u64::MAX; 2], |chunk| [body.len() as u64, chunk.len() as u64]);
                    index.extend(entry.into_iter().flat_map(u64::to_le_bytes));
                    body.extend_from_slice(&chunk.unwrap_or_default());
                }
                let index = shard
                    .index
                    .encode(Elements::Packed(index.into()))
                    .map_err(|cause| self.problem(cause))?;
                body.splice(
                    if shard.index_first { 0..index.len() } else { body.len()..body.len() },
                    index,
                );
                body.into()
            }
        })
    }

    /// Encodes a chunk with the region's values over its old ones; `None` if it lies outside the array.
    async fn chunk(
        &self,
        indices: &[usize],
        region: &Selection,
        values: &Elements,
    ) -> Result<Option<Bytes>> {
        let (chunk, element) = (&self.array.chunking.chunk, self.array.decoding.element);
        if (0..chunk.len()).any(|dim| indices[dim] * chunk[dim] >= self.array.shape[dim]) {
            return Ok(None);
        }
        let cells: usize = chunk.iter().product();
        let window = Placement::new(region, |axis| {
            let dim = self.dims[axis];
            (
                indices[dim] * chunk[dim]..(indices[dim] + 1) * chunk[dim],
                chunk[dim + 1..].iter().product(),
            )
        });
        let elements = match values {
            Elements::Packed(bytes)
                if window.contiguous() == Some(0..cells) && region.cells() == cells =>
            {
                Elements::Packed(bytes.clone())
            }
            _ => {
                let (base, repeat) = self.old_elements(indices).await?;
                overlay(
                    base,
                    if repeat { cells } else { 1 },
                    values,
                    &window,
                    element.memory_size(),
                )
            }
        };
        self.array.chunking.pipeline.encode(elements).map(Some).map_err(|cause| self.problem(cause))
    }

    /// A chunk's present elements, byte for byte; or, with `true`, the one element that fills it.
    async fn old_elements(&self, indices: &[usize]) -> Result<(Elements, bool)> {
        let is_old =
            |(dim, len): (usize, usize)| indices[dim] * self.array.chunking.chunk[dim] < len;
        if self.existing.is_some_and(is_old) {
            let fetcher = ChunkFetcher::new(Arc::default(), Arc::new(Unmetered));
            if let Some(elements) = fetcher.fetch_elements(&self.array, indices).await? {
                return Ok((elements, false));
            }
        }
        Ok((self.fill_element()?, true))
    }

    fn fill_element(&self) -> Result<Elements> {
        let element = self.array.decoding.element;
        let (Chunk::Values(fill) | Chunk::Fill(fill)) =
            self.array.with_decoding(Decoding::none(element)).fill()?;
        to_stored(element, &fill).map_err(|cause| self.problem(cause))
    }
}

fn repeated(element: Elements, count: usize) -> Elements {
    match element {
        Elements::Packed(bytes) => Elements::Packed(bytes.repeat(count).into()),
        Elements::Items(items) => Elements::Items(items.into_iter().cycle().take(count).collect()),
    }
}

/// `base`, `repeat` times over, with the window's cells taken from `values`.
fn overlay(
    base: Elements,
    repeat: usize,
    values: &Elements,
    window: &Placement,
    width: usize,
) -> Elements {
    match (base, values) {
        (Elements::Packed(base), Elements::Packed(values)) => {
            let mut chunk = base.repeat(repeat);
            let mut copy = |to: usize, from: usize, len: usize| {
                chunk[to * width..][..len * width]
                    .copy_from_slice(&values[from * width..][..len * width])
            };
            window.for_each(|run: CopyRun| match run.is_contiguous() {
                true => copy(run.source, run.target, run.len),
                false => run.cells().for_each(|(to, from)| copy(to, from, 1)),
            });
            Elements::Packed(chunk.into())
        }
        (Elements::Items(base), Elements::Items(values)) => {
            let mut chunk: Vec<_> =
                base.iter().cycle().take(base.len() * repeat).cloned().collect();
            window.for_each(|run| {
                run.cells().for_each(|(to, from)| chunk[to] = values[from].clone())
            });
            Elements::Items(chunk)
        }
        (base, _) => base,
    }
}
