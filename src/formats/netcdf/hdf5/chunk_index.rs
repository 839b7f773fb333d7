//! Finds where a dataset's chunks are, from any of HDF5's six kinds of chunk index.

use rust_hdf5::format::btree_v1::ChunkBTreeV1Node;
use rust_hdf5::format::chunk_index::btree_v2::{BT2_TYPE_CHUNK_FILT, BT2_TYPE_CHUNK_UNFILT};
use rust_hdf5::format::messages::data_layout::{
    ChunkIndexType, DataLayoutMessage, SingleChunkFilter,
};
use rust_hdf5::format::{FormatResult, UNDEF_ADDR};

use super::chunk_arrays::{Slot, extensible_array, fixed_array};
use super::dataset::{Dataset, UNLIMITED};
use super::file::{Hdf5File, little_endian};
use super::{invalid, old_tree};

/// The description of a chunk index that has not been read yet.
#[derive(Clone, Debug)]
pub(super) struct ChunkIndex {
    address: u64,
    /// `None` for the B-tree of the older format.
    kind: Option<ChunkIndexType>,
    only_chunk: Option<SingleChunkFilter>,
    /// Whether a chunk that reaches beyond the shape is stored without its filters.
    has_plain_edges: bool,
    pub shape: Vec<u64>,
    pub max_shape: Vec<u64>,
    pub chunk: Vec<u64>,
    pub chunk_bytes: u64,
}

/// Where one chunk lies in the file.
#[derive(Clone, Copy, Debug)]
pub(super) struct ChunkExtent {
    /// The chunk's number, in C order.
    pub number: u64,
    pub start: u64,
    pub len: u64,
    /// A bit for each filter that this chunk has skipped.
    pub skipped: u32,
}

/// A chunk's indices along each axis, and its slot.
type Entry = (Vec<u64>, Slot);

impl ChunkIndex {
    /// Takes a layout that has been checked against the dataset. Its chunk shape ends with an element's width.
    pub fn new(dataset: &Dataset, layout: DataLayoutMessage) -> FormatResult<Self> {
        let has_plain_edges = layout.dont_filter_partial_bound_chunks();
        let (mut chunk, address, kind, only_chunk) = match layout {
            DataLayoutMessage::ChunkedV3 { chunk_dims, b_tree_address } => {
                (chunk_dims, b_tree_address, None, None)
            }
            DataLayoutMessage::ChunkedV4 {
                chunk_dims,
                index_address,
                index_type,
                single_chunk_filter,
                ..
            } => (chunk_dims, index_address, Some(index_type), single_chunk_filter),
            _ => return Err(invalid("the layout has no chunks")),
        };
        let chunk_bytes = chunk.iter().product();
        if chunk_bytes == 0 {
            return Err(invalid("the chunks are empty"));
        }
        chunk.pop();
        let (shape, max_shape) = (dataset.shape().to_vec(), dataset.max_shape().to_vec());
        Ok(Self {
            address,
            kind,
            only_chunk,
            has_plain_edges,
            shape,
            max_shape,
            chunk,
            chunk_bytes,
        })
    }

    /// The chunks along each axis of a shape.
    pub fn counts(&self, shape: &[u64]) -> Vec<u64> {
        shape.iter().zip(&self.chunk).map(|(len, chunk_len)| len.div_ceil(*chunk_len)).collect()
    }

    /// A chunk's number in C order, or `None` if it lies beyond the shape, as after the dataset has shrunk.
    pub fn number(&self, indices: impl Iterator<Item = u64>) -> Option<u64> {
        let counts =
            self.shape.iter().zip(&self.chunk).map(|(len, chunk_len)| len.div_ceil(*chunk_len));
        counts
            .zip(indices)
            .try_fold(0, |number, (count, index)| (index < count).then(|| number * count + index))
    }

    /// Reads the chunks' extents, sorted by number.
    pub fn read(&self, file: &Hdf5File) -> Result<Vec<ChunkExtent>, String> {
        let extent = |(indices, slot): Entry| {
            let number =
                self.number(indices.iter().copied()).filter(|_| slot.address != UNDEF_ADDR)?;
            let is_at_edge = (0..indices.len())
                .any(|axis| (indices[axis] + 1) * self.chunk[axis] > self.shape[axis]);
            Some(ChunkExtent {
                number,
                start: slot.address.saturating_add(file.base),
                len: slot.len.unwrap_or(self.chunk_bytes),
                skipped: if self.has_plain_edges && is_at_edge { u32::MAX } else { slot.skipped },
            })
        };
        let entries = self
            .entries(file)
            .map_err(|error| format!("an index of chunks is damaged ({error})"))?;
        let mut extents = Vec::from_iter(entries.into_iter().filter_map(extent));
        extents.sort_unstable_by_key(|extent| extent.number);
        match extents.is_sorted_by(|a, b| a.number < b.number) {
            true => Ok(extents),
            false => Err("an index of chunks is damaged (it lists a chunk twice)".to_owned()),
        }
    }

    fn entries(&self, file: &Hdf5File) -> FormatResult<Vec<Entry>> {
        if self.address == UNDEF_ADDR || self.shape.contains(&0) {
            return Ok(Vec::new());
        }
        let slots = match self.kind {
            None => return self.in_old_tree(file),
            Some(ChunkIndexType::BTreeV2) => return self.in_new_tree(file),
            Some(ChunkIndexType::SingleChunk) => {
                let (len, skipped) =
                    self.only_chunk.as_ref().map(|only| (only.nbytes, only.filter_mask)).unzip();
                vec![(0, Slot { address: self.address, len, skipped: skipped.unwrap_or(0) })]
            }
            Some(ChunkIndexType::Implicit) => self.one_after_the_other(file)?,
            Some(ChunkIndexType::FixedArray) => fixed_array(file, self.address, self.slot_count())?,
            Some(ChunkIndexType::ExtensibleArray) => extensible_array(file, self.address)?,
        };
        Ok(slots.into_iter().map(|(number, slot)| (self.indices_of_slot(number), slot)).collect())
    }

    /// Arrays have a slot for every chunk that the dataset may ever have.
    fn slot_count(&self) -> u64 {
        self.counts(&self.max_shape).into_iter().fold(1, u64::saturating_mul)
    }

    /// Slots are in C order, but for an unlimited axis, which comes first.
    fn indices_of_slot(&self, mut number: u64) -> Vec<u64> {
        let mut indices = self.counts(&self.max_shape);
        let slowest = self.max_shape.iter().position(|len| *len == UNLIMITED).unwrap_or(0);
        for axis in (0..indices.len()).rev().filter(|axis| *axis != slowest) {
            (indices[axis], number) = (number % indices[axis], number / indices[axis]);
        }
        indices.get_mut(slowest).into_iter().for_each(|index| *index = number);
        indices
    }

    fn one_after_the_other(&self, file: &Hdf5File) -> FormatResult<Vec<(u64, Slot)>> {
        if self.address.saturating_add(self.slot_count().saturating_mul(self.chunk_bytes))
            > file.size()
        {
            return Err(invalid("the chunks lie beyond the file's end"));
        }
        let slot = |number: u64| Slot {
            address: self.address + number * self.chunk_bytes,
            len: None,
            skipped: 0,
        };
        Ok((0..self.slot_count()).map(|number| (number, slot(number))).collect())
    }

    fn in_old_tree(&self, file: &Hdf5File) -> FormatResult<Vec<Entry>> {
        let (addresses, rank, sizes) = (file.address_width(), self.shape.len(), &file.node_sizes);
        let node = |address| {
            let bytes =
                file.at_most(address, sizes.chunk_btree_node_size(addresses, rank) as u64)?;
            let node =
                ChunkBTreeV1Node::decode(&bytes, addresses, rank, sizes.chunk_max_entries())?;
            Ok((node.level, node.keys.into_iter().zip(node.children).collect()))
        };
        let mut entries = Vec::new();
        for (key, address) in old_tree::leaves(self.address, node)? {
            let places = || key.offsets.iter().zip(&self.chunk);
            if places().any(|(offset, len)| offset % len != 0) {
                return Err(invalid(format!("no chunk begins at {:?}", key.offsets)));
            }
            let slot = Slot { address, len: Some(key.chunk_size.into()), skipped: key.filter_mask };
            entries.push((places().map(|(offset, len)| offset / len).collect(), slot));
        }
        Ok(entries)
    }

    /// A record is a slot, and then the chunk's indices in eight bytes each.
    fn in_new_tree(&self, file: &Hdf5File) -> FormatResult<Vec<Entry>> {
        let (tree, records) = file.records_of_tree(self.address)?;
        let slot_width = usize::from(tree.record_size).checked_sub(8 * self.shape.len());
        let slot_width = slot_width
            .filter(|_| [BT2_TYPE_CHUNK_UNFILT, BT2_TYPE_CHUNK_FILT].contains(&tree.record_type));
        let slot_width =
            slot_width.ok_or_else(|| invalid("the tree is not one of these chunks"))?;
        let entry = |record: &[u8]| {
            let (slot, indices) = record.split_at(slot_width);
            Ok((indices.chunks(8).map(little_endian).collect(), Slot::decode(file, slot)?))
        };
        records.chunks_exact(tree.record_size.into()).map(entry).collect()
    }
}
