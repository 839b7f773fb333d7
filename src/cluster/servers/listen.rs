//! Opens a server's ports. Every one of them asks for the cluster key.

use std::net::{IpAddr, SocketAddr};

use datafusion::common::Result;
use tokio::net::{TcpListener, TcpSocket};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

use crate::cluster::key::ClusterKey;
use crate::errors::problem;
use crate::storage::host_name;

pub(crate) struct Listen {
    pub bind_host: IpAddr,
    pub port: u16,
    pub external_host: Option<String>,
}

impl Listen {
    pub(super) fn bind(&self, port: u16) -> Result<Port> {
        let address = SocketAddr::new(self.bind_host, port);
        let failed = |error| problem(format!("cannot listen on {address}"), error);
        let socket = if address.is_ipv6() { TcpSocket::new_v6() } else { TcpSocket::new_v4() };
        let listener = socket.and_then(|socket| {
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(1024)
        });
        let listener = listener.map_err(failed)?;
        Ok(Port { number: listener.local_addr().map_err(failed)?.port(), listener })
    }

    /// The name by which others reach this machine, as it is written before `:PORT`.
    pub(super) fn host(&self) -> String {
        match (&self.external_host, self.bind_host) {
            (Some(host), _) => host.clone(),
            (None, address) if address.is_unspecified() => host_name(),
            (None, IpAddr::V6(address)) => format!("[{address}]"),
            (None, IpAddr::V4(address)) => address.to_string(),
        }
    }
}

pub(super) struct Port {
    pub number: u16,
    listener: TcpListener,
}

impl Port {
    pub async fn serve(self, routes: Routes, key: &ClusterKey) -> Result<()> {
        let failed = |error| problem(format!("cannot serve port {}", self.number), error);
        // Without this, a reply may wait 40 ms for an ACK.
        let connections = TcpIncoming::from(self.listener).with_nodelay(Some(true));
        let mut server = Server::builder().tls_config(key.server_tls()).map_err(failed)?;
        server.add_routes(routes).serve_with_incoming(connections).await.map_err(failed)
    }
}
