//! Reads a file of metadata: a header, and then a FlatBuffer that is usually compressed.

use std::io::{self, Read};

use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use icechunk_format::format_constants::{
    CompressionAlgorithmBin, FileTypeBin, ICECHUNK_FILE_HEADER_LEN, SpecVersionBin,
    parse_file_header,
};
use icechunk_format::{IcechunkFormatError, IcechunkFormatErrorKind, IcechunkResult};

use crate::errors::catch_panic;
use crate::storage::{FileRange, Location, Storage, Version};

/// The limit of such a file, as it is stored and when it is unpacked.
const MAX_BYTES: u64 = 1 << 30;

pub(super) struct MetadataFile<T> {
    pub content: T,
    pub location: Location,
    pub version: Version,
    /// The memory of its unpacked bytes.
    pub held: MemoryReservation,
}

/// Calls the library, which panics on some damage that its verifier lets through.
pub(super) fn guarded<T>(file: &Location, call: impl FnOnce() -> IcechunkResult<T>) -> Result<T> {
    let describe = |error: IcechunkFormatError| match error.kind {
        IcechunkFormatErrorKind::InvalidSpecVersion { found, .. } => {
            format!("is in Icechunk's format {found}, and 1 and 2 can be read")
        }
        flaw => format!("is damaged: {flaw}"),
    };
    catch_panic(|| call().map_err(describe)).map_err(|cause| file.problem(cause))
}

/// Reads and parses a file. `None` if it is absent.
pub(super) async fn read<T>(
    location: Location,
    storage: &Storage,
    kind: FileTypeBin,
    parse: impl FnOnce(SpecVersionBin, Vec<u8>) -> IcechunkResult<T>,
) -> Result<Option<MetadataFile<T>>> {
    let Some((bytes, version)) = location.read(&FileRange::Whole { limit: MAX_BYTES }).await?
    else {
        return Ok(None);
    };
    let header = guarded(&location, || parse_file_header(&bytes))?;
    if header.file_type != kind {
        return Err(location
            .problem(format!("is damaged: it is a {:?}, and no {kind:?}", header.file_type)));
    }
    let body = || -> io::Result<Box<dyn Read>> {
        let stored = &bytes[ICECHUNK_FILE_HEADER_LEN..];
        Ok(match header.compression {
            CompressionAlgorithmBin::None => Box::new(stored),
            CompressionAlgorithmBin::Zstd => Box::new(zstd::Decoder::with_buffer(stored)?),
        })
    };
    let damaged = |error: io::Error| location.problem(format!("is damaged or cut off ({error})"));
    // The frames do not state their size, so it is counted before any memory is taken.
    let counted = body().and_then(|body| io::copy(&mut body.take(MAX_BYTES + 1), &mut io::sink()));
    let size = counted.map_err(damaged)?;
    if size > MAX_BYTES {
        return Err(
            location.problem(format!("unpacks to more than the limit, {} MiB", MAX_BYTES >> 20))
        );
    }
    let held = storage.reserve(&location, size as usize)?;
    let mut buffer = vec![0; size as usize];
    body().and_then(|mut body| body.read_exact(&mut buffer)).map_err(damaged)?;
    let content = guarded(&location, || parse(header.spec_version, buffer))?;
    Ok(Some(MetadataFile { content, location, version, held }))
}
