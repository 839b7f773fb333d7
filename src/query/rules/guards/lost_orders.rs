//! Works around: a sort is left out because the rows are known to be in order, and a later rewrite
//! forgets that. The plan is then refused with "does not satisfy order requirements".
//!
//! The sort is put back.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary,
};

#[derive(Debug)]
pub(super) struct RestoreSorts;

impl PhysicalOptimizerRule for RestoreSorts {
    fn name(&self) -> &str {
        "latticeql_restore_sorts"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        _: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(plan.transform_up(sort_inputs)?.data)
    }
}

fn sort_inputs(plan: Arc<dyn ExecutionPlan>) -> Result<Transformed<Arc<dyn ExecutionPlan>>> {
    let mut inputs: Vec<_> = plan.children().into_iter().cloned().collect();
    let mut changed = false;
    for (input, required) in inputs.iter_mut().zip(plan.required_input_ordering()) {
        if let Some(order) = required.map(|required| required.into_single())
            && !input.equivalence_properties().ordering_satisfy_requirement(order.clone())?
        {
            let sort = SortExec::new(order.into(), input.clone()).with_preserve_partitioning(true);
            (*input, changed) = (Arc::new(sort), true);
        }
    }
    Ok(Transformed::new_transformed(replace_children_if_necessary(plan, inputs)?, changed))
}
