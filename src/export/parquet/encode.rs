//! Encodes row groups apart from the file, so that several cores can.
//!
//! An index column is the same in every row group that has the same positions along its axis. It
//! is encoded once, and its bytes are appended again and again. `mc_time` differs only in its
//! dictionary, so it too is encoded once, and then relabelled.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Float32Type, Float64Type, Int32Type, SchemaRef};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions,
    compute_leaves,
};
use datafusion::parquet::basic::{Compression, Encoding, PageType};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use datafusion::parquet::file::statistics::ValueStatistics;
use datafusion::parquet::file::writer::{
    SerializedFileWriter, SerializedRowGroupWriter, TrackedWrite,
};
use datafusion::parquet::schema::types::{SchemaDescriptor, Type};
use parking_lot::Mutex;

use super::options::ParquetWriteOptions;
use super::plain_pages::PlainColumn;
use crate::grid::{Block, Positions};
use crate::query::bind::grid_rows::GridRows;

/// The number of a column's rows that are computed at a time.
const SLICE_ROWS: usize = 1 << 16;

/// The number of encoded index columns that are cached for reuse.
const CACHED_COLUMNS: usize = 64;

/// The most labels of a column that is relabelled.
const MAX_RELABELLED: usize = 1 << 12;

pub(super) type ParquetBuffer = SerializedFileWriter<Vec<u8>>;

/// A column, its positions, how often each is repeated, and the number of rows.
type Pattern = (usize, Positions, usize, usize);
type Encoded = Arc<(Bytes, ColumnCloseResult)>;

pub(super) struct RowGroupEncoder {
    schema: SchemaRef,
    options: ArrowWriterOptions,
    factory: ArrowRowGroupWriterFactory,
    /// The field that each Parquet column belongs to.
    fields: Vec<usize>,
    /// The fast encoder of each field that can have one.
    plain: HashMap<usize, PlainColumn>,
    cache: Mutex<VecDeque<(Pattern, Encoded)>>,
}

enum ColumnChunk {
    Fresh(Box<ArrowColumnChunk>),
    Encoded(Encoded),
}

pub(super) struct RowGroup {
    chunks: Vec<ColumnChunk>,
    rows: usize,
    _held: Option<MemoryReservation>,
}

impl RowGroup {
    /// Appends the row group to a file, and returns its number of rows.
    pub fn append_to(self, file: &mut ParquetBuffer) -> Result<usize, ParquetError> {
        let size = |chunk: &ColumnChunk| match chunk {
            ColumnChunk::Fresh(chunk) => chunk.close().bytes_written as usize,
            ColumnChunk::Encoded(encoded) => encoded.0.len(),
        };
        file.inner_mut().reserve(self.chunks.iter().map(size).sum::<usize>() + (1 << 18));
        let mut group = file.next_row_group()?;
        for chunk in self.chunks {
            match chunk {
                ColumnChunk::Fresh(chunk) => chunk.append_to_row_group(&mut group)?,
                ColumnChunk::Encoded(encoded) => {
                    group.append_column(&encoded.0, encoded.1.clone())?
                }
            }
        }
        group.close().map(|_| self.rows)
    }
}

impl RowGroupEncoder {
    pub fn new(options: &ParquetWriteOptions, order: Vec<SortingColumn>) -> Result<Self> {
        let schema = options.schema.clone();
        let mut parquet = options.parquet.clone();
        let skips_schema = std::mem::replace(&mut parquet.global.skip_arrow_metadata, true);
        // A sorting column counts leaves, so with nested columns its number would be wrong.
        let is_flat = schema.fields().iter().all(|field| !field.data_type().is_nested());
        let order = Some(order).filter(|order| is_flat && !order.is_empty());
        let properties =
            WriterPropertiesBuilder::try_from(&parquet)?.set_sorting_columns(order).build();
        let options = ArrowWriterOptions::new()
            .with_properties(properties.clone())
            .with_skip_arrow_metadata(skips_schema);
        let (file, factory) =
            ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options.clone())?
                .into_serialized_writer()?;
        let leaves = file.schema_descr();
        let fields: Vec<_> =
            (0..leaves.num_columns()).map(|leaf| leaves.get_column_root_idx(leaf)).collect();
        let plain = (fields.iter().zip(leaves.columns()))
            .filter(|(field, _)| schema.field(**field).data_type() == &DataType::Float64)
            .filter_map(|(field, leaf)| {
                Some((*field, PlainColumn::new(leaf.clone(), &properties)?))
            })
            .collect();
        Ok(Self { schema, options, factory, fields, plain, cache: Mutex::default() })
    }

    pub fn new_file(&self) -> Result<ParquetBuffer> {
        Ok(ArrowWriter::try_new_with_options(
            Vec::new(),
            self.schema.clone(),
            self.options.clone(),
        )?
        .into_serialized_writer()?
        .0)
    }

    pub fn encode_batches(
        &self,
        batches: &[RecordBatch],
        held: Option<MemoryReservation>,
    ) -> Result<RowGroup> {
        let mut chunks = Vec::new();
        for (field, writers) in self.writers()?.into_iter().enumerate() {
            let arrays = batches.iter().map(|batch| Ok(batch.column(field).clone()));
            chunks.extend(
                self.column(field, writers, arrays)?
                    .into_iter()
                    .map(Box::new)
                    .map(ColumnChunk::Fresh),
            );
        }
        Ok(RowGroup { chunks, rows: batches.iter().map(RecordBatch::num_rows).sum(), _held: held })
    }

    pub fn encode_tile(
        &self,
        query: &GridRows,
        block: &Block,
        held: Option<MemoryReservation>,
    ) -> Result<RowGroup> {
        let (mut chunks, rows) = (Vec::new(), block.tile.cells());
        for (field, writers) in self.writers()?.into_iter().enumerate() {
            let (expr, axis) = &query.columns[field];
            let pattern = axis.filter(|_| !expr.data_type().is_nested());
            let pattern = pattern.map(|axis| {
                (field, block.tile.positions(axis).clone(), block.tile.cells_from(axis + 1), rows)
            });
            if let Some(encoded) =
                pattern.as_ref().map(|pattern| self.reuse(pattern, query)).transpose()?.flatten()
            {
                chunks.push(ColumnChunk::Encoded(encoded));
                continue;
            }
            // Stored values are at hand whole, and a slice of them would be a copy.
            let is_stored = axis.is_none() && query.sources[field].is_some();
            if let Some(plain) = self.plain.get(&field).filter(|_| is_stored) {
                let values = expr.on_block(block, 0..rows)?;
                let encoded = plain.encode(values.as_primitive::<Float64Type>().values())?;
                chunks.push(ColumnChunk::Encoded(Arc::new(encoded)));
                continue;
            }
            let step = if is_stored { rows } else { SLICE_ROWS };
            let arrays = (0..rows)
                .step_by(step)
                .map(|start| expr.on_block(block, start..rows.min(start + step)));
            for chunk in self.column(field, writers, arrays)? {
                chunks.push(match &pattern {
                    Some(pattern) => {
                        ColumnChunk::Encoded(self.cache_chunk(pattern.clone(), chunk)?)
                    }
                    None => ColumnChunk::Fresh(Box::new(chunk)),
                });
            }
        }
        Ok(RowGroup { chunks, rows, _held: held })
    }

    /// Finds a cached column with this pattern, or relabels one that differs from it in its labels only.
    fn reuse(&self, pattern: &Pattern, query: &GridRows) -> Result<Option<Encoded>> {
        let shape =
            |(field, positions, repeat, rows): &Pattern| (*field, positions.len(), *repeat, *rows);
        let mut cache = self.cache.lock();
        let same = cache.iter().position(|(known, _)| known == pattern);
        let similar =
            same.or_else(|| cache.iter().position(|(known, _)| shape(known) == shape(pattern)));
        let Some((known, encoded)) = similar.and_then(|at| cache.remove(at)) else {
            return Ok(None);
        };
        cache.push_front((known.clone(), encoded.clone()));
        drop(cache);
        if same.is_some() {
            return Ok(Some(encoded));
        }
        let labels = |positions| query.columns[pattern.0].0.on_axis(&query.grid, positions);
        Ok(relabelled(&encoded, &labels(&known.1)?, &labels(&pattern.1)?))
    }

    /// The writers of each field.
    fn writers(&self) -> Result<Vec<Vec<ArrowColumnWriter>>> {
        let mut writers: Vec<Vec<_>> = self.schema.fields().iter().map(|_| Vec::new()).collect();
        self.factory
            .create_column_writers(0)?
            .into_iter()
            .zip(&self.fields)
            .for_each(|(writer, &field)| writers[field].push(writer));
        Ok(writers)
    }

    fn column(
        &self,
        field: usize,
        mut writers: Vec<ArrowColumnWriter>,
        arrays: impl Iterator<Item = Result<ArrayRef>>,
    ) -> Result<Vec<ArrowColumnChunk>> {
        let mut has_nan = false;
        for array in arrays {
            let array = array?;
            has_nan |= holds_nan(&array);
            for (writer, leaf) in
                writers.iter_mut().zip(compute_leaves(self.schema.field(field), &array)?)
            {
                writer.write(&leaf)?;
            }
        }
        let close = |writer: ArrowColumnWriter| {
            let mut chunk = writer.close()?;
            // Statistics leave NaN out, so an engine that prunes by them would lose those rows.
            if has_nan {
                let close = chunk.close_mut();
                close.metadata =
                    close.metadata.clone().into_builder().clear_statistics().build()?;
                close.column_index = None;
            }
            Ok(chunk)
        };
        writers.into_iter().map(close).collect()
    }

    /// Caches a column chunk. It gets at the chunk's bytes by writing it as a row group of one column.
    fn cache_chunk(&self, pattern: Pattern, chunk: ArrowColumnChunk) -> Result<Encoded> {
        let mut close = chunk.close().clone();
        let root = Type::group_type_builder("schema")
            .with_fields(vec![close.metadata.column_descr().self_type_ptr()])
            .build()?;
        let (mut bytes, mut placed) = (TrackedWrite::new(Vec::new()), None);
        let on_close = Box::new(|_: &mut _, group, _, _, mut offsets: Vec<_>| {
            placed = Some((group, offsets.pop().flatten()));
            Ok(())
        });
        let mut group = SerializedRowGroupWriter::new(
            Arc::new(SchemaDescriptor::new(Arc::new(root))),
            Arc::default(),
            &mut bytes,
            0,
            Some(on_close),
        );
        chunk.append_to_row_group(&mut group)?;
        let metadata = group.close()?;
        close.metadata = metadata.column(0).clone();
        close.offset_index = placed
            .map(|(_, offsets): (datafusion::parquet::file::metadata::RowGroupMetaData, _)| offsets)
            .ok_or_else(|| internal_datafusion_err!("a row group was not closed"))?;
        let encoded = Arc::new((bytes.into_inner()?.into(), close));
        let mut cache = self.cache.lock();
        cache.truncate(CACHED_COLUMNS);
        cache.push_front((pattern, encoded.clone()));
        Ok(encoded)
    }
}

/// The column with other labels in its dictionary. `None` unless that is all it takes: the
/// dictionary is uncompressed and is exactly the old labels, and the new ones rise too.
fn relabelled(encoded: &Encoded, old: &ArrayRef, new: &ArrayRef) -> Option<Encoded> {
    let (bytes, close) = &**encoded;
    let rising = |labels: &ArrayRef| {
        let labels = labels
            .as_primitive_opt::<Int32Type>()
            .filter(|labels| labels.null_count() == 0)?
            .values()
            .to_vec();
        Some(labels)
            .filter(|labels| labels.len() <= MAX_RELABELLED && labels.is_sorted_by(|a, b| a < b))
    };
    let (old, new, metadata) = (rising(old)?, rising(new)?, &close.metadata);
    let plain =
        |labels: &[i32]| labels.iter().flat_map(|label| label.to_le_bytes()).collect::<Vec<_>>();
    let end = usize::try_from(metadata.data_page_offset()).ok()?;
    let dictionary = end.checked_sub(4 * old.len())?..end;
    let is_all_dictionary = metadata.page_encoding_stats_mask().map_or_else(
        || {
            metadata.page_encoding_stats().is_some_and(|pages| {
                pages.iter().all(|pages| {
                    pages.page_type == PageType::DICTIONARY_PAGE
                        || pages.encoding == Encoding::RLE_DICTIONARY
                })
            })
        },
        |mask| mask.is_only(Encoding::RLE_DICTIONARY),
    );
    let is_plain =
        metadata.compression() == Compression::UNCOMPRESSED && close.bloom_filter.is_none();
    if !(is_all_dictionary && is_plain && bytes[dictionary.clone()] == plain(&old)) {
        return None;
    }
    let mut bytes = bytes.to_vec();
    bytes[dictionary].copy_from_slice(&plain(&new));
    let mut builder = metadata.clone().into_builder();
    if metadata.statistics().is_some() {
        let statistics =
            ValueStatistics::new(new.first().copied(), new.last().copied(), None, Some(0), false);
        builder = builder.set_statistics(statistics.with_backwards_compatible_min_max(true).into());
    }
    let close =
        ColumnCloseResult { metadata: builder.build().ok()?, column_index: None, ..close.clone() };
    Some(Arc::new((bytes.into(), close)))
}

fn holds_nan(values: &ArrayRef) -> bool {
    let any = match values.data_type() {
        DataType::Float32 => values
            .as_primitive::<Float32Type>()
            .values()
            .iter()
            .fold(false, |any, x| any | x.is_nan()),
        DataType::Float64 => values
            .as_primitive::<Float64Type>()
            .values()
            .iter()
            .fold(false, |any, x| any | x.is_nan()),
        _ => false,
    };
    // The NaN may lie under a NULL.
    let is_valid_nan = |row| {
        datafusion::common::ScalarValue::try_from_array(values, row)
            .is_ok_and(|value| value.to_string() == "NaN")
    };
    any && (values.null_count() == 0 || (0..values.len()).any(is_valid_nan))
}
