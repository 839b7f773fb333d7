//! One variable of a new NetCDF file: its HDF5 dataset, and the chunks that go into it.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rust_hdf5::{
    BloscCompressor, BloscShuffle, DatatypeMessage, FilterPipeline, H5Dataset, H5File,
};
use serde_json::{Value, json};

use crate::formats::zarr::element::Element;
use crate::formats::zarr::write::{ChunkSink, Compressor};

/// How a variable lies in its file.
pub(super) struct VariableLayout {
    pub element: Element,
    pub shape: Vec<usize>,
    pub chunks: Vec<usize>,
    /// For each dimension, whether it can grow.
    pub is_unlimited: Vec<bool>,
    pub compressor: Compressor,
    /// The value of cells that are never written.
    pub fill: Value,
}

/// An element's type in HDF5, if NetCDF has it.
pub(super) fn hdf5_type(element: Element) -> Option<DatatypeMessage> {
    Some(match element {
        Element::Int(1) => DatatypeMessage::i8_type(),
        Element::Int(2) => DatatypeMessage::i16_type(),
        Element::Int(4) => DatatypeMessage::i32_type(),
        Element::Int(8) => DatatypeMessage::i64_type(),
        Element::UInt(1) => DatatypeMessage::u8_type(),
        Element::UInt(2) => DatatypeMessage::u16_type(),
        Element::UInt(4) => DatatypeMessage::u32_type(),
        Element::UInt(8) => DatatypeMessage::u64_type(),
        Element::Float(4) => DatatypeMessage::f32_type(),
        Element::Float(8) => DatatypeMessage::f64_type(),
        Element::Text => DatatypeMessage::vlen_string_utf8(),
        _ => return None,
    })
}

fn as_u64(lens: &[usize]) -> Vec<u64> {
    lens.iter().map(|len| *len as u64).collect()
}

impl VariableLayout {
    /// HDF5's filters, and the codecs of Zarr's version 2 that give the same bytes. Scalars and texts have none.
    fn filters(&self) -> Option<(FilterPipeline, Vec<Value>)> {
        let width = self.element.width().filter(|_| !self.shape.is_empty())?;
        let (id, mut codec) = self.compressor.describe(true, width)?;
        codec["id"] = if id == "gzip" { "zlib" } else { id }.into();
        let compression = match self.compressor {
            Compressor::None => return None,
            Compressor::Gzip(level) => FilterPipeline::deflate(level as u32),
            Compressor::Zstd(level) => FilterPipeline::zstd(level as u32),
            Compressor::Blosc(inner, level) => {
                let inner =
                    if inner == "lz4" { BloscCompressor::Lz4 } else { BloscCompressor::Zstd };
                let blosc = FilterPipeline::blosc(inner, level as u32, BloscShuffle::Byte)?;
                return Some((blosc, vec![codec]));
            }
        };
        let filters = [FilterPipeline::shuffle().filters, compression.filters].concat();
        Some((
            FilterPipeline { filters },
            vec![json!({"id": "shuffle", "elementsize": width}), codec],
        ))
    }

    /// The Zarr array whose chunks are this variable's, byte for byte.
    pub fn as_zarr_array(&self) -> Value {
        let codecs = match self.element {
            Element::Text => vec![json!({"id": "vlen-utf8"})],
            _ => self.filters().map(|(_, codecs)| codecs).unwrap_or_default(),
        };
        json!({
            "zarr_format": 2, "shape": self.shape, "chunks": self.chunks, "dtype": self.element.names().1,
            "fill_value": self.fill, "filters": codecs,
        })
    }

    pub fn create(
        &self,
        file: &H5File,
        name: &str,
        datatype: DatatypeMessage,
    ) -> rust_hdf5::Result<NewVariable> {
        let (mut builder, filters) = (file.new_dataset::<u8>().datatype(datatype), self.filters());
        let limit = |(len, grows): (&usize, &bool)| (!grows).then_some(*len as u64);
        let limits = Vec::from_iter(self.shape.iter().zip(&self.is_unlimited).map(limit));
        builder = match self.shape.is_empty() {
            true => builder.scalar(),
            false => {
                builder.shape(as_u64(&self.shape)).chunk(&as_u64(&self.chunks)).max_shape(&limits)
            }
        };
        if let Some(fill) = self.element.width().and(self.element.bytes(&self.fill)) {
            builder = builder.fill_value_bytes(&fill);
        }
        let is_filtered = filters.is_some();
        if let Some((pipeline, _)) = filters {
            builder = builder.filter_pipeline(pipeline);
        }
        Ok(NewVariable { dataset: Arc::new(builder.create(name)?), is_filtered })
    }
}

#[derive(Clone)]
pub(super) struct NewVariable {
    pub dataset: Arc<H5Dataset>,
    is_filtered: bool,
}

impl NewVariable {
    /// Waits for the disk off the runtime's threads.
    async fn on_dataset(
        &self,
        work: impl FnOnce(&H5Dataset) -> rust_hdf5::Result<()> + Send + 'static,
    ) -> Result<(), String> {
        let dataset = self.dataset.clone();
        let done = tokio::task::spawn_blocking(move || work(&dataset)).await;
        done.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

#[async_trait]
impl ChunkSink for NewVariable {
    async fn put_chunk(&self, number: u64, bytes: Bytes) -> Result<(), String> {
        let is_filtered = self.is_filtered;
        let put = move |dataset: &H5Dataset| match () {
            () if is_filtered => dataset.write_chunk_raw(number, &bytes, 0),
            () if dataset.is_chunked() => dataset.write_chunk(number, &bytes),
            () => dataset.write_raw_bytes(&bytes),
        };
        self.on_dataset(put).await
    }

    async fn put_texts(&self, region: Vec<Range<usize>>, texts: Vec<Bytes>) -> Result<(), String> {
        let texts = as_strings(&texts)?;
        let put = move |dataset: &H5Dataset| {
            let (starts, counts): (Vec<_>, Vec<_>) =
                region.iter().map(|range| (range.start as u64, range.len() as u64)).unzip();
            let texts = Vec::from_iter(texts.iter().map(String::as_str));
            dataset.write_vlen_strings_slice_nd(&starts, &counts, &texts)
        };
        self.on_dataset(put).await
    }
}

/// A text without dimensions. `rust_hdf5` makes its dataset only together with its value, so that is kept here first.
#[derive(Default)]
pub(super) struct LoneText(pub Mutex<String>);

#[async_trait]
impl ChunkSink for LoneText {
    async fn put_chunk(&self, _: u64, _: Bytes) -> Result<(), String> {
        Err("a text has no chunks".to_owned())
    }

    async fn put_texts(&self, _: Vec<Range<usize>>, texts: Vec<Bytes>) -> Result<(), String> {
        *self.0.lock() = as_strings(&texts)?.concat();
        Ok(())
    }
}

fn as_strings(texts: &[Bytes]) -> Result<Vec<String>, String> {
    match texts.iter().any(|text| text.contains(&0)) {
        true => Err("a text has the character NUL, at which NetCDF would cut it off".to_owned()),
        false => Ok(texts.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect()),
    }
}
