//! The marker file in which a writer says what it has begun in a store.

use datafusion::common::Result;

use crate::formats::dataset::open::Dataset;
use crate::storage::{FileRange, Location};

pub(crate) const MARKER_KEY: &str = ".latticeql-pending";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Marker {
    /// The store is being written in place, and has never been whole.
    New,
    /// The store is being replaced by the whole one that waits under this name.
    Replacing(String),
    /// An append is writing chunks beyond the arrays' ends along this dimension; if empty, the first.
    Chunks(String),
    /// An append is changing the arrays' shapes.
    Shapes,
    /// Like `Shapes`, behind consolidated metadata that is there only for that moment.
    ShapesBehindTemporary,
}

impl Marker {
    pub async fn read(store: &Location) -> Result<Option<Self>> {
        let found = store.child(MARKER_KEY).read(&FileRange::Whole { limit: 4096 }).await?;
        Ok(found.map(|(text, _)| match &*String::from_utf8_lossy(&text) {
            "new" => Self::New,
            text if let Some(dim) = text.strip_prefix("chunks") => {
                Self::Chunks(dim.trim_start().into())
            }
            "temporary" => Self::ShapesBehindTemporary,
            text => text
                .strip_prefix("replacing ")
                .map_or(Self::Shapes, |name| Self::Replacing(name.into())),
        }))
    }

    pub async fn put(&self, store: &Location) -> Result<()> {
        let text = match self {
            Self::New => "new".to_owned(),
            Self::Replacing(name) => format!("replacing {name}"),
            Self::Chunks(dim) => format!("chunks {dim}"),
            Self::Shapes => "append".to_owned(),
            Self::ShapesBehindTemporary => "temporary".to_owned(),
        };
        store.child(MARKER_KEY).put(text.into()).await
    }

    pub async fn remove(store: &Location) -> Result<()> {
        store.child(MARKER_KEY).remove().await
    }

    /// The dimensions along which the writer may be appending.
    pub(crate) fn growing(&self, dataset: &Dataset) -> Vec<String> {
        let dims = dataset.dims.iter().map(|dim| dim.name.clone());
        match self {
            Self::New | Self::Replacing(_) => Vec::new(),
            Self::Chunks(dim) if dim.is_empty() => dims.take(1).collect(),
            Self::Chunks(dim) => vec![dim.clone()],
            Self::Shapes | Self::ShapesBehindTemporary => dims.collect(),
        }
    }

    /// What a user should know about a store that a writer has left unfinished.
    pub async fn advice(store: &Location) -> Option<String> {
        match Self::read(store).await.ok()?? {
            Self::New => Some("a job is writing this store, or was killed while it did".to_owned()),
            Self::Replacing(name) => Some(format!(
                "a job is replacing this store, or was killed while it did. The new version is whole at {}; COPY from there with overwrite 'true' puts it in place",
                staging_prefix(store).child(&name)
            )),
            _ => None,
        }
    }
}

/// The prefix in which a store's new version waits: beside it, unless it is a whole bucket.
pub(crate) fn staging_prefix(store: &Location) -> Location {
    store.parent().unwrap_or_else(|| store.clone())
}
