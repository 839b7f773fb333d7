//! Works around: within `ROLLUP`, `CUBE` and `GROUPING SETS`, a number is a constant and not a position in the
//! select list.

use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, GroupByExpr, Select, SelectItem, Value, VisitorMut};

pub(super) struct GroupingPositions;

impl VisitorMut for GroupingPositions {
    type Break = Infallible;

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Infallible> {
        let GroupByExpr::Expressions(groupings, _) = &mut select.group_by else {
            return ControlFlow::Continue(());
        };
        for grouping in groupings {
            if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = grouping {
                for key in sets.iter_mut().flatten() {
                    if let Some(selected) = item_at(key, &select.projection) {
                        *key = selected.clone();
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }
}

/// The expression at a position, unless a `*` before it makes that unknown.
pub(super) fn item_at<'a>(position: &Expr, items: &'a [SelectItem]) -> Option<&'a Expr> {
    let Expr::Value(value) = position else { return None };
    let Value::Number(number, _) = &value.value else { return None };
    let mut exprs = items.iter().map_while(|item| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    });
    exprs.nth(number.parse::<usize>().ok()?.checked_sub(1)?)
}
