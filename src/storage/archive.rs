//! The files in a zip archive, each read by its own range so that many can be read at once.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};

use bytes::Bytes;
use datafusion::common::Result;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use zip::{CompressionMethod, ZipArchive};

use super::place::Entry;
use super::{Part, Place, Version};

/// Bytes read at a time while the archive's directory is parsed.
const PAGE_BYTES: u64 = 256 << 10;

/// The fixed part of the header before each file. Its last four bytes give the lengths of the rest.
const LOCAL_HEADER_BYTES: u64 = 30;

#[derive(Debug)]
pub(super) struct Archive {
    pub file: Place,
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

impl Archive {
    pub async fn open(file: Place) -> Result<Self> {
        let version = file.version().await?.ok_or_else(|| file.problem("no such file"))?;
        let pages = Pages {
            file: file.clone(),
            version: version.clone(),
            runtime: Handle::current(),
            position: 0,
            page: (0, Bytes::new()),
        };
        let list = move || -> zip::result::ZipResult<_> {
            let archive = ZipArchive::new(pages)?;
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
                    members.insert(
                        entry.name()?.replace('\\', "/").trim_start_matches("./").to_owned(),
                        member,
                    );
                }
            }
            Ok(members)
        };
        let members =
            tokio::task::spawn_blocking(list).await.map_err(|error| file.problem(error))?;
        let members = members
            .map_err(|error| file.problem(format!("the zip archive cannot be read ({error})")))?;
        Ok(Self { file, version, members })
    }

    pub fn version(&self, key: &str) -> Option<Version> {
        self.members.get(key).map(|member| self.version.of_part(member.size))
    }

    /// Boxed, because reading a place may in turn read an archive.
    fn fetch(&self, range: std::ops::Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        Box::pin(self.file.read_unchanged(range, &self.version))
    }

    /// `place` is the member, for errors.
    pub async fn read(
        &self,
        place: &Place,
        key: &str,
        part: &Part,
    ) -> Result<Option<(Bytes, Version)>> {
        let Some(member) = self.members.get(key) else { return Ok(None) };
        let range = part.within(member.size).map_err(|cause| place.problem(cause))?;
        let fetch = |start: u64, len: u64| self.fetch(start..start.saturating_add(len));
        let header = fetch(member.header_start, LOCAL_HEADER_BYTES).await?;
        let length = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let start = member.header_start + LOCAL_HEADER_BYTES + length(26) + length(28);
        let version = self.version.of_part(member.size);
        let whole = match member.method {
            _ if member.is_encrypted => return Err(place.problem("is encrypted")),
            CompressionMethod::STORE if range != (0..member.size) => {
                return Ok(Some((fetch(start.saturating_add(range.start), range.end - range.start).await?, version)));
            }
            CompressionMethod::STORE => fetch(start, member.size).await?,
            CompressionMethod::DEFLATE if member.size <= 2 << 30 => {
                let (stored, mut whole) = (fetch(start, member.stored_size).await?, Vec::new());
                let inflated = flate2::bufread::DeflateDecoder::new(&stored[..]).take(member.size).read_to_end(&mut whole);
                inflated.map_err(|error| place.problem(format!("is damaged in the archive ({error})")))?;
                whole.into()
            }
            method => return Err(place.problem(format!("is packed with {method}; only stored files, and deflated ones up to 2 GiB, can be read"))),
        };
        let mut crc = flate2::Crc::new();
        crc.update(&whole);
        if crc.sum() != member.crc || whole.len() as u64 != member.size {
            return Err(place.problem("is damaged: its checksum in the archive does not match"));
        }
        Ok(Some((whole.slice(range.start as usize..range.end as usize), version)))
    }

    pub fn entries(&self, folder: &str) -> Vec<Entry> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let below =
            self.members.range(prefix.clone()..).map_while(|(key, _)| key.strip_prefix(&prefix));
        let mut items: Vec<_> = below
            .map(|key| key.split_once('/').map_or((key, false), |(name, _)| (name, true)))
            .collect();
        items.dedup();
        items
            .into_iter()
            .map(|(name, is_folder)| Entry { name: name.to_owned(), is_folder })
            .collect()
    }
}

/// Blocking reads of a file that may be remote.
struct Pages {
    file: Place,
    version: Version,
    runtime: Handle,
    position: u64,
    page: (u64, Bytes),
}

impl Read for Pages {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.position >= self.version.size {
            return Ok(0);
        }
        let start = self.position - self.position % PAGE_BYTES;
        if self.page.0 != start || self.page.1.is_empty() {
            let read = self
                .file
                .read_unchanged(start..self.version.size.min(start + PAGE_BYTES), &self.version);
            self.page = (
                start,
                self.runtime
                    .block_on(read)
                    .map_err(|error| io::Error::other(crate::errors::message(&error)))?,
            );
        }
        let len = (&self.page.1[(self.position - start) as usize..]).read(buffer)?;
        self.position += len as u64;
        Ok(len)
    }
}

impl Seek for Pages {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.version.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}
