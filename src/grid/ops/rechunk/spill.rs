//! Transposes a grid through scratch files.
//!
//! The result is divided into *blocks* of the wanted chunks. Each slab of the input is cut into one *fragment* for
//! each block that it meets, and a block is put together from its fragments when a tile needs it.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::TryStreamExt;
use lru::LruCache;
use parking_lot::Mutex;

use crate::grid::exec::{Access, Driver, Tiles};
use crate::grid::{
    Counter, Grid, Layout, Meter, ReadRequest, Selection, TileAssembler, Tiling, take_cells,
};
use crate::storage::{ScratchFile, SpillableArray};

/// Slabs and blocks are so large that a fragment has about this many cells, if memory allows.
const FRAGMENT_CELLS: usize = 16 << 10;

struct Fragment {
    block: usize,
    cells: Selection,
    columns: Vec<SpillableArray>,
}

/// A block's values, once they are read.
type Slot = Arc<Mutex<Option<Vec<ArrayRef>>>>;

pub(super) struct Spill {
    blocks: Arc<Tiling>,
    /// Sorted by their blocks.
    fragments: Vec<Fragment>,
    recent: Mutex<LruCache<usize, Slot>>,
    _held: Option<MemoryReservation>,
}

impl Spill {
    /// Reads a request's cells, and writes them so that they can be read back in `tiles`.
    pub async fn write(input: &Grid, request: ReadRequest, tiles: &Layout) -> Result<Self> {
        let (budget, cells) = (request.allowance.budget, &request.selection);
        let size = cells.cells().saturating_mul(FRAGMENT_CELLS).isqrt();
        let size = size.min(budget.spilled_block() / tiles.cell_bytes);
        let tiling = |layout: &Layout| {
            Arc::new(Tiling::new(
                cells.clone(),
                &Layout { min_tile_cells: 1, ..layout.clone() },
                size,
            ))
        };
        let (slabs, blocks) = (tiling(&input.layout(&request.variables)), tiling(tiles));
        let meter = request.meter.clone();
        let driver = Driver::new(input, request, &slabs, budget.cores, Access::Peek)?;
        let parts = driver
            .share_out(&slabs, budget.cores, |slabs| cut(slabs, blocks.clone(), meter.clone()));
        let mut fragments = Vec::from_iter(parts.await?.into_iter().flatten());
        fragments.sort_by_key(|fragment| fragment.block);

        // Each core is at one block, or passes from one to the next.
        let kept = NonZeroUsize::MIN.saturating_add(2 * budget.cores - 1);
        let _held = meter.reserve_if_large(kept.get() * blocks.largest() * tiles.cell_bytes)?;
        Ok(Self { blocks, fragments, recent: Mutex::new(LruCache::new(kept)), _held })
    }

    pub fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let mut columns = TileAssembler::new(tile);
        for number in self.blocks.overlapping(tile) {
            let cells = self.blocks.tile(number);
            columns.add(&self.block(number, &cells)?, &cells)?;
        }
        columns.finish()
    }

    fn block(&self, number: usize, cells: &Selection) -> Result<Vec<ArrayRef>> {
        let slot = self.recent.lock().get_or_insert(number, Slot::default).clone();
        let mut slot = slot.lock();
        if let Some(values) = &*slot {
            return Ok(values.clone());
        }
        let first = self.fragments.partition_point(|fragment| fragment.block < number);
        let mut columns = TileAssembler::new(cells);
        for fragment in self.fragments[first..].iter().take_while(|next| next.block == number) {
            let values = fragment.columns.iter().map(SpillableArray::get);
            columns.add(&values.collect::<Result<Vec<_>>>()?, &fragment.cells)?;
        }
        Ok(slot.insert(columns.finish()?).clone())
    }
}

/// Writes the fragments of some slabs to a file of their own.
async fn cut(
    mut slabs: Tiles,
    blocks: Arc<Tiling>,
    meter: Arc<dyn Meter>,
) -> Result<Vec<Fragment>> {
    let (mut file, mut fragments) = (ScratchFile::new()?, Vec::new());
    while let Some(slab) = slabs.try_next().await? {
        for block in blocks.overlapping(&slab.cells) {
            let cells =
                blocks.tile(block).map(|axis, all| all.intersect(slab.cells.positions(axis)));
            let columns = take_cells(&slab.values, &slab.cells, &cells)?.into_iter();
            let columns = columns.map(|values| SpillableArray::on_disk(values, &mut file));
            fragments.push(Fragment { block, columns: columns.collect::<Result<_>>()?, cells });
        }
    }
    meter.add(Counter::BytesSpilled, file.len() as usize);
    Ok(fragments)
}
