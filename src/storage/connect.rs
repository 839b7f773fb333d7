//! Finds the object store of a URL in the session's registry, or sets one up from the environment.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::Result;
use md5::{Digest, Md5};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::memory::InMemory;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};
use url::Url;

use super::remote::RemoteStore;
use super::transport::Connector;
use super::{Storage, redact};
use crate::errors::problem;

/// A cloud's environment variables: those that hold or lead to credentials, and those that ask for unsigned
/// requests.
struct Cloud {
    credentials: &'static [&'static str],
    unsigned: &'static [&'static str],
}

const AWS: Cloud = Cloud {
    credentials: &[
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
        "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    ],
    unsigned: &["AWS_SKIP_SIGNATURE", "AWS_NO_SIGN_REQUEST"],
};
const GOOGLE: Cloud = Cloud {
    credentials: &[
        "GOOGLE_APPLICATION_CREDENTIALS",
        "GOOGLE_SERVICE_ACCOUNT",
        "GOOGLE_SERVICE_ACCOUNT_PATH",
        "GOOGLE_SERVICE_ACCOUNT_KEY",
    ],
    unsigned: &["GOOGLE_SKIP_SIGNATURE"],
};
const AZURE: Cloud = Cloud {
    credentials: &[
        "AZURE_STORAGE_ACCOUNT_KEY",
        "AZURE_STORAGE_ACCESS_KEY",
        "AZURE_STORAGE_MASTER_KEY",
        "AZURE_STORAGE_SAS_KEY",
        "AZURE_STORAGE_SAS_TOKEN",
        "AZURE_STORAGE_TOKEN",
        "AZURE_STORAGE_CLIENT_ID",
        "AZURE_STORAGE_USE_EMULATOR",
        "AZURE_CLIENT_ID",
        "AZURE_USE_AZURE_CLI",
        "AZURE_FABRIC_SESSION_TOKEN",
    ],
    unsigned: &["AZURE_SKIP_SIGNATURE"],
};

impl Cloud {
    /// Whether to send unsigned requests. Without credentials the clients would wait for a cloud's metadata
    /// service, which most machines do not have; so that service has to be asked for.
    fn is_anonymous(&self, option: Option<bool>) -> bool {
        let value = |name: &&str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let is_yes =
            |text: String| ["true", "1", "yes", "on"].contains(&text.to_lowercase().as_str());
        option
            .or_else(|| self.unsigned.iter().find_map(value).map(is_yes))
            .unwrap_or_else(|| self.credentials.iter().find_map(value).is_none())
    }
}

impl Storage {
    pub(super) fn connect(&self, url: &Url) -> Result<Arc<RemoteStore>> {
        // A store with credentials or settings of its own must not serve other URLs of its host.
        let is_private = url.query().is_some()
            || !url.username().is_empty()
            || url.password().is_some()
            || (self.anonymous.is_some() && url.scheme() != "memory");
        let registry = &self.runtime.object_store_registry;
        let store = match registry.get_store(url).ok().filter(|_| !is_private) {
            Some(store) => store,
            None => {
                let store =
                    self.build(url).map_err(|e| problem(redact(url.as_str()), redact(&e)))?;
                if !is_private {
                    registry.register_store(url, store.clone());
                }
                store
            }
        };
        let denied_hint = match url.scheme() {
            "http" | "https" => "",
            _ => {
                " Check the credentials in the environment; `anonymous => true` sends none, \
                  and `anonymous => false` asks for the machine's own role"
            }
        };
        let origin = redact(&url[..url::Position::BeforePath]);
        let disk = (url.scheme() != "memory").then(|| self.disk_cache.clone());
        Ok(Arc::new(RemoteStore {
            store,
            origin,
            credentials_digest: credentials_digest(url),
            is_forbidden_absent: false,
            disk_cache: disk,
            denied_hint,
            is_shared: url.scheme() != "memory" && redact(url.as_str()) == url.as_str(),
            anonymous: self.anonymous,
        }))
    }

    fn build(&self, url: &Url) -> Result<Arc<dyn ObjectStore>, String> {
        if url.scheme() == "memory" {
            return Ok(Arc::new(InMemory::new()));
        }
        let connector = Connector {
            runtime: self.background.handle().map_err(|error| error.to_string())?,
            may_refuse_head: url.scheme().starts_with("http"),
        };
        let retry = RetryConfig {
            backoff: BackoffConfig { max_backoff: Duration::from_secs(2), ..Default::default() },
            // Only the timeout ends the attempts.
            max_retries: 1000,
            retry_timeout: Duration::from_secs(20),
        };
        let mut root = url.clone();
        root.set_path("");
        macro_rules! finish {
            ($builder:expr) => {
                $builder
                    .with_url(root)
                    .with_retry(retry)
                    .with_http_connector(connector)
                    .build()
                    .map(|store| Arc::new(store) as Arc<dyn ObjectStore>)
                    .map_err(|error| error.to_string())
            };
        }
        match url.scheme() {
            "http" | "https" => {
                finish!(HttpBuilder::new().with_config(ClientConfigKey::AllowHttp, "true"))
            }
            "s3" | "s3a" => {
                let builder = AmazonS3Builder::from_env()
                    .with_skip_signature(AWS.is_anonymous(self.anonymous));
                let endpoints = [AmazonS3ConfigKey::Endpoint, AmazonS3ConfigKey::S3Endpoint];
                let is_plain =
                    endpoints.iter().any(|key| is_plain_http(builder.get_config_value(key)));
                finish!(if is_plain { builder.with_allow_http(true) } else { builder })
            }
            "gs" | "gcs" => {
                let _ = root.set_scheme("gs");
                let anonymous = GOOGLE.is_anonymous(self.anonymous);
                finish!(GoogleCloudStorageBuilder::from_env().with_skip_signature(anonymous))
            }
            "az" | "azure" | "abfs" | "abfss" | "adl" => {
                let anonymous = AZURE.is_anonymous(self.anonymous);
                let builder = MicrosoftAzureBuilder::from_env().with_skip_signature(anonymous);
                let is_plain = is_plain_http(builder.get_config_value(&AzureConfigKey::Endpoint));
                finish!(if is_plain { builder.with_allow_http(true) } else { builder })
            }
            other => Err(format!(
                "no object store is registered for '{other}://'. Built in: file, memory, http, https, s3, gs, az, abfs"
            )),
        }
    }
}

/// A digest of the URL's user, password and query, which may change a server's answers but must stay secret.
fn credentials_digest(url: &Url) -> String {
    match (url.username(), url.password().unwrap_or_default(), url.query().unwrap_or_default()) {
        ("", "", "") => String::new(),
        (user, password, query) => {
            format!(" {:x}", Md5::digest(format!("{user}:{password}?{query}")))
        }
    }
}

/// Whether an endpoint is `http://`. Whoever configures one means to allow plain HTTP.
fn is_plain_http(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))
}
