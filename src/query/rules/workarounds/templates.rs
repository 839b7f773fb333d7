//! Makes pieces of syntax. Users' text goes into them as parsed nodes, never as SQL.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

pub(super) fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(super) fn parser_of(sql: &str) -> Result<Parser<'static>> {
    Ok(Parser::new(&GenericDialect).try_with_sql(sql)?)
}

/// An expression in which `$1`, `$2`, ... stand for `parts`, and `FROM UNNEST($1)` for the rows of a part that
/// is a subquery.
pub(super) fn template(sql: &str, parts: &[Expr]) -> Result<Expr> {
    let mut expr = parser_of(sql)?.parse_expr()?;
    let _ = expr.visit(&mut Fill(parts));
    Ok(expr)
}

struct Fill<'a>(&'a [Expr]);

impl VisitorMut for Fill<'_> {
    type Break = Infallible;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Infallible> {
        if let Expr::Value(value) = expr
            && let Value::Placeholder(id) = &value.value
            && let Ok(number) = id[1..].parse::<usize>()
        {
            *expr = self.0[number - 1].clone();
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Infallible> {
        if let TableFactor::UNNEST { array_exprs, alias, .. } = table
            && let [Expr::Subquery(query)] = &array_exprs[..]
        {
            let (subquery, alias) = (query.clone(), alias.take());
            *table = TableFactor::Derived { lateral: false, subquery, alias, sample: None };
        }
        ControlFlow::Continue(())
    }
}
