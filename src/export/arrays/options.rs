//! The options of a `COPY` to Zarr or NetCDF.

use std::collections::HashMap;

use datafusion::arrow::datatypes::Field;
use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::error::DataFusionError;

use super::ArrayFormat;
use super::per_column::{AttributeChanges, Packings};
use crate::export::dimensions::Dimension;
use crate::formats::options::{FromValue, Options, Value, parse_bytes};
use crate::formats::zarr::write::Compressor;

const USUAL_CHUNK_BYTES: usize = 4 << 20;

const MAX_SHARD_CELLS: usize = 1 << 28;

/// The least chunk length of a coordinate over some axes. For the first dimension's it may exceed the coordinate's
/// length, so that appends do not make a file for each label.
fn least_coordinate_chunk(axes: &[usize]) -> usize {
    if axes == [0] { 1 << 10 } else { 1 }
}

/// The length of a chunk or a shard along one dimension. `None` is the whole dimension, which users write as -1.
#[derive(Clone, Copy)]
struct Extent(Option<usize>);

impl FromValue for Extent {
    fn expected() -> String {
        "a positive length, or -1 for the whole dimension".to_owned()
    }

    fn from_value(value: &Value) -> Option<Self> {
        match i32::from_value(value) {
            Some(-1) => Some(Self(None)),
            _ => usize::from_value(value).filter(|len| *len > 0).map(|len| Self(Some(len))),
        }
    }
}

pub(super) struct ArrayWriteOptions {
    pub format: ArrayFormat,
    pub dims: Option<Vec<String>>,
    chunks: Option<Vec<Extent>>,
    chunk_bytes: usize,
    shards: Option<Vec<Extent>>,
    pub compressor: Compressor,
    pub fill_value: Option<String>,
    pub attributes: AttributeChanges,
    pub packings: Packings,
    pub is_version_2: bool,
    pub overwrite: bool,
    pub anonymous: Option<bool>,
}

fn invalid(format: ArrayFormat, option: &str, cause: impl std::fmt::Display) -> DataFusionError {
    plan_datafusion_err!("{}: option '{option}': {cause}", format.clause())
}

/// Takes an option whose text has a syntax of its own.
fn take_parsed<T>(
    given: &mut Options,
    (format, name): (ArrayFormat, &'static str),
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>> {
    let parsed = given.take::<String>(name)?.map(|text| parse(&text));
    parsed.transpose().map_err(|cause| invalid(format, name, cause))
}

impl ArrayWriteOptions {
    pub fn new(format: ArrayFormat, clause: &HashMap<String, String>) -> Result<Self> {
        let given = &mut Options::from_clause(format.clause(), clause)?;
        let chunk_bytes = take_parsed(given, (format, "chunk_bytes"), |text| {
            parse_bytes(text)
                .filter(|bytes| *bytes > 0)
                .ok_or("expected a size such as '16M'".into())
        })?;
        let compressor = take_parsed(given, (format, "compression"), |text| {
            let known = "none, zstd, gzip, blosc or lz4, perhaps with a level as in zstd(3)";
            Compressor::parse(text).ok_or(format!("expected {known}"))
        })?;
        let (usual_compressor, shards, version) = match format {
            // Every build of NetCDF reads deflate, and other codecs only with plugins.
            ArrayFormat::Netcdf => (Compressor::Gzip(4), None, None),
            ArrayFormat::Zarr => {
                let version = given.take::<u32>("zarr_format")?.or(given.take("version")?);
                (Compressor::Zstd(1), given.take("shards")?, version)
            }
        };
        let options = Self {
            format,
            dims: given.take("dims")?,
            chunks: given.take("chunks")?,
            chunk_bytes: chunk_bytes.unwrap_or(USUAL_CHUNK_BYTES),
            shards,
            compressor: compressor.unwrap_or(usual_compressor),
            fill_value: given.take("fill_value")?,
            attributes: take_parsed(given, (format, "attributes"), AttributeChanges::parse)?
                .unwrap_or_default(),
            packings: take_parsed(given, (format, "pack"), Packings::parse)?.unwrap_or_default(),
            is_version_2: version == Some(2),
            overwrite: given.take("overwrite")?.unwrap_or(false),
            anonymous: given.take("anonymous")?,
        };
        given.clone().finish()?;
        match () {
            () if !matches!(version, None | Some(2 | 3)) => {
                Err(invalid(format, "zarr_format", "expected 2 or 3"))
            }
            () if options.chunks.is_some() && chunk_bytes.is_some() => {
                plan_err!("{}: give either chunks or chunk_bytes", format.clause())
            }
            () if options.shards.is_some() && options.is_version_2 => {
                plan_err!("STORED AS ZARR: version 2 has no shards")
            }
            () => Ok(options),
        }
    }

    pub fn check(&self, dimensions: &[Dimension]) -> Result<()> {
        for (name, lens) in [("chunks", &self.chunks), ("shards", &self.shards)] {
            if lens.as_ref().is_some_and(|lens| lens.len() != dimensions.len()) {
                let names: Vec<_> =
                    dimensions.iter().map(|dimension| dimension.name.as_str()).collect();
                return plan_err!(
                    "{}: {name} needs one positive length for each of the dimensions {}",
                    self.format.clause(),
                    names.join(", ")
                );
            }
        }
        let (axes, shape): (Vec<_>, Vec<_>) =
            dimensions.iter().map(|dimension| dimension.len).enumerate().unzip();
        let shard = self.shard(&axes, &shape).unwrap_or_default();
        match shard.into_iter().fold(1, usize::saturating_mul) {
            ..=MAX_SHARD_CELLS => Ok(()),
            _ => plan_err!(
                "STORED AS ZARR: a shard is built in memory, and may have 2^28 cells at most"
            ),
        }
    }

    /// Fails unless the options that name columns fit the export's arrays.
    pub fn check_columns(&self, arrays: &[&Field]) -> Result<()> {
        self.attributes.check(arrays).map_err(|cause| invalid(self.format, "attributes", cause))?;
        self.packings.check(arrays).map_err(|cause| invalid(self.format, "pack", cause))
    }

    fn stated_chunk(&self, axes: &[usize], shape: &[usize]) -> Option<Vec<usize>> {
        let chunks = self.chunks.as_ref()?;
        Some(
            axes.iter()
                .zip(shape)
                .map(|(&axis, &len)| chunks[axis].0.unwrap_or(len.max(1)))
                .collect(),
        )
    }

    /// A shard that has a whole dimension is rounded up to whole chunks.
    fn shard(&self, axes: &[usize], shape: &[usize]) -> Option<Vec<usize>> {
        let shards = self.shards.as_ref().filter(|_| !axes.is_empty())?;
        let chunk = self.stated_chunk(axes, shape).unwrap_or_else(|| vec![1; axes.len()]);
        let whole = |dim: usize| shape[dim].max(1).next_multiple_of(chunk[dim]);
        Some((0..axes.len()).map(|dim| shards[axes[dim]].0.unwrap_or_else(|| whole(dim))).collect())
    }

    /// The chunks of bounds, which are whole along all dimensions but the first.
    pub fn chunks_of_companion(&self, axes: &[usize], shape: &[usize]) -> Vec<usize> {
        let mut chunks = Vec::from_iter(shape.iter().map(|len| (*len).max(1)));
        if let [first, rest @ ..] = &mut chunks[..] {
            let fitting = USUAL_CHUNK_BYTES / 8 / rest.iter().product::<usize>();
            *first = (*first).max(least_coordinate_chunk(axes)).min(fitting.max(1));
        }
        chunks
    }

    /// The chunks and shards of an array over some axes, with elements of `width` bytes.
    pub fn chunks(
        &self,
        axes: &[usize],
        shape: &[usize],
        width: usize,
        is_coordinate: bool,
    ) -> (Vec<usize>, Option<Vec<usize>>) {
        if is_coordinate && shape.len() == 1 {
            return (
                vec![shape[0].clamp(least_coordinate_chunk(axes), USUAL_CHUNK_BYTES / 8)],
                None,
            );
        }
        let shards = self.shard(axes, shape);
        let chunks = self.stated_chunk(axes, shape).unwrap_or_else(|| {
            // Whole along the last dimensions, so that a chunk is one stretch of the storage order.
            let (mut chunks, mut cells_left) =
                (vec![1; shape.len()], (self.chunk_bytes / width).max(1));
            for dim in (0..shape.len()).rev() {
                let whole = shards.as_ref().map_or(shape[dim].max(1), |shards| shards[dim]);
                let fitting = whole.min(cells_left).max(1);
                chunks[dim] = match shards {
                    Some(_) => {
                        (1..=fitting).rev().find(|len| whole.is_multiple_of(*len)).unwrap_or(1)
                    }
                    None => whole.div_ceil(whole.div_ceil(fitting)),
                };
                cells_left = if chunks[dim] == whole { cells_left / whole } else { 1 };
            }
            chunks
        });
        (chunks, shards)
    }
}
