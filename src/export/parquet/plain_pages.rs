//! Encodes measured doubles as Parquet pages of plain, uncompressed values. Such a page is a copy of their
//! bytes, for which the general writer takes several times as long.

use bytes::Bytes;
use datafusion::arrow::buffer::ScalarBuffer;
use datafusion::common::Result;
use datafusion::parquet::basic::{Compression, Encoding, Type};
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::{
    ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder,
};
use datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties, WriterVersion};
use datafusion::parquet::file::statistics::ValueStatistics;
use datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::types::ColumnDescPtr;
use multiversion::multiversion;

/// An upper bound on the size of a page's header.
const HEADER_BYTES: usize = 64;

pub(super) struct PlainColumn {
    column: ColumnDescPtr,
    page_rows: usize,
}

impl PlainColumn {
    /// Returns `None` if the column or the options ask for more than a copy.
    pub fn new(column: ColumnDescPtr, options: &WriterProperties) -> Option<Self> {
        let path = column.path();
        let is_copy = cfg!(target_endian = "little")
            && column.physical_type() == Type::DOUBLE
            && column.max_def_level() == 0
            && options.writer_version() == WriterVersion::PARQUET_1_0
            && options.compression(path) == Compression::UNCOMPRESSED
            && options.encoding(path).is_none_or(|encoding| encoding == Encoding::PLAIN)
            && !options.dictionary_enabled(path)
            && options.statistics_enabled(path) == EnabledStatistics::Page
            && options.bloom_filter_properties(path).is_none()
            && options.content_defined_chunking().is_none();
        let fitting = options.column_data_page_size_limit(path) / size_of::<f64>();
        let page_rows = options.data_page_row_count_limit().min(fitting).clamp(1, 1 << 24);
        is_copy.then_some(Self { column, page_rows })
    }

    /// Encodes a column chunk. With a NaN it gets no statistics, since engines would prune that row by
    /// them.
    pub fn encode(&self, values: &ScalarBuffer<f64>) -> Result<(Bytes, ColumnCloseResult)> {
        let (rows, pages) = (values.len(), values.len().div_ceil(self.page_rows));
        let capacity = values.inner().len() + pages * HEADER_BYTES;
        let mut bytes = TrackedWrite::new(Vec::with_capacity(capacity));
        let (mut offsets, mut ranges) = (OffsetIndexBuilder::new(), Vec::new());
        for start in (0..rows).step_by(self.page_rows) {
            let values = values.slice(start, self.page_rows.min(rows - start));
            ranges.push(min_max(&values));
            offsets.append_row_count(values.len() as i64);
            let placed = SerializedPageWriter::new(&mut bytes).write_page(page(values))?;
            offsets.append_offset_and_size(placed.offset as i64, placed.compressed_size as i32);
        }
        let bytes = bytes.into_inner()?;
        let mut metadata = ColumnChunkMetaData::builder(self.column.clone())
            .set_encodings(vec![Encoding::PLAIN])
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(bytes.len() as i64);
        let mut column_index = None;
        if let Some(ranges) = ranges.into_iter().collect::<Option<Vec<_>>>() {
            let (low, high) = min_max(ranges.as_flattened()).map(<(_, _)>::from).unzip();
            let statistics = ValueStatistics::new(low, high, None, Some(0), false);
            metadata =
                metadata.set_statistics(statistics.with_backwards_compatible_min_max(true).into());
            let mut index = ColumnIndexBuilder::new(Type::DOUBLE);
            for [low, high] in ranges {
                index.append(false, low.to_le_bytes().into(), high.to_le_bytes().into(), 0);
            }
            column_index = Some(index.build()?);
        }
        let close = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows as u64,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index,
            offset_index: Some(offsets.build()),
        };
        Ok((bytes.into(), close))
    }
}

fn page(values: ScalarBuffer<f64>) -> CompressedPage {
    struct Owner(ScalarBuffer<f64>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            self.0.inner()
        }
    }
    let (num_values, size) = (values.len() as u32, values.inner().len());
    let page = Page::DataPage {
        buf: Bytes::from_owner(Owner(values)),
        num_values,
        encoding: Encoding::PLAIN,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    };
    CompressedPage::new(page, size)
}

/// The least and the greatest value, with zeros as Parquet wants them; `None` if there is a NaN.
#[multiversion(targets("x86_64+avx2"))]
fn min_max(values: &[f64]) -> Option<[f64; 2]> {
    // As integers these sort like the floats, with NaNs at both ends.
    let flip = |bits: i64| bits ^ (((bits >> 63) as u64) >> 1) as i64;
    let keys = values.iter().map(|value| flip(value.to_bits() as i64));
    let ends = keys.fold([i64::MAX, i64::MIN], |[low, high], key| [low.min(key), high.max(key)]);
    let [low, high] = ends.map(|key| f64::from_bits(flip(key) as u64));
    (!low.is_nan() && !high.is_nan())
        .then_some([if low == 0.0 { -0.0 } else { low }, if high == 0.0 { 0.0 } else { high }])
}
