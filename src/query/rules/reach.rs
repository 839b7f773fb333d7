//! Decides whether a statement touches one of our tables. Other statements are left to the host.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use crate::grid::Metadata;
use crate::query::bind::view::is_grid;
use crate::query::scan::partitioned::parts_of;
use crate::query::{ComputedTable, RowTable, SpatialTable};

/// Which statements of a session get our corrections.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Reach {
    #[default]
    OurTables,
    /// All statements, as in a `Session`, where a user reaches all of DataFusion through us.
    Everything,
}

impl Reach {
    pub fn covers(self, plan: &LogicalPlan) -> bool {
        let is_ours = |plan: &LogicalPlan| match plan {
            LogicalPlan::TableScan(scan) => {
                source_as_provider(&scan.source).is_ok_and(|table| is_our_table(table.as_ref()))
            }
            _ => plan.inputs().is_empty() && has_our_metadata(plan.schema().as_arrow()),
        };
        let visit = |plan: &LogicalPlan| {
            Ok(if is_ours(plan) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        self == Self::Everything
            || matches!(plan.apply_with_subqueries(visit), Ok(TreeNodeRecursion::Stop))
    }

    /// Like [`Self::covers`], once the tables have become scans.
    pub fn covers_physical(self, plan: &Arc<dyn ExecutionPlan>) -> bool {
        let is_ours = |step: &Arc<dyn ExecutionPlan>| {
            Ok(parts_of(step.as_ref()).is_some() || has_our_metadata(&step.schema()))
        };
        self == Self::Everything || plan.exists(is_ours).unwrap_or(true)
    }

    /// Like [`Self::covers`], for the steps of planning that see only the columns at hand.
    pub fn covers_columns(self, schema: &Schema) -> bool {
        self == Self::Everything || has_our_metadata(schema)
    }
}

/// Whether a table is one of ours. An export or a copy in memory is known by its metadata.
pub(crate) fn is_our_table(table: &dyn TableProvider) -> bool {
    is_grid(table)
        || table.is::<RowTable>()
        || table.is::<ComputedTable>()
        || table.is::<SpatialTable>()
        || has_our_metadata(&table.schema())
}

pub(crate) fn has_our_metadata(schema: &Schema) -> bool {
    let is_ours = |metadata: &Metadata| metadata.keys().any(|key| key.starts_with("latticeql."));
    is_ours(schema.metadata()) || schema.fields().iter().any(|field| is_ours(field.metadata()))
}
