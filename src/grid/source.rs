//! What a format implements: blocks of values for any tile of its grid.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::MemoryReservation;

use super::{Cuts, Grid, Selection};

/// The values of a grid.
#[async_trait]
pub(crate) trait Source: Any + Debug + Send + Sync {
    /// Says in plans and errors where the values are. Never holds a credential.
    fn name(&self) -> String;

    /// How these variables are best read.
    fn layout(&self, variables: &[usize]) -> Layout;

    /// Looks at the storage again before a statement: `None` if the grid still describes it, a new
    /// grid if the table follows the change, and an error if it cannot.
    async fn refresh(&self) -> Result<Option<Grid>>;

    /// Whether its values are worked out from another grid's.
    fn is_derived(&self) -> bool {
        false
    }

    /// Whether a variable's values may differ along an axis.
    fn varies(&self, _variable: usize, _axis: usize) -> bool {
        true
    }

    /// Whether a variable was stored without an axis, and its values are repeated along it.
    fn repeats(&self, _variable: usize, _axis: usize) -> bool {
        false
    }

    /// Lets go of whatever it keeps between statements.
    fn release(&self) {}

    /// Starts reading for one statement.
    fn reader(self: Arc<Self>, request: Request) -> Result<Arc<dyn Reader>>;
}

/// Reads tiles for one statement, from any number of threads.
#[async_trait]
pub(crate) trait Reader: Send + Sync {
    /// One array for each requested variable, with the tile's cells in C order. They are of the
    /// version of the storage that the statement began with.
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>>;

    /// A cheaper [`Self::read`] for values that are used up at once. They may even change while they
    /// are used, so what is made of them counts only if [`Self::confirm`] succeeds afterwards.
    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.read(tile).await
    }

    /// Fails if the storage of these cells has changed.
    async fn confirm(&self, _cells: &Selection) -> Result<()> {
        Ok(())
    }
}

/// How stored values are arranged.
#[derive(Clone, Debug)]
pub(crate) struct Layout {
    /// One for each axis.
    pub cuts: Vec<Cuts>,
    /// Bytes of memory for one cell of all the variables.
    pub cell_bytes: usize,
    /// Smaller tiles waste requests.
    pub min_tile_cells: usize,
    /// Tiles that one thread should have in flight, to hide the wait for a remote store.
    pub tiles_in_flight: usize,
}

impl Layout {
    /// For values that are at hand in tiles of any shape.
    pub fn flat(rank: usize, cell_bytes: usize) -> Self {
        let cuts = vec![Cuts::anywhere(); rank];
        Self { cuts, cell_bytes, min_tile_cells: 1, tiles_in_flight: 1 }
    }

    /// The cells of the largest box that is read whole.
    pub fn atom_cells(&self) -> usize {
        self.cuts.iter().fold(1, |cells, cuts| cells.saturating_mul(cuts.longest()))
    }

    /// Cuts through atoms, along the first axes, until one has at most so many cells.
    pub fn limit_atoms(&mut self, cells: usize) {
        for axis in 0..self.cuts.len() {
            let pieces = self.atom_cells().div_ceil(cells.max(1));
            if pieces > 1 {
                self.cuts[axis] = Cuts::segments([(0, self.cuts[axis].longest() / pieces)]);
            }
        }
    }
}

/// All that one statement is going to read.
#[derive(Clone)]
pub(crate) struct Request {
    /// The tiles are parts of this, and cover each of its cells at most once.
    pub selection: Selection,
    pub variables: Vec<usize>,
    /// How many cores the reading of one tile may use.
    pub threads: usize,
    pub meter: Arc<dyn Meter>,
}

/// What `EXPLAIN ANALYZE` counts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Counter {
    BytesRead,
    ChunksRead,
    ChunksAbsent,
    CacheHits,
    /// Of a cluster's job: the rows that its stages have passed on, the result's size, and who held it.
    #[cfg(feature = "cluster")]
    RowsShuffled,
    #[cfg(feature = "cluster")]
    ResultBytes,
    #[cfg(feature = "cluster")]
    Executors,
    /// The rest are for benchmarks and progress, and do not show in plans.
    RowsScanned,
    /// In cells, or for text in lines of a typical length.
    WorkPlanned,
    WorkDone,
}

impl Counter {
    pub const COUNT: usize = Self::WorkDone as usize + 1;

    /// Those that an executor reports.
    #[cfg(feature = "cluster")]
    pub const OF_READING: [Self; 4] =
        [Self::BytesRead, Self::ChunksRead, Self::ChunksAbsent, Self::CacheHits];

    pub fn name(self) -> Option<&'static str> {
        let names = [
            "bytes_read",
            "chunks_read",
            "chunks_absent",
            "cache_hits",
            "rows_shuffled",
            "result_bytes",
            "executors",
        ];
        names[..Self::RowsScanned as usize].get(self as usize).copied()
    }
}

/// Where a reader reports its work.
pub(crate) trait Meter: Send + Sync {
    fn add(&self, counter: Counter, amount: usize);

    /// The size of the memory pool.
    fn memory_limit(&self) -> usize {
        usize::MAX
    }

    /// Takes memory from the pool until the result is dropped.
    fn reserve(&self, _bytes: usize) -> Result<Option<MemoryReservation>> {
        Ok(None)
    }

    /// Like DataFusion's own operators, leaves buffers of about a batch's size uncounted.
    fn reserve_if_large(&self, bytes: usize) -> Result<Option<MemoryReservation>> {
        if bytes < 1 << 20 { Ok(None) } else { self.reserve(bytes) }
    }
}

/// For reading that is no part of a plan.
pub(crate) struct Unmetered;

impl Meter for Unmetered {
    fn add(&self, _: Counter, _: usize) {}
}

/// Lets a loop that never waits be cancelled, by giving way to the runtime now and then.
pub(crate) struct Pacer(Instant);

impl Pacer {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub async fn pace(&mut self) {
        if self.0.elapsed() > Duration::from_millis(10) {
            tokio::task::yield_now().await;
            self.0 = Instant::now();
        }
    }
}

/// Counts the cells of a stored grid as they are read.
struct Counted {
    /// `None` if no variable is wanted.
    reader: Option<Arc<dyn Reader>>,
    meter: Arc<dyn Meter>,
}

#[async_trait]
impl Reader for Counted {
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values =
            if let Some(reader) = &self.reader { reader.read(tile).await? } else { Vec::new() };
        Ok(self.counted(tile, values))
    }

    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        let values =
            if let Some(reader) = &self.reader { reader.peek(tile).await? } else { Vec::new() };
        Ok(self.counted(tile, values))
    }

    async fn confirm(&self, cells: &Selection) -> Result<()> {
        if let Some(reader) = &self.reader { reader.confirm(cells).await } else { Ok(()) }
    }
}

impl Counted {
    fn counted(&self, tile: &Selection, values: Vec<ArrayRef>) -> Vec<ArrayRef> {
        self.meter.add(Counter::RowsScanned, tile.cells());
        self.meter.add(Counter::WorkDone, tile.cells());
        values
    }
}

impl Grid {
    pub fn layout(&self, variables: &[usize]) -> Layout {
        if variables.is_empty() {
            Layout::flat(self.axes().len(), 0)
        } else {
            self.source().layout(variables)
        }
    }

    /// A request for no variables leaves the source alone.
    pub fn reader(&self, request: Request) -> Result<Arc<dyn Reader>> {
        let (meter, cells) = (request.meter.clone(), request.selection.cells());
        let reader = (!request.variables.is_empty())
            .then(|| self.source().clone().reader(request))
            .transpose()?;
        Ok(match reader {
            Some(reader) if self.source().is_derived() => reader,
            None if self.source().is_derived() => {
                Arc::new(Counted { reader: None, meter: Arc::new(Unmetered) })
            }
            reader => {
                meter.add(Counter::WorkPlanned, cells);
                Arc::new(Counted { reader, meter })
            }
        })
    }
}

/// Runs a future as a task of its own, on any core. Dropping the result cancels it.
pub(crate) fn spawned<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let task = SpawnedTask::spawn(work);
    async {
        task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
    }
}
