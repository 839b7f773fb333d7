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
use tokio::time::timeout;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};

use super::key::ClusterKey;
use crate::errors::{message, problem};
use crate::storage::{BackgroundRuntime, redact, scheduler_address};
use crate::warnings::warning;

/// Where Ballista's scheduler says whether it has executors.
pub(super) const HEALTH_CHECK: &str = "/readyz";

/// How rustls words it when the other end holds another key.
const OTHER_KEY: &str = "invalid peer certificate";

const NO_ANSWER: &str = "no answer";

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
    /// Connects, and fails unless a scheduler answers: one with the user's key, or a host's that wants none.
    pub async fn open(
        url: &str,
        config: SessionConfig,
        background: Arc<BackgroundRuntime>,
    ) -> Result<Self> {
        let address = scheduler_address(url).map_err(|cause| problem("cluster", cause))?;
        let plain = Self { address, config, background };
        let has_own_security = plain.config.ballista_use_tls()
            || plain.config.ballista_override_create_grpc_client_endpoint().is_some();
        if has_own_security {
            return plain.greeted().await;
        }
        let key = ClusterKey::load();
        match plain.with_key(key.as_ref()).await {
            Ok(link) => Ok(link),
            Err(KeyFailure::Final(error)) => Err(error),
            Err(KeyFailure::NoTls(_)) => {
                let link = plain.greeted().await?;
                if key.is_ok() {
                    warning!(
                        "the scheduler at {link} does not use the cluster key, so anyone may be running it, and the traffic is not encrypted"
                    );
                }
                Ok(link)
            }
        }
    }

    /// Connects to a scheduler that has the user's key, and to no other.
    #[cfg(feature = "cli")]
    pub async fn open_with_key(address: &str) -> Result<(Self, ClusterKey)> {
        let (address, config) = (address.to_owned(), SessionConfig::new());
        let (plain, key) =
            (Self { address, config, background: Arc::default() }, ClusterKey::load());
        match plain.with_key(key.as_ref()).await {
            Ok(link) => Ok((link, key?)),
            Err(KeyFailure::Final(error) | KeyFailure::NoTls(error)) => Err(error),
        }
    }

    async fn with_key(
        &self,
        key: Result<&ClusterKey, &DataFusionError>,
    ) -> Result<Self, KeyFailure> {
        let tried = key.cloned().or_else(|_| ClusterKey::throwaway()).map_err(KeyFailure::Final)?;
        let config = self.config.clone();
        let config =
            config.with_ballista_override_create_grpc_client_endpoint(tried.secure_endpoints());
        let link =
            Self { address: self.address.clone(), config, background: self.background.clone() };
        link.greeted().await.map_err(|error| match message(&error) {
            text if text.contains(OTHER_KEY) => KeyFailure::Final(self.wants_key(key.err())),
            text if text.ends_with(NO_ANSWER) => KeyFailure::Final(error),
            _ => KeyFailure::NoTls(error),
        })
    }

    /// `unusable` is why the user's own key could not be loaded.
    fn wants_key(&self, unusable: Option<&DataFusionError>) -> DataFusionError {
        let path = ClusterKey::path().unwrap_or_default();
        let cause = unusable.map_or_else(|| format!("{} is another key", path.display()), message);
        problem(
            format!("the scheduler at {self} accepts only holders of its cluster key"),
            format!(
                "{cause}. Copy the key from the scheduler's machine, or name its file in LATTICEQL_CLUSTER_KEY"
            ),
        )
    }

    async fn greeted(self) -> Result<Self> {
        let greeting = async {
            self.call(self.client().await?.get_job_status(GetJobStatusParams::default())).await
        };
        timeout(CONNECT_TIME, greeting).await.map_err(|_| self.lost(NO_ANSWER))??;
        Ok(self)
    }

    fn lost(&self, cause: impl Display) -> DataFusionError {
        problem(format!("cannot reach the scheduler at {self}"), cause)
    }

    async fn channel(&self) -> Result<Channel> {
        let scheme = if self.config.ballista_use_tls() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{}", self.address));
        let mut endpoint = endpoint
            .map_err(|_| self.lost("expected df://HOST:PORT"))?
            .connect_timeout(CONNECT_TIME);
        if let Some(provider) = self.config.ballista_override_create_grpc_client_endpoint() {
            endpoint = provider.configure_endpoint(endpoint).map_err(|error| self.lost(error))?;
        }
        endpoint.connect().await.map_err(|error| self.lost(root_cause(&error)))
    }

    pub async fn client(&self) -> Result<Client> {
        let client = SchedulerGrpcClient::with_interceptor(
            self.channel().await?,
            self.config.ballista_grpc_interceptor().as_ref().clone(),
        );
        Ok(client.max_decoding_message_size(usize::MAX))
    }

    pub async fn call<T>(
        &self,
        call: impl Future<Output = Result<tonic::Response<T>, tonic::Status>>,
    ) -> Result<T> {
        match timeout(CALL_TIME, call).await.map_err(|_| self.lost(NO_ANSWER))? {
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
            let mut channel = self.channel().await.ok()?;
            std::future::poll_fn(|context| channel.poll_ready(context)).await.ok()?;
            let request = http::Request::get(HEALTH_CHECK).body(Body::empty()).ok()?;
            Some(channel.call(request).await.ok()?.status())
        };
        timeout(CONNECT_TIME, ask).await == Ok(Some(http::StatusCode::SERVICE_UNAVAILABLE))
    }
}

/// Why a connection with the cluster key has failed.
enum KeyFailure {
    /// No other kind of connection would succeed.
    Final(DataFusionError),
    /// The server, if there is one, does not speak TLS.
    NoTls(DataFusionError),
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
