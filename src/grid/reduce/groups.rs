//! Assigns the positions of each axis to groups, and so each cell to its group.

use std::ops::Range;

use datafusion::common::Result;

use super::kernels::GroupMap;
use crate::grid::{ChunkGrid, Overlap, Positions, RankedPositions, Selection, sums};

/// A map with so many rows is not made larger, so that it can serve the next tile too.
const MANY_ROWS: usize = 2048;

/// The groups along one axis, numbered in the order in which they first appear.
#[derive(Debug)]
pub(crate) struct AxisGroups {
    selected: RankedPositions,
    /// The group of each selected position; empty if there is one group.
    ids: Vec<u32>,
    sizes: Vec<usize>,
    is_sorted: bool,
}

impl AxisGroups {
    /// Puts all positions, of which there is at least one, in one group.
    pub fn one(positions: &Positions) -> Self {
        Self {
            selected: RankedPositions::new(positions),
            ids: Vec::new(),
            sizes: vec![positions.len()],
            is_sorted: true,
        }
    }

    /// Groups the positions that have equal `keys`, which are below the number of positions. Also gives the
    /// rank of each group's first position.
    pub fn by_key(positions: &Positions, keys: impl Iterator<Item = usize>) -> (Self, Vec<u32>) {
        let (mut id_of_key, mut firsts, mut sizes) =
            (vec![u32::MAX; positions.len()], Vec::new(), Vec::new());
        let id = |(rank, key): (usize, usize)| {
            if id_of_key[key] == u32::MAX {
                id_of_key[key] = firsts.len() as u32;
                firsts.push(rank as u32);
                sizes.push(0);
            }
            sizes[id_of_key[key] as usize] += 1;
            id_of_key[key]
        };
        let ids: Vec<_> = keys.enumerate().map(id).collect();
        (
            Self {
                selected: RankedPositions::new(positions),
                is_sorted: ids.is_sorted(),
                ids,
                sizes,
            },
            firsts,
        )
    }

    /// The number of positions in each group.
    pub fn sizes(&self) -> &[usize] {
        &self.sizes
    }

    /// The group of the selected position with a rank.
    pub fn of_rank(&self, rank: usize) -> u32 {
        self.ids.get(rank).copied().unwrap_or_default()
    }

    /// The positions in some groups.
    pub fn members(&self, groups: &Positions) -> Positions {
        if groups.len() == self.sizes.len() {
            return self.selected.positions.clone();
        }
        if self.is_sorted && !self.ids.is_empty() {
            let rank = |group: usize| self.ids.partition_point(|&id| (id as usize) < group);
            let of_run = |run: &Range<usize>| {
                self.selected.at(rank(run.start)..rank(run.end)).runs().to_vec()
            };
            return groups.runs().iter().flat_map(of_run).collect();
        }
        let is_wanted = |id: usize| groups.next_from(id) == Some(id);
        self.selected
            .positions
            .iter()
            .zip(&self.ids)
            .filter(|(_, id)| is_wanted(**id as usize))
            .map(|(position, _)| position)
            .collect()
    }

    /// Where the groups can be divided so that no chunk of the axis serves both sides, or few.
    pub fn chunk_grid(&self, stored: &ChunkGrid, overlap: Overlap) -> ChunkGrid {
        if stored.regular() == Some(1) || self.ids.is_empty() {
            return ChunkGrid::anywhere();
        }
        let (positions, mut ids) = (&self.selected.positions, self.ids.iter());
        let reach = |chunk| {
            let ids = ids.by_ref().take(positions.count_within(chunk)).map(|id| *id as usize);
            let (low, high) =
                ids.fold((usize::MAX, 0), |(low, high), id| (low.min(id), high.max(id)));
            low..high + 1
        };
        let reaches = Vec::from_iter(stored.chunks(positions).map(reach));
        ChunkGrid::of_groups(&reaches, self.sizes.len(), overlap)
    }

    /// Where the selected positions, counted by rank, can be divided so that no group is.
    pub fn cuts(&self) -> ChunkGrid {
        match self.is_sorted {
            true => ChunkGrid::of_lengths(self.sizes.iter().copied()),
            false => ChunkGrid::of_length(self.ids.len()),
        }
    }

    /// Whether each position is a group of its own.
    pub fn are_single(&self) -> bool {
        self.sizes.len() == self.selected.positions.len()
    }
}

/// Groups of cells: every combination of one group from each axis. They form a grid themselves.
#[derive(Debug)]
pub(crate) struct Grouping {
    pub selection: Selection,
    /// The groups along each axis. A tied axis has one group; its columns count as its leader's.
    pub axes: Vec<AxisGroups>,
}

impl Grouping {
    /// The cells that belong to some groups, and perhaps to others if those have ties.
    pub fn cells_of(&self, groups: &Selection) -> Selection {
        self.selection.map(|axis, _| self.axes[axis].members(groups.positions(axis)))
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.sizes.len()).product()
    }

    /// The cells in the largest group.
    pub fn largest(&self) -> usize {
        self.axes.iter().filter_map(|axis| axis.sizes.iter().max()).product()
    }

    /// The number of cells in each of some groups.
    pub fn sizes(&self, groups: &Selection) -> Vec<usize> {
        self.axes.iter().enumerate().fold(vec![1], |outer, (axis, axis_groups)| {
            let inner: Vec<_> =
                groups.positions(axis).iter().map(|group| axis_groups.sizes[group]).collect();
            let mut sizes = Vec::with_capacity(outer.len() * inner.len());
            outer.iter().for_each(|outer| sizes.extend(inner.iter().map(|inner| outer * inner)));
            sizes
        })
    }

    /// Prepares to reduce into some groups, which are numbered in C order.
    pub fn onto<'a>(&'a self, groups: &Selection) -> TargetGroups<'a> {
        let axis =
            |axis| (RankedPositions::new(groups.positions(axis)), groups.cells_from(axis + 1));
        TargetGroups { grouping: self, axes: (0..groups.rank()).map(axis).collect(), last: None }
    }
}

/// The groups that a reduction fills at one time.
pub(crate) struct TargetGroups<'a> {
    grouping: &'a Grouping,
    /// The groups along each axis, and the axis's stride among all groups.
    axes: Vec<(RankedPositions, usize)>,
    last: Option<InnerMap>,
}

/// The groups of a tile's cells along its last axes. The tile is a series of copies of this map, each of which adds
/// a shift to the groups.
struct InnerMap {
    tile: Selection,
    first_axis: usize,
    stretch: usize,
    /// The cells of each piece, its map, and the shift that this has at present.
    pieces: Vec<(Range<usize>, GroupMap, usize)>,
    is_one_row: bool,
}

impl InnerMap {
    fn serves(&self, tile: &Selection, stretch: usize) -> bool {
        let is_same = |axis| self.tile.positions(axis) == tile.positions(axis);
        self.stretch == stretch && (self.first_axis..tile.rank()).all(is_same)
    }
}

impl TargetGroups<'_> {
    /// Cuts a tile into stretches of at most `stretch` cells, and visits each with its map. A group meets its cells
    /// in their order.
    pub fn for_each_stretch(
        &mut self,
        tile: &Selection,
        stretch: usize,
        mut visit: impl FnMut(Range<usize>, &GroupMap) -> Result<()>,
    ) -> Result<()> {
        let known = self.last.take().filter(|last| last.serves(tile, stretch));
        let mut inner = known.unwrap_or_else(|| self.inner_map(tile, stretch));
        let outer_axes = tile.free_axes().filter(|axis| *axis < inner.first_axis);
        let shifts =
            outer_axes.fold(vec![0], |outer, axis| sums(&outer, &self.offsets(tile, axis)));
        let (count, period) = (inner.pieces.len(), tile.cells_from(inner.first_axis));
        for number in 0..count * shifts.len() {
            // Where it can be, a piece is finished for all copies while its totals are in the cache.
            let (piece, copy) = match inner.is_one_row {
                true => (number / shifts.len(), number % shifts.len()),
                false => (number % count, number / count),
            };
            let ((cells, map, shift), wanted) = (&mut inner.pieces[piece], shifts[copy]);
            let former = std::mem::replace(shift, wanted);
            if former != wanted {
                map.groups.iter_mut().for_each(|group| *group = *group - former + wanted);
            }
            visit(copy * period + cells.start..copy * period + cells.end, map)?;
        }
        self.last = Some(inner);
        Ok(())
    }

    /// Maps the last axes of a tile to their groups, in rows that are as long as they can be.
    fn inner_map(&self, tile: &Selection, stretch: usize) -> InnerMap {
        let (mut map, mut first_axis) =
            (GroupMap { row_len: 1, spread: false, groups: vec![0] }, 0);
        for axis in tile.free_axes().rev() {
            let (is_one_row, extent) = (map.groups.len() == 1, tile.extent(axis));
            if self.axes[axis].0.positions.len() == 1 && is_one_row && !map.spread {
                map.row_len *= extent;
                continue;
            }
            let offsets = self.offsets(tile, axis);
            let steps_by = |step: usize| {
                is_one_row && offsets.windows(2).all(|pair| pair[1] == pair[0] + step)
            };
            let folds = !map.spread && steps_by(0);
            if folds || (map.spread || map.row_len == 1) && steps_by(map.row_len) {
                (map.row_len, map.spread) = (map.row_len * extent, !folds);
                map.groups[0] += offsets[0];
            } else if map.cells() >= stretch || map.groups.len() >= MANY_ROWS {
                first_axis = axis + 1;
                break;
            } else {
                map.groups = sums(&offsets, &map.groups);
            }
        }
        let pieces = map.split(stretch).into_iter().map(|(cells, map)| (cells, map, 0)).collect();
        let is_one_row = map.spread && map.groups.len() == 1;
        InnerMap { tile: tile.clone(), first_axis, stretch, pieces, is_one_row }
    }

    /// What each of a tile's positions along an axis adds to the number of its group.
    pub fn offsets(&self, tile: &Selection, axis: usize) -> Vec<usize> {
        let (axis_groups, (wanted, stride)) = (&self.grouping.axes[axis], &self.axes[axis]);
        let mut offsets = Vec::with_capacity(tile.extent(axis));
        for run in tile.positions(axis).runs() {
            match axis_groups.selected.rank(run.start).filter(|_| wanted.positions.len() > 1) {
                Some(rank) => {
                    let offset = |&id: &u32| stride * wanted.rank(id as usize).unwrap_or_default();
                    offsets.extend(axis_groups.ids[rank..rank + run.len()].iter().map(offset));
                }
                None => offsets.resize(offsets.len() + run.len(), 0),
            }
        }
        offsets
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::kernels::{Totals, accumulate};
    use super::*;

    #[test]
    fn stretches_add_each_cell_to_its_group() {
        let (mut reused, mut with_short_rows) = (0, 0);
        for seed in 0..300 {
            let random = &mut StdRng::seed_from_u64(seed);
            let shape = [12, 30, 9].map(|most| random.random_range(1..most));
            let counts = match seed % 5 {
                0 => [1, 1, shape[2]],
                _ => shape.map(|len| *[1, 2.min(len), len].choose(random).unwrap()),
            };
            let all = |lens: [usize; 3]| Selection::new(lens.map(|len| (0..len).into()).to_vec());
            let (tile, groups) = (all(shape), all(counts));
            let along = |axis: usize| {
                let keys = (0..shape[axis]).map(|position| position % counts[axis]);
                AxisGroups::by_key(tile.positions(axis), keys).0
            };
            let grouping = Grouping { axes: (0..3).map(along).collect(), selection: tile.clone() };

            let values =
                Vec::from_iter((0..tile.cells()).map(|_| random.random_range(0..1000_i64)));
            let mut expected = vec![0; groups.cells()];
            for (cell, value) in values.iter().enumerate() {
                let position = |axis: usize| cell / tile.cells_from(axis + 1) % shape[axis];
                let offset = |axis| position(axis) % counts[axis] * groups.cells_from(axis + 1);
                expected[(0..3).map(offset).sum::<usize>()] += value;
            }

            let (mut target, stretch) =
                (grouping.onto(&groups), *[7, 50, 5000].choose(random).unwrap());
            let totals = &mut vec![0; groups.cells()];
            let mut sums =
                Totals { totals, identity: 0, lift: |n: i64| n, combine: i64::wrapping_add };
            let cut = random.random_range(1..=shape[0]);
            for positions in tile.positions(0).split(cut) {
                let (mut part, start) = (tile.clone(), positions.span().start * tile.cells_from(1));
                part.set(0, positions);
                reused += usize::from(target.last.iter().any(|last| last.serves(&part, stretch)));
                let add = |cells: Range<usize>, map: &GroupMap| {
                    accumulate(&mut sums, map, &values[start..][cells], None);
                    let is_one_run = map.groups.iter().all(|group| *group == map.groups[0]);
                    with_short_rows +=
                        usize::from(map.spread && is_one_run && map.groups.len() >= 64);
                    Ok(())
                };
                target.for_each_stretch(&part, stretch, add).unwrap();
            }
            assert_eq!(*totals, expected, "seed {seed}");
        }
        assert!(reused > 30 && with_short_rows > 0, "{reused} and {with_short_rows}");
    }
}
