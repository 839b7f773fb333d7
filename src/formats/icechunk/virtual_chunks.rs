//! Virtual chunks: ranges of files outside the repository, which may have changed since they were recorded.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use datafusion::common::Result;
use icechunk_format::manifest::{Checksum, VirtualChunkLocation};

use crate::formats::references::ExternalChunk;
use crate::storage::{Location, TargetResolver, Version, redact};

pub(super) struct VirtualFiles {
    pub targets: TargetResolver,
    /// What `vcc://name/` stands for, by the name. If the settings cannot be read, this holds the reason.
    pub prefixes: Result<BTreeMap<String, String>, String>,
}

impl VirtualFiles {
    /// The file that a chunk names. `item` is the chunk, for errors.
    pub fn locate(&self, item: &Location, named: &VirtualChunkLocation) -> Result<Location> {
        let url = match named.parse_vcc() {
            None => named.url().to_owned(),
            Some((name, path)) => {
                let prefixes = self.prefixes.as_ref().map_err(|cause| item.problem(cause))?;
                let unknown = || {
                    item.problem(format!(
                        "refers to {}, but no container has that name",
                        redact(named.url())
                    ))
                };
                format!("{}/{path}", prefixes.get(name).ok_or_else(unknown)?.trim_end_matches('/'))
            }
        };
        self.targets
            .locate(&url.strip_prefix("gcs://").map_or(url.clone(), |rest| format!("gs://{rest}")))
    }
}

/// Fails if a chunk's file has another tag or a later time than the manifest records.
pub(super) fn check_unchanged(
    chunk: &ExternalChunk,
    recorded: Option<&Checksum>,
    file: &Version,
) -> Result<()> {
    let sign = match recorded {
        Some(Checksum::ETag(tag)) if file.etag().trim_matches('"') != tag.0.trim_matches('"') => {
            "another ETag"
        }
        Some(Checksum::LastModified(time))
            if file.last_modified() > UNIX_EPOCH + Duration::from_secs(time.0.into()) =>
        {
            "a later time"
        }
        _ => return Ok(()),
    };
    Err(chunk.item.problem(format!(
        "refers to {}, which has changed: it has {sign} than the repository records",
        chunk.file
    )))
}
