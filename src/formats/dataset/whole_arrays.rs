//! Reads arrays whole, without making a table of them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, new_empty_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};

use super::attributes::BOUNDS_ATTRIBUTES;
use super::cf::Decoding;
use super::open::{Dataset, Member};
use super::options::ZarrOptions;
use super::stores::{Store, Stores};
use super::{MAX_COORDINATE_BYTES, StoredForm, open_store};
use crate::formats::json::Object;
use crate::formats::side_arrays::StoredSideArray;
use crate::formats::zarr::chunks::{Chunk, ChunkFetcher};
use crate::formats::zarr::hierarchy::Node;
use crate::grid::{Assembler, Axis, Placement, Positions, Selection, Unmetered};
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
        decoded(&self.members[number]).await
    }
}

async fn decoded(member: &Member) -> Result<ArrayRef> {
    let stored =
        load(member, &ChunkFetcher::new(Arc::default(), Arc::new(Unmetered)), |_, _| {}).await?;
    let access = member.access.as_ref().map_err(String::clone);
    access
        .and_then(|(_, decoding)| decoding.apply(stored))
        .map_err(|cause| member.location.problem(cause))
}

impl Stores {
    /// Loads an array of one store, which need be no column of the table with these axes. `None` if it is absent.
    pub async fn side_array(
        &self,
        store: &Store,
        name: &str,
        axes: &[Axis],
    ) -> Result<Option<StoredSideArray>> {
        let Some((member, mut form)) = self.side_member(&store.dataset, name).await? else {
            return Ok(None);
        };
        let problem = |cause: String| member.location.problem(cause);
        let shape = member.info.shape().map_err(problem)?;
        let count = shape.iter().fold(1_usize, |count, len| count.saturating_mul(*len));
        if count > MAX_COORDINATE_BYTES / size_of::<f64>() {
            return Err(problem(format!(
                "has {count} numbers, which are too many to describe cells"
            )));
        }
        let dims =
            Vec::from_iter(member.dims.iter().zip(shape).map(|(dim, len)| Axis::new(dim, len)));
        let mut own_axes = axes.to_vec();
        own_axes[self.concat_axis].len = store.span.len();
        let mut values = decoded(&member).await?;
        if let Some(longitude) =
            with_bounds(&store.dataset, name).filter(|owner| owner.is_wrapped())
        {
            (values, form) = (turned_with(longitude, &values).await?, None);
        }
        let array = StoredSideArray::new(values, &dims, &own_axes, member.metadata());
        Ok(Some(array.map_err(problem)?.with_form(form)))
    }

    /// Opens such an array. The bounds of a time are decoded as that time is.
    pub(in crate::formats) async fn side_member(
        &self,
        dataset: &Dataset,
        name: &str,
    ) -> Result<Option<(Member, Option<StoredForm>)>> {
        let hierarchy = open_store::hierarchy_at(dataset.top.clone(), &self.options).await?;
        let (group, _) = hierarchy.resolve_group(&self.options.group).await?;
        let names = Vec::from_iter((!name.contains("..")).then(|| name.to_owned()));
        let Some((_, Node::Array(mut info))) = hierarchy.members(&group, Some(names)).await?.pop()
        else {
            return Ok(None);
        };
        let coordinate = with_bounds(dataset, name);
        let time = coordinate.and_then(|owner| Some((owner, owner.access.as_ref().ok()?.1.time?)));
        let mut inherited = Vec::new();
        for (key, value) in time.iter().flat_map(|(coordinate, _)| &coordinate.info.attributes) {
            if ["units", "calendar"].contains(&key.as_str()) && !info.attributes.contains_key(key) {
                info.attributes.insert(key.clone(), value.clone());
                inherited.push(key.clone());
            }
        }
        let mut member = Member::new(&hierarchy, &info, &self.options).await?;
        if let (Some((_, time)), Ok((_, decoding))) = (time, &mut member.access) {
            decoding.time.iter_mut().for_each(|bounds| bounds.style = time.style);
        }
        let form = StoredForm::of(&member).filter(|_| self.options.decode);
        Ok(Some((member, form.map(|form| StoredForm { inherited, ..form }))))
    }
}

/// The coordinate whose bounds have this name.
fn with_bounds<'a>(dataset: &'a Dataset, name: &str) -> Option<&'a Member> {
    dataset.members.iter().find(|member| {
        let mut stated = BOUNDS_ATTRIBUTES.iter().filter_map(|key| member.attributes.get(*key));
        stated.any(|bounds| bounds == name)
    })
}

/// Moves each cell's bounds by as many turns as the option `longitudes` has moved its centre.
async fn turned_with(longitude: &Member, bounds: &ArrayRef) -> Result<ArrayRef> {
    let mut as_stored = longitude.clone();
    as_stored.access.iter_mut().for_each(|(_, decoding)| decoding.least_longitude = None);
    let degrees = |values: &ArrayRef| {
        cast(values, &DataType::Float64).map(|wide| wide.as_primitive::<Float64Type>().clone())
    };
    let (before, after) =
        (degrees(&decoded(&as_stored).await?)?, degrees(&decoded(longitude).await?)?);
    let per_cell = bounds.len().div_ceil(before.len().max(1));
    let shifts = before.values().iter().zip(after.values()).flat_map(|(before, after)| {
        std::iter::repeat_n(((after - before) / 360.0).round() * 360.0, per_cell)
    });
    let ends = degrees(bounds)?;
    let turned = ends.iter().zip(shifts).map(|(end, shift)| Some(end? + shift));
    Ok(Arc::new(turned.collect::<Float64Array>()))
}
