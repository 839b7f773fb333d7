//! Finds the arrays of a store, through consolidated metadata or by listing.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::Result;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use serde_json::Value;

use super::json::{self, Object};
use super::marker::Marker;
use super::metadata::ArrayInfo;
use crate::errors::message;
use crate::formats::references::Manifest;
use crate::storage::{CONCURRENT_REQUESTS, FileRange, Location, Version};

/// Groups nested deeper than this are taken for a loop of links.
const MAX_DEPTH: usize = 32;

/// A file that was read to open a table, and its version then (`None`: absent). If a version differs later,
/// the table is opened again.
pub(crate) type FileVersion = (Location, Option<Version>);

#[derive(Debug)]
pub(crate) enum Node {
    Array(ArrayInfo),
    Group(Object),
}

/// A store, for as long as its metadata is being read.
pub(crate) struct Hierarchy {
    pub root: Location,
    pub is_version_2: bool,
    /// The consolidated metadata. Version 2: each document by its key. Version 3: each node's document by
    /// its path.
    consolidated: Option<Object>,
    /// `zarr.json`; or the `.zmetadata` of references.
    root_document: Option<Value>,
    pub file_versions: Arc<Mutex<Vec<FileVersion>>>,
}

pub(crate) fn join_path(path: &str, name: &str) -> String {
    if path.is_empty() { name.to_owned() } else { format!("{path}/{name}") }
}

fn is_chunk_folder(path: &str) -> bool {
    path.rsplit('/').next() == Some("c")
}

impl Hierarchy {
    /// Opens the store in a folder, which may be in a container.
    pub async fn open(location: Location, use_consolidated: bool) -> Result<Self> {
        let file = location
            .container()
            .map(|container| (container.file().0.clone(), Some(container.file().1.clone())));
        let (root, file_versions) = (location.clone(), Arc::new(Mutex::new(Vec::from_iter(file))));
        let mut store = Self {
            root,
            is_version_2: true,
            consolidated: None,
            root_document: None,
            file_versions,
        };

        // A bucket that may not be listed denies what it does not have, so one failure proves nothing.
        let keys = ["zarr.json", if use_consolidated { ".zmetadata" } else { ".zgroup" }];
        let mut found = join_all(keys.map(|key| store.fetch(key))).await.into_iter();
        let mut failure = None;
        match found.next() {
            Some(Ok(Some(document))) => {
                let consolidated = document["consolidated_metadata"]["metadata"].as_object();
                store.consolidated = consolidated.filter(|_| use_consolidated).cloned();
                (store.is_version_2, store.root_document) = (false, Some(document));
                return Ok(store);
            }
            Some(Err(error)) => failure = Some(error),
            _ => {}
        }
        match found.next() {
            Some(Ok(Some(document))) if Manifest::is_parquet_references(&document) => {
                return Ok(Self { root_document: Some(document), ..store });
            }
            Some(Ok(Some(document))) => {
                store.consolidated = document["metadata"].as_object().cloned()
            }
            Some(Err(error)) => failure = failure.or(Some(error)),
            _ => {}
        }
        match (store.node("").await, failure) {
            (Ok(Some(_)), _) => Ok(store),
            _ if let Some(advice) = Marker::advice(&location).await => {
                Err(location.problem(advice))
            }
            (_, Some(error)) | (Err(error), None) => Err(error),
            (Ok(None), None) if location.local_path().is_some_and(|path| !path.exists()) => {
                Err(location.problem("no such store"))
            }
            (Ok(None), None) => {
                Err(location
                    .problem("this is no Zarr store: it has no zarr.json, .zgroup or .zarray"))
            }
        }
    }

    /// If the folder holds references and no chunks, returns its `.zmetadata` with that file's location and
    /// version.
    pub fn list_of_references(&self) -> Option<(&Value, (Location, Version))> {
        let document = self.root_document.as_ref().filter(|_| self.is_version_2)?;
        let (file, version) = self.file_versions.lock().last()?.clone();
        Some((document, (file, version?)))
    }

    /// Records the version of a document, unless it is in a container, whose file stands for all its
    /// documents.
    fn record_version(&self, document: &Location, version: Option<Version>) {
        self.file_versions
            .lock()
            .extend(document.container().is_none().then(|| (document.clone(), version)));
    }

    async fn fetch(&self, key: &str) -> Result<Option<Value>> {
        let location = self.root.child(key);
        let Some((bytes, version)) =
            location.read(&FileRange::Whole { limit: json::MAX_BYTES }).await?
        else {
            if key.ends_with(".zattrs") {
                self.record_version(&location, None);
            }
            return Ok(None);
        };
        self.record_version(&location, Some(version));
        let document = json::parse(&bytes).map_err(|cause| location.problem(cause))?;
        if document.is_object() {
            Ok(Some(document))
        } else {
            Err(location.problem("is not a JSON object"))
        }
    }

    async fn document(&self, path: &str, name: &str) -> Result<Option<Value>> {
        match &self.consolidated {
            _ if path.is_empty() && !self.is_version_2 => Ok(self.root_document.clone()),
            Some(documents) if self.is_version_2 => {
                Ok(documents.get(&join_path(path, name)).cloned())
            }
            Some(documents) => Ok(documents.get(path).cloned()),
            None => self.fetch(&join_path(path, name)).await,
        }
    }

    /// The file that an array's description was taken from.
    pub fn metadata_version_of(&self, array: &ArrayInfo) -> Option<FileVersion> {
        let document = self.root.child(&self.key_of(array));
        let file =
            document.container().map_or(&document, |container| container.file().0).identity();
        self.file_versions.lock().iter().find(|(location, _)| location.identity() == file).cloned()
    }

    fn key_of(&self, array: &ArrayInfo) -> String {
        match (self.consolidated.is_some(), self.is_version_2) {
            (true, true) => ".zmetadata".to_owned(),
            (true, false) => "zarr.json".to_owned(),
            (false, true) => join_path(&array.path, ".zarray"),
            (false, false) => join_path(&array.path, "zarr.json"),
        }
    }

    pub async fn node(&self, path: &str) -> Result<Option<Node>> {
        let object =
            |value: Option<&Value>| value.and_then(Value::as_object).cloned().unwrap_or_default();
        let array =
            |document, attributes| Node::Array(ArrayInfo::new(path, Ok(document), attributes));
        if !self.is_version_2 {
            let Some(document) = self.document(path, "zarr.json").await? else { return Ok(None) };
            let attributes = object(document.get("attributes"));
            return Ok(Some(if document["node_type"] == "group" {
                Node::Group(attributes)
            } else {
                array(document, attributes)
            }));
        }
        let document = match self.document(path, ".zarray").await {
            Ok(Some(document)) => Some(document),
            absent => match self.document(path, ".zgroup").await {
                Ok(Some(_)) => None,
                group => return absent.and(group).map(|_| None),
            },
        };
        let attributes = object(self.document(path, ".zattrs").await?.as_ref());
        Ok(Some(match document {
            Some(document) => array(document, attributes),
            None => Node::Group(attributes),
        }))
    }

    async fn names_in(&self, group: &str) -> Result<Vec<String>> {
        let mut names: Vec<_> = if let Some(documents) = &self.consolidated {
            let prefix = join_path(group, "");
            let below = documents.keys().filter_map(|key| key.strip_prefix(&prefix));
            let folders = below.filter_map(|key| {
                key.split_once('/').map(|(name, _)| name).or((!self.is_version_2).then_some(key))
            });
            folders.map(str::to_owned).collect()
        } else {
            let folder = self.root.child(group);
            let entries = folder.entries().await.and_then(|entries| match entries.is_empty() {
                true => Err(folder.problem("the listing is empty")),
                false => Ok(entries),
            });
            let entries = entries.map_err(|error| {
                self.root.problem(format!(
                    "cannot list the arrays. Consolidate the store's metadata, or name them with variables => [..] ({})",
                    message(&error)
                ))
            })?;
            entries.into_iter().filter(|entry| entry.is_folder).map(|entry| entry.name).collect()
        };
        names.retain(|name| !name.is_empty() && name != "." && name != "..");
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The members of a group, by name. One whose metadata is unreadable counts as a broken array.
    pub async fn members(
        &self,
        group: &str,
        names: Option<Vec<String>>,
    ) -> Result<Vec<(String, Node)>> {
        let names = if let Some(names) = names { names } else { self.names_in(group).await? };
        let member = |name: String| async move {
            let path = join_path(group, &name);
            let node = match self.node(&path).await {
                // Without this array the table might have other dimensions or labels.
                Err(error)
                    if (self.root.is_remote() || self.root.container().is_some())
                        && !message(&error).contains("JSON") =>
                {
                    return Err(error);
                }
                Err(error) => {
                    Some(Node::Array(ArrayInfo::new(&path, Err(message(&error)), Object::new())))
                }
                Ok(node) => node,
            };
            Ok(node.map(|node| (path, node)))
        };
        let members: Vec<_> =
            stream::iter(names).map(member).buffered(CONCURRENT_REQUESTS).try_collect().await?;
        Ok(members.into_iter().flatten().collect())
    }

    /// Every array in a group and in the groups below it.
    pub fn arrays_below<'a>(&'a self, group: &'a str) -> BoxFuture<'a, Result<Vec<ArrayInfo>>> {
        async move {
            if group.matches('/').count() > MAX_DEPTH {
                return Err(self
                    .root
                    .problem(format!("its groups are nested more than {MAX_DEPTH} deep")));
            }
            let mut arrays = Vec::new();
            let names = self.names_in(group).await?;
            let mut nodes: HashMap<_, _> =
                self.members(group, Some(names.clone())).await?.into_iter().collect();
            for path in names.iter().map(|name| join_path(group, name)) {
                match nodes.remove(&path) {
                    Some(Node::Array(array)) => arrays.push(array),
                    Some(Node::Group(_)) => arrays.extend(self.arrays_below(&path).await?),
                    // Early writers left groups without metadata. Chunks hold no arrays.
                    None if !is_chunk_folder(&path) => {
                        arrays.extend(self.arrays_below(&path).await.unwrap_or_default())
                    }
                    None => {}
                }
            }
            Ok(arrays)
        }
        .boxed()
    }

    /// The documents of all nodes below a group, by the keys that consolidated metadata gives them.
    pub fn documents_below<'a>(&'a self, group: &'a str) -> BoxFuture<'a, Result<Object>> {
        async move {
            let mut documents = Object::new();
            for (path, node) in self.members(group, None).await? {
                documents.extend(self.documents_of(&path).await?);
                if matches!(node, Node::Group(_)) && path.matches('/').count() < MAX_DEPTH {
                    documents.extend(self.documents_below(&path).await?);
                }
            }
            Ok(documents)
        }
        .boxed()
    }

    pub async fn documents_of(&self, path: &str) -> Result<Object> {
        let names: &[_] =
            if self.is_version_2 { &[".zarray", ".zgroup", ".zattrs"] } else { &["zarr.json"] };
        let mut documents = Object::new();
        for name in names {
            let key = if self.is_version_2 { join_path(path, name) } else { path.to_owned() };
            documents.extend(self.document(path, name).await?.map(|document| (key, document)));
        }
        Ok(documents)
    }

    /// The node that the option `group` names.
    pub async fn resolve_group(&self, group: &str) -> Result<(String, Node)> {
        let path = group
            .split('/')
            .filter(|part| !part.is_empty() && *part != ".")
            .collect::<Vec<_>>()
            .join("/");
        let node = self.node(&path).await?.ok_or_else(|| {
            self.root.problem(format!("has no group '{path}'. list_arrays lists what it has"))
        })?;
        Ok((path, node))
    }
}
