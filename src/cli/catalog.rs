//! Lists and describes the session's tables, for `\d` and `\d table`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference};
use datafusion::logical_expr::TableType;
use datafusion::prelude::SessionContext;

use crate::formats::Origin;
use crate::formats::correlator::FIELDS;
use crate::formats::dataset::{ATTRIBUTES_KEY, DimensionSet, LEFT_OUT_KEY, Stores};
use crate::grid::{Column, Grid, Metadata, Positions};
use crate::query::bind::view::GridView;
use crate::query::{GridTable, KeyedTable, RowTable};
use crate::session::table_names;
use crate::storage::Location;

/// If a store has more columns than this, `\d` shows only half this number.
const MAX_COLUMNS: usize = 40;

pub(super) async fn tables(ctx: &SessionContext) -> Vec<(String, Arc<dyn TableProvider>)> {
    let mut tables = Vec::new();
    for name in table_names(ctx) {
        let table = ctx.table_provider(TableReference::bare(name.as_str())).await;
        tables.extend(table.map(|table| (name, table)));
    }
    tables
}

fn text<T: ToString>(cells: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(cells.into_iter().map(|cell| cell.to_string())))
}

fn stores(grid: &Grid) -> Option<&Stores> {
    if let Origin::Zarr(stores) = Origin::of(grid)? { Some(stores) } else { None }
}

/// A table's kind in one word, such as `correlators` or `view`.
pub(super) fn kind_of(table: &dyn TableProvider) -> String {
    let stored = table.schema().metadata().get("latticeql.kind").cloned();
    match table.downcast_ref::<GridTable>() {
        Some(table) if let Some(stores) = stores(&table.grid()) => stores.format().to_owned(),
        _ if table.table_type() == TableType::View => "view".to_owned(),
        _ => stored.unwrap_or_else(|| "table".to_owned()),
    }
}

/// A table's number of rows, if that is known without reading it.
pub(super) fn known_row_count(table: &dyn TableProvider) -> Option<u64> {
    Some(table.downcast_ref::<GridTable>()?.grid().select_all().cells() as u64)
}

pub(super) async fn list(ctx: &SessionContext) -> Result<RecordBatch> {
    let tables = tables(ctx).await;
    let providers = || tables.iter().map(|(_, table)| table.as_ref());
    let source = |table: &dyn TableProvider| {
        let grid = table.downcast_ref::<GridTable>().map(|table| table.grid().source().name());
        let rows =
            table.downcast_ref::<RowTable>().map(|table| Location::describe(&table.locations()));
        let keyed =
            table.downcast_ref::<KeyedTable>().map(|table| Location::describe(&table.locations()));
        grid.or(rows).or(keyed).unwrap_or_default()
    };
    Ok(RecordBatch::try_from_iter([
        ("table", text(tables.iter().map(|(name, _)| name))),
        ("kind", text(providers().map(kind_of))),
        ("rows", Arc::new(providers().map(known_row_count).collect::<UInt64Array>())),
        ("source", text(providers().map(source))),
    ])?)
}

/// Describes a query in several tables: its columns, then any axes, a store's sets of dimensions, and any
/// header fields and attributes.
pub(super) async fn describe(ctx: &SessionContext, query: &str) -> Result<Vec<RecordBatch>> {
    let plan = ctx.state().create_logical_plan(query).await?;
    let (schema, view) = (plan.schema().inner(), GridView::of_stored(&plan));
    let is_stored = |view: &GridView| {
        let all_columns = 0..view.table().schema().fields().len();
        view.filters.is_empty() && view.projection() == Some(all_columns.collect())
    };
    let grid = match view.filter(is_stored) {
        Some(view) => Some(view.table().current(None).await?),
        None => None,
    };
    let stores = grid.as_deref().and_then(stores);
    let is_long = stores.is_some() && schema.fields().len() > MAX_COLUMNS;
    let shown = if is_long { MAX_COLUMNS / 2 } else { schema.fields().len() };
    let fields = || schema.fields().iter().take(shown);
    let mut columns = vec![
        ("column", text(fields().map(|field| field.name()))),
        ("type", text(fields().map(|field| field.data_type()))),
    ];
    if let Some(grid) = &grid {
        let (axes, chunks): (Vec<_>, Vec<_>) =
            (0..fields().len()).map(|column| axes_and_chunks(grid, column)).unzip();
        columns.push(("axes", text(axes)));
        columns.extend(stores.map(|_| ("chunks", text(chunks))));
    }
    if fields().any(|field| !properties(field.metadata()).is_empty()) {
        let listed = |metadata| {
            let pairs = properties(metadata).into_iter().map(|(k, v)| format!("{k}={v}"));
            pairs.collect::<Vec<_>>().join(", ")
        };
        columns.push(("attributes", text(fields().map(|field| listed(field.metadata())))));
    }
    if is_long {
        let rest =
            [format!("… {} more", schema.fields().len() - shown), "DESCRIBE lists all".to_owned()];
        for (at, (_, cells)) in columns.iter_mut().enumerate() {
            *cells = concat(&[cells, &text([rest.get(at).map_or("", String::as_str)])])?;
        }
    }
    let mut parts = vec![RecordBatch::try_from_iter(columns)?];
    parts.extend(grid.as_deref().map(describe_axes).transpose()?);
    parts.extend(
        stores
            .map(Stores::dimension_sets)
            .filter(|sets| sets.len() > 1)
            .map(describe_sets)
            .transpose()?,
    );
    let groups = stores.map(Stores::groups).filter(|groups| !groups.is_empty());
    parts.extend(
        groups
            .map(|groups| RecordBatch::try_from_iter([("groups", text([first_few(groups)]))]))
            .transpose()?,
    );
    let (names, values): (Vec<_>, Vec<_>) = properties(schema.metadata()).into_iter().unzip();
    if !names.is_empty() {
        parts.push(RecordBatch::try_from_iter([("field", text(names)), ("value", text(values))])?);
    }
    Ok(parts)
}

/// Lists each set of dimensions as the option `dims` takes it, with its first few arrays.
fn describe_sets(sets: Vec<DimensionSet>) -> Result<RecordBatch> {
    let dims = |set: &DimensionSet| {
        let quoted: Vec<_> =
            set.dims.iter().map(|dim| format!("'{}'", dim.replace('\'', "''"))).collect();
        format!("[{}]", quoted.join(", "))
    };
    let arrays = sets.iter().map(|set| first_few(&set.arrays));
    Ok(RecordBatch::try_from_iter([
        ("dims", text(sets.iter().map(dims))),
        ("arrays", text(arrays)),
    ])?)
}

fn first_few(names: &[String]) -> String {
    const SHOWN: usize = 6;
    match names.len().checked_sub(SHOWN) {
        Some(more @ 2..) => format!("{} and {more} more", names[..SHOWN].join(", ")),
        _ => names.join(", "),
    }
}

/// The axes that a column varies along, and its chunks' lengths along them.
fn axes_and_chunks(grid: &Grid, column: usize) -> (String, String) {
    match *grid.column(column) {
        Column::Index { axis, .. } => (grid.axes()[axis].name.clone(), String::new()),
        Column::Value(variable) => {
            let chunk_grid = grid.layout(&[variable]).chunk_grids;
            let varying_axes =
                (0..chunk_grid.len()).filter(|&axis| grid.source().varies(variable, axis));
            let (names, lens): (Vec<_>, Vec<_>) = varying_axes
                .map(|axis| {
                    (grid.axes()[axis].name.clone(), chunk_grid[axis].longest().to_string())
                })
                .unzip();
            (names.join(", "), lens.join(" x "))
        }
    }
}

fn describe_axes(grid: &Grid) -> Result<RecordBatch> {
    let label = |axis: usize, position: Option<usize>| {
        let position = position.filter(|at| *at < grid.axes()[axis].len)?;
        let labels = grid.labels_of(axis).next()?.1.take(&Positions::from(position..position + 1));
        array_value_to_string(&labels.ok()?, 0).ok()
    };
    let labels = |position: fn(usize) -> Option<usize>| -> ArrayRef {
        let axes = grid.axes().iter().enumerate();
        Arc::new(axes.map(|(n, axis)| label(n, position(axis.len))).collect::<StringArray>())
    };
    let lengths = UInt64Array::from_iter_values(grid.axes().iter().map(|axis| axis.len as u64));
    Ok(RecordBatch::try_from_iter([
        ("axis", text(grid.axes().iter().map(|axis| &axis.name))),
        ("length", Arc::new(lengths)),
        ("first", labels(|_| Some(0))),
        ("last", labels(|len| len.checked_sub(1))),
    ])?)
}

/// The metadata to show, with the header fields first and in the header's order.
fn properties(metadata: &Metadata) -> Vec<(&str, &str)> {
    let mut pairs: Vec<_> = metadata
        .iter()
        .filter(|(key, _)| *key != ATTRIBUTES_KEY && *key != LEFT_OUT_KEY)
        .map(|(key, value)| (key.trim_start_matches("latticeql."), value.as_str()))
        .collect();
    pairs
        .sort_by_key(|(key, _)| (FIELDS.iter().position(|field| field == key).unwrap_or(99), *key));
    pairs
}
