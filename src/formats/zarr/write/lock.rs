//! Keeps two writers out of one store.

use std::fs::{File, TryLockError};

use datafusion::common::Result;

use crate::formats::storage::Place;

const LOCK_KEY: &str = ".latticeql-lock";

/// In a store while its metadata is not to be trusted, or not there yet.
pub(super) const PENDING_KEY: &str = ".latticeql-pending";

pub(crate) async fn is_store(place: &Place) -> Result<bool> {
    for key in ["zarr.json", ".zgroup", ".zarray", PENDING_KEY] {
        if place.child(key).version().await?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// On a file system, a lock that ends with the process. In an object store, an object.
pub(crate) struct StoreLock {
    root: Place,
    file: Option<File>,
    is_released: bool,
}

impl StoreLock {
    pub async fn take(root: &Place) -> Result<Self> {
        let busy = |hint: &str| {
            root.problem(format!(
                "another job is writing to this store. Try again when it has finished{hint}"
            ))
        };
        let Some(path) = root.local_path() else {
            return match root.child(LOCK_KEY).claim().await? {
                true => Ok(Self { root: root.clone(), file: None, is_released: false }),
                false => Err(busy(&format!(
                    ". If that job was killed, remove the object {LOCK_KEY} in the store"
                ))),
            };
        };
        let lock = |file: std::io::Result<File>| {
            file.map_err(TryLockError::Error).and_then(|file| file.try_lock().map(|()| file))
        };
        let file = match lock(File::open(path)) {
            // NFS locks only what is open for writing.
            Err(TryLockError::Error(_)) => lock(File::create(path.join(LOCK_KEY))),
            locked => locked,
        };
        match file {
            Ok(file) => Ok(Self { root: root.clone(), file: Some(file), is_released: true }),
            Err(TryLockError::WouldBlock) => Err(busy("")),
            Err(TryLockError::Error(error)) => {
                Err(root.problem(format!("cannot be locked against other writers ({error})")))
            }
        }
    }

    /// Empties a prefix in an object store, and marks it as a store that is being written.
    pub async fn start_over(&self) -> Result<()> {
        self.root.child(PENDING_KEY).put("new".into()).await?;
        for key in [".zmetadata", "zarr.json", ".zgroup", ".zarray"] {
            self.root.child(key).remove().await?;
        }
        self.root.clear(&[LOCK_KEY, PENDING_KEY]).await
    }

    pub async fn mark_finished(&self) -> Result<()> {
        self.root.child(PENDING_KEY).remove().await
    }

    /// Whether a folder or prefix holds anything but this lock.
    pub async fn guards_anything(&self) -> Result<bool> {
        Ok(self.root.entries().await?.iter().any(|entry| entry.name != LOCK_KEY))
    }

    pub async fn release(mut self) -> Result<()> {
        self.is_released = true;
        if self.file.take().is_some() { Ok(()) } else { self.root.child(LOCK_KEY).remove().await }
    }
}

impl Drop for StoreLock {
    /// For a statement that is cancelled.
    fn drop(&mut self) {
        if let Some(runtime) =
            tokio::runtime::Handle::try_current().ok().filter(|_| !self.is_released)
        {
            let lock = self.root.child(LOCK_KEY);
            runtime.spawn(async move { lock.remove().await });
        }
    }
}
