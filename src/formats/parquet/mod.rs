//! Reads Parquet files as pieces of rows: each row group is one piece, or several if it is large.

mod plain_doubles;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ParquetRecordBatchReaderBuilder,
};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use datafusion::parquet::file::reader::{ChunkReader, Length};
use futures::{StreamExt, TryStreamExt, stream};

use crate::grid::from_rows::Pieces;
use crate::grid::{Counter, Meter};
use crate::storage::{CONCURRENT_REQUESTS, Location, Version};

const PIECE_ROWS: usize = 1 << 20;
const MAX_PIECES: usize = 1 << 22;

/// A longer column chunk is not worth comparing with others.
const MAX_COMPARED_BYTES: u64 = 256 << 10;

/// A remote row group is fetched whole for each of its pieces, so it may have only a few.
const MAX_REMOTE_GROUP_ROWS: usize = 4 * PIECE_ROWS;

pub(crate) fn damaged(
    location: &Location,
    cause: impl std::fmt::Display,
) -> datafusion::error::DataFusionError {
    location.problem(format!("the Parquet file is damaged or cut off ({cause})"))
}

pub(crate) async fn read_footer(location: &Location, version: &Version) -> Result<ParquetMetaData> {
    let tail_start = version.size.saturating_sub(8);
    let tail = location.read_unchanged(tail_start..version.size, version).await?;
    let length = FooterTail::try_from(&tail[..])
        .map_err(|error| damaged(location, error))?
        .metadata_length();
    let start = tail_start
        .checked_sub(length as u64)
        .ok_or_else(|| damaged(location, "its footer is longer than the file"))?;
    let footer = location.read_unchanged(start..tail_start, version).await?;
    ParquetMetaDataReader::decode_metadata(&footer).map_err(|error| damaged(location, error))
}

/// A file, with the columns that it has in the names of its folders.
#[derive(Clone, Debug)]
pub(crate) struct ParquetFile {
    pub location: Location,
    pub version: Version,
    pub partition_values: Vec<(String, ScalarValue)>,
}

#[derive(Debug)]
pub(crate) struct ParquetPieces {
    schema: SchemaRef,
    files: Vec<OpenFile>,
    pieces: Vec<RowGroupPiece>,
}

#[derive(Debug)]
struct OpenFile {
    file: ParquetFile,
    footer: ArrowReaderMetadata,
    /// Where the file has each of the table's columns.
    columns: Vec<ColumnSource>,
}

#[derive(Debug)]
enum ColumnSource {
    /// The number of a field of the file.
    Field(usize),
    Key(ScalarValue),
}

#[derive(Debug)]
struct RowGroupPiece {
    file: usize,
    group: usize,
    rows: Range<usize>,
    is_whole_group: bool,
}

impl ParquetPieces {
    /// Fails unless each file has the table's columns, with their types.
    pub async fn open(schema: SchemaRef, files: Vec<ParquetFile>) -> Result<Self> {
        let opening = stream::iter(files).map(|file| OpenFile::new(file, schema.clone()));
        let files: Vec<_> = opening.buffered(CONCURRENT_REQUESTS).try_collect().await?;
        let mut pieces = Vec::new();
        for (file, OpenFile { file: ParquetFile { location, .. }, footer, .. }) in
            files.iter().enumerate()
        {
            for (group, metadata) in footer.metadata().row_groups().iter().enumerate() {
                let len = usize::try_from(metadata.num_rows())
                    .map_err(|error| damaged(location, error))?;
                if pieces.len() + len / PIECE_ROWS > MAX_PIECES
                    || (location.local_path().is_none() && len > MAX_REMOTE_GROUP_ROWS)
                {
                    return Err(location.problem("its row groups are too large"));
                }
                pieces.extend((0..len).step_by(PIECE_ROWS).map(|start| RowGroupPiece {
                    file,
                    group,
                    rows: start..len.min(start + PIECE_ROWS),
                    is_whole_group: len <= PIECE_ROWS,
                }));
            }
        }
        Ok(Self { schema, files, pieces })
    }
}

impl OpenFile {
    async fn new(file: ParquetFile, schema: SchemaRef) -> Result<Self> {
        let footer = Arc::new(read_footer(&file.location, &file.version).await?);
        let footer = ArrowReaderMetadata::try_new(footer, Default::default())
            .map_err(|error| damaged(&file.location, error))?;
        let find = |wanted: &FieldRef| {
            let key = file.partition_values.iter().find(|(name, _)| name == wanted.name());
            let field = footer.schema().fields().find(wanted.name()).filter(|(_, field)| {
                let [stored_type, wanted_type] = [field, wanted].map(|field| field.data_type());
                stored_type == wanted_type || (stored_type.is_string() && wanted_type.is_string())
            });
            let stored = key
                .map(|key| ColumnSource::Key(key.1.clone()))
                .or(field.map(|field| ColumnSource::Field(field.0)));
            stored.ok_or_else(|| file.location.problem(format!("lacks the column {wanted}")))
        };
        let columns = schema.fields().iter().map(find).collect::<Result<_>>()?;
        Ok(Self { file, footer, columns })
    }

    /// The bytes of a field in a row group.
    fn span(&self, group: usize, field: usize) -> Result<Range<u64>> {
        let (leaves, group) =
            (self.footer.parquet_schema(), self.footer.metadata().row_group(group));
        let chunks = group.columns().iter().enumerate();
        let chunks = chunks.filter(|(leaf, _)| leaves.get_column_root_idx(*leaf) == field);
        let spans = chunks.map(|(_, chunk)| {
            let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
            let start = u64::try_from(start).ok()?;
            Some(start..start.checked_add(chunk.compressed_size().try_into().ok()?)?)
        });
        let span =
            spans.reduce(|a, b| a.zip(b).map(|(a, b)| a.start.min(b.start)..a.end.max(b.end)));
        span.flatten().ok_or_else(|| damaged(&self.file.location, "a column lies outside the file"))
    }

    async fn fetch(&self, span: Range<u64>) -> Result<Bytes> {
        self.file.location.read_unchanged(span, &self.file.version).await
    }

    async fn read(
        &self,
        piece: &RowGroupPiece,
        field: usize,
        meter: &dyn Meter,
    ) -> Result<ArrayRef> {
        let (ParquetFile { location, version, .. }, span) =
            (&self.file, self.span(piece.group, field)?);
        if span.end > version.size {
            return Err(damaged(location, "a column lies outside the file"));
        }
        let Some(path) = location.local_path() else {
            let fetched = FetchedRange { start: span.start, bytes: self.fetch(span).await? };
            meter.add(Counter::BytesRead, fetched.bytes.len());
            return self.decode(fetched, piece, field).map_err(|error| damaged(location, error));
        };
        if piece.rows.start == 0 {
            meter.add(Counter::BytesRead, (span.end - span.start) as usize);
        }
        let handle = File::open(path).map_err(|error| location.problem(error))?;
        let values = self.decode(handle, piece, field);
        let now = location.version().await?;
        now.filter(|now| now.same_but_for_attributes(version))
            .ok_or_else(|| location.changed_error())?;
        values.map_err(|error| damaged(location, error))
    }

    fn decode(
        &self,
        bytes: impl ChunkReader + 'static,
        piece: &RowGroupPiece,
        field: usize,
    ) -> ParquetResult<ArrayRef> {
        if piece.is_whole_group
            && let Some(chunk) = plain_doubles::chunk_of(&self.footer, piece.group, field)
        {
            return plain_doubles::read(bytes, chunk, piece.rows.len());
        }
        let mut reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.footer.clone())
                .with_projection(ProjectionMask::roots(self.footer.parquet_schema(), [field]))
                .with_row_groups(vec![piece.group])
                .with_batch_size(piece.rows.len());
        if !piece.is_whole_group {
            reader = reader.with_offset(piece.rows.start).with_limit(piece.rows.len());
        }
        let batch = reader.build()?.next().transpose()?;
        let batch = batch.filter(|batch| batch.num_rows() == piece.rows.len());
        Ok(batch.ok_or_else(|| ParquetError::EOF("rows are missing".to_owned()))?.column(0).clone())
    }
}

#[async_trait]
impl Pieces for ParquetPieces {
    fn lengths(&self) -> Vec<usize> {
        self.pieces.iter().map(|piece| piece.rows.len()).collect()
    }

    async fn read(&self, piece: usize, column: usize, meter: &dyn Meter) -> Result<ArrayRef> {
        let (piece, wanted) = (&self.pieces[piece], self.schema.field(column));
        let file = &self.files[piece.file];
        let values = match &file.columns[column] {
            ColumnSource::Key(value) => value.to_array_of_size(piece.rows.len())?,
            ColumnSource::Field(field) => file.read(piece, *field, meter).await?,
        };
        if values.null_count() > 0 && !wanted.is_nullable() {
            return Err(file.file.location.problem(format!("has a NULL in the column {wanted}")));
        }
        Ok(cast(&values, wanted.data_type())?)
    }

    async fn encoded(&self, piece: usize, column: usize) -> Result<Option<Bytes>> {
        let piece = &self.pieces[piece];
        let file = &self.files[piece.file];
        let (ColumnSource::Field(field), true) = (&file.columns[column], piece.is_whole_group)
        else {
            return Ok(None);
        };
        let span = file.span(piece.group, *field)?;
        if span.end - span.start > MAX_COMPARED_BYTES {
            return Ok(None);
        }
        let stored_type = &file.footer.parquet_schema().root_schema().get_fields()[*field];
        let meaning = format!("{} rows of {stored_type:?}", piece.rows.len());
        Ok(Some([meaning.as_bytes(), &file.fetch(span).await?].concat().into()))
    }
}

/// A range of a file that has been fetched into memory.
struct FetchedRange {
    start: u64,
    bytes: Bytes,
}

impl FetchedRange {
    fn within(&self, offset: u64) -> ParquetResult<u64> {
        offset
            .checked_sub(self.start)
            .ok_or_else(|| ParquetError::EOF("a page is misplaced".to_owned()))
    }
}

impl Length for FetchedRange {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for FetchedRange {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> ParquetResult<Self::T> {
        self.bytes.get_read(self.within(start)?)
    }

    fn get_bytes(&self, start: u64, length: usize) -> ParquetResult<Bytes> {
        self.bytes.get_bytes(self.within(start)?, length)
    }
}
