//! Warns that `flags >> 3 & 1` is read as `flags >> (3 & 1)`. C and Python shift first, and PostgreSQL goes
//! from left to right, so whoever leaves out the brackets may mean any of these.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, VisitorMut};

use crate::warnings::warning;

pub(crate) struct BitOperators;

impl VisitorMut for BitOperators {
    type Break = Infallible;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        use BinaryOperator::{BitwiseAnd, PGBitwiseShiftLeft, PGBitwiseShiftRight, Xor};
        let goes_first =
            |operand: &Expr| matches!(operand, Expr::BinaryOp { op: BitwiseAnd | Xor, .. });
        let shown = |operand: &Expr| match goes_first(operand) {
            true => format!("({operand})"),
            false => operand.to_string(),
        };
        if let Expr::BinaryOp { left, op: op @ (PGBitwiseShiftLeft | PGBitwiseShiftRight), right } =
            expr
            && (goes_first(left) || goes_first(right))
        {
            warning!(
                "& and XOR bind tighter than {op}, unlike in C and Python, so this is read as {} {op} {}. Write brackets",
                shown(left),
                shown(right)
            );
        }
        ControlFlow::Continue(())
    }
}
