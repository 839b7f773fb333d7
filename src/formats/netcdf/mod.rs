//! NetCDF and HDF5 files, shown as Zarr stores of version 2, so that the Zarr reader serves them too.
//!
//! [`classic`] and [`hdf5`] describe each [`variable`]. A key such as `tas/0.2.1` then gives that chunk's
//! elements, with the file's filters undone: they may differ from chunk to chunk, as Zarr's cannot.

mod classic;
mod classic_header;
mod contiguous;
mod default_fill;
mod hdf5;
mod variable;
mod write;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use self::variable::Variable;
pub(crate) use self::variable::{FILTERS_FIELD, MISSING_FIELD, PROBLEM_FIELD, UNLABELLED_FIELD};
pub(crate) use self::write::NewNetcdf;
use super::json::Object;
use super::signature::Signature;
use crate::storage::{Container, FileRange, FolderEntry, Location, PagedFile, Version};

pub(crate) const KIND: &str = "a NetCDF or HDF5 file";

/// Whether a file's name has an extension of NetCDF or HDF5.
pub(crate) fn has_netcdf_extension(name: &str) -> bool {
    const ENDINGS: [&str; 9] = ["nc", "nc3", "nc4", "netcdf", "cdf", "h5", "hdf5", "he5", "hdf"];
    let name = crate::storage::redact(name).to_lowercase();
    name.rsplit_once('.').is_some_and(|(_, ending)| ENDINGS.contains(&ending))
}

#[derive(Debug, Default)]
struct Group {
    variables: BTreeMap<String, Arc<Variable>>,
    groups: BTreeMap<String, InnerGroup>,
    /// The dimensions that those groups inherit.
    scope: hdf5::DimensionScope,
}

/// A group whose members have not been read yet.
#[derive(Debug)]
struct InnerGroup {
    address: u64,
    attributes: Object,
}

#[derive(Debug)]
pub(crate) struct NetcdfFile {
    file: Location,
    version: Version,
    attributes: Object,
    root: Arc<Group>,
    /// The groups below the root, by path. A group is read when something in it is first asked for.
    groups: Mutex<HashMap<String, Arc<OnceCell<Arc<Group>>>>>,
}

enum Node {
    Group(Object),
    Variable(Arc<Variable>),
}

impl NetcdfFile {
    pub async fn open(file: Location, version: Version, signature: Signature) -> Result<Self> {
        let read = if signature == Signature::Classic { classic::read } else { hdf5::read_root };
        let (attributes, root) = PagedFile::parse((&file, &version), read).await?;
        Ok(Self { file, version, attributes, root: Arc::new(root), groups: Mutex::default() })
    }

    async fn group(&self, path: &str) -> Result<Option<Arc<Group>>> {
        let (mut group, mut end) = (self.root.clone(), 0);
        for name in path.split('/').filter(|_| !path.is_empty()) {
            let Some(&InnerGroup { address, .. }) = group.groups.get(name) else { return Ok(None) };
            end += name.len() + 1;
            let (path, outer) = (path[..end - 1].to_owned(), group.scope.clone());
            let slot = self.groups.lock().entry(path.clone()).or_default().clone();
            let read = move |pages| {
                let group = hdf5::read_group(pages, address, outer);
                group.map(Arc::new).map_err(|cause| format!("group '{path}': {cause}"))
            };
            group = slot.get_or_try_init(|| PagedFile::parse(self.file(), read)).await?.clone();
        }
        Ok(Some(group))
    }

    async fn node(&self, path: &str) -> Result<Option<Node>> {
        if path.is_empty() {
            return Ok(Some(Node::Group(self.attributes.clone())));
        }
        let (parent, name) = split(path);
        let Some(parent) = self.group(parent).await? else { return Ok(None) };
        let variable = parent.variables.get(name).cloned().map(Node::Variable);
        Ok(variable
            .or_else(|| parent.groups.get(name).map(|group| Node::Group(group.attributes.clone()))))
    }
}

/// The folder of a key, and its name in that.
fn split(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}

impl Node {
    fn document(&self, name: &str) -> Option<Bytes> {
        let document: Value = match (self, name) {
            (Self::Group(_), ".zgroup") => json!({"zarr_format": 2}),
            (Self::Group(attributes), ".zattrs") => attributes.clone().into(),
            (Self::Variable(variable), ".zarray") => variable.document(),
            (Self::Variable(variable), ".zattrs") => variable.attributes.clone().into(),
            _ => return None,
        };
        Some(document.to_string().into())
    }
}

#[async_trait]
impl Container for NetcdfFile {
    fn file(&self) -> (&Location, &Version) {
        (&self.file, &self.version)
    }

    fn kind(&self) -> &'static str {
        KIND
    }

    async fn version(&self, _: &Location, key: &str) -> Result<Option<Version>> {
        let (path, name) = split(key);
        let Some(node) = self.node(path).await? else { return Ok(None) };
        let size = match (node.document(name), &node) {
            (None, Node::Variable(variable)) => variable.stored_size(self.file(), name).await?,
            (document, _) => document.map(|bytes| bytes.len() as u64),
        };
        Ok(size.map(|size| self.version.of_part(size)))
    }

    async fn read(
        &self,
        location: &Location,
        key: &str,
        _: &FileRange,
    ) -> Result<Option<(Bytes, Version)>> {
        let (path, name) = split(key);
        let Some(node) = self.node(path).await? else { return Ok(None) };
        let found = match (node.document(name), &node) {
            (None, Node::Variable(variable)) => variable.chunk(self.file(), location, name).await?,
            (document, _) => document.map(|bytes| (bytes.len() as u64, bytes)),
        };
        Ok(found.map(|(size, bytes)| (bytes, self.version.of_part(size))))
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        let Some(group) = self.group(folder).await? else { return Ok(Vec::new()) };
        let names = group.variables.keys().chain(group.groups.keys());
        let folders = names.map(|name| FolderEntry { name: name.clone(), is_folder: true });
        Ok(folders.chain([FolderEntry { name: ".zgroup".to_owned(), is_folder: false }]).collect())
    }
}
