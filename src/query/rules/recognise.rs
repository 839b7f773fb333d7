//! Replaces each step of a plan that may give a grid by a scan of a [`DerivedTable`].
//!
//! It looks only at the plan's shape. Whether the data fits is found when that table is scanned.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, Union};
use datafusion::optimizer::optimizer::ApplyOrder;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use super::rewrite::with_inputs;
use super::{grouping_sets, union_aggregates};
use crate::query::DerivedTable;
use crate::query::bind::view::{is_grid, only_table};
use crate::query::settings::Settings;
use crate::query::tables::unnamed::in_place_of;

pub(super) const NAME: &str = "latticeql_recognise_grids";

#[derive(Debug)]
pub(super) struct Recognise;

impl OptimizerRule for Recognise {
    fn name(&self) -> &str {
        NAME
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        step: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        // DataFusion's `PREPARE` optimises with no start time, and again at each execution.
        if config.query_execution_start_time().is_none()
            || !Settings::pushes_down(&config.options())
        {
            return Ok(Transformed::no(step));
        }
        if let LogicalPlan::Aggregate(aggregate) = &step
            && let Some(merged) = union_aggregates::aggregate_per_branch(aggregate)?
        {
            return Ok(Transformed::yes(merged));
        }
        with_unions_as_grids(step)?.transform_data(|step| {
            if let LogicalPlan::Aggregate(aggregate) = &step
                && let Some(plain) = grouping_sets::plain_aggregates(aggregate)?
            {
                return Ok(Transformed::yes(plain));
            }
            recognised(step)
        })
    }
}

/// Replaces each `UNION ALL` of grids that an aggregate, a join or a window reads by a table. Any other is left to
/// DataFusion, which passes its rows on at no cost.
fn with_unions_as_grids(step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    // Groups are few already, and may be totals that are about to be merged.
    let is_wanted = |union: &Union| match &step {
        LogicalPlan::Aggregate(_) => {
            union.inputs.iter().any(|branch| union_aggregates::has_cells(branch))
        }
        other => matches!(other, LogicalPlan::Join(_) | LogicalPlan::Window(_)),
    };
    let (mut inputs, mut has_changed) = (Vec::new(), false);
    for input in step.inputs() {
        let is_replaced = union_aggregates::union_below(input).is_some_and(is_wanted);
        let replaced = if is_replaced { union_as_grid(input)? } else { None };
        has_changed |= replaced.is_some();
        inputs.push(replaced.unwrap_or_else(|| input.clone()));
    }
    Ok(if has_changed {
        Transformed::yes(with_inputs(step, inputs)?)
    } else {
        Transformed::no(step)
    })
}

/// A plan that filters and projects a `UNION ALL` of grids, with a table in the union's place.
pub(crate) fn union_as_grid(plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    let union = union_aggregates::union_below(plan);
    match union.filter(|union| union.inputs.iter().all(|branch| shows_a_grid(branch))) {
        Some(union) if can_run_alone(plan)? => {
            let table = Arc::new(DerivedTable::new(LogicalPlan::Union(union.clone())));
            union_aggregates::with_union_replaced(plan, in_place_of(&union.schema, "union", table)?)
                .map(Some)
        }
        _ => Ok(None),
    }
}

pub(super) fn recognised(step: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let label = match &step {
        _ if !step.inputs().into_iter().any(comes_from_a_grid) => return Ok(Transformed::no(step)),
        LogicalPlan::Aggregate(aggregate) if grouping_sets::is_merge(aggregate) => {
            return Ok(Transformed::no(step));
        }
        LogicalPlan::Aggregate(_) => "groups",
        LogicalPlan::Join(_) => "join",
        LogicalPlan::Window(_) => "window",
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_)
            if shows_a_grid(step.inputs()[0])
                && has_expr(&step, |expr| matches!(expr, Expr::ScalarSubquery(_)))? =>
        {
            "subquery"
        }
        _ => return Ok(Transformed::no(step)),
    };
    if !can_run_alone(&step)? {
        return Ok(Transformed::no(step));
    }
    let schema = step.schema().clone();
    in_place_of(&schema, label, Arc::new(DerivedTable::new(step))).map(Transformed::yes)
}

/// Whether a plan only filters and projects a grid.
pub(super) fn shows_a_grid(plan: &LogicalPlan) -> bool {
    let scan = only_table(plan).filter(|scan| scan.fetch.is_none());
    scan.and_then(|scan| source_as_provider(&scan.source).ok())
        .is_some_and(|table| is_grid(table.as_ref()))
}

/// Whether a plan shows a grid, or has only limited or unnested its rows. A step above those is bound only to say why
/// it works on rows.
fn comes_from_a_grid(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Unnest(_) => comes_from_a_grid(plan.inputs()[0]),
        LogicalPlan::TableScan(scan) => {
            source_as_provider(&scan.source).is_ok_and(|table| is_grid(table.as_ref()))
        }
        _ => false,
    }
}

fn has_expr(step: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let visit = |expr: &Expr| Ok(stop_if(expr.exists(|part| Ok(test(part)))?));
    Ok(step.apply_expressions(visit)? == TreeNodeRecursion::Stop)
}

/// Whether a plan needs neither an outer query's row, nor a parameter, nor a recursion's last rows.
fn can_run_alone(plan: &LogicalPlan) -> Result<bool> {
    let reaches_out = |step: &LogicalPlan| {
        let is_recursive = matches!(step, LogicalPlan::TableScan(scan)
            if source_as_provider(&scan.source).is_ok_and(|table| table.is::<CteWorkTable>()));
        let is_open =
            |expr: &Expr| matches!(expr, Expr::OuterReferenceColumn(..) | Expr::Placeholder(_));
        Ok(stop_if(is_recursive || has_expr(step, is_open)?))
    };
    Ok(plan.apply_with_subqueries(reaches_out)? != TreeNodeRecursion::Stop)
}

fn stop_if(found: bool) -> TreeNodeRecursion {
    if found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}
