//! Works around many faults of subqueries. `ANY` and `ALL` over the same table compare a column with itself.
//! `IN` beside `OR` is never NULL. An empty scalar subquery is thought not to be NULL. A subquery in a select
//! list or a join's condition is refused, and a correlated one with a `LIMIT`, a window or an outer join is
//! refused or wrong.
//!
//! DataFusion keeps the simple forms, which it gets right and which may become grids. Each other subquery is
//! joined to the input of its step, and its expression becomes one of the join's columns.

mod domain;
mod joined;
mod shapes;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, JoinType, Result, plan_err};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan, Subquery};

#[cfg(feature = "cluster")]
pub(super) use self::joined::IS_ONE_ROW;
use self::joined::JoinedInput;
use self::shapes::{gives_one_row, outer_references};
use super::opaque::nullable;
use crate::query::rules::rewrite::{
    Correction, Scope, map_named, renamed_as, with_inputs, with_names_of,
};

pub(super) struct Subqueries;

impl Correction for Subqueries {
    fn expr(&self, expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
        let Expr::ScalarSubquery(Subquery { subquery, .. }) = expr else { return Ok(None) };
        let may_be_null = subquery.schema().fields().iter().all(|field| field.is_nullable());
        Ok((!may_be_null && !gives_one_row(subquery)).then(|| nullable(expr.clone())))
    }

    fn node(&self, plan: &LogicalPlan, scope: &Scope) -> Result<Option<LogicalPlan>> {
        if !plan.expressions().iter().any(has_subquery) {
            return Ok(None);
        }
        match plan {
            LogicalPlan::Filter(filter) => in_filter(filter, scope),
            LogicalPlan::Join(join) => in_join(join, scope),
            _ if plan.inputs().len() == 1 => in_step(plan, scope),
            _ => Ok(None),
        }
    }
}

fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery)
        | Expr::Exists(Exists { subquery, .. })
        | Expr::InSubquery(InSubquery { subquery, .. })
        | Expr::SetComparison(SetComparison { subquery, .. }) => Some(subquery),
        _ => None,
    }
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    expr.exists(|part| Ok(subquery_of(part).is_some())).unwrap_or(true)
}

/// Whether an expression is a subquery whose value depends on the row.
fn depends_on_row(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarSubquery(query) => !outer_references(&query.subquery).is_empty(),
        _ => subquery_of(expr).is_some(),
    }
}

fn in_filter(filter: &Filter, scope: &Scope) -> Result<Option<LogicalPlan>> {
    let mut input = JoinedInput::new(&filter.input, scope, true);
    let condition = input.condition(filter.predicate.clone(), true)?;
    if condition == filter.predicate {
        return Ok(None);
    }
    let new = LogicalPlan::Filter(Filter::try_new(condition, input.plan.into())?);
    with_names_of(filter.input.schema(), new).map(Some)
}

fn in_step(step: &LogicalPlan, scope: &Scope) -> Result<Option<LogicalPlan>> {
    let takes_scalars = matches!(step, LogicalPlan::Projection(_));
    let mut input = JoinedInput::new(step.inputs()[0], scope, takes_scalars);
    let new = map_named(step.clone(), |expr| input.replace(expr))?;
    if !new.transformed {
        return Ok(None);
    }
    let new = with_inputs(new.data, vec![input.plan])?.recompute_schema()?;
    with_columns_of(step, new).map(Some)
}

fn in_join(join: &Join, scope: &Scope) -> Result<Option<LogicalPlan>> {
    let Some(condition) = &join.filter else { return Ok(None) };
    if !condition.exists(|part| Ok(depends_on_row(part)))? {
        return Ok(None);
    }
    if join.join_type == JoinType::Inner {
        let pairs = LogicalPlan::Join(Join { filter: None, ..join.clone() });
        let filter = Filter::try_new(condition.clone(), pairs.into())?;
        return Ok(Some(in_filter(&filter, scope)?.unwrap_or(LogicalPlan::Filter(filter))));
    }
    let mut sides = [&join.left, &join.right].map(|side| JoinedInput::new(side, scope, false));
    let condition = condition.clone().transform_up(|expr| {
        if !depends_on_row(&expr) {
            return Ok(Transformed::no(expr));
        }
        let needed = needed_columns(&expr, scope);
        let has_all = |side: &&mut JoinedInput| {
            needed.iter().all(|column| side.plan.schema().has_column(column))
        };
        match sides.iter_mut().find(has_all) {
            Some(side) => side.replace(expr),
            None => plan_err!(
                "a subquery in the condition of an outer join may use one side's columns only"
            ),
        }
    })?;
    let [left, right] = sides.map(|side| side.plan.into());
    let new = Join { left, right, filter: Some(condition.data), ..join.clone() };
    with_columns_of(&LogicalPlan::Join(join.clone()), LogicalPlan::Join(new).recompute_schema()?)
        .map(Some)
}

/// The columns of a step's inputs that a subquery's expression uses.
fn needed_columns(expr: &Expr, scope: &Scope) -> Vec<Column> {
    let inner =
        subquery_of(expr).map(|query| outer_references(&query.subquery)).unwrap_or_default();
    let inner = inner.into_iter().filter(|column| scope.schema.has_column(column));
    inner.chain(expr.column_refs().into_iter().cloned()).collect()
}

/// A step without the columns that its subqueries have added.
fn with_columns_of(old: &LogicalPlan, new: LogicalPlan) -> Result<LogicalPlan> {
    if new.schema().fields().len() == old.schema().fields().len() {
        return Ok(new);
    }
    let columns = old.schema().columns().into_iter().map(Expr::Column);
    renamed_as(old.schema(), columns, new.into())
}
