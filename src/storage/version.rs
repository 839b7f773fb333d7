//! File versions: the size, times, inode and ETag that identify a file's content without reading it.

use std::fs::Metadata;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use object_store::ObjectMeta;

/// A file's version, which changes whenever the file does.
#[derive(Clone, Debug)]
pub(crate) struct Version {
    pub size: u64,
    modified: SystemTime,
    /// The inode and the time of its last change, which also moves when `modified` is forged.
    inode: (u64, i64, i64),
    /// The mode, the owner, the group and the number of links. Their change moves the inode's time too.
    attributes: (u32, u32, u32, u64),
    tag: Option<String>,
    /// Whether any write after this version was seen is sure to give another.
    is_settled: bool,
    /// When the file last changed, by its own machine's clock.
    written: SystemTime,
}

/// Tells a folder from one that has taken its name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FolderId(u64, Option<SystemTime>);

impl FolderId {
    pub(super) fn of(metadata: &Metadata) -> Self {
        Self(Version::of_file(metadata).inode.0, metadata.created().ok())
    }
}

impl Version {
    pub fn of_file(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let (inode, attributes) = {
            use std::os::unix::fs::MetadataExt;
            (
                (metadata.ino(), metadata.ctime(), metadata.ctime_nsec()),
                (metadata.mode(), metadata.uid(), metadata.gid(), metadata.nlink()),
            )
        };
        #[cfg(not(unix))]
        let (inode, attributes) = Default::default();
        let modified = metadata.modified().unwrap_or(UNIX_EPOCH);
        let changed = Duration::new(inode.1.try_into().unwrap_or(0), inode.2 as u32);
        let (written, is_settled) = (UNIX_EPOCH + changed, has_settled(modified));
        Self { size: metadata.len(), modified, inode, attributes, tag: None, is_settled, written }
    }

    pub fn of_object(meta: &ObjectMeta) -> Self {
        // Stores give the time with more digits in listings than in replies; a tag says it all.
        let modified = if meta.e_tag.is_some() { UNIX_EPOCH } else { meta.last_modified.into() };
        let is_settled = meta.e_tag.is_some() || has_settled(modified);
        let (tag, written) = (meta.e_tag.clone(), meta.last_modified.into());
        Self {
            size: meta.size,
            modified,
            inode: (0, 0, 0),
            attributes: (0, 0, 0, 0),
            tag,
            is_settled,
            written,
        }
    }

    pub(super) fn tag(&self) -> Option<&String> {
        self.tag.as_ref()
    }

    /// The ETag. A local file has the one that `object_store` makes up for it.
    pub fn etag(&self) -> String {
        let micros = self.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        self.tag.clone().unwrap_or_else(|| format!("{:x}-{micros:x}-{:x}", self.inode.0, self.size))
    }

    /// The time of the last change, as the file system or the server states it.
    pub fn last_modified(&self) -> SystemTime {
        if self.tag.is_some() { self.written } else { self.modified }
    }

    pub fn written(&self) -> SystemTime {
        self.written
    }

    /// Whether the file was written after `time`. A write in the future shows only that two clocks differ.
    pub fn is_newer_than(&self, time: SystemTime) -> bool {
        time < self.written && self.written <= SystemTime::now()
    }

    /// Whether the two differ at most by what `chmod` or a new hard link does. If neither explains the
    /// inode's time, the file was rewritten and given its old time back, as by `cp -p`.
    pub fn same_but_for_attributes(&self, other: &Self) -> bool {
        (self.size, self.modified, self.inode.0, &self.tag)
            == (other.size, other.modified, other.inode.0, &other.tag)
            && (self.inode == other.inode || self.attributes != other.attributes)
    }

    /// Whether `later` could be this file with more bytes appended.
    pub fn may_have_grown_to(&self, later: &Self) -> bool {
        self.inode.0 == later.inode.0 && later.size > self.size
    }

    /// Whether any later write is sure to give another version.
    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// The version of a file of this size within this one.
    pub fn of_part(&self, size: u64) -> Self {
        Self { size, ..self.clone() }
    }

    /// Like [`Self::of_part`], for a part that may later be looked for at another `address`.
    pub fn of_part_at(&self, size: u64, address: impl std::fmt::Display) -> Self {
        let tag = format!("{} {address}", self.tag.as_deref().unwrap_or_default());
        Self { tag: Some(tag), ..self.of_part(size) }
    }

    /// Text that two versions share if they are the same but for attributes, also when two machines
    /// see them on a shared file system.
    pub fn identity(&self) -> String {
        Self { inode: (self.inode.0, 0, 0), ..self.clone() }.fingerprint()
    }

    /// Text that two versions share if they are equal.
    pub fn fingerprint(&self) -> String {
        let modified = self.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        format!(
            "{} {modified} {:?} {}",
            self.size,
            self.inode,
            self.tag.as_deref().unwrap_or_default()
        )
    }
}

impl PartialEq for Version {
    fn eq(&self, other: &Self) -> bool {
        self.same_but_for_attributes(other) && self.inode == other.inode
    }
}

/// Whether a later write would change this modification time. One in the same tick of the file system's
/// clock would not, and some servers give no time at all.
fn has_settled(modified: SystemTime) -> bool {
    let since_epoch = modified.duration_since(UNIX_EPOCH).unwrap_or_default();
    let tick = Duration::from_millis(if since_epoch.subsec_nanos() == 0 { 2000 } else { 20 });
    !since_epoch.is_zero() && modified.elapsed().is_ok_and(|age| age > tick)
}
