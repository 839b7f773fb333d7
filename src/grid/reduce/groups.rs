//! Assigns the positions of each axis to groups, and so each cell to its group.

use std::ops::Range;

use super::kernels::GroupMap;
use crate::grid::{ChunkGrid, Positions, RankedPositions, Selection};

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

    /// Where the groups can be divided so that no chunk of the axis serves both sides.
    pub fn chunk_grid(&self, stored: &ChunkGrid) -> ChunkGrid {
        if stored.regular() == Some(1) || self.ids.is_empty() {
            return ChunkGrid::anywhere();
        }
        let (mut starts, mut seen, mut open, mut chunk_end) =
            (Vec::new(), vec![0; self.sizes.len()], 0, 0);
        for (position, &id) in self.selected.positions.iter().zip(&self.ids) {
            let id = id as usize;
            if position >= chunk_end {
                starts.extend((open == 0).then_some(id));
                chunk_end = stored.chunk(position).end;
            }
            seen[id] += 1;
            open = open + usize::from(seen[id] == 1) - usize::from(seen[id] == self.sizes[id]);
        }
        let ends = starts.iter().skip(1).copied().chain([self.sizes.len()]);
        ChunkGrid::segments(starts.iter().zip(ends).map(|(&start, end)| (start, end - start)))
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
        TargetGroups { grouping: self, axes: (0..groups.rank()).map(axis).collect() }
    }
}

/// The groups that a reduction fills at one time.
pub(crate) struct TargetGroups<'a> {
    grouping: &'a Grouping,
    /// The groups along each axis, and the axis's stride among all groups.
    axes: Vec<(RankedPositions, usize)>,
}

impl TargetGroups<'_> {
    /// Cuts a tile into stretches of at most `cells` cells, each with its map. A group meets its cells in their
    /// order.
    pub fn stretches(
        &self,
        tile: &Selection,
        cells: usize,
    ) -> impl Iterator<Item = (Range<usize>, GroupMap)> + use<> {
        let (map, shifts) = self.repeated_map(tile, cells);
        let (pieces, period) = (map.split(cells), map.cells());
        // Where it can be, a piece is finished for all copies while its totals are in the cache.
        let is_one_row = map.spread && map.groups.len() == 1;
        (0..pieces.len() * shifts.len()).map(move |number| {
            let (piece, copy) = match is_one_row {
                true => (number / shifts.len(), number % shifts.len()),
                false => (number % pieces.len(), number / pieces.len()),
            };
            let ((cells, map), start) = (&pieces[piece], copy * period);
            let groups = map.groups.iter().map(|group| group + shifts[copy]).collect();
            (start + cells.start..start + cells.end, GroupMap { groups, ..*map })
        })
    }

    /// Maps at least the first `cells` of a tile to their groups, in rows that are as long as they can be. The
    /// tile is a series of copies of that map, and each adds a shift to the groups.
    fn repeated_map(&self, tile: &Selection, cells: usize) -> (GroupMap, Vec<usize>) {
        let (mut map, mut shifts) =
            (GroupMap { row_len: 1, spread: false, groups: vec![0] }, vec![0]);
        for axis in tile.free_axes().rev() {
            let (axis_groups, (wanted, stride), extent) =
                (&self.grouping.axes[axis], &self.axes[axis], tile.extent(axis));
            let is_growing = map.groups.len() == 1 && shifts.len() == 1;
            if wanted.positions.len() == 1 && is_growing && !map.spread {
                map.row_len *= extent;
                continue;
            }
            let mut offsets = Vec::with_capacity(extent);
            for run in tile.positions(axis).runs() {
                match axis_groups.selected.rank(run.start).filter(|_| wanted.positions.len() > 1) {
                    Some(rank) => {
                        let ids = &axis_groups.ids[rank..rank + run.len()];
                        offsets.extend(
                            ids.iter()
                                .map(|&id| stride * wanted.rank(id as usize).unwrap_or_default()),
                        );
                    }
                    None => offsets.resize(offsets.len() + run.len(), 0),
                }
            }
            let steps_by = |step: usize| {
                is_growing && offsets.windows(2).all(|pair| pair[1] == pair[0] + step)
            };
            let (folds, spreads) = (
                !map.spread && steps_by(0),
                (map.spread || map.row_len == 1) && steps_by(map.row_len),
            );
            if folds || spreads {
                (map.row_len, map.spread) = (map.row_len * extent, !folds);
                map.groups[0] += offsets[0];
            } else if map.cells() >= cells {
                shifts = sums(&offsets, &shifts);
            } else {
                map.groups = sums(&offsets, &map.groups);
            }
        }
        (map, shifts)
    }
}

/// The sum of each outer with each inner offset, in C order.
fn sums(outer: &[usize], inner: &[usize]) -> Vec<usize> {
    if let [inner] = inner {
        return outer.iter().map(|outer| outer + inner).collect();
    }
    let mut sums = Vec::with_capacity(outer.len() * inner.len());
    outer.iter().for_each(|outer| sums.extend(inner.iter().map(|inner| outer + inner)));
    sums
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::kernels::{Totals, accumulate};
    use super::*;

    #[test]
    fn stretches_add_each_cell_to_its_group() {
        let (mut with_copies, mut with_short_rows) = (0, 0);
        for seed in 0..300 {
            let random = &mut StdRng::seed_from_u64(seed);
            let shape = [12, 30, 9].map(|most| random.random_range(1..most));
            let counts = shape.map(|len| *[1, 2.min(len), len].choose(random).unwrap());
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

            let (target, cells) = (grouping.onto(&groups), *[7, 50, 5000].choose(random).unwrap());
            let totals = &mut vec![0; groups.cells()];
            let mut sums =
                Totals { totals, identity: 0, lift: |n: i64| n, combine: i64::wrapping_add };
            for (cells, map) in target.stretches(&tile, cells) {
                accumulate(&mut sums, &map, &values[cells], None);
                let is_one_run = map.groups.iter().all(|group| *group == map.groups[0]);
                with_short_rows += usize::from(map.spread && is_one_run && map.groups.len() >= 64);
            }
            assert_eq!(*totals, expected, "seed {seed}");
            with_copies += usize::from(target.repeated_map(&tile, cells).1.len() > 1);
        }
        assert!(with_copies > 30 && with_short_rows > 0, "{with_copies} and {with_short_rows}");
    }
}
