//! Works around: lists after `IN` are merged as sets, in which NULL passes for a value. So
//! `x NOT IN (1) OR x NOT IN (NULL)` holds for every row.
//!
//! The NULL is taken out of the list.

use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, lit};

use crate::query::rules::rewrite::{Correction, Scope};

pub(super) struct NullInList;

impl Correction for NullInList {
    fn expr(&self, expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
        let Expr::InList(test) = expr else { return Ok(None) };
        if !test.list.iter().any(is_null) {
            return Ok(None);
        }
        let (mut test, unknown) = (test.clone(), lit(ScalarValue::Boolean(None)));
        test.list.retain(|item| !is_null(item));
        Ok(Some(match test.negated {
            _ if test.list.is_empty() => unknown,
            true => Expr::InList(test).and(unknown),
            false => Expr::InList(test).or(unknown),
        }))
    }
}

fn is_null(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_null(&cast.expr),
        _ => expr.as_literal().is_some_and(ScalarValue::is_null),
    }
}
