//! Reads a column chunk that holds nothing but doubles as they are in memory, as those of our exports do.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array};
use datafusion::arrow::buffer::MutableBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::reader::ChunkReader;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

/// A field's chunk in a row group, if it is of that kind.
pub(super) fn chunk_of(
    footer: &ArrowReaderMetadata,
    group: usize,
    field: usize,
) -> Option<&ColumnChunkMetaData> {
    let leaves = footer.parquet_schema();
    let leaf = (0..leaves.num_columns()).find(|leaf| leaves.get_column_root_idx(*leaf) == field);
    let chunk = footer.metadata().row_group(group).columns().get(leaf?)?;
    let is_plain = cfg!(target_endian = "little")
        && *footer.schema().field(field).data_type() == DataType::Float64
        && chunk.column_descr().max_def_level() == 0
        && chunk.encodings().all(|encoding| matches!(encoding, Encoding::PLAIN | Encoding::RLE));
    is_plain.then_some(chunk)
}

/// Copies each page while it is in the processor's cache. The general reader would first zero the whole column.
pub(super) fn read(
    bytes: impl ChunkReader + 'static,
    chunk: &ColumnChunkMetaData,
    rows: usize,
) -> ParquetResult<ArrayRef> {
    let (len, wrong) = (rows * size_of::<f64>(), || {
        ParquetError::General("its pages do not hold its rows".to_owned())
    });
    let mut values = MutableBuffer::new(len);
    for page in SerializedPageReader::new(Arc::new(bytes), chunk, rows, None)? {
        let page = page?;
        let doubles = page.buffer().get(..page.num_values() as usize * size_of::<f64>());
        let fits = |doubles: &&[u8]| {
            page.is_data_page()
                && page.encoding() == Encoding::PLAIN
                && values.len() + doubles.len() <= len
        };
        values.extend_from_slice(doubles.filter(fits).ok_or_else(wrong)?);
    }
    if values.len() < len {
        return Err(wrong());
    }
    Ok(Arc::new(Float64Array::new(values.into(), None)))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use datafusion::arrow::array::RecordBatch;
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::basic::Compression;
    use datafusion::parquet::file::properties::WriterProperties;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn plain_pages_give_the_doubles_that_were_written() {
        for seed in 0..40 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (rows, is_nullable, has_dictionary) =
                (random.random_range(1..3000), seed % 4 == 1, seed % 4 == 2);
            let values = (0..rows).map(|_| f64::from_bits(random.random()));
            let values: ArrayRef = Arc::new(Float64Array::from_iter_values(values));
            let batch =
                RecordBatch::try_from_iter_with_nullable([("v", values.clone(), is_nullable)])
                    .unwrap();
            let properties = WriterProperties::builder()
                .set_dictionary_enabled(has_dictionary)
                .set_data_page_row_count_limit(random.random_range(1..2000))
                .set_compression(
                    *[Compression::UNCOMPRESSED, Compression::SNAPPY].choose(random).unwrap(),
                );
            let mut writer =
                ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
            writer.write(&batch).unwrap();
            let file = Bytes::from(writer.into_inner().unwrap());

            let footer = ArrowReaderMetadata::load(&file, Default::default()).unwrap();
            let doubles = chunk_of(&footer, 0, 0).map(|chunk| read(file, chunk, rows).unwrap());
            assert_eq!(doubles, (!is_nullable && !has_dictionary).then_some(values), "seed {seed}");
        }
    }
}
