//! One file, local or in an object store, that appears whole or not at all.

use datafusion::common::Result;
use tokio::io::AsyncWriteExt;

use super::staging::StagedFile;
use crate::formats::storage::Place;

/// A file that does not show until it is published.
pub(super) enum Output {
    Local(StagedFile),
    Remote(Box<object_store::buffered::BufWriter>),
}

impl Output {
    pub fn new(target: &Place) -> Result<Self> {
        Ok(match target.local_path() {
            Some(path) => {
                Self::Local(StagedFile::new(path).map_err(|error| target.problem(error))?)
            }
            None => Self::Remote(Box::new(target.upload()?)),
        })
    }

    /// Also returns an empty buffer for the next bytes: fresh memory is slow to touch.
    pub async fn write(self, target: &Place, mut bytes: Vec<u8>) -> Result<(Self, Vec<u8>)> {
        match self {
            Self::Local(file) => {
                let write = move |file: &mut StagedFile| {
                    file.write(&bytes)?;
                    bytes.clear();
                    Ok(bytes)
                };
                on_file(target, file, write).await.map(|(file, buffer)| (Self::Local(file), buffer))
            }
            Self::Remote(mut upload) => {
                upload.put(bytes.into()).await.map_err(|error| target.problem(error))?;
                Ok((Self::Remote(upload), Vec::new()))
            }
        }
    }

    pub async fn publish(self, target: &Place) -> Result<()> {
        let published = match self {
            Self::Local(file) => on_file(target, file, StagedFile::sync).await?.0.publish(),
            Self::Remote(mut upload) => upload.shutdown().await,
        };
        published.map_err(|error| target.problem(error))
    }
}

/// Waits for the disk off the runtime's threads.
async fn on_file<T: Send + 'static>(
    target: &Place,
    mut file: StagedFile,
    work: impl FnOnce(&mut StagedFile) -> std::io::Result<T> + Send + 'static,
) -> Result<(StagedFile, T)> {
    let done =
        tokio::task::spawn_blocking(move || work(&mut file).map(|result| (file, result))).await;
    done.map_err(std::io::Error::other).flatten().map_err(|error| target.problem(error))
}
