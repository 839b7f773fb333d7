//! The files that a statement reads, which it must not write.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use crate::formats::Origin;
use crate::query::rules::reach::is_our_table;
use crate::query::{ComputedTable, DerivedTable, GridTable, KeyedTable, RowTable, SpatialTable};
use crate::storage::Location;
use crate::warnings::warning;

#[derive(Clone, Debug, Default)]
pub(super) struct StatementInputs {
    /// Whether any table is one of ours.
    pub reads_our_table: bool,
    /// Whether any table is one of ours, also counting exports and copies in memory.
    pub reads_our_data: bool,
    places: Vec<Location>,
    tables: Vec<Arc<dyn TableProvider>>,
}

impl StatementInputs {
    pub fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut inputs = Self::default();
        inputs.add(plan)?;
        Ok(inputs)
    }

    fn add(&mut self, plan: &LogicalPlan) -> Result<()> {
        plan.apply_with_subqueries(|plan| {
            let LogicalPlan::TableScan(scan) = plan else { return Ok(TreeNodeRecursion::Continue) };
            let Ok(table) = source_as_provider(&scan.source) else {
                return Ok(TreeNodeRecursion::Continue);
            };
            self.reads_our_table |= table.is::<GridTable>()
                || table.is::<RowTable>()
                || table.is::<KeyedTable>()
                || table.is::<ComputedTable>();
            self.reads_our_data |= is_our_table(table.as_ref());
            self.tables.push(table.clone());
            if let Some(table) = table.downcast_ref::<GridTable>() {
                self.places.extend(
                    Origin::of(&table.grid()).map(Origin::locations).unwrap_or_default().to_vec(),
                );
            } else if let Some(table) = table.downcast_ref::<RowTable>() {
                self.places.extend(table.locations());
            } else if let Some(table) = table.downcast_ref::<KeyedTable>() {
                self.places.extend(table.locations());
            } else if let Some(table) = table.downcast_ref::<ComputedTable>() {
                table.inputs().iter().try_for_each(|input| self.add(input))?;
            } else if let Some(table) = table.downcast_ref::<SpatialTable>() {
                table.inputs().try_for_each(|input| self.add(input))?;
            } else if let Some(table) = table.downcast_ref::<DerivedTable>() {
                self.add(table.original())?;
            } else if let Some(table) = table.downcast_ref::<ListingTable>() {
                let files = table.table_paths().iter().filter(|url| url.get_glob().is_none());
                self.places
                    .extend(files.filter_map(|url| Location::parse_local(url.get_url().as_str())));
            } else if let Some(view) = table.get_logical_plan() {
                self.add(&view)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// The inputs' columns and arrays that are not among those `written`.
    pub fn missing_from(&self, written: &[&str]) -> Vec<String> {
        let names = self.tables.iter().flat_map(|table| {
            let columns = table.schema().fields().to_vec().into_iter();
            columns.map(|field| field.name().clone()).chain(left_out(table.as_ref()))
        });
        names.filter(|name| !written.contains(&name.as_str())).collect()
    }

    /// Warns of a store's arrays that are not `written`, if the result has all of its table's columns and so is
    /// meant as a copy of the store.
    pub fn warn_of_left_out(&self, result: &Schema, written: &[&str], target: &Location) {
        let has = |name: &String| result.index_of(name).is_ok();
        for table in &self.tables {
            let (schema, mut lost) = (table.schema(), left_out(table.as_ref()));
            lost.retain(|name| !written.contains(&name.as_str()));
            if !lost.is_empty() && schema.fields().iter().all(|field| has(field.name())) {
                warning!(
                    "{target} lacks {}, which the source has beside the table's columns. The options dims, variables and group read them",
                    lost.join(", ")
                );
            }
        }
    }

    /// Fails if writing to `target` would touch an input. `replaces` says that all in it is replaced.
    pub fn check_no_overlap(&self, target: &Location, replaces: bool) -> Result<()> {
        match self
            .places
            .iter()
            .find(|input| target.is_within(input) || (replaces && input.is_within(target)))
        {
            Some(input) => Err(target.problem(format!(
                "the statement reads {input}, and may not write onto its own input. Write elsewhere"
            ))),
            None => Ok(()),
        }
    }
}

/// The arrays and groups of a table's store that are not among its columns.
fn left_out(table: &dyn TableProvider) -> Vec<String> {
    let grid = table.downcast_ref::<GridTable>().map(GridTable::grid);
    match grid.as_deref().and_then(Origin::of) {
        Some(Origin::Zarr(stores)) => stores.left_out(),
        _ => Vec::new(),
    }
}
