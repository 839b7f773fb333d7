//! Works around: a condition that names no column is moved below an aggregate. One without keys then
//! still gives its row, so `WHERE name = 'a'` over a union of `SELECT 'b' AS name, count(*)` keeps
//! `b`. And `HAVING random() < 0.5` samples rows instead of groups.
//!
//! Such a filter stays where it is.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::query::rules::reach::Reach;

/// Wraps DataFusion's `push_down_filter`.
#[derive(Debug)]
pub(super) struct StopAtGroups {
    pub rule: Arc<dyn OptimizerRule + Send + Sync>,
    pub reach: Reach,
}

impl OptimizerRule for StopAtGroups {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        self.rule.apply_order()
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        match must_stay(&plan) && self.reach.covers(&plan) {
            true => Ok(Transformed::no(plan)),
            false => self.rule.rewrite(plan, config),
        }
    }
}

/// Whether a filter must stay above its input. Consecutive filters count together, since they are merged
/// and moved in one go.
fn must_stay(mut plan: &LogicalPlan) -> bool {
    let mut conditions = Vec::new();
    while let LogicalPlan::Filter(filter) = plan {
        conditions.extend(split_conjunction(&filter.predicate));
        plan = &filter.input;
    }
    let is_random = conditions.iter().any(|condition| condition.is_volatile());
    match plan {
        LogicalPlan::Aggregate(aggregate) => {
            let has_lone_group = matches!(aggregate.group_expr[..], [] | [Expr::GroupingSet(_)]);
            is_random
                || has_lone_group && conditions.iter().any(|condition| !condition.any_column_refs())
        }
        LogicalPlan::Window(_) | LogicalPlan::Distinct(_) => is_random,
        _ => false,
    }
}
