//! A folder of new files, none of which stays if the statement fails.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use datafusion::common::Result;
use parking_lot::Mutex;
use rand::distr::{Alphanumeric, SampleString};

use crate::export::staging::StagedFolder;
use crate::storage::{CleanupGuard, FolderEntry, Location, PARTIAL_SUFFIX, sync_folder};

/// What to do if the folder has files already.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfFilled {
    Refuse,
    Append,
    Overwrite,
}

pub(in crate::export) struct OutputFolder {
    target: Location,
    if_filled: IfFilled,
    /// The files that the new ones replace, relative to the target.
    old_files: Vec<String>,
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
    pub(super) async fn new(
        target: &Location,
        extension: &str,
        if_filled: IfFilled,
    ) -> Result<Self> {
        let old_files = match if_filled {
            IfFilled::Refuse => refuse_if_filled(target).await.map(|()| Vec::new())?,
            IfFilled::Append => Vec::new(),
            IfFilled::Overwrite => replaceable_files(target, extension).await?,
        };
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
            if_filled,
            old_files,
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
            (Cleanup::Remove(undo), _) => {
                let count = undo.run_if_failed(written).await?;
                self.target.remove_all(self.old_files).await.map(|()| count)
            }
            (Cleanup::Staged(staged), Some(path)) if written.is_ok() => {
                // Another job may have written there meanwhile.
                match self.if_filled {
                    IfFilled::Refuse => refuse_if_filled(&self.target).await?,
                    IfFilled::Overwrite => {
                        drop(replaceable_files(&self.target, &self.extension).await?)
                    }
                    IfFilled::Append => {}
                }
                let replaces = !self.old_files.is_empty();
                let published =
                    publish(staged, &self.files.lock(), &self.extension, path, replaces);
                published.map_err(|error| self.target.problem(error)).and(written)
            }
            _ => written,
        }
    }
}

/// Readers of a folder skip such names, as `_SUCCESS` and `.DS_Store`.
fn is_hidden(name: &str) -> bool {
    name.starts_with(['.', '_']) && !name.contains('=')
}

async fn refuse_if_filled(target: &Location) -> Result<()> {
    match target.entries().await?.iter().all(|entry| is_hidden(&entry.name)) {
        true => Ok(()),
        false => Err(target.problem(
            "this folder has files already, and a query would count the old rows with the new. OPTIONS (overwrite true) replaces them, and OPTIONS (append true) adds to them",
        )),
    }
}

/// Lists a folder's files at any depth. Fails if one is not of the export's format, so that a mistaken path
/// loses nothing.
async fn replaceable_files(target: &Location, extension: &str) -> Result<Vec<String>> {
    let (mut files, mut folders) = (Vec::new(), vec![(target.clone(), String::new())]);
    while let Some((folder, prefix)) = folders.pop() {
        for FolderEntry { name, is_folder } in folder.entries().await? {
            let is_marker = ["_SUCCESS", ".DS_Store"].contains(&name.as_str());
            if is_folder && !is_hidden(&name) {
                folders.push((folder.child(&name), format!("{prefix}{name}/")));
            } else if !is_folder && (is_marker || name.ends_with(&format!(".{extension}"))) {
                files.push(format!("{prefix}{name}"));
            } else {
                return Err(target.problem(format!(
                    "has {prefix}{name}, which is no .{extension} file, so the folder is not replaced. Write elsewhere"
                )));
            }
        }
    }
    Ok(files)
}

/// Publishes the staged files. A folder that is new or replaced appears in one step. To one that has files,
/// the new ones are added, each whole.
fn publish(
    staged: StagedFolder,
    files: &[String],
    extension: &str,
    target: &Path,
    replaces: bool,
) -> io::Result<()> {
    let is_new = replaces || target.read_dir().map_or(true, |mut entries| entries.next().is_none());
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
    staged.publish(replaces)
}
