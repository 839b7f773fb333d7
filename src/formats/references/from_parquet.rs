//! Reads kerchunk's references in Parquet: for each array, files `refs.0.parq`, `refs.1.parq`, .. with a
//! row for each chunk.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, UInt64Type};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::Reference;
use crate::errors::{catch_panic, message};
use crate::formats::json;
use crate::storage::{FileRange, Location};

const CACHED_FILES: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const MAX_ROWS: usize = 1 << 24;

/// The references of one file, with `None` for a chunk that was never written.
type FileReferences = Vec<Option<Reference>>;

pub(super) struct ParquetReferences {
    folder: Location,
    rows_per_file: usize,
    /// Each array's number of chunks along each dimension.
    counts: BTreeMap<String, Vec<usize>>,
    cache: Mutex<LruCache<String, Arc<OnceCell<FileReferences>>>>,
}

impl ParquetReferences {
    pub fn new(
        folder: Location,
        record_size: &Value,
        metadata: &BTreeMap<String, Reference>,
    ) -> Result<Self, String> {
        let rows = record_size
            .as_u64()
            .map(|rows| rows as usize)
            .filter(|rows| (1..=MAX_ROWS).contains(rows));
        let rows_per_file = rows.ok_or(format!("its record_size must be from 1 to {MAX_ROWS}"))?;
        let counts = |(key, document): (&String, &Reference)| {
            let (path, Reference::Inline(document)) = (key.strip_suffix("/.zarray")?, document)
            else {
                return None;
            };
            let document = json::parse(document).ok()?;
            let (shape, chunk) =
                (json::lengths(&document["shape"])?, json::lengths(&document["chunks"])?);
            Some((
                path.to_owned(),
                shape
                    .iter()
                    .zip(chunk)
                    .map(|(len, chunk_len)| len.div_ceil(chunk_len.max(1)))
                    .collect(),
            ))
        };
        let counts = metadata.iter().filter_map(counts).collect();
        Ok(Self { folder, rows_per_file, counts, cache: Mutex::new(LruCache::new(CACHED_FILES)) })
    }

    pub fn has_array(&self, path: &str) -> bool {
        self.counts.contains_key(path)
    }

    /// The first references of the array with the most dimensions.
    pub async fn sample(&self) -> Result<Vec<Reference>> {
        let Some((path, _)) = self.counts.iter().max_by_key(|(_, counts)| counts.len()) else {
            return Ok(Vec::new());
        };
        self.with_rows(path, 0, |rows| rows.iter().flatten().take(16).cloned().collect()).await
    }

    pub async fn reference(&self, key: &str) -> Result<Option<Reference>> {
        let Some((path, number)) = self.chunk_of(key) else { return Ok(None) };
        let row = |rows: &FileReferences| rows.get(number % self.rows_per_file).cloned().flatten();
        self.with_rows(path, number / self.rows_per_file, row).await
    }

    /// The array of a key, and the chunk's number in C order.
    fn chunk_of<'a>(&self, key: &'a str) -> Option<(&'a str, usize)> {
        let mut ends = key.rmatch_indices('/').map(|(end, _)| end);
        let (end, counts) = ends.find_map(|end| Some((end, self.counts.get(&key[..end])?)))?;
        let mut indices = key[end + 1..].split(['.', '/']).map(|index| index.parse::<usize>().ok());
        let number = match &counts[..] {
            [] => indices.next()??,
            _ => counts.iter().try_fold(0_usize, |number, count| {
                number.checked_mul(*count)?.checked_add(indices.next()??)
            })?,
        };
        Some((&key[..end], number))
    }

    async fn with_rows<T>(
        &self,
        path: &str,
        file: usize,
        take: impl FnOnce(&FileReferences) -> T,
    ) -> Result<T> {
        let key = format!("{path}/refs.{file}.parq");
        let (location, slot) =
            (self.folder.child(&key), self.cache.lock().get_or_insert(key, Arc::default).clone());
        let read =
            async || match location.read(&FileRange::Whole { limit: json::MAX_BYTES }).await? {
                // No file is written for chunks that are all absent.
                None => Ok(Vec::new()),
                Some((bytes, _)) => {
                    catch_panic(|| rows(bytes, self.rows_per_file).map_err(|error| message(&error)))
                        .map_err(|cause| {
                            location.problem(format!("is no table of references ({cause})"))
                        })
                }
            };
        slot.get_or_try_init(read).await.map(take)
    }
}

fn rows(file: Bytes, max_rows: usize) -> Result<FileReferences> {
    let (mut rows, mut names) = (Vec::new(), HashMap::new());
    for batch in ParquetRecordBatchReader::try_new(file, 8192)? {
        append(&batch?, &mut names, &mut rows)?;
        if rows.len() > max_rows {
            return Err(exec_datafusion_err!("it has more rows than the record_size, {max_rows}"));
        }
    }
    Ok(rows)
}

fn append(
    batch: &RecordBatch,
    names: &mut HashMap<String, Arc<str>>,
    rows: &mut FileReferences,
) -> Result<()> {
    // Writers give a column without values any type.
    let column = |name: &str, data_type: DataType| match batch.column_by_name(name) {
        Some(values) if values.logical_null_count() == values.len() => {
            Ok(new_null_array(&data_type, values.len()))
        }
        Some(values) => Ok(cast(values, &data_type)?),
        None => Err(exec_datafusion_err!("it has no column '{name}'")),
    };
    let (paths, raw) = (column("path", DataType::Utf8)?, column("raw", DataType::Binary)?);
    let (offsets, sizes) = (column("offset", DataType::UInt64)?, column("size", DataType::UInt64)?);
    let ranges =
        offsets.as_primitive::<UInt64Type>().iter().zip(sizes.as_primitive::<UInt64Type>());
    for ((path, raw), range) in
        paths.as_string::<i32>().iter().zip(raw.as_binary::<i32>()).zip(ranges)
    {
        let range = match range {
            (Some(0), Some(0)) => None,
            (Some(start), Some(len)) => Some(start..start.saturating_add(len)),
            _ if path.is_none() => None,
            _ => return Err(exec_datafusion_err!("an offset or a size is NULL or negative")),
        };
        let mut shared =
            |path: &str| names.entry(path.to_owned()).or_insert_with(|| path.into()).clone();
        let inline = raw.map(|raw| Reference::Inline(Bytes::copy_from_slice(raw)));
        rows.push(inline.or_else(|| Some(Reference::External(shared(path?), range))));
    }
    Ok(())
}
