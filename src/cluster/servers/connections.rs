//! Keeps an executor's connections to the other executors. A stage fetches one piece for each pair of partitions, and
//! a new TLS handshake would take longer than a small piece does.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::client::BallistaClient;
use ballista_core::client_pool::{BallistaClientPool, PooledClient};
use ballista_core::error::Result;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::utils::GrpcClientConfig;
use parking_lot::Mutex;

/// A connection that has been idle for longer is closed before the next fetch, since its peer may have gone.
const MAX_IDLE: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Peer {
    host: String,
    port: u16,
    config: GrpcClientConfig,
}

/// Each peer's idle connections, with the times of their last use.
type Idle = HashMap<Peer, Vec<(Instant, BallistaClient)>>;

/// Ballista has such a pool too, but only within its own start-up code.
#[derive(Default)]
pub(super) struct Connections(Arc<Mutex<Idle>>);

impl fmt::Debug for Connections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connections").finish_non_exhaustive()
    }
}

impl Peer {
    async fn connect(
        &self,
        endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<BallistaClient> {
        let Self { host, port, config } = self;
        BallistaClient::try_new(
            host,
            *port,
            config.max_message_size,
            config.use_tls,
            endpoint,
            config.io_retries_times,
            config.io_retry_wait_time_ms,
            config.initial_connection_window_size,
            config.initial_stream_window_size,
        )
        .await
    }
}

#[async_trait]
impl BallistaClientPool for Connections {
    async fn acquire(
        &self,
        host: &str,
        port: u16,
        config: &GrpcClientConfig,
        endpoint: Option<Arc<BallistaConfigGrpcEndpoint>>,
    ) -> Result<PooledClient> {
        self.evict_idle().await;
        let (peer, idle) =
            (Peer { host: host.to_owned(), port, config: config.clone() }, self.0.clone());
        let kept = idle.lock().get_mut(&peer).and_then(Vec::pop);
        let connection = match kept {
            Some((_, connection)) => connection,
            None => peer.connect(endpoint).await?,
        };
        let keep = move |used| idle.lock().entry(peer).or_default().push((Instant::now(), used));
        Ok(PooledClient::new(connection, Box::new(keep)))
    }

    async fn evict_idle(&self) {
        self.0.lock().retain(|_, connections| {
            connections.retain(|(last_use, _)| last_use.elapsed() < MAX_IDLE);
            !connections.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_connection_is_used_again_unless_it_has_failed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, config) = (listener.local_addr().unwrap().port(), GrpcClientConfig::default());
        let connections = Connections::default();
        for has_failed in [false, false, true, false, false] {
            let connection = connections.acquire("127.0.0.1", port, &config, None).await.unwrap();
            if has_failed {
                connection.discard();
            }
        }
        assert_eq!(listener.incoming().map_while(|accepted| accepted.ok()).count(), 2);
    }
}
