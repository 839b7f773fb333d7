//! Works around: a sort that turns out to be needless is removed together with the `LIMIT` that it
//! had taken over, and all rows come out.
//!
//! The limit is stated again above the sort. Where the sort stays, the two are merged later.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, Sort};

pub(super) fn restate(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Sort(Sort { fetch: Some(rows), .. }) if i64::try_from(rows).is_ok() => {
            LogicalPlanBuilder::from(plan).limit(0, Some(rows))?.build().map(Transformed::yes)
        }
        _ => Ok(Transformed::no(plan)),
    }
}
