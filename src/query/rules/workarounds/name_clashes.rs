//! Works around: an expression's name leaves out its brackets and casts, and no two may share a name. So
//! `sum((a + b) * 2)` beside `sum(a + b * 2)` is refused, as are `GROUP BY c, CAST(c AS TEXT)` and
//! `SELECT x, x`.
//!
//! Such a statement is planned again, with brackets and casts in its names and a number after a repeated one.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::{DFSchema, DataFusionError, Result, SchemaError};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::sql::parser::Statement;
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, Select, SelectItem, Value, VisitorMut,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::syntax::visit;
use super::templates::{binary, quoted};

/// An operator that no statement can spell. It gives its left operand a fuller name.
const FULL_NAME: &str = "full name";

pub(super) fn plan_with_distinct_names(
    state: &SessionState,
    mut statement: Statement,
) -> BoxFuture<'_, Result<LogicalPlan>> {
    let planning = async move {
        let clash = match state.statement_to_plan(statement.clone()).await {
            Err(error) if is_clash(&error) => error,
            outcome => return outcome,
        };
        let mut state = state.clone();
        state.register_expr_planner(Arc::new(FullNames))?;
        let _ = visit(&mut statement, &mut FullNames);
        let second_try = state.statement_to_plan(statement).await;
        second_try.map_err(|error| if is_clash(&error) { clash } else { error })
    };
    planning.boxed()
}

fn is_clash(error: &DataFusionError) -> bool {
    match error.find_root() {
        DataFusionError::SchemaError(error, _) => {
            !matches!(**error, SchemaError::FieldNotFound { .. })
        }
        DataFusionError::Plan(text) => text.contains("require unique expression names"),
        _ => false,
    }
}

/// The name of an item of a select list, if it has an alias or is a column.
pub(super) fn output_name(item: &SelectItem, normalizer: &IdentNormalizer) -> Option<String> {
    let name = match item {
        SelectItem::ExprWithAlias { alias, .. } => alias,
        SelectItem::UnnamedExpr(ast::Expr::Identifier(name)) => name,
        SelectItem::UnnamedExpr(ast::Expr::CompoundIdentifier(parts)) => parts.last()?,
        _ => return None,
    };
    Some(normalizer.normalize(name.clone()))
}

#[derive(Debug)]
struct FullNames;

fn ask_for_full_name(expr: &mut ast::Expr) {
    let nothing = || ast::Expr::value(Value::Null);
    let operator = BinaryOperator::Custom(FULL_NAME.to_owned());
    *expr = binary(std::mem::replace(expr, nothing()), operator, nothing());
}

impl VisitorMut for FullNames {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let mut uses = HashMap::new();
        for item in &mut select.projection {
            let name = output_name(item, &IdentNormalizer::default());
            let name = name.unwrap_or_else(|| item.to_string());
            let earlier: &mut usize = uses.entry(name.clone()).or_default();
            if let (1.., SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) =
                (*earlier, &*item)
            {
                let alias = quoted(&format!("{name}:{earlier}"));
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
            }
            *earlier += 1;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        match expr {
            ast::Expr::Cast { .. } => ask_for_full_name(expr),
            ast::Expr::BinaryOp { left, right, .. } => {
                for operand in [left, right] {
                    if matches!(&**operand, ast::Expr::Nested(inner) if matches!(**inner, ast::Expr::BinaryOp { .. }))
                    {
                        ask_for_full_name(operand);
                    }
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

impl ExprPlanner for FullNames {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if !matches!(&raw.op, BinaryOperator::Custom(operator) if operator == FULL_NAME) {
            return Ok(PlannerResult::Original(raw));
        }
        let name = match &raw.left {
            cast @ (Expr::Cast(_) | Expr::TryCast(_)) => cast.to_string(),
            bracketed => format!("({})", bracketed.schema_name()),
        };
        Ok(PlannerResult::Planned(raw.left.alias(name)))
    }
}
