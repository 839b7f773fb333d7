//! Opens a path that is used as a table's name: `FROM 'x.zarr'` and `FROM 'x.nc'`, and `FROM 'x.parquet'`
//! of our exports and of remote files.

use std::any::Any;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, DynamicFileCatalog, SchemaProvider, TableProvider,
};
use datafusion::common::{Result, TableReference, plan_datafusion_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::lit;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::sql::sqlparser::ast::TableFactor;
use parking_lot::RwLock;
use url::Url;

use super::builders::TableFormat;
use super::{parquet_metadata, unnamed};
use crate::formats::EXPORT_VERSION_KEY;
use crate::formats::correlator::Kind;
use crate::formats::dataset::{holds_arrays, looks_like_arrays};
use crate::formats::options::Options;
use crate::formats::spreadsheet;
use crate::query::rules::reach::Reach;
use crate::query::settings::{Resources, storage};
use crate::query::{ComputedTable, KeyedTable, ZarrTable};
use crate::storage::{Location, redact};

type WeakSession = Weak<RwLock<SessionState>>;

pub(crate) fn register(state: &mut SessionState, session: WeakSession) -> Result<()> {
    // With `enable_url_table`, the catalog would take a store for a folder of JSON files, and fail
    // before any planner is asked. Other catalogs are left alone.
    let catalogs = state.catalog_list().clone();
    if (catalogs.as_ref() as &dyn Any).is::<DynamicFileCatalog>() {
        state.register_catalog_list(Arc::new(StoresFirst { inner: catalogs, session }));
    }
    if let Some(factory) = state.table_factories_mut().get_mut("PARQUET") {
        *factory = Arc::new(parquet_metadata::ParquetFactory(factory.clone()));
    }
    state.register_relation_planner(Arc::new(StorePlanner))
}

/// Opens the path in a function's argument that may be a table of any kind.
pub(crate) async fn table_at(
    state: &SessionState,
    function: &str,
    paths: Vec<String>,
) -> Result<Arc<dyn TableProvider>> {
    let found = match &paths[..] {
        [path] if !looks_like_arrays(path) => {
            let path = folder_as_path(state, path).unwrap_or_else(|| path.clone());
            state.schema_for_ref("")?.table(&path).await?
        }
        _ => Some(ZarrTable::new(paths.clone()).open(state).await?),
    };
    found.ok_or_else(|| {
        plan_datafusion_err!("{function}: {} names no table that can be read", redact(&paths[0]))
    })
}

/// Like [`table_at`], but text is read as a spreadsheet saves it, and again in each statement.
pub(crate) async fn small_table_at(
    state: &SessionState,
    function: &str,
    paths: Vec<String>,
) -> Result<Arc<dyn TableProvider>> {
    let file = match &paths[..] {
        [path] if spreadsheet::is_spreadsheet(path) => storage(state, None)?.locate(path)?,
        _ => return table_at(state, function, paths).await,
    };
    let schema = spreadsheet::read(file.clone(), &storage(state, None)?).await?.schema();
    let read = move |state: SessionState, schema: SchemaRef, file: Location| async move {
        let rows = spreadsheet::read(file.clone(), &storage(&state, None)?).await?;
        if rows.schema() == schema { Ok(rows) } else { Err(file.changed_error()) }
    };
    Ok(Arc::new(ComputedTable::new(schema.clone(), move |state| {
        read(state, schema.clone(), file.clone())
    })))
}

/// Sets up the store of a remote file, since DataFusion's formats find no other. Gives the URL under which they
/// find the file, if that is not its own.
pub(crate) async fn registered_url(state: &SessionState, name: &str) -> Result<Option<String>> {
    if Url::parse(name).is_err() || Location::parse_local(name).is_some() {
        return Ok(None);
    }
    let file = storage(state, None)?.locate(name)?;
    // DataFusion would go on to list a folder of that name, which few web servers can.
    if name.starts_with("http")
        && file.file_name().contains('.')
        && !file.to_string().ends_with('/')
        && file.version().await?.is_none()
    {
        return Err(file.problem("no such file"));
    }
    file.registry_url(state.runtime_env())
}

/// The table of an exported study's folder, in which each group has its own header. `None` for any other `table`.
async fn as_study(
    state: &SessionState,
    path: &str,
    table: &dyn TableProvider,
) -> Option<Arc<dyn TableProvider>> {
    let is_partitioned =
        !table.downcast_ref::<ListingTable>()?.options().table_partition_cols.is_empty();
    let is_ours = table.schema().metadata().contains_key(EXPORT_VERSION_KEY);
    let kind = Kind::of_schema(&table.schema()).filter(|_| is_partitioned && is_ours)?;
    let study =
        TableFormat::Correlator(kind).open(state, vec![path.to_owned()], Options::new("")).await;
    study.ok().filter(|study| study.is::<KeyedTable>())
}

/// A plain word is a table's name. Otherwise a folder in the working directory would stand in for a table that
/// does not exist yet, or no longer.
fn looks_like_path(name: &str) -> bool {
    name.contains(['.', '/', '*', '?', '['])
}

/// The path of a folder whose name is a plain word in single quotes, unless a table has that name.
pub(crate) fn folder_as_path(state: &SessionState, name: &str) -> Option<String> {
    let is_folder = !looks_like_path(name)
        && std::path::Path::new(name).is_dir()
        && !state.schema_for_ref("").ok()?.table_exist(name);
    is_folder.then(|| format!("{name}/"))
}

#[derive(Debug)]
struct StorePlanner;

impl RelationPlanner for StorePlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { name, alias, args: None, .. } = &relation
            && let [part] = &name.0[..]
            && let Some(path) =
                part.as_ident().filter(|ident| ident.quote_style.is_some()).filter(|ident| {
                    looks_like_arrays(&ident.value) || redact(&ident.value) != ident.value
                })
        {
            let (tables, path) = (context.context_provider(), path.value.as_str());
            let source = match tables.get_table_source(TableReference::bare(path)) {
                Ok(source) => source,
                Err(_) if looks_like_arrays(path) => {
                    tables.get_table_function_source("read_zarr", vec![lit(path)])?
                }
                Err(_) => return Ok(RelationPlanning::Original(Box::new(relation))),
            };
            let plan = unnamed::scan_source("zarr", source)?
                .alias(TableReference::bare(redact(path)))?
                .build()?;
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
                plan,
                alias.clone(),
            ))));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

/// A level of the catalog that passes everything on, but for the names of stores.
#[derive(Debug)]
struct StoresFirst<T: ?Sized> {
    inner: Arc<T>,
    session: WeakSession,
}

impl CatalogProviderList for StoresFirst<dyn CatalogProviderList> {
    fn register_catalog(
        &self,
        name: String,
        catalog: Arc<dyn CatalogProvider>,
    ) -> Option<Arc<dyn CatalogProvider>> {
        self.inner.register_catalog(name, catalog)
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        Some(Arc::new(StoresFirst {
            inner: self.inner.catalog(name)?,
            session: self.session.clone(),
        }))
    }
}

impl CatalogProvider for StoresFirst<dyn CatalogProvider> {
    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(StoresFirst {
            inner: self.inner.schema(name)?,
            session: self.session.clone(),
        }))
    }

    fn register_schema(
        &self,
        name: &str,
        schema: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.register_schema(name, schema)
    }

    fn deregister_schema(
        &self,
        name: &str,
        cascade: bool,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        self.inner.deregister_schema(name, cascade)
    }
}

#[async_trait]
impl SchemaProvider for StoresFirst<dyn SchemaProvider> {
    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let session = self.session.upgrade().filter(|_| !self.inner.table_exist(name));
        let Some(state) = session.map(|session| session.read().clone()) else {
            return self.inner.table(name).await;
        };
        if !looks_like_path(name) && Resources::of(&state).reach == Reach::Everything {
            return Ok(None);
        }
        if looks_like_arrays(name)
            || looks_like_path(name) && holds_arrays(&storage(&state, None)?, name).await
        {
            return ZarrTable::new([name]).open(&state).await.map(Some);
        }
        let known = registered_url(&state, name).await?;
        let Some(table) = self.inner.table(known.as_deref().unwrap_or(name)).await? else {
            return Ok(None);
        };
        let table = parquet_metadata::with_restored_metadata(&state, table).await?;
        Ok(Some(as_study(&state, name, table.as_ref()).await.unwrap_or(table)))
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.inner.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        self.inner.deregister_table(name)
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }
}
