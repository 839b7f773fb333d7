//! The scan that every grid shares: it makes rows of the selected cells.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::dynamic_filters::DynamicFilters;
use super::meter::allowance;
use super::partitioned::{Batches, PartitionedScan};
use super::statistics::{orderings, statistics};
use super::{dynamic_filters, partitioned};
use crate::grid::exec::{Access, Allowance, Consumer, Driver, Program, Tile, Tiles};
use crate::grid::expression::{columns_of, compile};
use crate::grid::{
    Block, Layout, Mask, Meter, Pacer, ReadRequest, Reader, Selection, Tiling, describe,
    describe_sources,
};
use crate::query::bind::{Declined, MANY_CELLS, Slice};
use crate::query::settings::Settings;

/// What DataFusion asks of a table's scan.
pub(crate) struct ScanRequest<'a> {
    /// The whole table's schema.
    pub schema: &'a SchemaRef,
    pub projection: Vec<usize>,
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
}

impl<'a> ScanRequest<'a> {
    pub fn new(
        schema: &'a SchemaRef,
        projection: Option<&Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> Self {
        let projection =
            projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        Self { schema, projection, filters, limit }
    }

    fn project(&self, slice: Slice) -> Slice {
        Slice {
            columns: self.projection.iter().map(|column| slice.columns[*column].clone()).collect(),
            ..slice
        }
    }
}

#[derive(Debug)]
pub(crate) struct GridScan {
    slice: Slice,
    schema: SchemaRef,
    /// The filters, tried on each cell before any other column is made for it.
    mask: Mask,
    /// The grid columns that the outputs are made of. `stored` is their schema, and `outputs` are evaluated
    /// on it.
    columns: Vec<usize>,
    stored: SchemaRef,
    outputs: Vec<Program>,
    variables: Vec<usize>,
    tiling: Tiling,
    layout: Layout,
    batch_size: usize,
    allowance: Allowance,
    partitions: usize,
    /// Whether dynamic filters may skip chunks. Under a limit, leaving rows out would let others in.
    takes_hints: bool,
    /// Why the operators above work on rows.
    declined: Option<Arc<Declined>>,
    /// The rows that it has made for them, if the user is to be warned of many.
    rows_made: Option<AtomicUsize>,
    /// The reader that the partitions of one execution share, so that they can share chunks.
    reader: Mutex<Option<Weak<dyn Reader>>>,
}

impl GridScan {
    /// A plan that tells the planner the statistics and the order of the rows. `table` has all of the
    /// table's rows.
    pub fn plan(
        session: &dyn Session,
        table: Slice,
        wanted: &ScanRequest,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (props, number) = (session.execution_props(), |column: &Column| {
            Ok(wanted.schema.index_of(&column.name)?)
        });
        let filters = wanted
            .filters
            .iter()
            .map(|filter| table.resolve(filter, number))
            .collect::<Result<_>>()?;
        let mut slice =
            wanted.project(table).filtered(filters, props)?.with_points_gathered(props)?;
        if let Some(limit) = wanted.limit.filter(|_| slice.mask.is_empty()) {
            slice.selection.truncate(limit);
        }
        let scan =
            Self { takes_hints: wanted.limit.is_none(), ..Self::new(session, slice, wanted)? };
        if scan.slice.mask.is_empty() && scan.declined.as_deref() != Some(&Declined::NoRows) {
            scan.count_rows(scan.slice.selection.cells());
        }
        let statistics = statistics(&scan.slice, &scan.schema)?;
        let orderings = if scan.tiling.is_ordered() {
            orderings(&scan.slice, &scan.schema)
        } else {
            Vec::new()
        };
        let partitions = scan.tiling.split(scan.partitions);
        Ok(partitioned::plan(session, Arc::new(scan), partitions, Some(statistics), orderings))
    }

    /// A plan of all rows, which declares neither statistics nor an order.
    pub fn plain_plan(
        session: &dyn Session,
        table: Slice,
        wanted: &ScanRequest,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = Self::new(session, wanted.project(table), wanted)?;
        let partitions = scan.tiling.split(scan.partitions);
        Ok(partitioned::plan(session, Arc::new(scan), partitions, None, Vec::new()))
    }

    fn new(session: &dyn Session, slice: Slice, wanted: &ScanRequest) -> Result<Self> {
        let (grid, props) = (&slice.grid, session.execution_props());
        let used =
            slice.columns.iter().map(|expr| columns_of(grid, expr)).collect::<Result<Vec<_>>>()?;
        let columns = Vec::from_iter(used.into_iter().flatten().collect::<BTreeSet<_>>());
        let (stored, mask) =
            (Arc::new(grid.schema().project(&columns)?), Mask::new(grid, &slice.mask, props)?);
        let variables = grid.variables(columns.iter().chain(mask.columns()).copied());
        let layout = grid.layout(&variables);
        let (batch_size, cores) =
            (session.config().batch_size().max(1), session.config().target_partitions().max(1));
        let tiling = Tiling::ordered(slice.selection.clone(), &layout, batch_size);
        let partitions = tiling.len().clamp(1, cores);
        Ok(Self {
            schema: Arc::new(wanted.schema.project(&wanted.projection)?),
            outputs: slice
                .columns
                .iter()
                .map(|expr| compile(expr, &stored, props).map(Program::new))
                .collect::<Result<_>>()?,
            allowance: allowance(session),
            takes_hints: false,
            declined: session.config().get_extension(),
            rows_made: (!Settings::of(session.config_options()).reads_often)
                .then(AtomicUsize::default),
            reader: Mutex::new(None),
            slice,
            mask,
            columns,
            stored,
            variables,
            tiling,
            layout,
            batch_size,
            partitions,
        })
    }

    /// Warns once many rows have left the grid. Under a mask, that shows only as they come.
    fn count_rows(&self, rows: usize) {
        if let Some((reason, made)) = self.declined.as_ref().zip(self.rows_made.as_ref()) {
            let before = made.fetch_add(rows, Ordering::Relaxed);
            if before <= MANY_CELLS && before + rows > MANY_CELLS {
                reason.warn();
            }
        }
    }

    fn shared_reader(
        &self,
        allowance: Allowance,
        meter: Arc<dyn Meter>,
    ) -> Result<Arc<dyn Reader>> {
        let mut slot = self.reader.lock();
        if let Some(reader) = slot.as_ref().and_then(Weak::upgrade) {
            return Ok(reader);
        }
        let (selection, variables) = (self.tiling.selection().clone(), self.variables.clone());
        let reader =
            self.slice.grid.reader(ReadRequest::new(selection, variables, allowance, meter))?;
        *slot = Some(Arc::downgrade(&reader));
        Ok(reader)
    }

    /// Makes a batch of some rows of a tile; `None` if no row passes the mask.
    fn batch(
        &self,
        tile: &Selection,
        values: &[ArrayRef],
        rows: Range<usize>,
    ) -> Result<Option<RecordBatch>> {
        if rows.is_empty() {
            return Ok(None);
        }
        let block = Block::new(&self.slice.grid, tile, &self.variables, values);
        let passed = self.mask.apply(&block, rows.clone(), None)?;
        if passed.as_ref().is_some_and(|passed| !passed.has_true()) {
            return Ok(None);
        }
        let stored = match passed.filter(|passed| passed.has_false()) {
            Some(passed) => {
                filter_record_batch(&block.view(&self.columns, &self.stored, rows)?, &passed)?
            }
            None => block.batch(&self.columns, &self.stored, rows)?,
        };
        if !self.mask.is_empty() {
            self.count_rows(stored.num_rows());
        }
        let columns =
            self.outputs.iter().map(|output| output.evaluate(&stored)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(stored.num_rows()));
        Ok(Some(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?))
    }
}

impl PartitionedScan for GridScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn format(&self) -> &'static str {
        "grid"
    }

    fn details(&self) -> Vec<String> {
        let selection = self.tiling.selection();
        let selected = format!("selection={}", describe(&self.slice.grid, selection));
        let mut details = match self.slice.grid.source() {
            stored if !stored.is_derived() => vec![format!("source={}", stored.name()), selected],
            _ => {
                let tree = describe_sources(&self.slice.grid).join("\n      ");
                vec![format!("source=\n      {tree}\n    {selected}")]
            }
        };
        details.push(format!("cells={}", selection.cells()));
        details.extend((!self.mask.is_empty()).then(|| format!("predicate={}", self.mask)));
        details.extend(self.declined.iter().map(|reason| format!("on_rows_because={reason}")));
        details
    }

    fn takes_dynamic_filter(&self, hint: &Arc<dyn PhysicalExpr>) -> bool {
        self.takes_hints && dynamic_filters::can_prune(&self.slice, hint)
    }

    fn read(self: Arc<Self>, parts: Range<usize>, meter: Arc<dyn Meter>) -> Result<Batches> {
        self.read_with(parts, meter, DynamicFilters::default())
    }

    fn read_with(
        self: Arc<Self>,
        parts: Range<usize>,
        meter: Arc<dyn Meter>,
        hints: DynamicFilters,
    ) -> Result<Batches> {
        let consumer = if hints.0.is_empty() { Consumer::TakingTurns } else { Consumer::Stepwise };
        let schedule =
            self.allowance.schedule(&self.tiling, &self.layout, self.partitions, consumer);
        let (reader, scan) = (self.shared_reader(schedule.allowance, meter.clone())?, self.clone());
        let driver = Driver {
            reader,
            access: Access::Read,
            schedule,
            meter,
            cell_bytes: self.layout.cell_bytes,
        };
        let tiles =
            driver.tiles(parts.map(move |number| {
                hints.prune(&scan.slice, &scan.layout, scan.tiling.tile(number))
            }));
        let cursor = Cursor { scan: self, tiles, current: None, pacer: Pacer::new() };
        Ok(stream::try_unfold(cursor, Cursor::next).boxed())
    }
}

/// Where a partition stands: its tile, and how many of the tile's cells are done.
struct Cursor {
    scan: Arc<GridScan>,
    tiles: Tiles,
    current: Option<(Tile, usize)>,
    pacer: Pacer,
}

impl Cursor {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            self.pacer.pace().await;
            let (tile, start) = match self.current.take() {
                Some(current) => current,
                None => match self.tiles.try_next().await? {
                    Some(tile) => (tile, 0),
                    None => return Ok(None),
                },
            };
            let end = tile.cells.cells().min(start + self.scan.batch_size);
            let batch = self.scan.batch(&tile.cells, &tile.values, start..end)?;
            self.current = (end < tile.cells.cells()).then_some((tile, end));
            if let Some(batch) = batch {
                return Ok(Some((batch, self)));
            }
        }
    }
}
