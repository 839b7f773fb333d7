//! Turns a plan into operations on the grids as they are now.
//!
//! Binding may read: it looks at the storage, runs subqueries and small tables, and matches labels. If
//! the data does not fit the algebra it *declines*, and DataFusion runs the plan on rows.

pub(crate) mod aggregate;
mod declined;
pub(crate) mod filters;
pub(crate) mod grid_rows;
pub(crate) mod infer_grid;
pub(crate) mod join;
pub(crate) mod label_search;
mod labels;
mod null_mask;
mod point_filters;
mod series;
mod slice;
pub(crate) mod stored_rows;
pub(crate) mod subqueries;
mod union;
pub(crate) mod view;
mod whole_arrays;
mod window;

use datafusion::common::Result;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

use self::aggregate::by_values;
pub(crate) use self::declined::{Declined, MANY_CELLS, decline};
pub(crate) use self::slice::Slice;
use self::view::slice_of;
use super::SpatialTable;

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
        LogicalPlan::Aggregate(aggregate) if reason == Declined::KeysAreValues => {
            by_values::plan(aggregate, state).await
        }
        _ => Err(reason.into()),
    }
}

async fn slice_for(step: &mut LogicalPlan, state: &SessionState) -> Result<Slice> {
    match step {
        LogicalPlan::Join(join) => join::bind(join, state).await,
        LogicalPlan::Aggregate(aggregate) => aggregate::bind(aggregate, state).await,
        LogicalPlan::Window(window) => window::bind(window, state).await,
        LogicalPlan::Union(union) => union::bind(union, state).await,
        LogicalPlan::TableScan(scan) => {
            match source_as_provider(&scan.source)?.downcast_ref::<SpatialTable>() {
                Some(table) => table.slice(scan, state).await,
                None => infer_grid::bind(scan, state).await,
            }
        }
        view => slice_of(view, state).await,
    }
}
