//! Writes rows to arrays, in any order and of any number.
//!
//! The query runs once, into a temporary file, while its dimensions' labels are collected. Each
//! array's values are then sorted by chunk, on disk if need be, and written one file at a time.

use std::io::{BufWriter, IntoInnerError};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, RecordBatch, UInt32Array, UInt64Array, new_null_array,
};
use datafusion::arrow::compute::{sort_to_indices, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type, UInt64Type};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryLimit};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt, stream};

use super::cells::files_in_flight;
use crate::export::dimensions::{Dimension, cells_over};
use crate::export::gather::{CellGatherer, LabelInterner};
use crate::formats::zarr::write::ArrayWriter;
use crate::grid::from_rows::CellNumbering;
use crate::grid::{Pacer, spawned};
use crate::query::{execute_in_order, plan_of_stream};
use crate::storage::ScratchFile;

/// The sort's memory when the session has no limit of its own.
const SORT_BYTES: usize = 192 << 20;

pub(super) struct Spool {
    /// The query's rows, with a label's number in place of each label.
    file: ScratchFile,
    schema: SchemaRef,
    pub rows: usize,
    /// The column of each dimension.
    columns: Vec<usize>,
    /// The position of each label's number, for each dimension.
    pub positions: Vec<Vec<u32>>,
}

impl Spool {
    /// Runs a query into a temporary file. Each dimension that is returned has its distinct labels in
    /// rising order.
    pub async fn new(
        state: &SessionState,
        plan: &LogicalPlan,
        columns: &[usize],
    ) -> Result<(Self, Vec<Dimension>)> {
        let mut batches =
            execute_in_order(state.create_physical_plan(plan).await?, state.task_ctx())?;
        let source = batches.schema();
        let field = |(at, field): (usize, &Arc<Field>)| {
            Field::new(
                field.name(),
                if columns.contains(&at) { DataType::UInt32 } else { field.data_type().clone() },
                true,
            )
        };
        let schema = Arc::new(Schema::new(
            source.fields().iter().enumerate().map(field).collect::<Vec<_>>(),
        ));
        let file = ScratchFile::new()?;
        let mut writer = StreamWriter::try_new(BufWriter::new(file.clone()), &schema)?;
        let mut labellers = columns
            .iter()
            .map(|&column| LabelInterner::new(source.field(column).data_type()))
            .collect::<Result<Vec<_>>>()?;
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            let mut arrays = batch.columns().to_vec();
            for (&column, labeller) in columns.iter().zip(&mut labellers) {
                if arrays[column].logical_null_count() > 0 {
                    return exec_err!(
                        "dimension '{}' is NULL in some row, which then belongs to no cell",
                        source.field(column).name()
                    );
                }
                arrays[column] = Arc::new(UInt32Array::from_iter_values(
                    labeller.number(&arrays[column])?.into_iter().map(|number| number as u32),
                ));
            }
            writer.write(&RecordBatch::try_new(schema.clone(), arrays)?)?;
            rows += batch.num_rows();
        }
        writer.into_inner()?.into_inner().map_err(IntoInnerError::into_error)?;

        let (mut dimensions, mut positions) = (Vec::new(), Vec::new());
        for (&column, labeller) in columns.iter().zip(labellers) {
            let labels = labeller.labels()?;
            let order = sort_to_indices(&labels, None, None)?;
            let mut by_number = vec![0; labels.len()];
            order
                .values()
                .iter()
                .zip(0..)
                .for_each(|(&number, position)| by_number[number as usize] = position);
            positions.push(by_number);
            let labels = take(&labels, &order, None)?;
            dimensions.push(Dimension::of_labels(source.field(column).name(), column, labels));
        }
        Ok((Self { file, schema, rows, columns: columns.to_vec(), positions }, dimensions))
    }

    /// Streams a column's values, each with a key: the sum over some dimensions of `weight(dimension,
    /// position)`.
    fn keyed(
        &self,
        column: usize,
        axes: &[usize],
        weight: impl Fn(usize, usize) -> usize,
    ) -> Result<(SchemaRef, crate::query::Batches)> {
        let weights = axes.iter().enumerate().map(|(at, &axis)| {
            let of_position = |position: &u32| weight(at, *position as usize) as u64;
            (self.columns[axis], self.positions[axis].iter().map(of_position).collect())
        });
        let weights: Vec<(usize, Vec<u64>)> = weights.collect();
        let schema = Arc::new(Schema::new(vec![
            Field::new("key", DataType::UInt64, false),
            self.schema.field(column).clone().with_name("value"),
        ]));
        let (batches, keyed_schema) =
            (StreamReader::try_new(self.file.reader(0..self.file.len()), None)?, schema.clone());
        let keyed = batches.map(move |batch| {
            let batch = batch?;
            let mut keys = vec![0; batch.num_rows()];
            for (column, weights) in &weights {
                let numbers = batch.column(*column).as_primitive::<UInt32Type>().values();
                keys.iter_mut()
                    .zip(numbers)
                    .for_each(|(key, number)| *key += weights[*number as usize]);
            }
            Ok(RecordBatch::try_new(
                keyed_schema.clone(),
                vec![Arc::new(UInt64Array::from(keys)), batch.column(column).clone()],
            )?)
        });
        Ok((schema, stream::iter(keyed).boxed()))
    }

    /// Reads a whole column over some dimensions, in C order.
    pub async fn read(
        &self,
        dimensions: &[Dimension],
        column: usize,
        axes: &[usize],
    ) -> Result<ArrayRef> {
        let numbering = cells_over(dimensions, axes)?;
        let (_, mut batches) =
            self.keyed(column, axes, |at, position| position * numbering.stride(at))?;
        let mut cells =
            CellGatherer::new(self.schema.field(column).data_type(), numbering.count, true);
        while let Some(batch) = batches.try_next().await? {
            if cells.add(keys(&batch).iter().map(|key| *key as usize), batch.column(1))?.is_some() {
                return exec_err!(
                    "'{}' differs between rows along a dimension that its array does not have",
                    self.schema.field(column).name()
                );
            }
        }
        cells.finish()
    }

    pub async fn check_unique(&self, state: &SessionState, dimensions: &[Dimension]) -> Result<()> {
        let Some(&column) = self.columns.first() else { return Ok(()) };
        let axes = Vec::from_iter(0..dimensions.len());
        let numbering = cells_over(dimensions, &axes)?;
        let keyed = self.keyed(column, &axes, |at, position| position * numbering.stride(at))?;
        let (mut batches, mut last) = (sorted(state, keyed)?, None);
        while let Some(batch) = batches.try_next().await? {
            if let Some(&key) = keys(&batch).iter().find(|key| last.replace(**key) == Some(**key)) {
                return Err(duplicate_cell(dimensions, &axes, |at| {
                    numbering.position(key as usize, at)
                }));
            }
        }
        Ok(())
    }

    pub async fn write(
        &self,
        state: &SessionState,
        dimensions: &[Dimension],
        column: usize,
        axes: &[usize],
        writer: Arc<ArrayWriter>,
    ) -> Result<()> {
        let mut output = FileQueue {
            data_type: self.schema.field(column).data_type(),
            running: FuturesUnordered::new(),
            max_running: files_in_flight(state, &writer),
            next: 0,
            writer,
        };
        let mut outcome = self.feed(state, dimensions, column, axes, &mut output).await;
        // After a failure too, or an upload could arrive after the cleaning up.
        while let Some(done) = output.running.next().await {
            outcome = outcome.and(done);
        }
        outcome
    }

    /// Hands a column's values over, one file at a time.
    async fn feed(
        &self,
        state: &SessionState,
        dimensions: &[Dimension],
        column: usize,
        axes: &[usize],
        output: &mut FileQueue<'_>,
    ) -> Result<()> {
        let (writer, data_type) = (output.writer.clone(), output.data_type);
        // A key is a file's number, then a cell's number in the whole file.
        let files = CellNumbering::new((0..axes.len()).map(|at| writer.files(at)))?;
        let in_file = CellNumbering::new((0..axes.len()).map(|at| writer.file_len(at)))?;
        let file_cells = in_file.count;
        CellNumbering::new([files.count, file_cells])?; // No key may overflow.
        let weight = |at: usize, position: usize| {
            let step = writer.file_len(at);
            let position = position + writer.start(at) % step;
            position / step * files.stride(at) * file_cells + position % step * in_file.stride(at)
        };
        let mut batches = sorted(state, self.keyed(column, axes, weight)?)?;
        let mut current: Option<(usize, CellGatherer)> = None;
        while let Some(batch) = batches.try_next().await? {
            let mut start = 0;
            for keys in keys(&batch).chunk_by(|a, b| a / file_cells as u64 == b / file_cells as u64)
            {
                let file = keys[0] as usize / file_cells;
                if let Some((done, cells)) = current.take_if(|(open_file, _)| *open_file != file) {
                    output.write(done, Some(cells.finish()?)).await?;
                }
                let region = writer.region(file);
                let in_region = CellNumbering::new(region.iter().map(ExactSizeIterator::len))?;
                let shift = |at: usize| (writer.start(at) + region[at].start) % writer.file_len(at);
                let shifts = Vec::from_iter((0..axes.len()).map(shift));
                let offset = |key: u64, at: usize| {
                    in_file.position(key as usize % file_cells, at) - shifts[at]
                };
                let cell = |&key: &u64| match in_region.count == file_cells {
                    true => key as usize % file_cells,
                    false => in_region.cell((0..axes.len()).map(|at| offset(key, at))),
                };
                let allows_repeats = axes.len() < dimensions.len();
                let new = || (file, CellGatherer::new(data_type, in_region.count, allows_repeats));
                let (_, cells) = current.get_or_insert_with(new);
                let values = batch.column(1).slice(start, keys.len());
                if let Some(row) = cells.add(keys.iter().map(cell), &values)? {
                    let position = |at: usize| region[at].start + offset(keys[row], at);
                    let error = duplicate_cell(dimensions, axes, position);
                    return Err(writer.problem(crate::errors::message(&error)));
                }
                start += keys.len();
            }
        }
        if let Some((done, cells)) = current {
            output.write(done, Some(cells.finish()?)).await?;
        }
        output.write(writer.file_count(), None).await
    }
}

/// Writes files in rising order, and those between them that have no rows.
struct FileQueue<'a> {
    writer: Arc<ArrayWriter>,
    data_type: &'a DataType,
    running: FuturesUnordered<futures::future::BoxFuture<'static, Result<()>>>,
    max_running: usize,
    next: usize,
}

impl FileQueue<'_> {
    async fn write(&mut self, file: usize, values: Option<ArrayRef>) -> Result<()> {
        let empty = if self.writer.may_skip_empty() { file..file } else { self.next..file };
        let mut pacer = Pacer::new();
        for (file, values) in
            empty.map(|file| (file, None)).chain(values.map(|values| (file, Some(values))))
        {
            let cells = || self.writer.region(file).iter().map(ExactSizeIterator::len).product();
            let (values, writer) = (
                values.unwrap_or_else(|| new_null_array(self.data_type, cells())),
                self.writer.clone(),
            );
            self.running.push(Box::pin(spawned(async move { writer.write(file, &values).await })));
            if self.running.len() >= self.max_running {
                self.running.try_next().await?;
            }
            pacer.pace().await;
        }
        self.next = file + 1;
        Ok(())
    }
}

fn keys(batch: &RecordBatch) -> &[u64] {
    batch.column(0).as_primitive::<UInt64Type>().values()
}

fn sorted(
    state: &SessionState,
    (schema, batches): (SchemaRef, crate::query::Batches),
) -> Result<SendableRecordBatchStream> {
    let sort = SortExec::new(
        [PhysicalSortExpr::new_default(Arc::new(Column::new("key", 0)))].into(),
        plan_of_stream(schema, batches)?,
    );
    let mut context = TaskContext::from(state);
    if !matches!(state.runtime_env().memory_pool.memory_limit(), MemoryLimit::Finite(_)) {
        let runtime = RuntimeEnvBuilder::from_runtime_env(state.runtime_env())
            .with_memory_pool(Arc::new(FairSpillPool::new(SORT_BYTES)));
        context = context.with_runtime(runtime.build_arc()?);
    }
    sort.execute(0, Arc::new(context))
}

fn duplicate_cell(
    dimensions: &[Dimension],
    axes: &[usize],
    position: impl Fn(usize) -> usize,
) -> datafusion::error::DataFusionError {
    let label = |(at, &axis): (usize, &usize)| {
        let Dimension { name, labels, .. } = &dimensions[axis];
        format!(
            "{name}={}",
            labels
                .as_ref()
                .and_then(|labels| array_value_to_string(labels, position(at)).ok())
                .unwrap_or_default()
        )
    };
    exec_datafusion_err!(
        "two rows are for the one cell at {}",
        axes.iter().enumerate().map(label).collect::<Vec<_>>().join(", ")
    )
}
