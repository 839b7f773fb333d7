//! Index maps find where a reindexed tile's cells lie among the input's blocks, without visiting each cell.
//!
//! Axes that a lookup ties together share one index map. The maps do not depend on each other, so what a
//! tile takes from a block is every combination of one *slab* from each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Lookup, NO_RANK, Reindex};
use crate::grid::{Offsets, Positions, RankedPositions, Selection, Tiling, connected_sets, sums};

pub(super) struct IndexMap {
    /// The map's free axes of the result, in order.
    outputs: Vec<usize>,
    inputs: Vec<InputAxis>,
    /// For each slab, how many combinations of positions it has in all that the statement reads.
    pub uses: HashMap<usize, usize>,
    /// The slabs of the latest tile. Neighbouring tiles mostly differ along the axes of one map only.
    last: Mutex<Option<(TileShape, Slabs)>>,
}

/// A tile's positions and its stride along each of an index map's axes.
type TileShape = Vec<(Positions, usize)>;

struct InputAxis {
    axis: usize,
    /// The positions that the statement reads, if the lookup is [`Lookup::Same`].
    requested: RankedPositions,
    /// For each rank, what its block adds to a block's number, and its rank within that block.
    places: Vec<(usize, u32)>,
}

/// A tile's combinations of positions along an index map's axes that fall into the same blocks.
#[derive(Default)]
pub(super) struct Slab {
    /// What the slab adds to a block's number.
    pub block: usize,
    /// The offset of each combination in the tile.
    pub targets: Vec<usize>,
    /// Each combination's rank within the block, along each input axis in turn.
    ranks: Vec<u32>,
    /// The strides of the latest block along the input axes, and the slab's offsets in such a block.
    offsets: Mutex<Option<(Vec<usize>, Offsets)>>,
}

pub(super) type Slabs = Vec<Arc<Slab>>;

/// Builds the index maps, sorted by their last axes. `blocks` divides the input's cells for `request`.
pub(super) fn index_maps(reindex: &Reindex, request: &Selection, blocks: &Tiling) -> Vec<IndexMap> {
    let leaders =
        |lookup: &Lookup| lookup.axes().iter().map(|axis| request.leader(*axis)).collect();
    let alone = request.free_axes().map(|axis| vec![axis]);
    let mut sets =
        connected_sets(reindex.lookups.iter().map(|(_, lookup)| leaders(lookup)).chain(alone));
    sets.sort_by_key(|outputs| outputs.last().copied());
    let index_map = |outputs: Vec<usize>| {
        let is_in_map = |lookup: &Lookup| outputs.contains(&request.leader(lookup.axes()[0]));
        let input = |(axis, lookup): &(usize, Lookup)| InputAxis {
            axis: *axis,
            requested: RankedPositions::new(request.positions(lookup.axes()[0])),
            places: places(blocks, *axis),
        };
        let inputs =
            reindex.lookups.iter().filter(|(_, lookup)| is_in_map(lookup)).map(input).collect();
        let mut map = IndexMap { outputs, inputs, uses: HashMap::new(), last: Mutex::new(None) };
        map.uses = match map.inputs.is_empty() {
            true => [(0, request.extent(map.outputs[0]))].into(),
            false => map
                .sort_into_slabs(reindex, request)
                .iter()
                .map(|slab| (slab.block, slab.targets.len()))
                .collect(),
        };
        map
    };
    sets.into_iter().map(index_map).collect()
}

fn places(blocks: &Tiling, axis: usize) -> Vec<(usize, u32)> {
    let stride = blocks.stride(axis);
    let of_block = |(number, len)| (0..len as u32).map(move |rank| (number * stride, rank));
    blocks.extents(axis).enumerate().flat_map(of_block).collect()
}

impl IndexMap {
    pub fn slabs(&self, reindex: &Reindex, tile: &Selection) -> Slabs {
        let along = |&axis: &usize| (tile.positions(axis).clone(), tile.cells_from(axis + 1));
        let shape: TileShape = self.outputs.iter().map(along).collect();
        if let Some((_, slabs)) =
            self.last.lock().as_ref().filter(|(last_shape, _)| *last_shape == shape)
        {
            return slabs.clone();
        }
        let slabs = self.sort_into_slabs(reindex, tile);
        *self.last.lock() = Some((shape, slabs.clone()));
        slabs
    }

    /// Sorts a tile's combinations of positions into slabs, and leaves out those that name no cell.
    fn sort_into_slabs(&self, reindex: &Reindex, tile: &Selection) -> Slabs {
        let offsets = |axis: usize| {
            let stride = tile.cells_from(axis + 1);
            (0..tile.extent(axis)).map(|rank| rank * stride).collect()
        };
        let ranks: Vec<_> =
            self.inputs.iter().map(|input| self.ranks(input, reindex, tile)).collect();
        let mut slabs = BTreeMap::<usize, Slab>::new();
        for (row, target) in self.sums(offsets).into_iter().enumerate() {
            if ranks.iter().any(|ranks| ranks[row] == NO_RANK) {
                continue;
            }
            let places = self
                .inputs
                .iter()
                .zip(&ranks)
                .map(|(input, ranks)| input.places[ranks[row] as usize]);
            let slab = slabs.entry(places.clone().map(|(block, _)| block).sum()).or_default();
            slab.targets.push(target);
            slab.ranks.extend(places.map(|(_, rank)| rank));
        }
        slabs.into_iter().map(|(block, slab)| Arc::new(Slab { block, ..slab })).collect()
    }

    /// The rank along an input axis, for each combination of a tile's positions.
    fn ranks(&self, input: &InputAxis, reindex: &Reindex, tile: &Selection) -> Vec<u32> {
        let lookup = reindex.lookup(input.axis);
        let stride = |free: usize| {
            let later = |at: usize| lookup.axes()[at + 1..].iter().map(|axis| reindex.shape[*axis]);
            let following =
                lookup.axes().iter().enumerate().filter(|(_, axis)| tile.leader(**axis) == free);
            following.map(|(at, _)| later(at).product::<usize>()).sum::<usize>()
        };
        let entries = self.sums(|free| {
            let stride = stride(free);
            tile.positions(free).iter().map(|position| position * stride).collect()
        });
        let rank = |entry: usize| match lookup {
            Lookup::Same(_) => input.requested.rank(entry).map_or(NO_RANK, |rank| rank as u32),
            Lookup::Table { ranks, .. } => ranks[entry],
        };
        entries.into_iter().map(rank).collect()
    }

    /// The sum of one term from each axis, for every combination in C order.
    fn sums(&self, terms: impl Fn(usize) -> Vec<usize>) -> Vec<usize> {
        self.outputs.iter().fold(vec![0], |outer, &axis| sums(&outer, &terms(axis)))
    }

    /// The `(source, target)` offsets of a slab in a block.
    pub fn offsets(&self, slab: &Slab, block: &Selection) -> Offsets {
        let strides =
            Vec::from_iter(self.inputs.iter().map(|input| block.cells_from(input.axis + 1)));
        let mut known = slab.offsets.lock();
        known.take_if(|(known_strides, _)| *known_strides != strides);
        let pair = |(row, target): (usize, &usize)| {
            let terms = slab.ranks[row * strides.len()..].iter().zip(&strides);
            (terms.map(|(rank, stride)| *rank as usize * stride).sum(), *target)
        };
        let offsets = || Offsets::new(slab.targets.iter().enumerate().map(pair).collect());
        known.get_or_insert_with(|| (strides.clone(), offsets())).1.clone()
    }
}
