//! The one scan: the selected cells of any grid, as rows.

use std::ops::Range;
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::parts::{self, Batches, Parts};
use super::statistics::{orderings, statistics};
use crate::grid::expression::{CellExpr, passing};
use crate::grid::{
    Block, Grid, Layout, Meter, Pacer, Reader, Request, Selection, Tiling, describe,
};

#[derive(Debug)]
pub(crate) struct GridScan {
    grid: Arc<Grid>,
    tiling: Tiling,
    layout: Layout,
    projection: Vec<usize>,
    schema: SchemaRef,
    /// Tried on each cell before any other column is made for it.
    predicate: Option<CellExpr>,
    variables: Vec<usize>,
    batch_size: usize,
    /// Cores for each partition, when there are fewer partitions than cores.
    threads: usize,
    partitions: usize,
    /// Shared by the partitions of one execution, so that they can share chunks.
    reader: Mutex<Option<Weak<dyn Reader>>>,
}

impl GridScan {
    pub fn new(
        session: &dyn Session,
        grid: Arc<Grid>,
        selection: Selection,
        projection: Vec<usize>,
        predicate: Option<CellExpr>,
    ) -> Result<Self> {
        let filtered = predicate.iter().flat_map(CellExpr::columns);
        let variables = grid.variables(projection.iter().chain(filtered).copied());
        let layout = grid.layout(&variables);
        let (batch_size, cores) =
            (session.config().batch_size().max(1), session.config().target_partitions().max(1));
        let tiling = Tiling::ordered(selection, &layout, batch_size);
        let partitions = tiling.len().clamp(1, cores);
        Ok(Self {
            schema: Arc::new(grid.schema().project(&projection)?),
            threads: cores / partitions,
            reader: Mutex::new(None),
            grid,
            tiling,
            layout,
            projection,
            predicate,
            variables,
            batch_size,
            partitions,
        })
    }

    /// A plan that tells the planner the statistics and the order of the rows.
    pub fn into_plan(self, session: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let selection = self.tiling.selection();
        let statistics = statistics(&self.grid, selection, &self.projection)?;
        let statistics =
            if self.predicate.is_some() { statistics.to_inexact() } else { statistics };
        let orderings = match self.tiling.is_ordered() {
            true => orderings(&self.grid, selection, &self.projection),
            false => Vec::new(),
        };
        let partitions = self.tiling.split(self.partitions);
        Ok(parts::plan(session, Arc::new(self), partitions, Some(statistics), orderings))
    }

    /// A plan that promises nothing.
    pub fn into_plain_plan(self, session: &dyn Session) -> Arc<dyn ExecutionPlan> {
        let partitions = self.tiling.split(self.partitions);
        parts::plan(session, Arc::new(self), partitions, None, Vec::new())
    }

    fn shared_reader(&self, meter: Arc<dyn Meter>) -> Result<Arc<dyn Reader>> {
        let mut slot = self.reader.lock();
        if let Some(reader) = slot.as_ref().and_then(Weak::upgrade) {
            return Ok(reader);
        }
        let (selection, variables) = (self.tiling.selection().clone(), self.variables.clone());
        let request = Request { selection, variables, threads: self.threads, meter };
        let reader = self.grid.reader(request)?;
        *slot = Some(Arc::downgrade(&reader));
        Ok(reader)
    }

    /// `None` if no row passes.
    fn batch(
        &self,
        tile: &Selection,
        values: &[ArrayRef],
        rows: Range<usize>,
    ) -> Result<Option<RecordBatch>> {
        let block = Block { grid: &self.grid, tile, variables: &self.variables, values };
        let Some(predicate) = &self.predicate else {
            return block.batch(&self.projection, &self.schema, rows).map(Some);
        };
        let mask = passing(&predicate.on_block(&block, rows.clone())?)?;
        if mask.true_count() == 0 {
            return Ok(None);
        }
        Ok(Some(filter_record_batch(&block.batch(&self.projection, &self.schema, rows)?, &mask)?))
    }
}

impl Parts for GridScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn format(&self) -> &'static str {
        "grid"
    }

    fn details(&self) -> Vec<String> {
        let selection = self.tiling.selection();
        let mut details = vec![
            format!("source={}", self.grid.source().name()),
            format!("selection={}", describe(&self.grid, selection)),
            format!("cells={}", selection.cells()),
        ];
        details.extend(self.predicate.iter().map(|predicate| format!("predicate={predicate}")));
        details
    }

    fn read(self: Arc<Self>, parts: Range<usize>, meter: Arc<dyn Meter>) -> Result<Batches> {
        let reader = self.shared_reader(meter.clone())?;
        let scan = self.clone();
        let read_tile = move |number| {
            let (tile, reader) = (scan.tiling.tile(number), reader.clone());
            let held = meter.reserve_if_large(tile.cells() * scan.layout.cell_bytes);
            async move {
                let held = held?;
                let values = reader.read(&tile).await?;
                Result::<_>::Ok((tile, values, held))
            }
        };
        let tiles =
            stream::iter(parts).map(read_tile).buffered(self.layout.tiles_in_flight).boxed();
        let cursor = Cursor { scan: self, tiles, current: None, pacer: Pacer::new() };
        Ok(stream::try_unfold(cursor, Cursor::next).boxed())
    }
}

type Tile = (Selection, Vec<ArrayRef>, Option<MemoryReservation>);

/// Where a partition stands: its tile, and how many of the tile's cells are done.
struct Cursor {
    scan: Arc<GridScan>,
    tiles: stream::BoxStream<'static, Result<Tile>>,
    current: Option<(Tile, usize)>,
    pacer: Pacer,
}

impl Cursor {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            self.pacer.pace().await;
            let ((tile, values, held), start) = match self.current.take() {
                Some(current) => current,
                None => match self.tiles.try_next().await? {
                    Some(tile) => (tile, 0),
                    None => return Ok(None),
                },
            };
            let end = tile.cells().min(start + self.scan.batch_size);
            let batch = self.scan.batch(&tile, &values, start..end)?;
            self.current = (end < tile.cells()).then_some(((tile, values, held), end));
            if let Some(batch) = batch {
                return Ok(Some((batch, self)));
            }
        }
    }
}
