//! Works around: moving the fields of structs below a join fails if both sides have some.
//!
//! In a statement with a join they stay where they are.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use crate::query::rules::LogicalRule;
use crate::query::rules::reach::Reach;

/// Wraps one of DataFusion's rules that move fields.
#[derive(Debug)]
pub(super) struct NotBelowJoins {
    pub rule: LogicalRule,
    pub reach: Reach,
}

impl OptimizerRule for NotBelowJoins {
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
        let has_join = plan.exists(|step| Ok(matches!(step, LogicalPlan::Join(_))))?;
        match has_join && self.reach.covers(&plan) {
            true => Ok(Transformed::no(plan)),
            false => self.rule.rewrite(plan, config),
        }
    }
}
