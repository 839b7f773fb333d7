//! Reads the two chunk indexes that are arrays: the fixed one, and the one for a dataset that grows along an axis.
//!
//! Each block has a signature, a version, a class and its array's address, then its content, and a checksum. A
//! large block of slots is cut into pages, each with a checksum, and a bitmap says which of them exist.

use rust_hdf5::format::chunk_index::extensible_array::{EaGeometry, ExtensibleArrayHeader};
use rust_hdf5::format::chunk_index::fixed_array::FixedArrayHeader;
use rust_hdf5::format::{FormatResult, UNDEF_ADDR};

use super::file::{Hdf5File, little_endian};
use super::invalid;
use super::object::checked;

const CHECKSUM_BYTES: u64 = 4;

/// Where a chunk is. An index of chunks without filters does not state their lengths.
pub(super) struct Slot {
    pub address: u64,
    pub len: Option<u64>,
    /// A bit for each filter that the chunk has skipped.
    pub skipped: u32,
}

impl Slot {
    pub fn decode(file: &Hdf5File, bytes: &[u8]) -> FormatResult<Self> {
        let (address, rest) = (file.address_in(bytes)?, &bytes[file.address_width()..]);
        match rest.split_last_chunk() {
            None if rest.is_empty() => Ok(Self { address, len: None, skipped: 0 }),
            Some((len, skipped)) if (1..=8).contains(&len.len()) => Ok(Self {
                address,
                len: Some(little_endian(len)),
                skipped: u32::from_le_bytes(*skipped),
            }),
            _ => Err(invalid("a chunk's entry has an impossible width")),
        }
    }
}

/// Gathers the slots of one array.
struct ArrayReader<'a> {
    file: &'a Hdf5File,
    /// The address of the array's header.
    address: u64,
    slot_width: u64,
    /// The bytes that may yet be read. The blocks of a sound array do not overlap.
    bytes_left: u64,
    /// The slots that hold a chunk, with their numbers.
    slots: Vec<(u64, Slot)>,
}

impl<'a> ArrayReader<'a> {
    fn new(file: &'a Hdf5File, address: u64, slot_width: u8) -> Self {
        Self {
            file,
            address,
            slot_width: slot_width.max(1).into(),
            bytes_left: file.size(),
            slots: Vec::new(),
        }
    }

    /// The `len` bytes before a checksum.
    fn read_checked(&mut self, address: u64, len: u64) -> FormatResult<Vec<u8>> {
        let len = len.saturating_add(CHECKSUM_BYTES);
        self.bytes_left = self
            .bytes_left
            .checked_sub(len)
            .ok_or_else(|| invalid("its blocks are larger than the file"))?;
        Ok(checked(&self.file.exactly(address, len)?)?.to_vec())
    }

    fn prefix_len(&self) -> u64 {
        6 + self.file.address_width() as u64
    }

    /// The `len` bytes of a block's content.
    fn block(&mut self, address: u64, signature: &[u8; 4], len: u64) -> FormatResult<Vec<u8>> {
        let mut block = self.read_checked(address, self.prefix_len().saturating_add(len))?;
        match block.starts_with(signature) && self.file.address_in(&block[6..])? == self.address {
            true => Ok(block.split_off(self.prefix_len() as usize)),
            false => Err(invalid("a block is not one of this array")),
        }
    }

    /// Where the pages begin that follow a block with `len` bytes of content.
    fn end_of_block(&self, address: u64, len: u64) -> u64 {
        address.saturating_add(self.prefix_len() + len + CHECKSUM_BYTES)
    }

    fn add_slots(&mut self, first: u64, bytes: &[u8]) -> FormatResult<()> {
        for (number, bytes) in (first..=u64::MAX).zip(bytes.chunks_exact(self.slot_width as usize))
        {
            let slot = Slot::decode(self.file, bytes)?;
            self.slots.extend((slot.address != UNDEF_ADDR).then_some((number, slot)));
        }
        Ok(())
    }

    /// Adds the slots with some numbers from the pages that begin at an address.
    fn add_pages(
        &mut self,
        address: u64,
        numbers: std::ops::Range<u64>,
        page_len: u64,
        exists: impl Fn(u64) -> bool,
    ) -> FormatResult<()> {
        let stride = page_len.saturating_mul(self.slot_width).saturating_add(CHECKSUM_BYTES);
        for page in
            (0..(numbers.end - numbers.start).div_ceil(page_len)).filter(|page| exists(*page))
        {
            let first = numbers.start + page * page_len;
            let len = page_len.min(numbers.end - first).saturating_mul(self.slot_width);
            let bytes =
                self.read_checked(address.saturating_add(page.saturating_mul(stride)), len)?;
            self.add_slots(first, &bytes)?;
        }
        Ok(())
    }

    fn addresses_in(&self, bytes: &[u8]) -> FormatResult<Vec<u64>> {
        bytes.chunks(self.file.address_width()).map(|bytes| self.file.address_in(bytes)).collect()
    }
}

fn is_set(bitmap: &[u8], bit: u64) -> bool {
    bitmap.get((bit / 8) as usize).is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0)
}

pub(super) fn fixed_array(
    file: &Hdf5File,
    address: u64,
    count: u64,
) -> FormatResult<Vec<(u64, Slot)>> {
    let header = file.exactly(address, FixedArrayHeader::disk_size(&file.widths) as u64)?;
    let header = FixedArrayHeader::decode(&header, &file.widths)?;
    let (mut reader, block) =
        (ArrayReader::new(file, address, header.element_size), header.data_blk_addr);
    if header.num_elmts != count {
        return Err(invalid("its length does not fit the shape"));
    } else if block != UNDEF_ADDR && header.is_paged() {
        let bitmap = reader.block(block, b"FADB", header.npages().div_ceil(8))?;
        let pages = reader.end_of_block(block, bitmap.len() as u64);
        reader
            .add_pages(pages, 0..count, header.dblk_page_nelmts(), |page| is_set(&bitmap, page))?;
    } else if block != UNDEF_ADDR {
        let slots = reader.block(block, b"FADB", count.saturating_mul(reader.slot_width))?;
        reader.add_slots(0, &slots)?;
    }
    Ok(reader.slots)
}

/// The top block has the first slots. The others lie in *tiers* of ever more and larger blocks. The top block
/// has the addresses of the first tiers' blocks, and for each later tier that of a list of its blocks.
pub(super) fn extensible_array(file: &Hdf5File, address: u64) -> FormatResult<Vec<(u64, Slot)>> {
    let header = file.exactly(address, ExtensibleArrayHeader::disk_size(&file.widths) as u64)?;
    let header = ExtensibleArrayHeader::decode(&header, &file.widths)?;
    if header.idx_blk_addr == UNDEF_ADDR {
        return Ok(Vec::new());
    }
    let geometry = EaGeometry::new(
        header.idx_blk_elmts,
        header.data_blk_min_elmts,
        header.sup_blk_min_data_ptrs,
        header.max_nelmts_bits,
        header.max_dblk_page_nelmts_bits,
    )?;
    let reader = ArrayReader::new(file, address, header.raw_elmt_size);
    let mut array = ExtensibleArray {
        reader,
        geometry: &geometry,
        offset_len: header.max_nelmts_bits.div_ceil(8).into(),
    };
    array.read(header.idx_blk_addr)?;
    Ok(array.reader.slots)
}

struct ExtensibleArray<'a> {
    reader: ArrayReader<'a>,
    geometry: &'a EaGeometry,
    /// A block below the top begins with so many bytes, which say where in the array it is.
    offset_len: u64,
}

impl ExtensibleArray<'_> {
    fn read(&mut self, top: u64) -> FormatResult<()> {
        let (geometry, address_width) = (self.geometry, self.reader.file.address_width());
        let slots_len = geometry.idx_blk_elmts() * self.reader.slot_width;
        let addresses_len = (geometry.ndblk_addrs() + geometry.nsblk_addrs()) * address_width;
        let top = self.reader.block(top, b"EAIB", slots_len + addresses_len as u64)?;
        let (slots, addresses) = top.split_at(slots_len as usize);
        self.reader.add_slots(0, slots)?;
        let mut addresses = self.reader.addresses_in(addresses)?.into_iter();
        for (tier, sizes) in geometry.sblk().iter().enumerate() {
            if tier < geometry.iblock_nsblks() {
                self.add_blocks(
                    tier,
                    addresses.by_ref().take(sizes.ndblks as usize).collect(),
                    &[],
                )?;
            } else if let Some(list) = addresses.next().filter(|list| *list != UNDEF_ADDR) {
                let bitmap_len = geometry.sblk_page_init_len(tier);
                let len = sizes
                    .ndblks
                    .saturating_mul(address_width as u64)
                    .saturating_add(self.offset_len)
                    .saturating_add(bitmap_len);
                let list = self.reader.block(list, b"EASB", len)?;
                let (bitmap, blocks) =
                    list[self.offset_len as usize..].split_at(bitmap_len as usize);
                self.add_blocks(tier, self.reader.addresses_in(blocks)?, bitmap)?;
            }
        }
        Ok(())
    }

    fn add_blocks(&mut self, tier: usize, blocks: Vec<u64>, bitmap: &[u8]) -> FormatResult<()> {
        let (geometry, sizes) = (self.geometry, &self.geometry.sblk()[tier]);
        for (number, address) in (0_u64..).zip(blocks).filter(|(_, address)| *address != UNDEF_ADDR)
        {
            let first = number
                .saturating_mul(sizes.dblk_nelmts)
                .saturating_add(sizes.start_idx)
                .saturating_add(geometry.idx_blk_elmts());
            if !geometry.is_sblk_paged(tier) {
                let len = sizes
                    .dblk_nelmts
                    .saturating_mul(self.reader.slot_width)
                    .saturating_add(self.offset_len);
                let block = self.reader.block(address, b"EADB", len)?;
                self.reader.add_slots(first, &block[self.offset_len as usize..])?;
            } else if bitmap.is_empty() {
                return Err(invalid("a block has pages, but no bitmap"));
            } else {
                self.reader.block(address, b"EADB", self.offset_len)?;
                let (pages, numbers) = (
                    self.reader.end_of_block(address, self.offset_len),
                    first..first.saturating_add(sizes.dblk_nelmts),
                );
                let exists = |page: u64| is_set(bitmap, number * geometry.npages(tier) + page);
                self.reader.add_pages(pages, numbers, geometry.dblk_page_nelmts(), exists)?;
            }
        }
        Ok(())
    }
}
