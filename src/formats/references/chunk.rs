//! A chunk that lies in another file, as those of references and of Icechunk do.

use std::ops::Range;

use bytes::Bytes;
use datafusion::common::Result;

use crate::errors::message;
use crate::storage::{FileRange, Location, Version};

pub(crate) struct ExternalChunk<'a> {
    /// The chunk's place in its store, for errors.
    pub item: &'a Location,
    pub file: Location,
    /// Without a range, the chunk is the whole file.
    pub range: Option<Range<u64>>,
}

impl ExternalChunk<'_> {
    pub async fn file_version(&self) -> Result<Version> {
        self.required(self.file.version().await)
    }

    /// Reads part of the chunk. Also gives the version of its file.
    pub async fn read(&self, part: &FileRange) -> Result<(Bytes, Version)> {
        let part = match &self.range {
            None => part.clone(),
            Some(Range { start, end }) => {
                let wanted = part.within(end - start).map_err(|cause| self.item.problem(cause))?;
                FileRange::Range(start + wanted.start..start + wanted.end)
            }
        };
        self.required(self.file.read(&part).await)
    }

    /// The chunk's version, given that of its file.
    pub fn version_in(&self, file: &Version) -> Version {
        let range = self.range.clone().unwrap_or(0..file.size);
        let address = format_args!("{} {}", self.file.identity(), range.start);
        file.of_part_at(range.end - range.start, address)
    }

    /// Makes a missing file an error: a chunk whose file is gone is lost, not one that was never written.
    fn required<T>(&self, outcome: Result<Option<T>>) -> Result<T> {
        let refers_to = |what: String| self.item.problem(format!("refers to {what}"));
        let found = outcome.map_err(|error| refers_to(message(&error)))?;
        found.ok_or_else(|| refers_to(format!("{}, which does not exist", self.file)))
    }
}

/// Reads part of an item that its container holds in memory. `version` is that of the container's file.
pub(crate) fn read_inline(
    item: &Location,
    (bytes, version): (&Bytes, &Version),
    part: &FileRange,
) -> Result<(Bytes, Version)> {
    let range = part.within(bytes.len() as u64).map_err(|cause| item.problem(cause))?;
    Ok((bytes.slice(range.start as usize..range.end as usize), version.of_part(bytes.len() as u64)))
}
