//! A folder of new files, none of which stays if the statement fails.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use datafusion::common::Result;
use parking_lot::Mutex;
use rand::distr::{Alphanumeric, SampleString};

use crate::export::staging::StagedFolder;
use crate::storage::{CleanupGuard, Location, PARTIAL_SUFFIX, sync_folder};

pub(in crate::export) struct OutputFolder {
    target: Location,
    /// Where the files are written: beside the target on a file system, and in it elsewhere.
    pub root: Location,
    cleanup: Cleanup,
    stem: String,
    extension: String,
    /// The files' names, relative to the root.
    files: Arc<Mutex<Vec<String>>>,
}

enum Cleanup {
    Staged(StagedFolder),
    Remove(CleanupGuard),
}

impl OutputFolder {
    pub fn new(target: &Location, extension: &str) -> Result<Self> {
        let files = Arc::<Mutex<Vec<String>>>::default();
        let (root, cleanup) = match target.local_path() {
            Some(path) => {
                let staged = StagedFolder::new(path).map_err(|error| target.problem(error))?;
                (target.moved_to(staged.path())?, Cleanup::Staged(staged))
            }
            None => {
                let (root, files) = (target.clone(), files.clone());
                let remove = async move {
                    let files = files.lock().clone();
                    root.remove_all(files).await
                };
                (target.clone(), Cleanup::Remove(CleanupGuard::new(remove)))
            }
        };
        let stem = Alphanumeric.sample_string(&mut rand::rng(), 16);
        Ok(Self {
            target: target.clone(),
            root,
            cleanup,
            stem,
            extension: extension.to_owned(),
            files,
        })
    }

    /// The name, within the root, of a file that is going to be written. `subfolder` is empty, or
    /// ends with a slash.
    pub fn next_name(&self, subfolder: &str) -> String {
        let ending = if let Cleanup::Staged(_) = self.cleanup {
            &PARTIAL_SUFFIX[1..]
        } else {
            &self.extension
        };
        let mut files = self.files.lock();
        let name = format!("{subfolder}{}_{:04}.{ending}", self.stem, files.len());
        files.push(name.clone());
        name
    }

    pub fn next_file(&self, subfolder: &str) -> Location {
        self.root.child(&self.next_name(subfolder))
    }

    /// Publishes the files if their writing has succeeded, and otherwise removes them.
    pub async fn finish<T>(self, written: Result<T>) -> Result<T> {
        match (self.cleanup, self.target.local_path()) {
            (Cleanup::Remove(undo), _) => undo.run_if_failed(written).await,
            (Cleanup::Staged(staged), Some(path)) if written.is_ok() => {
                let published = publish(staged, &self.files.lock(), &self.extension, path);
                published.map_err(|error| self.target.problem(error)).and(written)
            }
            _ => written,
        }
    }
}

/// Publishes the staged files. A new folder appears in one step. To one that has files, the new ones are
/// added, each whole.
fn publish(
    staged: StagedFolder,
    files: &[String],
    extension: &str,
    target: &Path,
) -> io::Result<()> {
    let is_new = target.read_dir().map_or(true, |mut entries| entries.next().is_none());
    let root = if is_new { staged.path() } else { target };
    for file in files {
        let named = root.join(file).with_extension(extension);
        named.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::rename(staged.path().join(file), &named)?;
        let mut folders = named.ancestors().skip(1).take_while(|folder| folder.starts_with(root));
        folders.try_for_each(sync_folder)?;
    }
    if !is_new {
        return Ok(());
    }
    // Remove the unfinished files of any executor that a cluster has lost.
    for entry in root
        .read_dir()?
        .flatten()
        .filter(|entry| entry.path().to_string_lossy().ends_with(PARTIAL_SUFFIX))
    {
        let _ = fs::remove_file(entry.path());
    }
    staged.publish(false)
}
