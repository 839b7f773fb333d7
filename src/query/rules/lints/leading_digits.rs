//! Warns that `SELECT 2m_temperature` is the number 2 under the name `m_temperature`.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use crate::warnings::warning;

pub(super) fn warn(projection: &Projection) {
    for expr in &projection.expr {
        let Expr::Alias(alias) = expr else { continue };
        let Some(number) = last_number(&alias.expr) else { continue };
        let meant = format!("{number}{}", alias.name);
        if let Some(column) = column_named(&projection.input, &meant) {
            warning!(
                "{column} is read as the number {number} with the alias {}. For the column, write \"{column}\"",
                alias.name
            );
        }
    }
}

/// The whole number with which an expression's text ends.
fn last_number(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Literal(value, _) if value.data_type().is_integer() => {
            Some(value.to_string().trim_start_matches('-').to_owned())
        }
        Expr::BinaryExpr(binary) => last_number(&binary.right),
        Expr::Cast(cast) => last_number(&cast.expr),
        _ => None,
    }
}

fn column_named(input: &LogicalPlan, name: &str) -> Option<String> {
    let mut found = None;
    let _ = input.apply(|plan| {
        let names = plan.schema().fields().iter().map(|field| field.name());
        found = names
            .filter(|column| column.starts_with(|first: char| first.is_ascii_digit()))
            .find(|column| {
                column.trim_start_matches('0').eq_ignore_ascii_case(name.trim_start_matches('0'))
            })
            .cloned();
        Ok(if found.is_some() { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
    });
    found
}
