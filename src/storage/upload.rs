//! Multipart uploads to an object store. The object shows only when it is finished.

use std::sync::Arc;

use datafusion::common::Result;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayloadMut};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::remote::RemoteStore;
use super::{CleanupGuard, Location};

/// The memory that parts in flight may take, unless a single part is larger.
const BYTES_IN_FLIGHT: usize = 40 << 20;

/// The size of the next part. An object has 10,000 parts at most. They have one size, as some stores
/// demand, for the first 14 GB, and then grow so as to reach S3's 5 TB.
fn part_bytes(sent: usize) -> usize {
    (sent / 1400).max(10 << 20)
}

type Parts = Arc<Mutex<Box<dyn MultipartUpload>>>;

/// An upload in progress, which is aborted unless it is finished.
pub(crate) struct Upload {
    location: Location,
    remote: Arc<RemoteStore>,
    path: Path,
    next: PutPayloadMut,
    sent: usize,
    in_flight: JoinSet<object_store::Result<()>>,
    /// The multipart upload and its abort, once a part is sent. A small object needs no parts.
    started: Option<(Parts, CleanupGuard)>,
}

impl Upload {
    pub fn new(location: &Location) -> Result<Self> {
        let (remote, path) = location.store_and_path()?;
        Ok(Self {
            location: location.clone(),
            remote: remote.clone(),
            path: path.clone(),
            next: PutPayloadMut::new().with_block_size(1 << 20),
            sent: 0,
            in_flight: JoinSet::new(),
            started: None,
        })
    }

    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let room = part_bytes(self.sent) - self.next.content_length();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.next.extend_from_slice(now);
            if now.len() == room {
                self.send_part().await?;
            }
            bytes = later;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<()> {
        if self.started.is_some() && !self.next.is_empty() {
            self.send_part().await?;
        }
        self.wait_until(0).await?;
        let Some((parts, abort)) = self.started.take() else {
            let put = self.remote.store.put(&self.path, self.next.freeze()).await;
            return put.map(drop).map_err(|error| self.location.store_error(error));
        };
        let completed = parts.lock().await.complete().await;
        abort
            .run_if_failed(completed.map(drop).map_err(|error| self.location.store_error(error)))
            .await
    }

    pub async fn abort(mut self) {
        self.in_flight.shutdown().await;
        if let Some((_, abort)) = self.started {
            let _ = abort.run().await;
        }
    }

    async fn send_part(&mut self) -> Result<()> {
        self.wait_until((BYTES_IN_FLIGHT / part_bytes(self.sent)).saturating_sub(1)).await?;
        let parts = match &self.started {
            Some((parts, _)) => parts.clone(),
            None => self.start().await?,
        };
        let empty = PutPayloadMut::new().with_block_size(1 << 20);
        let part = std::mem::replace(&mut self.next, empty).freeze();
        self.sent += part.content_length();
        self.in_flight.spawn(parts.lock().await.put_part(part));
        Ok(())
    }

    async fn start(&mut self) -> Result<Parts> {
        let upload = self.remote.store.put_multipart(&self.path).await;
        let parts = Arc::new(Mutex::new(upload.map_err(|error| self.location.store_error(error))?));
        let to_abort = parts.clone();
        let abort = CleanupGuard::new(async move { Ok(to_abort.lock().await.abort().await?) });
        self.started = Some((parts.clone(), abort));
        Ok(parts)
    }

    async fn wait_until(&mut self, in_flight: usize) -> Result<()> {
        while self.in_flight.len() > in_flight
            && let Some(done) = self.in_flight.join_next().await
        {
            done.map_err(std::io::Error::other)?
                .map_err(|error| self.location.store_error(error))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ten_thousand_parts_hold_the_largest_object() {
        let sent = (0..9_999).fold(0, |sent, _| sent + super::part_bytes(sent));
        assert!(sent > 5 << 40 && super::part_bytes(sent) < 5 << 30, "{sent}");
    }
}
