//! Decides which parts of a statement run on the cluster.
//!
//! Each largest part of the optimised plan that can be sent becomes a job, and the rest runs here.
//! Validation, analysis and exports plan their own queries through the same planner.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::extension::SessionConfigExt;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, exec_err};
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{
    FetchType, Limit, LogicalPlan, SkipType, TableScan, TableScanBuilder,
};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Codecs;
use super::describe::{
    TableDescription, check_faithful, describe, is_ours, nested_plans, tables_of, with_tables,
};
use super::job::Job;
use super::prebind::Prebinder;
use super::safety::{JoinDistribution, check_expressions, check_operators};
use super::scan::DescribedTable;
use super::scheduler_link::SchedulerLink;
use crate::errors::message;
use crate::query::bind::subqueries::with_values;
use crate::query::bind::view::only_table;
use crate::query::rules::rewrite::with_inputs;
use crate::query::settings::{InternalQuery, state_of};
use crate::query::{ComputedTable, GridTable};
use crate::warnings::warning;

#[derive(Debug)]
pub(super) struct ClusterPlanner {
    link: Arc<SchedulerLink>,
    codecs: Codecs,
}

/// What has become of a statement so far.
#[derive(Default)]
struct Outcome {
    jobs: usize,
    is_analysed: bool,
    /// Why a part of the work stays here.
    reason: Option<String>,
}

impl ClusterPlanner {
    pub fn new(link: SchedulerLink, codecs: Codecs) -> Self {
        Self { link: Arc::new(link), codecs }
    }

    /// The plan with a job in the place of each part that can be one.
    fn split<'a>(
        &'a self,
        plan: LogicalPlan,
        state: &'a SessionState,
        outcome: &'a mut Outcome,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        let splitting = async move {
            let tables = tables_of(&plan)?;
            for table in tables.iter().filter_map(|table| table.downcast_ref::<ComputedTable>()) {
                let inputs =
                    table.inputs().iter().map(tables_of).collect::<Result<Vec<_>>>()?.concat();
                let obstacle = inputs
                    .iter()
                    .filter(|table| reads_files(table.as_ref()))
                    .find_map(|table| self.check(table.as_ref(), state).err());
                outcome.reason = outcome.reason.take().or(obstacle.map(|error| message(&error)));
            }
            if !tables.iter().any(|table| reads_files(table.as_ref())) {
                return Ok(plan);
            }
            // Only now does a table that follows its files know what they are.
            for table in tables.iter().filter_map(|table| table.downcast_ref::<GridTable>()) {
                table.current(state.execution_props().query_execution_start_time).await?;
            }
            if let LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) = &plan
                && takes_first_rows(&plan)?
            {
                let input = self.split(plan.inputs()[0].clone(), state, outcome).await?;
                return with_inputs(plan, vec![input]);
            }
            // Ballista would take the first rows of whichever partitions end first.
            let (sent, rows) = match &plan {
                LogicalPlan::Limit(limit) if let Some(rows) = first_rows(limit)? => {
                    (limit.input.as_ref(), Some(rows))
                }
                _ => (&plan, None),
            };
            let job = match self.described(sent, tables, state) {
                Ok(described) => self.job(&described, rows, state, outcome.is_analysed).await?,
                Err(obstacle) => Err(obstacle),
            };
            let obstacle = match job {
                Ok(job) => {
                    outcome.jobs += 1;
                    let scan = in_place_of(sent, job)?;
                    return if rows.is_some() { with_inputs(plan, vec![scan]) } else { Ok(scan) };
                }
                Err(obstacle) => obstacle,
            };
            outcome.reason.get_or_insert_with(|| message(&obstacle));
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.split(input.clone(), state, outcome).await?);
            }
            with_inputs(plan, inputs)
        };
        splitting.boxed()
    }

    /// Fails, with the reason, unless executors can scan the table. Describes it if it is one of ours.
    fn check(
        &self,
        table: &dyn TableProvider,
        state: &SessionState,
    ) -> Result<Option<TableDescription>> {
        if let Some(listing) = table.downcast_ref::<ListingTable>() {
            let is_parquet = (listing.options().format.as_ref() as &dyn Any).is::<ParquetFormat>();
            return match is_parquet
                && listing.table_paths().iter().all(|url| url.scheme() == "file")
            {
                true => Ok(None),
                false => exec_err!(
                    "of DataFusion's own formats, executors read only Parquet on a file system"
                ),
            };
        }
        if !reads_files(table) {
            return exec_err!("one of its tables is held in memory");
        }
        for plan in nested_plans(table) {
            check_expressions(&plan, state.config_options())?;
            for table in tables_of(&plan)? {
                self.check(table.as_ref(), state)?;
            }
            check_faithful(&plan, &state.task_ctx(), &self.codecs)?;
        }
        describe(table, &self.codecs).map(Some)
    }

    fn described(
        &self,
        plan: &LogicalPlan,
        tables: Vec<Arc<dyn TableProvider>>,
        state: &SessionState,
    ) -> Result<LogicalPlan> {
        plan.exists(|plan| match plan {
            LogicalPlan::Copy(_) | LogicalPlan::Dml(_) => {
                exec_err!("{}", crate::export::LOCAL_WRITE)
            }
            LogicalPlan::RecursiveQuery(_) | LogicalPlan::Extension(_) => {
                exec_err!("Ballista cannot run {}", plan.display())
            }
            _ => Ok(false),
        })?;
        check_expressions(plan, state.config_options())?;
        let described = |provider: Arc<dyn TableProvider>| {
            Ok(match self.check(provider.as_ref(), state)? {
                Some(table) => {
                    Arc::new(DescribedTable::new(table, provider, self.codecs.clone())) as _
                }
                None => provider,
            })
        };
        with_tables(plan.clone(), tables.into_iter().map(described).collect::<Result<_>>()?)
    }

    /// Plans a job. The outer error is the statement's own. The inner one says why the plan cannot be a
    /// job.
    async fn job(
        &self,
        plan: &LogicalPlan,
        rows_each: Option<usize>,
        state: &SessionState,
        is_analysed: bool,
    ) -> Result<Result<Job>> {
        let mut state = state.clone();
        // A user may have turned these on again.
        super::disable_shared_state(state.config_mut().options_mut())?;
        // The scans drop their metadata.
        state.config_mut().options_mut().execution.skip_physical_aggregate_schema_check = true;
        for _attempt in 0..2 {
            let physical =
                DefaultPhysicalPlanner::default().create_physical_plan(plan, &state).await?;
            // The encoding holds a limit in 32 bits.
            let physical = match rows_each.filter(|rows| u32::try_from(*rows).is_ok()) {
                Some(rows) => Arc::new(LocalLimitExec::new(physical, rows)),
                None => physical,
            };
            match self.encode(&physical, &state) {
                Ok((bytes, Some(joins))) => {
                    let config = state
                        .config()
                        .clone()
                        .with_ballista_broadcast_join_threshold_bytes(joins.threshold());
                    return Ok(Ok(Job::new(
                        self.link.clone(),
                        physical,
                        bytes,
                        &config,
                        state.session_id(),
                        is_analysed,
                    )));
                }
                Ok((_, None)) => {}
                Err(obstacle) => return Ok(Err(obstacle)),
            }
            // Now with every join partitioned.
            let optimizer = &mut state.config_mut().options_mut().optimizer;
            optimizer.hash_join_single_partition_threshold = 0;
            optimizer.hash_join_single_partition_threshold_rows = 0;
        }
        Ok(exec_err!("Ballista cannot distribute one of its joins"))
    }

    /// Encodes a plan. Also returns the kind of its joins, as the scheduler will see them.
    fn encode(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        state: &SessionState,
    ) -> Result<(Vec<u8>, Option<JoinDistribution>)> {
        check_operators(plan)?;
        let codec = self.codecs.physical();
        let bytes = physical_plan_to_bytes_with_extension_codec(plan.clone(), codec.as_ref())?;
        let received = physical_plan_from_bytes_with_extension_codec(
            &bytes,
            &state.task_ctx(),
            codec.as_ref(),
        )?;
        if fingerprint(received.as_ref()) != fingerprint(plan.as_ref()) {
            return exec_err!("its plan cannot be sent unchanged");
        }
        Ok((bytes.into(), JoinDistribution::of(&received)?))
    }
}

/// What must survive the encoding: each operator with its limit and its partitions.
fn fingerprint(plan: &dyn ExecutionPlan) -> String {
    let inputs: Vec<_> = plan.children().iter().map(|input| fingerprint(input.as_ref())).collect();
    // Decoding a union may add projections.
    if plan.is::<ProjectionExec>() {
        return inputs.concat();
    }
    let partitions = plan.output_partitioning().partition_count();
    format!("{} {:?} {partitions} ({})", plan.name(), plan.fetch(), inputs.join(", "))
}

/// How many rows a limit needs, if it takes the first rows of a table in their stored order.
fn first_rows(limit: &Limit) -> Result<Option<usize>> {
    Ok(match (limit.get_skip_type()?, limit.get_fetch_type()?) {
        (SkipType::Literal(skip), FetchType::Literal(fetch))
            if only_table(&limit.input).is_some() =>
        {
            Some(fetch.unwrap_or(usize::MAX).saturating_add(skip))
        }
        _ => None,
    })
}

/// Whether a plan only passes on the rows of such a limit.
fn takes_first_rows(plan: &LogicalPlan) -> Result<bool> {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            takes_first_rows(plan.inputs()[0])
        }
        LogicalPlan::Limit(limit) => Ok(first_rows(limit)?.is_some()),
        _ => Ok(false),
    }
}

/// A scan of the job with the columns of a plan, two of which may differ only in their qualifiers.
fn in_place_of(plan: &LogicalPlan, job: Job) -> Result<LogicalPlan> {
    let job = job.with_metadata_of(plan.schema().as_arrow());
    let scan = TableScanBuilder::new("cluster", provider_as_source(Arc::new(job)))
        .with_projection(Some(Vec::new()))
        .build()?;
    Ok(LogicalPlan::TableScan(TableScan {
        projection: None,
        projected_schema: plan.schema().clone(),
        ..scan
    }))
}

fn reads_files(table: &dyn TableProvider) -> bool {
    table.is::<ListingTable>() || (is_ours(table) && !table.is::<ComputedTable>())
}

#[async_trait]
impl QueryPlanner for ClusterPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (mut state, mut outcome, mut plan) =
            (state_of(session)?.clone(), Outcome::default(), plan.clone());
        let is_within = state.config().get_extension::<InternalQuery>().is_some();
        state.config_mut().set_extension(Arc::new(InternalQuery));
        outcome.is_analysed = matches!(plan, LogicalPlan::Analyze(_));
        let runs = !matches!(plan, LogicalPlan::Explain(_));
        let statement = match &mut plan {
            LogicalPlan::Explain(explain) => Some(Arc::make_mut(&mut explain.plan))
                .filter(|_| explain.logical_optimization_succeeded),
            LogicalPlan::Analyze(analyze) => Some(Arc::make_mut(&mut analyze.input)),
            plan => Some(plan),
        };
        if let Some(statement) = statement {
            let plain = with_values(statement.clone(), &state, runs).await?;
            let can_send = |table: &dyn TableProvider| self.check(table, &state).is_ok();
            let plain = Prebinder { state: &state, can_send: &can_send }.prebind(plain).await?;
            *statement = self.split(plain, &state, &mut outcome).await?;
        }
        if let Some(reason) = outcome.reason.filter(|_| !is_within) {
            let what = if outcome.jobs > 0 { "a part of this statement" } else { "this statement" };
            warning!("{what} runs on this machine, not on the cluster: {reason}");
        }
        DefaultPhysicalPlanner::default().create_physical_plan(&plan, &state).await
    }
}
