//! A job: a part of a statement that Ballista runs. It is submitted when its rows are first asked for, and
//! cancelled when they no longer are.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::extension::{SessionConfigExt, SessionConfigHelperExt};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::execute_query_result::Result as Submitted;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::operator_metric::Metric;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobMetricsParams,
    GetJobStatusParams, PartitionLocation,
};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, exec_datafusion_err, exec_err, internal_datafusion_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::{ExecutionPlan, displayable};
use datafusion::prelude::SessionConfig;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::time::timeout;

use super::scan::{batch_with_schema, with_metadata_of};
use super::scheduler_link::{Client, SchedulerLink};
use crate::errors::problem;
use crate::grid::{Counter, Meter};
use crate::query::scan::partitioned;
use crate::query::scan::partitioned::{Batches, PartitionedScan};
use crate::query::tables::scan_method::scan_by_plan_scan;

/// How long a job waits while the cluster has no executor.
const EXECUTOR_WAIT: Duration = Duration::from_secs(10);

/// How long an executor may be silent while it hands over a result.
const FETCH_TIME: Duration = Duration::from_secs(20);

/// How long a statement that is given up waits to tell the scheduler.
const RELEASE_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub(super) struct Job {
    link: Arc<SchedulerLink>,
    plan: Arc<dyn ExecutionPlan>,
    schema: SchemaRef,
    request: Arc<ExecuteQueryParams>,
    /// Whether to ask for the executors' counts afterwards.
    is_analysed: bool,
}

impl Job {
    pub fn new(
        link: Arc<SchedulerLink>,
        plan: Arc<dyn ExecutionPlan>,
        encoded: Vec<u8>,
        config: &SessionConfig,
        session_id: &str,
        is_analysed: bool,
    ) -> Self {
        let mut settings = config.to_key_value_pairs();
        // An application's own settings may hold credentials, and so may Parquet's keys.
        settings.retain(|pair| {
            ["datafusion.", "ballista."].iter().any(|prefix| pair.key.starts_with(prefix))
                && !pair.key.contains("crypto")
        });
        let (query, session_id) = (Some(Query::PhysicalPlan(encoded)), session_id.to_owned());
        let request =
            ExecuteQueryParams { query, settings, session_id, operation_id: String::new() };
        Self { link, schema: plan.schema(), plan, request: Arc::new(request), is_analysed }
    }

    pub fn with_metadata_of(self, schema: &Schema) -> Self {
        Self { schema: with_metadata_of(&self.schema, schema), ..self }
    }

    async fn run(self: Arc<Self>, meter: Arc<dyn Meter>) -> Result<Batches> {
        let mut running =
            RunningJob::submit(self.link.clone(), self.request.as_ref().clone()).await?;
        let mut locations = running.wait().await?;
        // The results come as their tasks have ended. In this order, a scan's rows are in storage order.
        locations.sort_by_key(|location| location.partition_id.as_ref().map(|id| id.partition_id));
        let executors: HashSet<_> = locations
            .iter()
            .filter_map(|location| Some(&location.executor_meta.as_ref()?.id))
            .collect();
        meter.add(Counter::Executors, executors.len());
        let sizes = locations.iter().filter_map(|location| location.partition_stats.as_ref());
        meter.add(Counter::ResultBytes, sizes.map(|size| size.num_bytes.max(0) as usize).sum());
        if self.is_analysed {
            running.report(meter.as_ref()).await?;
        }
        let rows = stream::iter(locations).then(move |location| self.clone().fetch(location));
        let end = stream::once(running.finish()).filter_map(|()| std::future::ready(None));
        Ok(rows.try_flatten().chain(end).boxed())
    }

    async fn fetch(self: Arc<Self>, location: PartitionLocation) -> Result<Batches> {
        let layout = location.layout();
        let both = location.executor_meta.zip(location.partition_id);
        let (executor, id) =
            both.ok_or_else(|| internal_datafusion_err!("a result has no place"))?;
        let name = format!("{}:{}", executor.host, executor.port);
        let lost = move |error: &dyn std::fmt::Display| {
            exec_datafusion_err!(
                "cannot fetch the result from the executor at {name}, which may be lost. Run the statement again ({error})"
            )
        };
        let config = &self.link.config;
        let (tls, endpoint) =
            (config.ballista_use_tls(), config.ballista_override_create_grpc_client_endpoint());
        let client = BallistaClient::try_new(
            &executor.host,
            executor.port as u16,
            usize::MAX,
            tls,
            endpoint,
            2,
            500,
            0,
            0,
        );
        let opening = async {
            client
                .await?
                .fetch_partition(&executor.id, &id.into(), location.file_id, layout, false)
                .await
        };
        let batches = timeout(FETCH_TIME, opening)
            .await
            .map_err(|error| lost(&error))?
            .map_err(|error| lost(&error))?;
        let schema = self.schema.clone();
        let next = move |mut batches: SendableRecordBatchStream| {
            let (schema, lost) = (schema.clone(), lost.clone());
            async move {
                let batch =
                    timeout(FETCH_TIME, batches.try_next()).await.map_err(|error| lost(&error))?;
                let Some(batch) = batch.map_err(|error| lost(&error))? else { return Ok(None) };
                Ok(Some((batch_with_schema(&schema, &batch)?, batches)))
            }
        };
        Ok(stream::try_unfold(batches, next).boxed())
    }
}

impl Job {
    async fn plan_scan(
        &self,
        session: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(partitioned::plan(
            session,
            Arc::new(self.clone()),
            partitioned::one_part_each(1),
            None,
            Vec::new(),
        ))
    }
}

impl TableProvider for Job {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    scan_by_plan_scan!(Job);
}

impl PartitionedScan for Job {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn format(&self) -> &'static str {
        "cluster"
    }

    fn details(&self) -> Vec<String> {
        let plan = displayable(self.plan.as_ref()).indent(false).to_string();
        let steps = plan.lines().map(|line| format!("\n    {line}")).collect::<String>();
        vec![format!("scheduler={}", self.link), format!("job={steps}")]
    }

    fn read(self: Arc<Self>, _: Range<usize>, meter: Arc<dyn Meter>) -> Result<Batches> {
        Ok(self.run(meter).try_flatten_stream().boxed())
    }
}

/// A job that the scheduler has accepted.
struct RunningJob {
    link: Arc<SchedulerLink>,
    client: Client,
    /// The job's id; empty once the cluster holds nothing more of the job.
    id: String,
    has_ended: bool,
}

impl RunningJob {
    async fn submit(link: Arc<SchedulerLink>, request: ExecuteQueryParams) -> Result<Self> {
        let (mut client, mut request) = (link.client().await?, tonic::Request::new(request));
        ballista_core::version::insert_version_header(request.metadata_mut());
        match link.call(client.execute_query(request)).await?.result {
            Some(Submitted::Success(job)) => {
                Ok(Self { link, client, id: job.job_id, has_ended: false })
            }
            refusal => Err(problem(
                format!("the scheduler at {link} refuses the plan"),
                failure_cause(&format!("{refusal:?}")),
            )),
        }
    }

    /// Waits for the job to end, and returns where its results are.
    async fn wait(&mut self) -> Result<Vec<PartitionLocation>> {
        let start = Instant::now();
        let (mut last_checked, mut last_had_executors) = (start, start);
        loop {
            let request = GetJobStatusParams { job_id: self.id.clone() };
            let status = self.link.call(self.client.get_job_status(request)).await?.status;
            match status.and_then(|status| status.status) {
                Some(Status::Successful(job)) => {
                    self.has_ended = true;
                    return Ok(job.partition_location);
                }
                Some(Status::Failed(job)) => {
                    self.id.clear();
                    return Err(DataFusionError::Execution(failure_cause(&job.error)));
                }
                None if start.elapsed() > EXECUTOR_WAIT => {
                    return exec_err!(
                        "the scheduler at {} has lost the job. Was it restarted?",
                        self.link
                    );
                }
                _ => {}
            }
            if last_checked.elapsed() > Duration::from_secs(1) {
                last_checked = Instant::now();
                if !self.link.lacks_executors().await {
                    last_had_executors = last_checked;
                } else if last_had_executors.elapsed() > EXECUTOR_WAIT {
                    return exec_err!(
                        "the scheduler at {} has no executors. Start some with: latticeql executor --scheduler HOST:PORT",
                        self.link
                    );
                }
            }
            tokio::time::sleep(
                (start.elapsed() / 30).clamp(Duration::from_millis(2), Duration::from_millis(200)),
            )
            .await;
        }
    }

    /// Adds to the meter what the executors have read, and what they have passed from stage to stage.
    async fn report(&mut self, meter: &dyn Meter) -> Result<()> {
        let request = GetJobMetricsParams { job_id: self.id.clone() };
        let stages = self.link.call(self.client.get_job_metrics(request)).await?.stages;
        for operator in stages.into_iter().flat_map(|stage| stage.operators) {
            let is_shuffle = operator.operator_type.contains("ShuffleWriter");
            for metric in operator.metrics.into_iter().filter_map(|metric| metric.metric) {
                match metric {
                    Metric::OutputRows(rows) if is_shuffle => {
                        meter.add(Counter::RowsShuffled, rows as usize)
                    }
                    Metric::Count(count) => {
                        let read = Counter::OF_READING
                            .into_iter()
                            .find(|counter| counter.name() == Some(&count.name));
                        read.into_iter()
                            .for_each(|counter| meter.add(counter, count.value as usize));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn finish(mut self) {
        let _ = release(&self.link, &mut self.client, std::mem::take(&mut self.id), true).await;
    }
}

/// Stops a job, or frees the disks that hold its results.
async fn release(
    link: &SchedulerLink,
    client: &mut Client,
    job_id: String,
    has_ended: bool,
) -> Result<()> {
    match has_ended {
        true => link
            .call(
                client.clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() }),
            )
            .await
            .map(drop),
        false => link.call(client.cancel_job(CancelJobParams { job_id })).await.map(drop),
    }
}

impl Drop for RunningJob {
    fn drop(&mut self) {
        if self.id.is_empty() {
            return;
        }
        // This blocks, since the process may be about to end; and the caller's runtime may have ended.
        let tell = async {
            release(&self.link, &mut self.link.client().await?, self.id.clone(), self.has_ended)
                .await
        };
        let _ =
            self.link.background.block_on(async { Ok(timeout(RELEASE_TIME, tell).await.is_ok()) });
    }
}

/// Extracts the cause of a failure. Ballista passes a task's error on in its `Debug` form, within texts of
/// its own.
fn failure_cause(text: &str) -> String {
    let marks =
        ["Execution(\"", "Plan(\"", "ResourcesExhausted(\"", "CastError(\"", "ComputeError(\""];
    let quoted = marks.iter().filter_map(|mark| Some(text.find(mark)? + mark.len() - 1)).min();
    let cause = quoted.and_then(|at| {
        serde_json::Deserializer::from_str(&text[at..]).into_iter::<String>().next()?.ok()
    });
    cause.unwrap_or_else(|| {
        let mut cause = text.rsplit("execution error: ").next().unwrap_or_default().trim();
        let wrappers = ["DataFusionError(", "Shared(", "External(", "ArrowError("];
        while let Some(inner) =
            wrappers.iter().find_map(|wrapper| cause.strip_prefix(wrapper)?.strip_suffix(')'))
        {
            cause = inner;
        }
        format!("the job failed on the cluster: {cause}")
    })
}
