//! Finds where a reindexed tile's cells lie among the input's blocks, without visiting each cell.
//!
//! Axes that a lookup ties together form a *bundle*. Bundles do not depend on each other, so what a
//! tile takes from a block is every combination of one *slab* from each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

use super::reindex::{Lookup, NO_RANK, Reindex};
use crate::grid::{Positions, Ranked, Selection, Tiling, linked};

pub(super) struct Bundle {
    /// Free axes of the result, in order.
    outputs: Vec<usize>,
    inputs: Vec<InputAxis>,
    /// For each slab, its combinations of positions in all that the statement reads.
    pub uses: HashMap<usize, usize>,
    /// Neighbouring tiles mostly differ along one bundle only.
    last: Mutex<Option<(Shape, Slabs)>>,
}

/// A tile's positions and its stride along each of a bundle's axes.
type Shape = Vec<(Positions, usize)>;

struct InputAxis {
    axis: usize,
    /// The positions that the statement reads, if the lookup is [`Lookup::Same`].
    requested: Ranked,
    /// For each rank, what its block adds to a block's number, and its rank within that block.
    places: Vec<(usize, u32)>,
}

/// A tile's combinations of positions along a bundle that fall into the same blocks.
#[derive(Default)]
pub(super) struct Slab {
    /// What it adds to a block's number.
    pub block: usize,
    /// The offset of each in the tile.
    pub targets: Vec<usize>,
    /// Their ranks within the block, along each input axis in turn.
    ranks: Vec<u32>,
}

pub(super) type Slabs = Vec<Arc<Slab>>;

/// Sorted by their last axes. `blocks` divides the counterparts of `request`.
pub(super) fn bundles(reindex: &Reindex, request: &Selection, blocks: &Tiling) -> Vec<Bundle> {
    let leaders = |lookup: &Lookup| lookup.axes().iter().map(|own| request.leader(*own)).collect();
    let alone = request.free_axes().map(|axis| vec![axis]);
    let mut sets = linked(reindex.lookups.iter().map(|(_, own)| leaders(own)).chain(alone));
    sets.sort_by_key(|outputs| outputs.last().copied());
    let bundle = |outputs: Vec<usize>| {
        let is_own = |lookup: &Lookup| outputs.contains(&request.leader(lookup.axes()[0]));
        let input = |(axis, lookup): &(usize, Lookup)| InputAxis {
            axis: *axis,
            requested: Ranked::new(request.positions(lookup.axes()[0])),
            places: places(blocks, *axis),
        };
        let inputs = reindex.lookups.iter().filter(|(_, own)| is_own(own)).map(input).collect();
        let mut bundle = Bundle { outputs, inputs, uses: HashMap::new(), last: Mutex::new(None) };
        bundle.uses = match bundle.inputs.is_empty() {
            true => [(0, request.extent(bundle.outputs[0]))].into(),
            false => bundle
                .sort(reindex, request)
                .iter()
                .map(|own| (own.block, own.targets.len()))
                .collect(),
        };
        bundle
    };
    sets.into_iter().map(bundle).collect()
}

fn places(blocks: &Tiling, axis: usize) -> Vec<(usize, u32)> {
    let stride = blocks.stride(axis);
    let of_block = |(number, len)| (0..len as u32).map(move |rank| (number * stride, rank));
    blocks.extents(axis).enumerate().flat_map(of_block).collect()
}

impl Bundle {
    pub fn slabs(&self, reindex: &Reindex, tile: &Selection) -> Slabs {
        let along = |&axis: &usize| (tile.positions(axis).clone(), tile.cells_from(axis + 1));
        let shape: Shape = self.outputs.iter().map(along).collect();
        if let Some((_, slabs)) = self.last.lock().as_ref().filter(|(own, _)| *own == shape) {
            return slabs.clone();
        }
        let slabs = self.sort(reindex, tile);
        *self.last.lock() = Some((shape, slabs.clone()));
        slabs
    }

    /// Sorts a tile's combinations of positions into slabs, and leaves out those that name no cell.
    fn sort(&self, reindex: &Reindex, tile: &Selection) -> Slabs {
        let offsets = |axis: usize| {
            let stride = tile.cells_from(axis + 1);
            (0..tile.extent(axis)).map(|rank| rank * stride).collect()
        };
        let ranks: Vec<_> = self.inputs.iter().map(|own| self.ranks(own, reindex, tile)).collect();
        let mut slabs = BTreeMap::<usize, Slab>::new();
        for (row, target) in self.sums(offsets).into_iter().enumerate() {
            if ranks.iter().any(|own| own[row] == NO_RANK) {
                continue;
            }
            let places =
                self.inputs.iter().zip(&ranks).map(|(input, own)| input.places[own[row] as usize]);
            let slab = slabs.entry(places.clone().map(|(block, _)| block).sum()).or_default();
            slab.targets.push(target);
            slab.ranks.extend(places.map(|(_, rank)| rank));
        }
        slabs.into_iter().map(|(block, slab)| Arc::new(Slab { block, ..slab })).collect()
    }

    /// Along an input axis, for each combination of a tile's positions.
    fn ranks(&self, input: &InputAxis, reindex: &Reindex, tile: &Selection) -> Vec<u32> {
        let lookup = reindex.lookup(input.axis);
        let stride = |free: usize| {
            let later = |at: usize| lookup.axes()[at + 1..].iter().map(|own| reindex.shape[*own]);
            let own =
                lookup.axes().iter().enumerate().filter(|(_, own)| tile.leader(**own) == free);
            own.map(|(at, _)| later(at).product::<usize>()).sum::<usize>()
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
        let add = |outer: Vec<usize>, inner: Vec<usize>| {
            outer.iter().flat_map(|outer| inner.iter().map(move |own| outer + own)).collect()
        };
        self.outputs.iter().map(|&axis| terms(axis)).reduce(add).unwrap_or_default()
    }

    /// The `(source, target)` offsets of a slab in a block.
    pub fn offsets(&self, slab: &Slab, block: &Selection) -> Vec<(usize, usize)> {
        let mut offsets: Vec<_> = slab.targets.iter().map(|target| (0, *target)).collect();
        for (at, input) in self.inputs.iter().enumerate() {
            let ranks = slab.ranks[at..].iter().step_by(self.inputs.len());
            let stride = block.cells_from(input.axis + 1);
            offsets.iter_mut().zip(ranks).for_each(|(own, rank)| own.0 += *rank as usize * stride);
        }
        offsets
    }
}
