//! The one loop over tiles: it reads ahead, charges their memory, and gives way so that it can be cancelled.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::future::{Either, try_join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, stream};

use super::{Consumer, Schedule};
use crate::grid::{
    Block, Grid, Meter, Pacer, ReadRequest, Reader, Selection, Tiling, View, spawned,
};

/// Which of a [`Reader`]'s methods gives the values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Peek,
    View,
}

impl Access {
    async fn views(self, reader: &dyn Reader, tile: &Selection) -> Result<Vec<View>> {
        let values = match self {
            Self::Read => reader.read(tile).await?,
            Self::Peek => reader.peek(tile).await?,
            Self::View => return reader.view(tile).await,
        };
        Ok(values.into_iter().map(View::whole).collect())
    }
}

/// Some cells with their values.
pub(crate) struct Tile {
    pub cells: Selection,
    /// A value for each cell, unless they were read as views.
    pub values: Vec<ArrayRef>,
    repeats: Vec<usize>,
    _held: Option<MemoryReservation>,
}

impl Tile {
    /// The tile as columns of a grid, of which it holds these variables.
    pub fn block<'a>(&'a self, grid: &'a Grid, variables: &'a [usize]) -> Block<'a> {
        Block::new(grid, &self.cells, variables, &self.values).repeating(&self.repeats)
    }
}

pub(crate) type Tiles = BoxStream<'static, Result<Tile>>;

#[derive(Clone)]
pub(crate) struct Driver {
    pub reader: Arc<dyn Reader>,
    pub access: Access,
    pub schedule: Schedule,
    pub meter: Arc<dyn Meter>,
    /// The memory that a cell takes while its tile is in use.
    pub cell_bytes: usize,
}

impl Driver {
    /// Plans the reading of a request's cells in about these tiles, by some parts that each keep a core busy.
    pub fn new(
        grid: &Grid,
        request: ReadRequest,
        tiling: &Tiling,
        parts: usize,
        access: Access,
    ) -> Result<Self> {
        let layout = grid.layout(&request.variables);
        let schedule = request.allowance.schedule(tiling, &layout, parts, Consumer::Steady);
        Ok(Self {
            cell_bytes: layout.cell_bytes,
            ..Self::scheduled(grid, request, schedule, access)?
        })
    }

    /// A driver that follows the caller's schedule, and leaves it to the caller to charge the tiles' memory.
    pub fn scheduled(
        grid: &Grid,
        request: ReadRequest,
        schedule: Schedule,
        access: Access,
    ) -> Result<Self> {
        let meter = request.meter.clone();
        let reader = grid.reader(ReadRequest { allowance: schedule.allowance, ..request })?;
        Ok(Self { reader, access, schedule, meter, cell_bytes: 0 })
    }

    /// Reads tiles, and gives them in their order. After a peek, the caller confirms them.
    pub fn tiles(&self, tiles: impl Iterator<Item = Selection> + Send + 'static) -> Tiles {
        let driver = self.clone();
        let begin = move |cells| match driver.read(cells) {
            reading if driver.schedule.spawns => spawned(reading).left_future(),
            reading => reading.right_future(),
        };
        paced(stream::iter(tiles).map(begin).buffered(self.schedule.depth).boxed())
    }

    /// Gives each of up to `parts` tasks a range of the tiles, and returns their results in that order.
    pub async fn share_out<T: Send + 'static, Work>(
        &self,
        tiling: &Arc<Tiling>,
        parts: usize,
        work: impl Fn(Tiles) -> Work,
    ) -> Result<Vec<T>>
    where
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        let work_on = |numbers: Range<usize>| {
            let tiling = tiling.clone();
            work(self.tiles(numbers.map(move |number| tiling.tile(number))))
        };
        let mut shares = Vec::from_iter(tiling.split(parts).into_iter().map(work_on));
        let results = match shares.len() {
            1 => vec![shares.remove(0).await?],
            _ => try_join_all(Vec::from_iter(shares.into_iter().map(spawned))).await?,
        };
        if self.access != Access::Read {
            self.reader.confirm(tiling.selection()).await?;
        }
        Ok(results)
    }

    /// Starts a task that reads a tile and works on it. The caller keeps as many going as the schedule's depth.
    pub fn task<T: Send + 'static, Work, F>(
        &self,
        cells: Selection,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, Work, F>
    where
        F: FnOnce(Tile) -> Work + Send + 'static,
        Work: Future<Output = Result<T>> + Send,
    {
        let (reading, reader, access) =
            (self.read(cells.clone()), self.reader.clone(), self.access);
        spawned(async move {
            let result = work(reading.await?).await;
            if access != Access::Read {
                reader.confirm(&cells).await?;
            }
            result
        })
    }

    pub fn read(&self, cells: Selection) -> impl Future<Output = Result<Tile>> + use<> {
        let held = self.meter.reserve_if_large(cells.cells() * self.cell_bytes);
        let (reader, access) = (self.reader.clone(), self.access);
        async move {
            let held = held?;
            let views =
                if cells.cells() > 0 { access.views(&*reader, &cells).await? } else { Vec::new() };
            let (values, repeats) =
                views.into_iter().map(|view| (view.values, view.repeat)).unzip();
            Ok(Tile { cells, values, repeats, _held: held })
        }
    }
}

/// Runs the reads of the chunks that make up one tile, so many at once, and gives their results as they come.
///
/// With `spawns`, each is a task of its own: it is decoded on any core, and goes on while its tile is held up,
/// since other tiles may wait for it too. Otherwise the next is begun only while one waits.
pub(crate) fn read_chunks<'a, T: Send + 'static>(
    reads: impl Iterator<Item: Future<Output = Result<T>> + Send + 'static> + Send + 'a,
    at_once: usize,
    spawns: bool,
) -> BoxStream<'a, Result<T>> {
    let begin = move |read| if spawns { Either::Left(spawned(read)) } else { Either::Right(read) };
    paced(stream::iter(reads).map(begin).buffer_unordered(at_once).boxed())
}

fn paced<'a, T: Send + 'a>(items: BoxStream<'a, T>) -> BoxStream<'a, T> {
    let next = |(mut items, mut pacer): (BoxStream<'a, T>, Pacer)| async move {
        pacer.pace().await;
        Some((items.next().await?, (items, pacer)))
    };
    stream::unfold((items, Pacer::new()), next).fuse().boxed()
}
