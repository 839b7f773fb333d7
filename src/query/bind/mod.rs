//! Turns a plan into operations on the grids as they are now.
//!
//! Binding may read: it looks at the storage, runs subqueries and small tables, and matches labels. If
//! the data does not fit the algebra it *declines*, and DataFusion runs the plan on rows.

pub(crate) mod aggregate;
mod declined;
pub(crate) mod filters;
pub(crate) mod grid_rows;
pub(crate) mod infer_grid;
mod join;
pub(crate) mod label_search;
mod null_mask;
mod point_filters;
mod slice;
pub(crate) mod stored_rows;
pub(crate) mod subqueries;
pub(crate) mod view;
mod whole_arrays;
mod window;

use datafusion::common::Result;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};

use self::aggregate::groups::BY_VALUES;
use self::aggregate::{GridAggregate, by_values};
pub(crate) use self::declined::{Declined, decline};
pub(crate) use self::slice::Slice;
use self::view::slice_of;
use super::PointsTable;
use super::settings::budget;

/// The outcome of binding one step of a plan.
#[derive(Debug)]
pub(crate) struct BoundStep {
    pub slice: Result<Slice, Declined>,
    /// The step with the values of its subqueries and the rows of its small table. It binds in the same
    /// way in any process, and on rows it runs neither again.
    pub prebound: LogicalPlan,
}

pub(crate) async fn bind(step: &LogicalPlan, state: &SessionState) -> Result<BoundStep> {
    // A statement may have many steps, and can be cancelled between them.
    tokio::task::yield_now().await;
    let mut settled = subqueries::with_values(step.clone(), state, true).await?;
    Ok(BoundStep {
        slice: Declined::catch(slice_for(&mut settled, state).await)?,
        prebound: settled,
    })
}

/// Finds a plan that still does most of its work on the grid, for a step that has declined.
pub(crate) async fn plan_partly_on_grid(
    step: &LogicalPlan,
    reason: Declined,
    state: &SessionState,
) -> Result<LogicalPlan> {
    match step {
        LogicalPlan::Aggregate(aggregate) if reason == BY_VALUES => {
            by_values::plan(aggregate, state).await
        }
        _ => Err(reason.into()),
    }
}

async fn slice_for(step: &mut LogicalPlan, state: &SessionState) -> Result<Slice> {
    let props = state.execution_props();
    match step {
        LogicalPlan::Join(join) => join::bind(join, state).await,
        LogicalPlan::Aggregate(aggregate)
            if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            decline("it has grouping sets")
        }
        LogicalPlan::Aggregate(aggregate) => {
            let mut cells = slice_of(&aggregate.input, state).await?;
            if let Some(column) = cells.column_with_holes()
                && !GridAggregate::of(&cells, aggregate)?
                    .reads(cells.grid.schema().field(column).name())
            {
                cells = cells.without_needless_null_mask(state).await?;
            }
            let cells = cells.with_points_gathered(props)?;
            let (groups, _) =
                GridAggregate::of(&cells, aggregate)?.bind(cells, budget(state), props)?;
            groups.filtered(Vec::new(), props)
        }
        LogicalPlan::Window(window) => {
            let cells =
                slice_of(&window.input, state).await?.without_needless_null_mask(state).await?;
            window::bind(cells, window, budget(state), props)
        }
        LogicalPlan::TableScan(scan) => {
            match source_as_provider(&scan.source)?.downcast_ref::<PointsTable>() {
                Some(points) => points.slice(scan, state).await,
                None => infer_grid::bind(scan, state).await,
            }
        }
        view => slice_of(view, state).await,
    }
}
