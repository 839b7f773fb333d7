//! Walks the cells that a tile takes from a stored array, in runs that can be copied at once.

use std::cmp::Reverse;
use std::ops::Range;

use super::{Positions, Selection};

/// `len` cells that lie `source_step` apart in the stored array and `target_step` apart in the tile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CopyRun {
    pub source: usize,
    pub source_step: usize,
    pub target: usize,
    pub target_step: usize,
    pub len: usize,
}

impl CopyRun {
    pub fn is_contiguous(&self) -> bool {
        self.len == 1 || (self.source_step == 1 && self.target_step == 1)
    }

    /// The `(source, target)` offsets of every cell.
    pub fn cells(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.len)
            .map(move |n| (self.source + n * self.source_step, self.target + n * self.target_step))
    }

    #[inline(always)]
    pub fn copy<T: Copy>(self, source: &[T], target: &mut [T]) {
        if self.len == 1 {
            target[self.target] = source[self.source];
        } else if (self.source_step, self.target_step) == (0, 1) {
            target[self.target..][..self.len].fill(source[self.source]);
        } else if self.is_contiguous() {
            target[self.target..][..self.len].copy_from_slice(&source[self.source..][..self.len]);
        } else {
            self.cells().for_each(|(from, to)| target[to] = source[from]);
        }
    }
}

/// The part of a tile that one stored array (a file or a chunk) holds.
#[derive(Debug)]
pub(crate) struct Placement {
    /// The axes with several positions in the placement, merged where their cells follow each other.
    dims: Vec<Dim>,
    source: usize,
    target: usize,
    cells: usize,
}

#[derive(Debug)]
enum Dim {
    Strided(Strided),
    /// The `(source, target)` offsets of each position.
    Listed(Vec<(usize, usize)>),
}

#[derive(Debug)]
struct Strided {
    /// The positions, relative to the first selected one.
    positions: Positions,
    source_stride: usize,
    target_stride: usize,
}

impl Placement {
    /// Places a stored array in a tile. `stored(axis)` gives the positions that the array covers along a
    /// grid axis and its stride there, in cells. A stride of 0 repeats the array along the axis.
    pub fn new(tile: &Selection, stored: impl Fn(usize) -> (Range<usize>, usize)) -> Self {
        let mut placement = Self { dims: Vec::new(), source: 0, target: 0, cells: 1 };
        for axis in tile.free_axes() {
            let group =
                || (axis..tile.rank()).filter(|&tied| tile.leader(tied) == axis).map(&stored);
            let covered = group().fold(0..usize::MAX, |both, (range, _)| {
                both.start.max(range.start)..both.end.min(range.end)
            });
            let positions = tile.positions(axis).within(covered);
            placement.cells *= positions.len();
            if positions.is_empty() {
                break;
            }
            let first = positions.span().start;
            let target_stride = tile.cells_from(axis + 1);
            placement.source +=
                group().map(|(range, stride)| (first - range.start) * stride).sum::<usize>();
            placement.target += tile.positions(axis).within(0..first).len() * target_stride;
            if positions.len() > 1 {
                let runs = positions.runs().iter().map(|run| run.start - first..run.end - first);
                let source_stride = group().map(|(_, stride)| stride).sum();
                placement.push(Strided { positions: runs.collect(), source_stride, target_stride });
            }
        }
        placement
    }

    /// Places an array that holds a `whole` box, which has as many positions along each axis as the tile,
    /// and no ties. `moved(axis, rank)` is the rank there of the tile's position of that rank.
    pub fn within(
        tile: &Selection,
        whole: &Selection,
        moved: impl Fn(usize, usize) -> usize,
    ) -> Self {
        let offsets = |leader: usize| {
            let axes = (0..tile.rank()).filter(|axis| tile.leader(*axis) == leader);
            let strides: Vec<_> = axes.map(|axis| (axis, whole.cells_from(axis + 1))).collect();
            let source =
                |rank| strides.iter().map(|(axis, stride)| moved(*axis, rank) * stride).sum();
            let step = tile.cells_from(leader + 1);
            (0..tile.extent(leader)).map(|rank| (source(rank), rank * step)).collect()
        };
        Self::of_offsets(tile.free_axes().map(offsets))
    }

    /// Builds a placement from the `(source, target)` offsets along each axis, of which a cell has the
    /// sums. No axis is empty, and the targets rise.
    pub fn of_offsets(axes: impl Iterator<Item = Vec<(usize, usize)>>) -> Self {
        let mut placement = Self { dims: Vec::new(), source: 0, target: 0, cells: 1 };
        for offsets in axes {
            placement.cells *= offsets.len();
            let step = |pair: &[(usize, usize)]| {
                Some((pair[1].0.checked_sub(pair[0].0)?, pair[1].1 - pair[0].1))
            };
            let mut steps = offsets.windows(2).map(step);
            let even = steps
                .next()
                .unwrap_or(Some((0, 0)))
                .filter(|first| steps.all(|step| step == Some(*first)));
            let Some((source_stride, target_stride)) = even else {
                placement.dims.push(Dim::Listed(offsets));
                continue;
            };
            placement.source += offsets[0].0;
            placement.target += offsets[0].1;
            if offsets.len() > 1 {
                let positions = Positions::from(0..offsets.len());
                placement.push(Strided { positions, source_stride, target_stride });
            }
        }
        placement
    }

    /// Walks the stored array from its start to its end, as far as whole runs allow. A transposition then
    /// jumps about in the tile, which is in the processor's cache.
    pub fn in_source_order(mut self) -> Self {
        let stride = |dim: &Dim| match dim {
            Dim::Strided(dim) => dim.source_stride,
            Dim::Listed(_) => 0,
        };
        if let Some((_, outer)) = self.dims.split_last_mut()
            && outer.iter().all(|dim| stride(dim) > 0)
        {
            outer.sort_by_key(|dim| Reverse(stride(dim)));
        }
        self
    }

    fn push(&mut self, inner: Strided) {
        let len = inner.positions.len();
        match self.dims.last_mut() {
            Some(Dim::Strided(outer))
                if inner.positions.runs().len() == 1
                    && outer.source_stride == len * inner.source_stride
                    && outer.target_stride == len * inner.target_stride =>
            {
                let runs = outer.positions.runs().iter().map(|run| run.start * len..run.end * len);
                *outer = Strided { positions: runs.collect(), ..inner };
            }
            _ => self.dims.push(Dim::Strided(inner)),
        }
    }

    pub fn cells(&self) -> usize {
        self.cells
    }

    /// The stored cells, if they are one unbroken range that comes in the tile's order.
    pub fn contiguous(&self) -> Option<Range<usize>> {
        let unbroken = match &self.dims[..] {
            [] => true,
            [Dim::Strided(dim)] => dim.source_stride == 1 && dim.positions.runs().len() == 1,
            _ => false,
        };
        unbroken.then_some(self.source..self.source + self.cells)
    }

    fn copy<T: Copy>(&self, source: &[T], target: &mut [T]) {
        match self.dims.split_last() {
            Some((Dim::Listed(offsets), outer)) if self.cells > 0 => {
                let mut copy_row = |(from, to): (usize, usize)| {
                    let (source, target) = (&source[from..], &mut target[to..]);
                    offsets.iter().for_each(|(from, to)| target[*to] = source[*from]);
                };
                walk(outer, self.source, self.target, &mut |rows| {
                    rows.cells().for_each(&mut copy_row)
                });
            }
            _ => self.for_each(|run| run.copy(source, target)),
        }
    }

    /// Copies cells of `width` bytes each.
    pub fn copy_bytes(&self, width: usize, source: &[u8], target: &mut [u8]) {
        fn copy<const WIDTH: usize>(placement: &Placement, source: &[u8], target: &mut [u8]) {
            let (source, target) = (source.as_chunks::<WIDTH>().0, target.as_chunks_mut().0);
            placement.copy(source, target);
        }
        match width {
            1 => copy::<1>(self, source, target),
            2 => copy::<2>(self, source, target),
            4 => copy::<4>(self, source, target),
            8 => copy::<8>(self, source, target),
            _ => self.for_each(|run| {
                run.cells().for_each(|(from, to)| {
                    target[to * width..][..width].copy_from_slice(&source[from * width..][..width])
                });
            }),
        }
    }

    /// Copies the cells of a tile that is all in one array. While they come in order, nothing is written
    /// twice.
    pub fn gather<T: Copy + Default>(&self, source: &[T]) -> Vec<T> {
        if let Some(Dim::Listed(_)) = self.dims.last() {
            let mut target = vec![T::default(); self.cells];
            self.copy(source, &mut target);
            return target;
        }
        let mut target = Vec::with_capacity(self.cells);
        self.for_each(|run| match run.source_step {
            _ if run.target != target.len() || run.target_step != 1 => {
                target.resize(self.cells, T::default());
                run.copy(source, &mut target);
            }
            _ if run.len == 1 => target.push(source[run.source]),
            0 => target.resize(run.target + run.len, source[run.source]),
            1 => target.extend_from_slice(&source[run.source..][..run.len]),
            _ => target.extend(run.cells().map(|(from, _)| source[from])),
        });
        target
    }

    pub fn for_each(&self, mut visit: impl FnMut(CopyRun)) {
        if self.cells > 0 {
            walk(&self.dims, self.source, self.target, &mut visit);
        }
    }
}

fn walk(dims: &[Dim], source: usize, mut target: usize, visit: &mut impl FnMut(CopyRun)) {
    match dims {
        [] => visit(CopyRun { source, source_step: 1, target, target_step: 1, len: 1 }),
        [Dim::Strided(last)] => {
            let (source_step, target_step) = (last.source_stride, last.target_stride);
            for run in last.positions.runs() {
                let source = source + run.start * source_step;
                visit(CopyRun { source, source_step, target, target_step, len: run.len() });
                target += run.len() * target_step;
            }
        }
        [Dim::Listed(last)] => {
            for (from, to) in last {
                let (source, target) = (source + from, target + to);
                visit(CopyRun { source, source_step: 1, target, target_step: 1, len: 1 });
            }
        }
        [Dim::Listed(outer), inner @ ..] => {
            outer.iter().for_each(|(from, to)| walk(inner, source + from, target + to, visit));
        }
        [Dim::Strided(outer), inner @ ..] => {
            for position in outer.positions.iter() {
                walk(inner, source + position * outer.source_stride, target, visit);
                target += outer.target_stride;
            }
        }
    }
}
