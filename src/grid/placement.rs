//! Walks the cells that a tile takes from a stored array, in runs that can be copied at once.

use std::cmp::Reverse;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::buffer::MutableBuffer;

use super::{Positions, RankedPositions, Selection};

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

    /// The `(source, target)` offsets of the cell with this number.
    pub fn cell(self, number: usize) -> (usize, usize) {
        (self.source + number * self.source_step, self.target + number * self.target_step)
    }

    pub fn cells(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.len).map(move |number| self.cell(number))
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
    /// Whether the cells are walked in another order than the tile's.
    is_transposed: bool,
}

/// What the positions along one axis add to a cell's `(source, target)` offsets. The targets rise.
#[derive(Clone, Debug)]
pub(crate) enum Offsets {
    Even { first: (usize, usize), step: (usize, usize), len: usize },
    Listed(Arc<[(usize, usize)]>),
}

impl Offsets {
    /// Takes at least one pair.
    pub fn new(offsets: Vec<(usize, usize)>) -> Self {
        let step = |pair: &[(usize, usize)]| {
            Some((pair[1].0.checked_sub(pair[0].0)?, pair[1].1 - pair[0].1))
        };
        let mut steps = offsets.windows(2).map(step);
        let first_step = steps.next().unwrap_or(Some((0, 0)));
        match first_step.filter(|first| steps.all(|step| step == Some(*first))) {
            Some(step) => Self::Even { first: offsets[0], step, len: offsets.len() },
            None => Self::Listed(offsets.into()),
        }
    }
}

#[derive(Debug)]
enum Dim {
    Strided(Strided),
    /// The `(source, target)` offsets of each position.
    Listed(Arc<[(usize, usize)]>),
}

#[derive(Debug)]
struct Strided {
    /// The positions, relative to the first selected one.
    positions: Positions,
    source_stride: usize,
    target_stride: usize,
}

impl Placement {
    fn of_one_cell() -> Self {
        Self { dims: Vec::new(), source: 0, target: 0, cells: 1, is_transposed: false }
    }

    /// Places a stored array in a tile. `stored(axis)` gives the positions that the array covers along a
    /// grid axis and its stride there, in cells. A stride of 0 repeats the array along the axis.
    pub fn new(tile: &Selection, stored: impl Fn(usize) -> (Range<usize>, usize)) -> Self {
        let mut placement = Self::of_one_cell();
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
            placement.target += tile.positions(axis).count_within(0..first) * target_stride;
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
            Offsets::new((0..tile.extent(leader)).map(|rank| (source(rank), rank * step)).collect())
        };
        Self::of_offsets(tile.free_axes().map(offsets))
    }

    /// Places the cells that two selections with the same ties have in common.
    pub fn between(source: &Selection, target: &Selection) -> Self {
        let offsets = |axis: usize| {
            let (from, to) = (source.positions(axis), target.positions(axis));
            let step = (source.cells_from(axis + 1), target.cells_from(axis + 1));
            let common = from.intersect(to);
            let (span, len) = (common.span(), common.len());
            if [from, to].iter().all(|positions| positions.count_within(span.clone()) == len) {
                let [from, to] = [from, to].map(|positions| positions.count_within(0..span.start));
                return Offsets::Even { first: (from * step.0, to * step.1), step, len };
            }
            let (from, to) = (RankedPositions::new(from), RankedPositions::new(to));
            let pair =
                |position| Some((from.rank(position)? * step.0, to.rank(position)? * step.1));
            Offsets::new(common.iter().filter_map(pair).collect())
        };
        Self::of_offsets(target.free_axes().map(offsets))
    }

    /// Builds a placement from the offsets along each axis, of which a cell has the sums.
    pub fn of_offsets(axes: impl Iterator<Item = Offsets>) -> Self {
        let mut placement = Self::of_one_cell();
        for offsets in axes {
            match offsets {
                Offsets::Listed(offsets) => {
                    placement.cells *= offsets.len();
                    placement.dims.push(Dim::Listed(offsets));
                }
                Offsets::Even { first, step: (source_stride, target_stride), len } => {
                    placement.cells *= len;
                    placement.source += first.0;
                    placement.target += first.1;
                    if len > 1 {
                        let positions = Positions::from(0..len);
                        placement.push(Strided { positions, source_stride, target_stride });
                    }
                }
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
            self.is_transposed = !outer.is_sorted_by_key(|dim| Reverse(stride(dim)));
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
        self.contiguous_bytes(1)
    }

    /// Like [`Self::contiguous`], if the strides count bytes and a cell has `width` of them.
    pub fn contiguous_bytes(&self, width: usize) -> Option<Range<usize>> {
        let unbroken = match &self.dims[..] {
            [] => true,
            [Dim::Strided(dim)] => dim.source_stride == width && dim.positions.runs().len() == 1,
            _ => false,
        };
        unbroken.then_some(self.source..self.source + self.cells * width)
    }

    /// Loads a value from each cache line of the stored cells. The processor then waits for many lines at once,
    /// where short copies would wait for one after the other.
    fn prefetch(&self, width: usize, source: &[u8]) {
        let (mut span, mut loaded) = (0..0, 0);
        let mut load = |span: Range<usize>| {
            source[span.start * width..span.end * width]
                .chunks(64)
                .for_each(|line| loaded ^= line[0]);
        };
        self.for_each(|run| {
            if run.source != span.end {
                load(std::mem::replace(&mut span, run.source..run.source));
            }
            span.end += if run.source_step == 1 { run.len } else { 0 };
        });
        load(span);
        black_box(loaded);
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
        if self.is_transposed {
            self.prefetch(width, source);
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

    /// Like [`Self::copy_bytes`], for a target that grows up to `len` bytes. While cells come in runs and in their
    /// order, nothing is written twice.
    pub fn write_bytes(&self, width: usize, source: &[u8], target: &mut MutableBuffer, len: usize) {
        let has_runs = matches!(
            self.dims.last(),
            Some(Dim::Strided(Strided { source_stride: 1, target_stride: 1, .. }))
        );
        if !has_runs || self.is_transposed {
            target.resize(len, 0);
            return self.copy_bytes(width, source, target);
        }
        self.for_each(|run| {
            let (start, bytes) =
                (run.target * width, &source[run.source * width..][..run.len * width]);
            if start < target.len() {
                target.resize(len, 0);
                target[start..][..bytes.len()].copy_from_slice(bytes);
            } else {
                target.resize(start, 0);
                target.extend_from_slice(bytes);
            }
        });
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
            for (from, to) in last.iter() {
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
