//! Which physical plans Ballista runs as they are meant.
//!
//! Its scheduler cuts a finished plan into stages, and changes some joins without planning the rest
//! again. Either can give wrong rows silently. A plan that passes here gives it no cause to.

use std::sync::Arc;

use datafusion::common::JoinType::{self, Inner, Right, RightAnti, RightMark, RightSemi};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, exec_err};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext,
};

/// Joins that can have their whole left side in each task. Any other would add the left rows that
/// its own task has not matched.
const RIGHT_DRIVEN: [JoinType; 5] = [Inner, Right, RightAnti, RightMark, RightSemi];

/// What the scheduler must be told, so that it leaves every hash join as it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Joins {
    /// Each sends its left side to every task.
    Broadcast,
    Partitioned,
}

impl Joins {
    /// `None` if they are of both kinds, or one cannot be kept.
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Self>> {
        let all = |kind: Self| {
            let differs = |plan: &Arc<dyn ExecutionPlan>| {
                plan.downcast_ref().map_or(Ok(false), |join| Ok(Self::of_join(join)? != Some(kind)))
            };
            plan.exists(differs).map(|differs| (!differs).then_some(kind))
        };
        Ok(all(Self::Partitioned)?.or(all(Self::Broadcast)?))
    }

    fn of_join(join: &HashJoinExec) -> Result<Option<Self>> {
        // The scheduler takes a left side of unknown size, or of none, for too large.
        let left =
            StatisticsContext::new().compute(join.left().as_ref(), &StatisticsArgs::new())?;
        let has_size = left.num_rows.get_value().is_some_and(|rows| *rows > 0);
        Ok(match join.partition_mode() {
            _ if join.null_aware => None,
            PartitionMode::Partitioned => Some(Self::Partitioned),
            PartitionMode::CollectLeft if has_size && RIGHT_DRIVEN.contains(join.join_type()) => {
                Some(Self::Broadcast)
            }
            _ => None,
        })
    }

    /// The size up to which the scheduler broadcasts.
    pub fn threshold(self) -> usize {
        if self == Self::Broadcast { usize::MAX } else { 0 }
    }
}

/// Fails for an operator whose partitions cannot run as separate tasks.
pub(super) fn check_operators(plan: &Arc<dyn ExecutionPlan>) -> Result<()> {
    let check = |plan: &Arc<dyn ExecutionPlan>| {
        if plan
            .downcast_ref::<NestedLoopJoinExec>()
            .is_some_and(|join| !RIGHT_DRIVEN.contains(join.join_type()))
        {
            return exec_err!("Ballista cannot distribute an outer join without an equality");
        }
        if plan.is::<RepartitionExec>() && plan.output_ordering().is_some() {
            return exec_err!("Ballista's shuffle would lose an order that the plan relies on");
        }
        Ok(false)
    };
    plan.exists(check).map(drop)
}
