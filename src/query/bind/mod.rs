//! Turns a plan into operations on the grids as they are now.
//!
//! Binding may read: it looks at the storage, runs subqueries and small tables, and matches labels. If
//! the data does not fit the algebra it *declines*, and DataFusion runs the plan on rows.

mod aggregate;
mod arrange;
pub(crate) mod calls;
mod declined;
pub(crate) mod filters;
pub(crate) mod grid_rows;
mod join;
mod joining;
mod matching;
mod points;
pub(crate) mod search;
mod sides;
mod slice;
mod small;
pub(crate) mod subqueries;
mod tuples;
pub(crate) mod view;

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

pub(crate) use self::declined::{Declined, decline};
pub(crate) use self::slice::Slice;
use self::view::slice_of;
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

async fn slice_for(step: &mut LogicalPlan, state: &SessionState) -> Result<Slice> {
    let props = state.execution_props();
    match step {
        LogicalPlan::Join(own) => join::bind(own, state).await,
        LogicalPlan::Aggregate(own) => {
            let cells = slice_of(&own.input, state).await?.with_points_gathered(props)?;
            aggregate::bind(cells, own, budget(state), props)
        }
        view => slice_of(view, state).await,
    }
}
