//! Takes a query over a `UNION ALL` apart into one query for each of its branches.

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::{with_inputs, with_names_of};
use crate::grid::expression::is_self_contained;

/// Plans whose rows are together those of `plan`. Each has the metadata of its own table.
pub(crate) fn branches(plan: &LogicalPlan) -> Result<Vec<LogicalPlan>> {
    let mut found = Vec::new();
    match plan {
        LogicalPlan::Union(union) => {
            for input in &union.inputs {
                for branch in branches(input)? {
                    found.push(with_names_of(&union.schema, branch)?);
                }
            }
        }
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_)
            if plan.expressions().iter().all(is_self_contained) =>
        {
            for branch in branches(plan.inputs()[0])? {
                found.push(with_inputs(plan.clone(), vec![branch])?.recompute_schema()?);
            }
        }
        _ => found.push(plan.clone()),
    }
    Ok(found)
}

/// The value of a plan's column, if the plan writes it out as a constant.
pub(crate) fn constant_in(plan: &LogicalPlan, column: usize) -> Option<ScalarValue> {
    match plan {
        LogicalPlan::Projection(projection) => {
            value_of(&projection.expr[column], &projection.input)
        }
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            constant_in(plan.inputs()[0], column)
        }
        _ => None,
    }
}

fn value_of(expr: &Expr, input: &LogicalPlan) -> Option<ScalarValue> {
    match expr {
        Expr::Literal(value, _) => Some(value.clone()),
        Expr::Alias(alias) => value_of(&alias.expr, input),
        Expr::Cast(cast) => value_of(&cast.expr, input)?.cast_to(cast.field.data_type()).ok(),
        Expr::Column(column) => constant_in(input, input.schema().maybe_index_of_column(column)?),
        _ => None,
    }
}
