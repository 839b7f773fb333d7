//! Fetches and decodes one chunk of one array.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use lru::LruCache;
use md5::{Digest, Md5};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::element::{Element, Elements};
use super::metadata::{ArrayInfo, Chunking, Sharding};
use super::{MAX_CHUNK_BYTES, json};
use crate::errors::message;
use crate::formats::dataset::cf::{Decoding, with_other_signedness};
use crate::grid::{Counter, Meter};
use crate::storage::{ChunkKey, FileRange, Location, MemoryCache, Version};

/// The most shard indexes that one statement keeps.
const KEPT_INDEXES: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

/// An array that can be read.
#[derive(Clone, Debug)]
pub(crate) struct StoredArray {
    /// The array's folder, so that errors name the store, the array and the chunk.
    pub location: Location,
    /// The shape as it is stored, with a folded dimension.
    pub shape: Vec<usize>,
    is_folded: bool,
    pub chunking: Arc<Chunking>,
    pub decoding: Decoding,
    /// Identifies the array and its decoding in the chunk cache.
    id: u128,
}

/// The values of a chunk, in C order; or the one value of a chunk that was never written.
#[derive(Clone, Debug)]
pub(crate) enum Chunk {
    Values(ArrayRef),
    Fill(ArrayRef),
}

impl StoredArray {
    pub fn new(
        location: Location,
        info: &ArrayInfo,
        chunking: Arc<Chunking>,
        decoding: Decoding,
    ) -> Result<Self, String> {
        let described = format!(
            "{} {} {decoding:?}",
            location.identity(),
            info.document.as_ref().map_err(String::clone)?
        );
        let id = u128::from_le_bytes(Md5::digest(described).into());
        Ok(Self {
            location,
            shape: info.stored_shape()?,
            is_folded: info.is_folded,
            chunking,
            decoding,
            id,
        })
    }

    /// The shape of what [`ChunkFetcher::fetch`] gives.
    pub fn chunk_shape(&self) -> &[usize] {
        &self.chunking.chunk[..self.shape.len() - usize::from(self.is_folded)]
    }

    /// The memory of one decoded value; a guess for strings of variable length.
    pub fn cell_bytes(&self) -> usize {
        let letters = if self.is_folded { self.shape[self.shape.len() - 1] } else { 1 };
        let stored =
            self.chunking.element.memory_size().saturating_mul(letters).min(MAX_CHUNK_BYTES);
        self.decoding.data_type().primitive_width().unwrap_or(stored.max(32))
    }

    pub fn chunk_bytes(&self) -> usize {
        self.chunk_shape().iter().product::<usize>() * self.cell_bytes()
    }

    /// The chunk's number in C order.
    pub fn chunk_number(&self, indices: &[usize]) -> u64 {
        let counts =
            self.shape.iter().zip(&self.chunking.chunk).map(|(len, chunk)| len.div_ceil(*chunk));
        indices.iter().zip(counts).fold(0, |number: usize, (index, count)| {
            number.wrapping_mul(count).wrapping_add(*index)
        }) as u64
    }

    /// What tells a chunk, as it is decoded here, from any other.
    pub fn key_of(&self, indices: &[usize]) -> ChunkKey {
        (self.id, self.chunk_number(indices))
    }

    /// The same array, read in another way. It shares no cache entry with this one.
    pub fn with_decoding(&self, decoding: Decoding) -> Self {
        Self { decoding, id: self.id.rotate_left(1), ..self.clone() }
    }

    pub fn fills_with_missing(&self) -> bool {
        matches!(self.fill(), Ok(Chunk::Fill(value)) if value.null_count() == 1)
    }

    pub fn fill(&self) -> Result<Chunk> {
        let (Chunking { fill, element: stored, .. }, element) =
            (&*self.chunking, self.decoding.element);
        let value =
            element.scalar(fill).or_else(|| element.scalar(&with_other_signedness(fill, *stored)?));
        let value = value
            .ok_or_else(|| "it does not fit the data type".to_owned())
            .and_then(|value| self.decoding.apply_to_fill(value));
        value.map(Chunk::Fill).map_err(|cause| {
            self.location.problem(format!("the fill value cannot be decoded: {cause}"))
        })
    }

    /// What a chunk holds beyond the array's end is undefined, and need not be a time, for one.
    fn decode(&self, bytes: Bytes, indices: &[usize]) -> Result<ArrayRef, String> {
        let stored = self.decoding.element.to_array(self.chunking.pipeline.decode(bytes)?)?;
        self.decoding.apply(stored.clone()).or_else(|_| {
            let is_beyond =
                BooleanBuffer::collect_bool(stored.len(), |cell| self.is_beyond(indices, cell));
            let within = nullif(&stored, &BooleanArray::new(is_beyond, None));
            self.decoding.apply(within.map_err(|error| error.to_string())?)
        })
    }

    /// Whether a cell of a chunk, counted in C order, lies outside the array.
    fn is_beyond(&self, indices: &[usize], mut cell: usize) -> bool {
        indices.iter().zip(&self.chunking.chunk).zip(&self.shape).rev().any(
            |((index, chunk_len), len)| {
                let position = index * chunk_len + cell % chunk_len;
                cell /= chunk_len;
                position >= *len
            },
        )
    }
}

/// A shard's version and its index of offsets and lengths; `None` if the shard is absent.
type ShardIndex = Option<(Version, ArrayRef)>;

/// A chunk, the file that holds it, and that file's version.
type FetchedChunk = (Chunk, Location, Option<Version>);

/// Fetches chunks for one statement.
pub(crate) struct ChunkFetcher {
    cache: Arc<MemoryCache>,
    may_evict: bool,
    began: Instant,
    meter: Arc<dyn Meter>,
    shard_indexes: Mutex<Option<LruCache<ChunkKey, Arc<OnceCell<ShardIndex>>>>>,
    /// The arrays whose containers have been seen to be unchanged.
    unchanged: Mutex<HashSet<u128>>,
}

impl ChunkFetcher {
    pub fn new(cache: Arc<MemoryCache>, meter: Arc<dyn Meter>) -> Self {
        Self {
            cache,
            may_evict: true,
            began: Instant::now(),
            meter,
            shard_indexes: Mutex::new(None),
            unchanged: Mutex::default(),
        }
    }

    /// Prepares for a pass over this many bytes. A pass over more than the cache holds takes only free
    /// room: it would push out its own first chunks, which the next pass wants first.
    pub fn for_pass_over(self, bytes: usize) -> Self {
        Self { may_evict: self.cache.can_hold(bytes), ..self }
    }

    /// Fetches and decodes the chunk with these indices.
    pub async fn fetch(&self, array: &StoredArray, indices: &[usize]) -> Result<FetchedChunk> {
        match array.chunking.element {
            _ if !array.is_folded => self.fetch_stored(array, indices).await,
            Element::Chars(1) => Box::pin(self.fetch_texts(array, indices)).await,
            _ => Box::pin(self.fetch_stored(array, &[0])).await,
        }
    }

    /// Joins the letters along the last dimension, which may lie in several chunks.
    async fn fetch_texts(&self, array: &StoredArray, indices: &[usize]) -> Result<FetchedChunk> {
        let letters = array.with_decoding(Decoding::none(Element::Raw(1)));
        let (len, step) = (array.shape[indices.len()], array.chunking.chunk[indices.len()]);
        let size = array.chunk_shape().iter().product::<usize>().saturating_mul(len.max(1));
        if size > MAX_CHUNK_BYTES {
            let limit = MAX_CHUNK_BYTES >> 20;
            return Err(array
                .location
                .problem(format!("its texts are too long; the limit is {limit} MiB a chunk")));
        }
        let (mut texts, mut file) = (vec![0; size], None);
        for start in (0..len).step_by(step) {
            let (chunk, location, version) =
                self.fetch_stored(&letters, &[indices, &[start / step]].concat()).await?;
            let (Chunk::Values(chunk) | Chunk::Fill(chunk)) = chunk;
            let stored = chunk.as_binary::<i32>().value_data();
            for (row, text) in texts.chunks_mut(len).enumerate() {
                for (at, letter) in text[start..].iter_mut().take(step).enumerate() {
                    *letter = stored[(row * step + at) % stored.len()];
                }
            }
            file.get_or_insert((location, version));
        }
        let is_encoded = matches!(array.decoding.element, Element::Raw(_));
        let whole_text = if is_encoded { Element::Raw } else { Element::Chars };
        let texts = whole_text(len.max(1)).to_array(Elements::Packed(texts.into()));
        let texts = texts.and_then(|texts| array.decoding.apply(texts));
        let (location, version) = file.unwrap_or_else(|| (array.location.child("0"), None));
        Ok((
            Chunk::Values(texts.map_err(|cause| array.location.problem(cause))?),
            location,
            version,
        ))
    }

    async fn fetch_stored(&self, array: &StoredArray, indices: &[usize]) -> Result<FetchedChunk> {
        let key = array.key_of(indices);
        let cached = self.cache.get(key);
        let (location, version, stored, inner_number) = match &array.chunking.shard {
            None => {
                let location = array.location.child(&array.chunking.key(indices.iter().copied()));
                if let Some((version, values)) = cached
                    && (self.has_just_fetched(key, &location)
                        || location.version().await?.as_ref() == Some(&version))
                    && self.is_container_unchanged(array).await?
                {
                    self.meter.add(Counter::CacheHits, 1);
                    return Ok((Chunk::Values(values), location, Some(version)));
                }
                let (stored, version) = read_chunk(array, &location).await?.unzip();
                (location, version, stored, None)
            }
            Some(sharding) => {
                let (location, shard, inner) = self.shard_of(array, sharding, indices).await?;
                let Some((version, index)) = shard else {
                    return self.absent(array, location, None);
                };
                if let Some((_, values)) = cached.filter(|(cached, _)| *cached == version)
                    && self.is_container_unchanged(array).await?
                {
                    self.meter.add(Counter::CacheHits, 1);
                    return Ok((Chunk::Values(values), location, Some(version)));
                }
                let stored = read_inner(array, &location, &version, &index, inner).await?;
                (location, Some(version), stored, Some(inner))
            }
        };
        let Some(stored) = stored else { return self.absent(array, location, version) };
        self.meter.add(Counter::ChunksRead, 1);
        let whole_file = version.as_ref().filter(|_| inner_number.is_none());
        self.meter
            .add(Counter::BytesRead, whole_file.map_or(stored.len(), |file| file.size as usize));
        let hint = if location.is_remote() { json::gzip_hint(&stored) } else { "" };
        let values = array.decode(stored, indices).map_err(|cause| match inner_number {
            Some(inner) => location
                .problem(format!("cannot decode inner chunk {inner} of this shard: {cause}")),
            None => location.problem(format!("cannot decode this chunk: {cause}{hint}")),
        })?;
        version.iter().for_each(|version| self.cache.insert(key, version, &values, self.may_evict));
        Ok((Chunk::Values(values), location, version))
    }

    /// Whether a remote chunk has come into the cache during this statement, so that asking again would tell
    /// no more than its fetching did.
    fn has_just_fetched(&self, key: ChunkKey, location: &Location) -> bool {
        location.is_remote() && self.cache.time_of(key).is_some_and(|time| time > self.began)
    }

    /// A container gives its items the version that it had when it was opened. So its file is looked at too, once.
    async fn is_container_unchanged(&self, array: &StoredArray) -> Result<bool> {
        let container =
            array.location.container().filter(|_| !self.unchanged.lock().contains(&array.id));
        let Some((file, opened)) = container.map(|container| container.file()) else {
            return Ok(true);
        };
        let is_unchanged =
            file.version().await?.is_some_and(|now| now.same_but_for_attributes(opened));
        self.unchanged.lock().extend(is_unchanged.then_some(array.id));
        Ok(is_unchanged)
    }

    /// A chunk's elements byte for byte, or `None` if it was never written.
    pub async fn fetch_elements(
        &self,
        array: &StoredArray,
        indices: &[usize],
    ) -> Result<Option<Elements>> {
        let stored = match &array.chunking.shard {
            None => {
                let location = array.location.child(&array.chunking.key(indices.iter().copied()));
                read_chunk(array, &location).await?.map(|(stored, _)| stored)
            }
            Some(sharding) => match self.shard_of(array, sharding, indices).await? {
                (location, Some((version, index)), inner) => {
                    read_inner(array, &location, &version, &index, inner).await?
                }
                _ => None,
            },
        };
        let elements = stored.map(|stored| array.chunking.pipeline.decode(stored)).transpose();
        elements.map_err(|cause| {
            array.location.problem(format!("cannot decode chunk {indices:?}: {cause}"))
        })
    }

    /// The shard that holds a chunk, and the chunk's number in it.
    async fn shard_of(
        &self,
        array: &StoredArray,
        sharding: &Sharding,
        indices: &[usize],
    ) -> Result<(Location, ShardIndex, usize)> {
        let pairs = || indices.iter().zip(&sharding.chunks);
        let location =
            array.location.child(&array.chunking.key(pairs().map(|(index, count)| index / count)));
        let first: Vec<_> = pairs().map(|(index, count)| index - index % count).collect();
        let inner = pairs().fold(0, |number, (index, count)| number * count + index % count);
        let shard =
            self.shard_index(&location, sharding, (!array.id, array.chunk_number(&first))).await;
        Ok((location, shard.map_err(with_absent_hint)?, inner))
    }

    fn absent(
        &self,
        array: &StoredArray,
        location: Location,
        version: Option<Version>,
    ) -> Result<FetchedChunk> {
        self.meter.add(Counter::ChunksAbsent, 1);
        Ok((array.fill()?, location, version))
    }

    async fn shard_index(
        &self,
        location: &Location,
        sharding: &Sharding,
        key: ChunkKey,
    ) -> Result<ShardIndex> {
        let cell = self
            .shard_indexes
            .lock()
            .get_or_insert_with(|| LruCache::sparse(KEPT_INDEXES))
            .get_or_insert(key, Arc::default)
            .clone();
        let read = async || -> Result<ShardIndex> {
            let Some(version) = location.version().await? else { return Ok(None) };
            if let Some(cached) = self.cache.get(key).filter(|(cached, _)| *cached == version) {
                return Ok(Some(cached));
            }
            let start = version.size.checked_sub(sharding.index_bytes);
            let start = start.ok_or_else(|| {
                location.problem("the shard is truncated: it is shorter than its index")
            })?;
            let start = if sharding.index_first { 0 } else { start };
            let bytes =
                read_of_version(location, start..start + sharding.index_bytes, &version).await?;
            self.meter.add(Counter::BytesRead, bytes.len());
            let index =
                sharding.index.decode(bytes).and_then(|index| Element::UInt(8).to_array(index));
            let index = index.map_err(|cause| {
                location.problem(format!(
                    "the shard is damaged or truncated: its index cannot be read ({cause})"
                ))
            })?;
            self.cache.insert(key, &version, &index, true);
            Ok(Some((version, index)))
        };
        cell.get_or_try_init(read).await.cloned()
    }
}

async fn read_chunk(array: &StoredArray, location: &Location) -> Result<Option<(Bytes, Version)>> {
    let limit = array.chunking.pipeline.max_bytes() as u64;
    location.read(&FileRange::Whole { limit }).await.map_err(with_absent_hint)
}

fn with_absent_hint(error: DataFusionError) -> DataFusionError {
    match message(&error) {
        text if text.contains("403 Forbidden") => exec_datafusion_err!(
            "{}. If this server answers so for chunks that were never written, give absent_status => 403",
            text.trim_end()
        ),
        _ => error,
    }
}

/// Reads an inner chunk of a shard; `None` if it was never written.
async fn read_inner(
    array: &StoredArray,
    shard: &Location,
    version: &Version,
    index: &ArrayRef,
    inner: usize,
) -> Result<Option<Bytes>> {
    let index = index.as_primitive::<UInt64Type>();
    let (start, len) = (index.value(2 * inner), index.value(2 * inner + 1));
    if (start, len) == (u64::MAX, u64::MAX) {
        return Ok(None);
    }
    let end = start
        .checked_add(len)
        .filter(|end| *end <= version.size && len <= array.chunking.pipeline.max_bytes() as u64);
    let end = end.ok_or_else(|| shard.problem(format!("the shard is damaged or truncated: its index gives inner chunk {inner} {len} bytes at {start}")))?;
    read_of_version(shard, start..end, version).await.map(Some)
}

/// Reads a range of a shard, and fails unless the shard still has the version that its index came from.
async fn read_of_version(
    shard: &Location,
    range: std::ops::Range<u64>,
    version: &Version,
) -> Result<Bytes> {
    match shard.read(&FileRange::Range(range)).await? {
        Some((bytes, now)) if now.same_but_for_attributes(version) => Ok(bytes),
        _ => Err(shard
            .problem("the shard was rewritten while it was being read. Run the statement again")),
    }
}
