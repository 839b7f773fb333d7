//! Works around: of two equal projections in a row one is dropped, so that `x / 2 AS x` of
//! `x / 2 AS x` halves once.
//!
//! They can be equal only if the inner one computes a column under the name of one of its inputs.
//! Such a column gets another name.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use crate::query::rules::rewrite::{map_named, replaced};

pub(super) fn rename_shadows(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Projection(outer) = &plan else { return Ok(Transformed::no(plan)) };
    let LogicalPlan::Projection(inner) = outer.input.as_ref() else {
        return Ok(Transformed::no(plan));
    };
    let is_taken = |name: &String| {
        [&inner.schema, inner.input.schema()]
            .iter()
            .any(|schema| schema.has_column_with_unqualified_name(name))
    };
    let (mut exprs, mut renamed) = (inner.expr.clone(), Vec::new());
    for (expr, output) in exprs.iter_mut().zip(inner.schema.columns()) {
        if inner.input.schema().has_column(&output)
            && expr.clone().unalias().try_as_col() != Some(&output)
        {
            let names = (1..).map(|number| format!("{} #{}.{number}", output.name, renamed.len()));
            let name = names.into_iter().find(|name| !is_taken(name)).unwrap_or_default();
            *expr = expr.clone().unalias().alias(&name);
            renamed.push((output, Column::new_unqualified(name)));
        }
    }
    if renamed.is_empty() {
        return Ok(Transformed::no(plan));
    }
    let mut outer = outer.clone();
    outer.input =
        Arc::new(LogicalPlan::Projection(Projection::try_new(exprs, inner.input.clone())?));
    let outer = map_named(LogicalPlan::Projection(outer), |expr| {
        let new = renamed.iter().find(|(old, _)| expr.try_as_col() == Some(old));
        Ok(replaced(expr, new.map(|(_, new)| Expr::Column(new.clone()))))
    })?;
    Ok(Transformed::yes(outer.data))
}
