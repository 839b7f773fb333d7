//! Writing and removing single files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use datafusion::common::Result;
use futures::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::{ObjectStoreExt, PutMode};

use super::Place;
use super::place::Backend;

/// The ending of everything that is not published yet. No reader looks for it.
pub(crate) const PARTIAL: &str = ".partial";

/// A builder of hidden names beside a file, with the permissions that any new file would get.
pub(crate) fn partial_names(prefix: &str, is_folder: bool) -> tempfile::Builder<'_, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(prefix).suffix(PARTIAL);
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

impl Place {
    fn read_only(&self) -> datafusion::error::DataFusionError {
        self.problem("a zip archive cannot be written to")
    }

    /// Replaces the file in one step, durably: a reader sees its old bytes or its new ones.
    pub async fn put(&self, bytes: Bytes) -> Result<()> {
        match &self.backend {
            Backend::Local(path) => {
                let path = path.clone();
                let written = tokio::task::spawn_blocking(move || put_file(&path, &bytes)).await;
                written.map_err(io::Error::other).flatten().map_err(|error| self.problem(error))
            }
            Backend::Remote(remote, path) => remote
                .store
                .put(path, bytes.into())
                .await
                .map(drop)
                .map_err(|error| self.problem(error)),
            Backend::Zip(..) => Err(self.read_only()),
        }
    }

    /// Creates an empty object in a store; `false` if it exists already.
    pub async fn claim(&self) -> Result<bool> {
        let Backend::Remote(remote, path) = &self.backend else { return Err(self.read_only()) };
        match remote.store.put_opts(path, Bytes::new().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.problem(error)),
        }
    }

    /// An upload in parts, of which nothing shows until it is shut down.
    pub fn upload(&self) -> Result<BufWriter> {
        let Backend::Remote(remote, path) = &self.backend else { return Err(self.read_only()) };
        Ok(BufWriter::new(remote.store.clone(), path.clone()).with_max_concurrency(4))
    }

    /// Removes the file, if there is one.
    pub async fn remove(&self) -> Result<()> {
        match &self.backend {
            Backend::Local(path) => match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(self.problem(error)),
                _ => Ok(()),
            },
            Backend::Remote(remote, path) => match remote.store.delete(path).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(self.problem(error)),
            },
            Backend::Zip(..) => Err(self.read_only()),
        }
    }

    /// Removes every object below a prefix in a store, but for those with these names.
    pub async fn clear(&self, kept: &'static [&'static str]) -> Result<()> {
        let Backend::Remote(remote, path) = &self.backend else { return Err(self.read_only()) };
        let objects = remote.store.list(Some(path)).map_ok(|meta| meta.location);
        let objects = objects.try_filter(|path| {
            std::future::ready(path.filename().is_none_or(|name| !kept.contains(&name)))
        });
        remote
            .store
            .delete_stream(objects.boxed())
            .try_for_each(async |_| Ok(()))
            .await
            .map_err(|error| self.problem(error))
    }

    /// Whether this is `other`, or lies within it, whatever links lead there.
    pub fn is_within(&self, other: &Self) -> bool {
        let resolved = |path: &Path| {
            path.ancestors().find_map(|known| {
                Some(known.canonicalize().ok()?.join(path.strip_prefix(known).ok()?))
            })
        };
        match (self.local_path(), other.local_path()) {
            (Some(ours), Some(theirs)) => resolved(ours)
                .zip(resolved(theirs))
                .is_some_and(|(ours, theirs)| ours.starts_with(theirs)),
            _ => Path::new(&self.identity()).starts_with(other.identity()),
        }
    }
}
