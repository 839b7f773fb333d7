//! The location of a file or folder: on this machine, in an object store or within a container.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use url::Url;

use super::remote::RemoteStore;
use super::{Container, FolderId, Version, local, redact};
use crate::errors::problem;

/// The location of a file or folder, which need not exist. It displays as the user wrote it, without
/// credentials.
#[derive(Clone)]
pub(crate) struct Location {
    pub(super) name: String,
    pub(super) backend: Backend,
}

#[derive(Clone)]
pub(super) enum Backend {
    /// An absolute path, so that a change of the working folder does not move the table.
    Local(PathBuf),
    Remote(Arc<RemoteStore>, object_store::path::Path),
    /// A key in a container; empty for its top.
    InContainer(Arc<dyn Container>, String),
}

/// Which bytes of a file to read.
#[derive(Clone, Debug)]
pub(crate) enum FileRange {
    /// The whole file, which must not be larger than `limit`.
    Whole { limit: u64 },
    /// Exactly these bytes.
    Range(Range<u64>),
}

impl FileRange {
    pub fn within(&self, size: u64) -> Result<Range<u64>, String> {
        match self {
            Self::Whole { limit } if size <= *limit => Ok(0..size),
            Self::Whole { limit } => Err(format!("has {size} bytes; the limit is {limit}")),
            Self::Range(range) if range.end <= size => Ok(range.clone()),
            Self::Range(range) => {
                Err(format!("is truncated: it has {size} bytes, and {} are needed", range.end))
            }
        }
    }
}

/// An item of a folder.
pub(crate) struct FolderEntry {
    pub name: String,
    pub is_folder: bool,
}

impl Location {
    pub(super) fn local(name: &str, path: &Path) -> Result<Self> {
        let path = std::path::absolute(path).map_err(|error| problem(name, error))?;
        Ok(Self { name: name.to_owned(), backend: Backend::Local(path) })
    }

    pub(super) fn remote(
        url: &str,
        remote: Arc<RemoteStore>,
        path: object_store::path::Path,
    ) -> Self {
        Self { name: redact(url), backend: Backend::Remote(remote, path) }
    }

    /// A location at another local path that keeps this one's name, for errors.
    pub fn moved_to(&self, path: &Path) -> Result<Self> {
        Self::local(&self.name, path)
    }

    /// The item at a relative path with `/` between its parts.
    pub fn child(&self, key: &str) -> Self {
        if key.is_empty() {
            return self.clone();
        }
        let separator = if self.name.is_empty() || self.name.ends_with('/') { "" } else { "/" };
        let backend = match &self.backend {
            Backend::Local(path) => Backend::Local(path.join(key)),
            Backend::Remote(remote, path) => {
                let joined = format!("{path}/{key}");
                let path =
                    object_store::path::Path::parse(&joined).unwrap_or_else(|_| joined.into());
                Backend::Remote(remote.clone(), path)
            }
            Backend::InContainer(container, folder) => Backend::InContainer(
                container.clone(),
                format!("{folder}/{key}").trim_matches('/').to_owned(),
            ),
        };
        Self { name: [&self.name, separator, key].concat(), backend }
    }

    /// The folder that holds this location.
    pub fn parent(&self) -> Option<Self> {
        let above = |path: &str| Some(path.trim_end_matches('/').rsplit_once('/')?.0.to_owned());
        match &self.backend {
            Backend::Local(path) => {
                let folder = path.canonicalize().ok()?.parent()?.to_owned();
                Some(Self { name: folder.display().to_string(), backend: Backend::Local(folder) })
            }
            Backend::Remote(_, path) if path.as_ref().is_empty() => None,
            Backend::Remote(remote, path) => {
                let path = above(path.as_ref()).unwrap_or_default();
                let path = object_store::path::Path::parse(path).ok()?;
                Some(Self {
                    name: above(&self.name)?,
                    backend: Backend::Remote(remote.clone(), path),
                })
            }
            Backend::InContainer(..) => None,
        }
    }

    /// The container that this is an item of, if it is not in a real folder.
    pub fn container(&self) -> Option<&dyn Container> {
        match &self.backend {
            Backend::InContainer(container, _) => Some(container.as_ref()),
            _ => None,
        }
    }

    /// Names a list of locations in a few words.
    pub fn describe(locations: &[Self]) -> String {
        match locations {
            [] => "no files".to_owned(),
            [only] => only.to_string(),
            [first, rest @ ..] => format!("{first} and {} more", rest.len()),
        }
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &str {
        self.name.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
    }

    pub fn local_path(&self) -> Option<&Path> {
        match &self.backend {
            Backend::Local(path) => Some(path),
            _ => None,
        }
    }

    /// The URL under which DataFusion's own readers find a remote file, if it is not the file's own.
    /// A store with credentials in its URL gets another name, so that other URLs do not use them.
    pub fn registry_url(&self, runtime: &RuntimeEnv) -> Result<Option<String>> {
        let (remote, path) = self.store_and_path()?;
        if remote.credentials_digest.is_empty() {
            return Ok(None);
        }
        let root = format!("latticeql://{:p}", Arc::as_ptr(&remote.store).cast::<()>());
        let mut url = Url::parse(&root).map_err(|error| self.problem(error))?;
        runtime.register_object_store(&url, remote.store.clone());
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.extend(path.parts()).extend(self.name.ends_with('/').then_some(""));
        }
        Ok(Some(url.into()))
    }

    pub fn is_remote(&self) -> bool {
        match &self.backend {
            Backend::Local(_) => false,
            Backend::Remote(..) => true,
            Backend::InContainer(container, _) => container.is_remote(),
        }
    }

    /// Text that differs between any two locations, however they were spelt.
    pub fn identity(&self) -> String {
        match &self.backend {
            Backend::Remote(remote, _) => self.full_path() + &remote.credentials_digest,
            _ => self.full_path(),
        }
    }

    /// The absolute path or URL, which does not depend on the user or query that it was opened with.
    pub fn full_path(&self) -> String {
        match &self.backend {
            Backend::Local(path) => path.display().to_string(),
            Backend::Remote(remote, path) => format!("{}/{path}", remote.origin),
            Backend::InContainer(container, key) => {
                format!("{}!{key}", container.file().0.identity())
            }
        }
    }

    /// The top folder of `container`, which was opened from this location.
    pub fn opened_as(&self, container: Arc<dyn Container>) -> Self {
        Self { name: self.name.clone(), backend: Backend::InContainer(container, String::new()) }
    }

    /// An error that names this location.
    pub fn problem(&self, cause: impl fmt::Display) -> DataFusionError {
        problem(self, redact(&cause.to_string()))
    }

    pub(super) fn store_error(&self, error: object_store::Error) -> DataFusionError {
        self.store_and_path()
            .map_or_else(|error| error, |(remote, _)| self.problem(remote.explain(&error)))
    }

    pub(super) fn store_and_path(&self) -> Result<(&Arc<RemoteStore>, &object_store::path::Path)> {
        match &self.backend {
            Backend::Remote(remote, path) => Ok((remote, path)),
            Backend::InContainer(container, _) => {
                Err(self.problem(format!("{} cannot be written to", container.kind())))
            }
            Backend::Local(_) => Err(self.problem("is in no object store")),
        }
    }

    /// The same location, below which a file that is forbidden counts as absent.
    pub fn with_forbidden_absent(mut self) -> Self {
        if let Backend::Remote(remote, _) = &mut self.backend {
            Arc::make_mut(remote).is_forbidden_absent = true;
        }
        self
    }

    /// The identity of the folder, or `None` unless it is on this machine.
    pub fn folder_id(&self) -> Option<FolderId> {
        Some(FolderId::of(&self.local_path()?.metadata().ok()?))
    }

    /// On this machine, the version of the nearest folder above, which changes with its list of names.
    pub fn ancestor_version(&self) -> Option<Version> {
        let mut folders = self.local_path()?.ancestors().skip(1);
        folders.find_map(|folder| folder.metadata().ok()).as_ref().map(Version::of_file)
    }

    /// The file's current version, or `None` only if the file really is absent.
    pub async fn version(&self) -> Result<Option<Version>> {
        match &self.backend {
            Backend::InContainer(container, key) => container.version(self, key).await,
            Backend::Local(path) => local::version(path).map_err(|e| self.problem(e)),
            Backend::Remote(remote, path) => {
                remote.version(path).await.map_err(|e| self.problem(e))
            }
        }
    }

    /// Reads part of the file, with its version. Gives `None` only if the file really is absent.
    pub async fn read(&self, part: &FileRange) -> Result<Option<(Bytes, Version)>> {
        match &self.backend {
            Backend::InContainer(container, key) => container.read(self, key, part).await,
            Backend::Local(path) => local::read(path, part).await.map_err(|e| self.problem(e)),
            Backend::Remote(remote, path) => {
                remote.read(path, part).await.map_err(|e| self.problem(e))
            }
        }
    }

    /// Reads from a file that must still be as it was when it was opened.
    pub async fn read_unchanged(&self, range: Range<u64>, opened: &Version) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let is_same = |now: &Version| now.same_but_for_attributes(opened);
        match self.read(&FileRange::Range(range)).await {
            Ok(Some((bytes, now))) if is_same(&now) => Ok(bytes),
            // A local file that has become too short shows that by its version.
            Err(error)
                if self.is_remote() || self.version().await?.as_ref().is_some_and(is_same) =>
            {
                Err(error)
            }
            _ => Err(self.changed_error()),
        }
    }

    pub fn changed_error(&self) -> DataFusionError {
        self.problem("was changed or removed after the table was created. Create the table again")
    }

    /// Lists the folder. An absent folder has no entries.
    pub async fn entries(&self) -> Result<Vec<FolderEntry>> {
        match &self.backend {
            Backend::InContainer(container, key) => container.entries(key).await,
            Backend::Local(path) => local::entries(path).map_err(|e| self.problem(e)),
            Backend::Remote(remote, path) => {
                remote.entries(path).await.map_err(|e| self.problem(e))
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.name.is_empty() { "." } else { &self.name })
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
