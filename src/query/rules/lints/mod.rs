//! Lints: warnings for statements that are valid, and almost surely not what was meant.

mod bit_operators;
mod integer_ratios;
mod leading_digits;
mod longitudes;
mod repeated_rows;
mod repeated_variables;
mod units;
mod unmatched_labels;
mod weighted_ratios;

use datafusion::arrow::datatypes::Field;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan};

pub(crate) use self::bit_operators::BitOperators;
pub(crate) use self::integer_ratios::IntegerRatios;
pub(crate) use self::units::MixedUnits;
pub(crate) use self::unmatched_labels::UnmatchedLabels;
pub(crate) use self::weighted_ratios::WeightedRatios;
use crate::formats::dataset::{ATTRIBUTES_KEY, COORDINATE_KEY};

/// Whether a column holds the values of a store's variable, and not a coordinate.
pub(crate) fn is_variable(field: &Field) -> bool {
    field.metadata().contains_key(ATTRIBUTES_KEY) && !field.metadata().contains_key(COORDINATE_KEY)
}

pub(crate) fn warn(plan: &LogicalPlan) -> Result<()> {
    plan.apply_with_subqueries(|plan| {
        longitudes::warn(plan);
        match plan {
            LogicalPlan::Projection(projection) => leading_digits::warn(projection),
            LogicalPlan::Aggregate(step) => warn_of_copies(plan, &step.aggr_expr, &step.group_expr),
            LogicalPlan::Window(step) => warn_of_copies(plan, &step.window_expr, &[]),
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })
    .map(drop)
}

fn warn_of_copies(step: &LogicalPlan, calls: &[Expr], keys: &[Expr]) {
    if !repeated_variables::warn(step, calls, keys) {
        repeated_rows::warn(step, calls);
    }
}
