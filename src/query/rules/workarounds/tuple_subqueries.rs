//! Works around: `(x, y) IN (subquery)` is refused. It is written with `EXISTS`.

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Select, VisitorMut};

use super::templates::template;

pub(super) struct TupleSubqueries;

impl VisitorMut for TupleSubqueries {
    type Break = DataFusionError;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<DataFusionError> {
        select.selection.iter_mut().try_for_each(in_filter).map_or_else(Break, Continue)
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<DataFusionError> {
        write_out(expr, true).map_or_else(Break, Continue)
    }
}

/// A filter treats NULL as false, so there a plain `EXISTS` will do.
fn in_filter(condition: &mut Expr) -> Result<()> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And | BinaryOperator::Or, right } => {
            in_filter(left).and_then(|()| in_filter(right))
        }
        Expr::Nested(inner) => in_filter(inner),
        Expr::InSubquery { negated: false, .. } => write_out(condition, false),
        _ => Ok(()),
    }
}

fn write_out(test: &mut Expr, tells_null: bool) -> Result<()> {
    let Expr::InSubquery { expr, subquery, negated } = test else { return Ok(()) };
    let Expr::Tuple(parts) = &**expr else { return Ok(()) };
    let each = |joint: &str, text: fn(usize) -> String| {
        Vec::from_iter((1..=parts.len()).map(text)).join(joint)
    };
    let columns = each(", ", |n| format!(r#""part {n}""#));
    let equal = each(" AND ", |n| format!(r#"(${n}) = "part {n}""#));
    let rows = format!(r#"UNNEST(${}) AS "tuples"({columns})"#, parts.len() + 1);
    let exists = |condition: &str| format!("EXISTS (SELECT 1 FROM {rows} WHERE {condition})");
    let mut sql = exists(&equal);
    if tells_null {
        // Either side's NULLs are sought apart, since most tables have none, and then no pairs are tried.
        let nulls = [
            each(" OR ", |n| format!(r#""part {n}" IS NULL"#)),
            each(" OR ", |n| format!("(${n}) IS NULL")),
        ];
        let [inner, outer] = nulls.map(|null| exists(&format!("({null}) AND ({equal}) IS NULL")));
        sql = format!("({sql} OR ({inner} OR {outer}) AND CAST(NULL AS BOOLEAN))");
    }
    let parts = [&parts[..], &[Expr::Subquery(subquery.clone())]].concat();
    *test = template(&if *negated { format!("(NOT {sql})") } else { sql }, &parts)?;
    Ok(())
}
