//! kerchunk's references: a Zarr store whose chunks are ranges of other files.
//!
//! [`from_json`] reads them from JSON, and [`from_parquet`] from a folder of Parquet files.

mod chunk;
mod from_json;
mod from_parquet;

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use serde_json::Value;

pub(super) use self::chunk::{ExternalChunk, read_inline};
use self::from_parquet::ParquetReferences;
use super::json;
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
        Self { file, version, listed, tables, targets, is_remote, _held: None }
    }

    async fn reference(&self, key: &str) -> Result<Option<Reference>> {
        match (self.listed.get(key), &self.tables) {
            (None, Some(tables)) => tables.reference(key).await,
            (listed, _) => Ok(listed.cloned()),
        }
    }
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
                let chunk =
                    ExternalChunk { item: location, file: self.targets.locate(&name)?, range };
                Some(chunk.version_in(&chunk.file_version().await?))
            }
        })
    }

    async fn read(
        &self,
        location: &Location,
        key: &str,
        part: &FileRange,
    ) -> Result<Option<(Bytes, Version)>> {
        Ok(match self.reference(key).await? {
            None => None,
            Some(Reference::Inline(bytes)) => {
                Some(read_inline(location, (&bytes, &self.version), part)?)
            }
            Some(Reference::External(name, range)) => {
                let chunk =
                    ExternalChunk { item: location, file: self.targets.locate(&name)?, range };
                let (bytes, file_version) = chunk.read(part).await?;
                Some((bytes, chunk.version_in(&file_version)))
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
