//! Tells from its first bytes how a correlator file stores its values.

use datafusion::common::Result;
use futures::{StreamExt, stream};

use super::parquet::is_parquet;
pub(super) use crate::formats::probe::Probe;
use crate::formats::text::is_text;
use crate::storage::{CONCURRENT_REQUESTS, Location};

/// How a file stores its values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Encoding {
    Binary,
    Text,
    Parquet,
}

impl Encoding {
    pub fn name(self) -> &'static str {
        match self {
            Self::Binary => "binary",
            Self::Text => "text",
            Self::Parquet => "parquet",
        }
    }
}

impl Probe {
    /// Tells the encoding by the file's content, never by its name.
    pub(super) fn encoding(&self) -> Encoding {
        if is_parquet(&self.first_bytes) {
            Encoding::Parquet
        } else if is_text(&self.first_bytes) {
            Encoding::Text
        } else {
            Encoding::Binary
        }
    }
}

/// Probes each location, and returns the results in order. No file stays open.
pub(super) async fn probe_all(places: Vec<Location>) -> Vec<Result<Probe>> {
    stream::iter(places).map(Probe::new).buffered(CONCURRENT_REQUESTS).collect().await
}
