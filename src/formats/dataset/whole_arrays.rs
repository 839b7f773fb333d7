//! Reads arrays whole, without making a table of them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::cf::Decoding;
use super::open::Member;
use super::open_store;
use super::options::ZarrOptions;
use crate::formats::zarr::chunks::{Chunk, ChunkFetcher};
use crate::formats::zarr::hierarchy::Hierarchy;
use crate::formats::zarr::metadata::ArrayInfo;
use crate::grid::{Assembler, Placement, Positions, Selection, Unmetered};
use crate::storage::{CONCURRENT_REQUESTS, Location, Storage, Version};

/// Loads all values of an array in C order, as they are stored. `on_file` is called with the file of each
/// chunk.
pub(super) async fn load(
    member: &Member,
    fetcher: &ChunkFetcher,
    on_file: impl Fn(Location, Option<Version>),
) -> Result<ArrayRef> {
    let array = member.array_with(|decoding| Decoding::none(decoding.element));
    let array = &array.map_err(|cause| member.location.problem(cause))?;
    let (chunk, data_type) = (array.chunk_shape(), array.decoding.data_type());
    let shape = &array.shape[..chunk.len()];
    if shape.contains(&0) {
        return Ok(new_empty_array(&data_type));
    }
    // A scalar has one position.
    let selection =
        Selection::new(shape.iter().chain(&[1]).map(|len| Positions::from(0..*len)).collect());
    let counts: Vec<_> =
        shape.iter().zip(chunk).map(|(len, chunk_len)| len.div_ceil(*chunk_len)).collect();
    let fetch = |number: usize| {
        let index = |dim: usize| number / counts[dim + 1..].iter().product::<usize>() % counts[dim];
        let indices: Vec<_> = (0..counts.len()).map(index).collect();
        async move { fetcher.fetch(array, &indices).await.map(|found| (indices, found)) }
    };
    let in_flight = ((64 << 20) / array.chunk_bytes()).clamp(1, CONCURRENT_REQUESTS);
    let mut chunks = stream::iter(0..counts.iter().product()).map(fetch).buffered(in_flight);
    let mut values = Assembler::new(data_type, selection.cells());
    while let Some((indices, (found, location, version))) = chunks.try_next().await? {
        on_file(location, version);
        let is_fill = matches!(found, Chunk::Fill(_));
        let along = |dim: usize| match indices.get(dim) {
            Some(index) => {
                let stride = if is_fill { 0 } else { chunk[dim + 1..].iter().product() };
                (index * chunk[dim]..(index + 1) * chunk[dim], stride)
            }
            None => (0..1, 1),
        };
        let (Chunk::Values(found) | Chunk::Fill(found)) = found;
        values.add(&found, &Placement::new(&selection, along))?;
    }
    values.finish()
}

/// All arrays of a store, in any of its groups.
pub(crate) struct StoreArrays {
    store: Hierarchy,
    all: Vec<ArrayInfo>,
}

/// The path, shape and kind of one of the [`StoreArrays`].
pub(crate) struct ArraySummary {
    pub path: String,
    /// The shape, or why the array cannot be read.
    pub shape: Result<Vec<usize>, String>,
    pub has_numbers: bool,
}

impl StoreArrays {
    pub async fn open(location: &Location, storage: &Storage) -> Result<Self> {
        let store = open_store::open(location, &ZarrOptions::default(), storage).await?;
        Ok(Self { all: store.arrays_below("").await?, store })
    }

    pub fn described(&self) -> Vec<ArraySummary> {
        let describe = |array: &ArrayInfo| {
            let data_type = array.element().map(|(element, _)| element.data_type());
            ArraySummary {
                path: array.path.clone(),
                shape: array.chunking().and_then(|_| array.shape()),
                has_numbers: data_type
                    .is_ok_and(|data_type| data_type.is_numeric() || data_type.is_nested()),
            }
        };
        self.all.iter().map(describe).collect()
    }

    /// Loads an array, given its number in [`Self::described`].
    pub async fn load(&self, number: usize) -> Result<ArrayRef> {
        let member = Member::new(&self.store, &self.all[number], false).await?;
        load(&member, &ChunkFetcher::new(Arc::default(), Arc::new(Unmetered)), |_, _| {}).await
    }
}
