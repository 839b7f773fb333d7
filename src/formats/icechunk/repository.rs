//! A repository's branches, tags and snapshots. Format 2 lists them all in the file `repo`. In format 1 each branch and
//! tag is a folder in `refs`, and each snapshot names its parent.

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use datafusion::common::{Result, plan_err};
use futures::{StreamExt, TryStreamExt, stream};
use icechunk_format::SnapshotId;
use icechunk_format::format_constants::FileTypeBin;
use icechunk_format::repo_info::RepoInfo;
use icechunk_format::snapshot::{Snapshot, SnapshotInfo};
use object_store::path::PathPart;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use super::file::{self, MetadataFile, guarded};
use crate::errors::suggestion;
use crate::formats::json;
use crate::formats::options::Options;
use crate::storage::{CONCURRENT_REQUESTS, Location, Storage};

/// A version of a repository, as users name it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Revision {
    Branch(String),
    Tag(String),
    Snapshot(String),
}

impl Default for Revision {
    fn default() -> Self {
        Self::Branch("main".to_owned())
    }
}

impl Revision {
    pub fn take_from(options: &mut Options) -> Result<Option<Self>> {
        let mut given = Vec::from_iter(options.take("branch")?.map(Self::Branch));
        given.extend(options.take("tag")?.map(Self::Tag));
        given.extend(options.take("snapshot")?.map(Self::Snapshot));
        match given.len() {
            0 | 1 => Ok(given.pop()),
            _ => plan_err!("give only one of the options branch, tag and snapshot"),
        }
    }

    pub(super) fn kind_and_name(&self) -> (&'static str, &str) {
        match self {
            Self::Branch(name) => ("branch", name),
            Self::Tag(name) => ("tag", name),
            Self::Snapshot(id) => ("snapshot", id),
        }
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, name) = self.kind_and_name();
        write!(f, "{kind} '{name}'")
    }
}

/// What a branch or a tag points at.
enum Pointer {
    To(SnapshotId),
    Deleted,
    Unknown,
}

pub(super) struct Repository<'a> {
    pub root: &'a Location,
    storage: &'a Storage,
    /// The file `repo` of format 2.
    info: Option<MetadataFile<RepoInfo>>,
}

impl<'a> Repository<'a> {
    pub async fn open(root: &'a Location, storage: &'a Storage) -> Result<Self> {
        let parse = |_, buffer| RepoInfo::from_buffer(buffer);
        let info = match file::read(root.child("repo"), storage, FileTypeBin::RepoInfo, parse).await
        {
            // A bucket that may not be listed denies what it does not have.
            Err(_)
                if root.child("repo").version().await.is_err()
                    && super::is_repository(root).await =>
            {
                None
            }
            read => read?,
        };
        Ok(Self { root, storage, info })
    }

    /// The snapshot that a revision means in this statement.
    pub async fn resolve(&self, revision: &Revision) -> Result<SnapshotId> {
        let look = async {
            match self.pointer(revision).await? {
                Pointer::To(id) => Ok(id.to_string()),
                Pointer::Deleted => {
                    Err(self.root.problem(format!("its {revision} has been deleted")))
                }
                Pointer::Unknown => Err(self.lacks(revision).await),
            }
        };
        let subject = format!("{} {revision}", self.root.identity());
        let id = self.storage.first_sighting(subject, look).await?;
        SnapshotId::try_from(id.as_str()).map_err(|cause| self.root.problem(cause))
    }

    async fn lacks(&self, revision: &Revision) -> datafusion::error::DataFusionError {
        let ((kind, name), known) =
            (revision.kind_and_name(), self.names().await.unwrap_or_default());
        let known = Vec::from_iter(known.iter().map(|(other, _)| other.kind_and_name()));
        let hint = match known.iter().find(|(_, other)| *other == name) {
            Some((other_kind, _)) => format!(" That is a {other_kind}."),
            None => {
                suggestion(name, known.iter().filter(|other| other.0 == kind).map(|other| other.1))
            }
        };
        self.root.problem(format!("has no {revision}.{hint}"))
    }

    async fn pointer(&self, revision: &Revision) -> Result<Pointer> {
        let known = |id: Option<SnapshotId>| id.map_or(Pointer::Unknown, Pointer::To);
        match (revision, &self.info) {
            (Revision::Snapshot(id), _) => Ok(known(SnapshotId::try_from(id.as_str()).ok())),
            (_, None) => self.pointer_in_refs(revision).await,
            (Revision::Branch(name), Some(info)) => {
                guarded(&info.location, || Ok(known(info.content.resolve_branch(name).ok())))
            }
            (Revision::Tag(name), Some(info)) => guarded(&info.location, || {
                let is_deleted = info.content.tag_was_deleted(name)?;
                Ok(if is_deleted {
                    Pointer::Deleted
                } else {
                    known(info.content.resolve_tag(name).ok())
                })
            }),
        }
    }

    async fn pointer_in_refs(&self, revision: &Revision) -> Result<Pointer> {
        let (kind, name) = revision.kind_and_name();
        // Icechunk's storage library escapes some characters of the folder's name.
        let folder =
            self.root.child("refs").child(PathPart::from(format!("{kind}.{name}")).as_ref());
        let Some(document) = json::read(&folder.child("ref.json")).await? else {
            return Ok(Pointer::Unknown);
        };
        if kind == "tag" && folder.child("ref.json.deleted").version().await?.is_some() {
            return Ok(Pointer::Deleted);
        }
        let id = document["snapshot"].as_str().and_then(|id| SnapshotId::try_from(id).ok());
        id.map(Pointer::To).ok_or_else(|| folder.child("ref.json").problem("names no snapshot"))
    }

    /// All branches and tags, with their snapshots.
    pub async fn names(&self) -> Result<Vec<(Revision, SnapshotId)>> {
        if let Some(MetadataFile { content, location, .. }) = &self.info {
            return guarded(location, || {
                let branches =
                    content.branches()?.map(|(name, id)| (Revision::Branch(name.into()), id));
                let tags = content.tags()?.map(|(name, id)| (Revision::Tag(name.into()), id));
                Ok(branches.chain(tags).collect())
            });
        }
        let mut folders = self.root.child("refs").entries().await?;
        folders.sort_by(|a, b| a.name.cmp(&b.name));
        let revisions = folders.iter().filter_map(|folder| {
            match percent_decode_str(&folder.name).decode_utf8_lossy().split_once('.')? {
                ("branch", name) => Some(Revision::Branch(name.to_owned())),
                ("tag", name) => Some(Revision::Tag(name.to_owned())),
                _ => None,
            }
        });
        let followed = revisions.map(|revision| async move {
            let Pointer::To(id) = self.pointer_in_refs(&revision).await? else { return Ok(None) };
            Result::<_>::Ok(Some((revision, id)))
        });
        let found: Vec<_> = stream::iter(Vec::from_iter(followed))
            .buffered(CONCURRENT_REQUESTS)
            .try_collect()
            .await?;
        Ok(found.into_iter().flatten().collect())
    }

    pub async fn snapshot(&self, id: &SnapshotId) -> Result<MetadataFile<Snapshot>> {
        let location = self.root.child(&format!("snapshots/{id}"));
        let found =
            file::read(location, self.storage, FileTypeBin::Snapshot, Snapshot::from_buffer);
        match found.await? {
            None => Err(self
                .root
                .problem(format!("has no snapshot '{id}'. It may have been collected as garbage"))),
            Some(file) if file.content.id() != *id => {
                Err(file.location.problem("holds another snapshot"))
            }
            Some(file) => Ok(file),
        }
    }

    /// A snapshot and its ancestors, the latest first.
    pub async fn history(&self, tip: SnapshotId) -> Result<Vec<SnapshotInfo>> {
        let (mut history, mut seen, mut next) = (Vec::new(), HashSet::new(), Some(tip));
        while let Some(id) = next {
            if !seen.insert(id.clone()) {
                return Err(self
                    .root
                    .problem(format!("is damaged: the snapshot {id} is its own ancestor")));
            }
            let entry = self.describe(&id).await?;
            next = entry.parent_id.clone();
            history.push(entry);
        }
        Ok(history)
    }

    async fn describe(&self, id: &SnapshotId) -> Result<SnapshotInfo> {
        let Some(info) = &self.info else {
            let file = self.snapshot(id).await?;
            return guarded(&file.location, || SnapshotInfo::from_snapshot_file(&file.content));
        };
        let found = guarded(&info.location, || {
            info.content.ancestry(id).ok().into_iter().flatten().next().transpose()
        })?;
        found.ok_or_else(|| self.root.problem(format!("has no snapshot '{id}'")))
    }

    /// The prefix of each container of virtual chunks that has a name.
    pub fn named_prefixes(&self) -> Result<BTreeMap<String, String>> {
        #[derive(Deserialize)]
        struct Settings {
            virtual_chunk_containers: Option<BTreeMap<String, ChunkContainer>>,
        }
        #[derive(Deserialize)]
        struct ChunkContainer {
            name: Option<String>,
            url_prefix: String,
        }
        let Some(info) = &self.info else { return Ok(BTreeMap::new()) };
        let settings = guarded(&info.location, || info.content.config::<Settings>())?;
        let containers =
            settings.and_then(|settings| settings.virtual_chunk_containers).unwrap_or_default();
        Ok(containers
            .into_values()
            .filter_map(|found| Some((found.name?, found.url_prefix)))
            .collect())
    }
}
