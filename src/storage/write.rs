//! Writes, copies and removes files and objects.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{Error, ObjectMeta, ObjectStoreExt, PutMode, UpdateVersion};

use super::remote::known_cause;
use super::{Location, Version};

/// The ending of everything that is not published yet. No reader looks for it.
pub(crate) const PARTIAL_SUFFIX: &str = ".partial";

/// A builder of hidden names beside a file, with the permissions that any new file would get.
pub(crate) fn partial_names(prefix: &str, is_folder: bool) -> tempfile::Builder<'_, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).suffix(PARTIAL_SUFFIX);
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(if is_folder {
        0o777
    } else {
        0o666
    }));
    builder
}

/// Makes a folder's list of names durable.
pub(crate) fn sync_folder(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|folder| folder.sync_all()) {
        // Some network file systems have no such operation.
        Err(error)
            if matches!(error.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) =>
        {
            Ok(())
        }
        result => result,
    }
}

fn create_folders(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|_| !path.is_dir()) {
        create_folders(parent)?;
        fs::create_dir_all(path)?;
        sync_folder(parent)?;
    }
    Ok(())
}

fn put_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    create_folders(folder)?;
    let mut file = partial_names(".", false).tempfile_in(folder)?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    sync_folder(folder)
}

impl Location {
    /// Replaces the file in one step, durably: a reader sees its old bytes or its new ones.
    pub async fn put(&self, bytes: Bytes) -> Result<()> {
        let Some(path) = self.local_path().map(Path::to_owned) else {
            let (remote, path) = self.store_and_path()?;
            return remote
                .store
                .put(path, bytes.into())
                .await
                .map(drop)
                .map_err(|e| self.store_error(e));
        };
        let written = tokio::task::spawn_blocking(move || put_file(&path, &bytes)).await;
        written.map_err(io::Error::other).flatten().map_err(|error| self.problem(error))
    }

    /// Puts an object if the store has the version `expected` of it, or for `None` lacks it. Says whether
    /// it did.
    pub async fn put_if(&self, bytes: Bytes, expected: Option<&Version>) -> Result<bool> {
        let (remote, path) = self.store_and_path()?;
        let mode = expected.map_or(PutMode::Create, |version| {
            PutMode::Update(UpdateVersion { e_tag: version.tag().cloned(), version: None })
        });
        match remote.store.put_opts(path, bytes.into(), mode.into()).await {
            Ok(_) => Ok(true),
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            Err(error) => Err(self.store_error(error)),
        }
    }

    /// Copies an object within its store.
    pub async fn copy_to(&self, target: &Self) -> Result<()> {
        let ((remote, from), (_, to)) = (self.store_and_path()?, target.store_and_path()?);
        remote.store.copy(from, to).await.map_err(|error| target.store_error(error))
    }

    /// Removes the file, if there is one.
    pub async fn remove(&self) -> Result<()> {
        let Some(path) = self.local_path() else {
            return self.remove_all(vec![String::new()]).await;
        };
        match fs::remove_file(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.problem(error)),
            _ => Ok(()),
        }
    }

    /// The keys of all objects below a prefix in a store.
    pub async fn keys(&self) -> Result<Vec<String>> {
        let (remote, path) = self.store_and_path()?;
        let key = |meta: ObjectMeta| {
            meta.location.as_ref()[path.as_ref().len()..].trim_start_matches('/').to_owned()
        };
        let keys = remote.store.list(Some(path)).map_ok(key);
        let keys = keys.try_filter(|key| std::future::ready(!key.is_empty()));
        keys.try_collect().await.map_err(|error| self.store_error(error))
    }

    /// Removes the objects with these keys below a prefix in a store.
    pub async fn remove_all(&self, keys: Vec<String>) -> Result<()> {
        let paths = keys.iter().map(|key| Ok(self.child(key).store_and_path()?.1.clone()));
        let paths = stream::iter(paths.collect::<Result<Vec<_>>>()?).map(Ok);
        let mut removed = self.store_and_path()?.0.store.delete_stream(paths.boxed());
        while let Some(result) = removed.next().await {
            match result {
                Ok(_) => {}
                Err(error @ Error::NotFound { .. }) if known_cause(&error).is_none() => {}
                Err(error) => return Err(self.store_error(error)),
            }
        }
        Ok(())
    }

    /// Whether this is `other`, or lies within it, whatever links lead there.
    pub fn is_within(&self, other: &Self) -> bool {
        let resolved = |path: &Path| {
            path.ancestors().find_map(|known| {
                Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?))
            })
        };
        match (self.local_path(), other.local_path()) {
            (Some(inner), Some(outer)) => resolved(inner)
                .zip(resolved(outer))
                .is_some_and(|(inner, outer)| inner.starts_with(outer)),
            _ => Path::new(&self.full_path()).starts_with(other.full_path()),
        }
    }
}
