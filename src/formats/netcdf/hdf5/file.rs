//! An open HDF5 file: its superblock, and reads of blocks at its addresses.

use std::sync::Arc;

use bytes::Bytes;
use rust_hdf5::format::btree_v1::BTreeV1Config;
use rust_hdf5::format::messages::superblock_ext::{BtreeKMessage, SharedMessageTableMessage};
use rust_hdf5::format::messages::{MSG_BTREE_K, MSG_SHARED_MESSAGE_TABLE};
use rust_hdf5::format::sohm::SohmMasterTable;
use rust_hdf5::format::superblock::{HDF5_SIGNATURE, SuperblockV0V1, SuperblockV2V3};
use rust_hdf5::format::{BlockReader, FormatContext, FormatError, FormatResult, UNDEF_ADDR};

use super::heaps::GlobalHeap;
use super::object::Object;
use super::{describe_flaw, invalid};
use crate::formats::signature::hdf5_offsets;
use crate::storage::PagedFile;

/// The largest block of metadata that is read, so that a damaged length allocates nothing large.
const MAX_BLOCK_BYTES: u64 = 256 << 20;

/// More than any superblock, and than any table of shared messages.
const SMALL_BLOCK_BYTES: u64 = 512;

pub(super) struct Hdf5File {
    pages: Arc<PagedFile>,
    /// The widths of addresses and lengths.
    pub widths: FormatContext,
    /// Where the superblock is. All addresses count from there.
    pub base: u64,
    pub root: u64,
    /// The sizes of the nodes of the older B-trees.
    pub node_sizes: BTreeV1Config,
    pub shared_messages: Option<SohmMasterTable>,
    pub global_heap: GlobalHeap,
}

impl Hdf5File {
    pub fn open(pages: Arc<PagedFile>) -> Result<Self, String> {
        let is_signature =
            |at: &u64| pages.read(*at, 8).is_ok_and(|bytes| bytes == HDF5_SIGNATURE[..]);
        let base = hdf5_offsets(pages.size()).find(is_signature).ok_or("is no HDF5 file")?;
        let mut file = Self {
            pages,
            widths: FormatContext::default_v3(),
            base,
            root: UNDEF_ADDR,
            node_sizes: BTreeV1Config::default(),
            shared_messages: None,
            global_heap: GlobalHeap::default(),
        };
        let (len, extension) = file
            .read_superblock()
            .map_err(|error| format!("its HDF5 superblock is damaged or truncated ({error})"))?;
        let (size, end) = (file.pages.size(), base.saturating_add(len));
        if end > size {
            return Err(format!("is truncated: it has {size} bytes, and should have {end}"));
        }
        if extension != UNDEF_ADDR {
            file.read_extension(extension).map_err(describe_flaw)?;
        }
        Ok(file)
    }

    /// Gives the length from the superblock to the file's end, and the address of the superblock's extension.
    fn read_superblock(&mut self) -> FormatResult<(u64, u64)> {
        let bytes = self.at_most(0, SMALL_BLOCK_BYTES)?;
        if bytes.get(HDF5_SIGNATURE.len()).is_some_and(|version| *version >= 2) {
            let block = SuperblockV2V3::decode(&bytes)?;
            self.widths = FormatContext {
                sizeof_addr: block.sizeof_offsets,
                sizeof_size: block.sizeof_lengths,
            };
            self.root = block.root_group_object_header_address;
            let len = block.end_of_file_address.saturating_sub(block.base_address);
            return Ok((len, block.superblock_extension_address));
        }
        let block = SuperblockV0V1::decode(&bytes)?;
        self.widths =
            FormatContext { sizeof_addr: block.sizeof_offsets, sizeof_size: block.sizeof_lengths };
        self.root = block.root_symbol_table_entry.obj_header_addr;
        self.node_sizes = BTreeV1Config {
            sym_leaf_k: block.sym_leaf_k,
            snode_internal_k: block.btree_internal_k,
            chunk_internal_k: block.indexed_storage_k.unwrap_or(self.node_sizes.chunk_internal_k),
        };
        Ok((block.end_of_file_address.saturating_sub(block.base_address), UNDEF_ADDR))
    }

    fn read_extension(&mut self, address: u64) -> FormatResult<()> {
        let extension = Object::read(self, address)?;
        if let Some(message) = extension.message(MSG_BTREE_K) {
            let BtreeKMessage { chunk_internal_k, snode_internal_k, sym_leaf_k } =
                BtreeKMessage::decode(message)?;
            self.node_sizes = BTreeV1Config { sym_leaf_k, snode_internal_k, chunk_internal_k };
        }
        if let Some(message) = extension.message(MSG_SHARED_MESSAGE_TABLE) {
            let table = SharedMessageTableMessage::decode(message, &self.widths)?;
            let bytes = self.at_most(table.table_address, SMALL_BLOCK_BYTES)?;
            self.shared_messages =
                Some(SohmMasterTable::decode(&bytes, &self.widths, table.nindexes)?);
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.pages.size()
    }

    pub fn address_width(&self) -> usize {
        self.widths.sizeof_addr.into()
    }

    pub fn length_width(&self) -> usize {
        self.widths.sizeof_size.into()
    }

    /// The address at the start of some bytes.
    pub fn address_in(&self, bytes: &[u8]) -> FormatResult<u64> {
        let bytes =
            bytes.get(..self.address_width()).ok_or_else(|| invalid("an address is cut off"))?;
        Ok(if bytes.iter().all(|byte| *byte == 0xff) { UNDEF_ADDR } else { little_endian(bytes) })
    }

    /// Reads a block, or as much of it as the file has. The decoders notice if that is too little.
    pub fn at_most(&self, address: u64, len: u64) -> FormatResult<Bytes> {
        let start = self.base.saturating_add(address);
        match len.min(self.size().saturating_sub(start)) {
            len if len > MAX_BLOCK_BYTES => Err(FormatError::UnsupportedFeature(format!(
                "a block of {len} bytes of metadata; the limit is {MAX_BLOCK_BYTES}"
            ))),
            len => self.pages.read(start, len as usize).map_err(invalid),
        }
    }

    pub fn exactly(&self, address: u64, len: u64) -> FormatResult<Bytes> {
        let bytes = self.at_most(address, len)?;
        if bytes.len() as u64 == len {
            Ok(bytes)
        } else {
            Err(invalid("a block lies beyond the file's end"))
        }
    }
}

impl BlockReader for &Hdf5File {
    fn read_block(&mut self, address: u64, len: u64) -> FormatResult<Vec<u8>> {
        Ok(self.at_most(address, len)?.to_vec())
    }
}

pub(super) fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}
