//! `FileReader`: a format with its options, which makes a table of any list of files.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::common::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::formats::binary::{self, BinaryOptions};
use crate::formats::columns::{self, ColumnsOptions};
use crate::formats::correlator::{self, CorrelatorOptions, Kind, OpenedTable};
use crate::formats::dataset::{self, ZarrOptions};
use crate::formats::icechunk::{Revision, list_snapshots};
use crate::query::GridTable;
use crate::query::settings::{Resources, cache_handle, storage};
use crate::query::tables::keyed;
use crate::query::tables::rows::{RowFiles, RowTable};
use crate::storage::{Location, MemoryCache, StatementCache, Storage};

pub(crate) type Table = Result<Arc<dyn TableProvider>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum FileReader {
    Correlator(Kind, CorrelatorOptions),
    Zarr(ZarrOptions),
    Binary(BinaryOptions),
    Columns(ColumnsOptions),
    /// These four are `read_headers`, `read_observables`, `list_arrays` and `list_snapshots`.
    Headers(CorrelatorOptions),
    Observables,
    ArrayList(ZarrOptions),
    Snapshots(Revision),
}

/// What a reader needs of a session.
#[derive(Clone)]
pub(crate) struct ReadContext {
    pub storage: Storage,
    chunks: Arc<MemoryCache>,
    keeper: Option<StatementCache>,
}

impl ReadContext {
    pub fn new(session: &dyn Session, anonymous: Option<bool>) -> Result<Self> {
        let (storage, keeper) = (storage(session, anonymous)?, cache_handle(session)?);
        Ok(Self { storage, chunks: Resources::of(session).chunks.clone(), keeper })
    }

    /// The context for files that are opened after the statement, or in another process's.
    pub fn beyond_statement(self) -> Self {
        Self { keeper: None, ..self }
    }
}

impl FileReader {
    /// Opens what users write: paths, globs and URLs, with any keys in braces.
    pub async fn open_paths(&self, paths: &[String], context: &ReadContext) -> Table {
        keyed::open_by_paths(self, context.storage.expand(paths).await?, context).await
    }

    /// Opens some files, as one table or as one for each of the keys that lie within them.
    pub fn open<'a>(
        &'a self,
        files: Vec<Location>,
        context: &'a ReadContext,
    ) -> BoxFuture<'a, Table> {
        let opening = async move {
            let files = match self {
                Self::Correlator(..) => correlator::expand_parquet_folders(files).await?,
                _ => files,
            };
            match keyed::open_by_content(self, &files, context).await? {
                Some(table) => Ok(table),
                None => self.open_as_one(files, context).await,
            }
        };
        opening.boxed()
    }

    pub async fn open_as_one(&self, files: Vec<Location>, context: &ReadContext) -> Table {
        let ReadContext { storage, chunks, keeper } = context;
        let grid = match self {
            Self::Correlator(kind, options) => {
                let opened = correlator::open(
                    *kind,
                    files,
                    options,
                    chunks.clone(),
                    storage,
                    keeper.as_ref(),
                );
                return correlator_table(*kind, options, opened.await?);
            }
            Self::Zarr(options) => dataset::open(files, options, chunks.clone(), storage).await?,
            Self::Binary(options) => binary::open(files, options, storage).await?,
            Self::Columns(options) => columns::open(files, options, storage).await?,
            Self::Headers(options) => {
                return in_memory(correlator::list_headers(files, options).await?);
            }
            Self::Observables => {
                return in_memory(correlator::read_observables(storage, files).await?);
            }
            Self::ArrayList(options) => {
                return in_memory(dataset::list_arrays(storage, files, options).await?);
            }
            Self::Snapshots(revision) => {
                return in_memory(list_snapshots(storage, &files, revision).await?);
            }
        };
        Ok(Arc::new(GridTable::new(grid)))
    }
}

fn correlator_table(kind: Kind, options: &CorrelatorOptions, files: OpenedTable) -> Table {
    let files = match files {
        OpenedTable::Grid(grid) => return Ok(Arc::new(GridTable::new(grid))),
        OpenedTable::WithHoles(grid) => {
            return super::with_holes::table(kind, grid, options.filename);
        }
        OpenedTable::Text(files) => RowFiles::Text(Arc::new(files)),
        OpenedTable::Parquet(files) => RowFiles::Parquet(Arc::new(files)),
    };
    Ok(Arc::new(RowTable { files, kind, options: options.clone() }))
}

fn in_memory(rows: RecordBatch) -> Table {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}
