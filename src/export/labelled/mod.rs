//! A query's result as arrays over dimensions, in memory.
//!
//! A full grid is read as it is ([`from_grid`]), and other rows are put in their cells ([`from_rows`]). An
//! `ORDER BY` then arranges the dimensions ([`order`]).

mod from_grid;
mod from_rows;
mod order;
mod timeline;
mod windows;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};
use datafusion::common::{Result, exec_err, plan_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;

use self::order::UnsortedQuery;
pub use self::windows::Windows;
use super::dimensions::{Dimension, chosen_dims, is_coordinate};
use crate::query::bind::grid_rows::GridRows;
use crate::query::execute_in_order;

/// Arrays over common dimensions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Dataset {
    /// The name and the length of each dimension.
    pub dims: Vec<(String, usize)>,
    /// The query's columns, and then the coordinates that it left out.
    pub arrays: Vec<DataArray>,
}

impl Dataset {
    /// Finds the array that has exactly this name.
    pub fn array(&self, name: &str) -> Option<&DataArray> {
        self.arrays.iter().find(|array| array.field.name() == name)
    }
}

/// One column as an array over some dimensions, with its values in C order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DataArray {
    /// The array's name and metadata.
    pub field: FieldRef,
    /// The numbers of its dimensions.
    pub dims: Vec<usize>,
    /// Whether the array is a coordinate, which says where a cell is.
    pub is_coordinate: bool,
    /// The values, with NULL in a cell that has no row.
    pub values: ArrayRef,
}

/// Why rows have no shape.
type Shapeless = String;

/// A query that is to be shaped into arrays, and what is wanted of it.
struct ShapingJob<'a> {
    state: &'a SessionState,
    query: UnsortedQuery,
    /// The query's columns, with the calendars that the analyser finds.
    fields: Fields,
    /// The dimensions, if the user has named them.
    chosen_dims: Option<Vec<usize>>,
    /// The one column that is wanted, over all dimensions; `None` for all columns.
    only_column: Option<usize>,
    result_limit: ResultLimit,
}

/// The bytes that a result may take.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ResultLimit(pub usize);

impl ResultLimit {
    fn require(self, bytes: usize) -> Result<()> {
        if bytes <= self.0 {
            return Ok(());
        }
        exec_err!(
            "the result takes more than the {} MB that there is room for. Select less, stream it, or COPY it to a file",
            self.0 >> 20
        )
    }

    fn require_cells(self, data_type: &DataType, cells: usize) -> Result<()> {
        self.require(cells.saturating_mul(data_type.primitive_width().unwrap_or(32)))
    }

    pub(crate) async fn collect(
        self,
        mut stream: SendableRecordBatchStream,
        keep: impl Fn(RecordBatch) -> Result<RecordBatch>,
    ) -> Result<Vec<RecordBatch>> {
        let (mut batches, mut bytes) = (vec![keep(RecordBatch::new_empty(stream.schema()))?], 0);
        while let Some(batch) = stream.try_next().await?.map(&keep).transpose()? {
            for column in batch.columns() {
                bytes += column.to_data().get_slice_memory_size()?;
            }
            self.require(bytes)?;
            batches.push(batch);
        }
        Ok(batches)
    }
}

/// Runs a query and returns all its columns as arrays. `dims` names the columns that are the dimensions.
pub(crate) async fn all_columns(
    state: &SessionState,
    plan: &LogicalPlan,
    dims: Option<&[String]>,
    room: ResultLimit,
) -> Result<Dataset> {
    let query = UnsortedQuery::of(plan)?;
    let chosen = chosen_dims(&query.names(), dims)?;
    let arrays =
        ShapingJob { chosen_dims: chosen, ..ShapingJob::new(state, query, room)? }.run().await?;
    arrays.map_err(|cause| plan_datafusion_err!("{cause}"))
}

/// Runs a query and returns the shape and the values of one column. The shape is the number of rows if they
/// have no other.
pub(crate) async fn one_column(
    state: &SessionState,
    plan: &LogicalPlan,
    column: usize,
    room: ResultLimit,
) -> Result<(Vec<usize>, ArrayRef)> {
    let job = ShapingJob {
        only_column: Some(column),
        ..ShapingJob::new(state, UnsortedQuery::of(plan)?, room)?
    };
    if let Ok(Dataset { dims, mut arrays }) = job.run().await? {
        return Ok((dims.into_iter().map(|(_, len)| len).collect(), arrays.swap_remove(0).values));
    }
    let rows = job.rows(plan, &[column]).await?;
    Ok((vec![rows.num_rows()], rows.column(0).clone()))
}

impl<'a> ShapingJob<'a> {
    fn new(state: &'a SessionState, query: UnsortedQuery, room: ResultLimit) -> Result<Self> {
        let analyzed = state.analyzer().execute_and_check(
            query.plan.clone(),
            state.config_options(),
            |_, _| {},
        )?;
        Ok(Self {
            state,
            query,
            fields: analyzed.schema().fields().clone(),
            chosen_dims: None,
            only_column: None,
            result_limit: room,
        })
    }

    async fn run(&self) -> Result<Result<Dataset, Shapeless>> {
        if self.only_column.is_some() && self.query.is_limited() {
            return Ok(Err("they are cut off".to_owned()));
        }
        let grid = GridRows::of(self.state, &self.query.plan).await?;
        let found = match from_grid::read(self, grid.as_ref()).await? {
            Some(found) => Ok(found),
            None => from_rows::read(self, grid.as_ref()).await?,
        };
        found.map_or_else(|cause| Ok(Err(cause)), |found| order::arrange(self, found))
    }

    /// The columns to read: those that are wanted, and then the sort's keys.
    fn columns(&self) -> Vec<usize> {
        let wanted =
            self.only_column.map_or(0..self.query.selected_count, |column| column..column + 1);
        wanted.chain(self.query.sort_keys.iter().map(|(column, _)| *column)).collect()
    }

    /// Whether the column at this position in [`Self::columns`] is repeated along every dimension.
    fn spans_all(&self, position: usize) -> bool {
        position == 0 && self.only_column.is_some()
    }

    /// A column's array, over the dimensions with the numbers `dims` among `all_dims`.
    fn array(
        &self,
        column: usize,
        dims: Vec<usize>,
        all_dims: &[Dimension],
        grid: Option<&GridRows>,
        values: ArrayRef,
    ) -> DataArray {
        let field =
            Arc::new(self.fields[column].as_ref().clone().with_name(self.query.name(column)));
        let is_coordinate = is_coordinate(column, &field, all_dims, grid);
        DataArray { field, dims, is_coordinate, values }
    }

    async fn rows(&self, plan: &LogicalPlan, columns: &[usize]) -> Result<RecordBatch> {
        let physical = self.state.create_physical_plan(plan).await?;
        let stream = execute_in_order(physical, self.state.task_ctx())?;
        let batches =
            self.result_limit.collect(stream, |batch| Ok(batch.project(columns)?)).await?;
        Ok(concat_batches(batches[0].schema_ref(), &batches)?)
    }
}

/// The arrays of [`ShapingJob::columns`], before they are arranged.
struct UnorderedArrays {
    dims: Vec<Dimension>,
    arrays: Vec<DataArray>,
    left_out: Vec<DataArray>,
    /// For each dimension, what its positions are sorted by, if they are not in order.
    usual_order: Vec<Option<ArrayRef>>,
}
