//! Scratch files in `TMPDIR`. They have no name, so that not even a kill leaves them behind.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::{Stream, stream};

use super::read_exact_at;

const READ_BYTES: u64 = 128 << 10;

/// A scratch file and its length. Clones share the file: one of them writes at its end, and any may read.
#[derive(Clone, Debug)]
pub(crate) struct ScratchFile(Arc<(File, AtomicU64)>);

pub(crate) fn explain_scratch_error(error: io::Error) -> io::Error {
    let folder = std::env::temp_dir();
    let cause = format!("cannot keep rows in {}: {error}", folder.display());
    io::Error::new(error.kind(), format!("{cause}. TMPDIR names another folder"))
}

impl ScratchFile {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new((
            tempfile::tempfile().map_err(explain_scratch_error)?,
            AtomicU64::new(0),
        ))))
    }

    pub fn len(&self) -> u64 {
        self.0.1.load(Ordering::Acquire)
    }

    pub fn reader(&self, range: Range<u64>) -> impl io::Read + Send + use<> {
        io::BufReader::new(RangeReader(self.clone(), range))
    }

    fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        read_exact_at(&self.0.0, &mut bytes, range.start).map(|()| bytes.into())
    }
}

impl Write for ScratchFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = (&self.0.0).write(bytes).map_err(explain_scratch_error)?;
        self.0.1.fetch_add(written as u64, Ordering::Release);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct RangeReader(ScratchFile, Range<u64>);

impl io::Read for RangeReader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Self(scratch, unread) = self;
        let len = (bytes.len() as u64).min(unread.end - unread.start);
        read_exact_at(&scratch.0.0, &mut bytes[..len as usize], unread.start)?;
        unread.start += len;
        Ok(len as usize)
    }
}

/// Lets DataFusion's sorts, joins and groups spill into scratch files.
pub(crate) struct ScratchFileFactory;

impl TempFileFactory for ScratchFileFactory {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(ScratchFile::new()?))
    }
}

impl SpillFile for ScratchFile {
    fn size(&self) -> Option<u64> {
        Some(self.len())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let next = |(file, start): (Self, u64)| async move {
            let end = file.len().min(start + READ_BYTES);
            Ok(if start < end { Some((file.read(start..end)?, (file, end))) } else { None })
        };
        Ok(Box::pin(stream::try_unfold((self.clone(), 0), next)))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl SpillWriter for ScratchFile {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
