//! kerchunk's references: a Zarr store whose chunks are ranges of other files.
//!
//! [`listed`] reads them from JSON, and [`tables`] from a folder of Parquet files.

mod listed;
mod tables;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use parking_lot::Mutex;
use serde_json::Value;

use self::tables::Tables;
use super::json;
use crate::errors::message;
use crate::storage::{Container, Entry, Part, Place, Targets, Version, entries_among};

#[derive(Clone)]
enum Reference {
    Inline(Bytes),
    /// A path or a URL; without a range, the whole file.
    Elsewhere(Arc<str>, Option<Range<u64>>),
}

pub(crate) struct Manifest {
    file: Place,
    version: Version,
    /// All references, or only the metadata if there are `tables`.
    listed: BTreeMap<String, Reference>,
    tables: Option<Tables>,
    targets: Targets,
    resolved: Mutex<HashMap<Arc<str>, Place>>,
    is_remote: bool,
}

impl Manifest {
    pub async fn from_json(file: Place, targets: Targets) -> Result<Self> {
        let read = file.read(&Part::Whole { limit: json::MAX_BYTES }).await?;
        let (bytes, version) = read.ok_or_else(|| file.changed())?;
        let listed = listed::parse(&bytes).map_err(|cause| file.problem(cause))?;
        Ok(Self::new((file, version), listed, None, targets, &[]))
    }

    /// Whether a folder's `.zmetadata` is that of references.
    pub fn is_of_tables(document: &Value) -> bool {
        document.get("record_size").is_some()
    }

    /// Opens a folder of Parquet references, given its `.zmetadata` and that file's location and version.
    pub async fn from_tables(
        folder: Place,
        document: &Value,
        file: (Place, Version),
        targets: Targets,
    ) -> Result<Self> {
        let problem = |cause| file.0.problem(cause);
        let listed = listed::of_metadata(&document["metadata"]).map_err(problem)?;
        let tables = Tables::new(folder, &document["record_size"], &listed).map_err(problem)?;
        let sample = tables.sample().await?;
        Ok(Self::new(file, listed, Some(tables), targets, &sample))
    }

    fn new(
        (file, version): (Place, Version),
        listed: BTreeMap<String, Reference>,
        tables: Option<Tables>,
        targets: Targets,
        sample: &[Reference],
    ) -> Self {
        let is_url = |reference: &Reference| matches!(reference, Reference::Elsewhere(name, _) if name.contains("://") && !name.starts_with("file:"));
        let is_remote = file.is_remote() || listed.values().chain(sample).any(is_url);
        Self { file, version, listed, tables, targets, resolved: Mutex::default(), is_remote }
    }

    async fn reference(&self, key: &str) -> Result<Option<Reference>> {
        match (self.listed.get(key), &self.tables) {
            (None, Some(tables)) => tables.reference(key).await,
            (listed, _) => Ok(listed.cloned()),
        }
    }

    fn target(&self, name: &Arc<str>) -> Result<Place> {
        if let Some(known) = self.resolved.lock().get(name) {
            return Ok(known.clone());
        }
        let target = self.targets.place(name)?;
        self.resolved.lock().insert(name.clone(), target.clone());
        Ok(target)
    }
}

/// Makes a missing target an error: a chunk whose file is gone is lost, not one that was never written.
fn required<T>(item: &Place, target: &Place, outcome: Result<Option<T>>) -> Result<T> {
    let found = outcome.map_err(|error| item.problem(format!("refers to {}", message(&error))))?;
    found.ok_or_else(|| item.problem(format!("refers to {target}, which does not exist")))
}

fn version_of(target: &Place, file_version: &Version, range: Option<Range<u64>>) -> Version {
    let range = range.unwrap_or(0..file_version.size);
    file_version
        .of_part_at(range.end - range.start, format_args!("{} {}", target.identity(), range.start))
}

#[async_trait]
impl Container for Manifest {
    fn file(&self) -> (&Place, &Version) {
        (&self.file, &self.version)
    }

    fn kind(&self) -> &'static str {
        "a list of references"
    }

    fn is_remote(&self) -> bool {
        self.is_remote
    }

    fn points_elsewhere(&self) -> bool {
        true
    }

    async fn version(&self, location: &Place, key: &str) -> Result<Option<Version>> {
        Ok(match self.reference(key).await? {
            None => None,
            Some(Reference::Inline(bytes)) => Some(self.version.of_part(bytes.len() as u64)),
            Some(Reference::Elsewhere(name, range)) => {
                let target = self.target(&name)?;
                Some(version_of(
                    &target,
                    &required(location, &target, target.version().await)?,
                    range,
                ))
            }
        })
    }

    async fn read(
        &self,
        location: &Place,
        key: &str,
        part: &Part,
    ) -> Result<Option<(Bytes, Version)>> {
        let within = |size: u64| part.within(size).map_err(|cause| location.problem(cause));
        Ok(match self.reference(key).await? {
            None => None,
            Some(Reference::Inline(bytes)) => {
                let (range, version) =
                    (within(bytes.len() as u64)?, self.version.of_part(bytes.len() as u64));
                Some((bytes.slice(range.start as usize..range.end as usize), version))
            }
            Some(Reference::Elsewhere(name, range)) => {
                let part = match &range {
                    None => part.clone(),
                    Some(Range { start, end }) => within(end - start)
                        .map(|wanted| Part::Range(start + wanted.start..start + wanted.end))?,
                };
                let target = self.target(&name)?;
                let (bytes, file_version) = required(location, &target, target.read(&part).await)?;
                Some((bytes, version_of(&target, &file_version, range)))
            }
        })
    }

    async fn entries(&self, folder: &str) -> Result<Vec<Entry>> {
        match &self.tables {
            Some(tables) if tables.has_array(folder) => {
                Err(self.file.problem("does not list chunks"))
            }
            _ => Ok(entries_among(&self.listed, folder)),
        }
    }
}

/// Leaves out the references, which may hold credentials.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("file", &self.file).finish_non_exhaustive()
    }
}
