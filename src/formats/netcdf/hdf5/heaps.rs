//! The heaps of an HDF5 file. The global one holds strings and lists of varying length. A fractal one holds an
//! object's links or attributes once there are more than a few, or the messages that objects share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;

use lru::LruCache;
use rust_hdf5::format::FormatResult;
use rust_hdf5::format::chunk_index::btree_v2::{Bt2Header, collect_btree_v2_records};
use rust_hdf5::format::fractal_heap::{
    FractalHeapHeader, HeapId, collect_readable_blocks, read_object,
};
use rust_hdf5::format::global_heap::{GlobalHeapCollection, decode_vlen_reference};

use super::file::Hdf5File;
use super::invalid;

const KEPT_COLLECTIONS: NonZeroUsize = NonZeroUsize::new(16).unwrap();

/// The collections that were last read, by their addresses, each with its objects by their numbers.
pub(super) struct GlobalHeap(RefCell<LruCache<u64, HashMap<u32, Vec<u8>>>>);

impl Default for GlobalHeap {
    fn default() -> Self {
        Self(RefCell::new(LruCache::new(KEPT_COLLECTIONS)))
    }
}

impl Hdf5File {
    /// The bytes of a string, or of a list whose items have `item_width` bytes each.
    pub fn follow(&self, reference: &[u8], item_width: usize) -> FormatResult<Vec<u8>> {
        let (len, address, number) = decode_vlen_reference(reference, &self.widths)?;
        if len == 0 || address == 0 {
            return Ok(Vec::new());
        }
        let mut collections = self.global_heap.0.borrow_mut();
        let objects = collections.try_get_or_insert(address, || self.collection(address))?;
        let bytes = objects.get(&number).and_then(|object| object.get(..len as usize * item_width));
        Ok(bytes.ok_or_else(|| invalid("the heap lacks a string or a list"))?.to_vec())
    }

    fn collection(&self, address: u64) -> FormatResult<HashMap<u32, Vec<u8>>> {
        let len = GlobalHeapCollection::decode_size(&self.at_most(address, 32)?, &self.widths)?;
        let (collection, _) =
            GlobalHeapCollection::decode(&self.exactly(address, len as u64)?, &self.widths)?;
        Ok(collection
            .objects
            .into_iter()
            .map(|object| (object.index.into(), object.data))
            .collect())
    }

    /// The header of one of the newer B-trees, and all its records, one after the other.
    pub fn records_of_tree(&self, address: u64) -> FormatResult<(Bt2Header, Vec<u8>)> {
        let bytes = self.exactly(address, Bt2Header::disk_size(&self.widths) as u64)?;
        let header = Bt2Header::decode(&bytes, &self.widths)?;
        let records = collect_btree_v2_records(&header, &self.widths, &mut &*self)?;
        match header.record_size {
            0 => Err(invalid("a tree's records are empty")),
            _ => Ok((header, records)),
        }
    }
}

pub(super) struct FractalHeap<'a> {
    file: &'a Hdf5File,
    header: FractalHeapHeader,
}

impl<'a> FractalHeap<'a> {
    pub fn open(mut file: &'a Hdf5File, address: u64) -> FormatResult<Self> {
        let widths = file.widths;
        Ok(Self { header: FractalHeapHeader::read(address, &widths, &mut file)?, file })
    }

    pub fn object(&self, id: &[u8]) -> FormatResult<Vec<u8>> {
        let (widths, mut file) = (&self.file.widths, self.file);
        read_object(&HeapId::parse(id, &self.header, widths)?, &self.header, widths, &mut file)
    }

    /// Reads many objects, and each block of the heap once.
    pub fn objects<'b>(&self, ids: impl Iterator<Item = &'b [u8]>) -> FormatResult<Vec<Vec<u8>>> {
        let (widths, mut file) = (&self.file.widths, self.file);
        let blocks = collect_readable_blocks(&self.header, widths, &mut file);
        ids.map(|id| {
            blocks.object(
                &HeapId::parse(id, &self.header, widths)?,
                &self.header,
                widths,
                &mut file,
            )
        })
        .collect()
    }
}
