//! `COPY ... TO` Parquet.

mod encode;
pub(super) mod on_cluster;
mod options;
mod plain_pages;

use std::pin::Pin;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::stream::{BoxStream, Peekable};
use futures::{StreamExt, TryStreamExt, stream};

use self::encode::{RowGroup, RowGroupEncoder};
use self::options::ParquetWriteOptions;
use super::bytes_of;
use super::output_file::OutputFile;
use crate::formats::correlator::GROUP_HEADER_KEY;
use crate::grid::exec::{Access, Tile};
use crate::grid::from_rows::is_reordered;
use crate::grid::{Layout, Meter, Selection, Tiling, spawned};
use crate::query::bind::grid_rows::GridRows;
use crate::query::scan::meter::StatementMeter;
use crate::query::settings::budget;
use crate::query::{Batches, execute_in_order};
use crate::storage::Location;

/// A file holds 32,767 row groups at most.
const MAX_ROW_GROUPS: usize = 16_000;

/// A row group holds whole positions of the first axis, such as bins, if one has at most this many rows.
const MAX_WHOLE_ROWS: usize = 4 << 20;

/// Rows of a query are gathered into a row group up to this many bytes.
const MAX_GROUP_BYTES: usize = 48 << 20;

/// Row groups are encoded on at most this many cores, which bounds the memory on a large machine.
const MAX_ENCODERS: usize = 8;

/// Row groups in their order. The next few are being encoded.
type RowGroups = BoxStream<'static, Result<RowGroup>>;

/// How one statement's files are written.
pub(super) struct ParquetExport {
    options: ParquetWriteOptions,
    rows: Option<Arc<GridRows>>,
}

impl ParquetExport {
    /// Prepares a statement's writer. `keys` are the columns that name folders, and `kept` those in the
    /// files.
    pub async fn new(
        state: &SessionState,
        copy: &CopyTo,
        keys: &[usize],
        kept: &[usize],
    ) -> Result<Self> {
        let rows = GridRows::of(state, &copy.input).await?.filter(|rows| !is_reordered(&rows.grid));
        Ok(Self {
            options: ParquetWriteOptions::new(state, copy, rows.as_ref(), keys, kept)?,
            rows: rows.map(Arc::new),
        })
    }

    /// Prepares to write all rows as one group's file, with only the `kept` columns. Says whether that can be done:
    /// it needs the cells of a grid.
    pub fn narrow_to_group(&mut self, kept: &[usize]) -> bool {
        let Some(rows) = self.rows.as_mut().filter(|rows| rows.is_dense).map(Arc::make_mut) else {
            return false;
        };
        rows.columns = kept.iter().map(|column| rows.columns[*column].clone()).collect();
        rows.sources = kept.iter().map(|column| rows.sources[*column]).collect();
        self.options.add_metadata(GROUP_HEADER_KEY, true.to_string());
        true
    }

    pub fn grid_rows(&self) -> Option<&GridRows> {
        self.rows.as_deref()
    }

    pub async fn write_query(
        &self,
        state: &SessionState,
        query: &LogicalPlan,
        next_file: &(dyn Fn() -> Location + Sync),
        may_split: bool,
    ) -> Result<usize> {
        let (encoder, groups) = match self.rows.clone().filter(|rows| rows.is_dense) {
            Some(rows) => groups_of_grid(state, rows, &self.options)?,
            None => groups_of_query(state, query, &self.options).await?,
        };
        let setting = state.config_options().execution.soft_max_rows_per_output_file.get();
        let (mut groups, mut count) = (groups.peekable(), 0);
        loop {
            count += write_file(
                &encoder,
                &mut groups,
                &next_file(),
                if may_split { setting } else { usize::MAX },
            )
            .await?;
            if Pin::new(&mut groups).peek().await.is_none() {
                return Ok(count);
            }
        }
    }

    pub async fn write_rows(
        &self,
        state: &SessionState,
        rows: Batches,
        file: &Location,
    ) -> Result<usize> {
        let encoder = Arc::new(RowGroupEncoder::new(&self.options, Vec::new())?);
        let groups = groups_of_batches(state, rows, encoder.clone(), &self.options);
        write_file(&encoder, &mut groups.peekable(), file, usize::MAX).await
    }
}

/// Casts times and timestamps in seconds to milliseconds. Parquet has no such types, and would store bare
/// integers.
pub(super) fn with_storable_types(query: Arc<LogicalPlan>) -> Result<Arc<LogicalPlan>> {
    let stored = |field: &Field| match field.data_type() {
        DataType::Timestamp(TimeUnit::Second, zone) => {
            Some(DataType::Timestamp(TimeUnit::Millisecond, zone.clone()))
        }
        DataType::Time32(TimeUnit::Second) => Some(DataType::Time32(TimeUnit::Millisecond)),
        _ => None,
    };
    let schema = query.schema().clone();
    if schema.fields().iter().all(|field| stored(field).is_none()) {
        return Ok(query);
    }
    let column = |(table, field): (_, &FieldRef)| {
        let column = Expr::from((table, field));
        let metadata = Some(field.metadata().into());
        stored(field).map_or(column.clone(), |data_type| {
            cast(column, data_type).alias_with_metadata(field.name(), metadata)
        })
    };
    Ok(Arc::new(LogicalPlan::Projection(Projection::try_new(
        schema.iter().map(column).collect(),
        query,
    )?)))
}

/// How many row groups are encoded at once.
fn encoders(state: &SessionState) -> usize {
    let budget = budget(state);
    let fitting = (budget.row_groups() / MAX_GROUP_BYTES).max(1);
    budget.cores.min(MAX_ENCODERS).min(fitting) + 1
}

/// Writes row groups to one file until it has `enough` rows.
async fn write_file(
    encoder: &RowGroupEncoder,
    groups: &mut Peekable<RowGroups>,
    target: &Location,
    enough: usize,
) -> Result<usize> {
    let mut output = OutputFile::new(target)?;
    let written = async {
        let (mut file, mut count) = (encoder.new_file()?, 0);
        while count < enough
            && let Some(group) = groups.try_next().await?
        {
            count += group.append_to(&mut file).map_err(|error| target.problem(error))?;
            *file.inner_mut() = output.write(std::mem::take(file.inner_mut())).await?;
        }
        output.write(file.into_inner()?).await.map(|_| count)
    };
    let written = written.await;
    output.finish(written).await
}

fn sorting_column(column: usize, descending: bool, nulls_first: bool) -> SortingColumn {
    SortingColumn { column_idx: column as i32, descending, nulls_first }
}

/// Makes a row group of each tile of a grid, in storage order.
fn groups_of_grid(
    state: &SessionState,
    rows: Arc<GridRows>,
    options: &ParquetWriteOptions,
) -> Result<(Arc<RowGroupEncoder>, RowGroups)> {
    let selection: &Selection = &rows.selection;
    let whole = Some(selection.cells_from(1)).filter(|cells| *cells <= MAX_WHOLE_ROWS).unwrap_or(1);
    let target = options.group_rows.unwrap_or_else(|| {
        options.usual_group_rows().max(whole).max(selection.cells() / MAX_ROW_GROUPS)
    });
    let tiling = Tiling::new(selection.clone(), &Layout::flat(selection.rank(), 0), target);
    let orders = rows.grid.orderings(selection).into_iter().map(|order| {
        let position = |column| rows.sources.iter().position(|source| *source == Some(column));
        order
            .into_iter()
            .map_while(|(column, down)| Some(sorting_column(position(column)?, down, down)))
            .collect::<Vec<_>>()
    });
    let encoder = Arc::new(RowGroupEncoder::new(
        options,
        orders.rev().max_by_key(|order| order.len().min(selection.rank())).unwrap_or_default(),
    )?);
    let variables: Arc<[_]> = rows.variables(0..rows.columns.len()).into();
    let driver = rows.driver(
        state,
        (selection.clone(), &variables),
        (encoders(state), target),
        Access::Peek,
    )?;
    let (shared_encoder, numbers, depth) =
        (encoder.clone(), 0..tiling.len(), driver.schedule.depth);
    let value_columns = rows.columns.iter().filter(|(_, axis)| axis.is_none()).count();
    let start = move |number| {
        let (cells, rows, variables, encoder) =
            (tiling.tile(number), rows.clone(), variables.clone(), shared_encoder.clone());
        let held = driver.meter.reserve_if_large(8 * cells.cells() * value_columns)?;
        Ok(driver.task(cells, async move |tile: Tile| {
            encoder.encode_tile(&rows, &tile.block(&rows.grid, &variables), held)
        }))
    };
    Ok((encoder, stream::iter(numbers).map(start).try_buffered(depth).boxed()))
}

async fn groups_of_query(
    state: &SessionState,
    query: &LogicalPlan,
    options: &ParquetWriteOptions,
) -> Result<(Arc<RowGroupEncoder>, RowGroups)> {
    let plan = state.create_physical_plan(query).await?;
    let order = plan
        .output_ordering()
        .filter(|_| plan.output_partitioning().partition_count() == 1)
        .into_iter()
        .flatten();
    let order = order.map_while(|key| {
        Some(sorting_column(
            key.expr.downcast_ref::<Column>()?.index(),
            key.options.descending,
            key.options.nulls_first,
        ))
    });
    let encoder = Arc::new(RowGroupEncoder::new(options, order.collect())?);
    let batches = execute_in_order(plan, state.task_ctx())?.boxed();
    Ok((encoder.clone(), groups_of_batches(state, batches, encoder, options)))
}

/// Makes jobs that encode the rows, as they come, into row groups.
fn groups_of_batches(
    state: &SessionState,
    batches: Batches,
    encoder: Arc<RowGroupEncoder>,
    options: &ParquetWriteOptions,
) -> RowGroups {
    let max_rows = options.group_rows.unwrap_or(options.usual_group_rows());
    let max_bytes = MAX_GROUP_BYTES.min(budget(state).row_groups() / 2);
    let meter = Arc::new(StatementMeter::new(state, None));
    let batches = batches.fuse();
    let jobs =
        stream::try_unfold((batches, None::<RecordBatch>), move |(mut batches, mut rest)| {
            let (encoder, meter) = (encoder.clone(), meter.clone());
            async move {
                let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
                while rows < max_rows && bytes < max_bytes {
                    let Some(batch) =
                        (if rest.is_some() { rest.take() } else { batches.try_next().await? })
                    else {
                        break;
                    };
                    let taken = batch.num_rows().min(max_rows - rows);
                    rest = (taken < batch.num_rows())
                        .then(|| batch.slice(taken, batch.num_rows() - taken));
                    let batch = batch.slice(0, taken);
                    bytes += bytes_of(&batch);
                    rows += taken;
                    group.push(batch);
                }
                let held = meter.reserve_if_large(bytes)?;
                Ok((rows > 0).then(|| {
                    (spawned(async move { encoder.encode_batches(&group, held) }), (batches, rest))
                }))
            }
        });
    jobs.try_buffered(encoders(state)).boxed()
}
