//! Binds each recognised step in the client first, and decides what becomes of it.
//!
//! A step that binds travels with its small tables, so that every executor finds the same grid. Any other
//! is put back, for Ballista's own operators. The grid of an aggregate is shared out by groups; if these
//! are few, its cells are cut into the parts of a partitioned task instead, and only each part's totals
//! travel.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::describe::{tables_of, with_tables};
use crate::grid::Tiling;
use crate::grid::expression::columns_of;
use crate::query::DerivedTable;
use crate::query::bind::aggregate::calls::AggregateCall;
use crate::query::bind::subqueries::with_values;
use crate::query::bind::view::{only_table, slice_of};
use crate::query::bind::{Declined, MANY_CELLS, Slice};
use crate::query::partitioned_task::{PartitionedTask, Portion, QUERY_TASK, split_selection};
use crate::query::rules::partial_aggregates::Partials;
use crate::query::rules::rewrite::{with_inputs, with_names_of};
use crate::query::scan::grid::ScanRequest;
use crate::query::settings::Settings;

pub(super) struct Prebinder<'a> {
    pub state: &'a SessionState,
    pub can_send: &'a (dyn Fn(&dyn TableProvider) -> bool + Sync),
}

impl Prebinder<'_> {
    pub fn prebind(&self, plan: LogicalPlan) -> BoxFuture<'_, Result<LogicalPlan>> {
        let prebinding = async move {
            if let LogicalPlan::TableScan(scan) = plan {
                return self.prebind_scan(scan).await;
            }
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.prebind(input.clone()).await?);
            }
            with_inputs(plan, inputs)
        };
        prebinding.boxed()
    }

    async fn prebind_scan(&self, scan: TableScan) -> Result<LogicalPlan> {
        let table = source_as_provider(&scan.source)?;
        if let Some(task) = table.downcast_ref::<PartitionedTask>() {
            let mut task = task.clone();
            for input in &mut task.inputs {
                *input = all_with_small_tables(input.clone(), self.state).await?;
            }
            return Ok(with_source(scan, Arc::new(task)));
        }
        let Some(derived) = table.downcast_ref::<DerivedTable>() else {
            return Ok(LogicalPlan::TableScan(scan));
        };
        let bound = derived.bound(self.state).await?;
        let mut on_rows = derived.original().clone();
        if let Ok(slice) = &bound.slice {
            let prebound = with_small_tables(derived, self.state).await?;
            if (self.can_send)(&prebound) {
                match self.as_partitioned_task(prebound.original(), slice).await? {
                    Some(merge) => on_rows = merge,
                    None => return Ok(with_source(scan, Arc::new(prebound))),
                }
            }
        }
        if let Err(reason) = bound.slice {
            self.warn_of_many_rows(&on_rows, reason).await?;
        }
        let (schema, step) = (derived.schema(), DerivedTable::new(on_rows));
        let wanted = ScanRequest::new(&schema, scan.projection.as_ref(), &scan.filters, scan.fetch);
        let plan = with_values(step.on_rows(&wanted, self.state)?, self.state, true).await?;
        with_names_of(&scan.projected_schema, self.prebind(plan).await?)
    }

    /// The executors' scans do not know why they make rows, so the client warns.
    async fn warn_of_many_rows(&self, step: &LogicalPlan, reason: Declined) -> Result<()> {
        for input in step.inputs() {
            if let Ok(cells) = Declined::catch(slice_of(input, self.state).await)?
                && cells.mask.is_empty()
                && cells.selection.cells() > MANY_CELLS
                && !Settings::of(self.state.config_options()).reads_often
            {
                reason.warn();
            }
        }
        Ok(())
    }

    /// Rewrites an aggregate as a merge of partial totals, or puts it back to run on rows. `None` unless
    /// the step is an aggregate whose grid of `groups` would leave executors idle.
    fn as_partitioned_task<'a>(
        &'a self,
        step: &'a LogicalPlan,
        groups: &'a Slice,
    ) -> BoxFuture<'a, Result<Option<LogicalPlan>>> {
        let splitting = async move {
            let LogicalPlan::Aggregate(aggregate) = step else { return Ok(None) };
            let cells = slice_of(&aggregate.input, self.state).await?;
            if cells.grid.source().is_costly() {
                return self.over_partitioned_task(step).await;
            }
            let parts = self.cut_cells(&cells, groups)?;
            if parts.len() < 2 {
                return Ok(None);
            }
            let Some(partials) = Partials::of(aggregate) else {
                // Ballista shares any function out, from rows.
                let has_kernel = |expr: &Expr| {
                    AggregateCall::new(expr.clone().unalias_nested().data)
                        .is_some_and(|call| call.statistic().is_some() || call.ignores_repeats())
                };
                return Ok((!aggregate.aggr_expr.iter().all(has_kernel)).then(|| step.clone()));
            };
            let totals = partials.of_part(aggregate.input.clone())?;
            let task = PartitionedTask {
                task: QUERY_TASK,
                arguments: serde_json::Value::Null,
                schema: DFSchema::inner(&Partials::names_for(&totals)?).clone(),
                inputs: vec![totals],
                rows: groups.selection.cells(),
                portions: parts,
            };
            partials.merge(task.into_plan()?).map(Some)
        };
        splitting.boxed()
    }

    /// Puts an aggregate of groups back to run on rows, if those groups are made by a partitioned task.
    async fn over_partitioned_task(&self, step: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let prebound = self.prebind(step.clone()).await?;
        Ok(only_table(prebound.inputs()[0]).is_none().then_some(prebound))
    }

    fn cut_cells(&self, cells: &Slice, groups: &Slice) -> Result<Vec<Portion>> {
        let (read, totals) = (variables_of(cells)?, variables_of(groups)?);
        if read.is_empty() || totals.is_empty() {
            return Ok(Vec::new());
        }
        let (layout, config) = (groups.grid.layout(&totals), self.state.config());
        let tiles = Tiling::ordered(groups.selection.clone(), &layout, config.batch_size()).len();
        Ok(split_selection(
            &cells.selection,
            &cells.grid.layout(&read),
            config.target_partitions() / tiles.max(1),
        ))
    }
}

fn variables_of(slice: &Slice) -> Result<Vec<usize>> {
    let columns = slice.columns.iter().chain(&slice.mask).map(|expr| columns_of(&slice.grid, expr));
    Ok(slice.grid.variables(columns.collect::<Result<Vec<_>>>()?.concat()))
}

fn with_source(scan: TableScan, table: Arc<dyn TableProvider>) -> LogicalPlan {
    LogicalPlan::TableScan(TableScan { source: provider_as_source(table), ..scan })
}

/// The table with the values of its subqueries and the rows of its small tables, and so for those that
/// it reads.
pub(super) async fn with_small_tables(
    table: &DerivedTable,
    state: &SessionState,
) -> Result<DerivedTable> {
    let prebound = table.bound(state).await?.prebound.clone();
    all_with_small_tables(prebound, state).await.map(DerivedTable::new)
}

fn all_with_small_tables(
    plan: LogicalPlan,
    state: &SessionState,
) -> BoxFuture<'_, Result<LogicalPlan>> {
    let prebinding = async move {
        let mut tables = tables_of(&plan)?;
        for table in &mut tables {
            if let Some(derived) = table.downcast_ref::<DerivedTable>() {
                *table = Arc::new(with_small_tables(derived, state).await?);
            }
        }
        with_tables(plan, tables)
    };
    prebinding.boxed()
}
