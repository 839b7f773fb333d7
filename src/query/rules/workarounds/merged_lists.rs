//! Works around: two lists after `IN` are merged as sets of their spellings. If nothing is left, the test gives
//! no NULL, so `x NOT IN (1) OR x NOT IN (2)` holds for a missing `x`. And `x IN (y) AND x IN (z)` never holds.
//!
//! The second list is hidden from the simplifier.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::opaque::opaque;
use crate::query::rules::rewrite::{Scope, map_named};

/// A test that the simplifier takes for a list, or may make one of.
struct List<'a> {
    subject: &'a Expr,
    is_negated: bool,
    is_constant: bool,
}

pub(super) fn keep_apart(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    plan.transform_up_with_subqueries(|plan| {
        let mut has_lists = false;
        plan.apply_expressions(|expr| {
            has_lists |= expr.exists(|expr| Ok(as_list(expr).is_some()))?;
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !has_lists {
            return Ok(Transformed::no(plan));
        }
        let schema = Scope::of(&plan).schema;
        map_named(plan, |expr| hide_second_lists(expr, &schema))
    })
}

fn hide_second_lists(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) =
        expr
    else {
        return Ok(Transformed::no(expr));
    };
    let seconds = lists_in(&right);
    let firsts = if seconds.is_empty() { Vec::new() } else { lists_in(&left) };
    let merges_wrongly = |first: &List, second: &List| {
        let is_union = op == Operator::Or && !first.is_negated && !second.is_negated;
        let is_exact = || {
            first.is_constant
                && second.is_constant
                && !first.subject.nullable(schema).unwrap_or(true)
        };
        first.subject == second.subject && !is_union && !is_exact()
    };
    let subjects: Vec<_> = seconds
        .iter()
        .filter(|second| firsts.iter().any(|first| merges_wrongly(first, second)))
        .map(|second| second.subject.clone())
        .collect();
    let right = right.transform_down(|expr| {
        Ok(match as_list(&expr) {
            Some(list) if subjects.contains(list.subject) => {
                Transformed::new(opaque(&expr), true, TreeNodeRecursion::Jump)
            }
            _ if subjects.is_empty() || !is_connective(&expr) => {
                Transformed::new(expr, false, TreeNodeRecursion::Jump)
            }
            _ => Transformed::no(expr),
        })
    })?;
    let combined = Expr::BinaryExpr(BinaryExpr::new(left, op, Box::new(right.data)));
    Ok(Transformed::new_transformed(combined, right.transformed))
}

fn is_connective(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::Not(_)
            | Expr::Alias(_)
            | Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. })
    )
}

/// The lists that `AND`, `OR` and `NOT` combine into an expression.
fn lists_in(expr: &Expr) -> Vec<List<'_>> {
    let (mut lists, mut open) = (Vec::new(), vec![(expr, false)]);
    while let Some((expr, is_negated)) = open.pop() {
        lists.extend(
            as_list(expr).map(|list| List { is_negated: list.is_negated || is_negated, ..list }),
        );
        match expr {
            Expr::Not(inner) => open.push((inner, true)),
            Expr::Alias(alias) => open.push((&alias.expr, is_negated)),
            Expr::BinaryExpr(both) if is_connective(expr) => {
                open.extend([(&*both.left, is_negated), (&*both.right, is_negated)]);
            }
            _ => {}
        }
    }
    lists
}

/// `x = 1 OR x = 2` becomes a list, and so does the opposite of `x <> 1 AND x <> 2`.
fn as_list(expr: &Expr) -> Option<List<'_>> {
    match expr {
        Expr::InList(test) => Some(List {
            subject: without_casts(&test.expr),
            is_negated: test.negated,
            is_constant: test.list.iter().all(is_constant),
        }),
        Expr::BinaryExpr(BinaryExpr { op, right, .. }) => {
            let Expr::BinaryExpr(last) = &**right else { return None };
            let is_negated = match (op, last.op) {
                (Operator::Or, Operator::Eq) => false,
                (Operator::And, Operator::NotEq) => true,
                _ => return None,
            };
            let subject = match (is_constant(&last.left), is_constant(&last.right)) {
                (false, true) => &last.left,
                (true, false) => &last.right,
                _ => return None,
            };
            Some(List { subject: without_casts(subject), is_negated, is_constant: true })
        }
        _ => None,
    }
}

fn without_casts(expr: &Expr) -> &Expr {
    if let Expr::Cast(cast) = expr { without_casts(&cast.expr) } else { expr }
}

fn is_constant(expr: &Expr) -> bool {
    without_casts(expr).as_literal().is_some()
}
