//! Runs a scheduler.

use std::sync::Arc;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::common::Result;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use http::StatusCode;
use tonic::service::Routes;

use super::{Listen, MESSAGE_BYTES};
use crate::cluster::Codecs;
use crate::cluster::key::ClusterKey;
use crate::cluster::scheduler_link::HEALTH_CHECK;
use crate::errors::problem;

/// A client frees a job's results when it has read them. Those of a lost client go after this long.
const RESULT_SECONDS: u64 = 24 * 3600;

/// Runs a scheduler until the process ends. `ready` gets its address.
pub(crate) async fn scheduler(
    listen: Listen,
    executor_timeout: u64,
    ready: impl FnOnce(&str),
) -> Result<()> {
    let key = ClusterKey::load_or_create()?;
    let (port, host, codecs) = (listen.bind(listen.port)?, listen.host(), Codecs::new());
    let config = SchedulerConfig {
        bind_port: port.number,
        external_host: host.clone(),
        scheduling_policy: TaskSchedulingPolicy::PullStaged,
        override_logical_codec: Some(codecs.logical()),
        override_physical_codec: Some(codecs.physical()),
        override_create_grpc_client_endpoint: Some(key.secure_endpoints()),
        executor_timeout_seconds: executor_timeout,
        expire_dead_executor_interval_seconds: 1,
        no_executors_grace_period_seconds: executor_timeout,
        finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
        finished_job_state_clean_up_interval_seconds: 300,
        grpc_client_max_message_size: MESSAGE_BYTES,
        ..SchedulerConfig::default()
    };
    let failed = |error| problem("cannot start the scheduler", error);
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(failed)?;
    let server = create_scheduler(cluster, Arc::new(config)).await.map_err(failed)?;
    ready(&format!("{host}:{}", port.number));
    port.serve(routes(server), &key).await
}

fn routes(server: SchedulerServer<LogicalPlanNode, PhysicalPlanNode>) -> Routes {
    let calls = SchedulerGrpcServer::new(server.clone())
        .max_encoding_message_size(MESSAGE_BYTES as usize)
        .max_decoding_message_size(MESSAGE_BYTES as usize);
    let health = move || {
        let has_executors = server.is_ready();
        std::future::ready(if has_executors {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        })
    };
    Routes::new(calls).into_axum_router().route(HEALTH_CHECK, axum::routing::get(health)).into()
}
