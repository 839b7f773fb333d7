//! Writes one file, local or in an object store, so that it appears whole or not at all.

use datafusion::common::Result;

use super::staging::StagedFile;
use crate::storage::{Location, Upload};

/// A file that does not show until it is finished.
pub(super) struct OutputFile {
    target: Location,
    /// The local file. It is taken out while another thread works on it.
    file: Option<StagedFile>,
    upload: Option<Upload>,
}

impl OutputFile {
    pub fn new(target: &Location) -> Result<Self> {
        let file = target.local_path().map(StagedFile::new).transpose();
        let file = file.map_err(|error| target.problem(error))?;
        let upload = file.is_none().then(|| Upload::new(target)).transpose()?;
        Ok(Self { target: target.clone(), file, upload })
    }

    /// Takes over a local file that has been written by other means.
    pub fn of_staged(target: &Location, file: StagedFile) -> Self {
        Self { target: target.clone(), file: Some(file), upload: None }
    }

    /// Writes bytes, and returns their buffer, emptied, for the next ones: fresh memory is slow to touch.
    pub async fn write(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        match &mut self.upload {
            Some(upload) => upload.write(&bytes).await?,
            None => bytes = self.on_file(move |file| file.write(&bytes).map(|()| bytes)).await?,
        }
        bytes.clear();
        Ok(bytes)
    }

    /// Publishes the file if its writing has succeeded, and otherwise leaves nothing of it.
    pub async fn finish<T>(mut self, written: Result<T>) -> Result<T> {
        match (self.upload.take(), &written) {
            (Some(upload), Ok(_)) => upload.finish().await?,
            (Some(upload), Err(_)) => upload.abort().await,
            (None, Ok(_)) => {
                self.on_file(StagedFile::sync).await?;
                let published = self.file.take().map_or(Ok(()), StagedFile::publish);
                published.map_err(|error| self.target.problem(error))?;
            }
            (None, Err(_)) => {}
        }
        written
    }

    /// Waits for the disk off the runtime's threads.
    async fn on_file<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut StagedFile) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut file =
            self.file.take().ok_or_else(|| self.target.problem("an earlier write has failed"))?;
        let done =
            tokio::task::spawn_blocking(move || work(&mut file).map(|result| (file, result))).await;
        let (file, result) = done
            .map_err(std::io::Error::other)
            .flatten()
            .map_err(|error| self.target.problem(error))?;
        self.file = Some(file);
        Ok(result)
    }
}
