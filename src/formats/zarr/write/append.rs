//! Appends to a store: lengthens it along one dimension.
//!
//! New chunks lie beyond the arrays' shapes, and a chunk that is filled up keeps its old cells, so
//! writing them changes nothing that a reader sees. The shapes then change in one step: that of
//! replacing the consolidated metadata, which xarray and we read first. A store without any gets it
//! for that moment.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{ArrayWriter, is_store};
use crate::formats::dataset::attributes::BOUNDS_ATTRIBUTES;
use crate::formats::dataset::open::{Dataset, Member};
use crate::formats::dataset::{Stores, ZarrOptions};
use crate::formats::json::{read, write};
use crate::formats::zarr::Marker;
use crate::formats::zarr::hierarchy::Hierarchy;
use crate::formats::{EXPORT_VERSION_KEY, Origin};
use crate::grid::{Axis, Grid};
use crate::storage::{CleanupGuard, Location};

pub(crate) struct Appender<'a> {
    dataset: &'a Dataset,
    options: &'a ZarrOptions,
    /// The table's axis that grows.
    pub axis: usize,
    bounds: Vec<StoredBounds>,
    /// The writers that have been handed out.
    writers: Mutex<Vec<ArrayWriter>>,
}

/// The bounds of a coordinate along the dimension that grows. They grow with it, although they are no column.
struct StoredBounds {
    coordinate: String,
    attribute: &'static str,
    array: Member,
}

/// Such bounds, with the writer of their new cells.
pub(crate) struct GrowingBounds {
    pub coordinate: String,
    /// The attribute in which the coordinate names them.
    pub attribute: &'static str,
    pub data_type: DataType,
    pub writer: ArrayWriter,
}

async fn bounds_along(stores: &Stores, dataset: &Dataset, dim: &str) -> Result<Vec<StoredBounds>> {
    let mut found = Vec::new();
    for coordinate in dataset.members.iter().filter(|member| member.dims == [dim]) {
        for attribute in BOUNDS_ATTRIBUTES {
            let name = coordinate.attributes.get(attribute).and_then(Value::as_str);
            let is_new = |name: &&str| {
                dataset.member(name).is_none()
                    && found.iter().all(|known: &StoredBounds| known.array.name != *name)
            };
            if let Some(name) = name.filter(is_new)
                && let Some((array, _)) = stores.side_member(dataset, name).await?
                && matches!(&array.dims[..], [first, _] if first == dim)
            {
                found.push(StoredBounds { coordinate: coordinate.name.clone(), attribute, array });
            }
        }
    }
    Ok(found)
}

/// A column of the table.
pub(crate) struct GrowingArray {
    pub name: String,
    /// The table's axes that it has.
    pub axes: Vec<usize>,
    /// The writer; `None` if the array lacks the dimension that grows, and so stays as it is.
    pub writer: Option<ArrayWriter>,
}

fn is_stored(dataset: &Dataset, dim: &String) -> bool {
    dataset.members.iter().any(|member| member.info.dims().contains(dim))
}

/// The axis that grows: that of `append_dim`, or the first.
fn axis_of(dataset: &Dataset, options: &ZarrOptions) -> Result<usize, String> {
    let Some(name) = &options.append_dim else { return Ok(0) };
    let names: Vec<_> = dataset.dims.iter().map(|dim| dim.name.as_str()).collect();
    let unknown = || format!("append_dim '{name}' is none of its dimensions, {}", names.join(", "));
    names.iter().position(|dim| dim == name).ok_or_else(unknown)
}

impl<'a> Appender<'a> {
    /// Prepares an append. Fails unless the grid is of one store, and not of a group within one.
    pub async fn new(grid: &'a Grid) -> Result<Self> {
        let refuse = |cause: &str| {
            crate::errors::problem(grid.source().name(), format!("cannot be appended to: {cause}"))
        };
        let Some(Origin::Zarr(stores)) = Origin::of(grid) else {
            return Err(refuse("it is no Zarr store"));
        };
        let [store] = &stores.stores[..] else {
            return Err(refuse("the table has several stores. Make one of the last store alone"));
        };
        let (dataset, options) = (&store.dataset, &stores.options);
        let is_nested = match dataset.location.parent() {
            Some(parent) => is_store(&parent).await.unwrap_or(false),
            None => false,
        };
        match () {
            () if let Some(container) =
                dataset.members.iter().find_map(|member| member.location.container()) =>
            {
                Err(refuse(&format!("it is {}, which can only be read", container.kind())))
            }
            () if options.longitudes.is_some() || options.filename => {
                Err(refuse("the table has the option longitudes or filename"))
            }
            () if options.concat_dim.as_ref().is_some_and(|name| !is_stored(dataset, name)) => {
                Err(refuse("the store does not have the dimension that concat_dim adds"))
            }
            () if dataset.dims.is_empty() => Err(refuse("it has no dimension")),
            () if is_nested || !options.group.trim_matches('/').is_empty() => {
                Err(refuse("the table is only a part of its store"))
            }
            () => {
                let axis = axis_of(dataset, options).map_err(|cause| refuse(&cause))?;
                let bounds = bounds_along(stores, dataset, &dataset.dims[axis].name).await?;
                Ok(Self { dataset, options, axis, bounds, writers: Mutex::default() })
            }
        }
    }

    pub fn root(&self) -> &Location {
        &self.dataset.location
    }

    /// Whether latticeql has made the store.
    pub fn is_export(&self) -> bool {
        self.dataset.attributes.contains_key(EXPORT_VERSION_KEY)
    }

    /// The columns' arrays and their bounds.
    fn members(&self) -> impl Iterator<Item = &Member> {
        self.dataset.members.iter().chain(self.bounds.iter().map(|bounds| &bounds.array))
    }

    fn dim(&self) -> &Axis {
        &self.dataset.dims[self.axis]
    }

    fn growing_dim(&self, member: &Member) -> Option<usize> {
        member.dims.iter().position(|dim| *dim == self.dim().name)
    }

    fn is_version_2(&self) -> bool {
        self.dataset.members.iter().any(|member| member.info.is_version_2())
    }

    fn is_group(&self) -> bool {
        self.dataset.members.iter().all(|member| !member.info.path.is_empty())
    }

    /// Fails unless every array along the dimension is a column or the bounds of one. All must grow, also in the groups below,
    /// which inherit it.
    async fn check_others(&self) -> Result<()> {
        let location = &self.dataset.location;
        let store = Hierarchy::open(location.clone(), self.options.consolidated).await?;
        let arrays = store.arrays_below("").await?;
        let is_column = |path: &str| self.members().any(|member| member.info.path == path);
        match arrays
            .iter()
            .find(|array| !is_column(&array.path) && array.dims().contains(&self.dim().name))
        {
            Some(array) => Err(location.problem(format!(
                "its array '{}' would have to grow too, but is no column of the table{}",
                array.path,
                if array.path.contains('/') {
                    ""
                } else {
                    ". Name it in the table's option variables, beside the others"
                }
            ))),
            None => Ok(()),
        }
    }

    /// The columns and their bounds, with writers for `added` more positions.
    pub async fn arrays(&self, added: usize) -> Result<(Vec<GrowingArray>, Vec<GrowingBounds>)> {
        let Dataset { dims, members, location, .. } = self.dataset;
        if self.is_group() {
            self.check_others().await?;
        }
        let was_interrupted = matches!(
            Marker::read(location).await?,
            Some(Marker::Shapes | Marker::ShapesBehindTemporary)
        );
        if was_interrupted && !self.options.consolidated {
            return Err(location
                .problem("an append was interrupted. Repeat it without consolidated => false"));
        }
        let (mut arrays, mut all_bounds) = (Vec::new(), Vec::new());
        for member in members {
            let pairs = dims.iter().enumerate().filter_map(|(axis, table_dim)| {
                Some((axis, member.dims.iter().position(|dim| *dim == table_dim.name)?))
            });
            let (axes, array_dims) = pairs.unzip();
            let writer = self.writer(member, array_dims, added, was_interrupted).await?;
            arrays.push(GrowingArray { name: member.name.clone(), axes, writer });
        }
        for StoredBounds { coordinate, attribute, array } in &self.bounds {
            let writer = self.writer(array, vec![0, 1], added, was_interrupted).await?;
            let (coordinate, data_type) = (coordinate.clone(), array.data_type());
            all_bounds.extend(writer.map(|writer| GrowingBounds {
                coordinate,
                attribute,
                data_type,
                writer,
            }));
        }
        Ok((arrays, all_bounds))
    }

    /// An array's writer, for its dimensions in this order. `None` if it lacks the one that grows.
    async fn writer(
        &self,
        member: &Member,
        dims: Vec<usize>,
        added: usize,
        was_interrupted: bool,
    ) -> Result<Option<ArrayWriter>> {
        let mut array =
            member.array_with(Clone::clone).map_err(|cause| member.location.problem(cause))?;
        let Some(dim) = self.growing_dim(member) else { return Ok(None) };
        self.check_can_grow(member, was_interrupted).await?;
        let existing = array.shape[dim];
        array.shape[dim] += added;
        let writer = ArrayWriter::new(array, dims, Some((dim, existing)));
        self.writers.lock().push(writer.clone());
        Ok(Some(writer))
    }

    async fn check_can_grow(&self, member: &Member, was_interrupted: bool) -> Result<()> {
        let written = member.info.written_dims().unwrap_or_default();
        let document = read(&member.array_document()).await?.unwrap_or_default();
        let checked = match &member.access {
            _ if written.iter().filter(|name| **name == self.dim().name).count() > 1 => {
                Err("it has that dimension twice, and so cannot grow".to_owned())
            }
            _ if member.info.is_folded => Err("it holds text as letters, and so cannot grow".to_owned()),
            Ok((_, decoding)) if decoding.content.is_some() => Err("it holds records or encoded text, and so cannot grow".to_owned()),
            _ if !was_interrupted && document["shape"] != *member.info.field("shape") => Err(
                "the store's consolidated metadata is stale: this array has another shape. Consolidate it again".to_owned(),
            ),
            Ok((chunking, _)) => chunking.pipeline.check_writable(),
            Err(cause) => Err(cause.clone()),
        };
        checked.map_err(|cause| member.location.problem(cause))
    }

    /// Runs the writing of the new chunks, and then makes them part of the store. Meanwhile a marker
    /// tells readers why chunks change.
    pub async fn grow(&self, added: usize, chunks: impl Future<Output = Result<()>>) -> Result<()> {
        let (root, earlier) = (self.root(), Marker::read(self.root()).await?);
        let was_interrupted =
            matches!(earlier, Some(Marker::Shapes | Marker::ShapesBehindTemporary));
        let (store, writers) = (root.clone(), std::mem::take(&mut *self.writers.lock()));
        let undo = CleanupGuard::new(async move {
            // Some arrays may have their new shapes already, and then the cells are theirs.
            if was_interrupted {
                return Ok(());
            }
            let undone = try_join_all(writers.iter().map(ArrayWriter::undo)).await;
            Marker::remove(&store).await.and(undone.map(drop))
        });
        if !was_interrupted {
            Marker::Chunks(self.dim().name.clone()).put(root).await?;
        }
        undo.run_if_failed(chunks.await).await?;
        self.commit(added, earlier == Some(Marker::ShapesBehindTemporary)).await
    }

    async fn commit(&self, added: usize, was_temporary: bool) -> Result<()> {
        let (root, is_version_2) = (self.root(), self.is_version_2());
        let growing =
            || self.members().filter_map(|member| Some((member, self.growing_dim(member)?)));
        let len = json!(self.dim().len + added);
        let consolidated = root.child(if is_version_2 { ".zmetadata" } else { "zarr.json" });
        let is_group = self.is_group();
        let mut document =
            read(&consolidated).await?.unwrap_or_else(|| json!({"zarr_consolidated_format": 1}));
        let pointer = if is_version_2 { "/metadata" } else { "/consolidated_metadata/metadata" };
        let is_missing = document.pointer(pointer).is_none();
        let is_temporary = is_missing || was_temporary;
        if is_group {
            let marker = if is_temporary { Marker::ShapesBehindTemporary } else { Marker::Shapes };
            marker.put(root).await?;
            if is_missing {
                self.consolidate(&mut document).await?;
                write(&consolidated, &document).await?;
            }
        }
        for (member, dim) in growing() {
            let location = member.array_document();
            let mut array_document =
                read(&location).await?.ok_or_else(|| location.changed_error())?;
            *array_document
                .pointer_mut(&format!("/shape/{dim}"))
                .ok_or_else(|| location.changed_error())? = len.clone();
            write(&location, &array_document).await?;
            let key = if is_version_2 {
                crate::formats::zarr::hierarchy::join_path(&member.info.path, ".zarray")
            } else {
                member.info.path.clone()
            };
            document
                .pointer_mut(pointer)
                .and_then(Value::as_object_mut)
                .map(|documents| documents.insert(key, array_document));
        }
        match (is_temporary, is_version_2) {
            (false, _) => write(&consolidated, &document).await?,
            (true, true) => consolidated.remove().await?,
            (true, false) if is_group => {
                document.as_object_mut().map(|root| root.shift_remove("consolidated_metadata"));
                write(&consolidated, &document).await?;
            }
            (true, false) => {}
        }
        Marker::remove(root).await
    }

    /// Adds the documents of all arrays and groups, as they are now.
    async fn consolidate(&self, document: &mut Value) -> Result<()> {
        let store = Hierarchy::open(self.root().clone(), false).await?;
        let mut documents = store.documents_below("").await?;
        if self.is_version_2() {
            documents.extend(store.documents_of("").await?);
            document["metadata"] = documents.into();
        } else {
            document["consolidated_metadata"] =
                json!({"kind": "inline", "must_understand": false, "metadata": documents});
        }
        Ok(())
    }
}
