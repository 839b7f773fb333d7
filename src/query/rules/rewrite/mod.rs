//! Walks a plan for the rules that correct what it means.
//!
//! A session takes new analyser rules only after DataFusion's type coercion. So a [`Correction`] looks
//! through the casts that coercion has added ([`casts`]), and may leave types that disagree: the
//! walk carries new types upwards, and the plan is coerced again afterwards.

mod branches;
pub(crate) mod casts;
mod lineage;
mod operands;
mod schemas;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery};

pub(crate) use self::branches::{branches, constant_in};
pub(crate) use self::lineage::{ColumnOrigin, derivation};
pub(crate) use self::operands::{Operand, Relation, has_offsets, possible_results};
pub(crate) use self::schemas::{renamed_as, union, with_inputs, with_names_of};

/// A correction. Expressions come before their node, and inputs before both.
pub(crate) trait Correction {
    /// Changes values that are compared or combined, and says whether it did.
    fn operands(&self, _relation: Relation, _operands: &mut [Operand]) -> Result<bool> {
        Ok(false)
    }

    /// What to put in an expression's place. Its column keeps its name.
    fn expr(&self, _expr: &Expr, _scope: &Scope) -> Result<Option<Expr>> {
        Ok(None)
    }

    /// What to put in a node's place, with columns of the same names.
    fn node(&self, _plan: &LogicalPlan, _scope: &Scope) -> Result<Option<LogicalPlan>> {
        Ok(None)
    }
}

/// What the expressions of one node can refer to.
pub(crate) struct Scope<'a> {
    pub schema: DFSchema,
    inputs: Vec<LogicalPlan>,
    outer: Option<&'a Scope<'a>>,
}

impl<'a> Scope<'a> {
    fn over(inputs: &[&LogicalPlan], outer: Option<&'a Scope<'a>>) -> Self {
        let schema = merge_schema(inputs);
        Self { schema, inputs: inputs.iter().copied().cloned().collect(), outer }
    }

    pub fn of(plan: &LogicalPlan) -> Self {
        Self::over(&plan.inputs(), None)
    }

    pub fn inputs(&self) -> &[LogicalPlan] {
        &self.inputs
    }

    fn outwards(&self) -> impl Iterator<Item = &Scope<'a>> {
        std::iter::successors(self.outer, |scope| scope.outer)
    }
}

pub(crate) fn apply(
    plan: LogicalPlan,
    rules: &[&dyn Correction],
) -> Result<Transformed<LogicalPlan>> {
    Walk { rules, outer: None, is_stale: false }.plan(plan)
}

/// Like [`apply`], for a plan whose tables have got other types than its steps know.
pub(crate) fn with_new_types(plan: LogicalPlan, rules: &[&dyn Correction]) -> Result<LogicalPlan> {
    Ok(Walk { rules, outer: None, is_stale: true }.plan(plan)?.data)
}

/// Changes every expression of one node, bottom up, and keeps its column's name.
pub(crate) fn map_named(
    plan: LogicalPlan,
    mut change: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expr| {
        // A grouping set is no column, and cannot take an alias.
        let name = (!matches!(expr, Expr::GroupingSet(_))).then(|| names.save(&expr));
        let changed = expr.transform_up(&mut change)?;
        Ok(match name {
            Some(name) if changed.transformed => changed.update_data(|expr| name.restore(expr)),
            _ => changed,
        })
    })
}

/// `old`, unless there is something new.
pub(crate) fn replaced<T>(old: T, new: Option<T>) -> Transformed<T> {
    new.map_or(Transformed::no(old), Transformed::yes)
}

struct Walk<'a> {
    rules: &'a [&'a dyn Correction],
    outer: Option<&'a Scope<'a>>,
    /// Whether every node's schema may be out of date from the start.
    is_stale: bool,
}

impl Walk<'_> {
    fn plan(&self, plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let mut is_stale = self.is_stale;
        plan.transform_up(|plan| {
            let node = self.node(plan, is_stale)?;
            is_stale |= node.transformed;
            Ok(node)
        })
    }

    /// Applies the rules to one node. `is_stale` says that the inputs may have other types than the node
    /// knows.
    fn node(&self, plan: LogicalPlan, is_stale: bool) -> Result<Transformed<LogicalPlan>> {
        if plan.inputs().is_empty() {
            return Ok(Transformed::no(plan));
        }
        let scope = Scope::over(&plan.inputs(), self.outer);
        let mut node = map_named(plan, |expr| self.expr(expr, &scope))?;
        node.transformed |= operands::of_node(&mut node.data, &scope, self.rules)?;
        if is_stale || node.transformed {
            node.data = schemas::refresh(node.data)?;
        }
        for rule in self.rules {
            node = node.transform_data(|plan| {
                let new = rule.node(&plan, &scope)?;
                Ok(replaced(plan, new))
            })?;
        }
        Ok(node)
    }

    fn expr(&self, mut expr: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
        let mut changed = self.enter(&mut expr, scope)?;
        changed |= operands::of_expr(&mut expr, scope, self.rules)?;
        for rule in self.rules {
            if let Some(new) = rule.expr(&expr, scope)? {
                (expr, changed) = (new, true);
            }
        }
        Ok(Transformed::new_transformed(expr, changed))
    }

    /// Walks a subquery, or gives a reference out of one its present type.
    fn enter(&self, expr: &mut Expr, scope: &Scope) -> Result<bool> {
        match expr {
            Expr::OuterReferenceColumn(field, column) => {
                let now = scope.outwards().find_map(|outer| {
                    Some(outer.schema.qualified_field_from_column(column).ok()?.1.clone())
                });
                let now = now.filter(|now| now.data_type() != field.data_type());
                Ok(now.map(|now| *field = now).is_some())
            }
            Expr::ScalarSubquery(query)
            | Expr::Exists(Exists { subquery: query, .. })
            | Expr::InSubquery(InSubquery { subquery: query, .. })
            | Expr::SetComparison(SetComparison { subquery: query, .. }) => {
                let walk = Walk { outer: Some(scope), ..*self };
                let inner = walk.plan(query.subquery.as_ref().clone())?;
                let has_changed = inner.transformed || self.is_stale;
                if has_changed {
                    let (outer_ref_columns, spans) =
                        (inner.data.all_out_ref_exprs(), query.spans.clone());
                    *query = Subquery { subquery: inner.data.into(), outer_ref_columns, spans };
                }
                Ok(has_changed)
            }
            _ => Ok(false),
        }
    }
}
