//! Reads a rolling statistic. A *cursor* holds the frame of a box of lanes, and is handed from each
//! tile to the next along the axis, so that no step is read twice.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::cast;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;
use futures::channel::oneshot;
use futures::future::{OptionFuture, join};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::grid::exec::{Access, Consumer, Driver, Tile, Tiles};
use crate::grid::ops::Rolling;
use crate::grid::reduce::sliding::{BoxShape, Slider, bytes_per_lane, slider};
use crate::grid::{
    Block, Layout, Positions, RankedPositions, ReadRequest, Reader, Selection, Tiling, spawned,
};

/// The input is read in blocks of at least about this many cells.
const BLOCK_CELLS: usize = 32 << 10;

/// The most cursors that wait for one box of lanes. Each core leaves one behind where its tiles end.
const MAX_WAITING: usize = 256;

pub(super) fn reader(rolling: Arc<Rolling>, request: ReadRequest) -> Result<impl Reader> {
    let (axis, variables, mut selection) =
        (rolling.axis, rolling.variables(), request.selection.clone());
    let (needed, layout) =
        (rolling.frames.covering(selection.positions(axis)), rolling.input.layout(&variables));
    selection.set(axis, needed.clone());
    let ahead = rolling.open_lanes(&selection).saturating_mul(layout.chunk_grids[axis].longest());
    let room = request.allowance.budget.rests_of_chunks() / bytes_per_lane(rolling.statistic, 0);
    let blocks = Tiling::new(selection.clone(), &layout, BLOCK_CELLS);
    let schedule = request.allowance.schedule(&blocks, &layout, 1, Consumer::Stepwise);
    let stored = ReadRequest { selection, variables: variables.clone(), ..request.clone() };
    // Whoever reads a tile has counted the memory of its blocks.
    let input = Driver::scheduled(&rolling.input, stored, schedule, Access::Peek)?;
    let (reads_ahead, waiting) = (ahead <= room, Mutex::default());
    Ok(RollingReader(Arc::new(Cursors {
        rolling,
        request,
        input,
        variables,
        layout,
        needed,
        reads_ahead,
        waiting,
    })))
}

struct RollingReader(Arc<Cursors>);

struct Cursors {
    rolling: Arc<Rolling>,
    request: ReadRequest,
    input: Driver,
    variables: Vec<usize>,
    layout: Layout,
    /// The positions that the statement's frames cover.
    needed: Positions,
    /// Whether the rest of a chunk that a frame reaches into is kept for the next tile. Otherwise it is read again.
    reads_ahead: bool,
    /// The cursors that no tile has taken yet, by the first position of their lanes along each axis.
    waiting: Mutex<HashMap<Vec<usize>, Vec<PendingCursor>>>,
}

/// A cursor as it will be when its tile is done.
struct PendingCursor {
    /// The cursor's tile, with no positions along the rolling axis.
    lanes: Selection,
    /// The positions after the cursor's tile, and after the last that it has read.
    next: usize,
    read_to: usize,
    cursor: oneshot::Receiver<Cursor>,
}

/// Some cells, with their argument and those that pass the mask.
type Steps = (Selection, ArrayRef, Option<BooleanArray>);

struct Cursor {
    slider: Box<dyn Slider>,
    frame: Range<usize>,
    /// The steps that the slider has loaded.
    loaded: RankedPositions,
    /// The later steps of their block.
    rest: Option<Steps>,
    _held: Option<MemoryReservation>,
}

#[async_trait]
impl Reader for RollingReader {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values = self.peek(tile).await?;
        self.confirm(tile).await.map(|()| values)
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        let (Rolling { axis, frames, .. }, mut covered) = (&*self.0.rolling, cells.clone());
        covered.set(*axis, frames.covering(cells.positions(*axis)));
        if covered.cells() > 0 { self.0.input.reader.confirm(&covered).await } else { Ok(()) }
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let (previous, successor) = self.0.claim_cursor(tile);
        // As a task, the work goes on while its reader is held up, and so never holds up the next tile.
        Ok(vec![spawned(self.0.clone().produce(tile.clone(), previous, successor)).await?])
    }
}

impl Cursors {
    /// Takes the cursor that will stand nearest before a tile, if that helps, and promises this tile's
    /// cursor.
    fn claim_cursor(&self, tile: &Selection) -> (Option<PendingCursor>, oneshot::Sender<Cursor>) {
        let axis = self.rolling.axis;
        let (span, mut lanes) = (tile.positions(axis).span(), tile.clone());
        lanes.set(axis, Positions::default());
        let corner = (0..lanes.rank()).map(|axis| lanes.positions(axis).span().start).collect();
        let seen = self.rolling.frames.covering(tile.positions(axis));
        let helps = |other: &PendingCursor| {
            other.lanes == lanes
                && (other.next == span.start
                    || other.next < span.start && other.read_to > seen.span().start)
        };

        let mut waiting = self.waiting.lock();
        let waiting = waiting.entry(corner).or_default();
        let nearest =
            (0..waiting.len()).filter(|at| helps(&waiting[*at])).max_by_key(|at| waiting[*at].next);
        let previous = nearest.map(|at| waiting.remove(at));
        let (successor, cursor) = oneshot::channel();
        if span.end < self.request.selection.positions(axis).span().end {
            let read_from = previous.as_ref().map_or(0, |pending| pending.read_to);
            let read_to =
                self.stretches(tile, read_from).last().map_or(read_from, |last| last.span().end);
            waiting.drain(..waiting.len().saturating_sub(MAX_WAITING));
            waiting.push(PendingCursor { lanes, next: span.end, read_to, cursor });
        }
        (previous, successor)
    }

    /// The positions to read for a tile from `start` on, in the blocks in which they are read.
    fn stretches(&self, tile: &Selection, mut start: usize) -> Vec<Positions> {
        let axis = self.rolling.axis;
        let seen = self.rolling.frames.covering(tile.positions(axis));
        let steps = (BLOCK_CELLS / (tile.cells() / tile.extent(axis))).max(1);
        let (limit, mut stretches) =
            (if self.reads_ahead { usize::MAX } else { seen.span().end }, Vec::new());
        while let Some(first) = seen.next_from(start) {
            start = self.layout.chunk_grids[axis]
                .chunk(seen.first_from(first, steps).span().end - 1)
                .end
                .min(limit);
            stretches.push(self.needed.within(first..start));
        }
        stretches
    }

    fn blocks(&self, tile: &Selection, start: usize) -> Tiles {
        let (axis, stretches, tile) =
            (self.rolling.axis, self.stretches(tile, start), tile.clone());
        self.input.tiles(stretches.into_iter().map(move |stretch| {
            let mut block = tile.clone();
            block.set(axis, stretch);
            block
        }))
    }

    async fn produce(
        self: Arc<Self>,
        tile: Selection,
        previous: Option<PendingCursor>,
        successor: oneshot::Sender<Cursor>,
    ) -> Result<ArrayRef> {
        let Rolling { axis, frames, data_type, .. } = &*self.rolling;
        let (mut cursor, mut blocks) = self.begin(&tile, previous).await?;
        cursor.slider.reserve(tile.extent(*axis));
        for position in Vec::from_iter(tile.positions(*axis).iter()) {
            let wanted = frames.at(position);
            if !wanted.is_empty() {
                cursor.forget_before(wanted.start);
                while !cursor.extend_to(wanted.end) {
                    if cursor.rest.is_none() {
                        let lost = || internal_datafusion_err!("a frame was not read");
                        cursor.rest =
                            Some(self.evaluate(blocks.try_next().await?.ok_or_else(lost)?)?);
                    }
                    self.load(&mut cursor)?;
                }
            }
            cursor.slider.record(wanted.is_empty());
        }
        let results = cursor.slider.results(self.shape_of(&tile));
        if cursor.loaded.positions.span().end <= cursor.frame.end {
            cursor.slider.unload();
        }
        _ = successor.send(cursor);
        Ok(cast(&results, data_type)?)
    }

    /// Gets a tile's cursor and blocks. The first block is read while the previous tile is still at work.
    async fn begin(
        &self,
        tile: &Selection,
        previous: Option<PendingCursor>,
    ) -> Result<(Cursor, Tiles)> {
        let mut blocks = self.blocks(tile, previous.as_ref().map_or(0, |pending| pending.read_to));
        let (first, handed) =
            join(blocks.next(), OptionFuture::from(previous.map(|pending| pending.cursor))).await;
        let blocks = stream::iter(first).chain(blocks).boxed();
        Ok(match handed {
            Some(Ok(cursor)) => (cursor, blocks),
            Some(Err(oneshot::Canceled)) => (self.new_cursor(tile)?, self.blocks(tile, 0)),
            None => (self.new_cursor(tile)?, blocks),
        })
    }

    fn new_cursor(&self, tile: &Selection) -> Result<Cursor> {
        let Rolling { axis, frames, statistic, argument, .. } = &*self.rolling;
        let lanes = tile.cells() / tile.extent(*axis);
        Ok(Cursor {
            _held: self
                .request
                .meter
                .reserve_if_large(lanes * bytes_per_lane(*statistic, frames.kept_steps()))?,
            slider: slider(*statistic, argument.data_type(), lanes, frames.kept_steps() > 0),
            frame: 0..0,
            loaded: RankedPositions::new(&Positions::default()),
            rest: None,
        })
    }

    fn shape_of(&self, cells: &Selection) -> BoxShape {
        let axis = self.rolling.axis;
        BoxShape {
            outer: cells.cells() / cells.cells_from(axis),
            steps: cells.extent(axis),
            inner: cells.cells_from(axis + 1),
        }
    }

    fn evaluate(&self, Tile { cells: tile, values, .. }: Tile) -> Result<Steps> {
        let Rolling { input, argument, mask, .. } = &*self.rolling;
        let block = Block::new(input, &tile, &self.variables, &values);
        let passed = mask.apply(&block, 0..tile.cells(), None)?;
        let values = argument.where_passing(&block, 0..tile.cells(), passed.as_ref())?;
        Ok((tile, values, passed))
    }

    /// Loads the next steps of the cursor's block: if they lie one after the other, only as many as stay in the
    /// processor's cache.
    fn load(&self, cursor: &mut Cursor) -> Result<()> {
        let Some((block, values, passed)) = cursor.rest.take() else { return Ok(()) };
        let (axis, mut shape) = (self.rolling.axis, self.shape_of(&block));
        if shape.outer == 1 {
            shape.steps = shape.steps.min(BLOCK_CELLS.div_ceil(shape.inner));
        }
        let steps = block.positions(axis).first_from(0, shape.steps);
        let part = |start: usize, len: usize| {
            (values.slice(start, len), passed.as_ref().map(|passed| passed.slice(start, len)))
        };
        let cells = shape.outer * shape.steps * shape.inner;
        if cells < block.cells() {
            let (mut later, (values, passed)) = (block.clone(), part(cells, block.cells() - cells));
            later.set(axis, block.positions(axis).within(steps.span().end..usize::MAX));
            cursor.rest = Some((later, values, passed));
        }
        cursor.loaded = RankedPositions::new(&steps);
        let (values, passed) = part(0, cells);
        cursor.slider.load(&values, passed.as_ref().map(BooleanArray::values), shape)
    }
}

impl Cursor {
    fn forget_before(&mut self, start: usize) {
        if start >= self.frame.end {
            self.slider.clear();
            self.frame = start..start;
        }
        (self.frame.start..start).for_each(|_| self.slider.leave());
        self.frame.start = start;
    }

    /// Extends the frame to `end`. Stops and returns `false` at a step that is not loaded.
    fn extend_to(&mut self, end: usize) -> bool {
        while self.frame.end < end {
            let Some(step) = self.loaded.rank(self.frame.end) else { return false };
            self.slider.enter(step);
            self.frame.end += 1;
        }
        true
    }
}
