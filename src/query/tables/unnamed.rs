//! Scans of tables that have no name in the catalog.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlanBuilder, TableSource};

/// A scan under a name that no other has.
///
/// DataFusion compares scans by their names and not by their tables. It would take two subqueries
/// that differ only in such a table for one, and give both the rows of the first.
pub(crate) fn scan_source(label: &str, table: Arc<dyn TableSource>) -> Result<LogicalPlanBuilder> {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    let name = format!("{label}#{}", COUNT.fetch_add(1, Ordering::Relaxed));
    LogicalPlanBuilder::scan(TableReference::bare(name), table, None)
}

/// [`scan_source`] for a provider.
pub(crate) fn scan(label: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlanBuilder> {
    scan_source(label, provider_as_source(table))
}
