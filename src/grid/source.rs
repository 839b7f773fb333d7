//! The traits that a format implements, to give the values of any tile of its grid.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use datafusion::arrow::array::ArrayRef;
use datafusion::common::Result;

use super::exec::Allowance;
use super::{Counter, Grid, Layout, Mask, Meter, RecentChunks, Selection, Unmetered};

/// The values of a grid.
#[async_trait]
pub(crate) trait Source: Any + Debug + Send + Sync {
    /// Says in plans and errors where the values are, or what is done to the inputs. The name never holds a
    /// credential.
    fn name(&self) -> String;

    /// The grids that its values are worked out from.
    fn inputs(&self) -> Vec<Input<'_>> {
        Vec::new()
    }

    /// How these variables are best read.
    fn layout(&self, variables: &[usize]) -> Layout;

    /// Looks at the storage again before a statement: `None` if the grid still describes it, a new
    /// grid if the table follows the change, and an error if it cannot. `start` is when the statement began.
    async fn refresh(&self, _start: Option<SystemTime>) -> Result<Option<Grid>> {
        Ok(None)
    }

    fn is_derived(&self) -> bool {
        !self.inputs().is_empty()
    }

    /// Whether a cell is made only together with the rest of its series.
    fn gathers_series(&self) -> bool {
        false
    }

    /// Whether a cell is expensive to make again, as a group's total is.
    fn is_costly(&self) -> bool {
        false
    }

    /// About how many stored cells are read to make one of its own.
    fn reads_per_cell(&self) -> usize {
        1
    }

    /// Whether a variable's values may differ along an axis.
    fn varies(&self, _variable: usize, _axis: usize) -> bool {
        true
    }

    /// Whether a variable is known to be the same along an axis, so that work on it need not be repeated.
    fn is_broadcast(&self, variable: usize, axis: usize) -> bool {
        !self.varies(variable, axis)
    }

    /// Whether a variable was stored without an axis, and its values are repeated along it.
    fn repeats(&self, _variable: usize, _axis: usize) -> bool {
        false
    }

    /// Starts reading for one statement.
    fn reader(self: Arc<Self>, request: ReadRequest) -> Result<Arc<dyn Reader>>;
}

/// A grid that a source reads, as a plan shows it.
pub(crate) struct Input<'a> {
    pub grid: &'a Grid,
    /// The cells that are read, unless these are all.
    pub selection: Option<&'a Selection>,
    pub mask: Option<&'a Mask>,
    /// Whether the cells are moved or repeated.
    pub is_reindexed: bool,
}

impl<'a> Input<'a> {
    pub fn whole(grid: &'a Grid) -> Self {
        Self { grid, selection: None, mask: None, is_reindexed: false }
    }
}

/// A variable's values for a tile, which shows each of them in `repeat` cells and then starts over.
#[derive(Clone)]
pub(crate) struct View {
    pub values: ArrayRef,
    pub repeat: usize,
}

impl View {
    pub fn whole(values: ArrayRef) -> Self {
        Self { values, repeat: 1 }
    }
}

/// Reads tiles for one statement, from any number of threads.
#[async_trait]
pub(crate) trait Reader: Send + Sync {
    /// Reads one array for each requested variable, with the tile's cells in C order. The values are of the
    /// version of the storage that the statement began with.
    async fn read(&self, tile: &Selection) -> Result<Vec<ArrayRef>>;

    /// A cheaper [`Self::read`] for values that are used up at once. They may even change while they
    /// are used, so what is made of them counts only if [`Self::confirm`] succeeds afterwards.
    async fn peek(&self, tile: &Selection) -> Result<Vec<ArrayRef>> {
        self.read(tile).await
    }

    /// Like [`Self::peek`], but values that repeat need not be copied for each cell.
    async fn view(&self, tile: &Selection) -> Result<Vec<View>> {
        Ok(self.peek(tile).await?.into_iter().map(View::whole).collect())
    }

    /// Fails if the storage of these cells has changed.
    async fn confirm(&self, _cells: &Selection) -> Result<()> {
        Ok(())
    }
}

/// All that one statement is going to read.
#[derive(Clone)]
pub(crate) struct ReadRequest {
    /// The tiles are parts of this, and cover each of its cells at most once.
    pub selection: Selection,
    pub variables: Vec<usize>,
    pub allowance: Allowance,
    pub meter: Arc<dyn Meter>,
    /// Where the readers of a zip's inputs leave their chunks for each other.
    pub recent: Option<Arc<RecentChunks>>,
}

impl ReadRequest {
    pub fn new(
        selection: Selection,
        variables: Vec<usize>,
        allowance: Allowance,
        meter: Arc<dyn Meter>,
    ) -> Self {
        Self { selection, variables, allowance, meter, recent: None }
    }
}

/// Counts the cells of a stored grid as they are read.
struct CountingReader {
    /// The source's reader, or `None` if no variable is wanted.
    reader: Option<Arc<dyn Reader>>,
    meter: Arc<dyn Meter>,
}

#[async_trait]
impl Reader for CountingReader {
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

impl CountingReader {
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
            Layout { is_derived: self.source().is_derived(), ..self.source().layout(variables) }
        }
    }

    /// Starts reading for one statement. A request for no variables leaves the source alone.
    pub fn reader(&self, request: ReadRequest) -> Result<Arc<dyn Reader>> {
        let (meter, cells) = (request.meter.clone(), request.selection.cells());
        let reader = (!request.variables.is_empty())
            .then(|| self.source().clone().reader(request))
            .transpose()?;
        Ok(match reader {
            Some(reader) if self.source().is_derived() => reader,
            None if self.source().is_derived() => {
                Arc::new(CountingReader { reader: None, meter: Arc::new(Unmetered) })
            }
            reader => {
                meter.add(Counter::WorkPlanned, cells);
                Arc::new(CountingReader { reader, meter })
            }
        })
    }
}
