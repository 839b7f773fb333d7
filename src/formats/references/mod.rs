//! kerchunk's references: a Zarr store whose chunks are ranges of other files.
//!
//! [`from_json`] reads them from JSON, and [`from_parquet`] from a folder of Parquet files.

mod from_json;
mod from_parquet;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use parking_lot::Mutex;
use serde_json::Value;

use self::from_parquet::ParquetReferences;
use super::json;
use crate::errors::message;
use crate::storage::{
    Container, FileRange, FolderEntry, Location, Storage, TargetResolver, Version, folder_entries,
};

/// The memory that references take for each byte of their JSON. Parsing them takes twice as much.
const MEMORY_PER_JSON_BYTE: usize = 4;

#[derive(Clone)]
enum Reference {
    Inline(Bytes),
    /// A path or a URL; without a range, the whole file.
    External(Arc<str>, Option<Range<u64>>),
}

pub(crate) struct Manifest {
    file: Location,
    version: Version,
    /// All references, or only the metadata if there are `tables`.
    listed: BTreeMap<String, Reference>,
    tables: Option<ParquetReferences>,
    targets: TargetResolver,
    resolved: Mutex<HashMap<Arc<str>, Location>>,
    is_remote: bool,
    _held: Option<MemoryReservation>,
}

impl Manifest {
    pub async fn from_json(
        file: Location,
        found: &Version,
        targets: TargetResolver,
        storage: &Storage,
    ) -> Result<Self> {
        let size = found.size.min(json::MAX_BYTES) as usize;
        let held = storage.reserve(&file, 2 * MEMORY_PER_JSON_BYTE * size)?;
        let read = file.read(&FileRange::Whole { limit: json::MAX_BYTES }).await?;
        let (bytes, version) = read.ok_or_else(|| file.changed_error())?;
        let listed = from_json::parse(&bytes).map_err(|cause| file.problem(cause))?;
        held.resize(MEMORY_PER_JSON_BYTE * size);
        Ok(Self { _held: Some(held), ..Self::new((file, version), listed, None, targets, &[]) })
    }

    /// Whether a folder's `.zmetadata` is that of references.
    pub fn is_parquet_references(document: &Value) -> bool {
        document.get("record_size").is_some()
    }

    /// Opens a folder of Parquet references, given its `.zmetadata` and that file's location and version.
    pub async fn from_parquet(
        folder: Location,
        document: &Value,
        file: (Location, Version),
        targets: TargetResolver,
    ) -> Result<Self> {
        let problem = |cause| file.0.problem(cause);
        let listed = from_json::of_metadata(&document["metadata"]).map_err(problem)?;
        let tables =
            ParquetReferences::new(folder, &document["record_size"], &listed).map_err(problem)?;
        let sample = tables.sample().await?;
        Ok(Self::new(file, listed, Some(tables), targets, &sample))
    }

    fn new(
        (file, version): (Location, Version),
        listed: BTreeMap<String, Reference>,
        tables: Option<ParquetReferences>,
        targets: TargetResolver,
        sample: &[Reference],
    ) -> Self {
        let is_url = |reference: &Reference| matches!(reference, Reference::External(name, _) if name.contains("://") && !name.starts_with("file:"));
        let is_remote = file.is_remote() || listed.values().chain(sample).any(is_url);
        Self {
            file,
            version,
            listed,
            tables,
            targets,
            resolved: Mutex::default(),
            is_remote,
            _held: None,
        }
    }

    async fn reference(&self, key: &str) -> Result<Option<Reference>> {
        match (self.listed.get(key), &self.tables) {
            (None, Some(tables)) => tables.reference(key).await,
            (listed, _) => Ok(listed.cloned()),
        }
    }

    fn target(&self, name: &Arc<str>) -> Result<Location> {
        if let Some(known) = self.resolved.lock().get(name) {
            return Ok(known.clone());
        }
        let target = self.targets.locate(name)?;
        self.resolved.lock().insert(name.clone(), target.clone());
        Ok(target)
    }
}

/// Makes a missing target an error: a chunk whose file is gone is lost, not one that was never written.
fn required<T>(item: &Location, target: &Location, outcome: Result<Option<T>>) -> Result<T> {
    let found = outcome.map_err(|error| item.problem(format!("refers to {}", message(&error))))?;
    found.ok_or_else(|| item.problem(format!("refers to {target}, which does not exist")))
}

fn version_of(target: &Location, file_version: &Version, range: Option<Range<u64>>) -> Version {
    let range = range.unwrap_or(0..file_version.size);
    file_version
        .of_part_at(range.end - range.start, format_args!("{} {}", target.identity(), range.start))
}

#[async_trait]
impl Container for Manifest {
    fn file(&self) -> (&Location, &Version) {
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

    async fn version(&self, location: &Location, key: &str) -> Result<Option<Version>> {
        Ok(match self.reference(key).await? {
            None => None,
            Some(Reference::Inline(bytes)) => Some(self.version.of_part(bytes.len() as u64)),
            Some(Reference::External(name, range)) => {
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
        location: &Location,
        key: &str,
        part: &FileRange,
    ) -> Result<Option<(Bytes, Version)>> {
        let within = |size: u64| part.within(size).map_err(|cause| location.problem(cause));
        Ok(match self.reference(key).await? {
            None => None,
            Some(Reference::Inline(bytes)) => {
                let (range, version) =
                    (within(bytes.len() as u64)?, self.version.of_part(bytes.len() as u64));
                Some((bytes.slice(range.start as usize..range.end as usize), version))
            }
            Some(Reference::External(name, range)) => {
                let part = match &range {
                    None => part.clone(),
                    Some(Range { start, end }) => within(end - start)
                        .map(|wanted| FileRange::Range(start + wanted.start..start + wanted.end))?,
                };
                let target = self.target(&name)?;
                let (bytes, file_version) = required(location, &target, target.read(&part).await)?;
                Some((bytes, version_of(&target, &file_version, range)))
            }
        })
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        match &self.tables {
            Some(tables) if tables.has_array(folder) => {
                Err(self.file.problem("does not list chunks"))
            }
            _ => Ok(folder_entries(&self.listed, folder)),
        }
    }
}

/// Leaves out the references, which may hold credentials.
impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("file", &self.file).finish_non_exhaustive()
    }
}
