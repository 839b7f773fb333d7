//! Reads one chunk of a chunked dataset.

use bytes::Bytes;
use datafusion::common::Result;
use tokio::sync::OnceCell;

use super::chunk_index::{ChunkExtent, ChunkIndex};
use super::dataset::UNLIMITED;
use super::file::Hdf5File;
use super::filters::Filters;
use crate::storage::{Location, PagedFile, Version};

/// An index of so few chunks is one small node, which is read with the header.
const FEW_CHUNKS: u64 = 4;

#[derive(Debug)]
pub(in crate::formats::netcdf) struct ChunkedLayout {
    pub chunk: Vec<usize>,
    index: ChunkIndex,
    extents: OnceCell<Vec<ChunkExtent>>,
    filters: Filters,
    /// The fill value, as one stored element.
    fill: Vec<u8>,
}

impl ChunkedLayout {
    pub(super) fn new(
        file: &Hdf5File,
        index: ChunkIndex,
        filters: Filters,
        fill: Vec<u8>,
    ) -> Result<Self, String> {
        let is_coordinate = matches!(index.counts(&index.shape)[..], [0..=FEW_CHUNKS]);
        Ok(Self {
            chunk: index.chunk.iter().map(|len| *len as usize).collect(),
            extents: OnceCell::new_with(is_coordinate.then(|| index.read(file)).transpose()?),
            index,
            filters,
            fill,
        })
    }

    pub fn filter_names(&self) -> Vec<&'static str> {
        self.filters.names()
    }

    async fn extent(
        &self,
        file: (&Location, &Version),
        indices: &[usize],
    ) -> Result<Option<ChunkExtent>> {
        let read = || {
            let index = self.index.clone();
            PagedFile::parse(file, move |pages| index.read(&Hdf5File::open(pages)?))
        };
        let extents = self.extents.get_or_try_init(read).await?;
        let number = self.index.number(indices.iter().map(|index| *index as u64));
        let found = number
            .and_then(|number| extents.binary_search_by_key(&number, |extent| extent.number).ok());
        Ok(found.map(|at| extents[at]))
    }

    pub async fn stored_size(
        &self,
        file: (&Location, &Version),
        indices: &[usize],
    ) -> Result<Option<u64>> {
        Ok(self.extent(file, indices).await?.map(|extent| extent.len))
    }

    /// Reads a chunk, and gives its stored size and its elements. `location` is the chunk, for errors.
    pub async fn read(
        &self,
        file: (&Location, &Version),
        location: &Location,
        indices: &[usize],
    ) -> Result<Option<(u64, Bytes)>> {
        let Some(ChunkExtent { start, len, skipped, .. }) = self.extent(file, indices).await?
        else {
            return Ok(None);
        };
        let (end, chunk_bytes) = (start.saturating_add(len), self.index.chunk_bytes as usize);
        if end > file.1.size || len > Filters::max_encoded_bytes(chunk_bytes) as u64 {
            return Err(location.problem(format!(
                "is damaged: the index gives this chunk {len} bytes at {start}"
            )));
        }
        let elements = self.filters.undo(
            file.0.read_unchanged(start..end, file.1).await?,
            skipped,
            chunk_bytes,
        );
        let elements = elements
            .map_err(|cause| location.problem(format!("cannot decode this chunk: {cause}")))?;
        Ok(Some((len, self.filled_beyond_shape(elements, indices))))
    }

    /// Fills the part of a chunk beyond the dataset's end, which is undefined and would show along a longer
    /// dimension.
    fn filled_beyond_shape(&self, elements: Bytes, indices: &[usize]) -> Bytes {
        let valid_len =
            |axis: usize| self.index.shape[axis] as usize - indices[axis] * self.chunk[axis];
        let is_cut = |axis: &usize| {
            self.index.max_shape[*axis] == UNLIMITED && valid_len(*axis) < self.chunk[*axis]
        };
        if !(0..indices.len()).any(|axis| is_cut(&axis)) {
            return elements;
        }
        let mut elements = Vec::from(elements);
        for axis in (0..indices.len()).filter(is_cut) {
            let step = self.chunk[axis + 1..].iter().product::<usize>() * self.fill.len();
            for slab in elements.chunks_exact_mut(step * self.chunk[axis]) {
                let beyond = slab[step * valid_len(axis)..].chunks_exact_mut(self.fill.len());
                beyond.for_each(|element| element.copy_from_slice(&self.fill));
            }
        }
        elements.into()
    }
}
