//! Cuts a selection into tiles: the units in which values are read and work is shared.

use std::iter::successors;
use std::ops::Range;

use super::{ChunkGrid, Layout, Positions, Selection, sums};

/// The most bytes of values that one tile may hold for the sake of C order.
const MAX_ORDERED_TILE_BYTES: usize = 32 << 20;

/// Tiles that cover a selection, each cell once, numbered in C order.
#[derive(Debug)]
pub(crate) struct Tiling {
    selection: Selection,
    spans: Vec<Spans>,
}

/// How one axis is divided among tiles.
#[derive(Debug)]
enum Spans {
    /// `count` ranges of `step` positions from `origin`.
    Regular {
        origin: usize,
        step: usize,
        count: usize,
    },
    Listed(Vec<Range<usize>>),
}

impl Tiling {
    /// Makes tiles of about `target` cells, of whole chunks.
    pub fn new(selection: Selection, layout: &Layout, target: usize) -> Self {
        let extents = extents(&selection, layout, target);
        Self::with_extents(selection, layout, &extents)
    }

    /// Like [`Self::new`], but with tiles widened so that their cells follow each other in C order,
    /// if that fits in memory.
    pub fn ordered(selection: Selection, layout: &Layout, target: usize) -> Self {
        let mut extents = extents(&selection, layout, target);
        if let Some(first) = extents.iter().position(|&extent| extent > 1) {
            let cells = extents[first] * selection.cells_from(first + 1);
            if cells.saturating_mul(layout.cell_bytes) <= MAX_ORDERED_TILE_BYTES
                && cells <= layout.max_tile_cells
            {
                (first + 1..extents.len()).for_each(|axis| extents[axis] = selection.extent(axis));
            }
        }
        Self::with_extents(selection, layout, &extents)
    }

    fn with_extents(selection: Selection, layout: &Layout, extents: &[usize]) -> Self {
        let spans = (0..selection.rank())
            .map(|axis| match extents[axis] >= selection.extent(axis) {
                true => Spans::Listed(vec![selection.positions(axis).span()]),
                false => {
                    Spans::new(selection.positions(axis), &layout.chunk_grids[axis], extents[axis])
                }
            })
            .collect();
        Self { selection, spans }
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    pub fn len(&self) -> usize {
        match self.selection.cells() {
            0 => 0,
            _ => self.spans.iter().map(Spans::len).product(),
        }
    }

    /// Whether reading tile after tile gives the selection's cells in C order.
    pub fn is_ordered(&self) -> bool {
        let is_thick = |&axis: &usize| self.spans[axis].len() < self.selection.extent(axis);
        let first = (0..self.spans.len()).find(is_thick);
        first.is_none_or(|first| self.spans[first + 1..].iter().all(|spans| spans.len() == 1))
    }

    pub fn tile(&self, number: usize) -> Selection {
        self.selection.map(|axis, positions| {
            let spans = &self.spans[axis];
            positions.within(spans.get(number / self.stride(axis) % spans.len()))
        })
    }

    /// The numbers of the tiles that hold any of some selected cells.
    pub fn overlapping(&self, cells: &Selection) -> Vec<usize> {
        cells.free_axes().fold(vec![0], |outer, axis| {
            let (spans, positions) = (&self.spans[axis], cells.positions(axis));
            let holding = |start| positions.next_from(start).map(|position| spans.find(position));
            let numbers = successors(holding(0), |number| holding(spans.get(*number).end));
            sums(&outer, &Vec::from_iter(numbers.map(|number| number * self.stride(axis))))
        })
    }

    /// What a selected position along an axis adds to the number of its tile.
    pub fn number_along(&self, axis: usize, position: usize) -> usize {
        self.spans[axis].find(position) * self.stride(axis)
    }

    /// About the cells of the largest tile. The first may be cut off along any axis, and the next is not.
    pub fn largest(&self) -> usize {
        let extent = |axis| self.extents(axis).take(2).max().unwrap_or(0);
        self.selection.free_axes().map(extent).product()
    }

    /// By how much a tile's number grows from one tile to the next along an axis.
    pub fn stride(&self, axis: usize) -> usize {
        self.spans[axis + 1..].iter().map(Spans::len).product()
    }

    /// How many positions each tile has along a free axis.
    pub fn extents(&self, axis: usize) -> impl Iterator<Item = usize> + '_ {
        let (spans, positions) = (&self.spans[axis], self.selection.positions(axis));
        (0..spans.len()).map(|number| positions.within(spans.get(number)).len())
    }

    /// Splits the tile numbers into at most `parts` consecutive ranges of about equal length, and at least
    /// one.
    pub fn split(&self, parts: usize) -> Vec<Range<usize>> {
        let parts = parts.min(self.len()).max(1);
        let start = |part: usize| (self.len() as u128 * part as u128 / parts as u128) as usize;
        (0..parts).map(|part| start(part)..start(part + 1)).collect()
    }
}

/// The positions per tile along each axis: one chunk, grown from the last axis towards the first.
fn extents(selection: &Selection, layout: &Layout, target: usize) -> Vec<usize> {
    let target = target.max(layout.min_tile_cells).min(layout.max_tile_cells);
    let chunk_len =
        |axis: usize| layout.chunk_grids[axis].longest().min(selection.extent(axis)).max(1);
    let mut extents: Vec<_> = (0..selection.rank()).map(chunk_len).collect();
    for axis in (0..extents.len()).rev() {
        let factor = (target / extents.iter().product::<usize>()).max(1);
        extents[axis] = (extents[axis] * factor).min(selection.extent(axis)).max(1);
        if extents[axis] < selection.extent(axis) {
            break;
        }
    }
    extents
}

impl Spans {
    /// Makes ranges of whole chunks, each with about `extent` of the positions, and none without any.
    fn new(positions: &Positions, cuts: &ChunkGrid, extent: usize) -> Self {
        if let ([run], Some(chunk_len)) = (positions.runs(), cuts.regular()) {
            let origin = cuts.chunk(run.start).start;
            let step = extent.next_multiple_of(chunk_len);
            return Self::Regular { origin, step, count: (run.end - origin).div_ceil(step) };
        }
        let mut spans = Vec::new();
        let mut start = 0;
        loop {
            // One position more than fits shows which chunk has to wait for the next tile.
            let ahead = positions.first_from(start, extent + 1);
            let span = ahead.span();
            if ahead.len() <= extent {
                spans.extend(Some(span).filter(|span| !span.is_empty()));
                return Self::Listed(spans);
            }
            start = cuts.chunk(span.end - 1).start.max(cuts.chunk(span.start).end);
            spans.push(span.start..start);
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Regular { count, .. } => *count,
            Self::Listed(spans) => spans.len(),
        }
    }

    /// The number of the range that holds a selected position.
    fn find(&self, position: usize) -> usize {
        match self {
            Self::Regular { origin, step, .. } => (position - origin) / step,
            Self::Listed(spans) => spans.partition_point(|span| span.end <= position),
        }
    }

    fn get(&self, number: usize) -> Range<usize> {
        match self {
            Self::Regular { origin, step, .. } => {
                let start = origin + number * step;
                start..start.saturating_add(*step)
            }
            Self::Listed(spans) => spans[number].clone(),
        }
    }
}
