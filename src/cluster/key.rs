//! The user's cluster key. Each end of a connection proves by TLS that it holds the key.
//!
//! The file holds only the private key of a certificate authority. Every process derives that authority from
//! it, and issues itself a certificate for the one name that all of them go by.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ballista_core::extension::EndpointOverrideFn;
use datafusion::common::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use crate::errors::problem;

const VARIABLE: &str = "LATTICEQL_CLUSTER_KEY";
const PEER_NAME: &str = "latticeql";

#[derive(Clone)]
pub(super) struct ClusterKey {
    authority: Certificate,
    identity: Identity,
}

impl ClusterKey {
    pub fn path() -> Result<PathBuf> {
        let named = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
        named.or_else(|| Some(std::env::home_dir()?.join(".latticeql/cluster.key"))).ok_or_else(
            || problem("there is no home folder for the cluster key", format!("set {VARIABLE}")),
        )
    }

    pub fn load() -> Result<Self> {
        let path = Self::path()?;
        let key = read_private(&path).and_then(|text| {
            let key = KeyPair::from_pem(&text).and_then(Self::derive);
            key.map_err(|_| io::Error::other("this file holds no key"))
        });
        key.map_err(|error| problem(format!("the cluster key {}", path.display()), error))
    }

    /// A key that nobody else has. It tells a server that wants a key from one that is not there.
    pub fn throwaway() -> Result<Self> {
        KeyPair::generate()
            .and_then(Self::derive)
            .map_err(|error| problem("cannot make a key", error))
    }

    fn derive(key: KeyPair) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority = CertifiedIssuer::self_signed(authority, key)?;
        let process_key = KeyPair::generate()?;
        let certificate =
            CertificateParams::new([PEER_NAME.to_owned()])?.signed_by(&process_key, &authority)?;
        Ok(Self {
            authority: Certificate::from_pem(authority.pem()),
            identity: Identity::from_pem(certificate.pem(), process_key.serialize_pem()),
        })
    }

    /// What makes Ballista's connections use the key. It asks for some of them as `http` whatever its settings.
    pub fn secure_endpoints(&self) -> EndpointOverrideFn {
        let tls = ClientTlsConfig::new()
            .domain_name(PEER_NAME)
            .ca_certificate(self.authority.clone())
            .identity(self.identity.clone());
        Arc::new(move |plain| {
            let address = plain.uri().authority().ok_or("the address has no host")?;
            let mut endpoint = Endpoint::from_shared(format!("https://{address}"))?
                .tcp_keepalive(plain.get_tcp_keepalive())
                .http2_adaptive_window(true);
            if let Some(timeout) = plain.get_connect_timeout() {
                endpoint = endpoint.connect_timeout(timeout);
            }
            Ok(endpoint.tls_config(tls.clone())?)
        })
    }
}

#[cfg(feature = "cli")]
impl ClusterKey {
    pub fn load_or_create() -> Result<Self> {
        let path = Self::path()?;
        if !path.exists() {
            create(&path).map_err(|error| {
                problem(format!("cannot make the cluster key {}", path.display()), error)
            })?;
        }
        Self::load()
    }

    /// The settings of a server that accepts only holders of the key.
    pub fn server_tls(&self) -> tonic::transport::ServerTlsConfig {
        tonic::transport::ServerTlsConfig::new()
            .identity(self.identity.clone())
            .client_ca_root(self.authority.clone())
    }
}

fn read_private(path: &Path) -> io::Result<String> {
    let file = std::fs::File::open(path)?;
    if file.metadata()?.permissions().mode() & 0o077 != 0 {
        return Err(io::Error::other("others have access to this file. Run chmod 600 on it"));
    }
    io::read_to_string(file)
}

/// Of several processes that start together, the first one's key stands.
#[cfg(feature = "cli")]
fn create(path: &Path) -> io::Result<()> {
    use std::io::Write;
    use std::os::unix::fs::DirBuilderExt;

    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // A temporary file is its owner's alone from the start.
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(KeyPair::generate().map_err(io::Error::other)?.serialize_pem().as_bytes())?;
    file.as_file().sync_all()?;
    match file.persist_noclobber(&path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => Ok(()),
    }
}
