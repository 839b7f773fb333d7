//! Ballista's scheduler and executor, with our codecs, as the command line starts them.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ballista_core::error::BallistaError;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion::common::Result;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::{TcpListener, TcpSocket};

use super::Codecs;
use super::scheduler_link::SchedulerLink;
use crate::errors::problem;

/// A client frees a job's results when it has read them. Those of a lost client go after this long.
const RESULT_SECONDS: u64 = 24 * 3600;

/// An executor that is started together with its scheduler waits this long for it.
const START_TIME: Duration = Duration::from_secs(4);

const MESSAGE_BYTES: u32 = 256 << 20;

pub(crate) struct Listen {
    pub bind_host: IpAddr,
    pub port: u16,
    pub external_host: Option<String>,
}

impl Listen {
    fn bind(&self, port: u16) -> Result<(TcpListener, u16)> {
        let address = SocketAddr::new(self.bind_host, port);
        let failed = |error| problem(format!("cannot listen on {address}"), error);
        let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() };
        let listener = socket.and_then(|socket| {
            // Connections inherit this. Without it, a reply of the scheduler may wait 40 ms for an ACK.
            socket.set_nodelay(true)?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(1024)
        });
        let listener = listener.map_err(failed)?;
        let port = listener.local_addr().map_err(failed)?.port();
        Ok((listener, port))
    }

    /// The bind address as it is written before `:PORT`.
    fn interface(&self) -> String {
        if self.bind_host.is_ipv6() {
            format!("[{}]", self.bind_host)
        } else {
            self.bind_host.to_string()
        }
    }

    /// The name by which others reach this machine.
    fn host(&self) -> Result<String> {
        match &self.external_host {
            Some(host) => Ok(host.clone()),
            None if !self.bind_host.is_unspecified() => Ok(self.interface()),
            None => std::fs::read_to_string("/proc/sys/kernel/hostname")
                .map(|name| name.trim().to_owned())
                .map_err(|_| {
                    problem("this machine's name is unknown", "give it with --external-host")
                }),
        }
    }
}

/// Runs a scheduler until the process ends. `ready` gets its address.
pub(crate) async fn scheduler(
    listen: Listen,
    executor_timeout: u64,
    ready: impl FnOnce(&str),
) -> Result<()> {
    let ((listener, port), host, codecs) =
        (listen.bind(listen.port)?, listen.host()?, Codecs::new());
    let config = SchedulerConfig {
        bind_host: listen.interface(),
        bind_port: port,
        external_host: host.clone(),
        override_logical_codec: Some(codecs.logical()),
        override_physical_codec: Some(codecs.physical()),
        executor_timeout_seconds: executor_timeout,
        expire_dead_executor_interval_seconds: 1,
        no_executors_grace_period_seconds: executor_timeout,
        finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
        finished_job_state_clean_up_interval_seconds: 300,
        grpc_server_max_decoding_message_size: MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MESSAGE_BYTES,
        grpc_client_max_message_size: MESSAGE_BYTES,
        ..SchedulerConfig::default()
    };
    let serve = async {
        let cluster = BallistaCluster::new_from_config(&config).await?;
        let server =
            create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, Arc::new(config))
                .await?;
        ready(&format!("{host}:{port}"));
        start_grpc_service_with_listener(listener, server).await
    };
    serve.await.map_err(|error: BallistaError| problem("the scheduler has stopped", error))
}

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
        let start = Instant::now();
        let greet = || SchedulerLink::open(&self.scheduler, SessionConfig::new(), Arc::default());
        while let Err(error) = greet().await {
            if start.elapsed() > START_TIME {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        // A folder of its own, since Ballista empties the one that it is given.
        let parent = self.work_dir.unwrap_or_else(std::env::temp_dir);
        let folder = tempfile::Builder::new().prefix("latticeql-executor-").tempdir_in(&parent);
        let folder = folder.map_err(|error| problem(parent.display(), error))?;
        let (scheduler_host, scheduler_port) = self.scheduler.rsplit_once(':').unwrap_or_default();
        let (listen, codecs) = (&self.listen, Codecs::new());
        // Ballista announces the ports that it is given, so free ones are found beforehand.
        let ((results, port), (tasks, grpc_port)) =
            (listen.bind(listen.port)?, listen.bind(self.task_port)?);
        let host = listen.host()?;
        let config = Arc::new(ExecutorProcessConfig {
            bind_host: listen.interface(),
            external_host: Some(host.clone()),
            port,
            grpc_port,
            scheduler_host: scheduler_host.to_owned(),
            scheduler_port: scheduler_port.parse().unwrap_or_default(),
            vcores: self.slots.unwrap_or(0),
            work_dir: Some(folder.path().display().to_string()),
            memory_pool_size: self.memory.map(|bytes| bytes as u64),
            executor_heartbeat_interval_seconds: 1,
            grpc_max_decoding_message_size: MESSAGE_BYTES,
            grpc_max_encoding_message_size: MESSAGE_BYTES,
            override_logical_codec: Some(codecs.logical()),
            override_physical_codec: Some(codecs.physical()),
            ..ExecutorProcessConfig::default()
        });
        let health = config.health.clone();
        let announce = async {
            while !health.is_ready() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            ready(&format!("{host}:{port}"));
            std::future::pending().await
        };
        drop((results, tasks));
        tokio::select! {
            ended = start_executor_process(config) => ended.map_err(|error| problem("the executor has stopped", error)),
            never = announce => never,
        }
    }
}
