//! The lock that keeps two writers out of one store.

use std::fs::{self, File, TryLockError};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::formats::zarr::marker::Marker;
use crate::storage::{CleanupGuard, FileRange, Location, Version, host_name};

pub(super) const LOCK_KEY: &str = ".latticeql-lock";

/// On a file system, a lock that ends with the process. In an object store, an object.
pub(crate) enum StoreLock {
    File(#[expect(dead_code)] File),
    Object(CleanupGuard),
}

impl StoreLock {
    pub async fn take(root: &Location) -> Result<Self> {
        let Some(path) = root.local_path() else {
            return take_object(root).await.map(Self::Object);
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
            Ok(file) => Ok(Self::File(file)),
            Err(TryLockError::WouldBlock) => Err(busy(root, "")),
            Err(TryLockError::Error(error)) => {
                Err(root.problem(format!("cannot be locked against other writers ({error})")))
            }
        }
    }

    /// Releases the lock, and passes on the result of the work that it has guarded.
    pub async fn release<T>(self, result: Result<T>) -> Result<T> {
        let released = if let Self::Object(undo) = self { undo.run().await } else { Ok(()) };
        result.and_then(|value| released.map(|()| value))
    }
}

fn busy(root: &Location, hint: &str) -> DataFusionError {
    root.problem(format!(
        "another job is writing to this store. Try again when it has finished{hint}"
    ))
}

/// What a lock in an object store holds.
#[derive(Serialize, Deserialize)]
struct Holder {
    host: String,
    pid: u32,
    /// The machine, its boot and the namespace within which `pid` means something.
    processes: Option<String>,
    token: u64,
}

impl Holder {
    fn new() -> Self {
        let host = host_name();
        // Containers may share a name. Only Linux has them, and tells them apart.
        let boot =
            fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_else(|_| host.clone());
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let processes = Some(format!("{} {}", boot.trim(), namespace.display()))
            .filter(|_| boot != "localhost");
        Self { host, pid: std::process::id(), processes, token: rand::random() }
    }

    /// Whether the holder's process has ended, which can be known only on its own machine.
    fn has_ended(&self, this_process: &Self) -> bool {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        self.processes.is_some()
            && self.processes == this_process.processes
            && pid.is_some_and(|pid| test_kill_process(pid) == Err(rustix::io::Errno::SRCH))
    }
}

async fn read(lock: &Location) -> Result<Option<(Bytes, Version)>> {
    lock.read(&FileRange::Whole { limit: 4096 }).await
}

async fn take_object(root: &Location) -> Result<CleanupGuard> {
    let (lock, this_process) = (root.child(LOCK_KEY), Holder::new());
    let claim_bytes = Bytes::from(serde_json::to_vec(&this_process).unwrap_or_default());
    // Made first: a request that fails or is cancelled may have reached the store.
    let release = CleanupGuard::new({
        let (lock, claim_bytes) = (lock.clone(), claim_bytes.clone());
        async move {
            let is_ours = read(&lock).await?.is_some_and(|(text, _)| text == claim_bytes);
            if is_ours { lock.remove().await } else { Ok(()) }
        }
    });
    match claim(root, &lock, &this_process, claim_bytes).await {
        Ok(()) => Ok(release),
        Err(error) => release.run_if_failed(Err(error)).await,
    }
}

async fn claim(
    root: &Location,
    lock: &Location,
    this_process: &Holder,
    claim_bytes: Bytes,
) -> Result<()> {
    let (mut stale, mut holder) = (None, None);
    for _ in 0..3 {
        if lock.put_if(claim_bytes.clone(), stale.take().as_ref()).await? {
            return Ok(());
        }
        let Some((text, version)) = read(lock).await? else { continue };
        // A request that was repeated has met its own first attempt.
        if text == claim_bytes {
            return Ok(());
        }
        holder = serde_json::from_slice::<Holder>(&text).ok();
        if !holder.as_ref().is_some_and(|holder| holder.has_ended(this_process)) {
            break;
        }
        stale = Some(version);
    }
    let who = holder
        .map(|holder| format!(" (process {} on {})", holder.pid, holder.host))
        .unwrap_or_default();
    let state = Marker::advice(root)
        .await
        .map(|advice| format!(". Note that {advice}"))
        .unwrap_or_default();
    Err(busy(
        root,
        &format!(". If that job{who} was killed, remove the object {LOCK_KEY} in the store{state}"),
    ))
}
