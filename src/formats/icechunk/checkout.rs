//! One snapshot of a repository, as a container whose keys are those of a Zarr store.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use icechunk_format::manifest::{Checksum, ChunkPayload};
use icechunk_format::snapshot::{NodeData, NodeSnapshot};
use icechunk_format::{IcechunkResult, SnapshotId};

use super::file::{MetadataFile, guarded};
use super::manifests::Manifests;
use super::repository::{Repository, Revision};
use super::virtual_chunks::{VirtualFiles, check_unchanged};
use crate::errors::message;
use crate::formats::references::{ExternalChunk, read_inline};
use crate::formats::zarr::hierarchy::join_path;
use crate::storage::{
    Container, FileRange, FolderEntry, Location, Storage, TargetResolver, Version, folder_entries,
};

const DOCUMENT: &str = "zarr.json";

pub(crate) struct Checkout {
    root: Location,
    revision: Revision,
    pub snapshot: SnapshotId,
    /// The snapshot's file, which never changes.
    file: (Location, Version),
    /// Each group and array, by the key of its document.
    nodes: BTreeMap<String, NodeSnapshot>,
    manifests: Manifests,
    virtual_files: VirtualFiles,
    _held: MemoryReservation,
}

/// What a key stands for.
enum Item<'a> {
    Inline(Bytes),
    /// A range of one of the repository's own files, which never change.
    Native(ExternalChunk<'a>),
    Virtual(ExternalChunk<'a>, Option<Checksum>),
}

impl Checkout {
    pub async fn open(
        root: &Location,
        revision: Revision,
        targets: TargetResolver,
        storage: &Storage,
    ) -> Result<Self> {
        let repository = Repository::open(root, storage).await?;
        let snapshot = repository.resolve(&revision).await?;
        let MetadataFile { content, location, version, held } =
            repository.snapshot(&snapshot).await?;
        let with_key = |node: NodeSnapshot| {
            (join_path(node.path.to_string().trim_start_matches('/'), DOCUMENT), node)
        };
        let nodes: BTreeMap<_, _> = guarded(&location, || {
            content.iter().map(|node| node.map(with_key)).collect::<IcechunkResult<_>>()
        })?;
        if nodes.is_empty() {
            return Err(root.problem(format!("has no arrays in its {revision}")));
        }
        let prefixes = repository.named_prefixes().map_err(|error| message(&error));
        Ok(Self {
            root: root.clone(),
            revision,
            snapshot,
            file: (location, version),
            nodes,
            manifests: Manifests::new(root, storage),
            virtual_files: VirtualFiles { targets, prefixes },
            _held: held,
        })
    }

    /// The checkout that a location is an item of, if any.
    pub fn of(location: &Location) -> Option<&Self> {
        (location.container()? as &dyn Any).downcast_ref()
    }

    /// Whether its branch or tag still means this snapshot, for the statement that `storage` serves.
    pub async fn is_current(&self, storage: &Storage) -> Result<bool> {
        if matches!(self.revision, Revision::Snapshot(_)) {
            return Ok(true);
        }
        Ok(Repository::open(&self.root, storage).await?.resolve(&self.revision).await?
            == self.snapshot)
    }

    /// The array that a chunk's key belongs to, and the chunk's indices.
    fn array_of(&self, key: &str) -> Option<(&NodeSnapshot, Vec<u32>)> {
        let splits = key.rmatch_indices('/').map(|(at, _)| (&key[..at], &key[at + 1..]));
        let mut nodes = splits.chain([("", key)]);
        let (node, rest) = nodes
            .find_map(|(path, rest)| Some((self.nodes.get(&join_path(path, DOCUMENT))?, rest)))?;
        let NodeData::Array { shape, .. } = &node.node_data else { return None };
        let numbers = rest.split(['/', '.']).filter(|part| *part != "c").take(shape.len());
        let indices: Vec<_> = numbers.map(|number| number.parse().ok()).collect::<Option<_>>()?;
        (indices.len() == shape.len()).then_some((node, indices))
    }

    async fn item<'a>(&self, location: &'a Location, key: &str) -> Result<Option<Item<'a>>> {
        if let Some(node) = self.nodes.get(key) {
            return Ok(Some(Item::Inline(node.user_data.clone())));
        }
        let Some((NodeSnapshot { id, node_data: NodeData::Array { manifests, .. }, .. }, indices)) =
            self.array_of(key)
        else {
            return Ok(None);
        };
        let chunk = |file, offset: u64, length| ExternalChunk {
            item: location,
            file,
            range: Some(offset..offset.saturating_add(length)),
        };
        Ok(match self.manifests.find((id, manifests), indices).await? {
            None => None,
            Some(ChunkPayload::Inline(bytes)) => Some(Item::Inline(bytes)),
            Some(ChunkPayload::Ref(stored)) => {
                let file = self.root.child(&format!("chunks/{}", stored.id));
                Some(Item::Native(chunk(file, stored.offset, stored.length)))
            }
            Some(ChunkPayload::Virtual(stored)) => {
                let file = self.virtual_files.locate(location, &stored.location)?;
                Some(Item::Virtual(chunk(file, stored.offset, stored.length), stored.checksum))
            }
            Some(_) => return Err(location.problem("is a kind of chunk that cannot be read")),
        })
    }
}

#[async_trait]
impl Container for Checkout {
    fn file(&self) -> (&Location, &Version) {
        (&self.file.0, &self.file.1)
    }

    fn kind(&self) -> &'static str {
        "an Icechunk repository"
    }

    fn points_elsewhere(&self) -> bool {
        true
    }

    async fn version(&self, location: &Location, key: &str) -> Result<Option<Version>> {
        let Some(item) = self.item(location, key).await? else { return Ok(None) };
        Ok(Some(match item {
            Item::Inline(bytes) => self.file.1.of_part(bytes.len() as u64),
            Item::Native(chunk) => chunk.version_in(&self.file.1),
            Item::Virtual(chunk, recorded) => {
                let file = chunk.file_version().await?;
                check_unchanged(&chunk, recorded.as_ref(), &file)?;
                chunk.version_in(&file)
            }
        }))
    }

    async fn read(
        &self,
        location: &Location,
        key: &str,
        part: &FileRange,
    ) -> Result<Option<(Bytes, Version)>> {
        let Some(item) = self.item(location, key).await? else { return Ok(None) };
        Ok(Some(match item {
            Item::Inline(bytes) => read_inline(location, (&bytes, &self.file.1), part)?,
            Item::Native(chunk) => (chunk.read(part).await?.0, chunk.version_in(&self.file.1)),
            Item::Virtual(chunk, recorded) => {
                let (bytes, file) = chunk.read(part).await?;
                check_unchanged(&chunk, recorded.as_ref(), &file)?;
                (bytes, chunk.version_in(&file))
            }
        }))
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        match self.nodes.get(&join_path(folder, DOCUMENT)).map(|node| &node.node_data) {
            Some(NodeData::Array { .. }) => Err(self.root.problem("does not list chunks")),
            _ => Ok(folder_entries(&self.nodes, folder)),
        }
    }
}

/// Leaves out the chunks' addresses, which may hold credentials.
impl fmt::Debug for Checkout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkout").field("snapshot", &self.file.0).finish_non_exhaustive()
    }
}
