//! Works around: after `GROUP BY`, `ORDER BY 2` is refused if it stands for an expression of aggregates that has no alias.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr, VisitorMut,
    visit_expressions,
};

use super::grouping_positions::item_at;

pub(super) struct OrderPositions;

impl VisitorMut for OrderPositions {
    type Break = Infallible;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        if let SetExpr::Select(select) = &*query.body
            && let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by
        {
            for key in keys {
                if let Some(selected) = unnamed_total(&key.expr, select) {
                    key.expr = selected.clone();
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// The expression at a position, if it is no key of the groups, and means the same after `ORDER BY`.
fn unnamed_total<'a>(position: &Expr, select: &'a Select) -> Option<&'a Expr> {
    let selected = item_at(position, &select.projection)?;
    let is_total = match &select.group_by {
        GroupByExpr::Expressions(keys, _) => {
            !keys.is_empty() && !keys.contains(position) && !keys.contains(selected)
        }
        GroupByExpr::All(_) => true,
    };
    let is_unnamed = select
        .projection
        .iter()
        .any(|item| matches!(item, SelectItem::UnnamedExpr(expr) if std::ptr::eq(expr, selected)));
    let is_plain =
        matches!(selected, Expr::Value(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_));
    (is_total && is_unnamed && !is_plain && !names_an_alias(selected, select)).then_some(selected)
}

fn names_an_alias(expr: &Expr, select: &Select) -> bool {
    let is_alias = |name: &str| {
        select.projection.iter().any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value.eq_ignore_ascii_case(name)))
    };
    let found = visit_expressions(expr, |part| match part {
        Expr::Identifier(name) if is_alias(&name.value) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}
