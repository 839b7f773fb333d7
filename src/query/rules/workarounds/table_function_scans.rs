//! Works around: scans are compared by name, and a call of a table function is named without its
//! arguments. Subqueries that differ only in those of `range` then share one result.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::logical_expr::{LogicalPlan, TableScan};

use crate::query::rules::rewrite::replaced;
use crate::query::tables::unnamed;

fn as_call(plan: &LogicalPlan) -> Option<(&TableScan, &str)> {
    let LogicalPlan::TableScan(scan) = plan else { return None };
    let is_whole = scan.projection.is_none() && scan.filters.is_empty() && scan.fetch.is_none();
    Some((scan, scan.table_name.table().strip_suffix("()").filter(|_| is_whole)?))
}

pub(super) fn name_apart(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let mut calls = 0;
    plan.apply_with_subqueries(|plan| {
        calls += usize::from(as_call(plan).is_some());
        Ok(TreeNodeRecursion::Continue)
    })?;
    if calls < 2 {
        return Ok(Transformed::no(plan));
    }
    plan.transform_up_with_subqueries(|plan| {
        let renamed = as_call(&plan).map(|(scan, function)| {
            unnamed::scan_source(function, scan.source.clone())?
                .alias(scan.table_name.clone())?
                .build()
        });
        Ok(replaced(plan, renamed.transpose()?))
    })
}
