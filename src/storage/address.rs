//! A serialisable form of a location, by which another machine of a cluster finds it.

use datafusion::common::Result;
use serde::{Deserialize, Serialize};

use super::location::Backend;
use super::{Location, Storage};

/// A location as text. It holds no credentials: each machine takes them from its environment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Address {
    /// The name as the user wrote it, for messages and the `file` column.
    pub name: String,
    /// An absolute path or a URL.
    location: String,
    anonymous: Option<bool>,
}

impl Location {
    /// The location's address, or `None` if it is in this process's memory or cannot be named without
    /// credentials.
    pub fn address(&self) -> Option<Address> {
        let (location, anonymous) = match &self.backend {
            Backend::Local(path) => (path.to_str()?.to_owned(), None),
            Backend::Remote(remote, _) if remote.is_shared => (self.name.clone(), remote.anonymous),
            _ => return None,
        };
        Some(Address { name: self.name.clone(), location, anonymous })
    }
}

impl Storage {
    pub fn locate_address(&self, address: &Address) -> Result<Location> {
        let storage = Self { anonymous: address.anonymous, ..self.clone() };
        Ok(Location { name: address.name.clone(), ..storage.locate(&address.location)? })
    }
}

/// Parses `HOST:PORT`, with or without `df://` before it.
#[cfg(any(feature = "cli", feature = "cluster"))]
pub(crate) fn scheduler_address(text: &str) -> Result<String, &'static str> {
    let address = text.strip_prefix("df://").unwrap_or(text).trim_end_matches('/');
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', '@', ' ']);
    let parts = address
        .rsplit_once(':')
        .filter(|(host, port)| is_host(host) && port.parse::<u16>().is_ok());
    parts.map(|_| address.to_owned()).ok_or("expected HOST:PORT or df://HOST:PORT")
}
