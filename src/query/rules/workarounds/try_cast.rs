//! Works around: a `TRY_CAST` that is compared with a literal is dropped, and with it the NULLs that
//! it would give. It is also thought to keep an order.

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::opaque::{is_opaque, opaque};
use crate::query::rules::rewrite::{Correction, Scope};

pub(super) struct TryCasts;

impl Correction for TryCasts {
    fn expr(&self, expr: &Expr, _: &Scope) -> Result<Option<Expr>> {
        Ok(match expr {
            Expr::TryCast(_) if expr.any_column_refs() => Some(opaque(expr)),
            // The plan has been through here before.
            Expr::ScalarFunction(call) if is_opaque(expr) && call.args.iter().all(is_opaque) => {
                call.args.first().cloned()
            }
            _ => None,
        })
    }
}
