//! Finds where a dataset's chunks are, from any of HDF5's six kinds of chunk index.

use hdf5_reader::Hdf5File;
use hdf5_reader::btree_v1::{BTreeV1Key, collect_btree_v1_leaves_storage};
use hdf5_reader::chunk_index::{
    ChunkEntry, collect_implicit_chunk_entries, collect_v2_chunk_entries_storage,
    single_chunk_entry,
};
use hdf5_reader::extensible_array::collect_extensible_array_chunk_entries_storage;
use hdf5_reader::fixed_array::collect_fixed_array_chunk_entries_storage;
use hdf5_reader::io::Cursor;
use hdf5_reader::messages::layout::ChunkIndexing;

/// The description of a chunk index that has not been read yet.
#[derive(Clone, Debug)]
pub(super) struct ChunkIndex {
    pub address: u64,
    /// `None` for the B-tree of the older format.
    pub kind: Option<ChunkIndexing>,
    pub shape: Vec<u64>,
    pub max_shape: Vec<u64>,
    pub chunk: Vec<u32>,
    pub width: usize,
}

/// Where one chunk lies in the file.
#[derive(Clone, Copy, Debug)]
pub(super) struct ChunkExtent {
    /// The chunk's number, in C order.
    pub number: u64,
    pub start: u64,
    /// The stored size, or 0 if the index does not say, as for chunks without filters.
    pub len: u64,
    /// A bit for each filter that this chunk has skipped.
    pub skipped: u32,
}

impl ChunkIndex {
    /// A chunk's number in C order, or `None` if it lies beyond the shape, as after the dataset has shrunk.
    pub fn number(&self, indices: impl Iterator<Item = u64>) -> Option<u64> {
        let counts = self
            .shape
            .iter()
            .zip(&self.chunk)
            .map(|(len, chunk_len)| len.div_ceil((*chunk_len).into()));
        counts
            .zip(indices)
            .try_fold(0, |number, (count, index)| (index < count).then(|| number * count + index))
    }

    /// Reads the chunks' extents, sorted by number.
    pub fn read(&self, file: &Hdf5File) -> Result<Vec<ChunkExtent>, String> {
        let damaged =
            |cause: &dyn std::fmt::Display| format!("an index of chunks is damaged ({cause})");
        let mut extents = Vec::new();
        for entry in self.entries(file).map_err(|error| damaged(&error))? {
            let offsets = entry.offsets.iter().zip(self.chunk.iter().map(|len| u64::from(*len)));
            if offsets.clone().any(|(offset, len)| offset % len != 0) {
                return Err(damaged(&format!("no chunk begins at {:?}", entry.offsets)));
            }
            extents.extend(self.number(offsets.map(|(offset, len)| offset / len)).map(|number| {
                ChunkExtent {
                    number,
                    start: entry.address.saturating_add(file.superblock().base_address),
                    len: entry.size,
                    skipped: entry.filter_mask,
                }
            }));
        }
        extents.sort_unstable_by_key(|extent| extent.number);
        match extents.is_sorted_by(|a, b| a.number < b.number) {
            true => Ok(extents),
            false => Err(damaged(&"it lists a chunk twice")),
        }
    }

    fn entries(&self, file: &Hdf5File) -> hdf5_reader::error::Result<Vec<ChunkEntry>> {
        let Self { address, shape, max_shape, chunk, .. } = self;
        let (bytes, at, rank) = (file.storage(), *address, shape.len() as u32);
        let (offset_size, length_size) =
            (file.superblock().offset_size, file.superblock().length_size);
        match self.kind {
            _ if Cursor::is_undefined_offset(at, offset_size) || shape.contains(&0) => {
                Ok(Vec::new())
            }
            None => {
                let leaves = collect_btree_v1_leaves_storage(
                    bytes,
                    at,
                    offset_size,
                    length_size,
                    Some(rank),
                    chunk,
                    None,
                )?;
                Ok(leaves.into_iter().filter_map(entry_of_leaf).collect())
            }
            Some(ChunkIndexing::SingleChunk { filtered_size, filters }) => {
                Ok(vec![single_chunk_entry(at, filtered_size, filters, shape.len())])
            }
            Some(ChunkIndexing::BTreeV2) => collect_v2_chunk_entries_storage(
                bytes,
                at,
                offset_size,
                length_size,
                rank,
                chunk,
                None,
            ),
            // These have a slot for every chunk that the dataset may ever have.
            Some(ChunkIndexing::Implicit) => {
                collect_implicit_chunk_entries(at, max_shape, chunk, self.width, None, bytes.len())
            }
            Some(ChunkIndexing::FixedArray { .. }) => collect_fixed_array_chunk_entries_storage(
                bytes,
                at,
                offset_size,
                length_size,
                max_shape,
                chunk,
                None,
            ),
            Some(ChunkIndexing::ExtensibleArray { .. }) => {
                collect_extensible_array_chunk_entries_storage(
                    bytes,
                    at,
                    offset_size,
                    length_size,
                    shape,
                    Some(max_shape),
                    chunk,
                    None,
                )
            }
        }
    }
}

fn entry_of_leaf((key, address): (BTreeV1Key, u64)) -> Option<ChunkEntry> {
    let BTreeV1Key::RawData { chunk_size, filter_mask, offsets } = key else { return None };
    Some(ChunkEntry { address, size: chunk_size.into(), filter_mask, offsets })
}
