//! Runs an executor.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::RuntimeProducer;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::BallistaCodec;
use ballista_core::serde::protobuf::executor_grpc_server::ExecutorGrpcServer;
use ballista_core::serde::protobuf::executor_status::Status;
use ballista_core::serde::protobuf::{
    ExecutorRegistration, ExecutorStatus, ExecutorStoppedParams, HeartBeatParams,
};
use ballista_executor::execution_engine::DefaultExecutionEngine;
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor::Executor as TaskRunner;
use ballista_executor::executor_process::{ExecutorProcessConfig, structure_executor_metadata};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use ballista_executor::runtime_cache::{DefaultSessionRuntimeCache, MemoryPoolPolicy};
use ballista_executor::terminate::sig_term;
use datafusion::common::Result;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tonic::service::Routes;

use super::connections::Connections;
use super::pace::Pace;
use super::task_control::TaskControl;
use super::{Listen, MESSAGE_BYTES};
use crate::cluster::Codecs;
use crate::cluster::key::ClusterKey;
use crate::cluster::scheduler_link::{Client, SchedulerLink};
use crate::errors::problem;

/// How long an executor waits for a scheduler that is not there: at its start, and when it has lost it.
const PATIENCE: Duration = Duration::from_secs(4);

const HEARTBEAT: Duration = Duration::from_secs(1);

/// The caches of so many clients' sessions are kept.
const SESSIONS: usize = 16;

pub(crate) struct Executor {
    pub listen: Listen,
    /// The scheduler's `HOST:PORT`.
    pub scheduler: String,
    pub task_port: u16,
    pub slots: Option<usize>,
    pub work_dir: Option<PathBuf>,
    pub memory: Option<usize>,
}

impl Executor {
    /// Serves until a signal comes or the scheduler goes. `ready` gets its address once it has joined.
    pub async fn run(self, ready: impl FnOnce(&str)) -> Result<()> {
        let (link, key) = self.wait_for_scheduler().await?;
        let parent = self.work_dir.clone().unwrap_or_else(std::env::temp_dir);
        let folder = tempfile::Builder::new().prefix("latticeql-executor-").tempdir_in(&parent);
        let folder = folder.map_err(|error| problem(parent.display(), error))?;
        let (results, tasks) =
            (self.listen.bind(self.listen.port)?, self.listen.bind(self.task_port)?);
        let address = format!("{}:{}", self.listen.host(), results.number);

        let (pace, stop) = (Arc::new(Pace::default()), Arc::new(Notify::new()));
        let registration = self.registration(results.number, tasks.number);
        let runner =
            Arc::new(self.task_runner(registration.clone(), folder.path(), &key, pace.clone()));
        let flight = FlightServiceServer::new(BallistaFlightService::new(runner.work_dir.clone()))
            .max_decoding_message_size(MESSAGE_BYTES as usize)
            .max_encoding_message_size(MESSAGE_BYTES as usize);
        let control =
            ExecutorGrpcServer::new(TaskControl { executor: runner.clone(), stop: stop.clone() });

        let (client, health) = (link.client().await?, ExecutorHealth::new());
        let membership = async {
            while !health.is_ready() {
                sleep(Duration::from_millis(10)).await;
            }
            ready(&address);
            send_heartbeats(&link, client.clone(), &registration).await
        };
        let ended = tokio::select! {
            ended = results.serve(Routes::new(flight), &key) => ended,
            ended = tasks.serve(Routes::new(control), &key) => ended,
            ended = work(client.clone(), runner, pace, health.clone()) => ended,
            ended = membership => ended,
            () = stop.notified() => Ok(()),
            _ = tokio::signal::ctrl_c() => Ok(()),
            _ = sig_term() => Ok(()),
        };
        let farewell = ExecutorStoppedParams {
            executor_id: registration.id,
            reason: "it has ended".to_owned(),
        };
        let _ = timeout(HEARTBEAT, client.clone().executor_stopped(farewell)).await;
        ended
    }

    /// A scheduler that is started at the same time may not have made the key yet.
    async fn wait_for_scheduler(&self) -> Result<(SchedulerLink, ClusterKey)> {
        let start = Instant::now();
        loop {
            match SchedulerLink::open_with_key(&self.scheduler).await {
                Err(_) if start.elapsed() < PATIENCE => sleep(Duration::from_millis(200)).await,
                outcome => return outcome,
            }
        }
    }

    fn slots(&self) -> usize {
        self.slots.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from))
    }

    fn registration(&self, port: u16, grpc_port: u16) -> ExecutorRegistration {
        let external_host = Some(self.listen.host());
        let config = ExecutorProcessConfig { external_host, port, grpc_port, ..Default::default() };
        structure_executor_metadata(&Arc::new(config), self.slots() as u32)
    }

    fn task_runner(
        &self,
        registration: ExecutorRegistration,
        folder: &Path,
        key: &ClusterKey,
        pace: Arc<Pace>,
    ) -> TaskRunner {
        let spills = folder.to_owned();
        let runtime: RuntimeProducer =
            Arc::new(move |_| RuntimeEnvBuilder::new().with_temp_file_path(&spills).build_arc());
        let slot_bytes = self.memory.unwrap_or_else(default_memory) / self.slots();
        let with_pool: MemoryPoolPolicy = Arc::new(move |runtime, _, slots| {
            let pool = FairSpillPool::new(slot_bytes.saturating_mul(slots.max(1) as usize));
            RuntimeEnvBuilder::from_runtime_env(&runtime)
                .with_memory_pool(Arc::new(pool))
                .build_arc()
        });
        let sessions = DefaultSessionRuntimeCache::new(runtime.clone(), with_pool, SESSIONS);
        let config = SessionConfig::new_with_ballista()
            .with_ballista_override_create_grpc_client_endpoint(key.secure_endpoints());
        TaskRunner::new(
            registration,
            &folder.display().to_string(),
            runtime,
            Arc::new(move || config.clone()),
            Arc::default(),
            pace,
            self.slots(),
            Arc::new(DefaultExecutionEngine::with_client_pool(Arc::new(Connections::default()))),
        )
        .with_session_runtime_cache(Some(Arc::new(sessions)))
    }
}

/// 70% of the machine's memory, or of its container's. There is no limit if the system does not tell.
fn default_memory() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    match system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory) {
        0 => usize::MAX,
        total => total as usize / 10 * 7,
    }
}

/// Asks for tasks and runs them.
async fn work(
    client: Client,
    runner: Arc<TaskRunner>,
    pace: Arc<Pace>,
    health: ExecutorHealth,
) -> Result<()> {
    let codecs = Codecs::new();
    let codec = BallistaCodec::<LogicalPlanNode, PhysicalPlanNode>::new(
        codecs.logical(),
        codecs.physical(),
    );
    let ask_now = Some(pace.ask_now.clone());
    tokio::spawn(pace.keep());
    // A task of its own, since decoding a plan blocks, and the heartbeats must go on.
    let ended = tokio::spawn(poll_loop(client, runner, codec, ask_now, None, health)).await;
    let stopped = |cause: String| problem("the executor has stopped", cause);
    ended.map_err(|panic| stopped(panic.to_string()))?.map_err(|error| stopped(error.to_string()))
}

/// Tells the scheduler that a busy executor is alive. It returns when the scheduler is lost.
async fn send_heartbeats(
    link: &SchedulerLink,
    mut client: Client,
    registration: &ExecutorRegistration,
) -> Result<()> {
    let mut last_heard = Instant::now();
    loop {
        sleep(HEARTBEAT).await;
        let heartbeat = HeartBeatParams {
            executor_id: registration.id.clone(),
            metrics: Vec::new(),
            status: Some(ExecutorStatus { status: Some(Status::Active(String::new())) }),
            metadata: Some(registration.clone()),
        };
        match link.call(client.heart_beat_from_executor(heartbeat)).await {
            Ok(_) => last_heard = Instant::now(),
            Err(error) if last_heard.elapsed() > PATIENCE => return Err(error),
            Err(_) => {}
        }
    }
}
