//! Rewrites an aggregate of a grid into a scan of the grid of its groups.
//!
//! When every grouping expression depends on one axis, the groups are all combinations of each
//! axis's groups: another grid. The keys are its index columns, and the aggregates are its values,
//! worked out by reducing cells when a tile is read. So filters on the result, its order, and
//! aggregates of it get all that a stored grid gets.
//!
//! What the axes alone can answer becomes an index column too, and reads nothing: `DISTINCT`,
//! `count(*)`, and `min`, `max` and `count(DISTINCT ..)` of labels. A search for duplicate keys is
//! then a filter on such a column, which selects no position.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::rewrite::renamed_as;
use crate::grid::ops::reduce::Budget;
use crate::query::GridTable;
use crate::query::bind::aggregate::Derived;
use crate::query::bind::view::GridView;
use crate::query::scan::meter::memory_limit;
use crate::query::session::{Resources, Settings};
use crate::storage::Background;

#[derive(Debug)]
pub(crate) struct ReduceOnGrid {
    background: Arc<Background>,
    memory_limit: usize,
}

impl OptimizerRule for ReduceOnGrid {
    fn name(&self) -> &str {
        "latticeql_reduce_on_grid"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        Ok(match &plan {
            LogicalPlan::Aggregate(aggregate)
                if let Some(reduced) = self.reduce(aggregate, config)? =>
            {
                Transformed::yes(reduced)
            }
            _ => Transformed::no(plan),
        })
    }
}

impl ReduceOnGrid {
    pub fn new(session: &dyn Session) -> Self {
        Self {
            background: Resources::of(session).background.clone(),
            memory_limit: memory_limit(session),
        }
    }

    fn derive(
        &self,
        aggregate: &Aggregate,
        config: &dyn OptimizerConfig,
    ) -> Result<Option<Derived>> {
        // DataFusion's `PREPARE` optimises with no start time. That plan outlives the grid as it is
        // now, and is optimised again at each execution.
        let start = config.query_execution_start_time();
        let view = GridView::of(&aggregate.input)
            .filter(|_| start.is_some() && Settings::pushes_down(&config.options()));
        let Some(view) = view else { return Ok(None) };
        let grid = match view.table().seen_since(start) {
            Some(grid) => grid,
            None => self.background.block_on(view.table().current(start))?,
        };
        let mut props = ExecutionProps::new();
        props.mark_start_execution(config.options());
        props.query_execution_start_time = start;
        let cores = config.options().execution.target_partitions.max(1);
        crate::query::bind::aggregate::derive(
            &grid,
            &view,
            aggregate,
            Budget { memory: self.memory_limit, cores },
            &props,
        )
    }

    fn reduce(
        &self,
        aggregate: &Aggregate,
        config: &dyn OptimizerConfig,
    ) -> Result<Option<LogicalPlan>> {
        let Some(Derived { grid, filter }) = self.derive(aggregate, config)? else {
            return Ok(None);
        };
        if Settings::of(&config.options()).on_cluster
            && let Some(plan) = super::split::split(aggregate, &grid, &config.options())?
        {
            return Ok(Some(plan));
        }
        let mut plan = crate::query::tables::unnamed::scan(
            "groups",
            Arc::new(GridTable::of_groups(grid, aggregate)),
        )?;
        if let Some(filter) = filter {
            plan = plan.filter(filter)?;
        }
        named_as(aggregate, plan.build()?).map(Some)
    }
}

/// A plan's first columns under the names of an aggregate's.
pub(super) fn named_as(aggregate: &Aggregate, plan: LogicalPlan) -> Result<LogicalPlan> {
    let columns = plan.schema().columns().into_iter().map(Expr::Column);
    renamed_as(&aggregate.schema, columns, Arc::new(plan))
}

/// The table that the rule scans in the place of this aggregate.
pub(crate) fn groups_table(
    plan: &LogicalPlan,
    state: &datafusion::execution::SessionState,
) -> Result<Option<GridTable>> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return Ok(None) };
    let rule = ReduceOnGrid::new(state);
    Ok(rule.derive(aggregate, state)?.map(|derived| GridTable::of_groups(derived.grid, aggregate)))
}
