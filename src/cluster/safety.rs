//! Checks that Ballista will run a plan as it is meant.
//!
//! DataFusion's encoding drops some details of a plan. Ballista's scheduler then cuts it into stages,
//! and changes some joins without planning the rest again. Each can give wrong rows silently. A plan
//! that passes here gives them no known cause to.

use std::sync::Arc;

use datafusion::common::JoinType::{self, Inner, Right, RightAnti, RightMark, RightSemi};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext,
};

/// Joins that can have their whole left side in each task. Any other would add the left rows that
/// its own task has not matched.
const RIGHT_DRIVEN: [JoinType; 5] = [Inner, Right, RightAnti, RightMark, RightSemi];

/// The kind of a plan's hash joins. The scheduler must be told it, so that it leaves every one as it is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JoinDistribution {
    /// Each join sends its left side to every task.
    Broadcast,
    Partitioned,
}

impl JoinDistribution {
    /// The kind that all hash joins of a plan have; `None` if they are of both kinds, or one cannot be
    /// kept.
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<Self>> {
        let if_all_are = |kind: Self| {
            let differs = |plan: &Arc<dyn ExecutionPlan>| {
                plan.downcast_ref().map_or(Ok(false), |join| Ok(Self::of_join(join)? != Some(kind)))
            };
            plan.exists(differs).map(|differs| (!differs).then_some(kind))
        };
        Ok(if_all_are(Self::Partitioned)?.or(if_all_are(Self::Broadcast)?))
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
        // The scheduler and the executors count its operators differently, and the job never ends.
        if plan.is::<UnionExec>() && plan.exists(|node| Ok(node.is::<PlaceholderRowExec>()))? {
            return exec_err!("Ballista cannot run a union with a SELECT that has no table");
        }
        let aggregates = plan.downcast_ref::<AggregateExec>().map(AggregateExec::aggr_expr);
        if aggregates.unwrap_or_default().iter().any(|call| call.is_reversed()) {
            return exec_err!("the order of one of its aggregates cannot be sent");
        }
        Ok(false)
    };
    plan.exists(check).map(drop)
}

/// Window functions that give the same when the optimiser turns their order round, or that it
/// never turns. The encoding does not say that it has.
const SYMMETRIC: [&str; 15] = [
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "count",
    "sum",
    "avg",
    "min",
    "max",
    "var",
    "var_pop",
    "stddev",
    "stddev_pop",
];

/// Fails for an expression that would reach an executor with another meaning.
pub(super) fn check_expressions(plan: &LogicalPlan, options: &ConfigOptions) -> Result<()> {
    let check = |expr: &Expr| match expr {
        Expr::WindowFunction(call) => {
            let params = &call.params;
            let is_plain =
                params.filter.is_none() && params.null_treatment.is_none() && !params.distinct;
            match is_plain && SYMMETRIC.contains(&call.fun.name().trim_start_matches("precise_")) {
                true => Ok(TreeNodeRecursion::Continue),
                false => exec_err!("this window function {} cannot be sent", call.fun.name()),
            }
        }
        // An executor looks functions up by name, and its own know no time zone.
        Expr::ScalarFunction(call)
            if options.execution.time_zone.is_some()
                && call.func.inner().with_updated_config(options).is_some() =>
        {
            exec_err!("{} depends on the session's time zone", call.name())
        }
        _ => Ok(TreeNodeRecursion::Continue),
    };
    plan.apply_with_subqueries(|plan| plan.apply_expressions(|expr| expr.apply(check))).map(drop)
}
