//! Works around: a filter is moved below a projection by writing out the columns that it names. If
//! each level uses the last one's column twice, that doubles it at each level.
//!
//! Where a column would grow too large, it is made one that no rule may write out.

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use super::opaque::{barrier, is_barrier};

/// The nodes by which writing a column out may exceed all that the statement spells below it.
const MAX_GROWTH: usize = 300;

pub(crate) fn stop_doubling(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(visit(plan)?.0)
}

/// How large a plan's columns are when they are written out.
#[derive(Default)]
struct Sizes {
    /// By name. Where several have one name, the largest.
    columns: std::collections::HashMap<String, usize>,
    /// Of the projections as they stand, without those that only name a column.
    written: usize,
}

fn visit(plan: LogicalPlan) -> Result<(Transformed<LogicalPlan>, Sizes)> {
    let mut below = Sizes::default();
    let plan = plan.map_subqueries(stop_doubling)?.transform_data(|plan| {
        plan.map_children(|input| {
            let (input, sizes) = visit(input)?;
            below.written = below.written.max(sizes.written);
            for (name, size) in sizes.columns {
                let known = below.columns.entry(name).or_default();
                *known = size.max(*known);
            }
            Ok(input)
        })
    })?;
    let plan = plan.transform_data(|plan| match plan {
        LogicalPlan::Projection(own) => {
            Ok(bounded(own, &mut below)?.update_data(LogicalPlan::Projection))
        }
        other => Ok(Transformed::no(other)),
    })?;
    Ok((plan, below))
}

fn bounded(mut projection: Projection, sizes: &mut Sizes) -> Result<Transformed<Projection>> {
    let (mut own, mut changed) = (Sizes::default(), false);
    for (expr, field) in projection.expr.iter_mut().zip(projection.schema.fields()) {
        let (nodes, mut size) = measure(expr, sizes)?;
        if size > sizes.written + nodes + MAX_GROWTH {
            let name = NamePreserver::new_for_projection().save(expr);
            (*expr, size, changed) = (name.restore(barrier(expr.clone().unalias())), 1, true);
        }
        if size > 1 {
            own.written = own.written.max(sizes.written + nodes - 1);
            own.columns.insert(field.name().clone(), size);
        }
    }
    *sizes = own;
    Ok(Transformed::new_transformed(projection, changed))
}

/// An expression's nodes as it stands, and with its columns written out.
fn measure(expr: &Expr, input: &Sizes) -> Result<(usize, usize)> {
    let (mut nodes, mut size) = (0, 0);
    expr.apply(|part| {
        nodes += 1;
        size += part.try_as_col().and_then(|own| input.columns.get(&own.name)).unwrap_or(&1);
        Ok(if is_barrier(part) { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue })
    })?;
    Ok((nodes, size))
}
