//! Works around: `lag` and `lead` take an offset of NULL for none at all.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::Expr;

use crate::query::rules::rewrite::casts::constant;
use crate::query::rules::rewrite::{Correction, Scope};

pub(super) struct NullOffsets;

impl Correction for NullOffsets {
    fn expr(&self, expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
        let Expr::WindowFunction(window) = expr else { return Ok(None) };
        let name = window.fun.name();
        match window.params.args.get(1).and_then(constant) {
            Some(offset) if offset.is_null() && ["lag", "lead"].contains(&name) => {
                plan_err!("{name} needs a number of rows as its second argument, and got NULL")
            }
            _ => Ok(None),
        }
    }
}
