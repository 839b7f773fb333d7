//! A correlator table over a grid that may have holes, such as an export to Zarr.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{ident, lit};

use crate::formats::correlator::Kind;
use crate::grid::Grid;
use crate::query::GridTable;
use crate::query::tables::unnamed;

/// A view of the store's cells that have a value, with the columns in the usual order. So the table is a
/// full grid only if its values say so.
pub(super) fn table(kind: Kind, grid: Grid, filename: bool) -> Result<Arc<dyn TableProvider>> {
    let (schema, name) = (grid.schema().clone(), grid.source().name());
    let usual: Vec<_> = kind.columns().iter().map(|(name, _)| *name).collect();
    let others = schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .filter(|name| !usual.contains(name));
    let mut columns: Vec<_> = usual
        .iter()
        .copied()
        .filter(|name| schema.index_of(name).is_ok())
        .chain(others)
        .map(ident)
        .collect();
    columns.extend((filename && schema.index_of("file").is_err()).then(|| lit(name).alias("file")));
    let scan = unnamed::scan("export", Arc::new(GridTable::new(grid)))?;
    let plan = scan.filter(ident(kind.value_column()).is_not_null())?.project(columns)?.build()?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}
