//! `COPY ... TO` Parquet.

mod encode;
mod folder;
mod options;
#[cfg(feature = "cluster")]
pub(super) mod shares;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::CopyTo;
use datafusion::parquet::file::metadata::SortingColumn;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use self::encode::{Encoder, RowGroup};
use self::options::WriteOptions;
use super::inputs::Inputs;
use super::output::Output;
use crate::formats::storage::Place;
use crate::grid::{Layout, Meter, Selection, Tiling, spawned};
use crate::query::execute_in_order;
use crate::query::grid_rows::GridRows;
use crate::query::meter::StatementMeter;
use crate::query::session::storage;

/// A file holds 32,767 row groups at most.
const MAX_ROW_GROUPS: usize = 16_000;

/// A row group holds whole positions of the first axis, such as bins, if one has at most this many rows.
const MAX_WHOLE_ROWS: usize = 4 << 20;

/// Rows of a query are gathered into a row group up to this many bytes.
const MAX_GROUP_BYTES: usize = 48 << 20;

/// Row groups are encoded on at most this many cores, which bounds the memory on a large machine.
const MAX_ENCODERS: usize = 8;

/// Each job starts when it is taken from the stream.
type Jobs = BoxStream<'static, Result<BoxFuture<'static, Result<RowGroup>>>>;

pub(super) async fn copy(state: &SessionState, copy: &CopyTo, inputs: &Inputs) -> Result<usize> {
    let target = storage(state, None)?.place(&copy.output_url)?;
    inputs.spare(&target, false)?;
    let rows = GridRows::of(state, &copy.input).await?;
    let options = WriteOptions::new(state, copy, rows.as_ref())?;
    let is_folder = options.is_folder(copy, &target);
    #[cfg(feature = "cluster")]
    if is_folder && let Some(count) = shares::copy(state, copy, rows.as_ref(), &target).await? {
        return Ok(count);
    }
    super::notice_if_on_cluster(state);
    match is_folder {
        true => folder::copy(state, copy, &target, options).await,
        false => write_file(state, copy, rows, &options, &target).await,
    }
}

async fn write_file(
    state: &SessionState,
    copy: &CopyTo,
    rows: Option<GridRows>,
    options: &WriteOptions,
    target: &Place,
) -> Result<usize> {
    let (encoder, jobs) = match rows.filter(|rows| rows.is_dense) {
        Some(rows) => of_grid(state, rows, options)?,
        None => of_query(state, copy, options).await?,
    };
    let mut groups =
        jobs.try_buffered(state.config().target_partitions().clamp(1, MAX_ENCODERS) + 1);
    let (mut output, mut file, mut count) = (Output::new(target)?, encoder.new_file()?, 0);
    while let Some(group) = groups.try_next().await? {
        count += group.append_to(&mut file).map_err(|error| target.problem(error))?;
        (output, *file.inner_mut()) =
            output.write(target, std::mem::take(file.inner_mut())).await?;
    }
    output.write(target, file.into_inner()?).await?.0.publish(target).await?;
    Ok(count)
}

fn sorting_column(column: usize, descending: bool, nulls_first: bool) -> SortingColumn {
    SortingColumn { column_idx: column as i32, descending, nulls_first }
}

/// One row group for each tile, in storage order.
fn of_grid(
    state: &SessionState,
    rows: GridRows,
    options: &WriteOptions,
) -> Result<(Arc<Encoder>, Jobs)> {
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
    let encoder = Arc::new(Encoder::new(
        options,
        orders.rev().max_by_key(|order| order.len().min(selection.rank())).unwrap_or_default(),
    )?);
    let reader = rows.reader(state, selection.clone(), 0..rows.columns.len())?;
    let (rows, own, meter) =
        (Arc::new(rows), encoder.clone(), Arc::new(StatementMeter::new(state, None)));
    let count = tiling.len();
    let job = move |number| {
        let (tile, rows, reader, encoder) =
            (tiling.tile(number), rows.clone(), reader.clone(), own.clone());
        let held = meter.reserve_if_large(
            8 * tile.cells() * rows.columns.iter().filter(|(_, axis)| axis.is_none()).count(),
        )?;
        Ok(spawned(async move {
            encoder.tile(&rows, &reader.block(&tile, &reader.read(&tile).await?), held)
        })
        .boxed())
    };
    Ok((encoder, stream::iter(0..count).map(job).boxed()))
}

/// Row groups of the rows as they come.
async fn of_query(
    state: &SessionState,
    copy: &CopyTo,
    options: &WriteOptions,
) -> Result<(Arc<Encoder>, Jobs)> {
    let plan = state.create_physical_plan(&copy.input).await?;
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
    let encoder = Arc::new(Encoder::new(options, order.collect())?);
    let (most, own) = (options.group_rows.unwrap_or(options.usual_group_rows()), encoder.clone());
    let meter = Arc::new(StatementMeter::new(state, None));
    let batches = execute_in_order(plan, state.task_ctx())?.fuse();
    let jobs =
        stream::try_unfold((batches, None::<RecordBatch>), move |(mut batches, mut rest)| {
            let (encoder, meter) = (own.clone(), meter.clone());
            async move {
                let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
                while rows < most && bytes < MAX_GROUP_BYTES {
                    let Some(batch) =
                        (if rest.is_some() { rest.take() } else { batches.try_next().await? })
                    else {
                        break;
                    };
                    let taken = batch.num_rows().min(most - rows);
                    rest = (taken < batch.num_rows())
                        .then(|| batch.slice(taken, batch.num_rows() - taken));
                    let batch = batch.slice(0, taken);
                    bytes += batch
                        .columns()
                        .iter()
                        .map(|column| column.to_data().get_slice_memory_size().unwrap_or(0))
                        .sum::<usize>();
                    rows += taken;
                    group.push(batch);
                }
                let held = meter.reserve_if_large(bytes)?;
                Ok((rows > 0).then(|| {
                    (spawned(async move { encoder.batches(&group, held) }).boxed(), (batches, rest))
                }))
            }
        });
    Ok((encoder, jobs.boxed()))
}
