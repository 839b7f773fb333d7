//! Scans of tables that have no name in the catalog.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::arrow::datatypes::{Field, FieldRef, Fields};
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, TableSource};

use crate::query::rules::rewrite::with_names_of;

/// A scan under a name that no other has.
///
/// DataFusion compares scans by their names and not by their tables. It would take two subqueries
/// that differ only in such a table for one, and give both the rows of the first.
pub(crate) fn scan_source(label: &str, table: Arc<dyn TableSource>) -> Result<LogicalPlanBuilder> {
    LogicalPlanBuilder::scan(TableReference::bare(unique_name(label)), table, None)
}

/// A label with a number that no other name in any plan has.
pub(crate) fn unique_name(label: &str) -> String {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    format!("{label}#{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// [`scan_source`] for a provider.
pub(crate) fn scan(label: &str, table: Arc<dyn TableProvider>) -> Result<LogicalPlanBuilder> {
    scan_source(label, provider_as_source(table))
}

/// `name`, with a number after it if that is taken.
pub(crate) fn unused_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (1..).map(|number| format!("{name}_{number}"));
    let mut candidates = std::iter::once(name.to_owned()).chain(numbered);
    candidates.find(|candidate| !is_taken(candidate)).unwrap_or_default()
}

/// Fields with distinct names. A plan's columns may differ only in their tables' names, and a table's may
/// not.
pub(crate) fn unique_fields(fields: &Fields) -> Vec<Field> {
    let mut names = HashSet::new();
    let rename = |field: &FieldRef| {
        let name = unused_name(field.name(), |name| names.contains(name));
        names.insert(name.clone());
        field.as_ref().clone().with_name(name)
    };
    fields.iter().map(rename).collect()
}

/// A scan that stands in for a plan. The table has the plan's columns, under any names.
pub(crate) fn in_place_of(
    plan: &DFSchema,
    label: &str,
    table: Arc<dyn TableProvider>,
) -> Result<LogicalPlan> {
    with_names_of(plan, scan(label, table)?.build()?)
}
