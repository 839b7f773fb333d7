//! Partitioned tasks: work that is split up, so that a cluster can give each partition to another machine.
//!
//! A partition is a query over a portion of one table, and a task that makes few rows of it: partial
//! totals, or the size of a file that it has written. The partitions together are a table.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scan::partitioned;
use super::scan::partitioned::{Batches, PartitionedScan, parts_of};
use super::settings::{Settings, is_on_cluster, state_of};
use super::{ComputedTable, DerivedTable, GridTable, execute_in_order};
use crate::grid::{Layout, Meter, Positions, Selection};
use crate::query::tables::scan_method::scan_by_plan_scan;

/// The rows of its table that one partition takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Portion {
    All,
    /// A range of positions along one axis of a grid.
    Positions {
        axis: usize,
        range: Range<usize>,
    },
    /// One partition of any table's scan, when `of` partitions are asked for.
    Partition {
        number: usize,
        of: usize,
    },
}

/// What a task gets for one partition.
pub(crate) struct TaskInput {
    pub state: SessionState,
    /// The task's queries. The first reads only this partition's portion.
    pub inputs: Vec<LogicalPlan>,
    pub number: usize,
    arguments: Value,
}

impl TaskInput {
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.arguments).map_err(|error| internal_datafusion_err!("{error}"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Task {
    /// The name by which an executor finds the task.
    pub name: &'static str,
    pub run: fn(TaskInput) -> BoxFuture<'static, Result<Batches>>,
}

/// The task that just returns the rows of its query.
#[cfg(feature = "cluster")]
pub(crate) const QUERY_TASK: Task = Task {
    name: "query",
    run: |TaskInput { state, inputs, .. }| {
        Box::pin(async move {
            let plan = state.create_physical_plan(&inputs[0]).await?;
            Ok(execute_in_order(plan, state.task_ctx())?.boxed())
        })
    },
};

/// A task as a table: its rows for all portions, with one partition for each.
#[derive(Clone, Debug)]
pub(crate) struct PartitionedTask {
    pub task: Task,
    pub arguments: Value,
    /// Optimised plans. The portions are of the first plan's only table.
    pub inputs: Vec<LogicalPlan>,
    pub portions: Vec<Portion>,
    pub schema: SchemaRef,
    /// An estimate of the number of rows.
    pub rows: usize,
}

/// How many partitions to split work into; `None` unless the session runs on a cluster.
pub(crate) fn cluster_partitions(state: &SessionState) -> Option<usize> {
    is_on_cluster(state).then(|| state.config().target_partitions())
}

/// Splits a selection into at most `most` portions of whole chunks, along the first axis that has enough of
/// them, or else along the one that has the most.
pub(crate) fn split_selection(selection: &Selection, layout: &Layout, most: usize) -> Vec<Portion> {
    let along = |axis: usize| {
        let positions = selection.positions(axis);
        let (mut parts, mut start, mut taken) = (Vec::new(), 0, 0);
        while taken < positions.len() {
            let even = (positions.len() - taken).div_ceil(most.saturating_sub(parts.len()).max(1));
            let last = positions.first_from(start, even).span().end - 1;
            let range = start..layout.chunk_grids[axis].chunk(last).end.min(positions.span().end);
            (start, taken) = (range.end, taken + positions.within(range.clone()).len());
            parts.push(Portion::Positions { axis, range });
        }
        parts
    };
    let mut best = Vec::new();
    for parts in selection.free_axes().map(along) {
        // An earlier axis has longer runs of cells, which is worth half of the parts.
        if parts.len() > best.len() && 2 * best.len() <= most {
            best = parts;
        }
    }
    best
}

/// The portion that holds some of an axis's selected positions, given by their ranks.
pub(crate) fn portion_of_ranks(positions: &Positions, axis: usize, ranks: Range<usize>) -> Portion {
    let after = |count| positions.first_from(0, count).span().end;
    Portion::Positions { axis, range: after(ranks.start)..after(ranks.end) }
}

/// Scans a table in as many partitions as the session wants, each of which can run by itself.
pub(crate) async fn scan_in_independent_partitions(
    table: &dyn TableProvider,
    state: &SessionState,
    projection: Option<&Vec<usize>>,
    filters: &[Expr],
    limit: Option<usize>,
) -> Result<Arc<dyn ExecutionPlan>> {
    // A derived table must not decline here: the partitions of a plan on rows cannot run by themselves.
    if let Some(derived) = table.downcast_ref::<DerivedTable>() {
        derived.slice(state).await?;
    }
    let plan = table.scan(state, projection, filters, limit).await?;
    if parts_of(plan.as_ref()).is_some() {
        return Ok(plan);
    }
    Ok(plan
        .repartitioned(state.config().target_partitions(), state.config_options())?
        .unwrap_or(plan))
}

impl Portion {
    fn restrict_plan(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let narrowed = plan.transform_up(|plan| match plan {
            LogicalPlan::TableScan(scan) => {
                self.restrict_scan(scan).map(LogicalPlan::TableScan).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        });
        Ok(narrowed?.data)
    }

    fn restrict_scan(&self, mut scan: TableScan) -> Result<TableScan> {
        let table = source_as_provider(&scan.source)?;
        match *self {
            Self::All => {}
            Self::Positions { axis, ref range } => {
                let positions = Positions::from(range.clone());
                let confined: Arc<dyn TableProvider> = match table.downcast_ref::<DerivedTable>() {
                    Some(derived) => Arc::new(derived.confined(axis, positions)),
                    None => {
                        let stored = table.downcast_ref::<GridTable>();
                        Arc::new(
                            stored
                                .ok_or_else(|| internal_datafusion_err!("not a grid"))?
                                .confined(axis, positions),
                        )
                    }
                };
                scan.source = provider_as_source(confined);
            }
            Self::Partition { number, of } => {
                let schema = table.schema();
                let read = move |mut state: SessionState| {
                    let table = table.clone();
                    state.config_mut().options_mut().execution.target_partitions = of;
                    let batches = async move {
                        let plan =
                            scan_in_independent_partitions(table.as_ref(), &state, None, &[], None)
                                .await?;

                        plan.execute(number, state.task_ctx())
                    };
                    batches.try_flatten_stream().boxed()
                };
                scan.source = provider_as_source(Arc::new(ComputedTable::streaming(schema, read)));
            }
        }
        Ok(scan)
    }
}

impl PartitionedTask {
    pub fn new(
        state: &SessionState,
        task: Task,
        arguments: impl Serialize,
        inputs: &[&LogicalPlan],
        parts: Vec<Portion>,
        schema: SchemaRef,
    ) -> Result<Self> {
        let arguments =
            serde_json::to_value(arguments).map_err(|error| internal_datafusion_err!("{error}"))?;
        let inputs = inputs.iter().map(|plan| state.optimize(plan)).collect::<Result<_>>()?;
        Ok(Self { task, arguments, inputs, rows: parts.len(), portions: parts, schema })
    }

    pub fn into_plan(self) -> Result<LogicalPlan> {
        super::tables::unnamed::scan("shares", Arc::new(self))?.build()
    }

    /// Runs the task, and streams the rows of one partition after another's.
    pub async fn run(self, state: &SessionState) -> Result<Batches> {
        let plan = state.query_planner().create_physical_plan(&self.into_plan()?, state).await?;
        Ok(execute_in_order(plan, state.task_ctx())?.boxed())
    }
}

impl PartitionedTask {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut state = state_of(session)?.clone();
        let options = state.config_mut().options_mut();
        options.execution.target_partitions = 1;
        options.extensions.insert(Settings { on_cluster: false, ..Settings::of(options) });
        // The inputs are optimised again, and a new `__common_expr_1` would be mistaken for theirs.
        state.execution_props().alias_generator.update_min_id(1 << 30);
        let projection =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let (ranges, statistics) = (
            partitioned::one_part_each(self.portions.len()),
            partitioned::estimated_statistics(&schema, Some(self.rows)),
        );
        let scan = TaskScan { shares: self.clone(), state, projection, schema };
        Ok(partitioned::plan(session, Arc::new(scan), ranges, Some(statistics), Vec::new()))
    }
}

impl TableProvider for PartitionedTask {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    scan_by_plan_scan!(PartitionedTask);
}

#[derive(Debug)]
struct TaskScan {
    shares: PartitionedTask,
    state: SessionState,
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl TaskScan {
    async fn run_partition(self: Arc<Self>, number: usize) -> Result<Batches> {
        let (mut inputs, arguments) = (self.shares.inputs.clone(), self.shares.arguments.clone());
        inputs[0] = self.shares.portions[number].restrict_plan(inputs[0].clone())?;
        let batches = (self.shares.task.run)(TaskInput {
            state: self.state.clone(),
            inputs,
            number,
            arguments,
        });
        let named = move |batch: Result<RecordBatch>| {
            let unprojected =
                RecordBatch::try_new(self.shares.schema.clone(), batch?.columns().to_vec())?;
            Ok(unprojected.project(&self.projection)?)
        };
        Ok(batches.await?.map(named).boxed())
    }
}

impl PartitionedScan for TaskScan {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn format(&self) -> &'static str {
        "shares"
    }

    fn details(&self) -> Vec<String> {
        let input = self.shares.inputs[0].display_indent().to_string();
        let input = input.lines().map(str::trim).collect::<Vec<_>>().join(" < ");
        vec![format!("task={}", self.shares.task.name), format!("input={input}")]
    }

    fn read(self: Arc<Self>, parts: Range<usize>, _: Arc<dyn Meter>) -> Result<Batches> {
        Ok(stream::iter(parts)
            .then(move |number| self.clone().run_partition(number))
            .try_flatten()
            .boxed())
    }
}
