//! Works around: a sort is left out because the rows are known to be in order, and a later rewrite
//! forgets that. The plan is then refused with "does not satisfy order requirements". And rows in the
//! order of a unique key need no sort, but a window "expects PARTITION BY expression to be ordered".
//!
//! The sort is put back, and the window is told which keys are in order.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, get_ordered_partition_by_indices};
use datafusion::physical_plan::{
    ExecutionPlanProperties, InputOrderMode, replace_children_if_necessary,
};

use super::physical::Plan;

pub(super) fn restore_sorts(plan: Plan, _: &ConfigOptions) -> Result<Plan> {
    Ok(plan.transform_up(|plan| sort_inputs(plan)?.transform_data(name_ordered_keys))?.data)
}

fn sort_inputs(plan: Plan) -> Result<Transformed<Plan>> {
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

fn name_ordered_keys(plan: Plan) -> Result<Transformed<Plan>> {
    let window = plan.downcast_ref::<BoundedWindowAggExec>();
    let Some(window) = window.filter(|window| window.partition_by_sort_keys().is_err()) else {
        return Ok(Transformed::no(plan));
    };
    let (calls, input) = (window.window_expr(), window.input());
    let ordered = get_ordered_partition_by_indices(calls[0].partition_by(), input)?;
    let (mode, is_shared_out) =
        (InputOrderMode::PartiallySorted(ordered), !window.partition_keys().is_empty());
    let window = BoundedWindowAggExec::try_new(calls.to_vec(), input.clone(), mode, is_shared_out)?;
    Ok(Transformed::yes(Arc::new(window)))
}
