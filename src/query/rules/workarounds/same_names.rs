//! Works around: a filter that is moved down a physical plan finds its columns by name. Where a join has
//! two columns of one name, it may end up on the wrong side.
//!
//! Such steps are fenced off while filters are moved.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::Distribution;
use datafusion::physical_plan::joins::HashJoinExec;

use super::physical::{PhysicalRule, Plan};
use crate::query::rules::reach::Reach;

/// A fence is a step that does nothing and lets no filter through. This limit tells it from others.
const FENCE: Option<usize> = Some(usize::MAX);

/// Wraps DataFusion's `FilterPushdown`.
#[derive(Debug)]
pub(super) struct FencedPushdown {
    pub rule: PhysicalRule,
    pub reach: Reach,
}

impl PhysicalOptimizerRule for FencedPushdown {
    fn name(&self) -> &str {
        self.rule.name()
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if !self.reach.covers_physical(&plan) {
            return self.rule.optimize(plan, options);
        }
        let fenced = plan.transform_up(|step| Ok(add_fence(step)))?.data;
        Ok(self.rule.optimize(fenced, options)?.transform_up(|step| Ok(remove_fence(step)))?.data)
    }
}

fn add_fence(step: Plan) -> Transformed<Plan> {
    if !has_duplicate_names(&step) && !has_renamed_semi_join_key(&step) {
        return Transformed::no(step);
    }
    let anywhere = Distribution::UnspecifiedDistribution;
    Transformed::yes(Arc::new(OutputRequirementExec::new(step, None, anywhere, FENCE)))
}

fn remove_fence(step: Plan) -> Transformed<Plan> {
    match step.downcast_ref::<OutputRequirementExec>() {
        Some(fence) if fence.fetch() == FENCE => Transformed::yes(fence.input()),
        _ => Transformed::no(step),
    }
}

fn has_duplicate_names(step: &Plan) -> bool {
    let (schema, mut names) = (step.schema(), HashSet::new());
    !schema.fields().iter().all(|field| names.insert(field.name()))
}

/// Whether a semi join pairs keys of different names. A filter on its key also goes to the other side, to
/// the column of the same name.
fn has_renamed_semi_join_key(step: &Plan) -> bool {
    let name =
        |key: &PhysicalExprRef| key.downcast_ref::<Column>().map(|column| column.name().to_owned());
    step.downcast_ref::<HashJoinExec>().is_some_and(|join| {
        matches!(join.join_type(), JoinType::LeftSemi | JoinType::RightSemi)
            && join.on().iter().any(|(left, right)| name(left) != name(right))
    })
}
