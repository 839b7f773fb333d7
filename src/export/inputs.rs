//! The files that a statement reads, which it must not write.

use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;

use crate::formats::places_of;
use crate::formats::storage::Place;
use crate::query::{ComputedTable, GridTable, RowTable};

#[derive(Clone, Debug, Default)]
pub(super) struct Inputs {
    /// Whether any table is one of ours.
    pub has_ours: bool,
    places: Vec<Place>,
}

impl Inputs {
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
            self.has_ours |=
                table.is::<GridTable>() || table.is::<RowTable>() || table.is::<ComputedTable>();
            if let Some(table) = table.downcast_ref::<GridTable>() {
                self.places.extend(places_of(&table.grid()));
            } else if let Some(table) = table.downcast_ref::<RowTable>() {
                self.places.extend(table.places());
            } else if let Some(table) = table.downcast_ref::<ComputedTable>() {
                table.inputs().iter().try_for_each(|input| self.add(input))?;
            } else if let Some(table) = table.downcast_ref::<ListingTable>() {
                let files = table.table_paths().iter().filter(|url| url.get_glob().is_none());
                self.places
                    .extend(files.filter_map(|url| Place::on_this_machine(url.get_url().as_str())));
            } else if let Some(view) = table.get_logical_plan() {
                self.add(&view)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// Fails if writing to `target` would touch an input. `replaces` says that all in it is replaced.
    pub fn spare(&self, target: &Place, replaces: bool) -> Result<()> {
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
