//! Tells the shapes of subqueries apart.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};

use super::has_subquery;
use crate::query::rules::rewrite::casts::as_written;

/// The columns of outer queries that a plan's own steps name, each once. A subquery within it that was left
/// as a subquery names only its own step's input.
pub(super) fn outer_references(plan: &LogicalPlan) -> Vec<Column> {
    let mut found = Vec::new();
    let _ = plan.apply(|step| {
        // A lateral subquery's references are to the other side of its join.
        if matches!(step, LogicalPlan::Subquery(_)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        step.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part
                    && !found.contains(column)
                {
                    found.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    found
}

pub(super) fn gives_one_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => gives_one_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(relation) => relation.produce_one_row,
        _ => false,
    }
}

/// A subquery of the form `SELECT values FROM rows WHERE condition`, whose rows are the same for all outer rows.
pub(super) struct Filtered<'a> {
    pub values: Vec<Expr>,
    pub rows: &'a LogicalPlan,
    pub condition: Option<&'a Expr>,
}

impl<'a> Filtered<'a> {
    pub fn of(plan: &'a LogicalPlan) -> Option<Self> {
        if outer_references(plan).is_empty() {
            let values = plan.schema().columns().into_iter().map(Expr::Column).collect();
            return Some(Self { values, rows: plan, condition: None });
        }
        let (values, rows, condition) = match plan {
            LogicalPlan::Filter(filter) => {
                let values = Vec::from_iter(plan.schema().columns().into_iter().map(Expr::Column));
                (values, &*filter.input, Some(&filter.predicate))
            }
            LogicalPlan::Projection(projection) => {
                let below = Self::of(&projection.input)?;
                let is_plain = below.values.iter().all(|value| value.try_as_col().is_some());
                let values = projection.expr.iter().map(|value| value.clone().unalias()).collect();
                let has_same_names = is_plain && below.rows.schema() == projection.input.schema();
                (has_same_names.then_some(values)?, below.rows, below.condition)
            }
            _ => return None,
        };
        let is_sound = |expr: &Expr| !has_subquery(expr) && !expr.is_volatile();
        let is_filtered =
            outer_references(rows).is_empty() && values.iter().chain(condition).all(is_sound);
        is_filtered.then_some(Self { values, rows, condition })
    }
}

/// Whether DataFusion rightly makes a semi join of a subquery in a filter on rows with this schema.
pub(super) fn is_simple_test(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    Filtered::of(plan).is_some_and(|query| !query.values.iter().any(Expr::contains_outer))
        && outer_references(plan).iter().all(|column| outer.has_column(column))
}

/// Whether a scalar subquery is one total of the rows whose columns equal some outer values. DataFusion
/// rightly joins that to groups.
pub(super) fn is_simple_total(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    match plan {
        _ if plan.expressions().iter().any(|expr| expr.contains_outer() || has_subquery(expr)) => {
            false
        }
        LogicalPlan::Projection(projection) => is_simple_total(&projection.input, outer),
        LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
            let LogicalPlan::Filter(filter) = &*aggregate.input else { return false };
            let is_key = |part: &Expr| is_equation_with_outer(part, filter.input.schema());
            let mut parts = split_conjunction(&filter.predicate).into_iter();
            is_simple_test(&aggregate.input, outer)
                && parts.all(|part| !part.contains_outer() || is_key(part))
        }
        _ => false,
    }
}

fn is_equation_with_outer(condition: &Expr, inner: &DFSchema) -> bool {
    let Expr::BinaryExpr(equation) = condition else { return false };
    let pairs = |column: &Expr, value: &Expr| {
        as_written(column, inner).try_as_col().is_some() && !value.any_column_refs()
    };
    equation.op == Operator::Eq
        && (pairs(&equation.left, &equation.right) || pairs(&equation.right, &equation.left))
}
