//! The statistics and orderings that a grid scan gives the planner, without reading any values.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Result, ScalarValue, Statistics};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::{Accumulator, Expr};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};

use crate::grid::{Labels, Positions};
use crate::query::bind::Slice;

/// Unordered labels are searched for their extremes only up to this many.
const MAX_SCANNED_LABELS: usize = 1 << 12;

/// The statistics of a slice's columns, which have this schema. They are exact unless it has a mask.
pub(crate) fn statistics(slice: &Slice, schema: &Schema) -> Result<Statistics> {
    let Slice { grid, selection, .. } = slice;
    let rows = selection.cells();
    let of_column = |(expr, field): (&Expr, &FieldRef)| {
        let mut statistics = ColumnStatistics::new_unknown();
        if !field.is_nullable() {
            statistics.null_count = Precision::Exact(0);
        }
        if let Some(bytes) =
            field.data_type().primitive_width().and_then(|width| width.checked_mul(rows))
        {
            statistics.byte_size = Precision::Exact(bytes);
        }
        if let Some((axis, labels)) =
            slice.source_of(expr).and_then(|column| grid.index(column)).filter(|_| rows > 0)
        {
            let positions = selection.positions(axis);
            if let Some((min, max)) = extremes(labels, positions)? {
                (statistics.min_value, statistics.max_value) =
                    (Precision::Exact(min), Precision::Exact(max));
            }
            if labels.trend().is_some_and(|trend| trend.strict) && !field.data_type().is_floating()
            {
                statistics.distinct_count = Precision::Exact(positions.len());
            }
        }
        Ok(statistics)
    };
    let column_statistics: Vec<_> =
        slice.columns.iter().zip(schema.fields()).map(of_column).collect::<Result<_>>()?;
    let total_byte_size = column_statistics
        .iter()
        .fold(Precision::Exact(0), |sum, column| sum.add(&column.byte_size));
    let exact = Statistics { num_rows: Precision::Exact(rows), total_byte_size, column_statistics };
    Ok(if slice.mask.is_empty() { exact } else { exact.to_inexact() })
}

fn extremes(labels: &Labels, positions: &Positions) -> Result<Option<(ScalarValue, ScalarValue)>> {
    let span = positions.span();
    let candidates = match labels.trend() {
        Some(_) => labels.take(&[span.start, span.end - 1].into_iter().collect())?,
        None if positions.len() <= MAX_SCANNED_LABELS => labels.take(positions)?,
        None => return Ok(None),
    };
    if candidates.data_type().is_nested() || candidates.logical_null_count() > 0 {
        return Ok(None);
    }
    let (mut min, mut max) = (
        MinAccumulator::try_new(candidates.data_type())?,
        MaxAccumulator::try_new(candidates.data_type())?,
    );
    let candidates = [candidates];
    min.update_batch(&candidates)?;
    max.update_batch(&candidates)?;
    Ok(Some((min.evaluate()?, max.evaluate()?)))
}

/// The orders of the selected cells, as far as the projected columns show them.
pub(crate) fn orderings(slice: &Slice, schema: &Schema) -> Vec<LexOrdering> {
    let sort = |(column, descending): (usize, bool)| {
        let index = slice.columns.iter().position(|expr| slice.source_of(expr) == Some(column))?;
        let expr = Arc::new(Column::new(schema.field(index).name(), index));
        Some(PhysicalSortExpr::new(expr, SortOptions { descending, nulls_first: descending }))
    };
    let mut orderings = Vec::new();
    for key in slice.grid.orderings(&slice.selection) {
        let ordering = LexOrdering::new(key.into_iter().map_while(sort));
        orderings.extend(ordering.filter(|ordering| !orderings.contains(ordering)));
    }
    orderings
}
