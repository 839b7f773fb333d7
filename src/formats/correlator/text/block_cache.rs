//! Parsed blocks, and their cache, so that no text is parsed twice.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Float64Array, Int32Array, UInt8Array, UInt16Array,
};
use datafusion::arrow::datatypes::{DataType, Int32Type, UInt8Type, UInt16Type};
use datafusion::common::Result;
use parking_lot::Mutex;

use super::line_parser::ParsedColumns;
use crate::formats::text::{BLOCK_BYTES, TextBlock};
use crate::storage::{SpillStore, SpillableArray};

/// The rows of one block, as the file has them.
#[derive(Debug)]
pub(super) struct ParsedBlock {
    pub len: usize,
    /// The greatest index along each axis.
    pub greatest: Vec<Option<i32>>,
    indices: Vec<SpillableArray>,
    values: SpillableArray,
    pub is_cached: bool,
}

impl ParsedBlock {
    /// Stores the rows in the spill store. Without one, or if its disk is full, they serve only whoever is
    /// reading now.
    pub fn new(mut rows: ParsedColumns, rank: usize, locker: Option<&SpillStore>) -> Self {
        rows.values.shrink_to_fit();
        let (len, indices) = (rows.values.len(), rows.indices.into_iter().take(rank));
        let indices: Vec<_> = indices.map(Int32Array::from).collect();
        let greatest = indices.iter().map(|column| column.values().iter().copied().max()).collect();
        let values: ArrayRef = Arc::new(Float64Array::from(rows.values));
        let stored = locker.and_then(|locker| {
            let narrow = indices.iter().map(|column| locker.store(narrowed(column)).ok());
            Some((narrow.collect::<Option<_>>()?, locker.store(values.clone()).ok()?))
        });
        let is_kept = stored.is_some();
        let (indices, values) = stored.unwrap_or_else(|| {
            let indices =
                indices.into_iter().map(|column| SpillableArray::uncounted(Arc::new(column)));
            (indices.collect(), SpillableArray::uncounted(values))
        });
        Self { len, greatest, indices, values, is_cached: is_kept }
    }

    pub fn indices(&self, axis: usize) -> Result<Int32Array> {
        let stored = self.indices[axis].get()?;
        Ok(match stored.data_type() {
            DataType::UInt8 => stored.as_primitive::<UInt8Type>().unary(i32::from),
            DataType::UInt16 => stored.as_primitive::<UInt16Type>().unary(i32::from),
            _ => stored.as_primitive::<Int32Type>().clone(),
        })
    }

    pub fn values(&self) -> Result<ArrayRef> {
        self.values.get()
    }
}

/// The indices in the narrowest type that holds them.
fn narrowed(indices: &Int32Array) -> ArrayRef {
    match indices.values().iter().fold(0, |bits, index| bits | *index as u32) {
        ..=0xff => Arc::<UInt8Array>::new(indices.unary(|index| index as u8)),
        0x100..=0xffff => Arc::<UInt16Array>::new(indices.unary(|index| index as u16)),
        _ => Arc::<Int32Array>::new(indices.unary(|index| index)),
    }
}

/// A file's number in its table, and a block's in that file.
pub(super) type BlockId = (usize, u64);

/// The blocks of one version of a table's files that have been parsed so far.
#[derive(Debug, Default)]
pub(super) struct ParsedBlockCache {
    pub spill: std::sync::OnceLock<SpillStore>,
    blocks: Mutex<HashMap<BlockId, Arc<ParsedBlock>>>,
    /// The number of each file's last block.
    last: Mutex<HashMap<usize, u64>>,
}

impl ParsedBlockCache {
    pub fn id_of(&self, file: usize, block: &TextBlock) -> BlockId {
        let number = (block.offset + block.body.start as u64) / BLOCK_BYTES as u64;
        if block.is_last && block.body.end == block.text.len() {
            self.last.lock().insert(file, number);
        }
        (file, number)
    }

    pub fn get(&self, id: BlockId) -> Option<Arc<ParsedBlock>> {
        self.blocks.lock().get(&id).cloned()
    }

    /// Looks up one block, or all blocks of a file. `None` if any is missing.
    pub fn all_of(&self, file: usize, block: Option<u64>) -> Option<Vec<Arc<ParsedBlock>>> {
        let last = block.or_else(|| self.last.lock().get(&file).copied())?;
        (block.unwrap_or(0)..=last).map(|number| self.get((file, number))).collect()
    }

    pub fn put(&self, id: BlockId, parsed: &Arc<ParsedBlock>) {
        self.blocks.lock().extend(parsed.is_cached.then(|| (id, parsed.clone())));
    }
}
