//! Contiguous variables: values in C order without chunks, cut into boxes that each take one read.

use bytes::Bytes;
use datafusion::common::Result;

use crate::storage::{Location, Version};

/// The size of a box: small enough that a point's series reads little, and large enough to be worth a
/// request.
const CHUNK_BYTES: usize = 512 << 10;

#[derive(Debug)]
pub(super) enum Start {
    At(u64),
    /// The values are in the metadata.
    Inline(Bytes),
    NeverWritten,
}

#[derive(Debug)]
pub(super) struct ContiguousLayout {
    pub chunk: Vec<usize>,
    start: Start,
    shape: Vec<usize>,
    width: usize,
    /// Bytes from one position of each axis to the next.
    strides: Vec<usize>,
}

/// A chunk's bytes in the file: `count` rows of `len` bytes, one for each position of the first axis.
struct StridedRange {
    offset: usize,
    count: usize,
    len: usize,
    stride: usize,
}

impl StridedRange {
    fn span(&self) -> usize {
        (self.count - 1) * self.stride + self.len
    }
}

impl ContiguousLayout {
    /// Lays out the chunks. In a classic file, the positions of the first axis may be a `record` apart,
    /// with other variables between them. Fails unless the values lie within the file's `size`.
    pub fn new(
        start: Start,
        shape: &[usize],
        width: usize,
        record: Option<usize>,
        size: u64,
    ) -> Result<Self, String> {
        let (mut chunk, mut strides) = (shape.to_vec(), shape.to_vec());
        let (mut room, mut stride) = (CHUNK_BYTES / width, width);
        for (axis, len) in shape.iter().map(|len| (*len).max(1)).enumerate().rev() {
            if let Some(record) = record.filter(|_| axis == 0) {
                (room, stride) = (room.min(CHUNK_BYTES / record.max(1)), record);
            }
            chunk[axis] = len.div_ceil(len.div_ceil(room.max(1)));
            strides[axis] = stride;
            (room, stride) = (room / len, stride.saturating_mul(len));
        }
        let flat = Self { chunk, start, shape: shape.to_vec(), width, strides };
        let (needed, found) = match &flat.start {
            Start::At(start) => (start.saturating_add(flat.span()), size),
            Start::Inline(bytes) => (flat.span(), bytes.len() as u64),
            Start::NeverWritten => (0, 0),
        };
        match needed <= found || shape.contains(&0) {
            true => Ok(flat),
            false => Err(format!("is truncated: it has {found} bytes, and {needed} are needed")),
        }
    }

    /// The bytes from the first value to the end of the last.
    fn span(&self) -> u64 {
        let steps = self.shape.iter().zip(&self.strides);
        let steps = steps.map(|(len, stride)| len.saturating_sub(1).saturating_mul(*stride));
        steps.fold(self.width, usize::saturating_add) as u64
    }

    fn stored_range(&self, indices: &[usize]) -> StridedRange {
        let first = |axis: usize| indices[axis] * self.chunk[axis];
        let mut lens =
            (0..indices.len()).map(|axis| self.chunk[axis].min(self.shape[axis] - first(axis)));
        StridedRange {
            offset: (0..indices.len()).map(|axis| first(axis) * self.strides[axis]).sum(),
            count: lens.next().unwrap_or(1),
            len: lens.product::<usize>() * self.width,
            stride: self.strides.first().copied().unwrap_or(0),
        }
    }

    pub fn stored_size(&self, indices: &[usize]) -> Option<u64> {
        (!matches!(self.start, Start::NeverWritten))
            .then(|| self.stored_range(indices).span() as u64)
    }

    /// Reads a chunk, and gives its stored size and its bytes. A chunk at an edge is padded with zeros.
    pub async fn read(
        &self,
        (file, version): (&Location, &Version),
        indices: &[usize],
    ) -> Result<Option<(u64, Bytes)>> {
        let stored = match &self.start {
            Start::NeverWritten => return Ok(None),
            Start::Inline(bytes) => {
                let rows = self.stored_range(indices);
                bytes.slice(rows.offset..rows.offset + rows.span())
            }
            Start::At(start) => {
                let rows = self.stored_range(indices);
                let start = start + rows.offset as u64;
                file.read_unchanged(start..start + rows.span() as u64, version).await?
            }
        };
        let (rows, size) = (self.stored_range(indices), stored.len() as u64);
        let mut chunk = Vec::from(stored);
        if rows.stride > rows.len {
            for row in 1..rows.count {
                chunk.copy_within(row * rows.stride..row * rows.stride + rows.len, row * rows.len);
            }
            chunk.truncate(rows.count * rows.len);
        }
        let chunk_bytes = self.chunk.iter().product::<usize>() * self.width;
        chunk.resize(chunk_bytes, 0);
        chunk.shrink_to_fit();
        Ok(Some((size, chunk.into())))
    }
}
