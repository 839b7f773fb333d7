//! Parsed blocks, and keeping them so that no text is parsed twice.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Float64Array, Int32Array, UInt8Array, UInt16Array,
};
use datafusion::arrow::datatypes::{DataType, Int32Type, UInt8Type, UInt16Type};
use datafusion::common::Result;
use parking_lot::Mutex;

use super::blocks::{BLOCK_BYTES, Block};
use super::rows::Rows;
use crate::storage::{Deposit, Locker};

/// The rows of one block, as the file has them.
#[derive(Debug)]
pub(super) struct Parsed {
    pub len: usize,
    /// The greatest index along each axis.
    pub greatest: Vec<Option<i32>>,
    indices: Vec<Deposit>,
    values: Deposit,
    pub is_kept: bool,
}

impl Parsed {
    /// Without a locker, or if its disk is full, the rows serve only whoever is reading now.
    pub fn new(mut rows: Rows, rank: usize, locker: Option<&Locker>) -> Self {
        rows.values.shrink_to_fit();
        let (len, indices) = (rows.values.len(), rows.indices.into_iter().take(rank));
        let indices: Vec<_> = indices.map(Int32Array::from).collect();
        let greatest = indices.iter().map(|own| own.values().iter().copied().max()).collect();
        let values: ArrayRef = Arc::new(Float64Array::from(rows.values));
        let kept = locker.and_then(|locker| {
            let narrow = indices.iter().map(|own| locker.keep(narrowed(own)).ok());
            Some((narrow.collect::<Option<_>>()?, locker.keep(values.clone()).ok()?))
        });
        let is_kept = kept.is_some();
        let (indices, values) = kept.unwrap_or_else(|| {
            let indices = indices.into_iter().map(|own| Deposit::loose(Arc::new(own)));
            (indices.collect(), Deposit::loose(values))
        });
        Self { len, greatest, indices, values, is_kept }
    }

    pub fn indices(&self, axis: usize) -> Result<Int32Array> {
        let kept = self.indices[axis].get()?;
        Ok(match kept.data_type() {
            DataType::UInt8 => kept.as_primitive::<UInt8Type>().unary(i32::from),
            DataType::UInt16 => kept.as_primitive::<UInt16Type>().unary(i32::from),
            _ => kept.as_primitive::<Int32Type>().clone(),
        })
    }

    pub fn values(&self) -> Result<ArrayRef> {
        self.values.get()
    }
}

fn narrowed(indices: &Int32Array) -> ArrayRef {
    match indices.values().iter().fold(0, |bits, own| bits | *own as u32) {
        ..=0xff => Arc::<UInt8Array>::new(indices.unary(|own| own as u8)),
        0x100..=0xffff => Arc::<UInt16Array>::new(indices.unary(|own| own as u16)),
        _ => Arc::<Int32Array>::new(indices.unary(|own| own)),
    }
}

/// A file's number in its table, and a block's in that file.
pub(super) type BlockId = (usize, u64);

/// The blocks of one version of a table's files that have been parsed so far.
#[derive(Debug, Default)]
pub(super) struct ParsedBlocks {
    pub locker: std::sync::OnceLock<Locker>,
    blocks: Mutex<HashMap<BlockId, Arc<Parsed>>>,
    /// By file, the number of its last block.
    last: Mutex<HashMap<usize, u64>>,
}

impl ParsedBlocks {
    pub fn id_of(&self, file: usize, block: &Block) -> BlockId {
        let number = (block.offset + block.own.start as u64) / BLOCK_BYTES as u64;
        if block.is_last && block.own.end == block.text.len() {
            self.last.lock().insert(file, number);
        }
        (file, number)
    }

    pub fn get(&self, id: BlockId) -> Option<Arc<Parsed>> {
        self.blocks.lock().get(&id).cloned()
    }

    /// One block, or all of a file. `None` if any is missing.
    pub fn all_of(&self, file: usize, block: Option<u64>) -> Option<Vec<Arc<Parsed>>> {
        let last = block.or_else(|| self.last.lock().get(&file).copied())?;
        (block.unwrap_or(0)..=last).map(|number| self.get((file, number))).collect()
    }

    pub fn put(&self, id: BlockId, parsed: &Arc<Parsed>) {
        self.blocks.lock().extend(parsed.is_kept.then(|| (id, parsed.clone())));
    }
}
