//! Gathers the tiles of a reindexed grid from its input.
//!
//! The input is cut into *blocks* along its chunks. Only a block that some cell names is read, and it is
//! kept until the last such cell has been taken.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use futures::TryStreamExt;

use super::Counterparts;
use super::index_map::{IndexMap, Slab, Slabs, index_maps};
use crate::grid::exec::read_chunks;
use crate::grid::{
    Assembler, Layout, Placement, ReadRequest, Reader, Selection, SharedChunks, Sharing, Tiling,
    View,
};

/// The cells of a block, if the input has no chunks.
const FLAT_BLOCK_CELLS: usize = 64 << 10;

pub(super) fn reader(counterparts: Counterparts, request: ReadRequest) -> Result<Arc<dyn Reader>> {
    let (grid, needed) = (counterparts.reindex.input.clone(), counterparts.of(&request.selection));
    let variables = grid.variables(request.variables.iter().copied());
    let (layout, is_costly) = (grid.layout(&variables), grid.source().is_costly());
    let tiling = blocks_of(needed.clone(), &layout, is_costly);
    let cell_bytes = layout.cell_bytes.max(8 * request.variables.len());
    let in_flight = request.allowance.blocks(tiling.len(), cell_bytes, &layout);
    let allowance = request.allowance.divided(in_flight, tiling.len());
    let input =
        grid.reader(ReadRequest { selection: needed, variables, allowance, ..request.clone() })?;
    Ok(Arc::new(GatherReader(Arc::new(Gather {
        index_maps: index_maps(&counterparts.reindex, &request.selection, &tiling),
        kept: SharedChunks::new(is_costly, &request),
        in_flight,
        is_remote: layout.is_remote(),
        kept_bytes: counterparts.reindex.kept_bytes(&request.variables, &layout),
        counterparts,
        request,
        input,
        tiling,
        cell_bytes,
    }))))
}

/// Cuts the needed cells into blocks. A block of several chunks would read those that no cell names.
fn blocks_of(needed: Selection, layout: &Layout, is_costly: bool) -> Tiling {
    match layout.chunk_cells() {
        _ if is_costly => Tiling::new(needed, layout, 1),
        1 => Tiling::new(needed, &Layout { min_tile_cells: 1, ..layout.clone() }, FLAT_BLOCK_CELLS),
        _ => Tiling::new(needed, &Layout { min_tile_cells: 1, ..layout.clone() }, 1),
    }
}

struct GatherReader(Arc<Gather>);

struct Gather {
    counterparts: Counterparts,
    request: ReadRequest,
    input: Arc<dyn Reader>,
    tiling: Tiling,
    /// The index maps, sorted by their last axes.
    index_maps: Vec<IndexMap>,
    kept: SharedChunks<usize, Vec<ArrayRef>>,
    /// The bytes of a cell while it is read, and while it is kept afterwards.
    cell_bytes: usize,
    kept_bytes: usize,
    in_flight: usize,
    is_remote: bool,
}

/// A block, and the slab of each index map that a tile takes from it.
type BlockShare = Vec<Arc<Slab>>;

#[async_trait]
impl Reader for GatherReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values = self.values(tile, 1, Sharing::Nothing).await?;
        self.confirm(tile).await.map(|()| values)
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.values(tile, 1, Sharing::AnyPart).await
    }

    async fn view(&self, tile: &Selection) -> Result<Vec<View>> {
        let reindex = &self.0.counterparts.reindex;
        let (distinct, repeat) =
            tile.spanning((0..tile.rank()).filter(|axis| reindex.depends_on(*axis)));
        let copies = tile.cells() / distinct.cells().max(1);
        let values = self.values(&distinct, copies, Sharing::AnyPart).await?;
        Ok(values.into_iter().map(|values| View { values, repeat }).collect())
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        self.0.input.confirm(&self.0.counterparts.of(cells)).await
    }
}

impl GatherReader {
    /// Gathers a tile's values, each of which stands for `copies` of the statement's cells.
    async fn values(
        &self,
        tile: &Selection,
        copies: usize,
        sharing: Sharing,
    ) -> Result<Vec<ArrayRef>> {
        let Gather { counterparts, request, index_maps, in_flight, is_remote, .. } = &*self.0;
        let slabs: Vec<_> = index_maps
            .iter()
            .map(|index_map| index_map.slabs(&counterparts.reindex, tile))
            .collect();
        let filled = |slabs: &Slabs| slabs.iter().map(|slab| slab.targets.len()).sum::<usize>();
        let has_gaps = slabs.iter().map(filled).product::<usize>() < tile.cells();
        let assembler = |&column: &usize| {
            let data_type = counterparts.reindex.input.schema().field(column).data_type().clone();
            Assembler::new(data_type, tile.cells()).with_gaps(has_gaps).sharing(sharing)
        };
        let mut columns: Vec<_> = request.variables.iter().map(assembler).collect();

        let shares = combinations(&slabs);
        let spawns = *is_remote || *in_flight > 1 && shares.len() > 1;
        let gather = self.0.clone();
        let reads = shares.into_iter().map(move |share| gather.clone().fetch(share, copies));
        let mut fetched = read_chunks(reads, *in_flight, spawns);
        while let Some((values, placement)) = fetched.try_next().await? {
            columns
                .iter_mut()
                .zip(values)
                .try_for_each(|(column, block)| column.add(&block, &placement))?;
        }
        columns.into_iter().map(Assembler::finish).collect()
    }
}

fn combinations(slabs: &[Slabs]) -> Vec<BlockShare> {
    slabs.iter().fold(vec![Vec::new()], |heads, choices| {
        let longer =
            |head: &BlockShare, slab: &Arc<Slab>| head.iter().chain([slab]).cloned().collect();
        heads.iter().flat_map(|head| choices.iter().map(move |slab| longer(head, slab))).collect()
    })
}

impl Gather {
    /// Reads a block's values, and finds where they go in the tile.
    async fn fetch(
        self: Arc<Self>,
        share: BlockShare,
        copies: usize,
    ) -> Result<(Vec<ArrayRef>, Placement)> {
        let number = share.iter().map(|slab| slab.block).sum();
        let (block, parts) = (self.tiling.tile(number), || self.index_maps.iter().zip(&share));
        let placement =
            Placement::of_offsets(parts().map(|(index_map, slab)| index_map.offsets(slab, &block)))
                .in_source_order();
        let total = parts().map(|(index_map, slab)| index_map.uses[&slab.block]).product();
        let bytes = block.cells() * self.kept_bytes;
        let read = async || {
            let _held = self.request.meter.reserve_if_large(block.cells() * self.cell_bytes)?;
            let values = self.input.peek(&block).await?;
            self.counterparts.reindex.columns(&self.request.variables, &block, &values)
        };
        let values = match self.kept.claim(number, placement.cells() * copies, total, bytes) {
            Some(slot) => slot.get_or_try_init(read).await?.clone(),
            None => read().await?,
        };
        Ok((values, placement))
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{Int64Array, RecordBatch};
    use rand::prelude::*;

    use super::*;
    use crate::grid::ops::{Lookup, Reindex, SmallTable};
    use crate::grid::repetition::repeated;
    use crate::grid::{Budget, Source, Unmetered};

    #[tokio::test]
    async fn a_view_shows_what_a_copy_has_and_holds_each_value_once() {
        for seed in 0..50 {
            let random = &mut StdRng::seed_from_u64(seed);
            let (shape, axis) =
                ([(); 3].map(|()| random.random_range(2..6)), random.random_range(0..3));
            let values: ArrayRef =
                Arc::new(Int64Array::from_iter_values((0..9).map(|_| random.random())));
            let table =
                SmallTable::grid(RecordBatch::try_from_iter([("v", values)]).unwrap(), None)
                    .unwrap();
            let ranks = (0..shape[axis]).map(|_| random.random_range(0..9)).collect();
            let reindex = Reindex {
                selection: table.select_all(),
                input: Arc::new(table),
                lookups: vec![(0, Lookup::Table { axes: vec![axis], ranks })],
                shape: shape.to_vec(),
            };
            let tile = Selection::new(shape.map(|len| (0..len).into()).to_vec());
            let allowance = Budget { memory: usize::MAX, cores: 1 }.allowance();
            let request = ReadRequest::new(tile.clone(), vec![0], allowance, Arc::new(Unmetered));
            let reader = Arc::new(reindex).reader(request).unwrap();

            let (view, copy) =
                (reader.view(&tile).await.unwrap().remove(0), reader.read(&tile).await.unwrap());
            assert_eq!(view.values.len(), shape[axis], "seed {seed}");
            assert_eq!(
                &repeated(&view.values, view.repeat, 0..tile.cells()).unwrap(),
                &copy[0],
                "seed {seed}"
            );
        }
    }
}
