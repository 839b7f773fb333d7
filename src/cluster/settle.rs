//! Decides, in the client, what becomes of each recognised step.
//!
//! One that binds travels with its small tables, so that every executor finds the same grid. Any other
//! is put back, for Ballista's own operators. The grid of an aggregate is shared out by groups; if these
//! are few, its cells are cut into shares instead, and only each share's totals travel.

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
use crate::query::bind::Slice;
use crate::query::bind::calls::Call;
use crate::query::bind::subqueries::with_values;
use crate::query::bind::view::{only_table, slice_of};
use crate::query::rules::partials::Partials;
use crate::query::rules::rewrite::{with_inputs, with_names_of};
use crate::query::scan::grid::Wanted;
use crate::query::shares::{Portion, ROWS, Shares, cut};

pub(super) struct Settler<'a> {
    pub state: &'a SessionState,
    pub can_send: &'a (dyn Fn(&dyn TableProvider) -> bool + Sync),
}

impl Settler<'_> {
    pub fn settle(&self, plan: LogicalPlan) -> BoxFuture<'_, Result<LogicalPlan>> {
        let settling = async move {
            if let LogicalPlan::TableScan(scan) = plan {
                return self.settle_scan(scan).await;
            }
            let mut inputs = Vec::new();
            for input in plan.inputs() {
                inputs.push(self.settle(input.clone()).await?);
            }
            with_inputs(plan, inputs)
        };
        settling.boxed()
    }

    async fn settle_scan(&self, scan: TableScan) -> Result<LogicalPlan> {
        let table = source_as_provider(&scan.source)?;
        if let Some(shares) = table.downcast_ref::<Shares>() {
            let mut shares = shares.clone();
            for input in &mut shares.inputs {
                *input = all_with_small_tables(input.clone(), self.state).await?;
            }
            return Ok(with_source(scan, Arc::new(shares)));
        }
        let Some(derived) = table.downcast_ref::<DerivedTable>() else {
            return Ok(LogicalPlan::TableScan(scan));
        };
        let bound = derived.bound(self.state).await?;
        let mut on_rows = derived.original().clone();
        if let Ok(slice) = &bound.slice {
            let settled = with_small_tables(derived, self.state).await?;
            if (self.can_send)(&settled) {
                match self.in_shares(settled.original(), slice).await? {
                    Some(merge) => on_rows = merge,
                    None => return Ok(with_source(scan, Arc::new(settled))),
                }
            }
        }
        let (schema, step) = (derived.schema(), DerivedTable::new(on_rows));
        let wanted = Wanted::new(&schema, scan.projection.as_ref(), &scan.filters, scan.fetch);
        let plan = with_values(step.on_rows(&wanted, self.state)?, self.state, true).await?;
        with_names_of(&scan.projected_schema, self.settle(plan).await?)
    }

    /// `None` unless the step is an aggregate whose grid of `groups` would leave executors idle.
    fn in_shares<'a>(
        &'a self,
        step: &'a LogicalPlan,
        groups: &'a Slice,
    ) -> BoxFuture<'a, Result<Option<LogicalPlan>>> {
        let splitting = async move {
            let LogicalPlan::Aggregate(aggregate) = step else { return Ok(None) };
            let cells = slice_of(&aggregate.input, self.state).await?;
            if cells.grid.source().is_costly() {
                return self.over_shares(step).await;
            }
            let parts = self.cut_cells(&cells, groups)?;
            if parts.len() < 2 {
                return Ok(None);
            }
            let Some(partials) = Partials::of(aggregate) else {
                // Ballista shares any function out, from rows.
                let has_kernel = |own: &Expr| {
                    Call::new(own.clone().unalias_nested().data)
                        .is_some_and(|own| own.statistic().is_some() || own.ignores_repeats())
                };
                return Ok((!aggregate.aggr_expr.iter().all(has_kernel)).then(|| step.clone()));
            };
            let totals = partials.of_part(aggregate.input.clone())?;
            let shares = Shares {
                task: ROWS,
                arguments: serde_json::Value::Null,
                schema: DFSchema::inner(&Partials::names_for(&totals)?).clone(),
                inputs: vec![totals],
                rows: groups.selection.cells(),
                parts,
            };
            partials.merge(shares.into_plan()?).map(Some)
        };
        splitting.boxed()
    }

    /// An aggregate of groups runs on rows, if those groups are made in shares.
    async fn over_shares(&self, step: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let settled = self.settle(step.clone()).await?;
        Ok(only_table(settled.inputs()[0]).is_none().then_some(settled))
    }

    fn cut_cells(&self, cells: &Slice, groups: &Slice) -> Result<Vec<Portion>> {
        let (read, totals) = (variables_of(cells)?, variables_of(groups)?);
        if read.is_empty() || totals.is_empty() {
            return Ok(Vec::new());
        }
        let (layout, config) = (groups.grid.layout(&totals), self.state.config());
        let tiles = Tiling::ordered(groups.selection.clone(), &layout, config.batch_size()).len();
        Ok(cut(
            &cells.selection,
            &cells.grid.layout(&read),
            config.target_partitions() / tiles.max(1),
        ))
    }
}

fn variables_of(slice: &Slice) -> Result<Vec<usize>> {
    let columns = slice.columns.iter().chain(&slice.mask).map(|own| columns_of(&slice.grid, own));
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
    let settled = table.bound(state).await?.settled.clone();
    all_with_small_tables(settled, state).await.map(DerivedTable::new)
}

fn all_with_small_tables(
    plan: LogicalPlan,
    state: &SessionState,
) -> BoxFuture<'_, Result<LogicalPlan>> {
    let settling = async move {
        let mut tables = tables_of(&plan)?;
        for table in &mut tables {
            if let Some(derived) = table.downcast_ref::<DerivedTable>() {
                *table = Arc::new(with_small_tables(derived, state).await?);
            }
        }
        with_tables(plan, tables)
    };
    settling.boxed()
}
