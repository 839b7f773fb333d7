//! The options of `COPY ... STORED AS ZARR`.

use std::collections::HashMap;

use datafusion::common::{Result, plan_datafusion_err, plan_err};

use crate::export::dimensions::Dimension;
use crate::formats::options::{Options, parse_bytes};
use crate::formats::zarr::write::Compressor;

const USUAL_CHUNK_BYTES: usize = 4 << 20;

/// The least chunk length of the first dimension's coordinate. It may exceed the coordinate's length, so
/// that appends do not make a file for each label.
const LEAST_COORDINATE_CHUNK: usize = 1 << 10;

pub(super) struct ZarrWriteOptions {
    pub dims: Option<Vec<String>>,
    chunks: Option<Vec<usize>>,
    chunk_bytes: usize,
    shards: Option<Vec<usize>>,
    pub compressor: Compressor,
    pub fill_value: Option<String>,
    pub is_version_2: bool,
    pub overwrite: bool,
    pub anonymous: Option<bool>,
}

impl ZarrWriteOptions {
    pub fn new(clause: &HashMap<String, String>) -> Result<Self> {
        let mut given = Options::from_clause("STORED AS ZARR", clause)?;
        let invalid = |name, expected| {
            plan_datafusion_err!("STORED AS ZARR: option '{name}': expected {expected}")
        };
        let chunk_bytes = given.take::<String>("chunk_bytes")?;
        let size = |text: &String| {
            parse_bytes(text)
                .filter(|bytes| *bytes > 0)
                .ok_or_else(|| invalid("chunk_bytes", "a size such as '16M'"))
        };
        let compressor = |text: String| {
            Compressor::parse(&text).ok_or_else(|| {
                invalid(
                    "compression",
                    "none, zstd, gzip, blosc or lz4, perhaps with a level as in zstd(3)",
                )
            })
        };
        let options = Self {
            dims: given.take("dims")?,
            chunks: given.take("chunks")?,
            chunk_bytes: chunk_bytes.as_ref().map_or(Ok(USUAL_CHUNK_BYTES), size)?,
            shards: given.take("shards")?,
            compressor: given.take("compression")?.map_or(Ok(Compressor::Zstd(1)), compressor)?,
            fill_value: given.take("fill_value")?,
            is_version_2: match given.take::<u32>("zarr_format")?.or(given.take("version")?) {
                None | Some(3) => false,
                Some(2) => true,
                Some(_) => return Err(invalid("zarr_format", "2 or 3")),
            },
            overwrite: given.take("overwrite")?.unwrap_or(false),
            anonymous: given.take("anonymous")?,
        };
        given.finish()?;
        if options.chunks.is_some() && chunk_bytes.is_some() {
            return plan_err!("STORED AS ZARR: give either chunks or chunk_bytes");
        }
        if options.shards.is_some() && options.is_version_2 {
            return plan_err!("STORED AS ZARR: version 2 has no shards");
        }
        Ok(options)
    }

    pub fn check(&self, dimensions: &[Dimension]) -> Result<()> {
        for (name, lens) in [("chunks", &self.chunks), ("shards", &self.shards)] {
            if lens.as_ref().is_some_and(|lens| lens.len() != dimensions.len() || lens.contains(&0))
            {
                let names: Vec<_> =
                    dimensions.iter().map(|dimension| dimension.name.as_str()).collect();
                return plan_err!(
                    "STORED AS ZARR: {name} needs one positive length for each of the dimensions {}",
                    names.join(", ")
                );
            }
        }
        match self
            .shards
            .as_ref()
            .map(|shards| shards.iter().try_fold(1_usize, |cells, len| cells.checked_mul(*len)))
        {
            Some(cells) if cells.is_none_or(|cells| cells > 1 << 28) => plan_err!(
                "STORED AS ZARR: a shard is built in memory, and may have 2^28 cells at most"
            ),
            _ => Ok(()),
        }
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
            let least = if axes == [0] { LEAST_COORDINATE_CHUNK } else { 1 };
            return (vec![shape[0].clamp(least, USUAL_CHUNK_BYTES / 8)], None);
        }
        let along_axes =
            |lens: &Vec<usize>| axes.iter().map(|&axis| lens[axis]).collect::<Vec<_>>();
        let shards = self.shards.as_ref().map(along_axes).filter(|_| !axes.is_empty());
        let chunks = self.chunks.as_ref().map(along_axes).unwrap_or_else(|| {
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
