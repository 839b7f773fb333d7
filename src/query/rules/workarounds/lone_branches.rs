//! Works around: when all but one branch of a union are empty, a projection of the union's columns takes its
//! place. Their names lack the branch's qualifiers, so a filter that moves below the projection is not renamed.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use crate::query::rules::rewrite::with_names_of;

pub(super) fn qualify(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|step| match step {
        LogicalPlan::Projection(projection) if only_drops_qualifiers(&projection) => {
            with_names_of(&projection.schema, Arc::unwrap_or_clone(projection.input))
                .map(Transformed::yes)
        }
        other => Ok(Transformed::no(other)),
    })
}

fn only_drops_qualifiers(projection: &Projection) -> bool {
    let columns = projection.input.schema().columns();
    let is_unqualified = |(expr, column): (&Expr, &Column)| {
        expr.try_as_col().is_some_and(|own| own.relation.is_none() && own.name == column.name)
    };
    projection.expr.len() == columns.len()
        && projection.expr.iter().zip(&columns).all(is_unqualified)
        && columns.iter().any(|column| column.relation.is_some())
}
