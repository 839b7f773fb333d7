//! Lengthens a store along its first dimension.
//!
//! New chunks lie beyond the arrays' shapes, and a chunk that is filled up keeps its old cells, so
//! writing them changes nothing that a reader sees. The shapes then change in one step: that of
//! replacing the consolidated metadata, which xarray and we read first. A store without any gets it
//! for that moment.

use std::any::Any;

use datafusion::common::Result;
use serde_json::{Value, json};

use super::ArrayWriter;
use super::lock::PENDING_KEY;
use crate::formats::storage::{Part, Place};
use crate::formats::zarr::cf::Decoding;
use crate::formats::zarr::dataset::{Dataset, Member};
use crate::formats::zarr::json::{self, Object};
use crate::formats::zarr::reader::Stores;
use crate::formats::zarr::{MAX_METADATA_BYTES, ZarrOptions};
use crate::grid::Grid;

/// What the marker holds when the consolidated metadata is only there for the append.
const TEMPORARY: &str = "temporary";

pub(crate) struct Extension<'a> {
    dataset: &'a Dataset,
    options: &'a ZarrOptions,
}

/// A column of the table.
pub(crate) struct GrowingArray {
    pub name: String,
    /// The table's axes that it has.
    pub axes: Vec<usize>,
    /// `None` if it lacks the first dimension, and so stays as it is.
    pub writer: Option<ArrayWriter>,
}

async fn read(place: &Place) -> Result<Option<Value>> {
    let bytes = place.read(&Part::Whole { limit: MAX_METADATA_BYTES }).await?;
    bytes.map(|(bytes, _)| json::parse(&bytes).map_err(|cause| place.problem(cause))).transpose()
}

async fn write(place: &Place, document: &Value) -> Result<()> {
    place.put(format!("{document:#}").into()).await
}

impl<'a> Extension<'a> {
    /// Fails unless the grid is all of one store.
    pub fn new(grid: &'a Grid) -> Result<Self> {
        let refuse = |cause: &str| {
            crate::formats::problem(grid.source().name(), format!("cannot be appended to: {cause}"))
        };
        let stores: &Stores = (grid.source().as_ref() as &dyn Any)
            .downcast_ref()
            .ok_or_else(|| refuse("it is no Zarr store"))?;
        let [store] = &stores.stores[..] else {
            return Err(refuse("the table has several stores. Make one of the last store alone"));
        };
        let (dataset, options) = (&store.dataset, &stores.options);
        let is_nested =
            dataset.place.local_path().and_then(|path| path.parent()).is_some_and(|parent| {
                [".zgroup", "zarr.json"].iter().any(|key| parent.join(key).exists())
            });
        match () {
            () if dataset.members.iter().any(|member| member.place.is_in_archive()) => {
                Err(refuse("it is a zip archive"))
            }
            () if dataset.dims.is_empty() => Err(refuse("it has no dimension")),
            () if options.variables.is_some()
                || is_nested
                || !options.group.trim_matches('/').is_empty() =>
            {
                Err(refuse("the table is only a part of its store"))
            }
            () => Ok(Self { dataset, options }),
        }
    }

    pub fn root(&self) -> &Place {
        &self.dataset.place
    }

    fn first_dim(&self, member: &Member) -> Option<usize> {
        member.dims.iter().position(|dim| *dim == self.dataset.dims[0].name)
    }

    fn is_version_2(&self) -> bool {
        self.dataset.members.iter().any(|member| member.info.is_version_2())
    }

    fn own_document(&self, member: &Member) -> Place {
        member.place.child(if self.is_version_2() { ".zarray" } else { "zarr.json" })
    }

    /// The columns, with writers for `added` more positions.
    pub async fn arrays(&self, added: usize) -> Result<Vec<GrowingArray>> {
        let Dataset { dims, members, left_out, place, .. } = self.dataset;
        if let Some(array) = left_out.iter().find(|array| array.dims().contains(&dims[0].name)) {
            return Err(place.problem(format!(
                "its array '{}' would have to grow too, but is no column of the table",
                array.name()
            )));
        }
        let was_interrupted = place.child(PENDING_KEY).version().await?.is_some();
        let mut arrays = Vec::new();
        for member in members {
            let of_member = |cause| member.place.problem(cause);
            let mut array = member.array_with(Clone::clone).map_err(of_member)?;
            let pairs = dims.iter().enumerate().filter_map(|(axis, own)| {
                Some((axis, member.dims.iter().position(|dim| *dim == own.name)?))
            });
            let (axes, own_dims) = pairs.unzip();
            let mut writer = None;
            if let Some(dim) = self.first_dim(member) {
                let written = member.info.written_names().unwrap_or_default();
                let is_square = written.iter().filter(|name| **name == dims[0].name).count() > 1;
                if member.info.is_folded || is_square {
                    let kind = if is_square {
                        "has its first dimension twice"
                    } else {
                        "holds text as letters"
                    };
                    return Err(of_member(format!("it {kind}, and so cannot grow")));
                }
                let own = read(&self.own_document(member)).await?.unwrap_or_default();
                if !was_interrupted && own["shape"] != *member.info.field("shape") {
                    return Err(of_member("the store's consolidated metadata is stale: this array has another shape. Consolidate it again".to_owned()));
                }
                if was_interrupted && !self.options.consolidated {
                    return Err(place.problem(
                        "an append was interrupted. Repeat it without consolidated => false",
                    ));
                }
                array.chunking.pipeline.check_writable().map_err(of_member)?;
                let existing =
                    (array.shape[dim], array.with_decoding(Decoding::none(array.decoding.element)));
                array.shape[dim] += added;
                writer = Some(ArrayWriter::new(array, own_dims, Some(existing)));
            }
            arrays.push(GrowingArray { name: member.name.clone(), axes, writer });
        }
        Ok(arrays)
    }

    /// Makes the new positions part of the store.
    pub async fn commit(&self, added: usize) -> Result<()> {
        let (root, is_version_2) = (self.root(), self.is_version_2());
        let growing = || {
            self.dataset.members.iter().filter_map(|member| Some((member, self.first_dim(member)?)))
        };
        let len = json!(self.dataset.dims[0].len + added);
        let (marker, summary) = (
            root.child(PENDING_KEY),
            root.child(if is_version_2 { ".zmetadata" } else { "zarr.json" }),
        );
        let is_group = growing().all(|(member, _)| !member.info.path.is_empty());
        let mut document =
            read(&summary).await?.unwrap_or_else(|| json!({"zarr_consolidated_format": 1}));
        let pointer = if is_version_2 { "/metadata" } else { "/consolidated_metadata/metadata" };
        let is_missing = document.pointer(pointer).is_none();
        let marked = marker.read(&Part::Whole { limit: 64 }).await?;
        let is_temporary = is_missing || marked.is_some_and(|(text, _)| text == TEMPORARY);
        if is_group {
            marker.put(if is_temporary { TEMPORARY } else { "append" }.into()).await?;
            if is_missing {
                self.consolidate(&mut document).await?;
                write(&summary, &document).await?;
            }
        }
        for (member, dim) in growing() {
            let place = self.own_document(member);
            let mut own = read(&place).await?.ok_or_else(|| place.changed())?;
            *own.pointer_mut(&format!("/shape/{dim}")).ok_or_else(|| place.changed())? =
                len.clone();
            write(&place, &own).await?;
            let key = if is_version_2 {
                crate::formats::zarr::hierarchy::join(&member.info.path, ".zarray")
            } else {
                member.info.path.clone()
            };
            document
                .pointer_mut(pointer)
                .and_then(Value::as_object_mut)
                .map(|all| all.insert(key, own));
        }
        match (is_temporary, is_version_2) {
            (false, _) => write(&summary, &document).await?,
            (true, true) => summary.remove().await?,
            (true, false) if is_group => {
                document.as_object_mut().map(|root| root.shift_remove("consolidated_metadata"));
                write(&summary, &document).await?;
            }
            (true, false) => {}
        }
        marker.remove().await
    }

    /// Adds the documents of the group's arrays, as they are now.
    async fn consolidate(&self, document: &mut Value) -> Result<()> {
        let mut all = Object::new();
        for array in
            self.dataset.members.iter().map(|member| &member.info).chain(&self.dataset.left_out)
        {
            let own = array.document.clone().map_err(|cause| self.root().problem(cause))?;
            match self.is_version_2() {
                true => all.extend([
                    (format!("{}/.zarray", array.path), own),
                    (format!("{}/.zattrs", array.path), array.attributes.clone().into()),
                ]),
                false => all.extend([(array.path.clone(), own)]),
            }
        }
        if self.is_version_2() {
            all.extend([
                (".zgroup".to_owned(), json!({"zarr_format": 2})),
                (".zattrs".to_owned(), self.dataset.attributes.clone().into()),
            ]);
            document["metadata"] = all.into();
        } else {
            document["consolidated_metadata"] =
                json!({"kind": "inline", "must_understand": false, "metadata": all});
        }
        Ok(())
    }
}
