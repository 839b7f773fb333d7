//! Reads the files in a zip archive, each by its byte range, so that many can be read at once.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::common::Result;
use zip::result::ZipResult;
use zip::{CompressionMethod, ZipArchive};

use super::paged_file::Cursor;
use super::{Container, FileRange, FolderEntry, Location, PagedFile, Version, folder_entries};

/// The fixed part of the header before each file. Its last four bytes give the lengths of the rest.
const LOCAL_HEADER_BYTES: u64 = 30;

#[derive(Debug)]
pub(crate) struct ZipContainer {
    file: Location,
    version: Version,
    members: BTreeMap<String, Member>,
}

#[derive(Debug)]
struct Member {
    header_start: u64,
    stored_size: u64,
    size: u64,
    crc: u32,
    method: CompressionMethod,
    is_encrypted: bool,
}

impl ZipContainer {
    pub async fn open(file: Location, version: Version) -> Result<Self> {
        let list = |pages| {
            members(pages).map_err(|error| format!("the zip archive cannot be read ({error})"))
        };
        Ok(Self { members: PagedFile::parse((&file, &version), list).await?, file, version })
    }
}

fn members(pages: Arc<PagedFile>) -> ZipResult<BTreeMap<String, Member>> {
    let archive = ZipArchive::new(Cursor { pages, position: 0 })?;
    let mut members = BTreeMap::new();
    for index in 0..archive.len() {
        let entry = archive.by_index_data(index)?;
        let member = Member {
            header_start: entry.header_start(),
            stored_size: entry.compressed_size(),
            size: entry.size(),
            crc: entry.crc32(),
            method: entry.compression(),
            is_encrypted: entry.encrypted(),
        };
        // zarr-python rewrites a key by appending it, so the last entry of a name counts.
        if !entry.is_dir() {
            let name = entry.name()?.replace('\\', "/");
            members.insert(name.trim_start_matches("./").to_owned(), member);
        }
    }
    Ok(members)
}

#[async_trait]
impl Container for ZipContainer {
    fn file(&self) -> (&Location, &Version) {
        (&self.file, &self.version)
    }

    fn kind(&self) -> &'static str {
        "a zip archive"
    }

    async fn version(&self, _: &Location, key: &str) -> Result<Option<Version>> {
        Ok(self.members.get(key).map(|member| self.version.of_part(member.size)))
    }

    async fn read(
        &self,
        location: &Location,
        key: &str,
        part: &FileRange,
    ) -> Result<Option<(Bytes, Version)>> {
        let Some(member) = self.members.get(key) else { return Ok(None) };
        let range = part.within(member.size).map_err(|cause| location.problem(cause))?;
        let fetch = |start: u64, len: u64| {
            self.file.read_unchanged(start..start.saturating_add(len), &self.version)
        };
        let header = fetch(member.header_start, LOCAL_HEADER_BYTES).await?;
        let length = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let start = member.header_start + LOCAL_HEADER_BYTES + length(26) + length(28);
        let version = self.version.of_part(member.size);
        let whole = match member.method {
            _ if member.is_encrypted => return Err(location.problem("is encrypted")),
            CompressionMethod::STORE if range != (0..member.size) => {
                return Ok(Some((fetch(start.saturating_add(range.start), range.end - range.start).await?, version)));
            }
            CompressionMethod::STORE => fetch(start, member.size).await?,
            CompressionMethod::DEFLATE if member.size <= 2 << 30 => {
                let (stored, mut whole) = (fetch(start, member.stored_size).await?, Vec::new());
                let inflated = flate2::bufread::DeflateDecoder::new(&stored[..]).take(member.size).read_to_end(&mut whole);
                inflated.map_err(|error| location.problem(format!("is damaged in the archive ({error})")))?;
                whole.into()
            }
            method => return Err(location.problem(format!("is packed with {method}; only stored files, and deflated ones up to 2 GiB, can be read"))),
        };
        let mut crc = flate2::Crc::new();
        crc.update(&whole);
        if crc.sum() != member.crc || whole.len() as u64 != member.size {
            return Err(location.problem("is damaged: its checksum in the archive does not match"));
        }
        Ok(Some((whole.slice(range.start as usize..range.end as usize), version)))
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        Ok(folder_entries(&self.members, folder))
    }
}
