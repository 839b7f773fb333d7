//! Replaces each scan of rows that may be a grid by a scan of a [`DerivedTable`], which will try to infer
//! that grid.

use std::sync::Arc;

use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{LogicalPlan, WriteOp};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::reach::{Reach, has_our_metadata};
use crate::grid::expression::is_self_contained;
use crate::query::bind::infer_grid::index_columns;
use crate::query::bind::stored_rows::is_parquet;
use crate::query::settings::Settings;
use crate::query::tables::unnamed::in_place_of;
use crate::query::{DerivedTable, RowTable, SpatialTable};

pub(super) const NAME: &str = "latticeql_recognise_rows";

#[derive(Debug)]
pub(super) struct RowScans(pub Reach);

impl RowScans {
    fn may_be_a_grid(&self, table: &dyn TableProvider, reads_often: bool) -> bool {
        let schema = table.schema();
        // Validation's own small tables carry the metadata of what they describe.
        let is_ours = match index_columns(&schema) {
            Some(_) => reads_often || self.0.covers_columns(&schema),
            None => !reads_often && has_our_metadata(&schema),
        };
        table.is::<RowTable>()
            || table.is::<SpatialTable>()
            || (is_ours && (is_parquet(table) || table.is::<MemTable>()))
    }
}

impl OptimizerRule for RowScans {
    fn name(&self) -> &str {
        NAME
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // `UPDATE` and `DELETE` look for their conditions in the scan of their table.
        let edits = |plan: &LogicalPlan| {
            Ok(matches!(plan, LogicalPlan::Dml(write) if !matches!(write.op, WriteOp::Insert(_))))
        };
        let options = config.options();
        if config.query_execution_start_time().is_none()
            || !Settings::infers_grids(&options)
            || plan.exists(edits)?
        {
            return Ok(Transformed::no(plan));
        }
        let reads_often = Settings::of(&options).reads_often;
        plan.transform_up_with_subqueries(|step| match &step {
            LogicalPlan::TableScan(scan)
                if scan.fetch.is_none()
                    && scan.filters.iter().all(is_self_contained)
                    && source_as_provider(&scan.source)
                        .is_ok_and(|table| self.may_be_a_grid(&*table, reads_often)) =>
            {
                let schema = step.schema().clone();
                in_place_of(&schema, "rows", Arc::new(DerivedTable::new(step)))
                    .map(Transformed::yes)
            }
            _ => Ok(Transformed::no(step)),
        })
    }
}
