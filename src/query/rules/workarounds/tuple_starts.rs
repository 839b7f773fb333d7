//! Works around: a tuple is refused unless it begins with a name or a plain literal, so `(-30, 150)` is. It is written
//! as the struct that DataFusion makes of the others.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, VisitorMut};

pub(super) struct TupleStarts;

impl VisitorMut for TupleStarts {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        match expr {
            Expr::InList { expr, list, .. } => {
                list.iter_mut().chain([&mut **expr]).for_each(as_struct)
            }
            Expr::BinaryOp { left, right, .. } => {
                [&mut **left, &mut **right].into_iter().for_each(as_struct)
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}

fn as_struct(expr: &mut Expr) {
    if let Expr::Tuple(values) = expr {
        *expr = Expr::Struct { values: std::mem::take(values), fields: Vec::new() };
    }
}
