//! `at_points`: a grid's values at the rows of a table.
//!
//! [`plan`] says what becomes of each column. [`along_axis`] finds the points along one coordinate, and
//! [`nearest_cell`] among cells that several coordinates locate. [`sample`] makes the grid of the result.

mod along_axis;
mod nearest_cell;
mod plan;
mod point_angles;
mod sample;

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;

pub(super) use self::nearest_cell::{in_degrees, metric_of};
pub(super) use self::plan::{SamplingMethod, SamplingPlan};
pub(super) use self::sample::sampled;
use super::bound_grid::BoundGrid;
use super::distances::Tolerance;
use super::{Call, SpatialFunction, rows_of};
use crate::query::ZarrTable;
use crate::query::bind::Slice;
use crate::query::tables::builders::Table;
use crate::query::tables::by_url::small_table_at;
use crate::query::tables::functions::Arguments;

#[derive(Debug)]
struct AtPoints {
    points: LogicalPlan,
    method: SamplingMethod,
    tolerance: Tolerance,
}

pub(crate) fn at_points(state: &SessionState, mut arguments: Arguments) -> Table {
    let method = arguments.named.take("method")?.unwrap_or(SamplingMethod::Nearest);
    let tolerance = arguments.named.take("tolerance")?.unwrap_or_default();
    let call = Call::new(&arguments, "the points", state);
    let ([grid, points], state) = (call.tables(&arguments)?, &call.state);
    call.block_on(async {
        let points =
            call.plan(points, async |paths| small_table_at(state, call.name, paths).await).await?;
        let positions = points.schema().fields().iter().map(|field| field.name().clone()).collect();
        let open = async |paths| {
            ZarrTable::with_options(paths, arguments.named)?.positions(positions).open(state).await
        };
        call.table(call.plan(grid, open).await?, AtPoints { points, method, tolerance }).await
    })
}

#[async_trait]
impl SpatialFunction for AtPoints {
    fn other_input(&self) -> Option<&LogicalPlan> {
        Some(&self.points)
    }

    async fn schema(&self, grid: &LogicalPlan, state: &SessionState) -> Result<SchemaRef> {
        let points = state.optimize(&self.points)?.schema().inner().clone();
        Ok(SamplingPlan::new(BoundGrid::of(grid, state).await?, points, self.method)?.schema())
    }

    async fn bind(
        &self,
        grid: &LogicalPlan,
        _: &HashSet<&str>,
        state: &SessionState,
    ) -> Result<(SchemaRef, Slice)> {
        let points = rows_of(&self.points, "points", state).await?;
        let plan =
            SamplingPlan::new(BoundGrid::of(grid, state).await?, points.schema(), self.method)?;
        self.tolerance.check(&plan.coordinates())?;
        let grid = sampled(&plan, &points, &self.tolerance, state).await?;
        Ok((plan.schema(), Slice::whole(Arc::new(grid))))
    }
}
