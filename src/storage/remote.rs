//! Reads and lists objects in an object store, and explains its errors.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt};

use super::location::FolderEntry;
use super::unranged::{self, MAX_UNRANGED_BYTES};
use super::{DiskCache, FileRange, Version};

/// The store's client repeats failed requests, but not every reply that breaks off.
const BODY_ATTEMPTS: u32 = 3;

/// A connected store.
#[derive(Clone, Debug)]
pub(crate) struct RemoteStore {
    pub store: Arc<dyn ObjectStore>,
    /// The store's scheme and host.
    pub origin: String,
    /// A digest that tells apart URLs that differ only in their redacted user or query.
    pub credentials_digest: String,
    /// Whether 403 means "absent": a bucket that may not be listed answers so for what it does not have.
    pub is_forbidden_absent: bool,
    /// The disk cache, or `None` for a store in memory.
    pub disk_cache: Option<Arc<DiskCache>>,
    /// Whether another process finds the same store at the URL less its credentials.
    pub is_shared: bool,
    pub anonymous: Option<bool>,
    /// Advice that is added to the message when access is denied.
    pub denied_hint: &'static str,
}

impl RemoteStore {
    /// Turns "not found" into `None`, and any other failure into its description.
    fn found<T>(&self, result: Result<T, Error>) -> Result<Option<T>, String> {
        match result {
            Ok(value) => Ok(Some(value)),
            Err(error @ Error::NotFound { .. }) if known_cause(&error).is_none() => Ok(None),
            Err(Error::PermissionDenied { .. }) if self.is_forbidden_absent => Ok(None),
            Err(error) => Err(self.explain(&error)),
        }
    }

    pub fn explain(&self, error: &Error) -> String {
        match (known_cause(error), error) {
            (Some(cause), _) => format!("{cause} ({error})"),
            (None, Error::PermissionDenied { .. } | Error::Unauthenticated { .. }) => {
                format!("access denied.{} ({error})", self.denied_hint)
            }
            (None, _) => error.to_string(),
        }
    }

    pub async fn version(&self, path: &Path) -> Result<Option<Version>, String> {
        Ok(self.found(self.store.head(path).await)?.as_ref().map(Version::of_object))
    }

    pub async fn read(
        &self,
        path: &Path,
        part: &FileRange,
    ) -> Result<Option<(Bytes, Version)>, String> {
        let Some(disk) = &self.disk_cache else { return self.fetch(path, part).await };
        let key = || match part {
            FileRange::Whole { .. } => self.key_of(path),
            FileRange::Range(range) => format!("{} {range:?}", self.key_of(path)),
        };
        if let Some(cached) = disk.get(key)
            && let Some(version) = self.version(path).await?
            && let Some(bytes) = cached.if_version_is(&version)
        {
            return part.within(version.size).map(|_| Some((bytes, version)));
        }
        let fetched = self.fetch(path, part).await?;
        fetched.iter().for_each(|(bytes, version)| disk.put(key, version, bytes));
        Ok(fetched)
    }

    fn key_of(&self, path: &Path) -> String {
        format!("{}/{path}{}", self.origin, self.credentials_digest)
    }

    async fn fetch(
        &self,
        path: &Path,
        part: &FileRange,
    ) -> Result<Option<(Bytes, Version)>, String> {
        if let Some((whole, version)) = unranged::get(|| self.key_of(path))
            && self.version(path).await?.as_ref() == Some(&version)
        {
            let wanted = part.within(version.size)?;
            return Ok(Some((whole.slice(wanted.start as usize..wanted.end as usize), version)));
        }
        let mut range = match part {
            FileRange::Whole { .. } => None,
            FileRange::Range(range) => Some(GetRange::Bounded(range.clone())),
        };
        let mut attempt = 1;
        loop {
            let options = GetOptions { range: range.clone(), ..Default::default() };
            let reply = match self.store.get_opts(path, options).await {
                Err(Error::NotSupported { .. }) if range.is_some() => {
                    range = None;
                    continue;
                }
                reply => self.found(reply)?,
            };
            let Some(reply) = reply else { return Ok(None) };
            let version = Version::of_object(&reply.meta);
            let wanted = part.within(version.size)?;
            let sent = reply.range.clone();
            if sent != wanted && version.size > MAX_UNRANGED_BYTES {
                return Err("the server does not answer ranged requests".to_owned());
            }
            let failure = match reply.bytes().await {
                Ok(bytes) if bytes.len() as u64 == sent.end - sent.start => {
                    if sent != wanted {
                        unranged::put(self.key_of(path), (bytes.clone(), version.clone()));
                    }
                    let start = (wanted.start - sent.start) as usize;
                    let end = (wanted.end - sent.start) as usize;
                    return Ok(Some((bytes.slice(start..end), version)));
                }
                Ok(bytes) => format!("the reply broke off after {} bytes", bytes.len()),
                Err(error) => format!("the reply broke off ({error})"),
            };
            if attempt == BODY_ATTEMPTS {
                return Err(failure);
            }
            tokio::time::sleep(Duration::from_millis(100) * attempt).await;
            attempt += 1;
        }
    }

    pub async fn entries(&self, path: &Path) -> Result<Vec<FolderEntry>, String> {
        let listing = self.found(self.store.list_with_delimiter(Some(path)).await)?;
        let Some(mut listing) = listing else { return Ok(Vec::new()) };
        listing.common_prefixes.sort();
        let folders = listing.common_prefixes.iter().map(|path| (path, true));
        // Consoles mark a folder by an empty object whose name ends in a slash, which a path drops.
        let is_marker =
            |object: &Path| object == path || listing.common_prefixes.binary_search(object).is_ok();
        let files =
            listing.objects.iter().filter(|meta| meta.size > 0 || !is_marker(&meta.location));
        let files = files.map(|meta| (&meta.location, false));
        let entry = |(path, is_folder): (&Path, bool)| {
            Some(FolderEntry { name: path.filename()?.to_owned(), is_folder })
        };
        Ok(folders.chain(files).filter_map(entry).collect())
    }
}

/// Explains a failure that is recognised by the words in the client's error.
pub(super) fn known_cause(error: &Error) -> Option<&'static str> {
    const REGION: &str = "the bucket is in another region. Name it in AWS_REGION";
    const CAUSES: [(&str, &str); 7] = [
        ("NoSuchBucket", "there is no such bucket"),
        ("ContainerNotFound", "there is no such container"),
        ("redirect without LOCATION", REGION),
        ("AuthorizationHeaderMalformed", REGION),
        ("?delete", "the server refuses S3's bulk delete, without which nothing can be removed"),
        (
            "Content-Length Header missing",
            "the server sends no Content-Length, as some do that compress or stream their replies. Download the files first",
        ),
        // The HTTP store reports this as "not found".
        ("405 Method", "the server does not allow this kind of request"),
    ];
    let text = error.to_string();
    CAUSES.into_iter().find(|(words, _)| text.contains(words)).map(|(_, cause)| cause)
}
