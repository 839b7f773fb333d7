//! The session's own tables, among which one takes the place of another in a single step.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use latticeql::datafusion::catalog::{SchemaProvider, TableProvider};
use latticeql::datafusion::common::Result;
use latticeql::datafusion::prelude::SessionContext;
use parking_lot::RwLock;

type Table = Arc<dyn TableProvider>;

/// DataFusion's own schema refuses a name that is taken, so another thread would find no table between the
/// removal of the old one and the arrival of the new.
#[derive(Debug, Default)]
struct ReplaceableTables(RwLock<BTreeMap<String, Table>>);

/// Gives a new session such a default schema.
pub fn make_replaceable(ctx: &SessionContext) -> Result<()> {
    let names = ctx.copied_config().options().catalog.clone();
    if let Some(catalog) = ctx.catalog(&names.default_catalog) {
        catalog.register_schema(&names.default_schema, Arc::new(ReplaceableTables::default()))?;
    }
    Ok(())
}

pub fn replace(ctx: &SessionContext, name: &str, table: Table) -> Result<()> {
    if ctx.register_table(name, table.clone()).is_err() {
        // The user has made one of DataFusion's schemas the default.
        ctx.deregister_table(name)?;
        ctx.register_table(name, table)?;
    }
    Ok(())
}

#[async_trait]
impl SchemaProvider for ReplaceableTables {
    fn table_names(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }

    async fn table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.0.read().get(name).cloned())
    }

    fn register_table(&self, name: String, table: Table) -> Result<Option<Table>> {
        Ok(self.0.write().insert(name, table))
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Table>> {
        Ok(self.0.write().remove(name))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.read().contains_key(name)
    }
}
