//! Warns that a ratio of a store's integers, such as `(nir - red) / (nir + red)`, is cut to a whole number.

use datafusion::common::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};

use super::is_variable;
use crate::query::rules::rewrite::{Correction, Scope};
use crate::warnings::warning;

pub(crate) struct IntegerRatios;

impl Correction for IntegerRatios {
    fn expr(&self, expr: &Expr, scope: &Scope) -> Result<Option<Expr>> {
        let variable_in = |side: &Expr| {
            side.get_type(&scope.schema).ok().filter(|data_type| data_type.is_integer())?;
            scope.origins(side).into_iter().find(|origin| is_variable(&origin.field))
        };
        if let Expr::BinaryExpr(ratio) = expr
            && ratio.op == Operator::Divide
            && variable_in(&ratio.right).is_some()
            && let Some(variable) = variable_in(&ratio.left)
        {
            warning!(
                "a ratio of integers that come from '{}' is cut to a whole number, so that 1 / 2 is 0. For the fraction, write CAST(.. AS DOUBLE) / ..",
                variable.field.name()
            );
        }
        Ok(None)
    }
}
