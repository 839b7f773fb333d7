//! The connection to a scheduler. Every call has a deadline, so that a lost one is an error and no hang.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::extension::{BallistaGrpcMetadataInterceptor, SessionConfigExt};
use ballista_core::serde::protobuf::GetJobStatusParams;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use datafusion::common::Result;
use datafusion::error::DataFusionError;
use datafusion::prelude::SessionConfig;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};

use crate::errors::problem;
use crate::storage::{BackgroundRuntime, redact, scheduler_address};

const CONNECT_TIME: Duration = Duration::from_secs(4);

/// The deadline of a call. A scheduler that is busy planning may answer late.
const CALL_TIME: Duration = Duration::from_secs(20);

pub(super) type Client =
    SchedulerGrpcClient<InterceptedService<Channel, BallistaGrpcMetadataInterceptor>>;

#[derive(Debug)]
pub(super) struct SchedulerLink {
    /// The scheduler's `HOST:PORT`.
    address: String,
    /// Holds the application's TLS and headers, if it has any.
    pub config: SessionConfig,
    pub background: Arc<BackgroundRuntime>,
}

impl Display for SchedulerLink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&redact(&format!("df://{}", self.address)))
    }
}

impl SchedulerLink {
    /// Connects, and fails unless a scheduler answers.
    pub async fn open(
        url: &str,
        config: SessionConfig,
        background: Arc<BackgroundRuntime>,
    ) -> Result<Self> {
        let address = scheduler_address(url).map_err(|cause| problem("cluster", cause))?;
        let link = Self { address, config, background };
        let greeting = async {
            link.call(link.client().await?.get_job_status(GetJobStatusParams::default())).await
        };
        timeout(CONNECT_TIME, greeting).await.map_err(|_| link.lost("no answer"))??;
        Ok(link)
    }

    fn lost(&self, cause: impl Display) -> DataFusionError {
        problem(format!("cannot reach the scheduler at {self}"), cause)
    }

    pub async fn client(&self) -> Result<Client> {
        let scheme = if self.config.ballista_use_tls() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.address));
        let mut endpoint = endpoint
            .map_err(|_| self.lost("expected df://HOST:PORT"))?
            .connect_timeout(CONNECT_TIME);
        if let Some(provider) = self.config.ballista_override_create_grpc_client_endpoint() {
            endpoint = provider.configure_endpoint(endpoint).map_err(|error| self.lost(error))?;
        }
        let channel = endpoint.connect().await.map_err(|error| self.lost(root_cause(&error)))?;
        let client = SchedulerGrpcClient::with_interceptor(
            channel,
            self.config.ballista_grpc_interceptor().as_ref().clone(),
        );
        Ok(client.max_decoding_message_size(usize::MAX))
    }

    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    ) -> Result<T> {
        match timeout(CALL_TIME, call).await.map_err(|_| self.lost("no answer"))? {
            Ok(response) => Ok(response.into_inner()),
            Err(status) if std::error::Error::source(&status).is_some() => {
                Err(self.lost(root_cause(&status)))
            }
            Err(status) if status.code() == tonic::Code::Unimplemented => {
                Err(self.lost("another kind of server answers there"))
            }
            Err(status) => {
                Err(problem(format!("the scheduler at {self} refuses"), status.message()))
            }
        }
    }

    /// Whether the scheduler says that it has too few executors. Only its health check tells.
    pub async fn lacks_executors(&self) -> bool {
        let ask = async {
            let mut stream = tokio::net::TcpStream::connect(&self.address).await?;
            stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").await?;
            let mut start = [0; 12];
            stream.read_exact(&mut start).await.map(|_| start.ends_with(b" 503"))
        };
        matches!(timeout(CONNECT_TIME, ask).await, Ok(Ok(true)))
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
