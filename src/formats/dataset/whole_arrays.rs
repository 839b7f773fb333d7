//! Reads arrays whole, without making a table of them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_empty_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::cf::Decoding;
use super::open::Member;
use super::open_store;
use super::options::ZarrOptions;
use crate::formats::json::Object;
use crate::formats::zarr::chunks::{Chunk, ChunkFetcher};
use crate::formats::zarr::hierarchy::Node;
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

/// All arrays of a store, in any of its groups. They are unpacked and their fill values are NULL, but NaN stays.
pub(crate) struct StoreArrays {
    members: Vec<Member>,
    pub summaries: Vec<ArraySummary>,
}

/// One of the [`StoreArrays`].
pub(crate) struct ArraySummary {
    pub path: String,
    /// The shape, or why the array cannot be read.
    pub shape: Result<Vec<usize>, String>,
    pub data_type: DataType,
    pub is_coordinate: bool,
    /// The attributes of the group that holds the array.
    pub group_attributes: Object,
}

impl StoreArrays {
    pub async fn open(location: &Location, storage: &Storage) -> Result<Self> {
        let options = ZarrOptions::default();
        let store = open_store::open(location, &options, storage).await?;
        let (mut members, mut summaries) = (Vec::new(), Vec::new());
        for array in store.arrays_below("").await? {
            let mut member = Member::new(&store, &array, &options).await?;
            member.access.iter_mut().for_each(|(_, decoding)| decoding.nan_is_missing = false);
            let group =
                store.node(array.path.rsplit_once('/').map_or("", |(group, _)| group)).await?;
            summaries.push(ArraySummary {
                shape: member.access.as_ref().map_err(String::clone).and_then(|_| array.shape()),
                data_type: member.data_type(),
                is_coordinate: member.dims == [member.name.clone()],
                group_attributes: if let Some(Node::Group(attributes)) = group {
                    attributes
                } else {
                    Object::new()
                },
                path: array.path,
            });
            members.push(member);
        }
        Ok(Self { members, summaries })
    }

    /// Loads an array, given its number among the summaries.
    pub async fn load(&self, number: usize) -> Result<ArrayRef> {
        let member = &self.members[number];
        let stored =
            load(member, &ChunkFetcher::new(Arc::default(), Arc::new(Unmetered)), |_, _| {})
                .await?;
        let decoded = member
            .access
            .as_ref()
            .map_err(String::clone)
            .and_then(|(_, decoding)| decoding.apply(stored));
        decoded.map_err(|cause| member.location.problem(cause))
    }
}
