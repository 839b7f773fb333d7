//! Turns a plan into operations on the grids as they are now.
//!
//! Binding may read: it looks at the storage, runs subqueries and small tables, and matches labels. If
//! the data does not fit the algebra it *declines*, and DataFusion runs the plan on rows.

mod aggregate;
mod arrange;
mod beside;
mod by_values;
pub(crate) mod calls;
mod declined;
pub(crate) mod filters;
pub(crate) mod grid_rows;
mod groups;
mod join;
mod joining;
mod matching;
mod methods;
mod no_nulls;
mod points;
pub(crate) mod proof;
mod restated;
pub(crate) mod search;
mod series;
mod sides;
mod slice;
mod small;
pub(crate) mod stored_rows;
pub(crate) mod subqueries;
mod tuples;
pub(crate) mod view;
mod whole_arrays;
mod window;

use datafusion::common::Result;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};

use self::aggregate::Step;
pub(crate) use self::declined::{Declined, decline};
use self::groups::BY_VALUES;
pub(crate) use self::slice::Slice;
use self::view::slice_of;
use super::PointsTable;
use super::session::budget;

/// One step of a plan, bound.
#[derive(Debug)]
pub(crate) struct Bound {
    pub slice: Result<Slice, Declined>,
    /// The step with the values of its subqueries and the rows of its small table. It binds in the same
    /// way in any process, and on rows it runs neither again.
    pub settled: LogicalPlan,
}

pub(crate) async fn bind(step: &LogicalPlan, state: &SessionState) -> Result<Bound> {
    let mut settled = subqueries::with_values(step.clone(), state, true).await?;
    Ok(Bound { slice: Declined::catch(slice_for(&mut settled, state).await)?, settled })
}

/// For a step that has declined: a plan that still does most of its work on the grid.
pub(crate) async fn partly(
    step: &LogicalPlan,
    reason: Declined,
    state: &SessionState,
) -> Result<LogicalPlan> {
    match step {
        LogicalPlan::Aggregate(own) if reason == BY_VALUES => by_values::plan(own, state).await,
        _ => Err(reason.into()),
    }
}

async fn slice_for(step: &mut LogicalPlan, state: &SessionState) -> Result<Slice> {
    let props = state.execution_props();
    match step {
        LogicalPlan::Join(own) => join::bind(own, state).await,
        LogicalPlan::Aggregate(own) if matches!(own.group_expr[..], [Expr::GroupingSet(_)]) => {
            decline("it has grouping sets")
        }
        LogicalPlan::Aggregate(own) => {
            let mut cells = slice_of(&own.input, state).await?;
            if let Some(column) = cells.column_with_holes()
                && !Step::of(&cells, own)?.reads(cells.grid.schema().field(column).name())
            {
                cells = cells.proved_full(state).await?;
            }
            let cells = cells.with_points_gathered(props)?;
            let (groups, _) = Step::of(&cells, own)?.bind(cells, budget(state), props)?;
            groups.filtered(Vec::new(), props)
        }
        LogicalPlan::Window(own) => {
            let cells = slice_of(&own.input, state).await?.proved_full(state).await?;
            window::bind(cells, own, budget(state), props)
        }
        LogicalPlan::TableScan(own) => {
            match source_as_provider(&own.source)?.downcast_ref::<PointsTable>() {
                Some(points) => points.slice(own, state).await,
                None => proof::bind(own, state).await,
            }
        }
        view => slice_of(view, state).await,
    }
}
