//! Works around: a leading minus is refused for a type that DataFusion does not know, before any planner
//! of ours is asked.
//!
//! A statement that negates an observable is planned again, with `-1 * x` for `-x`.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::DataFusionError;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, VisitorMut};

use super::syntax::visit;
use super::templates::binary;
use crate::observable::column::SOURCES;

pub(super) fn is_of_negated_observable(error: &DataFusionError) -> bool {
    error.diagnostic().is_some_and(|diagnostic| {
        diagnostic.message.starts_with("- cannot be used") && diagnostic.message.contains(SOURCES)
    })
}

/// A copy of the statement with products in place of its negations; `None` if it has none.
pub(super) fn with_products(statement: &mut Statement) -> Option<Statement> {
    visit(statement, &mut FindNegation).break_value()?;
    let mut copy = statement.clone();
    let _ = visit(&mut copy, &mut Products);
    Some(copy)
}

fn negated(expr: &Expr) -> Option<&Expr> {
    match expr {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            (!matches!(**expr, Expr::Value(_) | Expr::Interval(_))).then_some(expr)
        }
        _ => None,
    }
}

struct FindNegation;

impl VisitorMut for FindNegation {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if negated(expr).is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

struct Products;

impl VisitorMut for Products {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Some(operand) = negated(expr) {
            let minus_one = Expr::value(Value::Number("-1".to_owned(), false));
            let product = binary(minus_one, BinaryOperator::Multiply, operand.clone());
            *expr = Expr::Nested(Box::new(product));
        }
        ControlFlow::Continue(())
    }
}
