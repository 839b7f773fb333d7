//! Serves a grid in tiles that run across its chunks, such as time series from chunks of maps.
//!
//! The input is read once, in *slabs* of its own chunks, when the first tile is asked for. The slabs stay in memory
//! if they fit, and otherwise go to a [`Spill`].

mod spill;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt, TryStreamExt};

use self::spill::Spill;
use super::diagonals::DiagonalReader;
use crate::grid::exec::{Access, Driver, Tile, Tiles};
use crate::grid::{
    ChunkGrid, Grid, Input, Layout, ReadRequest, Reader, Selection, Source, TileAssembler, Tiling,
};

/// A slab in memory has at least about this many cells.
const SLAB_CELLS: usize = 128 << 10;

/// The grid with these chunks in place of its own. Smaller tiles than `min_tile_cells` are not asked for.
pub(crate) fn rechunk(
    grid: &Arc<Grid>,
    chunk_grids: Vec<ChunkGrid>,
    min_tile_cells: usize,
) -> Arc<Grid> {
    let source = Rechunk { input: grid.clone(), chunk_grids, min_tile_cells };
    Arc::new(grid.with_source(Arc::new(source), Vec::new()))
}

/// Rechunks a grid if reading some of its cells in such tiles would make the same chunks again and again. A store's
/// reader prevents that by itself, as long as the chunks that tiles have begun and not finished fit its `room`.
pub(crate) fn rechunk_if_needed(
    grid: &Arc<Grid>,
    (cells, variables): (&Selection, &[usize]),
    tiles: Vec<ChunkGrid>,
    room: usize,
) -> Option<Arc<Grid>> {
    let stored = grid.layout(variables);
    let lengths = |axis: usize| {
        [&stored.chunk_grids[axis], &tiles[axis]]
            .map(|cuts| cuts.longest().min(cells.extent(axis)).max(1))
    };
    let tiles_per_chunk = |axis: usize| lengths(axis)[0].div_ceil(lengths(axis)[1]);
    let first_cut = (0..cells.rank()).find(|axis| tiles_per_chunk(*axis) > 1)?;
    let begun = (0..=first_cut).map(|axis| lengths(axis)[0].max(lengths(axis)[1]));
    let open_cells = begun.product::<usize>() * cells.cells_from(first_cut + 1);
    let is_kept =
        !grid.source().is_costly() && open_cells.saturating_mul(stored.cell_bytes) <= room;
    let reads = (0..cells.rank()).map(tiles_per_chunk).product::<usize>();
    (reads > 2 && !is_kept).then(|| rechunk(grid, tiles, 1))
}

#[derive(Debug)]
struct Rechunk {
    input: Arc<Grid>,
    chunk_grids: Vec<ChunkGrid>,
    min_tile_cells: usize,
}

impl Source for Rechunk {
    fn name(&self) -> String {
        "other chunks of".to_owned()
    }

    fn inputs(&self) -> Vec<Input<'_>> {
        vec![Input::whole(&self.input)]
    }

    fn layout(&self, variables: &[usize]) -> Layout {
        Layout {
            chunk_grids: self.chunk_grids.clone(),
            min_tile_cells: self.min_tile_cells,
            ..Layout::flat(self.chunk_grids.len(), self.input.value_bytes(variables))
        }
    }

    fn varies(&self, variable: usize, axis: usize) -> bool {
        self.input.source().varies(variable, axis)
    }

    fn is_broadcast(&self, variable: usize, axis: usize) -> bool {
        self.input.source().is_broadcast(variable, axis)
    }

    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        // Every tile waits for the whole input, which may therefore use all cores.
        let allowance = request.allowance.budget.allowance();
        let request = ReadRequest { selection: request.selection.untied(), allowance, ..request };
        let kept = self.keep(request).map_ok(Arc::new).map_err(Arc::new).boxed().shared();
        Ok(Arc::new(DiagonalReader(RechunkReader(kept))))
    }
}

impl Rechunk {
    async fn keep(self: Arc<Self>, request: ReadRequest) -> Result<Kept> {
        let (budget, tiles) = (request.allowance.budget, self.layout(&request.variables));
        let bytes = request.selection.cells().saturating_mul(tiles.cell_bytes);
        let held = (bytes <= budget.rechunked()).then(|| request.meter.reserve(bytes).ok());
        let Some(_held) = held.flatten() else {
            return Spill::write(&self.input, request, &tiles).await.map(Kept::Disk);
        };
        let stored = self.input.layout(&request.variables);
        let tiling = Arc::new(Tiling::new(request.selection.clone(), &stored, SLAB_CELLS));
        let driver = Driver::new(&self.input, request, &tiling, budget.cores, Access::Read)?;
        let keep = |tiles: Tiles| {
            tiles.map_ok(|Tile { cells, values, .. }| (cells, values)).try_collect::<Vec<_>>()
        };
        let slabs = driver.share_out(&tiling, budget.cores, keep).await?.concat();
        Ok(Kept::Memory { tiling, slabs, _held })
    }
}

enum Kept {
    Memory {
        tiling: Arc<Tiling>,
        slabs: Vec<(Selection, Vec<ArrayRef>)>,
        _held: Option<MemoryReservation>,
    },
    Disk(Spill),
}

/// Any tile that waits for the input drives its reading, so none is held up by a reader that is.
struct RechunkReader(Shared<BoxFuture<'static, Result<Arc<Kept>, Arc<DataFusionError>>>>);

#[async_trait]
impl Reader for RechunkReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        match &*self.0.clone().await.map_err(DataFusionError::Shared)? {
            Kept::Memory { tiling, slabs, .. } => {
                let mut columns = TileAssembler::new(tile);
                for (cells, values) in tiling.overlapping(tile).into_iter().map(|at| &slabs[at]) {
                    columns.add(values, cells)?;
                }
                columns.finish()
            }
            Kept::Disk(spill) => spill.read(tile),
        }
    }
}
